//! Masks with any mix of parts, drawn from a seed.

use std::ops::Range;

use bytemuck::Zeroable;
use fastrand::Rng;
use hashaccel_core::{Address, DType, Mask, MaskShape, Tensor};

pub struct Drawn {
    pub shape: MaskShape,
    /// Its addresses count from the start of `arena`.
    mask: Mask,
    arena: Vec<u64>,
    random: Rng,
}

impl Drawn {
    pub fn new(seed: u64, queries: Range<u64>, keys: Range<u64>) -> Self {
        let mut random = Rng::with_seed(seed);
        let (batch, queries, keys) = (random.u64(1..3), random.u64(queries), random.u64(keys));
        let shape = MaskShape { batch, heads: 1, queries, keys, ..MaskShape::default() };
        let mut drawn = Self { shape, mask: Mask::zeroed(), arena: Vec::new(), random };
        drawn.draw_diagonals();
        let parts: [fn(&mut Self); 6] = [
            Self::draw_lengths,
            Self::draw_segments,
            Self::draw_spans,
            Self::draw_keep,
            Self::draw_blocks,
            Self::draw_top_k,
        ];
        for (number, part) in parts.into_iter().enumerate() {
            if drawn.one_in(if number == 5 { 2 } else { 3 }) {
                part(&mut drawn);
            }
        }
        drawn
    }

    /// All of its arrays.
    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.arena)
    }

    /// The mask, for a copy of its arrays at `base`.
    pub fn mask_at(&self, base: Address) -> Mask {
        let mut mask = self.mask;
        let m = &mut mask;
        for tensor in [
            &mut m.offsets,
            &mut m.q_lengths,
            &mut m.kv_lengths,
            &mut m.q_starts,
            &mut m.kv_starts,
            &mut m.q_segments,
            &mut m.kv_segments,
            &mut m.span_starts,
            &mut m.span_ends,
            &mut m.keep,
            &mut m.keep_bits,
            &mut m.key_starts,
            &mut m.blocks,
            &mut m.top_k_bias,
        ] {
            tensor.address += if tensor.is_present() { base } else { 0 };
        }
        mask
    }

    pub fn mask(&self) -> Mask {
        self.mask_at(self.bytes().as_ptr() as Address)
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn heads(&mut self) -> u64 {
        let heads = self.pick(&[1, 1, 1, 2, 2, 4]);
        self.shape.heads = self.shape.heads.max(heads);
        heads
    }

    /// A tensor whose elements are the low bytes of `element`'s results. Some run backwards, with gaps.
    fn tensor(
        &mut self,
        dtype: DType,
        sizes: [u64; 4],
        mut element: impl FnMut(&mut Rng, [i64; 4]) -> i64,
    ) -> Tensor {
        let (step, bytes) = (self.pick(&[1, 1, 1, -2]), dtype.bytes());
        let [_, b, c, d] = sizes.map(|size| size as i64);
        let count = sizes.iter().product::<u64>() as i64;
        let start = 8 * self.arena.len() + if step < 0 { 2 * count as usize * bytes } else { 0 };
        self.arena.resize(self.arena.len() + (2 * count as usize * bytes) / 8 + 1, u64::MAX);
        for n in 0..count {
            let value = element(&mut self.random, [n / d / c / b, n / d / c % b, n / d % c, n % d]);
            let at = (start as i64 + n * step * bytes as i64) as usize;
            bytemuck::cast_slice_mut(&mut self.arena)[at..][..bytes]
                .copy_from_slice(&value.to_le_bytes()[..bytes]);
        }
        let packed = [b * c * d, c * d, d, 1];
        let strides = std::array::from_fn(|n| if sizes[n] == 1 { 0 } else { step * packed[n] });
        Tensor { address: start as Address, strides, dtype, reserved: 0 }
    }

    fn integers(
        &mut self,
        [a, b, c]: [u64; 3],
        element: impl FnMut(&mut Rng, [i64; 4]) -> i64,
    ) -> Tensor {
        let dtype = self.pick(&[DType::I32, DType::I64]);
        self.tensor(dtype, [a, b, c, 1], element)
    }

    /// One number for each entry, mostly in the upper part of `0..=most`, and now and then outside it.
    fn up_to(&mut self, most: u64) -> Tensor {
        let most = most as i64;
        self.integers([self.shape.batch, 1, 1], |random, _| match random.u32(..16) {
            0 => [-1, most + 1, 0][random.usize(..3)],
            _ => random.i64(most / 3..=most),
        })
    }

    fn draw_diagonals(&mut self) {
        let keys = self.shape.keys;
        self.mask.flags = self.pick(&[0, 0, 1, 2, 2, 3, 4, 6, 6, 6, 7]);
        (self.mask.left, self.mask.right) = (self.random.u64(..=keys), self.pick(&[0, 0, 2, 70]));
        self.mask.offset = self.random.i64(-20..=keys as i64);
        if self.one_in(4) {
            self.mask.offsets = self.up_to(keys);
        }
    }

    fn draw_lengths(&mut self) {
        let MaskShape { batch, queries, keys, .. } = self.shape;
        let [q, kv] = [queries, keys].map(|most| {
            let lengths = if self.one_in(3) { Tensor::ABSENT } else { self.up_to(most) };
            if !self.one_in(3) {
                return (lengths, Tensor::ABSENT, 0);
            }
            let (mut end, most) = (0, most as i64);
            let starts = self.integers([batch + 1, 1, 1], |random, _| {
                end +=
                    if random.u32(..16) == 0 { -3 } else { random.i64(most / 2..=most + most / 9) };
                end
            });
            (lengths, starts, (end - i64::from(self.one_in(9))).max(0) as u64)
        });
        (self.mask.q_lengths, self.mask.q_starts, self.mask.q_rows) = q;
        (self.mask.kv_lengths, self.mask.kv_starts, self.mask.kv_rows) = kv;
    }

    fn draw_segments(&mut self) {
        let MaskShape { batch, queries, keys, .. } = self.shape;
        [self.mask.q_segments, self.mask.kv_segments] = [queries, keys].map(|length| {
            let run = self.pick(&[1, 7, 100, 700, 5000]);
            let (is_sorted, kinds, mut id) = (self.one_in(3), self.pick(&[1, 3, 9]), 0);
            self.integers([batch, length, 1], |random, [_, at, ..]| {
                if at % run == 0 {
                    id = if is_sorted { at / run } else { random.i64(-1..4 * kinds).div_euclid(4) };
                }
                id
            })
        });
        self.shape.segments = 1;
    }

    fn draw_spans(&mut self) {
        let MaskShape { batch, queries, keys, .. } = self.shape;
        let (heads, run, queries) = (self.heads(), self.pick(&[1, 1, 50, 1500]), queries as i64);
        [self.mask.span_starts, self.mask.span_ends] =
            [-queries..queries / 2 + 1, -queries / 2..2 * queries + 1].map(|range| {
                let mut side = 0;
                self.integers([batch, heads, keys], |random, [_, _, key, _]| {
                    side = if key % run == 0 { random.i64(range.clone()) } else { side };
                    side
                })
            });
        self.shape.span_heads = heads;
    }

    /// Bytes in runs of columns, some of which are all true, and some nearly all false.
    fn flags(&mut self, sizes: [u64; 4]) -> Tensor {
        let (run, salt) = (self.pick(&[1, 1, 40, 300]), self.random.u64(..));
        self.tensor(DType::BOOL, sizes, |random, [entry, head, _, column]| {
            let kind = Rng::with_seed(salt ^ (column / run * 8 + entry * 4 + head) as u64).u32(..6);
            match kind {
                0 | 1 => 0xff,
                2 => random.i64(..) * i64::from(random.bool()),
                3 => i64::from(random.u32(..300) == 0) << 7,
                _ => 0,
            }
        })
    }

    fn draw_keep(&mut self) {
        let MaskShape { batch, queries, keys, .. } = self.shape;
        self.shape.keep_keys = keys;
        if self.one_in(3) {
            self.mask.key_starts = self.up_to(keys);
            self.shape.keep_keys = self.random.u64(..=keys / 2);
        }
        let forms = self.pick(&[1, 1, 2, 2, 3]);
        for form in [1, 2].into_iter().filter(|form| forms & form != 0) {
            let sizes = [self.pick(&[1, batch]), self.heads(), self.pick(&[1, queries, queries])];
            let ([batch, heads, rows], shape) = (sizes, &mut self.shape);
            shape.keep_batch = shape.keep_batch.max(batch);
            shape.keep_heads = shape.keep_heads.max(heads);
            shape.keep_queries = shape.keep_queries.max(rows);
            let columns = if form == 1 { shape.keep_keys } else { shape.keep_keys.div_ceil(8) };
            let given = (self.flags([batch, heads, rows, columns]), heads);
            match form {
                1 => (self.mask.keep, self.mask.keep_heads) = given,
                _ => (self.mask.keep_bits, self.mask.keep_bits_heads) = given,
            }
        }
    }

    fn draw_blocks(&mut self) {
        const SIZES: [u64; 7] = [1, 3, 16, 32, 50, 128, (1 << 31) - 1];
        (self.shape.block_queries, self.shape.block_keys) = (self.pick(&SIZES), self.pick(&SIZES));
        (self.shape.block_batch, self.shape.block_heads) =
            (self.pick(&[1, self.shape.batch]), self.heads());
        let [rows, columns] = self.shape.blocks();
        self.mask.blocks =
            self.flags([self.shape.block_batch, self.shape.block_heads, rows, columns]);
    }

    fn draw_top_k(&mut self) {
        let MaskShape { batch, queries, keys, .. } = self.shape;
        let sizes = [self.pick(&[1, batch]), self.heads(), self.pick(&[1, 1, queries]), keys];
        let (dtype, infinity, sign) = self.pick(&[
            (DType::F32, 0x7f80_0000, 1 << 31),
            (DType::F16, 0x7c00, 1 << 15),
            (DType::BF16, 0x7f80, 1 << 15),
        ]);
        // Any numbers, close ones, a few, or only zeros.
        let (least, end) = self.pick(&[(0, infinity), (0x3c00, 0x3d00), (5, 8), (0, 1)]);
        self.mask.top_k_bias = self.tensor(dtype, sizes, |random, _| {
            let size = match random.u32(..40) {
                0 => random.i64(infinity - 1..infinity + 2),
                _ => random.i64(least..end),
            };
            size | if random.bool() { sign } else { 0 }
        });
        self.shape.top_k = self.pick(&[0, 1, 2, 9, 40, keys / 8, keys / 3, keys / 3, keys + 1]);
        (self.shape.top_k_heads, self.shape.top_k_queries) = (sizes[1], sizes[2]);
    }
}
