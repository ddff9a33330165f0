//! The ids of an index, or the record numbers of a wide table, that no key has.

use super::rows::Column;

/// A bit for each free id, and then two levels with a bit for each word below that is not zero.
const LEVELS: usize = 3;

/// Its unsafe methods need its memory to be alive, and those that change it to have it alone.
#[derive(Clone, Copy)]
pub struct Ids {
    levels: [usize; LEVELS],
    /// No id from here up has been given out. Those have no bits set.
    pub end: u64,
    /// How many bits are set.
    free: u64,
    /// No word of the top level before this has any.
    lowest: usize,
}

impl Ids {
    fn words(ids: u64) -> [usize; LEVELS] {
        std::array::from_fn(|level| ids.div_ceil(64 << (6 * level)) as usize)
    }

    pub fn bytes(capacity: u64) -> u64 {
        8 * Self::words(capacity).iter().sum::<usize>() as u64
    }

    /// None given out, with [`bytes`](Self::bytes) of zeros at `address`.
    pub fn new(mut address: usize, capacity: u64) -> Self {
        let levels = Self::words(capacity).map(|words| {
            address += 8 * words;
            address - 8 * words
        });
        Self { levels, end: 0, free: 0, lowest: 0 }
    }

    fn word(&self, level: usize, index: usize) -> *mut u64 {
        (self.levels[level] as *mut u64).wrapping_add(index)
    }

    /// Takes on the state of `other`, which has no more capacity. None may have been given out.
    pub unsafe fn copy_from(&mut self, other: &Self) {
        *self = Self { levels: self.levels, ..*other };
        for (level, words) in other.words_in_use() {
            // SAFETY: the caller's promise.
            unsafe { self.word(level, 0).copy_from(other.word(level, 0), words) }
        }
    }

    /// Starts again from 0.
    pub unsafe fn clear(&mut self) {
        for (level, words) in self.words_in_use() {
            // SAFETY: the caller's promise.
            unsafe { self.word(level, 0).write_bytes(0, words) }
        }
        (self.end, self.free, self.lowest) = (0, 0, 0);
    }

    fn words_in_use(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        Self::words(if self.free == 0 { 0 } else { self.end }).into_iter().enumerate()
    }

    /// Frees an id that has been given out, unless it is free already.
    #[inline(always)]
    pub unsafe fn release(&mut self, id: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            self.free += u64::from(self.is_live(id));
            for level in 0..LEVELS {
                let bit = id >> (6 * level);
                *self.word(level, bit / 64) |= 1 << (bit % 64);
            }
        }
        self.lowest = self.lowest.min(id >> (6 * LEVELS));
    }

    /// Gives out the lowest `count`, as `u32`. The capacity has room for them.
    pub unsafe fn take(&mut self, count: usize, out: Column) {
        let (out, reused) = (out.with_width(4), self.free.min(count as u64) as usize);
        let mut taken = 0;
        // SAFETY: the caller's promise. While an id is free, each level has a bit that leads to it.
        unsafe {
            while taken < reused {
                while *self.word(LEVELS - 1, self.lowest) == 0 {
                    self.lowest += 1;
                }
                let down = |at, level| 64 * at + (*self.word(level, at)).trailing_zeros() as usize;
                let mut index = (1..LEVELS).rev().fold(self.lowest, down);
                let mut bits = *self.word(0, index);
                while bits != 0 && taken < reused {
                    out.write(taken, 64 * index as u64 + u64::from(bits.trailing_zeros()));
                    (bits, taken) = (bits & (bits - 1), taken + 1);
                }
                *self.word(0, index) = bits;
                for level in 1..LEVELS {
                    let emptied = u64::from(*self.word(level - 1, index) == 0);
                    *self.word(level, index / 64) &= !(emptied << (index % 64));
                    index /= 64;
                }
            }
            let end = self.end;
            (0..count - reused).for_each(|fresh| out.write(reused + fresh, end + fresh as u64));
        }
        self.free -= reused as u64;
        self.end += (count - reused) as u64;
    }

    /// Whether a key has this id, which is under [`end`](Self::end).
    #[inline(always)]
    pub unsafe fn is_live(&self, id: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe { *self.word(0, id / 64) >> (id % 64) & 1 == 0 }
    }

    /// One more than the highest id that a key has.
    pub unsafe fn live_end(&self) -> usize {
        // SAFETY: the caller's promise.
        (0..self.end as usize).rfind(|&id| unsafe { self.is_live(id) }).map_or(0, |id| id + 1)
    }
}
