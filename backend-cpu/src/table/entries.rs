//! Entries on their way from one place in a table's buckets to another.

use std::ops::Range;

use hashaccel_core::table::{BUCKET_BYTES, MAX_REGION_BITS};

use super::Table;
use super::kernel::{Insertion, SPILLED, View, single};
use super::rows::{Column, Rows};

/// The slots of one run of an export. So few stay in the first-level cache.
const RUN_SLOTS: u32 = 1024;

/// The buckets that hold those, however few slots each has.
pub const RUN: usize = RUN_SLOTS as usize / 4;

/// The buckets of the largest region.
pub const REGION: usize = 1 << MAX_REGION_BITS;

/// Room for the slots of so many buckets, packed as a batch. Each is a key that a table does not
/// hold elsewhere, or a tag, which may repeat. It lies on the stack, where growth has little left.
pub struct Entries<'a, const BUCKETS: usize> {
    table: &'a Table,
    words: [[u64; BUCKET_BYTES / 8]; BUCKETS],
    outcomes: [[u8; BUCKET_BYTES / 4]; BUCKETS],
}

impl<'a, const BUCKETS: usize> Entries<'a, BUCKETS> {
    #[inline(always)]
    pub fn new(table: &'a Table) -> Self {
        const { assert!(BUCKETS >= RUN) };
        Self { table, words: [[0; _]; _], outcomes: [[0; _]; _] }
    }

    /// The keys and payloads.
    pub fn columns(&mut self) -> (Column, Column) {
        let layout = &self.table.store.view.layout;
        let keys = Column::new(self.words.as_mut_ptr() as u64, layout.key_bytes as usize);
        let payloads = keys.at(BUCKETS * layout.slots as usize);
        match layout.payload_bytes {
            0 => (keys, Column::NONE),
            bytes => (keys, Column::new(payloads as u64, bytes as usize)),
        }
    }

    /// Reads the table's entries in these buckets, a few at a time, and visits each run with its length.
    pub fn export(&mut self, buckets: Range<u32>, mut visit: impl FnMut(&mut Self, usize)) {
        let view = &self.table.store.view;
        let (step, end) = (RUN_SLOTS / view.layout.slots, buckets.end.min(view.all().end));
        for start in (buckets.start..end).step_by(step as usize) {
            let (run, (keys, payloads)) =
                (start..end.min(start.saturating_add(step)), self.columns());
            // SAFETY: the buckets are the table's, and the arrays have a row for each slot.
            let len = unsafe { (self.table.kernels.export)(view, run, keys, payloads) };
            visit(self, len);
        }
    }

    /// Stores the first `len`, and gives the key and payload of each that left the `owned` buckets.
    ///
    /// # Safety
    /// The view has this table's widths, and room. No other thread touches those buckets.
    pub unsafe fn insert(
        &mut self,
        len: usize,
        into: &View,
        owned: Range<u32>,
        mut spill: impl FnMut(u64, u64),
    ) {
        let ((keys, payloads), outcomes) =
            (self.columns(), Column::of(self.outcomes.as_mut_ptr().cast::<u8>()));
        let rows = Rows::unmasked(len, keys);
        let job = Insertion { rows, payloads, owned, outcomes, places: Column::NONE };
        // SAFETY: the caller's promise, and the arrays hold those rows.
        unsafe {
            if (self.table.kernels.insert)(into, &job).new == len {
                return;
            }
            for row in outcomes.rows_without(len, 1) {
                let (key, payload) = (keys.read(row), payloads.read_or(row, 0));
                // A tag that was not new needs a slot all the same.
                if outcomes.read(row) == SPILLED
                    || single::place(into, key, payload, &job.owned).is_none()
                {
                    spill(key, payload);
                }
            }
        }
    }
}
