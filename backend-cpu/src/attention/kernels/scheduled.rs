//! The innermost loop of the `f32` products for AVX-512, in an order that the compiler does not find.
//!
//! It makes the same sums as the loop in [`products`](super::products). Three rows of the eight broadcast
//! within their multiplications, which trades instructions for loads. On Skylake that gains 1%, and 7%
//! when the core runs a second thread; with more such rows, the loads become the limit.

use std::arch::asm;
use std::arch::x86_64::__m512;

use super::BLOCK;

/// Adds the products of one row's word with zmm24 to zmm26, to three registers.
#[rustfmt::skip]
macro_rules! row {
    ($row:literal, $a:literal $b:literal $c:literal) => { concat!(
        "vbroadcastss zmm27, dword ptr [{left} + \\term * {step} + ", $row, " * {row}]\n",
        "vfmadd231ps zmm", $a, ", zmm24, zmm27\n",
        "vfmadd231ps zmm", $b, ", zmm25, zmm27\n",
        "vfmadd231ps zmm", $c, ", zmm26, zmm27",
    ) };
    ($row:literal, $a:literal $b:literal $c:literal, from_memory) => { concat!(
        "vfmadd231ps zmm", $a, ", zmm24, dword ptr [{left} + \\term * {step} + ", $row, " * {row}]{{1to16}}\n",
        "vfmadd231ps zmm", $b, ", zmm25, dword ptr [{left} + \\term * {step} + ", $row, " * {row}]{{1to16}}\n",
        "vfmadd231ps zmm", $c, ", zmm26, dword ptr [{left} + \\term * {step} + ", $row, " * {row}]{{1to16}}",
    ) };
}

/// For each row of `RIGHT` words in `right..end`, as term `t`: `sums[r] += left[t * STEP + r * ROW] * right[t]`.
///
/// A product over the keys adds its sums to earlier ones, so the lines from `result` on are prefetched.
///
/// # Safety
/// The terms are a positive multiple of four, and those elements are readable.
#[inline]
#[target_feature(enable = "avx512f")]
pub unsafe fn add_terms<const ROW: usize, const STEP: usize, const RIGHT: usize>(
    sums: &mut [[__m512; 3]; BLOCK],
    [left, right, end, result]: [*const f32; 4],
) {
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            ".p2align 5",
            "2:",
            ".irp term, 0, 1, 2, 3",
            "vmovups zmm24, [{right} + \\term * {lanes}]",
            "vmovups zmm25, [{right} + \\term * {lanes} + 64]",
            "vmovups zmm26, [{right} + \\term * {lanes} + 128]",
            // Each term may be on another cache line.
            ".if {step} > 64",
            "prefetcht0 [{left} + \\term * {step} + 8 * {step}]",
            ".endif",
            row!(0, 0 1 2),
            row!(1, 3 4 5, from_memory),
            row!(2, 6 7 8),
            row!(3, 9 10 11),
            row!(4, 12 13 14, from_memory),
            row!(5, 15 16 17),
            row!(6, 18 19 20),
            row!(7, 21 22 23, from_memory),
            ".endr",
            ".if {step} > 4",
            "prefetcht0 [{result}]",
            "add {result}, 64",
            ".endif",
            "add {left}, 4 * {step}",
            "add {right}, 4 * {lanes}",
            "cmp {right}, {end}",
            "jne 2b",
            row = const 4 * ROW,
            step = const 4 * STEP,
            lanes = const 4 * RIGHT,
            left = inout(reg) left => _,
            right = inout(reg) right => _,
            result = inout(reg) result => _,
            end = in(reg) end,
            inout("zmm0") sums[0][0], inout("zmm1") sums[0][1], inout("zmm2") sums[0][2],
            inout("zmm3") sums[1][0], inout("zmm4") sums[1][1], inout("zmm5") sums[1][2],
            inout("zmm6") sums[2][0], inout("zmm7") sums[2][1], inout("zmm8") sums[2][2],
            inout("zmm9") sums[3][0], inout("zmm10") sums[3][1], inout("zmm11") sums[3][2],
            inout("zmm12") sums[4][0], inout("zmm13") sums[4][1], inout("zmm14") sums[4][2],
            inout("zmm15") sums[5][0], inout("zmm16") sums[5][1], inout("zmm17") sums[5][2],
            inout("zmm18") sums[6][0], inout("zmm19") sums[6][1], inout("zmm20") sums[6][2],
            inout("zmm21") sums[7][0], inout("zmm22") sums[7][1], inout("zmm23") sums[7][2],
            out("zmm24") _, out("zmm25") _, out("zmm26") _, out("zmm27") _,
            options(nostack, readonly),
        );
    }
}
