//! An insert that sorts its rows by part, and gives each part to one workgroup.
//!
//! That *spills* the rows whose probes leave their part, and those past the most that a part takes.
//! The direct passes then get the spilled rows, as a mask. The sort is stable, and a key's rows are
//! spilled from some row on, so the first row of each key still wins.

use hashaccel_core::op::{Insert, RowMask, TableKind};
use hashaccel_core::{Address, Result};
use hashaccel_shaders::parts::{
    AddFlags, BUILT_SHAPES, BoundRuns, BuildParts, MoveRows, PART_SLOT_BITS, RUN_ROWS, Runs,
};
use hashaccel_shaders::sort::DIGIT_BITS;
use hashaccel_shaders::table::{ANY_SHAPE, InsertAny, shape_of};

use super::choice::Filling;
use super::{Cursor, counts_bytes, first_chunk, prepare_splitting, scratch_if_any};
use crate::sort::digits;
use crate::stream::{Grid, Passes, groups_for};
use crate::table::chunk::Rows;
use crate::table::{Table, update};

/// What an insert's scratch and time depend on, beside its rows.
#[derive(Clone, Copy)]
struct Options {
    /// Whether rows keep their numbers, for a mask or for flags. Otherwise their first order is lost.
    is_numbered: bool,
    /// Whether spilled rows need an election.
    elects: bool,
    /// The most rows of a direct chunk.
    direct_rows: u32,
}

/// An array per row. Any may be absent.
#[derive(Clone, Copy)]
struct Columns {
    keys: Address,
    values: Address,
    numbers: Address,
}

/// Where a chunk's scratch is. It follows that of the direct passes.
struct Scratch {
    counts: Address,
    starts: Address,
    /// The splits write to these in turn.
    columns: [Columns; 2],
    /// Two bitmaps, which end the scratch.
    spilled: Address,
    added: Address,
    end: Address,
}

impl Table {
    /// Says whether it did so. If not, it has queued nothing. The direct passes are prepared for
    /// chunks like `direct`, and without an election unless the insert `elects`.
    pub(in crate::table) unsafe fn insert_by_parts(
        &mut self,
        passes: &mut Passes<'_>,
        op: &Insert,
        direct: Rows,
        elects: bool,
    ) -> Result<bool> {
        if passes.device.partitioning.is_off()
            || !self.can_build_parts()
            || update::changes_values(op.on_duplicate)
            || !self.has_room(op.rows)
            || op.window.rows != 0
        {
            return Ok(false);
        }
        let is_numbered = op.new != 0 || op.mask.address != 0;
        let options = Options { is_numbered, elects, direct_rows: direct.count };
        let needs = |rows| self.insert_scratch(0, rows, options).end;
        let first = first_chunk(passes, op.rows, needs);
        // Only the first chunk can find the table empty.
        let is_empty = self.len.at_most == 0 && first.end() == op.rows;
        if !self.insert_pays(passes, first, options, is_empty) {
            return Ok(false);
        }
        self.prepare_building(passes)?;
        if !elects {
            passes.prepare::<InsertAny>(&shape_of(&self.spec))?;
        }
        let Some(at) = scratch_if_any(passes, needs(first))? else { return Ok(false) };
        let scratch = self.insert_scratch(at, first, options);
        for rows in first.until(op.rows) {
            // SAFETY: the caller's promise, and that scratch.
            unsafe { self.insert_chunk(passes, op, rows, options, &scratch)? };
        }
        Ok(true)
    }

    pub(super) fn can_build_parts(&self) -> bool {
        self.spec.kind == TableKind::MAP && BUILT_SHAPES.contains(&shape_of(&self.spec)[0])
    }

    pub(super) fn prepare_building(&self, passes: &mut Passes<'_>) -> Result<()> {
        prepare_splitting(passes)?;
        passes.prepare::<BoundRuns>(&ANY_SHAPE)?;
        passes.prepare::<BuildParts>(&shape_of(&self.spec))?;
        passes.prepare::<AddFlags>(&ANY_SHAPE)
    }

    /// The most scratch of any insert, if the one that gains most would be partitioned.
    pub(super) fn most_for_insert(&self, passes: &Passes<'_>, rows: Rows) -> u64 {
        let rows = Rows { count: self.capacity().min(rows.count.into()) as u32, ..rows };
        let direct_rows = passes.device.sizes.chunk_rows;
        let best = Options { is_numbered: false, elects: true, direct_rows };
        if !self.can_build_parts() || !self.insert_pays(passes, rows, best, true) {
            return 0;
        }
        self.insert_scratch(0, rows, Options { is_numbered: true, ..best }).end
    }

    unsafe fn insert_chunk(
        &mut self,
        passes: &mut Passes<'_>,
        op: &Insert,
        rows: Rows,
        options: Options,
        scratch: &Scratch,
    ) -> Result<()> {
        let given = Columns {
            keys: rows.of(op.keys, self.spec.key_bytes),
            values: rows.of(op.values, self.spec.payload_bytes),
            numbers: 0,
        };
        // SAFETY: the caller's promise.
        let sorted = unsafe { self.sort_by_part(passes, given, rows, scratch)? };
        let &Scratch { starts, spilled, added, end, .. } = scratch;
        let runs = Runs {
            table: self.view(),
            keys: sorted.keys,
            numbers: sorted.numbers,
            mask: op.mask.skip(rows.first),
            starts,
            spilled,
            rows: rows.count,
            is_empty: (self.len.at_most == 0).into(),
        };
        let parts = self.parts();
        let bounding = groups_for(parts + 1).max(rows.count.div_ceil(RUN_ROWS).into());
        // Each of these workgroups does the work of many.
        let launch_groups = passes.device.sizes.groups.div_ceil(16).max(16);
        let (new, build) = (rows.of(op.new, 1), BuildParts { runs, values: sorted.values, added });
        let Columns { keys, values, .. } = if options.is_numbered { given } else { sorted };
        let rest = Insert {
            rows: rows.count.into(),
            keys,
            values,
            mask: bitmap(spilled),
            new,
            refused: rows.of(op.refused, 1),
            ..*op
        };
        // SAFETY: the table's memory, the scratch, and these rows of the operation's arrays.
        unsafe {
            passes.zero(spilled, end - spilled)?;
            let grid = Grid { passes: 2, ..Grid::of(bounding) };
            passes.launch_grid(&ANY_SHAPE, grid, &BoundRuns { runs })?;
            let grid = Grid { launch_groups, ..Grid::of(parts) };
            passes.launch_grid(&shape_of(&self.spec), grid, &build)?;
            self.add_all(passes, &rest, direct_chunk(rows, options), options.elects, None)?;
            if new != 0 {
                let flags = AddFlags { flags: new, more: bitmap(added), rows: rest.rows };
                passes.launch(&ANY_SHAPE, rows.groups(), &flags)?;
            }
        }
        Ok(())
    }

    unsafe fn sort_by_part(
        &self,
        passes: &mut Passes<'_>,
        mut from: Columns,
        rows: Rows,
        scratch: &Scratch,
    ) -> Result<Columns> {
        for ((shift, bits), &to) in digits(self.sorted_bits()).zip(scratch.columns.iter().cycle()) {
            let arguments = MoveRows {
                split: self.split_of(
                    from.keys,
                    rows,
                    scratch.counts,
                    self.part_bits() + shift,
                    bits,
                ),
                values: from.values,
                numbers: from.numbers,
                to_keys: to.keys,
                to_values: to.values,
                to_numbers: to.numbers,
                places: 0,
            };
            // SAFETY: the caller's promise.
            unsafe { self.split(passes, arguments)? };
            from = to;
        }
        Ok(from)
    }

    /// A part has `1 << part_bits` buckets, as the kernels work out too.
    fn part_bits(&self) -> u32 {
        let layout = &self.storage.layout;
        layout.region_bits.min(PART_SLOT_BITS - layout.slots.ilog2())
    }

    fn parts(&self) -> u64 {
        (self.storage.layout.buckets() >> self.part_bits()).into()
    }

    /// The bits of a part's number.
    fn sorted_bits(&self) -> u32 {
        self.bucket_bits() - self.part_bits()
    }

    fn insert_pays(
        &self,
        passes: &Passes<'_>,
        rows: Rows,
        options: Options,
        is_empty: bool,
    ) -> bool {
        let (partitioning, key_bytes) = (passes.device.partitioning, self.spec.key_bytes);
        let filling = Filling {
            key_bytes,
            row_bytes: key_bytes + self.spec.payload_bytes + 4 * u32::from(options.is_numbered),
            splits: digits(self.sorted_bits()).count() as u32,
            elects: options.elects,
            is_empty,
        };
        partitioning.chooses(partitioning.of_insert(self.probed_bytes(), rows.count, filling))
    }

    fn insert_scratch(&self, at: Address, rows: Rows, options: Options) -> Scratch {
        let direct = self.adding_needs(direct_chunk(rows, options), self.has_holes).bytes();
        let mut cursor = Cursor(at);
        cursor.take(if options.elects { direct } else { 0 });
        let counts = cursor.take(counts_bytes(rows, self.sorted_bits().min(DIGIT_BITS)));
        let starts = cursor.take(4 * (self.parts() + 1));
        let columns = [true, self.sorted_bits() > DIGIT_BITS].map(|is_used| {
            let rows = Rows { count: if is_used { rows.count } else { 0 }, ..rows };
            Columns {
                keys: cursor.column(rows, self.spec.key_bytes),
                values: cursor.column(rows, self.spec.payload_bytes),
                numbers: cursor.column(rows, 4 * u32::from(options.is_numbered)),
            }
        });
        let bitmap_bytes = u64::from(rows.count.div_ceil(8));
        let spilled = cursor.take(bitmap_bytes);
        let added = cursor.take(if options.is_numbered { bitmap_bytes } else { 0 });
        Scratch { counts, starts, columns, spilled, added, end: cursor.0 }
    }
}

/// The first chunk in which the direct passes take these rows.
fn direct_chunk(rows: Rows, options: Options) -> Rows {
    Rows { first: 0, count: rows.count.min(options.direct_rows) }
}

fn bitmap(address: Address) -> RowMask {
    RowMask { address, is_bitmap: 1, first_bit: 0 }
}
