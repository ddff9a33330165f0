//! Bytes on the host or on a device, which calls may write.

use std::ops::Range;

use hashaccel::raw::RawArray;
use hashaccel::{Buffer, OnDevice, Result, Source, Stream};
use hashaccel_core::error;

use crate::Place;

/// They start at a multiple of 16.
pub enum Storage {
    /// With its first byte, through which calls may write.
    Host(Vec<u128>, *mut u8),
    Device(Buffer<u8>),
}

impl Storage {
    /// Room for `len` bytes, of which only these `pieces` are touched.
    pub fn new<'a>(
        on: &impl AsRef<Stream>,
        place: Place,
        len: usize,
        pieces: impl IntoIterator<Item = (usize, &'a [u8])>,
    ) -> Result<Self> {
        let mut pieces = pieces.into_iter();
        if place == Place::Device {
            let mut buffer = <OnDevice as hashaccel::Place>::allocate(on.as_ref(), len)?;
            pieces.try_for_each(|(at, piece)| buffer.write(at, piece))?;
            return Ok(Self::Device(buffer));
        }
        let mut words = bytemuck::try_zeroed_vec::<u128>(len.div_ceil(16))
            .map_err(|()| error!(OutOfMemory, "the host cannot map {len} bytes"))?;
        let all: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
        pieces.for_each(|(at, piece)| all[at..][..piece.len()].copy_from_slice(piece));
        let first = words.as_mut_ptr().cast();
        Ok(Self::Host(words, first))
    }

    pub fn raw(&self, part: Range<usize>) -> RawArray<'_> {
        match self {
            Self::Host(words, first) => {
                assert!(part.end <= size_of_val(&words[..]));
                // SAFETY: the bytes are `self`'s own, and only calls and `read` use them.
                unsafe { RawArray::host(first.add(part.start), part.len() as u64) }
            }
            Self::Device(buffer) => buffer.slice(part).expect("the part lies within").into_raw(),
        }
    }

    pub fn read(&self, at: usize, to: &mut [u8]) -> Result<()> {
        match self {
            Self::Host(words, _) => {
                to.copy_from_slice(&bytemuck::cast_slice(words)[at..][..to.len()])
            }
            Self::Device(buffer) => buffer.read(at, to)?,
        }
        Ok(())
    }
}
