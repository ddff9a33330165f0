//! Four lanes in plain Rust, which the compiler maps to whatever vectors the target has.

use half::{bf16, f16};

use super::Vector;

/// The four values of an expression in the lane.
macro_rules! lanes {
    (|$lane:ident| $value:expr) => {
        [
            lanes!(0, $lane, $value),
            lanes!(1, $lane, $value),
            lanes!(2, $lane, $value),
            lanes!(3, $lane, $value),
        ]
    };
    ($index:literal, $lane:ident, $value:expr) => {{
        let $lane = $index;
        $value
    }};
}

/// Without the instruction, `f32::mul_add` is a slow call.
const HAS_FMA: bool = cfg!(any(target_arch = "aarch64", target_feature = "fma"));

impl Vector for [f32; 4] {
    const LANES: usize = 4;
    const ROWS: usize = if cfg!(target_arch = "aarch64") { 8 } else { 2 };

    #[inline(always)]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    methods! {
        fn splat(value: f32) -> Self { [value; 4] }
        fn load(from: *const f32) -> Self { from.cast::<Self>().read() }
        fn load_f16(from: *const u16) -> Self { lanes!(|i| f16::from_bits(*from.add(i)).to_f32()) }
        fn load_bf16(from: *const u16) -> Self {
            lanes!(|i| f32::from_bits(u32::from(*from.add(i)) << 16))
        }
        fn store(self, to: *mut f32) { to.cast::<Self>().write(self) }
        fn store_f16(self, to: *mut u16) { to.cast::<[f16; 4]>().write(self.map(f16::from_f32)) }
        fn store_bf16(self, to: *mut u16) { to.cast::<[bf16; 4]>().write(self.map(bf16::from_f32)) }

        fn add(self, other: Self) -> Self { lanes!(|i| self[i] + other[i]) }
        fn sub(self, other: Self) -> Self { lanes!(|i| self[i] - other[i]) }
        fn mul(self, other: Self) -> Self { lanes!(|i| self[i] * other[i]) }
        fn div(self, other: Self) -> Self { lanes!(|i| self[i] / other[i]) }
        fn mul_add(self, factor: Self, term: Self) -> Self {
            if HAS_FMA {
                lanes!(|i| f32::mul_add(self[i], factor[i], term[i]))
            } else {
                self.mul(factor).add(term)
            }
        }
        fn max(self, other: Self) -> Self {
            lanes!(|i| if self[i] > other[i] { self[i] } else { other[i] })
        }
        fn min(self, other: Self) -> Self {
            lanes!(|i| if self[i] < other[i] { self[i] } else { other[i] })
        }
        fn or(self, other: Self) -> Self {
            lanes!(|i| f32::from_bits(f32::to_bits(self[i]) | f32::to_bits(other[i])))
        }
        fn low_bits_as_exponent(self) -> Self {
            lanes!(|i| f32::from_bits(f32::to_bits(self[i]) << 23))
        }

        fn mask_by_bit(self, words: Self, bit: u32) -> Self {
            lanes!(|i| if f32::to_bits(words[i]) & 1 << bit == 0 { f32::NEG_INFINITY } else { self[i] })
        }
        fn mask_by_bias(self, bias: Self) -> Self {
            lanes!(|i| if bias[i] == f32::NEG_INFINITY { bias[i] } else { self[i] })
        }

        fn zip(self, other: Self) -> [Self; 2] {
            [[self[0], other[0], self[1], other[1]], [self[2], other[2], self[3], other[3]]]
        }
        fn sums(vectors: [Self; 4]) -> [f32; 4] { vectors.map(|[a, b, c, d]| (a + c) + (b + d)) }
    }
}
