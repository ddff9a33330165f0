//! What every [`Launcher`] must do, apart from running kernels. Each backend's tests include this.

use hashaccel_core::{Address, ErrorKind, Handle, Result, Settings};
use hashaccel_gpu::Launcher;
use libtest_mimic::{Completion, Trial};

const MIB: usize = 1 << 20;

/// A test that is skipped with the reason when `find` fails for want of something, unless
/// `HASHACCEL_REQUIRE` lists `requirement`.
pub fn trial<T>(
    name: &str,
    requirement: &'static str,
    find: impl FnOnce() -> Result<T> + Send + 'static,
    test: impl FnOnce(T) + Send + 'static,
) -> Trial {
    Trial::ignorable_test(name, move || {
        let required = std::env::var("HASHACCEL_REQUIRE").unwrap_or_default();
        let required = required.split(',').any(|name| name.trim() == requirement);
        match find() {
            Ok(found) => test(found),
            Err(why) if required || why.kind() != ErrorKind::Unavailable => return Err(why.into()),
            Err(why) => return Ok(Completion::ignored_with(why)),
        }
        Ok(Completion::Completed)
    })
}

/// The tests, for one device of a backend.
pub fn trials<L: Launcher>(backend: &'static str, ordinal: u32) -> Vec<Trial> {
    macro_rules! named {
        ($($test:ident),*) => { [$((stringify!($test), $test as fn(&dyn Launcher))),*] };
    }
    let tests = named![
        copies_of_any_length_and_alignment_touch_only_their_bytes,
        uploads_have_read_their_bytes_however_many_are_queued,
        a_stream_follows_the_one_it_is_ordered_after,
        freed_memory_outlives_the_work_of_a_destroyed_stream,
        freed_memory_can_be_allocated_again,
        too_large_an_allocation_names_the_limit,
        threads_share_a_device_and_a_stream
    ];
    let open = move || L::open(ordinal, Settings("")).map(|(launcher, _)| launcher);
    let name = |test: &str| format!("{backend}:{ordinal}::{test}");
    let mut trials =
        Vec::from(tests.map(|(test, run)| trial(&name(test), backend, open, move |gpu| run(&gpu))));
    let test = name("a_device_with_queued_work_closes_beside_another");
    trials.push(trial(&test, backend, open, move |kept| {
        let closed = open().unwrap();
        let (here, there) = (Buffer::new(&kept, 5 * MIB), Buffer::new(&closed, 5 * MIB));
        here.write(0, 0, &pattern(1, 5 * MIB));
        there.write(0, 0, &pattern(2, 5 * MIB));
        drop(there);
        drop(closed);
        assert!(here.read(0, 0, 5 * MIB) == pattern(1, 5 * MIB));
    }));
    trials.push(trial(
        &name("an_absent_ordinal_or_setting_is_refused"),
        backend,
        open,
        move |_| {
            assert!(L::describe(1000).unwrap().is_none());
            let refusal = |ordinal, settings| L::open(ordinal, Settings(settings)).err().unwrap();
            assert!(refusal(1000, "").message().contains(&format!("no {backend}:1000")));
            assert_eq!(refusal(ordinal, "a=b").kind(), ErrorKind::InvalidArgument);
        },
    ));
    trials
}

fn copies_of_any_length_and_alignment_touch_only_their_bytes(gpu: &dyn Launcher) {
    for length in [1, 3, 4, 16384, 16385, 65536, 65540, 2 * MIB, 4 * MIB + 1] {
        for start in [0, 1, 4] {
            let mut expected = pattern(0, length + 16);
            let buffer = Buffer::new(gpu, expected.len());
            buffer.write(0, 0, &expected);
            let bytes = &pattern(1, length + 1)[1..];
            buffer.write(0, start, bytes);
            expected[start..][..length].copy_from_slice(bytes);
            assert!(buffer.read(0, start, length) == bytes, "{length} bytes at {start}");

            let words = (length / 8 * 4).max(4);
            buffer.zero(0, 8, words);
            expected[8..][..words].fill(0);
            assert!(buffer.read(0, 0, expected.len()) == expected, "{length} bytes at {start}");
        }
    }
}

fn uploads_have_read_their_bytes_however_many_are_queued(gpu: &dyn Launcher) {
    for (count, length) in [(1500, 8), (300, 7), (40, 70_001)] {
        let (expected, mut piece) = (pattern(3, count * length), vec![0; length]);
        let buffer = Buffer::new(gpu, expected.len());
        for (index, bytes) in expected.chunks(length).enumerate() {
            piece.copy_from_slice(bytes);
            buffer.write(0, index * length, &piece);
        }
        piece.fill(0);
        assert!(buffer.read(0, 0, expected.len()) == expected, "{count} of {length} bytes");
    }
}

fn a_stream_follows_the_one_it_is_ordered_after(gpu: &dyn Launcher) {
    let (buffer, stream) = (Buffer::new(gpu, MIB), gpu.create_stream().unwrap());
    assert_ne!(stream, 0);
    for (seed, writer, reader) in [(4, 0, stream), (5, stream, 0)] {
        buffer.write(writer, 0, &pattern(seed, MIB));
        // SAFETY: both streams are alive.
        unsafe { gpu.order(reader, writer) }.unwrap();
        assert!(buffer.read(reader, 0, MIB) == pattern(seed, MIB));
    }
    // SAFETY: the stream is not used again.
    unsafe { gpu.destroy_stream(stream) };
}

fn freed_memory_outlives_the_work_of_a_destroyed_stream(gpu: &dyn Launcher) {
    for seed in 0..8 {
        let (freed, stream) = (Buffer::new(gpu, MIB), gpu.create_stream().unwrap());
        (0..20).for_each(|_| freed.zero(stream, 0, MIB));
        // SAFETY: the stream is not used again.
        unsafe { gpu.destroy_stream(stream) };
        drop(freed);
        let next = Buffer::new(gpu, MIB);
        next.write(0, 0, &pattern(seed, MIB));
        assert!(next.read(0, 0, MIB) == pattern(seed, MIB));
    }
}

/// Allocates 16 GiB in turn, with work queued on each part.
fn freed_memory_can_be_allocated_again(gpu: &dyn Launcher) {
    for seed in 0..64 {
        Buffer::new(gpu, 256 * MIB).write(0, 256 * MIB - 16, &pattern(seed, 16));
    }
    let last = Buffer::new(gpu, 256 * MIB);
    last.write(0, 256 * MIB - 16, &pattern(0, 16));
    assert_eq!(last.read(0, 256 * MIB - 16, 16), pattern(0, 16));
}

fn too_large_an_allocation_names_the_limit(gpu: &dyn Launcher) {
    for bytes in [1 << 50, u64::MAX - 15] {
        let error = gpu.allocate(bytes).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(error.message().contains("limit"), "{error}");
    }
    Buffer::new(gpu, 16);
}

fn threads_share_a_device_and_a_stream(gpu: &dyn Launcher) {
    let work = |thread: usize| {
        let own = gpu.create_stream().unwrap();
        for round in 0..24 {
            let stream = [0, own][round % 2];
            let bytes = pattern(thread * 24 + round, [64, 70_001, 2 * MIB + 1][round % 3]);
            let buffer = Buffer::new(gpu, bytes.len());
            buffer.write(stream, 0, &bytes);
            assert!(buffer.read(stream, 0, bytes.len()) == bytes);
        }
        // SAFETY: the stream is alive, and then not used again.
        unsafe {
            gpu.wait(own).unwrap();
            gpu.destroy_stream(own);
        }
    };
    std::thread::scope(|scope| {
        for thread in 0..6 {
            scope.spawn(move || work(thread));
        }
    });
}

/// Bytes that differ with the seed, and do not repeat at any size of piece.
fn pattern(seed: usize, length: usize) -> Vec<u8> {
    (0..length)
        .map(|at| ((at + 1000 * seed) as u32).wrapping_mul(0x9e37_79b1).to_be_bytes()[0])
        .collect()
}

/// An allocation. The tests give its methods live streams, and ranges inside it.
struct Buffer<'a> {
    gpu: &'a dyn Launcher,
    address: Address,
}

impl<'a> Buffer<'a> {
    fn new(gpu: &'a dyn Launcher, bytes: usize) -> Self {
        let address = gpu.allocate(bytes.next_multiple_of(16) as u64).unwrap();
        assert!(address != 0 && address.is_multiple_of(64));
        Self { gpu, address }
    }

    fn write(&self, stream: Handle, start: usize, bytes: &[u8]) {
        // SAFETY: see the type.
        unsafe { self.gpu.upload(stream, self.address + start as u64, bytes) }.unwrap();
    }

    fn zero(&self, stream: Handle, start: usize, length: usize) {
        // SAFETY: see the type.
        unsafe { self.gpu.zero(stream, self.address + start as u64, length as u64) }.unwrap();
    }

    fn read(&self, stream: Handle, start: usize, length: usize) -> Vec<u8> {
        let (mut bytes, from) = (vec![0xa5; length], self.address + start as u64);
        // SAFETY: see the type.
        unsafe { self.gpu.download(stream, bytes.as_mut_ptr(), from, length as u64) }.unwrap();
        bytes
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        // SAFETY: this is the allocation's only owner.
        unsafe { self.gpu.free(self.address) };
    }
}
