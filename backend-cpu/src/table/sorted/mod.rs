//! Takes a long batch through a large table one part of the table at a time.
//!
//! Far out of cache, most of a probe's time goes to translating its address. Once a chunk of rows
//! is sorted by part, a few MiB are probed at a time, and their pages stay in the TLB. This module
//! decides when that pays, [`cells`] does the sorting, and [`visit`] the lookups and inserts.

mod cells;
mod visit;

use std::sync::atomic::Ordering::Relaxed;

use hashaccel_core::table::{BUCKET_BYTES, Layout};
use hashaccel_core::{Result, error};

use self::cells::Cells;
pub use self::visit::{insert, look_up};
use super::Table;
use super::kernel::{View, filter};
use super::rows::{Bits, Rows};
use crate::Cpu;
use crate::memory::Memory;

/// A chunk has a row for every bucket, up to this many rows. Longer ones are not worth their scratch.
const MOST_ROWS: usize = 1 << 23;

/// A shorter chunk seldom comes to a page twice.
const LEAST_ROWS: usize = 1 << 18;

/// A chunk has at least a row for so many bytes of buckets, so that rows share the cache lines of the
/// page table, each of which maps 32 KiB.
const BYTES_PER_ROW: u64 = 8 << 10;

/// What a batch does. An insert gains more from sorting, since it also visits marks and the filter.
#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Find,
    Insert,
}

impl Work {
    /// The bytes of the buckets at which sorting costs about what it saves.
    fn least_bytes(self) -> u64 {
        match self {
            Self::Find => 128 << 20,
            Self::Insert => 48 << 20,
        }
    }
}

/// When to sort: the device's setting `sort`.
#[derive(Clone, Copy, PartialEq)]
pub enum Sort {
    Auto,
    Always,
    Never,
}

impl Sort {
    pub fn choose(setting: Option<&str>) -> Result<Self> {
        match setting.unwrap_or("auto") {
            "auto" => Ok(Self::Auto),
            "always" => Ok(Self::Always),
            "never" => Ok(Self::Never),
            text => {
                Err(error!(InvalidArgument, "sort is `{text}`; it must be auto, always or never"))
            }
        }
    }

    /// Whether the sizes are such that a chunk of this many rows is worth sorting.
    fn suits(self, layout: &Layout, rows: usize, work: Work) -> bool {
        let bytes = bucket_bytes(layout);
        match self {
            _ if layout.is_wide() || rows == 0 => false,
            Self::Auto => {
                bytes >= work.least_bytes()
                    && rows >= LEAST_ROWS
                    && rows as u64 >= bytes / BYTES_PER_ROW
            }
            _ => self == Self::Always,
        }
    }
}

/// How many of these rows to take as the next chunk: all, unless they may be sorted.
pub fn chunk_rows(cpu: &Cpu, table: &Table, rows: usize, work: Work) -> usize {
    let layout = &table.store.view.layout;
    match cpu.sort.suits(layout, rows.min(most_rows(layout)), work) {
        true => rows.div_ceil(rows.div_ceil(most_rows(layout))),
        false => rows,
    }
}

/// The scratch with which batches of up to this many rows are sorted.
pub fn scratch_bytes(cpu: &Cpu, table: &Table, rows: usize) -> usize {
    let layout = &table.store.view.layout;
    let rows = rows.min(most_rows(layout));
    if cpu.sort.suits(layout, rows, Work::Insert) { Cells::bytes(cpu, rows) } else { 0 }
}

/// Has the stream hold these bytes, with which a fixed table's batches of up to `rows` must make do.
pub fn reserve(cpu: &Cpu, table: &Table, rows: usize, bytes: usize) -> Result<()> {
    cpu.spare.hold(&mut cpu.spare.sorted.lock(), bytes)?;
    table.reserved_rows.fetch_max(rows, Relaxed);
    Ok(())
}

/// Gives `visit` cells for a chunk, unless that is not worth sorting, or their memory is in use or
/// cannot be had.
///
/// # Safety
/// The rows are there, and nothing is writing the table.
unsafe fn with_cells<T>(
    cpu: &Cpu,
    table: &Table,
    rows: &Rows,
    work: Work,
    visit: impl FnOnce(&Cells<'_>) -> T,
) -> Option<T> {
    let (view, most) = (&table.store.view, most_rows(&table.store.view.layout));
    if rows.len > most || !cpu.sort.suits(&view.layout, rows.len, work) {
        return None;
    }
    // SAFETY: the caller's promise.
    if cpu.sort == Sort::Auto && !unsafe { is_scattered(view, rows, work) } {
        return None;
    }
    let mut memory = cpu.spare.sorted.try_lock()?;
    if memory.as_ref().map_or(0, Memory::len) < Cells::bytes(cpu, rows.len) {
        if table.spec.fixed && rows.len <= table.reserved_rows.load(Relaxed) {
            return None;
        }
        // It is rounded up for the next batch, and takes the place of no other scratch.
        let sizes = [rows.len.next_power_of_two().min(most), rows.len];
        let mut sizes = sizes.into_iter().map(|rows| Cells::bytes(cpu, rows) as u64);
        *memory =
            Some(cpu.spare.memory(sizes.find(|&bytes| bytes <= cpu.spare.meter.room())?).ok()?);
    }
    // SAFETY: the caller's promise. The memory is large enough, and locked until the visit ends.
    Some(visit(&unsafe { Cells::sort(cpu, table, *rows, memory.as_ref()?) }))
}

fn bucket_bytes(layout: &Layout) -> u64 {
    u64::from(layout.buckets()) * BUCKET_BYTES as u64
}

/// The rows of the longest chunk.
fn most_rows(layout: &Layout) -> usize {
    (layout.buckets() as usize).min(MOST_ROWS)
}

/// Whether three in four of a sample of the rows would each wait for a page of their own. Those do not
/// that are masked, repeat a key, follow another in their region, or end at a filter that is in cache.
///
/// # Safety
/// As for [`with_cells`], and there are at least 64 rows.
#[inline(never)]
unsafe fn is_scattered(view: &View, rows: &Rows, work: Work) -> bool {
    const RUNS: usize = 16;
    let is_sieved = work == Work::Find && (1..8 << 20).contains(&filter::bytes(&view.layout));
    let (mut seen, mut last_region, mut scattered) = ([0u32; 2048], u32::MAX, 0);
    for start in (0..RUNS).map(|run| (rows.len - 64) / RUNS * run) {
        // SAFETY: the caller's promise.
        unsafe {
            for row in Bits(rows.kept(start, 64)) {
                let hash = view.hasher.hash(rows.keys.read(start + row));
                let (home, print) = (view.layout.home(hash), (hash >> 32) as u32);
                let region = home >> view.layout.region_bits;
                let repeats = std::mem::replace(&mut seen[hash as usize % 2048], print) == print;
                let follows = std::mem::replace(&mut last_region, region) == region;
                let ends = is_sieved && !filter::admits(view, home, hash);
                scattered += usize::from(!(repeats || follows || ends));
            }
        }
    }
    4 * scattered >= 3 * 64 * RUNS
}
