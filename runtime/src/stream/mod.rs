//! Queues of work, and the faults that they report.

mod borrowed;
mod scratch;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use hashaccel_core::op::{CreateStream, DestroyStream, Download, Operation, Upload, Zero, fault};
use hashaccel_core::{Address, Error, ErrorKind, Handle, Result};

pub use self::scratch::ScratchUsage;
pub(crate) use self::scratch::{Loan, Packing};
use crate::Device;
use crate::device::driver::{Allocation, Driver};
use crate::fork::{Mutex, MutexGuard, RwLock};

/// A queue of work on a [`Device`], run in order. Clones share it.
///
/// Calls on [`Buffer`](crate::Buffer)s only queue work. Calls on one table or plan take effect in
/// the order in which they were made, on whatever streams. Before one stream uses a buffer that
/// another has work on, [`wait`](Self::wait) for the other.
#[derive(Clone)]
pub struct Stream {
    pub(crate) queue: Arc<Queue>,
}

#[derive(Debug)]
pub(crate) struct Queue {
    pub driver: Arc<Driver>,
    handle: Handle,
    /// Where it waits and reads: `handle`, or the default stream if that is a command buffer.
    waits_on: Handle,
    /// Where queued calls raise their faults.
    faults: Allocation,
    /// Whether any such call was queued since `faults` was last read.
    may_have_faults: AtomicBool,
    /// Shared while such a call is submitted, so that none falls between reading and clearing.
    submitting: RwLock<()>,
    /// Reserved for the rows that calls pack. It is locked before `submitting`, and before a table.
    packing: Arc<Mutex<Packing>>,
    /// Present if the stream is the caller's: the memory that its recorded work may use.
    kept: Option<Mutex<Vec<Allocation>>>,
}

impl Queue {
    /// Takes ownership of a stream's handle.
    pub fn new(driver: Arc<Driver>, handle: Handle) -> Result<Arc<Self>> {
        let queue = Arc::new(Self::unzeroed(driver, handle)?);
        // SAFETY: the queue is new.
        unsafe { queue.clear_faults()? };
        Ok(queue)
    }

    /// # Safety
    /// No call that raises faults is being submitted.
    unsafe fn clear_faults(&self) -> Result<()> {
        let zero = Zero { device: self.faults.address, bytes: 4, ..Default::default() };
        // SAFETY: the word and the stream are the queue's own.
        unsafe { self.driver.submit(self.waits_on, zero) }.map(drop)
    }

    /// Takes a handle as [`new`](Self::new) does, without setting `faults`.
    fn unzeroed(driver: Arc<Driver>, handle: Handle) -> Result<Self> {
        let faults = Allocation::new(&driver, 4).inspect_err(|_| destroy(&driver, handle))?;
        let (may_have_faults, submitting) = Default::default();
        let packing =
            if handle == 0 { Packing::of_default_stream(&driver) } else { Arc::default() };
        Ok(Self {
            driver,
            handle,
            waits_on: handle,
            faults,
            may_have_faults,
            submitting,
            packing,
            kept: None,
        })
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        destroy(&self.driver, self.handle);
    }
}

fn destroy(driver: &Driver, stream: Handle) {
    if stream != 0 {
        // SAFETY: the stream's one owner is done with it.
        let _ = unsafe { driver.submit(0, DestroyStream { stream, ..Default::default() }) };
    }
}

impl Stream {
    /// A new stream, whose work may overlap that of the device's others.
    pub fn new(device: &Device) -> Result<Self> {
        let default: &Self = device.as_ref();
        // SAFETY: the operation has no inputs.
        let created = unsafe { default.submit(CreateStream::default())? };
        Ok(Self { queue: Queue::new(default.driver().clone(), created.stream)? })
    }

    /// Waits for the work queued so far.
    ///
    /// # Errors
    /// A fault that only the device could see, such as [`ErrorKind::TableFull`], is returned once: by
    /// this, or by a table's `len` or the reading of a buffer if one of those comes first.
    pub fn wait(&self) -> Result<()> {
        self.finish()?;
        let queue = &*self.queue;
        // The host sees no replay of what a caller's stream has recorded.
        if !queue.may_have_faults.load(SeqCst) && queue.kept.is_none() {
            return Ok(());
        }
        let _alone = queue.submitting.write();
        // SAFETY: the word is the queue's own, and no call that writes it can be submitted now.
        let faults = unsafe { self.read_word(queue.faults.address)? };
        if faults != 0 {
            // SAFETY: as above.
            unsafe { queue.clear_faults()? };
        }
        queue.may_have_faults.store(false, SeqCst);
        report(faults)
    }

    /// Waits, and leaves faults for a later [`wait`](Self::wait).
    pub(crate) fn finish(&self) -> Result<()> {
        // SAFETY: the queue owns the stream.
        unsafe { self.driver().wait(self.queue.waits_on) }
    }

    pub(crate) fn packing(&self) -> MutexGuard<'_, Packing> {
        self.queue.packing.lock()
    }

    pub(crate) fn driver(&self) -> &Arc<Driver> {
        &self.queue.driver
    }

    /// # Safety
    /// As for `Backend::submit`.
    pub(crate) unsafe fn submit<O: Operation>(&self, op: O) -> Result<O> {
        // SAFETY: the caller's promise, and the queue owns the stream.
        unsafe { self.driver().submit(self.queue.handle, op) }
    }

    /// Runs `submit` with the word that the next wait reads.
    pub(crate) fn with_faults(&self, submit: impl FnOnce(Address) -> Result<()>) -> Result<()> {
        let _shared = self.queue.submitting.read();
        self.queue.may_have_faults.store(true, SeqCst);
        submit(self.queue.faults.address)
    }

    /// # Safety
    /// The bytes are device memory, in whole words.
    pub(crate) unsafe fn zero(&self, device: Address, bytes: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.submit(Zero { device, bytes, ..Default::default() }) }.map(drop)
    }

    /// Queues a copy of at least one byte.
    ///
    /// # Safety
    /// Both ends span `bytes`, and `device` may be written.
    pub(crate) unsafe fn upload(&self, device: Address, host: *const u8, bytes: u64) -> Result<()> {
        let upload = Upload { host: host as u64, device, bytes, ..Default::default() };
        // SAFETY: the caller's promise.
        unsafe { self.submit(upload) }.map(drop)
    }

    /// Copies at least one byte, and waits for that.
    ///
    /// # Safety
    /// Both ends span `bytes`, and `host` may be written.
    pub(crate) unsafe fn download(&self, host: *mut u8, device: Address, bytes: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.download_on(self.queue.handle, host, device, bytes) }
    }

    /// The same for a read that is no part of a call. It follows only what a command buffer has run.
    ///
    /// # Safety
    /// As for [`download`](Self::download).
    pub(crate) unsafe fn read(&self, host: *mut u8, device: Address, bytes: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.download_on(self.queue.waits_on, host, device, bytes) }
    }

    unsafe fn download_on(
        &self,
        stream: Handle,
        host: *mut u8,
        device: Address,
        bytes: u64,
    ) -> Result<()> {
        let download = Download { host: host as u64, device, bytes, ..Default::default() };
        // SAFETY: the caller's promise.
        unsafe { self.driver().submit(stream, download) }.map(drop)
    }

    /// # Safety
    /// The word is device memory.
    pub(crate) unsafe fn read_word(&self, device: Address) -> Result<u32> {
        let mut word = 0u32;
        // SAFETY: the caller's promise, and `word` outlives the download.
        unsafe { self.read((&raw mut word).cast(), device, 4)? };
        Ok(word)
    }
}

/// The error for a word of fault bits. Bad input outranks a full table, and the message has both.
pub(crate) fn report(faults: u32) -> Result<()> {
    const TEXTS: &[(u32, &str)] = &[
        (fault::START_BUCKET, "a start bucket was out of range, and its row counted as not active"),
        (fault::Q_LENGTH, "an entry of q_lengths was not in 0..=queries, and counted as 0"),
        (fault::KV_LENGTH, "an entry of kv_lengths was not in 0..=keys, and counted as 0"),
        (fault::Q_START, "a sequence of q_starts was outside q or too long, and counted as empty"),
        (
            fault::KV_START,
            "a sequence of kv_starts was outside k or too long, and counted as empty",
        ),
        (
            fault::KEY_START,
            "an entry of key_starts was not in 0..=keys, and left its entry no keys",
        ),
        (fault::PAGE, "page_table gave a kept key a page out of range, which counted as masked"),
        (fault::TABLE_FULL, "a fixed table is full; reserve more, and send the refused rows again"),
    ];
    let kind = match faults {
        0 => return Ok(()),
        fault::TABLE_FULL => ErrorKind::TableFull,
        _ => ErrorKind::InvalidArgument,
    };
    let texts: Vec<_> = TEXTS.iter().filter(|(bit, _)| faults & bit != 0).map(|t| t.1).collect();
    Err(Error::new(kind, texts.join("; also, ")))
}

impl AsRef<Stream> for Stream {
    fn as_ref(&self) -> &Stream {
        self
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.driver().name).field(&self.queue.handle).finish()
    }
}
