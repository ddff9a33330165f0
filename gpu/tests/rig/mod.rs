//! A device whose launcher counts what it is asked, and fails on demand.

mod plan;

use std::cell::RefCell;
use std::collections::HashSet;

use hashaccel_core::op::{
    CapScratch, CreateStream, CreateTable, DestroyStream, DestroyTable, Download, Insert,
    InspectTable, Op, TableStatus, Upload,
};
use hashaccel_core::table::Table;
use hashaccel_core::{
    Address, Backend, Description, Handle, OpenOptions, Result, Settings, ensure,
};
use hashaccel_gpu::{Gpu, Launcher, Limits};
use hashaccel_shaders::Variant;
use hashaccel_vulkan::internal::Vulkan;
use parking_lot::Mutex;

pub use self::plan::{DevicePlan, single};

/// A device, by default with small limits, and all that a test makes on it. Every operation that the tests give
/// it keeps the rules of `Backend::submit`.
pub struct Rig {
    gpu: Gpu<Spy>,
    arrays: RefCell<Vec<Address>>,
    tables: RefCell<Vec<Handle>>,
}

impl Rig {
    pub fn open() -> Result<Self> {
        Self::with("limits=small")
    }

    pub fn with(settings: &str) -> Result<Self> {
        SEEN.take();
        let (gpu, _) = Gpu::open(OpenOptions::new(0, settings))?;
        Ok(Self { gpu, arrays: RefCell::default(), tables: RefCell::default() })
    }

    pub fn submit(&self, stream: Handle, op: Op<'_>) -> Result<()> {
        // SAFETY: see the type.
        unsafe { self.gpu.submit(stream, op) }
    }

    pub fn create_stream(&self) -> Handle {
        let mut create = CreateStream::default();
        self.submit(0, Op::CreateStream(&mut create)).unwrap();
        create.stream
    }

    pub fn destroy_stream(&self, stream: Handle) {
        let mut destroy = DestroyStream { stream, ..Default::default() };
        self.submit(0, Op::DestroyStream(&mut destroy)).unwrap();
    }

    pub fn cap_scratch(&self, cap: u64) {
        self.submit(0, Op::CapScratch(&mut CapScratch { cap, ..Default::default() })).unwrap();
    }

    pub fn upload(&self, device: Address, from: &[u8]) {
        let (host, bytes) = (from.as_ptr() as u64, from.len() as u64);
        self.submit(0, Op::Upload(&mut Upload { host, device, bytes, ..Default::default() }))
            .unwrap();
    }

    pub fn download(&self, device: Address, bytes: u64) -> Result<Vec<u8>> {
        let mut to = vec![0; bytes as usize];
        let host = to.as_mut_ptr() as u64;
        self.submit(0, Op::Download(&mut Download { host, device, bytes, ..Default::default() }))?;
        Ok(to)
    }

    pub fn array(&self, bytes: &[u8]) -> Address {
        let address = self.gpu.allocate(bytes.len().next_multiple_of(16) as u64).unwrap();
        self.arrays.borrow_mut().push(address);
        self.upload(address, bytes);
        address
    }

    pub fn table(&self, mut create: CreateTable) -> Handle {
        self.submit(0, Op::CreateTable(&mut create)).unwrap();
        self.tables.borrow_mut().push(create.table);
        create.table
    }

    pub fn insert(&self, rows: usize) -> Insert {
        Insert { rows: rows as u64, faults: self.array(&[0; 4]), ..Default::default() }
    }

    /// The length and the capacity.
    pub fn status(&self, table: Handle) -> (u64, u64) {
        let mut status = TableStatus { table, ..Default::default() };
        self.submit(0, Op::TableStatus(&mut status)).unwrap();
        (status.len, status.capacity)
    }

    pub fn inspect(&self, table: Handle) -> InspectTable {
        let mut inspect = InspectTable { table, ..Default::default() };
        self.submit(0, Op::InspectTable(&mut inspect)).unwrap();
        inspect
    }

    pub fn bytes(&self, table: Handle) -> Table<Vec<u8>> {
        let InspectTable { address, layout, hasher, .. } = self.inspect(table);
        Table { layout, hasher, bytes: self.download(address, layout.bytes()).unwrap() }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        for table in self.tables.take() {
            let mut destroy = DestroyTable { table, ..Default::default() };
            self.submit(0, Op::DestroyTable(&mut destroy)).unwrap();
        }
        // SAFETY: they came from `allocate`, and the test is over.
        self.arrays.take().into_iter().for_each(|address| unsafe { self.gpu.free(address) });
    }
}

/// What this thread has asked of its spy.
#[derive(Default)]
pub struct Seen {
    pub allocations: u32,
    pub allocated_bytes: u64,
    /// Allocations fail from this many on.
    pub most_allocations: Option<u32>,
    /// Larger allocations fail too.
    pub most_bytes: Option<u64>,
    /// The name of a kernel that fails to load, unless it is loaded already.
    pub broken_kernel: Option<&'static str>,
    /// The variants that were loaded.
    pub loads: u32,
    /// Launches are refused from this many on.
    pub most_launches: Option<usize>,
    /// Whether launches are only noted.
    pub is_dry: bool,
    pub waits: u32,
    pub uploads: u32,
    /// The workgroups and the kernel of each.
    pub launches: Vec<(u32, &'static str)>,
    pub streams: Handle,
    pub destroyed_streams: Handle,
    pub orders: Vec<(Handle, Handle)>,
}

thread_local!(pub static SEEN: RefCell<Seen> = RefCell::default());

/// Passes everything on to Vulkan's default stream, and knows which variants are loaded.
struct Spy(Vulkan, Mutex<HashSet<Variant>>);

impl Launcher for Spy {
    fn describe(ordinal: u32) -> Result<Option<Description>> {
        Vulkan::describe(ordinal)
    }

    fn open(ordinal: u32, settings: Settings<'_>) -> Result<(Self, Description)> {
        Vulkan::open(ordinal, settings)
            .map(|(vulkan, description)| (Self(vulkan, Mutex::default()), description))
    }

    fn limits(&self) -> Limits {
        self.0.limits()
    }

    fn allocate(&self, bytes: u64) -> Result<Address> {
        SEEN.with_borrow_mut(|seen| {
            let allowed = seen.most_allocations.is_none_or(|most| seen.allocations < most)
                && seen.most_bytes.is_none_or(|most| bytes <= most);
            ensure!(allowed, OutOfMemory, "the test refuses {bytes} bytes");
            seen.allocations += 1;
            seen.allocated_bytes += bytes;
            self.0.allocate(bytes)
        })
    }

    unsafe fn free(&self, address: Address) {
        // SAFETY: the caller's promise.
        unsafe { self.0.free(address) }
    }

    fn create_stream(&self) -> Result<Handle> {
        SEEN.with_borrow_mut(|seen| {
            seen.streams += 1;
            Ok(seen.streams)
        })
    }

    unsafe fn destroy_stream(&self, _: Handle) {
        SEEN.with_borrow_mut(|seen| seen.destroyed_streams += 1);
    }

    unsafe fn order(&self, stream: Handle, earlier: Handle) -> Result<()> {
        SEEN.with_borrow_mut(|seen| seen.orders.push((stream, earlier)));
        Ok(())
    }

    unsafe fn upload(&self, _: Handle, to: Address, from: &[u8]) -> Result<()> {
        SEEN.with_borrow_mut(|seen| seen.uploads += 1);
        // SAFETY: the caller's promise.
        unsafe { self.0.upload(0, to, from) }
    }

    unsafe fn download(&self, _: Handle, to: *mut u8, from: Address, bytes: u64) -> Result<()> {
        // A download of one word is the check for cut loops, which comes with another wait.
        SEEN.with_borrow_mut(|seen| seen.waits += u32::from(bytes != 4));
        // SAFETY: the caller's promise.
        unsafe { self.0.download(0, to, from, bytes) }
    }

    unsafe fn zero(&self, _: Handle, at: Address, bytes: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.zero(0, at, bytes) }
    }

    fn prepare(&self, variant: Variant) -> Result<()> {
        let (mut loaded, name) = (self.1.lock(), variant.kernel().name);
        let is_broken = SEEN.with_borrow(|seen| seen.broken_kernel == Some(name));
        ensure!(!is_broken || loaded.contains(&variant), OutOfMemory, "the test refuses {variant}");
        SEEN.with_borrow_mut(|seen| seen.loads += u32::from(loaded.insert(variant)));
        self.0.prepare(variant)
    }

    unsafe fn launch(&self, _: Handle, variant: Variant, groups: u32, bytes: &[u8]) -> Result<()> {
        let is_refused = SEEN.with_borrow(|seen| seen.most_launches == Some(seen.launches.len()));
        ensure!(!is_refused, OutOfMemory, "the test refuses a launch of {variant}");
        SEEN.with_borrow_mut(|seen| seen.launches.push((groups, variant.kernel().name)));
        if SEEN.with_borrow(|seen| seen.is_dry) {
            return Ok(());
        }
        self.prepare(variant)?;
        // SAFETY: the caller's promise.
        unsafe { self.0.launch(0, variant, groups, bytes) }
    }

    unsafe fn wait(&self, _: Handle) -> Result<()> {
        SEEN.with_borrow_mut(|seen| seen.waits += 1);
        // SAFETY: the default stream.
        unsafe { self.0.wait(0) }
    }
}
