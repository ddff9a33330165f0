//! One bucket, with its sizes known to the compiler.

use std::hint::select_unpredictable;

use hashaccel_core::table::BUCKET_BYTES;

use super::Vector;
use crate::table::rows::Column;

/// In place of a slot's number: there is no such slot.
pub const NO_SLOT: u8 = 32;

/// Bytes with a bucket's size and alignment.
#[repr(C, align(64))]
pub struct Line(pub [u8; BUCKET_BYTES]);

/// The address of a bucket with keys of `K` bytes and payloads of `P`. Its slots fill in order.
///
/// Its unsafe methods need the bucket to be there, with no other thread writing it.
#[derive(Clone, Copy)]
pub struct Bucket<const K: usize, const P: usize>(pub usize);

impl<const K: usize, const P: usize> Bucket<K, P> {
    pub const SLOTS: usize = BUCKET_BYTES / (K + P);

    #[inline(always)]
    pub fn keys(self) -> Column {
        Column::new(self.0 as u64, K)
    }

    #[inline(always)]
    pub fn payloads(self) -> Column {
        Column::new((self.0 + BUCKET_BYTES - Self::SLOTS * P) as u64, P)
    }

    /// The address of a slot's payload, or if there are none, of its key.
    #[inline(always)]
    pub fn place(self, slot: u8) -> u64 {
        (if P == 0 { self.keys() } else { self.payloads() }).at(slot.into()) as u64
    }

    /// The slot with this [place](Self::place).
    #[inline(always)]
    pub fn slot_at(self, place: *mut u8) -> usize {
        (place as usize - self.place(0) as usize) / if P == 0 { K } else { P }
    }

    #[inline(always)]
    pub unsafe fn is_full(self) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.keys().read(Self::SLOTS - 1) != 0 }
    }

    /// The key's slot and payload; or [`NO_SLOT`], and any payload.
    #[inline(always)]
    pub unsafe fn get<V: Vector>(self, key: u64) -> (u8, u64) {
        // SAFETY: the caller's promise; `NO_SLOT` reads slot 0.
        unsafe {
            let slot = self.holding::<V>(key).trailing_zeros() as usize;
            (slot as u8, if P == 0 { 0 } else { self.payloads().read(slot % NO_SLOT as usize) })
        }
    }

    /// Stores the entry unless its key is here or the bucket is full. Gives the key's slot, and
    /// whether it is new. There is no branch: an entry that is not stored is written to `sink`.
    #[inline(always)]
    pub unsafe fn put<V: Vector>(self, key: u64, payload: u64, sink: Self) -> (u8, bool) {
        // SAFETY: the caller's promise, which covers `sink`; `NO_SLOT` writes its slot 0.
        unsafe {
            let (equal, empty) = (self.holding::<V>(key), self.holding::<V>(0));
            let slot = (equal | empty).trailing_zeros() as usize;
            // An equal key lies before every empty slot.
            let new = equal.wrapping_sub(1) & empty != 0;
            let target = Self(select_unpredictable(new, self.0, sink.0));
            target.keys().write(slot % NO_SLOT as usize, key);
            if P > 0 {
                target.payloads().write(slot % NO_SLOT as usize, payload);
            }
            (slot as u8, new)
        }
    }

    /// Takes a slot's entry out, and moves that of the `last` slot in use there.
    #[inline(always)]
    pub unsafe fn take(self, slot: usize, last: usize) -> (u64, u64) {
        // SAFETY: the caller's promise.
        unsafe {
            let replace = |column: Column| {
                let (taken, moved) = (column.read(slot), column.read(last));
                column.write(slot, moved);
                taken
            };
            let entry = (replace(self.keys()), if P == 0 { 0 } else { replace(self.payloads()) });
            self.keys().write(last, 0);
            entry
        }
    }

    /// A bit for each slot that has this key.
    #[inline(always)]
    pub unsafe fn holding<V: Vector>(self, key: u64) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { V::equal_keys(self.0 as *const u8, key, K, Self::SLOTS) }
    }
}
