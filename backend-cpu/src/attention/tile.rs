//! One thread's current tile of keys: where they lie, and bringing them into its buffers.

use std::ops::Range;

use hashaccel_core::Address;
use hashaccel_core::op::fault;

use super::call::Call;
use super::kernels::{BLOCK, Features, Scoring, Strip, TILE_KEYS};
use super::panel::Panel;
use super::prefetch::Prefetch;
use super::scratch::{Buffers, as_strips};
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
    /// Whether `buffers` has yet to get the bias of the panel last met.
    bias_is_due: bool,
    /// The rows of K and of V of the tile after this one. The first also fetches the bias.
    pub next: [Prefetch; 2],
    /// Where each key's rows of K and of V start, for whole blocks that have a key that is present.
    pub starts: [[Address; TILE_KEYS]; 2],
    /// A bit for each key that has such rows.
    present: u128,
    /// The same for the next tile, once there has been one.
    next_present: Option<u128>,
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
            bias_is_due: false,
            next: [Prefetch::IDLE; 2],
            starts: [[0; _]; 2],
            present: 0,
            next_present: None,
            masked: false,
        }
    }

    /// Moves on to `keys`, which were the last `next`, if any. Spreads the fetching of K and of V for
    /// this `next` over so many steps.
    pub unsafe fn enter(&mut self, keys: Keys<'a>, next: Keys<'a>, steps: [usize; 2]) {
        (self.keys, self.loaded, self.shared_bias) = (keys, 0, None);
        // SAFETY: the caller's promise.
        unsafe {
            self.present = self.next_present.unwrap_or_else(|| self.locate(keys));
            self.starts = self.next.each_ref().map(|next| next.by_key.starts);
            self.next_present = Some(self.locate(next));
        }
        for ((strip, prefetch), steps) in self.strips().into_iter().zip(&mut self.next).zip(steps) {
            prefetch.by_key.begin(strip, next.len(), steps);
        }
    }

    /// Puts the starts of these keys' rows into `next`. Returns a bit for each whose page is in range.
    unsafe fn locate(&mut self, keys: Keys<'_>) -> u128 {
        let (op, entry) = (self.call.op, self.entry);
        let [of_keys, of_values] = self.next.each_mut().map(|next| &mut next.by_key);
        let origins =
            |batch, first| [&op.k, &op.v].map(|it| it.at([batch, self.kv_head, first, 0]));
        let strides = [&op.k, &op.v].map(|it| it.strides[2] * it.dtype.bytes() as i64);
        // Without pages, the whole sequence is one.
        let mut page = if op.page_table.is_present() { 0..0 } else { 0..usize::MAX };
        let mut rows = origins(entry, self.call.bounds(entry).kv_start as usize);
        let (mut in_range, mut absent) = (true, 0);
        keys.each(|place, key| {
            if !page.contains(&key) {
                let (size, index) = (op.page_size as usize, key / op.page_size as usize);
                // SAFETY: the caller's promise, and the key lies within the length.
                let number = unsafe { op.page_table.integer([entry, index, 0, 0]) };
                (page, in_range) = (index * size..(index + 1) * size, (number as u64) < op.pages);
                rows = origins(if in_range { number as usize } else { 0 }, 0);
            }
            let within = (key - page.start) as i64;
            [of_keys.starts[place], of_values.starts[place]] =
                [0, 1].map(|side| rows[side].wrapping_add_signed(within * strides[side]));
            if !in_range {
                absent |= 1 << place;
            }
        });
        // Keys that are not there are masked, so any other of their block can stand in for them.
        let present = keys.all() & !absent;
        for (block, bits) in present.to_le_bytes().into_iter().enumerate() {
            if bits == 0 || bits == u8::MAX {
                continue;
            }
            for key in (0..BLOCK).filter(|key| bits >> key & 1 == 0) {
                for starts in [&mut of_keys.starts, &mut of_values.starts] {
                    starts[block * BLOCK + key] =
                        starts[block * BLOCK + bits.trailing_zeros() as usize];
                }
            }
        }
        present
    }

    /// A row of K, and one of V.
    pub fn strips(&self) -> [Strip; 2] {
        let op = self.call.op;
        [Strip::new(&op.k, op.head_size as usize), Strip::new(&op.v, op.value_size as usize)]
    }

    /// Readies the mask for a panel. Returns a bit for each block in which it keeps a pair.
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
        self.bias_is_due = true;
        let bias = &self.call.op.bias;
        if blocks != 0 && bias.dense.is_present() {
            self.next[0].by_lane.begin_bias(self.call, panel, (&bias.dense, bias.heads), self.keys);
        }
        blocks
    }

    /// Brings whole blocks, in which a panel keeps a pair, into the buffers, unless they are there.
    /// Returns a bit for each that was not.
    pub unsafe fn load(&mut self, blocks: u32) -> u32 {
        let (fresh, strips) = (self.mark_loaded(blocks), self.strips());
        let Buffers { keys, values, .. } = self.buffers;
        for run in runs(fresh) {
            let starts = self.starts.each_ref().map(|starts| &starts[run.clone()]);
            // SAFETY: the caller's promise.
            unsafe { read(self.call, strips, starts, [&mut keys[run.clone()], &mut values[run]]) };
        }
        fresh
    }

    /// The same, with the values in [strips](as_strips). A tile is loaded in only one way.
    pub unsafe fn load_in_strips(&mut self, blocks: u32) {
        let (fresh, strips) = (self.mark_loaded(blocks), self.strips());
        let Buffers { keys, values, staging, .. } = self.buffers;
        let rows = &mut staging.as_chunks_mut().0[0];
        for block in (0..TILE_KEYS / BLOCK).filter(|block| fresh >> block & 1 != 0) {
            let run = block * BLOCK..(block + 1) * BLOCK;
            let starts = self.starts.each_ref().map(|starts| &starts[run.clone()]);
            // SAFETY: the caller's promise.
            unsafe {
                read(self.call, strips, starts, [&mut keys[run], rows]);
                (self.call.kernels.to_strips)(rows, (block, strips[1].length), as_strips(values));
            }
        }
    }

    fn mark_loaded(&mut self, blocks: u32) -> u32 {
        let fresh = blocks & !self.loaded;
        self.loaded |= blocks;
        fresh
    }

    /// What turns the products of a run into scores, for the panel last met.
    pub unsafe fn scoring(&mut self, panel: &Panel, run: Range<usize>) -> Scoring<'_> {
        // The bias is loaded only now, since making the products has fetched it.
        if std::mem::take(&mut self.bias_is_due) {
            // SAFETY: the caller's promise.
            unsafe { self.load_bias(panel) };
        }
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

/// Reads some keys' rows of K and of V.
unsafe fn read(
    call: &Call<'_>,
    strips: [Strip; 2],
    starts: [&[Address]; 2],
    [keys, values]: [&mut [Features]; 2],
) {
    let size = strips[1].length;
    // SAFETY: the caller's promise that those lie in host memory.
    let is_finite = unsafe {
        (call.kernels.read_operands)(strips[0], starts[0], keys);
        (call.kernels.read)(strips[1], starts[1], values)
    };
    // A weight of zero does not cancel a value that is not finite. So the fault moves to the key, whose
    // score is dropped by selection, and spoils only the rows that keep it.
    for (key, value) in keys.iter_mut().zip(values).filter(|_| !is_finite) {
        if !value[..size].iter().all(|x| x.is_finite()) {
            value[..size].fill(0.0);
            key[0] = NAN;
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
