//! The scratch of calls that are not a table's, which all share one reserved block.

use std::sync::Arc;

use hashaccel_core::Result;

use super::{Shares, Spare};
use crate::memory::Memory;

/// Where one call gets its scratch: from the reserved block as far as that goes, and then afresh.
pub struct Lease<'a> {
    pub spare: &'a Spare,
    /// Absent if nothing is reserved, or another call has it.
    block: Option<Arc<Memory>>,
    /// The bytes of it that are given out.
    used: usize,
}

/// Scratch that starts on a cache line.
pub enum Piece {
    /// It holds whatever its last user left.
    Reserved {
        block: Arc<Memory>,
        start: usize,
        len: usize,
    },
    Own(Memory),
}

impl Spare {
    pub fn lease(&self) -> Lease<'_> {
        // Unlike a look at the count, `get_mut` comes after the last user's writes.
        let idle = || {
            self.undo.lock().as_mut().and_then(|it| Arc::get_mut(it).is_some().then(|| it.clone()))
        };
        Lease { spare: self, block: (self.reserved().undo > 0).then(idle).flatten(), used: 0 }
    }

    /// Keeps the memory of these for later calls, up to so many blocks in all.
    pub fn keep_pieces(&self, pieces: impl IntoIterator<Item = Piece>, most: usize) {
        let own = pieces.into_iter().filter_map(|piece| match piece {
            Piece::Own(memory) => Some(memory),
            Piece::Reserved { .. } => None,
        });
        let mut blocks = self.blocks.lock();
        let room = most.saturating_sub(blocks.len());
        blocks.extend(own.take(room));
    }

    /// Answers an operation that sizes or reserves what a lease gives out. Under a cap it reserves what
    /// fits, but no less than `least`.
    pub fn provide(&self, wanted: u64, least: u64, reserve: u64) -> Result<u64> {
        if reserve == 0 {
            return Ok(wanted);
        }
        let Shares { stages, sorted, .. } = self.reserved();
        let room = self.meter.allowance().saturating_sub((stages + sorted) as u64);
        let bytes = wanted.min(room).max(least);
        let undo = usize::try_from(bytes).unwrap_or(usize::MAX);
        self.hold_undo(undo)?;
        self.keep(Shares { undo, ..Shares::default() });
        Ok(bytes)
    }
}

impl Lease<'_> {
    /// What a piece of so many bytes takes of the reserved block.
    pub fn padded(bytes: u64) -> u64 {
        bytes.checked_next_multiple_of(64).unwrap_or(u64::MAX)
    }

    /// Whether the call can have pieces of this much in all.
    pub fn allows(&self, bytes: usize) -> bool {
        self.block.as_ref().is_some_and(|block| bytes <= block.len()) || self.spare.allows(bytes)
    }

    /// A piece of the reserved block, or else zeros of its own.
    pub fn take(&mut self, bytes: u64) -> Result<Piece> {
        self.take_reserved(bytes).map_or_else(|| self.spare.memory(bytes).map(Piece::Own), Ok)
    }

    /// A piece with any contents, which may be larger: it can be one that was [kept](Spare::keep_pieces).
    pub fn take_any(&mut self, bytes: u64) -> Result<Piece> {
        let spare = self.spare;
        let kept = || spare.blocks.lock().pop().filter(|block| block.len() as u64 >= bytes);
        let piece = self.take_reserved(bytes).or_else(|| kept().map(Piece::Own));
        piece.map_or_else(|| spare.memory(bytes).map(Piece::Own), Ok)
    }

    /// As [`take`](Self::take), but it starts with so many zeros in either case.
    pub fn take_with_zeros(&mut self, bytes: u64, zeros: usize) -> Result<Piece> {
        let piece = self.take(bytes)?;
        if let Piece::Reserved { len, .. } = piece {
            // SAFETY: they are among its own bytes, which nothing else has.
            unsafe { piece.as_ptr().write_bytes(0, zeros.min(len)) };
        }
        Ok(piece)
    }

    /// A piece of the reserved block, if that has room.
    fn take_reserved(&mut self, bytes: u64) -> Option<Piece> {
        let (block, start) = (self.block.as_ref()?, self.used.next_multiple_of(64));
        let len = usize::try_from(bytes).ok()?;
        self.used = start.checked_add(len).filter(|&end| end <= block.len())?;
        if cfg!(debug_assertions) {
            // SAFETY: the bytes are this piece's. As NaNs, they spoil an answer that reads them unwritten.
            unsafe { block.as_ptr().add(start).write_bytes(0xff, len) };
        }
        Some(Piece::Reserved { block: block.clone(), start, len })
    }
}

impl Piece {
    pub fn as_ptr(&self) -> *mut u8 {
        match self {
            Self::Reserved { block, start, .. } => block.as_ptr().wrapping_add(*start),
            Self::Own(memory) => memory.as_ptr(),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Reserved { len, .. } => *len,
            Self::Own(memory) => memory.len(),
        }
    }
}
