//! The pairs that a mask keeps, taken one at a time from its documentation.

use hashaccel_core::op::fault;
use hashaccel_core::{DType, Mask, MaskShape, Tensor};

use crate::drawn::Drawn;

/// One batch entry of a mask.
pub struct Entry<'a> {
    shape: &'a MaskShape,
    mask: Mask,
    entry: usize,
    pub starts: [i64; 2],
    pub lengths: [usize; 2],
    pub offset: i64,
    key_start: usize,
    pub faults: u32,
}

/// An element of a drawn mask's tensor, or `None` if that is absent. Floats come as their bits.
fn read(tensor: &Tensor, index: [usize; 4]) -> Option<i64> {
    // SAFETY: every caller's index lies within the drawn tensor.
    tensor.is_present().then(|| unsafe {
        match tensor.dtype.bytes() {
            1 => (*(tensor.at(index) as *const u8)).into(),
            2 => (*(tensor.at(index) as *const u16)).into(),
            4 => (*(tensor.at(index) as *const i32)).into(),
            _ => *(tensor.at(index) as *const i64),
        }
    })
}

fn number(dtype: DType, bits: i64) -> f32 {
    match dtype {
        DType::F32 => f32::from_bits(bits as u32),
        DType::BF16 => half::bf16::from_bits(bits as u16).to_f32(),
        _ => half::f16::from_bits(bits as u16).to_f32(),
    }
}

impl<'a> Entry<'a> {
    pub fn new(drawn: &'a Drawn, entry: usize) -> Self {
        let (shape, mask, mut faults) = (&drawn.shape, drawn.mask(), 0);
        let own = |tensor: &Tensor| read(tensor, [entry, 0, 0, 0]);
        let [(q_start, queries), (kv_start, mut keys)] = [
            (
                mask.q_lengths,
                mask.q_starts,
                mask.q_rows,
                shape.queries,
                fault::Q_LENGTH,
                fault::Q_START,
            ),
            (
                mask.kv_lengths,
                mask.kv_starts,
                mask.kv_rows,
                shape.keys,
                fault::KV_LENGTH,
                fault::KV_START,
            ),
        ]
        .map(|(lengths, starts, rows, most, length_fault, start_fault)| {
            let (start, most) = (own(&starts).unwrap_or(0), most as i64);
            let end = read(&starts, [entry + 1, 0, 0, 0]).unwrap_or(most);
            let length = own(&lengths).unwrap_or(end - start);
            let is_outside = starts.is_present() && (start < 0 || end < start || end > rows as i64);
            if is_outside || (!lengths.is_present() && length > most) {
                faults |= start_fault;
                (0, 0)
            } else if length < 0 || length > most || start + length > end {
                faults |= length_fault;
                (start, 0)
            } else {
                (start, length)
            }
        });
        let key_start = own(&mask.key_starts).unwrap_or(0);
        if key_start < 0 || key_start > shape.keys as i64 {
            (keys, faults) = (0, faults | fault::KEY_START);
        }
        let offset = match mask.flags & Mask::BOTTOM_RIGHT {
            0 => own(&mask.offsets).unwrap_or(mask.offset),
            _ => keys - queries,
        };
        let (starts, lengths) = ([q_start, kv_start], [queries as usize, keys as usize]);
        Self { shape, mask, entry, starts, lengths, offset, key_start: key_start as usize, faults }
    }

    /// For each key within the length, whether a query keeps it.
    pub fn row(&self, head: usize, i: usize) -> Vec<bool> {
        let mut kept: Vec<_> = (0..self.lengths[1]).map(|j| self.others_keep(head, i, j)).collect();
        let bias = &self.mask.top_k_bias;
        if bias.is_present() {
            let head = self.own(head, self.shape.top_k_heads);
            let mut ranked: Vec<_> = (0..kept.len())
                .filter(|&j| kept[j])
                .map(|j| (number(bias.dtype, read(bias, [self.entry, head, i, j]).unwrap()), j))
                .filter(|&(bias, _)| bias > f32::NEG_INFINITY)
                .collect();
            ranked.sort_by(|a, b| b.partial_cmp(a).unwrap());
            kept.fill(false);
            ranked.iter().take(self.shape.top_k as usize).for_each(|&(_, j)| kept[j] = true);
        }
        kept
    }

    fn own(&self, head: usize, heads: u64) -> usize {
        head * heads as usize / self.shape.heads as usize
    }

    fn others_keep(&self, head: usize, i: usize, j: usize) -> bool {
        let Self { shape, mask, entry, .. } = self;
        let of = |tensor, heads, a, b| read(tensor, [*entry, self.own(head, heads), a, b]);
        let (query, past_diagonal) = (i as i64, j as i64 - i as i64 - self.offset);
        let ids = read(&mask.q_segments, [*entry, i, 0, 0])
            .zip(read(&mask.kv_segments, [*entry, j, 0, 0]));
        let dense_keeps = |column: usize| {
            column < shape.keep_keys as usize
                && of(&mask.keep, mask.keep_heads, i, column) != Some(0)
                && of(&mask.keep_bits, mask.keep_bits_heads, i, column / 8)
                    .is_none_or(|byte| byte >> (column % 8) & 1 == 1)
        };
        let [row, column] = [(i, shape.block_queries), (j, shape.block_keys)]
            .map(|(at, size)| at / size.max(1) as usize);
        (mask.flags & Mask::LEFT == 0 || -past_diagonal <= mask.left as i64)
            && (mask.flags & Mask::RIGHT == 0 || past_diagonal <= mask.right as i64)
            && ids.is_none_or(|(q, kv)| q == kv && q >= 0)
            && of(&mask.span_starts, shape.span_heads, j, 0).is_none_or(|start| start <= query)
            && of(&mask.span_ends, shape.span_heads, j, 0).is_none_or(|end| query < end)
            && (shape.keep_heads == 0 || j.checked_sub(self.key_start).is_none_or(dense_keeps))
            && of(&mask.blocks, shape.block_heads, row, column) != Some(0)
    }
}
