//! What the suite cannot see from above: when the passes allocate, wait and order streams, and what
//! they do when an allocation fails or a loop is cut. They run on Vulkan, through a spy.

#[expect(dead_code, reason = "the rest is for the backends' tests")]
mod launcher;

use std::cell::RefCell;
use std::process::ExitCode;

use bytemuck::cast_slice;
use hashaccel_core::op::{
    CreateStream, CreateTable, DestroyStream, DestroyTable, Download, Find, Insert, InspectTable,
    OnDuplicate, Op, TableKind, TableStatus, Upload,
};
use hashaccel_core::table::{BUCKET_BYTES, Probe, Table};
use hashaccel_core::{Address, Backend, Description, ErrorKind, Handle, Result, Settings, ensure};
use hashaccel_gpu::{Gpu, Launcher, Limits};
use hashaccel_shaders::Variant;
use hashaccel_vulkan::internal::Vulkan;

fn main() -> ExitCode {
    macro_rules! trials {
        ($($test:ident),*) => {
            vec![$(launcher::trial(stringify!($test), "vulkan", Rig::open, |rig| $test(&rig))),*]
        };
    }
    let trials = trials![
        failed_growth_restores_every_byte,
        only_a_table_that_may_grow_waits,
        a_stream_waits_only_for_the_users_that_it_conflicts_with,
        the_longest_probe_is_answered_or_reported
    ];
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit_code()
}

fn failed_growth_restores_every_byte(rig: &Rig) {
    // In chunks of 4001 rows: two that fit, then one growth, and another.
    let keys: Vec<u64> = (0..9000).map(|row| row % 1900).chain(1900..9000).collect();
    for (key_bytes, value_bytes) in [(4, 4), (4, 8), (8, 4), (8, 8)] {
        // Some keys have an empty low word, and some an empty high word.
        let spread = |key: &u64| (key << (32 * (key % 2 * (key_bytes as u64 / 8)))).to_le_bytes();
        let bytes: Vec<u8> =
            keys.iter().flat_map(|key| spread(key)[..key_bytes].to_vec()).collect();
        let (kind, key_bytes) = (TableKind::MAP, key_bytes as u32);
        let create = CreateTable { kind, key_bytes, value_bytes, ..Default::default() };
        let table = rig.table(CreateTable { capacity: 2000, load: 0.95, ..create });
        let values = rig.array(cast_slice(&keys));
        let batch = Insert { table, values, keys: rig.array(&bytes), ..rig.insert(keys.len()) };
        rig.submit(0, Op::Insert(&mut Insert { rows: 1500, ..batch })).unwrap();
        let before = (rig.status(table), rig.bytes(table).bytes);

        let mut failures = 0;
        loop {
            SEEN.set(Seen { most_allocations: Some(failures), ..Seen::default() });
            let inserted = rig.submit(0, Op::Insert(&mut { batch }));
            SEEN.take();
            let Err(error) = inserted else { break };
            assert_eq!(error.kind(), ErrorKind::OutOfMemory);
            assert!((rig.status(table), rig.bytes(table).bytes) == before, "failure {failures}");
            failures += 1;
        }
        assert!(failures >= 3, "only {failures} allocations could fail");
        assert_eq!(rig.status(table), (9000, 16_000));
        let after = rig.bytes(table);
        assert!((0..9000).all(|key| after.find(u64::from_le_bytes(spread(&key))).is_some()));
    }
}

fn only_a_table_that_may_grow_waits(rig: &Rig) {
    let keys = rig.array(cast_slice(&(0..5000).collect::<Vec<u32>>()));
    for on_duplicate in [OnDuplicate::FIRST, OnDuplicate::ANY] {
        for (flags, capacity, waits) in
            [(CreateTable::FIXED, 100, 0), (0, 15_000, 0), (0, 14_999, 1)]
        {
            let table = rig.table(CreateTable { flags, capacity, ..set() });
            let mut batch = Insert { table, keys, on_duplicate, ..rig.insert(5000) };
            let mut find = Find { table, keys, rows: 5000, ..Default::default() };
            rig.submit(0, Op::Insert(&mut batch)).unwrap();
            SEEN.take();
            for _ in 0..2 {
                rig.submit(0, Op::Insert(&mut batch)).unwrap();
                rig.submit(0, Op::Find(&mut find)).unwrap();
            }
            let seen = SEEN.take();
            assert_eq!((seen.waits, seen.allocations), (waits, 0), "capacity {capacity}");
            assert_eq!(rig.status(table), (capacity.min(5000), capacity));
        }
    }
}

fn a_stream_waits_only_for_the_users_that_it_conflicts_with(rig: &Rig) {
    let (table, keys) = (rig.table(CreateTable { capacity: 9, ..set() }), rig.array(&[1; 4]));
    let [a, b] = [(); 2].map(|()| {
        let mut create = CreateStream::default();
        rig.submit(0, Op::CreateStream(&mut create)).unwrap();
        create.stream
    });
    let (mut insert, mut find) = (
        Insert { table, keys, ..rig.insert(1) },
        Find { table, keys, rows: 1, ..Default::default() },
    );
    let orders = |stream, op: Op<'_>| {
        rig.submit(stream, op).unwrap();
        SEEN.take().orders
    };
    let destroy =
        |stream| orders(0, Op::DestroyStream(&mut DestroyStream { stream, ..Default::default() }));
    // The spy calls them 1 and 2.
    assert_eq!(orders(a, Op::Insert(&mut insert)), [(1, 0)]);
    assert_eq!(orders(b, Op::Find(&mut find)), [(2, 1)]);
    assert_eq!(orders(b, Op::Find(&mut find)), []);
    assert_eq!(orders(0, Op::Find(&mut find)), [(0, 1)]);
    destroy(b);
    assert_eq!(orders(a, Op::Insert(&mut insert)), [(1, 2), (1, 0)]);
    assert_eq!(orders(a, Op::Find(&mut find)), []);
    destroy(a);
}

fn the_longest_probe_is_answered_or_reported(rig: &Rig) {
    let table = rig.table(CreateTable { capacity: 1_100_000, load: 0.95, ..set() });
    let Table { layout, hasher, mut bytes } = rig.bytes(table);
    // Every bucket is full and marked, and the key 7 is in one of the last that it visits.
    bytes.fill(0xff);
    let mut probe = Probe::new(layout.home(hasher.hash(7)), hasher.hash(7));
    assert!((0..70_000).all(|_| probe.advance(&layout)));
    bytes[probe.bucket() as usize * BUCKET_BYTES..][..4].copy_from_slice(&7u32.to_le_bytes());
    rig.upload(rig.inspect(table).address, &bytes);

    let (keys, found) = (rig.array(&7u32.to_le_bytes()), rig.array(&[0]));
    let mut find = Find { table, keys, found, rows: 1, ..Default::default() };
    rig.submit(0, Op::Find(&mut find)).unwrap();
    match rig.download(found, 1) {
        Ok(found) => assert_eq!(found, [1]),
        Err(error) => assert!(error.message().contains("stopped a kernel's loop"), "{error}"),
    }
}

fn set() -> CreateTable {
    CreateTable { kind: TableKind::SET, key_bytes: 4, ..Default::default() }
}

/// A device with small limits, and all that a test makes on it. Every operation that the tests give
/// it keeps the rules of `Backend::submit`.
struct Rig {
    gpu: Gpu<Spy>,
    arrays: RefCell<Vec<Address>>,
    tables: RefCell<Vec<Handle>>,
}

impl Rig {
    fn open() -> Result<Self> {
        SEEN.take();
        let (gpu, _) = Gpu::open(hashaccel_core::OpenOptions::new(0, "limits=small"))?;
        Ok(Self { gpu, arrays: RefCell::default(), tables: RefCell::default() })
    }

    fn submit(&self, stream: Handle, op: Op<'_>) -> Result<()> {
        // SAFETY: see the type.
        unsafe { self.gpu.submit(stream, op) }
    }

    fn upload(&self, device: Address, from: &[u8]) {
        let (host, bytes) = (from.as_ptr() as u64, from.len() as u64);
        self.submit(0, Op::Upload(&mut Upload { host, device, bytes, ..Default::default() }))
            .unwrap();
    }

    fn download(&self, device: Address, bytes: u64) -> Result<Vec<u8>> {
        let mut to = vec![0; bytes as usize];
        let host = to.as_mut_ptr() as u64;
        self.submit(0, Op::Download(&mut Download { host, device, bytes, ..Default::default() }))?;
        Ok(to)
    }

    fn array(&self, bytes: &[u8]) -> Address {
        let address = self.gpu.allocate(bytes.len().next_multiple_of(16) as u64).unwrap();
        self.arrays.borrow_mut().push(address);
        self.upload(address, bytes);
        address
    }

    fn table(&self, mut create: CreateTable) -> Handle {
        self.submit(0, Op::CreateTable(&mut create)).unwrap();
        self.tables.borrow_mut().push(create.table);
        create.table
    }

    fn insert(&self, rows: usize) -> Insert {
        Insert { rows: rows as u64, faults: self.array(&[0; 4]), ..Default::default() }
    }

    /// The length and the capacity.
    fn status(&self, table: Handle) -> (u64, u64) {
        let mut status = TableStatus { table, ..Default::default() };
        self.submit(0, Op::TableStatus(&mut status)).unwrap();
        (status.len, status.capacity)
    }

    fn inspect(&self, table: Handle) -> InspectTable {
        let mut inspect = InspectTable { table, ..Default::default() };
        self.submit(0, Op::InspectTable(&mut inspect)).unwrap();
        inspect
    }

    fn bytes(&self, table: Handle) -> Table<Vec<u8>> {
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
struct Seen {
    allocations: u32,
    /// Allocations fail from this many on.
    most_allocations: Option<u32>,
    waits: u32,
    streams: Handle,
    orders: Vec<(Handle, Handle)>,
}

thread_local!(static SEEN: RefCell<Seen> = RefCell::default());

/// Passes everything on to Vulkan's default stream.
struct Spy(Vulkan);

impl Launcher for Spy {
    fn describe(ordinal: u32) -> Result<Option<Description>> {
        Vulkan::describe(ordinal)
    }

    fn open(ordinal: u32, settings: Settings<'_>) -> Result<(Self, Description)> {
        Vulkan::open(ordinal, settings).map(|(vulkan, description)| (Self(vulkan), description))
    }

    fn limits(&self) -> Limits {
        self.0.limits()
    }

    fn allocate(&self, bytes: u64) -> Result<Address> {
        SEEN.with_borrow_mut(|seen| {
            let allowed = seen.most_allocations.is_none_or(|most| seen.allocations < most);
            ensure!(allowed, OutOfMemory, "the test refuses {bytes} bytes");
            seen.allocations += 1;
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

    unsafe fn destroy_stream(&self, _: Handle) {}

    unsafe fn order(&self, stream: Handle, earlier: Handle) -> Result<()> {
        SEEN.with_borrow_mut(|seen| seen.orders.push((stream, earlier)));
        Ok(())
    }

    unsafe fn upload(&self, _: Handle, to: Address, from: &[u8]) -> Result<()> {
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

    unsafe fn launch(&self, _: Handle, variant: Variant, groups: u32, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.launch(0, variant, groups, bytes) }
    }

    unsafe fn wait(&self, _: Handle) -> Result<()> {
        SEEN.with_borrow_mut(|seen| seen.waits += 1);
        // SAFETY: the default stream.
        unsafe { self.0.wait(0) }
    }
}
