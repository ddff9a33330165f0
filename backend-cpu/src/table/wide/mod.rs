//! The records of a wide table, and lookups that go through tags to them.

mod job;
mod pieces;
mod stream;

use hashaccel_core::table::BUCKET_BYTES;

use self::job::Job;
use super::Table;
use super::find::Finder;
use super::kernel::{Lookup, View, is_cached, prefetch};
use super::rows::Column;

/// Out of cache, a [`stream`] pays while so many rows in four are found. Tests stream more misses.
const FOUND_IN_FOUR: usize = if cfg!(test) { 1 } else { 3 };

/// The rows of a stream, after which their share of hits is judged again.
const STREAM_ROWS: usize = 8 * pieces::ROWS;

/// A wide table's records. Each starts with its key.
#[derive(Clone, Copy)]
pub struct Records {
    pub all: Column,
    pub key_bytes: usize,
}

impl Records {
    #[inline(always)]
    pub fn of(view: &View) -> Self {
        let (layout, start) = (&view.layout, view.address as u64 + view.layout.records_offset());
        let all = Column::new(start, layout.record_bytes as usize);
        Self { all, key_bytes: layout.record_key_bytes as usize }
    }

    #[inline(always)]
    pub fn key(&self, number: u32) -> *mut u8 {
        self.all.at(number as usize)
    }

    #[inline(always)]
    pub fn value(&self, number: u32) -> *mut u8 {
        self.key(number).wrapping_add(self.key_bytes)
    }
}

/// Writes the tags of the first `len` keys.
///
/// # Safety
/// Both arrays have those rows.
pub unsafe fn tags(table: &Table, keys: Column, len: usize, tags: Column) {
    // SAFETY: the caller's promise.
    unsafe { (table.kernels.tags)(&table.spec.hasher, &table.secrets, keys, len, tags) }
}

/// Whether two runs of whole words are equal.
///
/// # Safety
/// Both are there.
#[inline(always)]
pub unsafe fn same(a: *const u8, b: *const u8, bytes: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        if bytes == 4 {
            return a.cast::<u32>().read_unaligned() == b.cast::<u32>().read_unaligned();
        }
        let word = |from: *const u8, at| from.add(at).cast::<u64>().read_unaligned();
        let differ = |at| word(a, at) ^ word(b, at);
        (0..(bytes - 4) / 8).fold(differ(bytes - 8), |bits, pair| bits | differ(8 * pair)) == 0
    }
}

/// Prefetches every line of some bytes.
#[inline(always)]
pub fn prefetch_bytes(start: *const u8, bytes: usize) {
    prefetch(start);
    let mut last = bytes - 1;
    while last > BUCKET_BYTES {
        prefetch(start.wrapping_add(last));
        last -= BUCKET_BYTES;
    }
    prefetch(start.wrapping_add(last));
}

/// Runs one thread's job on a wide table.
///
/// # Safety
/// As for the kernels.
pub unsafe fn look_up(finder: &mut Finder<'_>, job: &Lookup) {
    let value_bytes = if job::gives_values(finder.table, job) { job.values.width } else { 0 };
    // SAFETY: the caller's promise.
    unsafe {
        match (job.rows.keys.width, value_bytes) {
            (16, 8) => look_up_as::<16, 8>(finder, *job),
            (16, _) => look_up_as::<16, 0>(finder, *job),
            (32, 8) => look_up_as::<32, 8>(finder, *job),
            (32, _) => look_up_as::<32, 0>(finder, *job),
            _ => look_up_as::<0, 0>(finder, *job),
        }
    }
}

unsafe fn look_up_as<const K: usize, const V: usize>(finder: &mut Finder<'_>, mut rest: Lookup) {
    let (table, mut streams) = (finder.table, false);
    let is_far = !is_cached(&table.store.view.layout);
    while rest.rows.len > 0 {
        let whole_groups = rest.rows.len.min(STREAM_ROWS) / stream::GROUP * stream::GROUP;
        streams &= whole_groups > 0;
        let rows = if streams { whole_groups } else { rest.rows.len.min(pieces::ROWS) };
        let job = Job::<K, V>::new(table, rest.slice(0, rows));
        // SAFETY: the caller's promise.
        let hits =
            unsafe { if streams { stream::look_up(&job) } else { pieces::look_up(finder, &job) } };
        streams = is_far && 4 * hits >= FOUND_IN_FOUR * rows;
        rest = rest.slice(rows, usize::MAX);
    }
}
