//! Text that crosses the plugin boundary without an allocation changing hands.

use core::fmt;

use bytemuck::{Pod, Zeroable};

/// UTF-8 in `N` bytes, ended by a zero byte. Longer text is cut.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Text<const N: usize>([u8; N]);

impl<const N: usize> Text<N> {
    /// As much of `text` as fits.
    pub fn new(text: &str) -> Self {
        let mut bytes = [0; N];
        let length = text.floor_char_boundary(N - 1);
        bytes[..length].copy_from_slice(&text.as_bytes()[..length]);
        Self(bytes)
    }

    /// The text up to the first byte that is zero or not UTF-8.
    pub fn as_str(&self) -> &str {
        let length = self.0.iter().position(|&byte| byte == 0).unwrap_or(N);
        self.0[..length].utf8_chunks().next().map_or("", |chunk| chunk.valid())
    }
}

impl<const N: usize> fmt::Debug for Text<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::Text;

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(Text::<5>::new("aéé").as_str(), "aé");
        assert_eq!(Text::<6>::new("aéé").as_str(), "aéé");
        assert_eq!(Text::<1>::new("a").as_str(), "");
    }
}
