//! Moving rows between tensors and scratch. Nothing but a tensor's own elements is touched.

use hashaccel_core::{Address, DType, Tensor};

use super::element::{Element, with_element};
use super::{BLOCK, Features, Format, Lanes, MOST_LANES, PANEL, PITCH, Strips, Vector};

/// Elements along the last axis of a tensor.
#[derive(Clone, Copy)]
pub struct Strip {
    pub dtype: DType,
    pub stride: isize,
    pub length: usize,
}

impl Strip {
    pub fn new(tensor: &Tensor, length: usize) -> Self {
        Self { dtype: tensor.dtype, stride: tensor.strides[3] as isize, length }
    }

    /// `f32` that lie together.
    pub fn plain(length: usize) -> Self {
        Self { dtype: DType::F32, stride: 1, length }
    }

    /// The vectors that can be loaded or stored whole.
    #[inline(always)]
    fn whole_vectors<V: Vector>(self) -> usize {
        if self.stride == 1 { self.length / V::LANES } else { 0 }
    }
}

/// Reads the strip at each of `starts` into a row, as `f32` with zeros to the end of the last vector.
/// Returns whether every element was finite.
pub unsafe fn read<V: Vector>(strip: Strip, starts: &[Address], rows: &mut [Features]) -> bool {
    // SAFETY: the caller's promise that the strips are readable.
    unsafe {
        V::enter(
            #[inline(always)]
            || with_element!(strip.dtype, E => read_as::<V, E>(strip, starts, rows)),
        )
    }
}

#[inline(always)]
unsafe fn read_as<V: Vector, E: Element>(
    strip: Strip,
    starts: &[Address],
    rows: &mut [Features],
) -> bool {
    assert!(strip.length <= PITCH);
    let whole = strip.whole_vectors::<V>();
    // SAFETY: only the strip's elements are read, and a row is a whole number of vectors.
    unsafe {
        // `x - x` is NaN unless `x` is finite, and then it has no bit set.
        let mut faults = V::splat(0.0);
        for (&start, row) in starts.iter().zip(rows) {
            let (from, to) = (start as *const E::Bits, row.as_mut_ptr());
            for vector in 0..whole {
                let x: V = E::load(from.add(vector * V::LANES));
                x.store(to.add(vector * V::LANES));
                faults = faults.or(x.sub(x));
            }
            for vector in whole..strip.length.div_ceil(V::LANES) {
                let (first, mut gathered) = (vector * V::LANES, [E::Bits::default(); MOST_LANES]);
                for (bits, at) in gathered[..V::LANES].iter_mut().zip(first..strip.length) {
                    *bits = *from.offset(at as isize * strip.stride);
                }
                let x: V = E::load(gathered.as_ptr());
                x.store(to.add(first));
                faults = faults.or(x.sub(x));
            }
        }
        !V::sums([faults; 4])[0].is_nan()
    }
}

/// Copies strips of `bf16` as they are, with a zero to fill the last word. Nothing is checked.
pub unsafe fn read_pairs(strip: Strip, starts: &[Address], rows: &mut [Features]) -> bool {
    for (&start, row) in starts.iter().zip(rows) {
        let from = start as *const u16;
        let (row, rest) = bytemuck::cast_slice_mut::<f32, u16>(row).split_at_mut(strip.length);
        rest[0] = 0;
        if strip.stride == 1 {
            // SAFETY: the caller's promise that the strips are readable.
            row.copy_from_slice(unsafe { std::slice::from_raw_parts(from, strip.length) });
        } else {
            for (at, bits) in row.iter_mut().enumerate() {
                // SAFETY: as above.
                *bits = unsafe { *from.offset(at as isize * strip.stride) };
            }
        }
    }
    true
}

/// Writes `row / divisor` to the strip at `start`.
pub unsafe fn write<V: Vector>(strip: Strip, start: Address, row: &[f32], divisor: f32) {
    // SAFETY: the caller's promise that the strip is writable.
    unsafe {
        V::enter(
            #[inline(always)]
            || with_element!(strip.dtype, E => write_as::<V, E>(strip, start, row, divisor)),
        )
    }
}

#[inline(always)]
unsafe fn write_as<V: Vector, E: Element>(strip: Strip, start: Address, row: &[f32], divisor: f32) {
    assert!(strip.length.next_multiple_of(V::LANES) <= row.len());
    let (whole, to) = (strip.whole_vectors::<V>(), start as *mut E::Bits);
    // SAFETY: only the strip's elements are written, and the row has whole vectors for them.
    unsafe {
        for vector in 0..strip.length.div_ceil(V::LANES) {
            let first = vector * V::LANES;
            let x = V::load(row.as_ptr().add(first)).div(V::splat(divisor));
            if vector < whole {
                E::store(x, to.add(first));
                continue;
            }
            let mut rounded = [E::Bits::default(); MOST_LANES];
            E::store(x, rounded.as_mut_ptr());
            for (&bits, at) in rounded[..V::LANES].iter().zip(first..strip.length) {
                *to.offset(at as isize * strip.stride) = bits;
            }
        }
    }
}

/// Adds the first `size` words of each row to the `f32` that lie together at its start.
pub unsafe fn add<V: Vector>(rows: &[Features], size: usize, starts: &[Address]) {
    // SAFETY: the caller's promise that those are writable.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                for (row, &start) in rows.iter().zip(starts) {
                    let (vectors, mut to) = (row[..size].chunks_exact(V::LANES), start as *mut f32);
                    let rest = vectors.remainder();
                    for vector in vectors {
                        V::load(to).add(V::load(vector.as_ptr())).store(to);
                        to = to.add(V::LANES);
                    }
                    rest.iter().enumerate().for_each(|(at, word)| *to.add(at) += word);
                }
            },
        )
    }
}

/// Zeroes the vectors that hold the first `size` words of each row.
pub fn clear(rows: &mut [Features], size: usize) {
    rows.iter_mut().for_each(|row| row[..size.next_multiple_of(MOST_LANES)].fill(0.0));
}

/// Moves the `size` values of each key in a block into the strips, as operands. A packed word goes to
/// the first of the rows that it comes from.
pub unsafe fn to_strips<V: Vector, F: Format<V>>(
    rows: &mut [Features; BLOCK],
    (block, size): (usize, usize),
    strips: &mut Strips,
) {
    assert!(size <= PITCH);
    // SAFETY: a row is a whole number of vectors.
    unsafe {
        F::enter(
            #[inline(always)]
            || {
                for [first, second] in
                    rows.as_chunks_mut::<2>().0.iter_mut().filter(|_| F::PACKED == 2)
                {
                    for vector in 0..size.div_ceil(V::LANES) {
                        let first = first.as_mut_ptr().add(vector * V::LANES);
                        let second = V::load(second.as_ptr().add(vector * V::LANES));
                        F::pack(&[V::load(first), second]).store(first);
                    }
                }
                for (at, strip) in strips[..size.div_ceil(BLOCK)].iter_mut().enumerate() {
                    let strip = &mut strip.as_chunks_mut::<BLOCK>().0[block];
                    for key in (0..BLOCK).step_by(F::PACKED) {
                        strip[key] = rows[key].as_chunks().0[at];
                    }
                }
            },
        )
    }
}

/// `columns[i][lane] = rows[lane][i]`. Both counts are whole numbers of vectors.
pub unsafe fn to_lanes<V: Vector>(rows: &[Features], columns: &mut [Lanes]) {
    // SAFETY: the caller's promise of the instructions.
    unsafe { transpose::<V, PITCH, PANEL>(rows, columns) }
}

/// The reverse of [`to_lanes`].
pub unsafe fn from_lanes<V: Vector>(columns: &[Lanes], rows: &mut [Features]) {
    // SAFETY: the caller's promise of the instructions.
    unsafe { transpose::<V, PANEL, PITCH>(columns, rows) }
}

unsafe fn transpose<V: Vector, const FROM: usize, const TO: usize>(
    from: &[[f32; FROM]],
    to: &mut [[f32; TO]],
) {
    assert!(from.len() <= TO && to.len() <= FROM);
    // SAFETY: each square lies within both sides, as just checked.
    unsafe {
        V::enter(
            #[inline(always)]
            || {
                for (down, from) in from.chunks_exact(V::LANES).enumerate() {
                    for (across, to) in to.chunks_exact_mut(V::LANES).enumerate() {
                        let mut square = [V::splat(0.0); MOST_LANES];
                        for row in 0..V::LANES {
                            square[row] = V::load(from[row].as_ptr().add(across * V::LANES));
                        }
                        // Each round rotates the bits of an element's row and column by one.
                        for _ in 0..V::LANES.ilog2() {
                            let before = square;
                            for row in 0..V::LANES / 2 {
                                [square[2 * row], square[2 * row + 1]] =
                                    before[row].zip(before[row + V::LANES / 2]);
                            }
                        }
                        for row in 0..V::LANES {
                            square[row].store(to[row].as_mut_ptr().add(down * V::LANES));
                        }
                    }
                }
            },
        )
    }
}
