//! Bringing a panel's bias for a tile into the buffers: a row for each key, and a word for each lane.

use hashaccel_core::Address;

use super::kernels::{Alibi, BLOCK, Features, Lanes, PANEL, Read, Strip, TILE_KEYS};
use super::panel::Panel;
use super::tile::Tile;
use super::walk::Keys;

impl Tile<'_> {
    /// Loads the sum of the dense bias and ALiBi, if there is either.
    pub(super) unsafe fn load_bias(&mut self, panel: &Panel) {
        let bias = &self.call.op.bias;
        // SAFETY: the caller's promise.
        unsafe {
            if bias.dense.is_present() {
                self.load_dense(panel);
            }
            if bias.alibi_slopes.is_present() {
                self.add_alibi(panel);
            }
        }
    }

    unsafe fn load_dense(&mut self, panel: &Panel) {
        let (op, kernels, keys) = (self.call.op, self.call.kernels, self.keys);
        let starts = &panel.starts_in(self.call, &op.bias.dense, op.bias.heads)[..panel.live];
        let strip = Strip::new(&op.bias.dense, keys.len());
        let (rows, columns) = (&mut self.buffers.staging, &mut self.buffers.bias);

        let shared = starts.iter().all(|&start| start == starts[0]).then_some(starts[0]);
        if shared.is_some() && shared == self.shared_bias {
            return;
        }
        self.shared_bias = shared;
        if let Some(start) = shared {
            // SAFETY: the caller's promise, for a live lane and keys within the length.
            unsafe { read(kernels.read, strip, start, keys, &mut rows[0]) };
            let columns = columns.iter_mut().zip(&rows[0][..keys.len()]);
            return columns.for_each(|(column, &bias)| *column = [bias; PANEL]);
        }
        for (lane, &start) in starts.iter().enumerate() {
            match panel.twin(starts, lane) {
                Some(other) => {
                    let (before, rest) = rows.split_at_mut(lane);
                    rest[0][..keys.len()].copy_from_slice(&before[other][..keys.len()]);
                }
                // SAFETY: as above.
                None => unsafe { read(kernels.read, strip, start, keys, &mut rows[lane]) },
            }
        }
        let [lanes, keys] = [panel.live, keys.len()].map(|n| n.next_multiple_of(kernels.lanes));
        // SAFETY: the kernels were chosen for this processor.
        unsafe { (kernels.to_lanes)(&rows[..lanes], &mut columns[..keys]) };
    }

    unsafe fn add_alibi(&mut self, panel: &Panel) {
        let (bias, offset) = (&self.call.op.bias, self.call.bounds(panel.entry).offset);
        // Places count from the point of the tile that is nearest the diagonals. So they are exact
        // where the distances are small, and elsewhere nothing cancels.
        let span = self.keys.span();
        let origin = (panel.queries().start as i64 + offset).clamp(span.start as _, span.end as _);
        let diagonals: Lanes =
            panel.each(|[_, _, query, _]| (query as i64 + offset - origin) as f32);
        // SAFETY: the caller's promise.
        let slopes: Lanes = panel.each(|[entry, head, ..]| unsafe {
            *(bias.alibi_slopes.at([entry, head, 0, 0]) as *const f32)
        });
        let mut places = [0.0; TILE_KEYS];
        self.keys.each(|place, key| places[place] = (key as i64 - origin) as f32);
        let alibi = Alibi {
            lanes: panel.live,
            slopes: &slopes,
            diagonals: &diagonals,
            keys: &places[..self.keys.len().next_multiple_of(BLOCK)],
            adds: bias.dense.is_present(),
        };
        self.shared_bias = None;
        // SAFETY: the kernels were chosen for this processor.
        unsafe { (self.call.kernels.penalize)(&alibi, &mut self.buffers.bias) };
    }
}

/// Reads the elements for `keys` of the row of the bias at `start`.
///
/// # Safety
/// Those elements are readable, and `strip` has their number.
unsafe fn read(read: Read, strip: Strip, start: Address, keys: Keys<'_>, row: &mut Features) {
    let step = strip.stride as i64 * strip.dtype.bytes() as i64;
    let at = |key: usize| start.wrapping_add_signed(key as i64 * step);
    // SAFETY: the caller's promise.
    unsafe {
        match keys {
            Keys::Run { first, .. } => _ = read(strip, &[at(first)], std::slice::from_mut(row)),
            _ if strip.dtype.bytes() == 4 => {
                keys.each(|place, key| row[place] = *(at(key) as *const f32));
            }
            _ => {
                let mut halves = [0; TILE_KEYS];
                keys.each(|place, key| halves[place] = *(at(key) as *const u16));
                let strip = Strip { stride: 1, ..strip };
                read(strip, &[halves.as_ptr() as Address], std::slice::from_mut(row));
            }
        }
    }
}
