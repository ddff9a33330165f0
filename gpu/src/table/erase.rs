//! Erasing, and the tidying that keeps it from having a lasting cost.

use hashaccel_core::op::{Erase, TableKind};
use hashaccel_core::{ErrorKind, Result};
use hashaccel_shaders::table::{self as kernels, ANY_SHAPE, shape_of};

use super::Table;
use super::chunk::{Needs, Rows, Scratch, Standing};
use super::storage::copy;
use crate::stream::Passes;

impl Table {
    pub unsafe fn erase(&mut self, passes: &mut Passes<'_>, op: &Erase) -> Result<()> {
        self.note_recording(passes)?;
        self.users.before_write(passes)?;
        let erased = self.erased.saturating_add(op.rows);
        // Nothing counts replays, so each tidies.
        let tidies = passes.is_recording || erased >= self.erases_per_tidying();
        if passes.is_recording {
            passes.scratch(self.tidying_bytes())?;
        }
        let needs = |rows| Needs::with_sites(rows, 0).bytes();
        let first = Rows::first(passes, op.rows).within_cap(passes, needs);
        passes.scratch(needs(first))?;
        self.prepare_erasing(passes, tidies)?;
        if op.values != 0 && self.spec.kind == TableKind::MAP {
            // The runtime may unpack the removed values, which exist nowhere else by then.
            passes.prepare::<hashaccel_shaders::rows::UnpackRows>(&[])?;
        }
        (self.len.is_exact, self.has_holes, self.erased) = (false, true, erased);
        for rows in first.until(op.rows) {
            // SAFETY: the caller's promise.
            unsafe { self.erase_chunk(passes, op, rows)? };
        }
        match tidies.then(|| self.tidy(passes)) {
            // The keys are erased, and the next erase tries again.
            Some(Err(error)) if error.kind() != ErrorKind::OutOfMemory => Err(error),
            _ => Ok(()),
        }
    }

    pub(super) fn prepare_erasing(&self, passes: &mut Passes<'_>, tidies: bool) -> Result<()> {
        passes.prepare::<kernels::Elect>(&shape_of(&self.spec))?;
        passes.prepare::<kernels::Remove>(&ANY_SHAPE)?;
        if tidies {
            passes.prepare::<kernels::Occupancy>(&ANY_SHAPE)?;
            passes.prepare::<kernels::Tidy>(&ANY_SHAPE)?;
            passes.prepare::<kernels::CopyBytes>(&[])?;
        }
        Ok(())
    }

    /// The scratch of tidying: the occupancy, and then the new marks.
    pub(super) fn tidying_bytes(&self) -> u64 {
        self.storage.occupancy_bytes() + (self.storage.records() - self.storage.marks())
    }

    /// In a fuller table a new key lands farther from home, and a tidying has fewer holes to move keys
    /// to. This is about an eighth of the slots at the default load, and a sixtieth at the highest.
    fn erases_per_tidying(&self) -> u64 {
        let layout = &self.storage.layout;
        let slots = f64::from(layout.buckets()) * f64::from(layout.slots);
        let spare = slots - layout.capacity as f64;
        (spare * (2.0 * spare / slots).sqrt()) as u64
    }

    unsafe fn erase_chunk(&self, passes: &mut Passes<'_>, op: &Erase, rows: Rows) -> Result<()> {
        let chunk = self.chunk(rows, op.keys, op.values, op.id_type);
        let standing = Standing::Stored { last_wins: false };
        // SAFETY: the caller's promise.
        let Scratch { summary, election, other: sites, .. } =
            unsafe { self.elect(passes, Needs::with_sites(rows, 0), chunk, op.mask, standing)? };
        let (results, erased) = (rows.of(op.values, chunk.result_bytes), rows.of(op.erased, 1));
        let remove = kernels::Remove {
            table: self.view(),
            chunk,
            summary,
            election,
            sites,
            results,
            erased,
        };
        // SAFETY: the table's memory, the scratch, and these rows of the operation's arrays.
        unsafe { passes.launch(&ANY_SHAPE, rows.groups(), &remove) }
    }

    /// Old and new marks both reach every key, so this may stop after any launch.
    fn tidy(&mut self, passes: &mut Passes<'_>) -> Result<()> {
        let occupancy = passes.scratch(self.tidying_bytes())?;
        let marks = occupancy + self.storage.occupancy_bytes()..occupancy + self.tidying_bytes();
        let tidy = kernels::Tidy { table: self.view(), occupancy, marks: marks.start };
        // SAFETY: the table's memory, and that scratch.
        unsafe {
            self.storage.note_occupancy(passes, &self.spec, occupancy)?;
            passes.zero(marks.start, marks.end - marks.start)?;
            passes.launch(&ANY_SHAPE, self.storage.slot_groups(), &tidy)?;
            copy(passes, self.storage.marks(), marks)?;
        }
        if !passes.is_recording {
            self.erased = 0;
        }
        Ok(())
    }
}
