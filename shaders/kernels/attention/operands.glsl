// What the products over a tile take, whichever units compute them.

// A tile's part of Q, K, V or the output's gradient.
struct Operand {
  // Where it starts in `operand_rows`.
  u32 rows;
  u32 size;
  u32 dtype;
  u64 step;
  // Whether every eight features are adjacent, and aligned as a whole if they have 16 bits.
  bool is_wide;
};

FN Operand operand_of(Tensor tensor, u32 rows, u32 size) {
  Operand operand;
  operand.rows = rows;
  operand.size = size;
  operand.dtype = tensor.dtype;
  operand.step = feature_step(tensor);
  u32 steps = u32(tensor.strides[0] | tensor.strides[1] | tensor.strides[2]) | size;
  operand.is_wide =
      tensor.strides[3] == i64(1) && steps % 8u == 0u && u32(tensor.address) % 16u == 0u;
  return operand;
}
