//! The operations that read a whole table: its export, and its statistics.

use hashaccel_core::Result;
use hashaccel_core::op::{CountExport, Export, MeasureProbes, TableKind};
use hashaccel_shaders::THREADS;
use hashaccel_shaders::table::{self as kernels, ANY_SHAPE, Findings};

use super::Table;
use crate::scan::Scan;
use crate::stream::{Grid, Passes};

/// The most workgroups whose threads each try a miss.
const MISSING_GROUPS: u64 = 512;

/// A cap cuts an export into stretches of no fewer workgroups than this.
const LEAST_GROUPS: u64 = 31;

impl Table {
    pub fn measure_probes(
        &mut self,
        passes: &mut Passes<'_>,
        op: &mut MeasureProbes,
    ) -> Result<()> {
        self.users.before_read(passes)?;
        let groups = self.storage.slot_groups().min(MISSING_GROUPS);
        let Findings { hits, misses, longest, .. } = self.survey(passes, groups)?;
        (op.total, op.longest) = (hits, longest.into());
        op.per_miss = misses as f64 / (groups * u64::from(THREADS)) as f64;
        Ok(())
    }

    pub fn count_export(&mut self, passes: &mut Passes<'_>, op: &mut CountExport) -> Result<()> {
        self.users.before_read(passes)?;
        op.rows = if self.spec.kind == TableKind::INDEX && self.has_holes {
            self.survey(passes, 0)?.ids_end.into()
        } else {
            self.read_len(passes)?
        };
        Ok(())
    }

    pub unsafe fn export(&mut self, passes: &mut Passes<'_>, op: &Export) -> Result<()> {
        self.users.before_read(passes)?;
        let (&Export { rows, keys, values, live, .. }, groups) = (op, self.storage.slot_groups());
        let export = kernels::Export {
            table: self.view(),
            starts: 0,
            only_counts: 0,
            first_row: op.first_row,
            rows,
            keys,
            values,
            live,
        };
        // SAFETY: the table's memory, and the operation's arrays.
        unsafe {
            if self.spec.kind != TableKind::INDEX {
                return self.export_in_slot_order(passes, export);
            }
            if self.has_holes && keys != 0 {
                passes.zero(keys, rows * u64::from(self.spec.key_bytes))?;
            }
            passes.launch(&ANY_SHAPE, groups, &export)
        }
    }

    /// Each workgroup's entries follow those of the one before. Short of scratch for all their counts,
    /// it takes a stretch of workgroups at a time, and waits for each one's total.
    unsafe fn export_in_slot_order(
        &self,
        passes: &mut Passes<'_>,
        mut export: kernels::Export,
    ) -> Result<()> {
        let scan_of = |count| Scan { count, element_bytes: 8 };
        let needs = |count| scan_of(count).bytes() + scan_of(count).scratch_bytes();
        let groups = self.storage.slot_groups();
        let mut stretch = groups;
        while stretch > LEAST_GROUPS && needs(stretch) > passes.scratch_room() {
            stretch = stretch.div_ceil(2).max(LEAST_GROUPS);
        }
        let counts = passes.scratch(needs(stretch))?;
        for first_group in (0..groups).step_by(stretch as usize) {
            let scan = scan_of(stretch.min(groups - first_group));
            let grid = Grid { first_group, ..Grid::of(scan.count) };
            // The kernel counts workgroups from the table's first.
            export.starts = counts.wrapping_sub(8 * first_group);
            // SAFETY: the caller's promise, and that scratch.
            unsafe {
                passes.launch_grid(
                    &ANY_SHAPE,
                    grid,
                    &kernels::Export { only_counts: 1, ..export },
                )?;
                scan.run(passes, counts, counts + scan.bytes())?;
                passes.launch_grid(&ANY_SHAPE, grid, &export)?;
                if first_group + scan.count < groups {
                    let done = passes.read(counts + 8 * scan.count)?;
                    export.first_row = export.first_row.wrapping_sub(done);
                }
            }
        }
        Ok(())
    }

    fn survey(&self, passes: &mut Passes<'_>, missing_groups: u64) -> Result<Findings> {
        let findings = passes.scratch(size_of::<Findings>() as u64)?;
        let survey = kernels::Survey { table: self.view(), findings, missing_groups };
        // SAFETY: the table's memory, and that scratch.
        unsafe {
            passes.zero(findings, size_of::<Findings>() as u64)?;
            passes.launch(&ANY_SHAPE, self.storage.slot_groups(), &survey)?;
            passes.read(findings)
        }
    }
}
