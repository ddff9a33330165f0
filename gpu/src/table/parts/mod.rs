//! The partitioned paths, which take a large batch through the table a part at a time, in place of
//! a random access per row. They give the answers of the direct paths, to which they yield when scratch
//! is short.

mod choice;
mod find;
mod insert;

use hashaccel_core::{Address, ErrorKind, Result};
use hashaccel_shaders::parts::{CountRows, MoveRows, SPLIT_SPAN, Split};
use hashaccel_shaders::table::ANY_SHAPE;

pub use self::choice::Partitioning;
use super::Table;
use super::chunk::Rows;
use crate::scan::Scan;
use crate::stream::Passes;

/// The direct chunks in the largest that is partitioned: at most 2²⁸ rows, so that kernels can count
/// the bytes of a column in 32 bits.
const MOST_CHUNKS: u64 = 64;

impl Table {
    /// The most scratch that a batch of up to so many rows takes on a partitioned path.
    pub(super) fn partitioning_bytes(&self, passes: &Passes<'_>, rows: u64) -> u64 {
        let rows = Rows { first: 0, count: rows.min(most_rows(passes)) as u32 };
        self.most_for_lookup(passes, rows).max(self.most_for_insert(passes, rows))
    }

    /// Loads the kernels of those paths.
    pub(super) fn prepare_partitioning(&self, passes: &mut Passes<'_>) -> Result<()> {
        find::prepare(passes)?;
        if self.can_build_parts() { self.prepare_building(passes) } else { Ok(()) }
    }

    /// The buckets, and their marks.
    fn probed_bytes(&self) -> u64 {
        self.storage.layout.records_offset()
    }

    /// Moves rows by a digit of their keys' first buckets, as `arguments` says.
    unsafe fn split(&self, passes: &mut Passes<'_>, arguments: MoveRows) -> Result<()> {
        let split @ Split { counts, spans, digits, .. } = arguments.split;
        let scan = scan_of(spans, digits);
        // SAFETY: the caller's promise.
        unsafe {
            passes.launch(&ANY_SHAPE, spans.into(), &CountRows { split })?;
            scan.run(passes, counts, counts + scan.bytes())?;
            passes.launch(&ANY_SHAPE, spans.into(), &arguments)
        }
    }

    /// A split by `bits` from bit `shift` up, with [`counts_bytes`] at `counts`.
    fn split_of(&self, keys: Address, rows: Rows, counts: Address, shift: u32, bits: u32) -> Split {
        let (rows, spans) = (rows.count, rows.count.div_ceil(SPLIT_SPAN));
        Split { table: self.view(), keys, counts, rows, spans, shift, digits: 1 << bits }
    }

    /// The bits of a bucket's number.
    fn bucket_bits(&self) -> u32 {
        u32::BITS - (self.storage.layout.buckets() - 1).leading_zeros()
    }
}

fn most_rows(passes: &Passes<'_>) -> u64 {
    MOST_CHUNKS * u64::from(passes.device.sizes.chunk_rows)
}

/// The first of the fewest even chunks whose scratch the cap allows, if it ever does.
fn first_chunk(passes: &Passes<'_>, rows: u64, needs: impl Fn(Rows) -> u64) -> Rows {
    let count = rows.div_ceil(rows.div_ceil(most_rows(passes)).max(1)) as u32;
    Rows { first: 0, count }.within_cap(passes, needs)
}

/// The stream's scratch, or nothing if the cap or the device has no room for it.
fn scratch_if_any(passes: &mut Passes<'_>, bytes: u64) -> Result<Option<Address>> {
    match passes.scratch(bytes) {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(None),
        scratch => scratch.map(Some),
    }
}

fn prepare_splitting(passes: &mut Passes<'_>) -> Result<()> {
    passes.prepare::<CountRows>(&ANY_SHAPE)?;
    Scan::prepare(passes)?;
    passes.prepare::<MoveRows>(&ANY_SHAPE)
}

fn scan_of(spans: u32, digits: u32) -> Scan {
    Scan { count: u64::from(spans) * u64::from(digits), element_bytes: 4 }
}

/// Of a split's counts, and the scratch of their scan.
fn counts_bytes(rows: Rows, bits: u32) -> u64 {
    let scan = scan_of(rows.count.div_ceil(SPLIT_SPAN), 1 << bits);
    scan.bytes() + scan.scratch_bytes()
}

/// Hands out scratch in order, at multiples of 16. From zero, it measures it.
struct Cursor(Address);

impl Cursor {
    /// Zero for no bytes.
    fn take(&mut self, bytes: u64) -> Address {
        let at = self.0;
        self.0 += bytes.next_multiple_of(16);
        if bytes == 0 { 0 } else { at }
    }

    fn column(&mut self, rows: Rows, row_bytes: u32) -> Address {
        self.take(u64::from(rows.count) * u64::from(row_bytes))
    }
}
