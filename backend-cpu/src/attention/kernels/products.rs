//! The matrix products, as one loop that keeps its sums in registers.

use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

#[cfg(target_arch = "x86_64")]
use super::scheduled;
use super::{BLOCK, Format, PANEL, PITCH, Prefetch, STRIP, Single, Vector};
use crate::attention::prefetch::fetch_near;

/// `result = result * carry + left × right`, in rows of `LEFT` and of `RIGHT` words.
pub struct Product<'a, const LEFT: usize = PITCH, const RIGHT: usize = PANEL> {
    /// The side whose words are broadcast. Its columns from `first` on are used.
    pub left: &'a [[f32; LEFT]],
    pub first: usize,
    /// The side that lies along the vectors.
    pub right: &'a [[f32; RIGHT]],
    /// Without it, `result` is not read.
    pub carry: Option<&'a [f32; RIGHT]>,
    /// Whole blocks of rows.
    pub result: &'a mut [[f32; RIGHT]],
    /// The words in use in each row of `right` and `result`.
    pub lanes: usize,
    /// Takes a step for each block.
    pub prefetch: &'a mut Prefetch,
}

/// The scores of some keys, over as many words of features as `right` has rows.
pub unsafe fn score<V: Vector, F: Format<V>>(product: &mut Product<'_>) {
    assert!(product.left.len() == product.result.len());
    assert!(product.first + product.right.len() <= PITCH);
    // SAFETY: the steps stay within what was just checked.
    unsafe {
        F::enter(
            #[inline(always)]
            || multiply::<V, F, _, _>(product, Steps::of_rows(PITCH)),
        )
    }
}

/// The weighted sums of the values, which lie in [`Strips`] from `left` on. Packed operands lie in
/// the first of their rows.
pub unsafe fn weigh<V: Vector, F: Format<V>>(product: &mut Product<'_, BLOCK>) {
    let strips = product.result.len() / BLOCK;
    assert!(
        product.first == 0 && strips * STRIP + product.right.len() <= product.left.len() + STRIP
    );
    // SAFETY: the steps stay within what was just checked.
    unsafe {
        F::enter(
            #[inline(always)]
            || {
                let (left, right) = (F::PACKED * BLOCK, F::PACKED);
                multiply::<V, F, _, _>(product, Steps { block: STRIP * BLOCK, row: 1, left, right })
            },
        )
    }
}

/// The same for rows of `f32`.
pub unsafe fn accumulate<V: Vector>(product: &mut Product<'_>) {
    assert!(product.left.len() == product.right.len());
    assert!(product.first + product.result.len() <= PITCH);
    // SAFETY: the steps stay within what was just checked.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                multiply::<V, Single, _, _>(
                    product,
                    Steps { block: BLOCK, row: 1, left: PITCH, right: 1 },
                )
            },
        )
    }
}

/// For each key, the sum over a panel's lanes of its weight times that lane's row of features.
pub unsafe fn collect<V: Vector>(product: &mut Product<'_, PANEL, PITCH>) {
    assert!(product.left.len() == product.result.len());
    assert!(product.first + product.right.len() <= PANEL);
    // SAFETY: the steps stay within what was just checked.
    unsafe {
        V::enter(
            #[inline(always)]
            || multiply::<V, Single, _, _>(product, Steps::of_rows(PANEL)),
        )
    }
}

/// How a product walks its operands. They are constants, which fold into the addressing.
#[derive(Clone, Copy)]
struct Steps {
    /// The words of `left` from one block of the result to the next.
    block: usize,
    /// The same from one row of a block to the next.
    row: usize,
    /// The words of `left` from one term to the next.
    left: usize,
    /// The rows of `right` from one term to the next.
    right: usize,
}

impl Steps {
    /// For a `left` that has a row of this many words for each of the result's.
    const fn of_rows(words: usize) -> Self {
        Self { block: BLOCK * words, row: words, left: 1, right: 1 }
    }
}

/// The terms in each turn of the innermost loop.
const UNROLL: usize = 4;

#[inline(always)]
unsafe fn multiply<V: Vector, F: Format<V>, const LEFT: usize, const RIGHT: usize>(
    product: &mut Product<'_, LEFT, RIGHT>,
    steps: Steps,
) {
    assert!(product.lanes <= RIGHT && product.result.len().is_multiple_of(BLOCK));
    let mut lane = 0;
    while lane < product.lanes {
        // A single vector has too few sums to hide their latency, so four go as two and two.
        let left = (product.lanes - lane).div_ceil(V::LANES);
        let vectors = if left == 4 { 2 } else { left.min(3) };
        // SAFETY: the caller's promise, and a row is a whole number of vectors.
        unsafe {
            match vectors {
                1 => columns::<V, F, 1, _, _>(product, steps, lane),
                2 => columns::<V, F, 2, _, _>(product, steps, lane),
                _ => columns::<V, F, 3, _, _>(product, steps, lane),
            }
        }
        lane += vectors * V::LANES;
    }
}

/// Makes `N` vectors of every row, `V::ROWS` rows at a time. The sums start from zero and join `result`
/// at the end, which keeps their rounding errors small however many keys there are.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain counted loops unroll most readily")]
unsafe fn columns<
    V: Vector,
    F: Format<V>,
    const N: usize,
    const LEFT: usize,
    const RIGHT: usize,
>(
    product: &mut Product<'_, LEFT, RIGHT>,
    steps: Steps,
    lane: usize,
) {
    let terms = product.right.len() / steps.right;
    // SAFETY: the caller's promise.
    unsafe {
        for group in 0..product.result.len() / V::ROWS {
            let first_row = group * V::ROWS;
            if lane == 0 && first_row.is_multiple_of(BLOCK) {
                product.prefetch.step();
            }
            let word = first_row / BLOCK * steps.block + first_row % BLOCK * steps.row;
            let left = product.left.as_ptr().cast::<f32>().add(product.first + word);
            let result = product.result.as_mut_ptr().add(first_row).cast::<f32>().add(lane);
            let right = product.right.as_ptr().cast::<f32>().add(lane);
            let mut sums = [[V::splat(0.0); N]; BLOCK];
            // Only whole panels are common enough to be worth unrolled code.
            let unrolled = if N == 3 { terms - terms % UNROLL } else { 0 };
            if unrolled > 0 {
                add_terms::<V, F, N, RIGHT>(&mut sums, [left, right, result], steps, unrolled);
            }
            for term in unrolled..terms {
                add_term::<V, F, N, RIGHT>(&mut sums, left, &[right; BLOCK], steps, term);
            }

            if let Some(carry) = product.carry {
                for column in 0..N {
                    let carry = V::load(carry.as_ptr().add(lane + column * V::LANES));
                    for row in 0..V::ROWS {
                        let before = V::load(result.add(row * RIGHT + column * V::LANES));
                        sums[row][column] = before.mul_add(carry, sums[row][column]);
                    }
                }
            }
            for row in 0..V::ROWS {
                for column in 0..N {
                    sums[row][column].store(result.add(row * RIGHT + column * V::LANES));
                }
            }
        }
    }
}

/// Adds a positive multiple of [`UNROLL`] terms to three vectors of every row.
#[inline(always)]
unsafe fn add_terms<V: Vector, F: Format<V>, const N: usize, const RIGHT: usize>(
    sums: &mut [[V; N]; BLOCK],
    [mut left, mut right, result]: [*const f32; 3],
    steps: Steps,
    terms: usize,
) {
    let end = right.wrapping_add(terms * steps.right * RIGHT);
    #[cfg(target_arch = "x86_64")]
    if (V::LANES, F::PACKED, N) == (16, 1, 3) {
        // SAFETY: the caller's promise. Only AVX-512 has 16 lanes, and these are the steps for `f32`.
        return unsafe {
            let sums = &mut *(&raw mut *sums).cast();
            let at = [left, right, end, result];
            match (steps.row, steps.left) {
                (PITCH, _) => scheduled::add_terms::<PITCH, 1, RIGHT>(sums, at),
                (PANEL, _) => scheduled::add_terms::<PANEL, 1, RIGHT>(sums, at),
                (_, BLOCK) => scheduled::add_terms::<1, BLOCK, RIGHT>(sums, at),
                _ => scheduled::add_terms::<1, PITCH, RIGHT>(sums, at),
            }
        };
    }
    while right != end {
        if steps.left == PITCH {
            // Each term is on another cache line.
            for term in 2 * UNROLL..3 * UNROLL {
                fetch_near(left.wrapping_add(term * steps.left));
            }
        }
        let rights = aliases::<V>(right);
        // SAFETY: the caller's promise.
        unsafe {
            add_term::<V, F, N, RIGHT>(sums, left, &rights, steps, 0);
            add_term::<V, F, N, RIGHT>(sums, left, &rights, steps, 1);
            add_term::<V, F, N, RIGHT>(sums, left, &rights, steps, 2);
            add_term::<V, F, N, RIGHT>(sums, left, &rights, steps, 3);
        }
        left = left.wrapping_add(UNROLL * steps.left);
        right = rights[0].wrapping_add(UNROLL * steps.right * RIGHT);
    }
}

/// Adds one term to every sum.
#[inline(always)]
unsafe fn add_term<V: Vector, F: Format<V>, const N: usize, const RIGHT: usize>(
    sums: &mut [[V; N]; BLOCK],
    left: *const f32,
    rights: &[*const f32; BLOCK],
    steps: Steps,
    term: usize,
) {
    // Left free to mix the terms, the compiler chains dependent sums and runs out of registers.
    compiler_fence(SeqCst);
    for row in 0..V::ROWS {
        // SAFETY: the caller's promise.
        unsafe {
            let word = V::splat(*left.add(term * steps.left + row * steps.row));
            for column in 0..N {
                let right = rights[if column == 2 { row } else { 0 }];
                let vector = V::load(right.add(term * steps.right * RIGHT + column * V::LANES));
                sums[row][column] = F::dot(sums[row][column], word, vector);
            }
        }
    }
}

/// A copy of `right` for each row. If its third vector would take the last free register, the compiler
/// is kept from seeing that they are equal, so that each multiplication reads that vector from memory.
#[inline(always)]
#[allow(unused_mut, clippy::pointers_in_nomem_asm_block)]
fn aliases<V: Vector>(mut right: *const f32) -> [*const f32; BLOCK] {
    let mut aliases = [right; BLOCK];
    #[cfg(target_arch = "x86_64")]
    if 3 * V::ROWS + 4 == 16 {
        for alias in &mut aliases[..V::ROWS] {
            // SAFETY: there is no instruction.
            unsafe { std::arch::asm!("/* {} */", inout(reg) right, options(pure, nomem, nostack)) };
            *alias = right;
        }
    }
    aliases
}
