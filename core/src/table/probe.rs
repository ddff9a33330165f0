//! The order in which a key visits buckets.

use super::Layout;

/// The probes that stay inside the home region, if that has so many buckets.
pub const NEAR_PROBES: u32 = 32;

/// The first of those, which also stay inside the home's 4 KiB, and so need no new address translation.
pub const PAGE_PROBES: u32 = 4;

/// The buckets in 4 KiB.
pub const PAGE_BUCKETS: u32 = 64;

/// The bits of the hash from here up give the step inside the region.
pub const STEP_SHIFT: u32 = 12;

/// The three bits of the hash from here up choose the key's mark.
pub const MARK_SHIFT: u32 = 24;

/// The probes after those that are scattered over the table.
pub const FAR_PROBES: u32 = 32;

/// Scatters the keys that leave one region over the whole table.
pub const FAR_MULTIPLIER: u32 = 0x9e37_79b1;

/// The bit that a key sets in the marks of each full bucket that it passes.
#[inline(always)]
pub fn mark(hash: u64) -> u8 {
    1 << (hash >> MARK_SHIFT & 7)
}

/// The buckets of one hash, in order.
///
/// The *near* probes step through the home region, so that a thread or workgroup that owns the region
/// needs no other. The step is odd and the region a power of two, so they seldom repeat. The *far*
/// probes jump about the table, which gets a key out of a long run of full regions, as keys that come
/// in another table's order make. The last probes count through the whole table once, wrapping at its
/// end. The sequence therefore visits every bucket, whatever the hash, and ends.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    hash: u64,
    bucket: u32,
    visited: u64,
}

impl Probe {
    /// The sequence that starts at `home`, as [`Layout::locate`] gives it.
    #[inline(always)]
    pub fn new(home: u32, hash: u64) -> Self {
        Self { hash, bucket: home, visited: 1 }
    }

    /// The bucket to look at now.
    #[inline(always)]
    pub fn bucket(&self) -> u32 {
        self.bucket
    }

    /// The key's [`mark`].
    #[inline(always)]
    pub fn mark(&self) -> u8 {
        mark(self.hash)
    }

    /// How many probes stay inside the home region, the first included.
    #[inline(always)]
    fn near_probes(layout: &Layout) -> u32 {
        NEAR_PROBES.min(1 << layout.region_bits)
    }

    /// Moves on, or returns false once every bucket has been visited.
    #[inline(always)]
    pub fn advance(&mut self, layout: &Layout) -> bool {
        let (near, buckets) = (Self::near_probes(layout) as u64, layout.buckets());
        self.bucket = if self.visited < near {
            let page = if self.visited < PAGE_PROBES as u64 { PAGE_BUCKETS - 1 } else { !0 };
            let inside = page & ((1 << layout.region_bits) - 1);
            self.bucket & !inside
                | self.bucket.wrapping_add((self.hash >> STEP_SHIFT) as u32 | 1) & inside
        } else if self.visited < near + FAR_PROBES as u64 {
            let factor = FAR_MULTIPLIER.wrapping_mul(2 * self.visited as u32 + 1);
            (((self.hash as u32).wrapping_mul(factor) as u64 * buckets as u64) >> 32) as u32
        } else if self.bucket + 1 == buckets {
            0
        } else {
            self.bucket + 1
        };
        self.visited += 1;
        self.visited <= near + FAR_PROBES as u64 + buckets as u64
    }
}
