//! A stream's scratch: all of it is taken here, so that the stream's cap covers it.

use std::sync::Arc;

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

    /// Whether the cap lets a call have this much in all.
    pub fn allows(&self, bytes: usize) -> bool {
        bytes as u64 <= self.meter.allowance()
    }

    /// Frees all that no call is using.
    pub fn release(&self) {
        for mut idle in [&self.stages, &self.sorted].into_iter().filter_map(Mutex::try_lock) {
            *idle = None;
        }
        self.undo.lock().take_if(|undo| Arc::strong_count(undo) == 1);
        self.blocks.lock().clear();
    }
}
