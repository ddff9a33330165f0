//! A plan in host memory, and the sharing of its steps among threads.

use hashaccel_core::plan::{self, Layout, Plan};
use hashaccel_core::{Address, Mask, MaskShape, Result};
use parking_lot::Mutex;

use super::kernels::{PANEL, TILE_KEYS};
use crate::memory::Memory;
use crate::threads::Threads;

/// The words of mask that a thread takes at a time: enough to be worth waking it.
const WORDS_PER_PIECE: usize = 1 << 14;

pub struct OwnedPlan {
    layout: Layout,
    memory: Memory,
}

impl OwnedPlan {
    pub fn new(shape: MaskShape) -> Result<Self> {
        // With a panel's worth of queries in a tile, no panel lies in two, however many heads it holds.
        let layout = Layout::new(shape, PANEL as u32, TILE_KEYS as u32)?;
        Ok(Self { memory: Memory::zeroed(layout.bytes)?, layout })
    }

    pub fn bytes(&self) -> (Address, Layout) {
        (self.memory.as_ptr() as Address, self.layout)
    }

    fn words(&self) -> *mut [u64] {
        std::ptr::slice_from_raw_parts_mut(
            self.memory.as_ptr().cast(),
            self.layout.bytes as usize / 8,
        )
    }

    pub fn view(&self) -> Plan<'_> {
        // SAFETY: the memory is aligned and initialised, and changes only through `&mut self`.
        Plan::new(&self.layout, unsafe { &*self.words() })
    }

    /// Does what [`plan::build`] does, and returns the faults.
    ///
    /// # Safety
    /// The mask has the plan's shape, and lies in readable memory.
    pub unsafe fn build(&mut self, mask: &Mask, threads: &Threads) -> u32 {
        let layout = &self.layout;
        // SAFETY: the memory is aligned and initialised, and `self` is borrowed mutably.
        let (mut parts, rows, states) = plan::split(layout, unsafe { &mut *self.words() });
        // SAFETY: the caller's promise.
        let faults = unsafe { parts.resolve(mask) };
        let (bit_words, state_words) = (layout.bit_words as usize, layout.state_words as usize);
        if bit_words == 0 {
            // With no keys, every row stays zero.
            return faults;
        }

        let each = WORDS_PER_PIECE.div_ceil(bit_words);
        share(threads, parts.bits.chunks_mut(each * bit_words), |piece, bits| {
            for (row, words) in (piece * each..).zip(bits.chunks_mut(bit_words)) {
                // SAFETY: the caller's promise.
                unsafe { plan::pack_row(layout, &mask.keep, row, words) };
            }
        });

        let pairs = parts.pairs();
        let words_read = if pairs.bits.is_empty() { bit_words } else { bit_words * PANEL };
        let each = WORDS_PER_PIECE.div_ceil(words_read);
        let pieces = rows.chunks_mut(each).zip(states.chunks_mut(each * state_words));
        share(threads, pieces, |piece, (rows, states)| {
            for (index, (row, states)) in
                rows.iter_mut().zip(states.chunks_mut(state_words)).enumerate()
            {
                *row = pairs.classify_row(piece * each + index, states);
            }
        });
        faults
    }
}

/// Gives each piece, with its number, to whichever thread is free.
fn share<T>(
    threads: &Threads,
    pieces: impl ExactSizeIterator<Item = T> + Send,
    work: impl Fn(usize, T) + Sync,
) {
    let workers = pieces.len().min(threads.count());
    let pieces = Mutex::new(pieces.enumerate());
    let next = || pieces.lock().next();
    threads.run(workers, &|_| {
        while let Some((number, piece)) = next() {
            work(number, piece);
        }
    });
}
