//! Seeing that a shared library is whole before it is loaded. The dynamic loader does not check,
//! and the process would die on touching a page that the file lacks.

/// How much of a file [`is_cut_short`] looks at. Linkers put the list of segments well within it.
pub const START_BYTES: u64 = 4096;

/// Whether a 64-bit ELF file of `length` bytes, which begins with `start`, ends before one of its
/// segments does, or before its section headers do.
pub fn is_cut_short(start: &[u8], length: u64) -> bool {
    let field = |at: u64, bytes: usize| {
        let bytes = start.get(usize::try_from(at).ok()?..)?.get(..bytes)?;
        Some(bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)))
    };
    let end = || {
        let sections = field(0x28, 8)?.saturating_add(field(0x3a, 2)? * field(0x3c, 2)?);
        let (first, size, count) = (field(0x20, 8)?, field(0x36, 2)?, field(0x38, 2)?);
        let segments = (0..count).filter_map(|number| {
            let at = first.checked_add(number * size).filter(|&at| at < START_BYTES)?;
            Some(field(at + 0x08, 8)?.saturating_add(field(at + 0x20, 8)?))
        });
        Some(segments.fold(sections.max(first.saturating_add(size * count)), u64::max))
    };
    start.starts_with(b"\x7fELF\x02\x01") && end().is_none_or(|end| length < end)
}
