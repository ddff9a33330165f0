//! Takes entries out of buckets. The rest close up, so that a bucket's slots still fill in order.

use std::hint::select_unpredictable;
use std::ops::Range;

use hashaccel_core::table::BUCKET_BYTES;

use super::bucket::Bucket;
use super::{Portable, Vector, View, filter};
use crate::table::rows::{Column, Targets};

/// Removes the entry of each target, and counts them. A target is a slot that held the entry before
/// any was removed. Its word is the entry's key, or in a wide table its record's number.
pub unsafe fn remove<const K: usize, const P: usize>(
    view: &View,
    targets: &Targets,
    was_gone: &dyn Fn(usize),
) -> usize {
    let (is_wide, words) = (K == 4 && P == 4 && view.layout.is_wide(), targets.words.with_width(K));
    let mut removed = 0;
    // SAFETY: the caller's promise. Each target but the sink lies in a bucket.
    unsafe {
        targets.for_each(|index, place| {
            if place == targets.sink() {
                return;
            }
            let bucket = Bucket::<K, P>(place as usize / BUCKET_BYTES * BUCKET_BYTES);
            let (keys, payloads, slots) = (bucket.keys(), bucket.payloads(), Bucket::<K, P>::SLOTS);
            let (column, word) = match words.read(index) {
                number if is_wide => (payloads.with_width(K), number),
                key => (keys, key.max(1)),
            };
            let used = (0..slots).map(|slot| usize::from(keys.read(slot) != 0)).sum::<usize>();
            let mut slot = bucket.slot_at(place);
            if slot >= used || column.read(slot) != word {
                slot = Portable::equal_keys(column.at(0), word, K, slots).trailing_zeros() as usize;
            }
            if slot >= used {
                return was_gone(targets.row(index));
            }
            keys.write(slot, keys.read(used - 1));
            if P > 0 {
                payloads.write(slot, payloads.read(used - 1));
            }
            keys.write(used - 1, 0);
            removed += 1;
        });
    }
    removed
}

/// Moves the entries of these buckets that are not at home into the arrays, which have a row for
/// every slot, and counts them. The others are added to the filter. The zero bucket is not among them.
#[inline(always)]
pub unsafe fn evict<const K: usize, const P: usize>(
    view: &View,
    buckets: Range<u32>,
    keys: Column,
    payloads: Column,
) -> usize {
    const SLOTS: usize = 128;
    let (view, slots) = (&{ *view }, Bucket::<K, P>::SLOTS);
    let (keys, payloads) = (keys.with_width(K), payloads.with_width(P));
    let (mut held, mut bits, mut homes) = ([0u64; SLOTS], [0u64; SLOTS], [0u32; SLOTS]);
    let mut count = 0;
    for first in buckets.clone().step_by(SLOTS / slots) {
        let run = (0..SLOTS / slots).zip(first..buckets.end);
        // SAFETY: the caller's promise. The next entry overwrites a row that is not counted.
        unsafe {
            for (at, number) in run.clone() {
                let keys = Bucket::<K, P>(view.bucket(number)).keys();
                (0..slots).for_each(|slot| held[at * slots + slot] = keys.read(slot));
            }
            for i in 0..SLOTS {
                bits[i] = view.hasher.hash(held[i]);
            }
            for i in 0..SLOTS {
                let home = if held[i] == 0 { u32::MAX } else { view.layout.home(bits[i]) };
                (homes[i], bits[i]) = (home, filter::bits(bits[i]));
            }
            for (at, number) in run {
                let bucket = Bucket::<K, P>(view.bucket(number));
                let (mut kept, mut kept_bits) = (0, 0);
                for slot in 0..slots {
                    let i = at * slots + slot;
                    let (key, stays) = (held[i], homes[i] == number);
                    keys.write(count, key);
                    bucket.keys().write(slot, 0);
                    bucket.keys().write(kept, select_unpredictable(stays, key, 0));
                    if P > 0 {
                        let payload = bucket.payloads().read(slot);
                        payloads.write(count, payload);
                        bucket.payloads().write(kept, payload);
                    }
                    kept_bits |= select_unpredictable(stays, bits[i], 0);
                    kept += usize::from(stays);
                    count += usize::from(!stays & (key != 0));
                }
                if view.filter != 0 {
                    *filter::word(view, bucket.0) |= kept_bits;
                }
            }
        }
    }
    count
}
