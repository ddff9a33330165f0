//! Arrays between guard bytes, which show a stray write, and spoil the answer after a stray read.

use fastrand::Rng;
use hashaccel::Stream;
use hashaccel::raw::RawArray;

use crate::storage::Storage;
use crate::{Outcome, require};

const GUARD_BYTES: usize = 256;

/// Around an input and in its gaps: NaN in every float type, and true in a mask.
pub const FILLER: u8 = 0xff;

/// In and around an output at first: neither flag, and a huge number in every float type but f16.
pub const POISON: u8 = 0x7d;

/// Where a call's arrays are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In host memory.
    Host,
    /// In buffers on the device.
    Device,
}

impl Place {
    pub(crate) fn random(random: &mut Rng) -> Self {
        if random.bool() { Self::Host } else { Self::Device }
    }
}

/// An array between guard bytes.
pub struct Guarded {
    /// The guards and the array, as they were made.
    initial: Vec<u8>,
    start: usize,
    len: usize,
    storage: Storage,
}

impl Guarded {
    /// An array with these bytes, `shift` bytes past a multiple of 16.
    pub fn input(
        on: &impl AsRef<Stream>,
        place: Place,
        bytes: &[u8],
        shift: usize,
    ) -> Outcome<Self> {
        Self::new(on, place, bytes, shift, FILLER)
    }

    /// A poisoned array.
    pub fn output(
        on: &impl AsRef<Stream>,
        place: Place,
        len: usize,
        shift: usize,
    ) -> Outcome<Self> {
        Self::new(on, place, &vec![POISON; len], shift, POISON)
    }

    fn new(
        on: &impl AsRef<Stream>,
        place: Place,
        bytes: &[u8],
        shift: usize,
        guard: u8,
    ) -> Outcome<Self> {
        let start = GUARD_BYTES + shift;
        let mut initial = vec![guard; start + bytes.len() + GUARD_BYTES];
        initial[start..][..bytes.len()].copy_from_slice(bytes);
        let storage = Storage::new(on, place, initial.len(), [(0, &initial[..])])?;
        Ok(Self { initial, start, len: bytes.len(), storage })
    }

    /// The array alone. A call may write it.
    pub fn raw(&self) -> RawArray<'_> {
        self.storage.raw(self.start..self.start + self.len)
    }

    /// The array's bytes now, if its guards are whole.
    pub fn read(&self, name: &str) -> Outcome<Vec<u8>> {
        let mut now = vec![0; self.initial.len()];
        self.storage.read(0, &mut now)?;
        let (start, end) = (self.start, self.start + self.len);
        require!(now[..start] == self.initial[..start], "the bytes before {name} were written");
        require!(now[end..] == self.initial[end..], "the bytes after {name} were written");
        now.truncate(end);
        now.drain(..start);
        Ok(now)
    }

    /// The same, as little-endian numbers of `width` bytes.
    pub fn read_words(&self, name: &str, width: usize) -> Outcome<Vec<u64>> {
        Ok(self.read(name)?.chunks(width).map(word).collect())
    }

    /// Fails if the array or its guards have changed.
    pub fn check_unchanged(&self, name: &str) -> Outcome {
        require!(self.read(name)? == self.initial[self.start..][..self.len], "{name} was written");
        Ok(())
    }
}

/// The little-endian number in up to 8 bytes.
pub fn word(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |word, &byte| word << 8 | byte as u64)
}
