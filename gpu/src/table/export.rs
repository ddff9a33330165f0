//! The operations that read a whole table: its export, and its statistics.

use hashaccel_core::Result;
use hashaccel_core::op::{CountExport, Export, MeasureProbes, TableKind};
use hashaccel_shaders::THREADS;
use hashaccel_shaders::table::{self as kernels, ANY_SHAPE, Findings};

use super::Table;
use crate::scan::Scan;
use crate::stream::Passes;

/// The most workgroups whose threads each try a miss.
const MISSING_GROUPS: u64 = 512;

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
        let mut export = kernels::Export {
            table: self.view(),
            starts: 0,
            only_counts: 0,
            rows,
            keys,
            values,
            live,
        };
        // SAFETY: the table's memory, the scratch, and the operation's arrays.
        unsafe {
            if self.spec.kind != TableKind::INDEX {
                let scan = Scan { count: groups, element_bytes: 8 };
                export.starts = passes.scratch(scan.bytes() + scan.scratch_bytes())?;
                passes.launch(&ANY_SHAPE, groups, &kernels::Export { only_counts: 1, ..export })?;
                scan.run(passes, export.starts, export.starts + scan.bytes())?;
            } else if self.has_holes && keys != 0 {
                passes.zero(keys, rows * u64::from(self.spec.key_bytes))?;
            }
            passes.launch(&ANY_SHAPE, groups, &export)
        }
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
