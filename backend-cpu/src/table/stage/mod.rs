//! One thread's share of a chunk of rows, on its way to the owners of parts of the table and back.
//!
//! A stage copies rows into *cells*, one for each owner, in row order. The owners work from there
//! and leave the outcomes beside the rows, so threads seldom write the same part of the caller's arrays.

mod insert;
mod targets;
mod wide;

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;

use hashaccel_core::table::{Layout, MAX_RECORDS};

use super::kernel::Owners;
use super::rows::Column;
use super::{ROWS_PER_THREAD, threads_for};
use crate::Cpu;
use crate::scratch::Shares;

/// The rows of the largest stage.
const MOST_ROWS: usize = 1 << 16;

/// Until it has a record, a wide key's slot holds this plus its row in the chunk.
const PENDING: u32 = MAX_RECORDS;
const _: () = assert!(Owners::MOST * MOST_ROWS - 1 <= (u32::MAX - PENDING) as usize);

/// The memory for a stream's stages. One batch uses it at a time, as it keeps every thread busy.
pub struct Scratch;

impl Scratch {
    /// The stages for a batch of this many rows, at address zero, unless it is too short for threads.
    fn plan(cpu: &Cpu, rows: usize) -> Option<Stages> {
        // A stage stays in its core's cache, unless so many owners would leave its cells too short.
        let count = cpu.threads.count().min(Owners::MOST);
        let stages =
            Stages { address: 0, count, rows: (count << 11).clamp(ROWS_PER_THREAD, MOST_ROWS) };
        (threads_for(cpu, rows) > 1).then_some(stages)
    }

    /// The bytes that a batch of this many rows uses.
    pub fn bytes(cpu: &Cpu, rows: usize) -> usize {
        Self::plan(cpu, rows).map_or(0, |stages| stages.count * Stages::bytes(stages.rows))
    }

    /// Gives a batch a stage per thread, unless it is short, or their memory is in use or cannot be had.
    pub fn lend<T>(cpu: &Cpu, rows: usize, work: impl FnOnce(Option<Stages>) -> T) -> T {
        let wanted = || Shares { stages: Self::bytes(cpu, rows), ..Shares::default() };
        let plan = Self::plan(cpu, rows).filter(|_| cpu.spare.allows_shares(wanted()));
        let mut held = plan.and_then(|stages| Some((stages, cpu.spare.stages.try_lock()?)));
        work(held.as_mut().and_then(|(stages, memory)| {
            cpu.spare.hold(memory, Self::bytes(cpu, rows)).ok()?;
            Some(Stages { address: memory.as_ref()?.as_ptr() as usize, ..*stages })
        }))
    }
}

/// The memory for one small stage, which needs no allocation.
#[repr(align(64))]
pub struct Local([MaybeUninit<u8>; Stages::bytes(Local::ROWS)]);

impl Local {
    const ROWS: usize = 1024;
    pub const NEW: Self = Self([const { MaybeUninit::uninit() }; Stages::bytes(Self::ROWS)]);
}

/// Stages side by side in memory that outlives them.
#[derive(Clone, Copy)]
pub struct Stages {
    address: usize,
    pub count: usize,
    /// The rows that each takes.
    pub rows: usize,
}

impl Stages {
    /// A header, then 47 bytes a row.
    const fn bytes(rows: usize) -> usize {
        size_of::<Header>() + 47 * rows
    }

    pub fn local(memory: &mut Local) -> Self {
        Self { address: memory.0.as_mut_ptr() as usize, count: 1, rows: Local::ROWS }
    }

    pub fn total_rows(&self) -> usize {
        self.count * self.rows
    }

    /// A stage for `rows` of a chunk, from `start`.
    pub fn get(&self, index: usize, layout: &Layout, start: usize, rows: usize) -> Stage {
        let header = self.address + index * Self::bytes(self.rows);
        let mut next = header + size_of::<Header>();
        let mut column = |room: usize, width: u32| {
            next += room * self.rows;
            Column::new((next - room * self.rows) as u64, width as usize)
        };
        Stage {
            header: header as *mut Header,
            start,
            rows,
            is_cached: super::kernel::is_cached(layout),
            found: column(1, 1),
            targets: column(8, 8),
            numbers: column(4, 4),
            selected: column(4, 4),
            positions: column(4, 4),
            owners: column(1, 1),
            keys: column(8, layout.key_bytes),
            payloads: column(8, layout.payload_bytes),
            outcomes: column(1, 1),
            places: column(8, 8),
        }
    }
}

#[repr(align(64))]
struct Header {
    selected: usize,
    /// Whether that is every row, in which case they are not listed.
    all: bool,
    /// Whether the batch has a reduction.
    reduces: bool,
    added: AtomicUsize,
    /// The selected rows of a wide table that met another key with their tag.
    collided: usize,
    /// The target of rows that have none.
    sink: u64,
    /// The words of the targets.
    words: Column,
    /// Where each cell ends.
    ends: [u32; Owners::MOST],
}

/// Its methods are the steps of a chunk, in order. They are unsafe because each needs the steps
/// before it to be done, on every thread, with the same `batch`: the stage's own rows.
#[derive(Clone, Copy)]
pub struct Stage {
    header: *mut Header,
    /// Its first row in the chunk.
    pub start: usize,
    pub rows: usize,
    is_cached: bool,
    /// Whether the lookup found each row.
    pub found: Column,
    /// The address that each row is to change.
    targets: Column,
    /// Tags, and later ids or record numbers.
    pub numbers: Column,
    /// The selected rows, in order.
    selected: Column,
    /// Where each selected row lies in the cells.
    positions: Column,
    owners: Column,
    // The cells, one after another.
    keys: Column,
    payloads: Column,
    outcomes: Column,
    places: Column,
}

impl Stage {
    /// Where each owner's cell starts, if rows have these owners.
    fn cell_starts(owners: &[u8]) -> [u32; Owners::MOST] {
        let (mut next, mut start) = ([0u32; Owners::MOST], 0);
        owners.iter().for_each(|&owner| next[owner as usize] += 1);
        next.iter_mut().for_each(|next| start += std::mem::replace(next, start));
        next
    }

    unsafe fn cell(&self, owner: usize) -> Range<usize> {
        // SAFETY: the caller's promise.
        let end = |owner: usize| unsafe { (*self.header).ends[owner] } as usize;
        owner.checked_sub(1).map_or(0, end)..end(owner)
    }
}
