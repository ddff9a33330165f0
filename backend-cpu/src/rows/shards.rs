//! Sends each key to its shard.

use std::ops::Range;

use hashaccel_core::op::AssignShards;
use twox_hash::XxHash64;

use super::{BLOCK, in_parts, input, kept, pieces};
use crate::Cpu;
use crate::table::rows::{Bits, Column, low_bits};

pub unsafe fn assign(cpu: &Cpu, op: &AssignShards) {
    if op.ids == 0 {
        return;
    }
    // SAFETY: the caller's promise; each part has rows of its own.
    in_parts(cpu, op.rows as usize, |rows| unsafe {
        // With the length known, the hash has no loop or branch.
        match op.key_bytes as usize {
            4 => assign_rows(op, rows, 4),
            8 => assign_rows(op, rows, 8),
            16 => assign_rows(op, rows, 16),
            bytes => assign_rows(op, rows, bytes),
        }
    });
}

#[inline(always)]
unsafe fn assign_rows(op: &AssignShards, rows: Range<usize>, key_bytes: usize) {
    let (width, shards) = (key_bytes.next_multiple_of(4), u64::from(op.shards));
    let ids = Column::new(op.ids, op.id_type.bytes());
    for block in pieces(rows, BLOCK) {
        // SAFETY: the caller's promise.
        unsafe {
            for row in block.clone() {
                let hash =
                    XxHash64::oneshot(0, input(op.keys, row * width..row * width + key_bytes));
                ids.write(row, ((hash >> 32) * shards) >> 32);
            }
            for row in Bits(!kept(op.mask, block.clone()) & low_bits(block.len())) {
                ids.write(block.start + row, u64::MAX);
            }
        }
    }
}
