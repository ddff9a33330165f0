//! One thread's current tile of keys: where they lie, and bringing them into its buffers.

use std::ops::Range;

use hashaccel_core::Address;
use hashaccel_core::op::fault;

use super::call::Call;
use super::kernels::{BLOCK, Scoring, Strip, TILE_KEYS};
use super::panel::Panel;
use super::prefetch::Prefetch;
use super::scratch::Buffers;
use super::walk::Keys;

/// NaN as an operand of any format.
const NAN: f32 = f32::from_bits(0x7fc0_7fc0);

/// The keys that the panels of one KV head of one entry are at.
///
/// # Safety
/// Its methods require that the call keeps its rules, and that its tensors lie in host memory.
pub struct Tile<'a> {
    pub call: &'a Call<'a>,
    pub entry: usize,
    pub kv_head: usize,
    pub buffers: &'a mut Buffers,
    pub keys: Keys<'a>,
    /// A bit for each block that is in `buffers`.
    pub loaded: u32,
    /// The row of the dense bias that `buffers` holds in every lane, if any.
    pub shared_bias: Option<Address>,
    /// The rows of K and of V of the tile after this one.
    pub next: [Prefetch; 2],
    /// Where each key's rows of K and of V start.
    starts: [[Address; TILE_KEYS]; 2],
    /// A bit for each key that has such rows.
    present: u128,
    /// Whether the current panel needs `buffers.kept`.
    masked: bool,
}

impl<'a> Tile<'a> {
    pub fn new(call: &'a Call<'a>, entry: usize, kv_head: usize, buffers: &'a mut Buffers) -> Self {
        Self {
            call,
            entry,
            kv_head,
            buffers,
            keys: Keys::NONE,
            loaded: 0,
            shared_bias: None,
            next: [Prefetch::IDLE; 2],
            starts: [[0; _]; 2],
            present: 0,
            masked: false,
        }
    }

    /// Moves on to `keys`, and spreads the fetching of K and of V for `next` over so many steps.
    pub unsafe fn enter(&mut self, keys: Keys<'a>, next: Keys<'a>, steps: [usize; 2]) {
        let (call, place) = (self.call, (self.entry, self.kv_head));
        (self.keys, self.loaded, self.shared_bias) = (keys, 0, None);
        // SAFETY: the caller's promise.
        unsafe {
            self.present = locate(call, place, keys, self.starts.each_mut());
            locate(call, place, next, self.next.each_mut().map(|next| &mut next.starts));
        }
        for ((strip, prefetch), steps) in self.strips().into_iter().zip(&mut self.next).zip(steps) {
            prefetch.begin(strip, next.len(), steps);
        }
    }

    /// A row of K, and one of V.
    fn strips(&self) -> [Strip; 2] {
        let op = self.call.op;
        [Strip::new(&op.k, op.head_size as usize), Strip::new(&op.v, op.value_size as usize)]
    }

    /// Readies the mask and the bias for a panel, and loads the blocks in which it keeps a pair.
    /// Returns a bit for each of those.
    pub unsafe fn meet(&mut self, panel: &Panel, full: bool) -> u32 {
        let all = self.keys.all();
        // A last block that is cut short is masked like any other.
        self.masked = !full || self.present != all || !self.keys.len().is_multiple_of(BLOCK);
        let mut kept = all;
        if self.masked {
            kept = panel.kept(self.call, (self.keys, full), self.present, &mut self.buffers.kept);
            if kept & !self.present != 0 {
                // SAFETY: only a page can be absent, and a call with pages has a word for faults.
                unsafe { crate::raise(self.call.op.faults, fault::PAGE) };
            }
        }
        let blocks = (kept & self.present).to_le_bytes().into_iter().enumerate();
        let blocks = blocks.fold(0, |all, (block, keys)| all | u32::from(keys != 0) << block);
        // SAFETY: the caller's promise, and each of these blocks has a key that is present.
        unsafe {
            runs(blocks & !self.loaded).for_each(|run| self.load(run));
            if blocks != 0 {
                self.load_bias(panel);
            }
        }
        self.loaded |= blocks;
        blocks
    }

    /// Brings whole blocks of keys and values into the buffers.
    unsafe fn load(&mut self, run: Range<usize>) {
        let (kernels, [key_strip, value_strip]) = (self.call.kernels, self.strips());
        for first in run.step_by(BLOCK) {
            let (block, present) = (first..first + BLOCK, (self.present >> first) as u8);
            let [key_starts, value_starts] =
                self.starts.each_mut().map(|starts| &mut starts[block.clone()]);
            if present != u8::MAX {
                // Keys that are not there are masked, so any other can stand in for them.
                let other = present.trailing_zeros() as usize;
                for key in (0..BLOCK).filter(|key| present >> key & 1 == 0) {
                    (key_starts[key], value_starts[key]) = (key_starts[other], value_starts[other]);
                }
            }
            let keys = &mut self.buffers.keys[block.clone()];
            let (values, size) = (&mut self.buffers.values[block], value_strip.length);
            // SAFETY: the caller's promise.
            unsafe {
                (kernels.read_operands)(key_strip, key_starts, keys);
                if !(kernels.read)(value_strip, value_starts, values) {
                    // A weight of zero does not cancel a value that is not finite. So the fault moves
                    // to the key, whose score is dropped by selection, and spoils only the rows that
                    // keep it.
                    for (key, value) in keys.iter_mut().zip(&mut *values) {
                        if !value[..size].iter().all(|x| x.is_finite()) {
                            value[..size].fill(0.0);
                            key[0] = NAN;
                        }
                    }
                }
                (kernels.pack_values)(values, size);
            }
        }
    }

    /// What turns the products of a run into scores, for the panel last met.
    pub fn scoring(&self, panel: &Panel, run: Range<usize>) -> Scoring<'_> {
        let op = self.call.op;
        let biased = op.bias.dense.is_present() || op.bias.alibi_slopes.is_present();
        Scoring {
            lanes: panel.live,
            scale: op.scale,
            softcap: (op.softcap != 0.0).then_some(op.softcap),
            bias: biased.then_some(&self.buffers.bias[run.clone()]),
            kept: self.masked.then_some(&self.buffers.kept),
            first: run.start,
        }
    }
}

/// The runs of keys that the bits of `blocks` stand for.
pub fn runs(mut blocks: u32) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let first = (blocks != 0).then(|| blocks.trailing_zeros() as usize)?;
        let end = first + (blocks >> first).trailing_ones() as usize;
        blocks &= u32::MAX << end;
        Some(first * BLOCK..end * BLOCK)
    })
}

/// Finds each key's rows of K and of V, and returns a bit for each key whose page is in range.
///
/// # Safety
/// The keys lie within the entry's length, and the page table in host memory.
unsafe fn locate(
    call: &Call<'_>,
    (entry, kv_head): (usize, usize),
    keys: Keys<'_>,
    starts: [&mut [Address; TILE_KEYS]; 2],
) -> u128 {
    let (op, [key_starts, value_starts]) = (call.op, starts);
    let origins = |batch, first| [&op.k, &op.v].map(|it| it.at([batch, kv_head, first, 0]));
    let strides = [&op.k, &op.v].map(|it| it.strides[2] * it.dtype.bytes() as i64);
    // Without pages, the whole sequence is one.
    let (mut page, mut rows) = match op.page_table.is_present() {
        true => (0..0, None),
        false => (0..usize::MAX, Some(origins(entry, call.bounds(entry).kv_start as usize))),
    };
    let mut absent = 0;
    keys.each(|place, key| {
        if !page.contains(&key) {
            let (size, index) = (op.page_size as usize, key / op.page_size as usize);
            // SAFETY: the caller's promise.
            let number = unsafe { op.page_table.integer([entry, index, 0, 0]) };
            page = index * size..(index + 1) * size;
            rows = (0..op.pages as i64).contains(&number).then(|| origins(number as usize, 0));
        }
        let within = (key - page.start) as i64;
        [key_starts[place], value_starts[place]] = match rows {
            Some(rows) => [0, 1].map(|side| rows[side].wrapping_add_signed(within * strides[side])),
            None => {
                absent |= 1 << place;
                [0; 2]
            }
        };
    });
    keys.all() & !absent
}
