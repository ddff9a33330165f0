//! The interface between the passes and a GPU's driver.

use hashaccel_core::op::{Api, Op, WrapBuffer};
use hashaccel_core::{Address, Description, Handle, OpenOptions, Result, Settings, error};
use hashaccel_shaders::Variant;

use crate::{Matrices, OwnForward};

/// What a device can do in one launch.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most workgroups along x.
    pub groups: u32,
    /// True for SPIR-V, whose parameter is at most [`PUSH_BYTES`](hashaccel_shaders::PUSH_BYTES) of
    /// push constants. False for CUDA, which takes any kernel's arguments by value.
    pub push_constants: bool,
    /// Sets how much work a launch gets.
    pub speed: Speed,
}

/// A coarse measure of a device. The slowest of each kind must end a launch well within the two
/// seconds that a desktop's watchdog allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Speed {
    /// A driver that runs on the CPU.
    Software,
    /// A GPU that shares the host's memory, or one of an unknown kind.
    Integrated,
    /// Any card.
    Discrete,
    /// A card of several TFLOP/s or more.
    Large,
}

impl Speed {
    /// That of a card with this many bytes of its own: the one sign of size that every API gives.
    pub fn of_card(memory: u64) -> Self {
        if memory >= 14 << 30 { Self::Large } else { Self::Discrete }
    }
}

/// One open GPU: memory, streams and launches.
///
/// The work on a stream runs in order, and each piece sees all that the earlier ones wrote. Stream 0
/// is the default, which always exists. Every method may be called from several threads at once, for
/// the same stream too. All that was made is freed or destroyed before the launcher is dropped,
/// though work may still be queued then.
///
/// # Safety of the methods
/// Streams are alive, and addresses lie in live allocations with all the bytes that go with them.
#[expect(clippy::missing_safety_doc, reason = "stated once, above")]
pub trait Launcher: Send + Sync + 'static {
    /// As [`Backend::describe`](hashaccel_core::Backend::describe).
    fn describe(ordinal: u32) -> Result<Option<Description>>
    where
        Self: Sized;

    /// As [`Backend::open`](hashaccel_core::Backend::open). It allows
    /// [`SETTINGS`](crate::SETTINGS), which [`Gpu`](crate::Gpu) reads and lists.
    fn open(ordinal: u32, settings: Settings<'_>) -> Result<(Self, Description)>
    where
        Self: Sized;

    /// As [`open`](Self::open), with what the caller lends.
    fn open_with(options: OpenOptions<'_>) -> Result<(Self, Description)>
    where
        Self: Sized,
    {
        Self::open(options.ordinal, options.settings)
    }

    /// As [`Backend::ask`](hashaccel_core::Backend::ask).
    unsafe fn ask(op: Op<'_>) -> Result<()>
    where
        Self: Sized,
    {
        Err(op.unsupported())
    }

    /// What the device can do in one launch.
    fn limits(&self) -> Limits;

    /// Whether a long launch may be stopped, by a desktop's watchdog or a driver's limit on loops.
    fn has_watchdog(&self) -> bool {
        true
    }

    /// Its matrix units. Their kernels are only launched if the setting `attention` asks for them.
    fn matrices(&self) -> Option<Matrices> {
        None
    }

    /// A forward kernel of its own, likewise.
    fn own_forward(&self) -> Option<&dyn OwnForward> {
        None
    }

    /// Allocates `bytes`, a positive multiple of 16, at a multiple of 64, with any contents. Any
    /// stream may use them at once. A size past the device's limit is an error that gives the limit.
    fn allocate(&self, bytes: u64) -> Result<Address>;

    /// The bytes of its largest cache, if its driver says.
    fn cache_bytes(&self) -> Option<u64> {
        None
    }

    /// Frees an allocation once the work queued so far, on any stream, is done. It does not wait.
    unsafe fn free(&self, address: Address);

    /// Borrows a caller's buffer.
    unsafe fn wrap_buffer(&self, op: &mut WrapBuffer) -> Result<()> {
        Err(Op::WrapBuffer(op).unsupported())
    }

    /// Ends such a loan.
    fn release_buffer(&self, _loan: Handle) {}

    /// Fails if the device is known to be lost. It does not ask the driver.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Makes a stream, whose handle is not zero.
    fn create_stream(&self) -> Result<Handle>;

    /// Borrows a caller's stream, as [`WrapStream`](hashaccel_core::op::WrapStream) does.
    unsafe fn wrap_stream(&self, _api: Api, _raw: u64) -> Result<Handle> {
        Err(error!(Unsupported, "the backend cannot borrow a stream"))
    }

    /// Whether a borrowed stream only notes its work now, for the caller to run later. It is then
    /// given only launches, zeroing, and uploads of up to 1 KiB in whole words.
    unsafe fn is_recording(&self, _stream: Handle) -> Result<bool> {
        Ok(false)
    }

    /// Destroys a stream once its work is done.
    unsafe fn destroy_stream(&self, stream: Handle);

    /// Holds what is queued on `stream` from now on until what is queued on `earlier`, another
    /// stream, is done and visible. The host does not wait.
    unsafe fn order(&self, stream: Handle, earlier: Handle) -> Result<()>;

    /// Queues a copy of at least one byte, at any alignment. `from` has been read on return.
    ///
    /// Large arguments are uploaded before their launch, so a small copy should never wait.
    unsafe fn upload(&self, stream: Handle, to: Address, from: &[u8]) -> Result<()>;

    /// As [`upload`](Self::upload), for up to 1 KiB in whole words. It neither allocates nor waits.
    unsafe fn set(&self, stream: Handle, to: Address, words: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.upload(stream, to, words) }
    }

    /// Copies at least one byte, at any alignment, after the stream's work, and waits for that.
    /// `to` is writable, and perhaps not initialized.
    unsafe fn download(&self, stream: Handle, to: *mut u8, from: Address, bytes: u64)
    -> Result<()>;

    /// Queues the zeroing of memory. Both numbers are positive multiples of 4.
    unsafe fn zero(&self, stream: Handle, at: Address, bytes: u64) -> Result<()>;

    /// Compiles and loads a variant, unless that is done, so that no launch of it fails for that.
    fn prepare(&self, variant: Variant) -> Result<()>;

    /// Queues from 1 to [`Limits::groups`] workgroups along x, preparing the variant on first use.
    ///
    /// `parameter` is the kernel's push constants, or its one parameter in CUDA. It is a multiple of
    /// 8 bytes long, at any alignment, and has been read on return.
    unsafe fn launch(
        &self,
        stream: Handle,
        variant: Variant,
        groups: u32,
        parameter: &[u8],
    ) -> Result<()>;

    /// Returns once the stream's work is done.
    unsafe fn wait(&self, stream: Handle) -> Result<()>;
}
