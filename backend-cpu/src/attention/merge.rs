//! Joining two results over disjoint sets of keys.

use hashaccel_core::DType;
use hashaccel_core::op::Merge;

use super::kernels::{Features, Kernels, Strip};
use super::output::{Outcome, Output, statistics};
use super::share::share_rows;
use crate::isa::Isa;
use crate::threads::Threads;

/// # Safety
/// The operation keeps its rules, and its tensors lie in host memory.
pub unsafe fn run(op: &Merge, isa: Isa, threads: &Threads) {
    let (kernels, size) = (Kernels::choose(isa, DType::F32, 0), op.value_size as usize);
    let output = Output { kernels, value_size: size, out: &op.out, stats: &op.stats, lse: &op.lse };
    let shape = [op.batch, op.heads, op.queries, op.value_size].map(|size| size as usize);
    share_rows(threads, shape, |rows| {
        let (mut values, mut sums): ([Features; 1], Features) = ([[0.0; _]], [0.0; _]);
        for index in rows {
            let parts = [(&op.a, &op.a_stats), (&op.b, &op.b_stats)]
                // SAFETY: the caller's promise.
                .map(|(part, stats)| (part, statistics(stats, index).map(|at| unsafe { *at })));
            let parts = parts.iter().filter(|(_, [_, total])| *total != 0.0);
            let largest = parts.clone().fold(f32::MIN, |all, (_, [own, _])| all.max(*own));
            let mut total = 0.0;
            sums[..size].fill(0.0);
            for (part, [own, sum]) in parts {
                let weight = sum * (own - largest).exp();
                // SAFETY: the caller's promise.
                unsafe { (kernels.read)(Strip::new(part, size), &[part.at(index)], &mut values) };
                sums[..size].iter_mut().zip(&values[0]).for_each(|(sum, x)| *sum += weight * x);
                total += weight;
            }
            let row = Outcome { largest, total, sums: &sums };
            // SAFETY: the caller's promise, and all of the row has been read.
            unsafe { output.write(index, row, f32::NEG_INFINITY) };
        }
    });
}
