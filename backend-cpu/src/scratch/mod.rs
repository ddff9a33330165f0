//! A stream's scratch: all of it is taken here, so that the stream's cap covers it.

mod lease;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hashaccel_core::Result;
use hashaccel_core::meter::Meter;
use hashaccel_core::op::Op;
use parking_lot::Mutex;

pub use self::lease::{Lease, Piece};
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
    /// Reserved for batches that may have to be taken back, and for each [`Lease`]. It is shared while
    /// in use.
    pub undo: Mutex<Option<Arc<Memory>>>,
    /// For attention's threads and slot reservation, where too little is reserved. Each is taken out while in use.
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
        let charge = self.meter.charge(bytes, || self.release())?;
        Ok(Memory::zeroed(bytes)?.charged(charge))
    }

    /// Whether the cap lets a call have this much in all, beside what is reserved.
    pub fn allows(&self, bytes: usize) -> bool {
        let Shares { stages, sorted, undo } = self.reserved();
        (stages + sorted + undo).saturating_add(bytes) as u64 <= self.meter.allowance()
    }

    /// The same for a table's call, which can use what is reserved.
    pub fn allows_shares(&self, wanted: Shares) -> bool {
        let Shares { stages, sorted, undo } = self.reserved();
        let more = wanted.stages.saturating_sub(stages) + wanted.sorted.saturating_sub(sorted);
        self.allows(more.saturating_add(wanted.undo.saturating_sub(undo)))
    }

    /// Has one of its places hold at least this much. A failure leaves what it held.
    pub fn hold(&self, place: &mut Option<Memory>, bytes: usize) -> Result<()> {
        match place {
            Some(memory) => self.enlarge(memory, bytes),
            None if bytes == 0 => Ok(()),
            None => self.memory(bytes as u64).map(|memory| *place = Some(memory)),
        }
    }

    /// The same for `undo`. What a batch is using is left to that batch.
    pub fn hold_undo(&self, bytes: usize) -> Result<()> {
        let mut undo = self.undo.lock();
        if undo.as_ref().map_or(0, |memory| memory.len()) < bytes {
            match undo.as_mut().and_then(Arc::get_mut) {
                Some(idle) => self.enlarge(idle, bytes)?,
                None => *undo = Some(self.memory(bytes as u64)?.into()),
            }
        }
        Ok(())
    }

    /// At least this much for taking back one batch: the stream's own, if that is idle and large enough.
    /// It is enlarged only if the cap has no room beside it, since it would then stay so.
    pub fn lend_undo(&self, bytes: usize) -> Result<Arc<Memory>> {
        if let Some(shared) = &mut *self.undo.lock()
            && let Some(idle) = Arc::get_mut(shared)
            && (bytes <= idle.len() || bytes as u64 > self.meter.room())
        {
            return self.enlarge(idle, bytes).map(|()| shared.clone());
        }
        self.memory(bytes as u64).map(Arc::new)
    }

    /// The bytes that [`lend_undo`](Self::lend_undo) could give now without allocating.
    pub fn idle_undo_bytes(&self) -> usize {
        self.undo.lock().as_mut().and_then(Arc::get_mut).map_or(0, |idle| idle.len())
    }

    fn enlarge(&self, memory: &mut Memory, bytes: usize) -> Result<()> {
        if memory.len() < bytes { memory.resize(bytes as u64, || self.release()) } else { Ok(()) }
    }

    /// Runs one of the operations on scratch.
    pub fn submit(&self, op: Op<'_>) -> Result<()> {
        self.meter.submit(op, || self.trim())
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

    /// Makes room for more scratch. What it fails to free still counts, so the cap then refuses that.
    pub fn release(&self) {
        let _ = self.trim();
    }

    /// Frees all that is not reserved, and that no call is using. A block that has outgrown its
    /// reservation stays if the smaller one cannot be had.
    fn trim(&self) -> Result<()> {
        if !self.allows(0) {
            self.reserved.iter().for_each(|bytes| bytes.store(0, Relaxed));
        }
        let Shares { stages, sorted, undo } = self.reserved();
        self.blocks.lock().clear();
        let shrink = |idle: Option<&mut Memory>, reserved: usize| match idle {
            Some(memory) if memory.len() > reserved => memory.resize(reserved as u64, || ()),
            _ => Ok(()),
        };
        let mut trimmed = Ok(());
        for (place, reserved) in [(&self.stages, stages), (&self.sorted, sorted)] {
            if let Some(mut idle) = place.try_lock() {
                idle.take_if(|_| reserved == 0);
                trimmed = trimmed.and(shrink(idle.as_mut(), reserved));
            }
        }
        if let Some(mut shared) = self.undo.try_lock() {
            shared.take_if(|memory| undo == 0 && Arc::strong_count(memory) == 1);
            trimmed = trimmed.and(shrink(shared.as_mut().and_then(Arc::get_mut), undo));
        }
        trimmed
    }
}

#[cfg(test)]
mod tests {
    use hashaccel_core::ErrorKind;
    use hashaccel_core::op::CapScratch;

    use super::*;
    use crate::memory::LARGEST;

    #[test]
    fn a_batch_that_needs_more_than_is_reserved_for_undoing_keeps_none_of_it() {
        let spare = Spare::default();
        spare.hold_undo(1000).unwrap();
        assert_eq!(spare.lend_undo(5000).unwrap().len(), 5000);
        assert_eq!(spare.idle_undo_bytes(), 1000);
    }

    #[test]
    fn no_failed_allocation_loses_what_is_reserved() {
        let spare = Spare::default();
        let hold = |bytes| [spare.hold(&mut spare.sorted.lock(), bytes), spare.hold_undo(bytes)];
        let cap = |cap| spare.submit(Op::CapScratch(&mut CapScratch { cap, ..Default::default() }));
        let held = || {
            let bytes =
                [spare.sorted.lock().as_ref().map_or(0, Memory::len), spare.idle_undo_bytes()];
            (bytes, spare.meter.allowance() - spare.meter.room())
        };
        assert_eq!(hold(1000), [Ok(()), Ok(())]);
        spare.keep(Shares { stages: 0, sorted: 1000, undo: 1000 });
        assert_eq!(hold(3000), [Ok(()), Ok(())]);

        LARGEST.set(0);
        assert!(hold(4000).iter().all(Result::is_err) && spare.lend_undo(4000).is_err());
        spare.release();
        assert_eq!(held(), ([3000; 2], 6000));
        assert_eq!(cap(2500).map_err(|error| error.kind()), Err(ErrorKind::OutOfMemory));
        LARGEST.set(u64::MAX);
        assert_eq!((cap(2500), held()), (Ok(()), ([1000; 2], 2000)));
    }
}
