//! Takes entries out of buckets. The rest close up, so that a bucket's slots still fill in order.

use hashaccel_core::table::BUCKET_BYTES;

use super::bucket::Bucket;
use super::{Portable, Vector, View};
use crate::table::rows::Targets;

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
            bucket.take(slot, used - 1);
            removed += 1;
        });
    }
    removed
}
