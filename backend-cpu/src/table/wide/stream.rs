//! A wide lookup in one loop, for rows that are mostly found in a table far out of cache.
//!
//! Each such row waits for two addresses to be translated, its bucket's and its record's, and a core
//! translates only those that are in its window. Phases would leave it idle while they hash or list.
//! Here each turn prefetches for one row, probes for an earlier one, and compares one that is earlier
//! still. The fewer instructions a turn has, the more turns the window holds.

use std::hint::cold_path;
use std::mem::replace;

use hashaccel_core::table::Probe;

use super::job::Job;
use crate::table::kernel::{Bucket, Portable, Vector, View, prefetch, tags};

/// The rows that are hashed together.
pub const GROUP: usize = 8;

/// The groups from each of a row's three steps to the next.
const LAG: usize = 2;

/// The groups that are hashed and have yet to probe.
const HASHED: usize = LAG + 2;

/// The rows that wait for a later bucket. About one in ten does, so these few cover as much time.
const PASSED: usize = 2;

/// Answers the rows, and returns about how many are found.
///
/// # Safety
/// As for the kernels, and the rows are whole groups.
pub unsafe fn look_up<const K: usize, const V: usize>(job: &Job<'_, K, V>) -> usize {
    /// AVX-512 would gain nothing here, and lowers the clock of its first processors.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
    unsafe fn with_avx2<const K: usize, const V: usize>(job: &Job<'_, K, V>) -> usize {
        // SAFETY: the caller's promise.
        unsafe { run::<crate::table::kernel::Avx2, K, V>(job) }
    }
    // SAFETY: the caller's promise. Every instruction set but the portable one includes AVX2.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if job.table.isa != crate::isa::Isa::Portable {
            return with_avx2(job);
        }
        run::<Portable, K, V>(job)
    }
}

#[inline(always)]
unsafe fn run<S: Vector, const K: usize, const V: usize>(job: &Job<'_, K, V>) -> usize {
    let mut detour = Detour { job, waiting: [None; PASSED], turn: 0, misses: 0 };
    let (job, view, rows) = (*job, job.table.store.view, job.lookup.rows.len);
    let (mut hashed, mut tagged) = ([Hashed::NONE; HASHED], [[Tagged::NONE; GROUP]; LAG]);
    let groups = rows / GROUP;
    // SAFETY: the caller's promise.
    unsafe {
        job.lookup.found.fill(rows, 1);
        for (group, hashed) in hashed.iter_mut().enumerate().take(groups) {
            hashed.load(&job, &view, group);
        }
        for group in 0..groups {
            for i in 0..GROUP {
                prefetch(hashed[(group + LAG) % HASHED].homes[i] as *const u8);
                let Hashed { tags, homes } = &hashed[group % HASHED];
                let row = group * GROUP + i;
                let next = match Tagged::find::<S, K, V>(&job, row, tags[i], homes[i]) {
                    Some(tagged) => tagged,
                    None => {
                        cold_path();
                        // The marks are not in cache, so the next bucket is tried without them.
                        let probe =
                            Probe::new(view.number(homes[i]), view.hasher.hash(tags[i].into()));
                        detour.exchange::<S>(Some(Passed { row, tag: tags[i], probe }))
                    }
                };
                replace(&mut tagged[group % LAG][i], next).confirm(&job);
            }
            if group + HASHED < groups {
                hashed[group % HASHED].load(&job, &view, group + HASHED);
            }
        }
        tagged.as_flattened().iter().for_each(|row| row.confirm(&job));
        while detour.waiting.iter().any(Option::is_some) {
            detour.exchange::<S>(None).confirm(&job);
        }
        rows.saturating_sub(detour.misses + detour.job.answer_masked())
    }
}

/// A group of rows on their way to their home buckets.
#[derive(Clone, Copy)]
struct Hashed {
    tags: [u32; GROUP],
    homes: [usize; GROUP],
}

impl Hashed {
    const NONE: Self = Self { tags: [0; GROUP], homes: [0; GROUP] };

    #[inline(always)]
    unsafe fn load<const K: usize, const V: usize>(
        &mut self,
        job: &Job<'_, K, V>,
        view: &View,
        group: usize,
    ) {
        let (keys, first) = (job.keys(), group * GROUP);
        tags::prefetch_keys(keys, first, GROUP);
        let mut sums = [0; GROUP];
        for (i, sum) in sums.iter_mut().enumerate() {
            // SAFETY: the caller's promise that the group is the job's.
            *sum = unsafe { tags::sum(&job.table.secrets, keys, first + i) };
        }
        for (i, sum) in sums.into_iter().enumerate() {
            self.tags[i] = view.hasher.tag_of_sum(sum);
            self.homes[i] = view.bucket(view.layout.home(view.hasher.hash(self.tags[i].into())));
        }
    }
}

/// A row on its way to the record that a slot names, unless that is null. Its methods need what the
/// kernels do.
#[derive(Clone, Copy)]
struct Tagged {
    row: usize,
    slot: *const u32,
}

impl Tagged {
    const NONE: Self = Self { row: 0, slot: std::ptr::null() };

    /// The first slot with a row's tag in the bucket at this address. Its record starts to load.
    #[inline(always)]
    unsafe fn find<S: Vector, const K: usize, const V: usize>(
        job: &Job<'_, K, V>,
        row: usize,
        tag: u32,
        bucket: usize,
    ) -> Option<Self> {
        let bucket = Bucket::<4, 4>(bucket);
        // SAFETY: the caller's promise.
        unsafe {
            let slots = std::num::NonZero::new(bucket.holding::<S>(tag.into()))?;
            let slot = bucket.place(slots.trailing_zeros() as u8) as *const u32;
            job.prefetch(*slot);
            Some(Self { row, slot })
        }
    }

    #[inline(always)]
    unsafe fn confirm<const K: usize, const V: usize>(self, job: &Job<'_, K, V>) {
        if !self.slot.is_null() {
            // SAFETY: the caller's promise.
            unsafe { job.confirm(self.row, *self.slot, self.slot as u64) }
        }
    }
}

/// A row that has passed its home.
#[derive(Clone, Copy)]
struct Passed {
    row: usize,
    tag: u32,
    probe: Probe,
}

/// The rows that wait for later buckets. Its methods need what the kernels do.
struct Detour<'a, const K: usize, const V: usize> {
    job: &'a Job<'a, K, V>,
    waiting: [Option<Passed>; PASSED],
    turn: usize,
    misses: usize,
}

impl<const K: usize, const V: usize> Detour<'_, K, V> {
    /// Sends a row on to its next bucket. Waiting rows have their probes in turn until one of them
    /// ends, and that one takes the row's place in the stream.
    #[inline(always)]
    unsafe fn exchange<S: Vector>(&mut self, mut next: Option<Passed>) -> Tagged {
        let view = &self.job.table.store.view;
        // SAFETY: the caller's promise.
        unsafe {
            loop {
                if let Some(Passed { row, probe, .. }) = &mut next {
                    if !probe.advance(&view.layout) {
                        return self.miss(*row);
                    }
                    prefetch(view.bucket(probe.bucket()) as *const u8);
                    prefetch(view.marks(probe.bucket()));
                }
                self.turn += 1;
                next = replace(&mut self.waiting[self.turn % PASSED], next);
                let Some(Passed { row, tag, probe }) = next else { return Tagged::NONE };
                match Tagged::find::<S, K, V>(self.job, row, tag, view.bucket(probe.bucket())) {
                    Some(tagged) => return tagged,
                    None if *view.marks(probe.bucket()) & probe.mark() == 0 => {
                        return self.miss(row);
                    }
                    None => {}
                }
            }
        }
    }

    #[inline(never)]
    unsafe fn miss(&mut self, row: usize) -> Tagged {
        self.misses += 1;
        // SAFETY: the caller's promise.
        unsafe { self.job.miss(row, true) };
        Tagged::NONE
    }
}
