//! The loops that touch a table's buckets, on one thread.
//!
//! Each is written once, and built for every instruction set and every size of key and payload. A
//! block of rows is hashed and prefetched while the one before it probes; a row that needs another
//! bucket waits in a queue while that loads. No branch depends on what a bucket holds.

mod bucket;
pub mod filter;
mod find;
mod insert;
#[cfg(target_arch = "x86_64")]
mod octets;
#[cfg(target_arch = "x86_64")]
mod pairs;
mod pipeline;
mod remove;
mod renew;
#[cfg(target_arch = "x86_64")]
mod sift;
pub mod single;
pub mod tags;
mod vector;

use std::ops::Range;

use hashaccel_core::table::{BUCKET_BYTES, Hasher, Layout};
use hashaccel_core::{Result, error};

pub use self::bucket::Bucket;
pub use self::filter::Candidates;
pub use self::find::{Lookup, Want};
pub use self::insert::{Insertion, NEW, SPILLED, Tally};
use self::pipeline::BLOCK;
use self::tags::Secrets;
#[cfg(target_arch = "x86_64")]
pub use self::vector::Avx2;
pub use self::vector::{Portable, Vector, equal_bytes_anywhere, prefetch};
use super::rows::{Column, Targets};
use crate::isa::Isa;

/// Whether a table stays in a core's own cache, where prefetches only cost time.
#[inline(always)]
pub fn is_cached(layout: &Layout) -> bool {
    layout.bytes() <= 1040 << 10
}

/// A table's memory, as the kernels see it.
#[derive(Clone, Copy)]
pub struct View {
    pub address: usize,
    pub layout: Layout,
    pub hasher: Hasher,
    /// The address of its [`filter`], or zero.
    pub filter: usize,
    /// What [`filter::shift`] gives.
    pub filter_shift: u32,
    /// Whether a bucket with marks may have an empty slot.
    pub has_holes: bool,
}

impl View {
    /// Every bucket, the zero bucket included.
    #[inline(always)]
    pub fn all(&self) -> Range<u32> {
        0..self.layout.buckets() + 1
    }

    #[inline(always)]
    pub fn bucket(&self, number: u32) -> usize {
        self.address + number as usize * BUCKET_BYTES
    }

    #[inline(always)]
    pub fn number(&self, bucket: usize) -> u32 {
        ((bucket - self.address) / BUCKET_BYTES) as u32
    }

    #[inline(always)]
    pub fn marks(&self, number: u32) -> *mut u8 {
        (self.address + self.layout.marks_offset() as usize + number as usize) as *mut u8
    }

    /// The marks of the bucket at this address.
    #[inline(always)]
    fn marks_of(&self, bucket: usize) -> *mut u8 {
        self.marks(0).wrapping_sub(self.address / BUCKET_BYTES).wrapping_add(bucket / BUCKET_BYTES)
    }
}

/// A division of a table's regions among threads. The zero bucket counts as one more region.
#[derive(Clone, Copy)]
pub struct Owners {
    pub count: usize,
    /// Owners per region, in units of 2^-32.
    scale: u64,
}

impl Owners {
    /// An owner's number is a byte.
    pub const MOST: usize = 256;

    /// As many as `wanted`, if the table has a region for each.
    pub fn new(layout: &Layout, wanted: usize) -> Self {
        let count = wanted.min(layout.regions as usize).min(Self::MOST);
        Self { count, scale: ((count as u64) << 32) / (layout.regions as u64 + 1) }
    }

    pub fn buckets(&self, view: &View, owner: usize) -> Range<u32> {
        let first = |owner: usize| {
            let region = ((owner as u64) << 32).div_ceil(self.scale);
            (region << view.layout.region_bits).min(view.all().end.into()) as u32
        };
        first(owner)..first(owner + 1)
    }
}

/// Settles some of a job's first rows, and lists others, which it reports as missing: `most` are enough.
/// It counts both together.
pub type Sieve = unsafe fn(&View, &Lookup, most: usize, &mut Candidates) -> usize;

/// The kernels for one kind of table. Each needs the table to be alive, its arrays to hold the rows
/// named, and no other thread to be writing the buckets that it touches.
#[derive(Clone, Copy)]
pub struct Kernels {
    pub find: unsafe fn(&View, &Lookup),
    /// The same, for a table that is far out of cache.
    pub find_far: unsafe fn(&View, &Lookup),
    pub insert: unsafe fn(&View, &Insertion) -> Tally,
    /// Only for a table that has a filter.
    pub sieve: Sieve,
    sift: Option<Sieve>,
    pub route: unsafe fn(&View, Owners, keys: Column, owners: &mut [u8]),
    /// Only for a wide table.
    pub tags: unsafe fn(&Hasher, &Secrets, keys: Column, len: usize, tags: Column),
    pub export: unsafe fn(&View, Range<u32>, keys: Column, payloads: Column) -> usize,
    pub evict: unsafe fn(&View, Range<u32>, keys: Column, payloads: Column) -> usize,
    pub resettle: unsafe fn(&View, Range<u32>, keys: Column, payloads: Column, len: usize) -> usize,
    pub remove: unsafe fn(&View, &Targets, was_gone: &dyn Fn(usize)) -> usize,
}

/// Names the owner of each key's home.
#[inline(always)]
unsafe fn route<const K: usize>(view: &View, division: Owners, keys: Column, owners: &mut [u8]) {
    let (view, keys) = (&{ *view }, keys.with_width(K));
    let (blocks, rest) = owners.as_chunks_mut::<BLOCK>();
    // SAFETY: the caller's promise.
    unsafe {
        for (index, block) in blocks.iter_mut().enumerate() {
            route_block(view, division, Column::at_pointer(keys.at(index * BLOCK), K), block);
        }
        route_block(view, division, Column::at_pointer(keys.at(blocks.len() * BLOCK), K), rest);
    }
}

#[inline(always)]
unsafe fn route_block(view: &View, division: Owners, keys: Column, owners: &mut [u8]) {
    // The factors fit 32 bits, which makes the products cheap ones.
    let (regions, scale) = (u64::from(view.layout.regions), division.scale as u32 as u64);
    // SAFETY: the caller's promise.
    let key = |row: usize| unsafe { keys.read(row) };
    // In one loop, the multiplications would make a chain too long for a core to overlap.
    let hashes = &mut [0; BLOCK][..owners.len()];
    for (row, hash) in hashes.iter_mut().enumerate() {
        *hash = view.hasher.first_round(key(row));
    }
    for hash in hashes.iter_mut() {
        *hash = view.hasher.second_round(*hash);
    }
    for (row, (owner, hash)) in owners.iter_mut().zip(hashes).enumerate() {
        // This is the region of `Layout::locate`, whose other steps would double the time.
        let region = if key(row) == 0 { regions } else { ((*hash >> 32) * regions) >> 32 };
        *owner = ((region * scale) >> 32) as u8;
    }
}

/// Copies out the entries of these buckets, and counts them. The arrays have a row for every slot.
unsafe fn export<const K: usize, const P: usize>(
    view: &View,
    buckets: Range<u32>,
    keys: Column,
    payloads: Column,
) -> usize {
    let mut count = 0;
    for number in buckets {
        let bucket = Bucket::<K, P>(view.bucket(number));
        let keep = if number == view.layout.buckets() { 0 } else { !0 };
        for slot in 0..Bucket::<K, P>::SLOTS {
            // SAFETY: the caller's promise. The next entry overwrites an empty slot's.
            unsafe {
                let stored = bucket.keys().read(slot);
                keys.with_width(K).write(count, stored & keep);
                if P > 0 {
                    payloads.with_width(P).write(count, bucket.payloads().read(slot));
                }
                count += usize::from(stored != 0);
            }
        }
    }
    count
}

/// Builds the kernels for one instruction set, as a function of the key's and payload's bytes.
macro_rules! kernels {
    ($vector:ty $(, $features:literal)?) => {{
        $(#[target_feature(enable = $features)])?
        unsafe fn find<const K: usize, const P: usize>(view: &View, job: &Lookup) {
            // SAFETY: the caller's promise.
            unsafe { find::find::<$vector, K, P>(view, job) }
        }
        $(#[target_feature(enable = $features)])?
        unsafe fn insert<const K: usize, const P: usize>(view: &View, job: &Insertion) -> Tally {
            // SAFETY: the caller's promise.
            unsafe { insert::insert::<$vector, K, P>(view, job) }
        }
        $(#[target_feature(enable = $features)])?
        unsafe fn route<const K: usize>(view: &View, by: Owners, keys: Column, owners: &mut [u8]) {
            // SAFETY: the caller's promise.
            unsafe { self::route::<K>(view, by, keys, owners) }
        }
        $(#[target_feature(enable = $features)])?
        unsafe fn sieve<const K: usize>(
            view: &View,
            job: &Lookup,
            most: usize,
            list: &mut Candidates,
        ) -> usize {
            // SAFETY: the caller's promise.
            unsafe { filter::sieve::<$vector, K>(view, job, most, list) }
        }
        $(#[target_feature(enable = $features)])?
        unsafe fn evict<const K: usize, const P: usize>(
            view: &View,
            buckets: Range<u32>,
            keys: Column,
            payloads: Column,
        ) -> usize {
            // SAFETY: the caller's promise.
            unsafe { renew::evict::<$vector, K, P>(view, buckets, keys, payloads) }
        }
        $(#[target_feature(enable = $features)])?
        unsafe fn resettle<const K: usize, const P: usize>(
            view: &View,
            region: Range<u32>,
            keys: Column,
            payloads: Column,
            len: usize,
        ) -> usize {
            // SAFETY: the caller's promise.
            unsafe { renew::resettle::<$vector, K, P>(view, region, keys, payloads, len) }
        }
        $(#[target_feature(enable = $features)])?
        unsafe fn tags(hasher: &Hasher, secrets: &Secrets, keys: Column, len: usize, tags: Column) {
            // SAFETY: the caller's promise.
            unsafe { tags::tags(hasher, secrets, keys, len, tags) }
        }
        fn sized<const K: usize, const P: usize>() -> Option<Kernels> {
            let (find, insert, sieve) = (find::<K, P>, insert::<K, P>, sieve::<K>);
            let (export, evict, remove) = (export::<K, P>, evict::<K, P>, remove::remove::<K, P>);
            let (route, resettle) = (route::<K>, resettle::<K, P>);
            #[cfg(target_arch = "x86_64")]
            let sift = <$vector>::TAKES_OCTETS.then_some(sift::sift::<K, P> as Sieve);
            #[cfg(not(target_arch = "x86_64"))]
            let sift = None;
            Some(Kernels { find, find_far: find, insert, sieve, sift, route, tags, export, evict, resettle, remove })
        }
        |sizes| match sizes {
            (4, 0) => sized::<4, 0>(),
            (4, 4) => sized::<4, 4>(),
            (4, 8) => sized::<4, 8>(),
            (8, 0) => sized::<8, 0>(),
            (8, 4) => sized::<8, 4>(),
            (8, 8) => sized::<8, 8>(),
            _ => None,
        }
    }};
}

impl Kernels {
    /// The sieve for a table in cache, if these kernels have one that suits it as it is now.
    pub fn sift(&self, view: &View) -> Option<Sieve> {
        let slots = u64::from(view.layout.buckets()) * u64::from(view.layout.slots);
        let is_sparse = 2 * view.layout.capacity <= slots;
        self.sift.filter(|_| is_cached(&view.layout) && is_sparse && !view.has_holes)
    }

    pub fn new(isa: Isa, (key_bytes, payload_bytes): (u32, u32)) -> Result<Self> {
        let sized: fn((u32, u32)) -> Option<Self> = match isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Bf16 | Isa::Avx512 => {
                kernels!(vector::Avx512, "avx512f,avx512bw,avx512dq,avx512vl,avx2,bmi1,bmi2,popcnt")
            }
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => kernels!(Avx2, "avx2,bmi1,bmi2,popcnt"),
            Isa::Portable => kernels!(Portable),
        };
        let kernels: Self = sized((key_bytes, payload_bytes)).ok_or_else(|| {
            error!(
                Unsupported,
                "keys of {key_bytes} bytes with values of {payload_bytes}: each must be whole words"
            )
        })?;
        // The first processors with AVX-512 lower their clock for it, which costs a loop that mostly waits for
        // memory more than the wide vectors gain.
        #[cfg(target_arch = "x86_64")]
        if isa == Isa::Avx512 {
            return Ok(Self {
                find_far: Self::new(Isa::Avx2, (key_bytes, payload_bytes))?.find,
                ..kernels
            });
        }
        Ok(kernels)
    }
}
