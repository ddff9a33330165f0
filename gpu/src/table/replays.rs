//! A table that recorded work uses. The host sees no replay, and a replay sees no later change to the
//! host's state, so both must assume the worst.

use hashaccel_core::op::TableKind;
use hashaccel_core::{Result, ensure};

use super::{Len, Table};
use crate::stream::Passes;

impl Table {
    /// Comes before any passes that may be recorded.
    pub(super) fn note_recording(&mut self, passes: &Passes<'_>) -> Result<()> {
        if passes.is_recording {
            // The runtime's check that ids fit in 32 bits counts on seeing every insert.
            ensure!(
                self.spec.kind != TableKind::INDEX || self.capacity() <= 1 << 31,
                Unsupported,
                "calls on an index with a capacity over 2^31 cannot be recorded"
            );
            passes.keep(&self.storage.memory);
            self.may_have_replays = true;
            self.allow_for_replays();
        }
        Ok(())
    }

    /// Forgets what replays may have outdated. Comes before every operation.
    pub fn allow_for_replays(&mut self) {
        if self.may_have_replays {
            // Only a fixed table's inserts are recorded.
            let at_most = if self.spec.fixed { self.capacity() } else { self.len.at_most };
            (self.len, self.has_holes) = (Len::at_most(at_most), true);
            self.may_have_replays = self.storage.memory.is_recorded();
        }
    }

    pub(super) fn check_may_move(&self) -> Result<()> {
        ensure!(
            !self.storage.memory.is_recorded(),
            InvalidArgument,
            "the table cannot grow while recorded work uses it; reserve room before recording, or \
             destroy the stream that recorded it"
        );
        Ok(())
    }
}
