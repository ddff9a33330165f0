//! The two matrix products, as one loop that keeps its sums in registers.

use super::{BLOCK, Features, Format, Lanes, PANEL, PITCH, Vector};

/// `result = result * carry + left × right`, for a block of rows.
pub struct Product<'a> {
    /// Keys or values, of which the columns from `first` on are used.
    pub left: &'a [Features],
    pub first: usize,
    /// Queries or weights.
    pub right: &'a [Lanes],
    /// Without it, `result` is not read.
    pub carry: Option<&'a Lanes>,
    pub result: &'a mut [Lanes; BLOCK],
    /// The lanes in use.
    pub lanes: usize,
}

/// The scores of a block of keys, over as many words of features as `right` has rows.
pub unsafe fn score<V: Vector, F: Format<V>>(product: Product<'_>) {
    assert!(product.left.len() == BLOCK && product.first + product.right.len() <= PITCH);
    // SAFETY: the steps stay within what was just checked.
    unsafe {
        F::enter(
            #[inline(always)]
            || multiply::<V, F>(product, Steps { row: PITCH, left: 1, right: 1 }),
        )
    }
}

/// The weighted sums of a block of features. Packed operands lie in the first of their rows.
pub unsafe fn accumulate<V: Vector, F: Format<V>>(product: Product<'_>) {
    assert!(product.left.len() == product.right.len() && product.first + BLOCK <= PITCH);
    // SAFETY: the steps stay within what was just checked.
    unsafe {
        F::enter(
            #[inline(always)]
            || {
                multiply::<V, F>(
                    product,
                    Steps { row: 1, left: F::PACKED * PITCH, right: F::PACKED },
                )
            },
        )
    }
}

/// How a product walks its operands. They are constants, which fold into the addressing.
#[derive(Clone, Copy)]
struct Steps {
    /// The words of `left` from one row of the result to the next.
    row: usize,
    /// The words of `left` from one term to the next.
    left: usize,
    /// The rows of `right` from one term to the next.
    right: usize,
}

#[inline(always)]
unsafe fn multiply<V: Vector, F: Format<V>>(mut product: Product<'_>, steps: Steps) {
    assert!(product.lanes <= PANEL);
    let mut lane = 0;
    while lane < product.lanes {
        for row in 0..BLOCK / V::ROWS {
            let corner = (row * V::ROWS, lane);
            // SAFETY: the caller's promise, and a panel is a whole number of vectors.
            unsafe {
                match (product.lanes - lane).div_ceil(V::LANES) {
                    1 => in_registers::<V, F, 1>(&mut product, steps, corner),
                    2 => in_registers::<V, F, 2>(&mut product, steps, corner),
                    _ => in_registers::<V, F, 3>(&mut product, steps, corner),
                }
            }
        }
        lane += 3 * V::LANES;
    }
}

/// Makes `V::ROWS` rows of `N` vectors. The sums start from zero and join `result` at the end, which
/// keeps their rounding errors small however many keys there are.
#[inline(always)]
#[expect(
    clippy::needless_range_loop,
    reason = "plain counted loops unroll at any optimisation level"
)]
unsafe fn in_registers<V: Vector, F: Format<V>, const N: usize>(
    product: &mut Product<'_>,
    steps: Steps,
    (first_row, lane): (usize, usize),
) {
    // SAFETY: the caller's promise.
    unsafe {
        let left = product.left.as_ptr().cast::<f32>().add(product.first + first_row * steps.row);
        let right = product.right.as_ptr().cast::<f32>().add(lane);
        let mut sums = [[V::splat(0.0); N]; BLOCK];
        for term in 0..product.right.len() / steps.right {
            let mut columns = [V::splat(0.0); N];
            for column in 0..N {
                columns[column] =
                    V::load(right.add(term * steps.right * PANEL + column * V::LANES));
            }
            for row in 0..V::ROWS {
                let word = V::splat(*left.add(term * steps.left + row * steps.row));
                for column in 0..N {
                    sums[row][column] = F::dot(sums[row][column], word, columns[column]);
                }
            }
        }

        let result = product.result.as_mut_ptr().cast::<f32>().add(first_row * PANEL + lane);
        if let Some(carry) = product.carry {
            for column in 0..N {
                let carry = V::load(carry.as_ptr().add(lane + column * V::LANES));
                for row in 0..V::ROWS {
                    let before = V::load(result.add(row * PANEL + column * V::LANES));
                    sums[row][column] = before.mul_add(carry, sums[row][column]);
                }
            }
        }
        for row in 0..V::ROWS {
            for column in 0..N {
                sums[row][column].store(result.add(row * PANEL + column * V::LANES));
            }
        }
    }
}
