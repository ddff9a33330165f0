//! Sharing plain passes over a tensor's rows among threads.

use std::ops::Range;

use crate::threads::Threads;

/// The elements that are worth waking a thread for.
const ELEMENTS_PER_THREAD: usize = 1 << 15;

/// Share `index` of `count` nearly equal ones of `0..all`.
pub fn share_of(all: usize, index: usize, count: usize) -> Range<usize> {
    let cut = |index: usize| (all as u128 * index as u128 / count as u128) as usize;
    cut(index)..cut(index + 1)
}

/// Gives the index `[entry, head, position, 0]` of each row of this shape to one thread.
pub fn share_rows(
    threads: &Threads,
    [batch, heads, length, size]: [usize; 4],
    work: impl Fn(&mut dyn Iterator<Item = [usize; 4]>) + Sync,
) {
    let rows = batch * heads * length;
    let workers = (rows.saturating_mul(size) / ELEMENTS_PER_THREAD).clamp(1, threads.count());
    threads.run(workers, &|worker| {
        let index = |row: usize| [row / length / heads, row / length % heads, row % length, 0];
        work(&mut share_of(rows, worker, workers).map(index));
    });
}
