//! Takes displaced entries out of their buckets, and puts them as near their homes as they can be.

use std::array::from_fn;
use std::hint::select_unpredictable;
use std::ops::Range;

use hashaccel_core::table::{BUCKET_BYTES, MAX_REGION_BITS, Probe};

use super::bucket::Bucket;
use super::pipeline::BLOCK;
use super::{Vector, View, filter, prefetch};
use crate::table::rows::{Bits, Column, low_bits};

/// How many buckets ahead a pass over them prefetches.
const AHEAD: usize = 32;

/// The entries that probe together.
const MOVERS: usize = 512;

/// Stores `len` entries that were [evicted](evict) from a region. Those whose probes start or lead
/// outside it are left at the front of the arrays, and counted.
#[inline(always)]
pub unsafe fn resettle<V: Vector, const K: usize, const P: usize>(
    view: &View,
    region: Range<u32>,
    keys: Column,
    payloads: Column,
    len: usize,
) -> usize {
    let (view, keys, payloads) = (&{ *view }, keys.with_width(K), payloads.with_width(P));
    let (slots, mut left) = (Bucket::<K, P>::SLOTS, 0);
    let fill = &mut [0u8; 1 << MAX_REGION_BITS][..region.len()];
    let (mut movers, mut rows) = ([Probe::new(0, 0); MOVERS], [0; MOVERS]);
    let mut is_left = [false; MOVERS];
    // SAFETY: the caller's promise. Only buckets of the region are touched.
    unsafe {
        for (fill, number) in fill.iter_mut().zip(region.clone()) {
            *fill = (V::equal_keys(view.bucket(number) as *const u8, 0, K, slots) | 1 << slots)
                .trailing_zeros() as u8;
        }
        for first in (0..len).step_by(MOVERS) {
            let (batch, mut count) = ((len - first).min(MOVERS), 0);
            for (i, is_left) in is_left[..batch].iter_mut().enumerate() {
                let hash = view.hasher.hash(keys.read(first + i));
                let home = view.layout.home(hash);
                *is_left = !region.contains(&home);
                if !*is_left {
                    if view.filter != 0 {
                        *filter::word(view, view.bucket(home)) |= filter::bits(hash);
                    }
                    (movers[count], rows[count], count) =
                        (Probe::new(home, hash), i as u16, count + 1);
                }
            }
            // Each round gives every mover one probe. Only afterwards are they stored or listed again,
            // so that no branch and no store's address depends on what a probe finds.
            while count > 0 {
                let round = std::mem::take(&mut count);
                for start in (0..round).step_by(BLOCK) {
                    let (len, mut taken, mut outside) =
                        ((round - start).min(BLOCK), [0u8; BLOCK], 0);
                    for (i, probe) in movers[start..][..len].iter().enumerate() {
                        let Some(fill) =
                            fill.get_mut(probe.bucket().wrapping_sub(region.start) as usize)
                        else {
                            is_left[usize::from(rows[start + i])] = true;
                            outside |= 1 << i;
                            continue;
                        };
                        let is_full = usize::from(*fill) == slots;
                        (taken[i % BLOCK], *fill) = (*fill, *fill + u8::from(!is_full));
                        *view.marks(probe.bucket()) |=
                            select_unpredictable(is_full, probe.mark(), 0);
                    }
                    let (full, inside) =
                        (V::equal_bytes(&taken, slots as u8), low_bits(len) & !outside);
                    for i in Bits(inside & !full) {
                        let (at, slot) = ((start + i) % MOVERS, usize::from(taken[i]));
                        let bucket = Bucket::<K, P>(view.bucket(movers[at].bucket()));
                        bucket.keys().write(slot, keys.read(first + usize::from(rows[at])));
                        if P > 0 {
                            bucket
                                .payloads()
                                .write(slot, payloads.read(first + usize::from(rows[at])));
                        }
                    }
                    for at in Bits(full).map(|i| (start + i) % MOVERS) {
                        let mut probe = movers[at];
                        probe.advance(&view.layout);
                        (movers[count % MOVERS], rows[count % MOVERS]) = (probe, rows[at]);
                        count += 1;
                    }
                }
            }
            for row in (0..batch).filter(|&i| is_left[i]).map(|i| first + i) {
                keys.write(left, keys.read(row));
                if P > 0 {
                    payloads.write(left, payloads.read(row));
                }
                left += 1;
            }
        }
    }
    left
}

/// Moves the entries of these buckets that are not at home into the arrays, which have a row for
/// every slot, and counts them. The others are added to the filter. The zero bucket is not among them.
#[inline(always)]
pub unsafe fn evict<V: Vector, const K: usize, const P: usize>(
    view: &View,
    buckets: Range<u32>,
    keys: Column,
    payloads: Column,
) -> usize {
    let (view, slots) = (&{ *view }, Bucket::<K, P>::SLOTS);
    let (keys, payloads) = (keys.with_width(K), payloads.with_width(P));
    let (mut held, mut hashes) = ([0u64; BLOCK], [0u64; BLOCK]);
    let (mut is_used, mut stays, mut count) = ([0u8; BLOCK], [0u8; BLOCK], 0);
    for first in buckets.clone().step_by(BLOCK / slots) {
        let len = (BLOCK / slots).min((buckets.end - first) as usize);
        let bucket = |at: usize| Bucket::<K, P>(view.bucket(first) + at * BUCKET_BYTES);
        // SAFETY: the caller's promise.
        unsafe {
            for at in 0..len {
                prefetch(bucket(at + AHEAD).0 as *const u8);
                let keys: [u64; 16] = from_fn(|slot| bucket(at).keys().read(slot.min(slots - 1)));
                held[at * slots..][..slots].copy_from_slice(&keys[..slots]);
            }
            for i in 0..BLOCK {
                hashes[i] = view.hasher.hash(held[i]);
            }
            for i in 0..BLOCK {
                let at_home =
                    view.layout.home(hashes[i]).wrapping_sub(first) == i as u32 / slots as u32;
                (is_used[i], stays[i]) = ((held[i] != 0).into(), (at_home & (held[i] != 0)).into());
            }
            if view.filter != 0 {
                for i in 0..BLOCK {
                    hashes[i] = filter::bits(hashes[i]) & u64::from(stays[i]).wrapping_neg();
                }
                for (at, bits) in hashes.chunks_exact(slots).take(len).enumerate() {
                    *filter::word(view, bucket(at).0) |=
                        bits.iter().fold(0, |all, bits| all | bits);
                }
            }

            // From the last slot back, so that what fills a gap is an entry that stays.
            let mut used = V::equal_bytes(&is_used, 1) & low_bits(len * slots);
            let mut leaving = used & V::equal_bytes(&stays, 0);
            while leaving != 0 {
                let i = leaving.ilog2() as usize;
                let (at, slot) = (i / slots, i % slots);
                let last = (used >> (at * slots) & low_bits(slots)).count_ones() as usize - 1;
                let (key, payload) = bucket(at).take(slot, last);
                keys.write(count, key);
                if P > 0 {
                    payloads.write(count, payload);
                }
                (leaving, used, count) =
                    (leaving ^ 1 << i, used ^ 1 << (at * slots + last), count + 1);
            }
        }
    }
    count
}
