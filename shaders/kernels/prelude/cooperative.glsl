// Matrix units through KHR_cooperative_matrix. mma.cuh defines the same names.
//
// A product has 64 rows and 64 columns. The subgroups share its fragments, whose shape is the
// device's. How a fragment lies in registers is hidden, so results reach their threads through the
// panels.

#pragma use_vulkan_memory_model
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#ifdef BFLOAT
#extension GL_EXT_bfloat16 : require
#define Element bfloat16_t
#else
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define Element float16_t
#endif

// A fragment's rows, columns and terms.
const u32 M = SHAPE % 256u, N = (SHAPE >> 8) % 256u, K = SHAPE >> 16;
// A subgroup's fragments, which form a rectangle.
const u32 FRAGMENTS = TILE * TILE / THREADS * SUBGROUP / (M * N);
const u32 ACROSS = FRAGMENTS < TILE / N ? FRAGMENTS : TILE / N, DOWN = FRAGMENTS / ACROSS;

#define Left coopmat<Element, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define Right coopmat<Element, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define Fragment coopmat<f32, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

struct Products {
  Fragment fragments[FRAGMENTS];
};

u32 first_row(u32 down) { return (gl_SubgroupID * FRAGMENTS / (TILE / N) + down) * M; }
u32 first_column(u32 across) { return (gl_SubgroupID * FRAGMENTS % (TILE / N) + across) * N; }

// The line of a panel that holds a row of the product, and the one that holds a column.
u32 row_line(u32 row) { return row; }
u32 key_line(u32 key) { return key; }

// Stages an octet of the terms of a row or a column, in the line that starts at `at`.
void put_octet(u32 at, u32 octet, u32x4 words) {
  panels[at + 2u * octet] = words.xy;
  panels[at + 2u * octet + 1u] = words.zw;
}

// Stages an octet of the columns of one term.
void put_term_octet(u32 at, u32 octet, u32x4 words) { put_octet(at, octet, words); }

// Two numbers in `TYPE`. They are rounded first, since a driver's own conversion may truncate.
u32 narrow_two(f32 low, f32 high) {
  if (TYPE != F16) return narrow(low, TYPE) | (narrow(high, TYPE) << 16);
  vec2 both = vec2(low, high);
  EACH_HALF(i)
    if (is_finite(both[i])) both[i] = f32_from_bits((bits_of(both[i]) + 0x1000u) & ~0x1fffu);
  return packHalf2x16(both);
}

void clear_products(inout Products products) {
  UNROLLED(i, FRAGMENTS) products.fragments[i] = Fragment(0.0f);
}

// Adds the product of the panel at `left` and the second panel, which has a line for each column,
// or with `is_by_term` for each term. Only `rows` rows are wanted. Terms from `terms` on are zero.
void add_products(inout Products products, u32 left, u32 rows, bool is_by_term, u32 terms) {
  u32 end = first_row(0u) < rows ? min(terms, TILE) : 0u;
  for (u32 term = 0u; term < end; term += K) {
    UNROLLED(down, DOWN) {
      Left of_rows;
      coopMatLoad(of_rows, panels, left + PITCH * first_row(down) + term / 4u, PITCH, BY_ROWS);
      UNROLLED(across, ACROSS) {
        Right of_columns;
        u32 column = first_column(across), at = ACROSS * down + across;
        if (is_by_term) {
          coopMatLoad(of_columns, panels, SECOND_PANEL + PITCH * term + column / 4u, PITCH,
                      BY_ROWS);
        } else {
          coopMatLoad(of_columns, panels, SECOND_PANEL + PITCH * column + term / 4u, PITCH,
                      BY_COLUMNS);
        }
        products.fragments[at] = coopMatMulAdd(of_rows, of_columns, products.fragments[at]);
      }
    }
  }
}

// From one row of a product to the next, in `f32`, while it lies in the first two panels.
#define RESULT_PITCH 34u

// Deals a product out to the threads. The whole workgroup calls this. It spoils the first two
// panels.
Pairs pairs_of(Products products) {
  barrier();
  UNROLLED(i, FRAGMENTS) {
    u32 at = RESULT_PITCH * first_row(i / ACROSS) + first_column(i % ACROSS) / 2u;
    coopMatStore(products.fragments[i], panels, at, RESULT_PITCH, BY_ROWS);
  }
  barrier();
  Pairs pairs;
  EACH_HALF(i)
    EACH_ROW(r) {
      u32 at = RESULT_PITCH * (4u * team + r) + key_of(i, 0u) / 2u;
      pairs.quads[4u * i + r] = f32_from_bits(u32x4(panels[at], panels[at + 1u]));
    }
  return pairs;
}
