//! A plan in host memory, and the sharing of its steps among threads.

use hashaccel_core::op::{CountTiles, MapTiles};
use hashaccel_core::plan::{self, Layout, Plan, Workers};
use hashaccel_core::{Address, Mask, MaskShape, Result};
use parking_lot::Mutex;

use super::kernels::{PANEL, TILE_KEYS};
use crate::memory::Memory;
use crate::threads::Threads;

pub struct OwnedPlan {
    /// That of the last build.
    pub layout: Layout,
    memory: Memory,
    /// The bytes of `memory`.
    room: u64,
}

impl OwnedPlan {
    pub fn layout_of(shape: MaskShape) -> Result<Layout> {
        // With a panel's worth of queries in a tile, no panel lies in two, however many heads it holds.
        Layout::new(shape, PANEL as u32, TILE_KEYS as u32)
    }

    pub fn new(shape: MaskShape) -> Result<Self> {
        let layout = Self::layout_of(shape)?;
        let room = layout.room()?;
        Ok(Self { memory: Memory::zeroed(room)?, layout, room })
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
    /// The mask has this shape, and lies in readable memory.
    pub unsafe fn build(
        &mut self,
        shape: &MaskShape,
        mask: &Mask,
        threads: &Threads,
    ) -> Result<u32> {
        self.layout = self.layout.reshaped(*shape, self.room)?;
        // SAFETY: the caller's promise. The memory is aligned and initialised, and `self` is borrowed
        // mutably.
        Ok(unsafe { plan::build_with(&self.layout, mask, &mut *self.words(), threads) })
    }

    pub fn count_tiles(&self, op: &mut CountTiles) {
        self.layout.count_tiles(self.view().rows, op);
        op.bytes = self.room;
    }

    /// # Safety
    /// The operation keeps its rules.
    pub unsafe fn map_tiles(&self, op: &MapTiles) {
        let tiles = self.layout.query_tiles as usize * self.layout.key_tiles as usize;
        if tiles != 0 {
            // SAFETY: the caller's promise.
            let map = unsafe { std::slice::from_raw_parts_mut(op.host as *mut u8, tiles) };
            self.view().map(op.entry as usize, op.head as usize, map);
        }
    }
}

impl Workers for Threads {
    fn share<T>(
        &self,
        pieces: impl ExactSizeIterator<Item = T> + Send,
        work: impl Fn(usize, T) + Sync,
    ) {
        let workers = pieces.len().min(self.count());
        let pieces = Mutex::new(pieces.enumerate());
        let next = || pieces.lock().next();
        self.run(workers, &|_| {
            while let Some((number, piece)) = next() {
                work(number, piece);
            }
        });
    }
}
