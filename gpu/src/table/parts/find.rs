//! A lookup that visits the table part by part, so that each is read from memory once.

use bytemuck::Zeroable;
use hashaccel_core::op::{Find, RowMask};
use hashaccel_core::{Address, Result};
use hashaccel_shaders::parts::{MoveRows, Restore};
use hashaccel_shaders::sort::DIGIT_BITS;
use hashaccel_shaders::table::{self as kernels, ANY_SHAPE, shape_of};

use super::{Cursor, counts_bytes, first_chunk, prepare_splitting, scratch_if_any};
use crate::stream::Passes;
use crate::table::Table;
use crate::table::chunk::Rows;

/// The bytes of each row's outputs.
#[derive(Clone, Copy)]
struct Outputs {
    result_bytes: u32,
    found_bytes: u32,
}

/// Where a chunk's scratch is. All but `places` are in the order of the parts.
struct Scratch {
    counts: Address,
    places: Address,
    keys: Address,
    results: Address,
    found: Address,
    end: Address,
}

pub fn prepare(passes: &mut Passes<'_>) -> Result<()> {
    prepare_splitting(passes)?;
    passes.prepare::<Restore>(&ANY_SHAPE)
}

impl Table {
    /// Says whether it did so. If not, it has queued nothing.
    pub(in crate::table) unsafe fn find_by_parts(
        &self,
        passes: &mut Passes<'_>,
        op: &Find,
        missing: u64,
    ) -> Result<bool> {
        if passes.device.partitioning.is_off() || self.spec.is_wide() {
            return Ok(false);
        }
        let whole = self.chunk(Rows::first(passes, op.rows), op.keys, op.values, op.id_type);
        let outputs =
            Outputs { result_bytes: whole.result_bytes, found_bytes: (op.found != 0).into() };
        let bits = self.lookup_bits(passes);
        let needs = |rows| self.lookup_scratch(0, rows, bits, outputs).end;
        let first = first_chunk(passes, op.rows, needs);
        if !self.lookup_pays(passes, first, outputs) {
            return Ok(false);
        }
        let Some(at) = scratch_if_any(passes, needs(first))? else { return Ok(false) };
        let Scratch { counts, places, keys, results, found, .. } =
            self.lookup_scratch(at, first, bits, outputs);
        for rows in first.until(op.rows) {
            let (table, chunk) = (self.view(), self.chunk(rows, op.keys, op.values, op.id_type));
            let split = self.split_of(chunk.keys, rows, counts, self.bucket_bits() - bits, bits);
            let (moved, mask) = (kernels::Chunk { keys, ..chunk }, RowMask::zeroed());
            let find = kernels::Find { table, chunk: moved, mask, results, missing, found };
            let restore = Restore {
                table,
                chunk,
                mask: op.mask.skip(rows.first),
                places,
                moved_results: results,
                moved_found: found,
                results: rows.of(op.values, chunk.result_bytes),
                found: rows.of(op.found, 1),
            };
            // SAFETY: the table's memory, the scratch, and these rows of the operation's arrays.
            unsafe {
                self.split(
                    passes,
                    MoveRows { split, to_keys: keys, places, ..Zeroable::zeroed() },
                )?;
                passes.launch(&shape_of(&self.spec), rows.groups(), &find)?;
                passes.launch(&ANY_SHAPE, rows.groups(), &restore)?;
            }
        }
        Ok(true)
    }

    /// The scratch for the most outputs, if a lookup with the fewest would be partitioned.
    pub(super) fn most_for_lookup(&self, passes: &Passes<'_>, rows: Rows) -> u64 {
        let (fewest, most) = (
            Outputs { result_bytes: 0, found_bytes: 0 },
            Outputs { result_bytes: 8, found_bytes: 1 },
        );
        if self.spec.is_wide() || !self.lookup_pays(passes, rows, fewest) {
            return 0;
        }
        self.lookup_scratch(0, rows, self.lookup_bits(passes), most).end
    }

    fn lookup_bits(&self, passes: &Passes<'_>) -> u32 {
        let wanted = passes.device.partitioning.lookup_bits(self.probed_bytes());
        wanted.min(DIGIT_BITS).min(self.bucket_bits())
    }

    fn lookup_pays(&self, passes: &Passes<'_>, rows: Rows, outputs: Outputs) -> bool {
        let (partitioning, parts) = (passes.device.partitioning, 1 << self.lookup_bits(passes));
        let widths = (self.spec.key_bytes, outputs.result_bytes + outputs.found_bytes);
        partitioning.chooses(partitioning.of_lookup(self.probed_bytes(), parts, rows.count, widths))
    }

    fn lookup_scratch(&self, at: Address, rows: Rows, bits: u32, outputs: Outputs) -> Scratch {
        let mut cursor = Cursor(at);
        Scratch {
            counts: cursor.take(counts_bytes(rows, bits)),
            places: cursor.column(rows, 4),
            keys: cursor.column(rows, self.spec.key_bytes),
            results: cursor.column(rows, outputs.result_bytes),
            found: cursor.column(rows, outputs.found_bytes),
            end: cursor.0,
        }
    }
}
