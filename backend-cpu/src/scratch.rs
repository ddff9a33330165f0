//! A stream's scratch: all of it is taken here, so that the stream's cap covers it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hashaccel_core::Result;
use hashaccel_core::meter::{Charge, Meter};
use parking_lot::Mutex;

use crate::memory::Memory;

/// The count of a stream's scratch, and what it keeps between calls, which spares them the page
/// faults of fresh memory.
#[derive(Default)]
pub struct Spare {
    pub meter: Arc<Meter>,
    /// For a table's stages. It is locked while in use.
    pub stages: Mutex<Option<Memory>>,
    /// For sorting a chunk of rows by part of a table. It is locked while in use.
    pub sorted: Mutex<Option<Memory>>,
    /// Reserved for batches that may have to be taken back. It is shared while in use.
    pub undo: Mutex<Option<Arc<Memory>>>,
    /// For attention's threads. Each is taken out while in use.
    pub blocks: Mutex<Vec<Memory>>,
    /// The bytes reserved of `stages`, `sorted` and `undo`. Only a cap with no room for them frees them.
    reserved: [AtomicUsize; 3],
}

/// The bytes of each kind of a table's scratch.
#[derive(Clone, Copy, Default)]
pub struct Shares {
    pub stages: usize,
    pub sorted: usize,
    pub undo: usize,
}

impl Spare {
    /// Zeroed scratch, which counts for as long as it lives.
    pub fn memory(&self, bytes: u64) -> Result<Memory> {
        let charge = self.charge(bytes)?;
        Ok(Memory::zeroed(bytes)?.charged(charge))
    }

    /// Counts scratch that is allocated in another way.
    pub fn charge(&self, bytes: u64) -> Result<Charge> {
        self.meter.charge(bytes, || self.release())
    }

    /// Whether the cap lets a call have this much in all, beside what is reserved.
    pub fn allows(&self, bytes: usize) -> bool {
        let Shares { stages, sorted, undo } = self.reserved();
        (stages + sorted + undo).saturating_add(bytes) as u64 <= self.meter.allowance()
    }

    /// The same for a table's call, which can use what is reserved.
    pub fn allows_shares(&self, wanted: Shares) -> bool {
        let Shares { stages, sorted, undo } = self.reserved();
        // More than the reserved `undo` is allocated beside it.
        let beside = if wanted.undo > undo { wanted.undo } else { 0 };
        let more = wanted.stages.saturating_sub(stages) + wanted.sorted.saturating_sub(sorted);
        self.allows(more.saturating_add(beside))
    }

    /// Notes that this much, which the stream holds, is reserved.
    pub fn keep(&self, Shares { stages, sorted, undo }: Shares) {
        for (reserved, bytes) in self.reserved.iter().zip([stages, sorted, undo]) {
            reserved.fetch_max(bytes, Relaxed);
        }
    }

    fn reserved(&self) -> Shares {
        let [stages, sorted, undo] = self.reserved.each_ref().map(|bytes| bytes.load(Relaxed));
        Shares { stages, sorted, undo }
    }

    /// Frees all that is not reserved, and that no call is using.
    pub fn release(&self) {
        if !self.allows(0) {
            self.reserved.iter().for_each(|bytes| bytes.store(0, Relaxed));
        }
        let Shares { stages, sorted, undo } = self.reserved();
        self.undo.lock().take_if(|memory| undo == 0 && Arc::strong_count(memory) == 1);
        self.blocks.lock().clear();
        for (place, reserved) in [(&self.stages, stages), (&self.sorted, sorted)] {
            if let Some(mut idle) = place.try_lock()
                && idle.as_ref().is_some_and(|memory| memory.len() > reserved)
            {
                *idle = None;
                *idle = (reserved > 0).then(|| self.memory(reserved as u64).ok()).flatten();
            }
        }
    }
}
