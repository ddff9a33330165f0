//! Each thread's working memory. Its size depends on the head sizes, and never on the lengths.

use bytemuck::{Pod, Zeroable};
use hashaccel_core::Result;
use parking_lot::Mutex;

use super::kernels::{Features, Lanes, PANEL, TILE_KEYS};
use crate::memory::Memory;

/// What a sweep needs besides its panels. Every row starts on a cache line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Buffers {
    pub keys: [Features; TILE_KEYS],
    pub values: [Features; TILE_KEYS],
    /// Products, then scores, then weights.
    pub scores: [Lanes; TILE_KEYS],
    pub bias: [Lanes; TILE_KEYS],
    pub kept: [[u32; PANEL]; TILE_KEYS / 32],
    /// Rows on their way to or from the lanes.
    pub staging: [Features; PANEL],
}

/// [`Buffers`], then rows for panels. It holds whatever its last user left.
pub struct Scratch {
    memory: Memory,
    rows: usize,
}

impl Scratch {
    pub fn split(&mut self) -> (&mut Buffers, &mut [Lanes]) {
        let buffers = self.memory.as_ptr().cast::<Buffers>();
        // SAFETY: `Spare::take` allocated both, aligned and zeroed, and any bytes are valid for them.
        unsafe { (&mut *buffers, std::slice::from_raw_parts_mut(buffers.add(1).cast(), self.rows)) }
    }
}

/// Scratch that a device keeps between calls, which spares them the page faults of fresh memory.
#[derive(Default)]
pub struct Spare(Mutex<Vec<Scratch>>);

impl Spare {
    /// Scratch with at least these rows.
    pub(super) fn take(&self, rows: usize) -> Result<Scratch> {
        let spare = self.0.lock().pop();
        spare.filter(|scratch| scratch.rows >= rows).map_or_else(
            || {
                let bytes = size_of::<Buffers>() + rows * size_of::<Lanes>();
                Ok(Scratch { memory: Memory::zeroed(bytes as u64)?, rows })
            },
            Ok,
        )
    }

    /// Keeps what a call has used, up to `most` in all.
    pub(super) fn keep(&self, used: impl Iterator<Item = Scratch>, most: usize) {
        let mut spare = self.0.lock();
        let room = most.saturating_sub(spare.len());
        spare.extend(used.take(room));
    }
}
