//! Each thread's working memory. Its size depends on the head sizes, and never on the lengths.

use bytemuck::{Pod, Zeroable};
use hashaccel_core::Result;

use super::kernels::{Features, Kept, Lanes, PANEL, Strips, TILE_KEYS};
use crate::scratch::{Lease, Piece, Spare};
use crate::threads::Threads;

/// What a tile of keys is loaded into. Every row starts on a cache line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Buffers {
    pub keys: [Features; TILE_KEYS],
    pub values: [Features; TILE_KEYS],
    pub bias: [Lanes; TILE_KEYS],
    pub kept: Kept,
    /// Rows on their way to or from the lanes.
    pub staging: [Features; PANEL],
}

/// The memory of a tile's values, in its other layout.
pub fn as_strips(values: &mut [Features; TILE_KEYS]) -> &mut Strips {
    let words = &mut values.as_flattened_mut()[..size_of::<Strips>() / 4];
    bytemuck::from_bytes_mut(bytemuck::cast_slice_mut(words))
}

/// Memory that is handed out a piece at a time. It holds whatever its last user left.
pub struct Scratch<'a>(&'a mut [f32]);

impl<'a> Scratch<'a> {
    /// The next `count` items, each a whole number of cache lines.
    pub fn many<T: Pod>(&mut self, count: usize) -> &'a mut [T] {
        let words = self.0.split_off_mut(..count * size_of::<T>() / 4);
        bytemuck::cast_slice_mut(words.expect("the scratch was sized for this"))
    }

    pub fn one<T: Pod>(&mut self) -> &'a mut T {
        &mut self.many(1)[0]
    }

    /// What is left, for a while.
    pub fn borrow(&mut self) -> Scratch<'_> {
        Scratch(self.0)
    }
}

/// The most bytes that a call takes without a cap, and the fewest with which it runs.
pub struct Needs {
    pub wanted: u64,
    pub least: u64,
}

/// Scratch for each thread of a call.
pub struct Team<'a> {
    spare: &'a Spare,
    threads: &'a Threads,
    blocks: Vec<Piece>,
}

impl<'a> Lease<'a> {
    /// At least these bytes for each of so many threads, or for as many as there is scratch for.
    pub(super) fn team(
        mut self,
        threads: &'a Threads,
        workers: usize,
        bytes: usize,
    ) -> Result<Team<'a>> {
        let spare = self.spare;
        let mut take = || self.take_any(bytes as u64);
        let mut blocks = Vec::with_capacity(workers);
        blocks.push(take()?);
        blocks.extend((1..workers).map_while(|_| take().ok()));
        Ok(Team { spare, threads, blocks })
    }
}

impl Team<'_> {
    /// Runs `work` once with each thread's scratch.
    pub fn run(&mut self, work: impl Fn(Scratch<'_>) + Sync) {
        self.threads.run(self.blocks.len(), &|worker| {
            let memory = &self.blocks[worker];
            // SAFETY: the block is aligned and initialised, and only this part of this run has it.
            work(Scratch(unsafe {
                std::slice::from_raw_parts_mut(memory.as_ptr().cast(), memory.len() / 4)
            }))
        });
    }
}

impl Drop for Team<'_> {
    fn drop(&mut self) {
        self.spare.keep_pieces(self.blocks.drain(..), self.threads.count());
    }
}
