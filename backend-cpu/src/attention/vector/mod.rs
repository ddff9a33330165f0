//! The vector operations that the kernels are written in.

/// Defines methods of [`Vector`] whose safety follows from the trait's one requirement.
macro_rules! methods {
    ($(fn $name:ident($($arguments:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        unsafe fn $name($($arguments)*) $(-> $result)? {
            // SAFETY: the requirement of `Vector`.
            unsafe { $body }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod portable;

/// The most lanes that any vector has.
pub const MOST_LANES: usize = 16;

/// A register of `f32`.
///
/// # Safety
/// Every method requires that the processor has the type's instructions, and that a pointer spans
/// `LANES` elements, at any multiple of their size.
pub trait Vector: Copy {
    /// The elements: 4, 8 or 16.
    const LANES: usize;
    /// How many rows of three vectors the registers can hold as sums, beside a product's operands.
    const ROWS: usize;

    /// Runs `work` in a function built for these instructions. For that to help, `work` and all that
    /// it calls must be `#[inline(always)]`.
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R;

    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn load_f16(from: *const u16) -> Self;
    unsafe fn load_bf16(from: *const u16) -> Self;
    unsafe fn store(self, to: *mut f32);
    /// Rounds to the nearest, ties to even.
    unsafe fn store_f16(self, to: *mut u16);
    /// Rounds likewise.
    unsafe fn store_bf16(self, to: *mut u16);

    unsafe fn add(self, other: Self) -> Self;
    unsafe fn sub(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    unsafe fn div(self, other: Self) -> Self;
    /// `self * factor + term`, rounded once or twice.
    unsafe fn mul_add(self, factor: Self, term: Self) -> Self;
    /// Gives `other` if either is NaN.
    unsafe fn max(self, other: Self) -> Self;
    /// Likewise.
    unsafe fn min(self, other: Self) -> Self;
    /// The bits of either.
    unsafe fn or(self, other: Self) -> Self;
    /// Shifts the lowest bits up into the exponent's place.
    unsafe fn low_bits_as_exponent(self) -> Self;

    /// Minus infinity in the lanes where bit `bit` of `words` is clear.
    unsafe fn mask_by_bit(self, words: Self, bit: u32) -> Self;
    /// Minus infinity in the lanes where `bias` is that.
    unsafe fn mask_by_bias(self, bias: Self) -> Self;

    /// The lanes of both, by turns.
    unsafe fn zip(self, other: Self) -> [Self; 2];
    /// The sum of the lanes of each.
    unsafe fn sums(vectors: [Self; 4]) -> [f32; 4];
}
