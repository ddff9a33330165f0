// Matrix units through `mma.sync`, from sm_80 on. cooperative.glsl defines the same names, and
// explains them.
//
// A warp has 16 rows of a product, and computes them transposed: the instruction's 16 rows are
// columns here, and its 8 columns are rows. A thread then ends up with four rows and eight columns.
// Operands are staged in such an order that those are exactly its `Pairs`, so no result ever leaves
// its register.

using Products = Pairs;

// Row `4t + 2h + e` of a warp is column `2t + e` of its instruction `h`.
FN u32 row_line(u32 row) { return (row & ~14u) | (row & 2u) << 2 | (row & 12u) >> 1; }

// Of 32 columns, `4g + c` is row `g` of the block of eight `c`.
FN u32 key_line(u32 key) { return (key & ~31u) | (key & 3u) << 3 | (key & 28u) >> 2; }

FN void put_octet(u32 at, u32 octet, u32x4 words) {
  *reinterpret_cast<u32x4*>(&panels[at + 2u * octet]) = words;
}

// The columns go in the order of `key_line`, in which `c` and `c + 4` of an octet share a word.
FN void put_term_octet(u32 at, u32 octet, u32x4 words) {
  u32* line = reinterpret_cast<u32*>(&panels[at]) + key_line(8u * octet) / 2u;
  EACH_HALF(i) {
    line[8u * i] = (words[i] & 0xffffu) | words[i + 2u] << 16;
    line[8u * i + 4u] = words[i] >> 16 | (words[i + 2u] & 0xffff0000u);
  }
}

FN u32 narrow_two(f32 low, f32 high) { return pack_pair<TYPE != F16>(low, high); }

// Four blocks of 8 by 8. Each eight threads of the warp give the lines of one.
FN u32x4 load_blocks(u32 at, bool is_transposed) {
  u32x4 blocks;
  if (is_transposed) {
    ldmatrix_x4<true>(blocks.lanes, shared_address(panels) + 8u * at);
  } else {
    ldmatrix_x4<false>(blocks.lanes, shared_address(panels) + 8u * at);
  }
  return blocks;
}

FN void clear_products(Products& products) {
  UNROLLED(i, 8u) products.quads[i] = f32x4(0.0f);
}

// Until `pairs_of`, quad `2m + h` is the result of columns `16m…` in instruction `h`.
FN void add_products(Products& products, u32 left, u32 rows, bool is_by_term, u32 terms) {
  u32 first_row = thread_index / 32u * 16u, line = thread_index % 8u;
  u32 low = thread_index / 8u % 2u, high = thread_index / 16u % 2u;
  if (first_row >= rows) return;
  UNROLLED(step, TILE / 16u) {
    if (16u * step >= terms) break;
    u32x4 b =
        load_blocks(left + PITCH * (first_row + 8u * high + line) + 4u * step + 2u * low, false);
    UNROLLED(m, TILE / 16u) {
      u32 columns = 2u * m + low, of_terms = 2u * step + high;
      u32 at = is_by_term ? PITCH * (8u * of_terms + line) + 2u * columns
                          : PITCH * (8u * columns + line) + 2u * of_terms;
      u32x4 a = load_blocks(SECOND_PANEL + at, is_by_term);
      EACH_HALF(h) {
        mma_m16n8k16<TYPE != F16>(products.quads[2u * m + h].lanes, a.lanes, b.lanes + 2u * h);
      }
    }
  }
}

FN Pairs pairs_of(Products products) {
  Pairs pairs;
  EACH_HALF(i)
    EACH_ROW(r)
      EACH_OF_FOUR(j) {
        pairs.quads[4u * i + r][j] =
            products.quads[4u * i + (j & 2u) + r / 2u][2u * (j % 2u) + r % 2u];
      }
  return pairs;
}
