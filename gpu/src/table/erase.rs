//! Erasing, and the tidying that keeps it from having a lasting cost.

use hashaccel_core::Result;
use hashaccel_core::op::{Erase, TableKind};
use hashaccel_shaders::table::{self as kernels, ANY_SHAPE, TIDY_TURNS, shape_of};

use super::Table;
use super::chunk::{Needs, Rows, Scratch, Standing};
use super::storage::copy;
use crate::stream::{Grid, Passes};

impl Table {
    pub unsafe fn erase(&mut self, passes: &mut Passes<'_>, op: &Erase) -> Result<()> {
        self.note_recording(passes)?;
        self.users.before_write(passes)?;
        let erased = self.erased.saturating_add(op.rows);
        // Nothing counts replays, so each tidies.
        let tidies = passes.is_recording || erased >= self.erases_per_tidying();
        let needs = |rows| Needs::with_sites(rows, 0).bytes();
        let first = Rows::first(passes, op.rows).within(&op.window).within_cap(passes, needs);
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
        if tidies { self.tidy(passes) } else { Ok(()) }
    }

    pub(super) fn prepare_erasing(&self, passes: &mut Passes<'_>, tidies: bool) -> Result<()> {
        passes.prepare::<kernels::Elect>(&shape_of(&self.spec))?;
        passes.prepare::<kernels::Remove>(&ANY_SHAPE)?;
        if tidies {
            passes.prepare::<kernels::Tidy>(&ANY_SHAPE)?;
            passes.prepare::<kernels::CopyBytes>(&[])?;
        }
        Ok(())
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
        // SAFETY: the caller's promise.
        let keys = unsafe { self.load_keys(passes, &op.window, op.keys, rows)? };
        let chunk = kernels::Chunk { keys, ..self.chunk(rows, 0, op.values, op.id_type) };
        let standing = Standing::Stored { last_wins: false };
        // SAFETY: the caller's promise.
        let Scratch { summary, election, other: sites, .. } =
            unsafe { self.elect(passes, Needs::with_sites(rows, 0), chunk, op.mask, standing)? };
        let (results, unpack) =
            op.window.results((op.values, chunk.result_bytes.into()), rows.range());
        let remove = kernels::Remove {
            table: self.view(),
            chunk,
            summary,
            election,
            sites,
            results,
            erased: rows.of(op.erased, 1),
        };
        // SAFETY: the table's memory, the scratch, and these rows of the operation's arrays.
        unsafe {
            passes.launch(&ANY_SHAPE, rows.groups(), &remove)?;
            unpack.map_or(Ok(()), |op| crate::rows::unpack(passes, &op))
        }
    }

    /// Old and new marks both reach every key, so this may stop after any launch.
    fn tidy(&mut self, passes: &mut Passes<'_>) -> Result<()> {
        let marks = self.storage.spare_marks();
        let tidy = kernels::Tidy { table: self.view(), marks: marks.start };
        let groups = self.storage.slot_groups().div_ceil(TIDY_TURNS.into());
        let grid = Grid { passes: TIDY_TURNS * self.storage.claim_words(), ..Grid::of(groups) };
        // SAFETY: the table's own memory.
        unsafe {
            passes.zero(marks.start, marks.end - marks.start)?;
            passes.launch_grid(&ANY_SHAPE, grid, &tidy)?;
            copy(passes, self.storage.marks(), marks)?;
        }
        if !passes.is_recording {
            self.erased = 0;
        }
        Ok(())
    }
}
