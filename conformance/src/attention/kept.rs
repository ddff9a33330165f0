//! The pairs that a mask keeps, by the definition.

use std::ops::Range;

use hashaccel::Offset;

use super::{Dense, Diagonal, Packing, Problem};

impl Problem {
    /// The positions of an entry's queries, and those of its keys. They start at 0 unless they are
    /// packed, and are none if a length or a start is out of range.
    pub fn sequences(&self, entry: usize) -> [Range<usize>; 2] {
        let (mask, sizes) = (&self.mask, self.sizes);
        let queries = sequence(&mask.packed_queries, &mask.q_lengths, sizes.queries, entry);
        let keys = sequence(&mask.packed_keys, &mask.kv_lengths, sizes.keys, entry);
        let has_keys = self.key_start(entry) <= sizes.keys;
        [queries, keys.filter(|_| has_keys)].map(Option::unwrap_or_default)
    }

    /// The query and KV lengths of a batch entry.
    pub fn lengths(&self, entry: usize) -> (usize, usize) {
        self.sequences(entry).map(|positions| positions.len()).into()
    }

    /// Where an entry's diagonal lies.
    pub fn offset(&self, entry: usize) -> i128 {
        let (queries, keys) = self.lengths(entry);
        match &self.mask.offset {
            Some(Diagonal::Shared(Offset::BottomRight)) => keys as i128 - queries as i128,
            Some(Diagonal::Shared(Offset::Keys(offset))) => *offset as i128,
            Some(Diagonal::PerEntry(offsets)) => offsets.at([0, 0, 0, entry]) as i128,
            _ => 0,
        }
    }

    /// The keys that the mask keeps for a query, in order.
    pub fn kept(&self, [entry, head, i]: [usize; 3]) -> Vec<usize> {
        let (mask, (queries, keys)) = (&self.mask, self.lengths(entry));
        let (diagonal, key_start) = (i as i128 + self.offset(entry), self.key_start(entry));
        let at = |dense: &Dense, row, column| self.broadcast(dense, [entry, head, row, column]);
        let columns = match (&mask.key_starts, &mask.keep, &mask.keep_bits) {
            (Some(_), Some(keep), _) => keep.shape[3],
            (Some(_), None, Some(bits)) => 8 * bits.shape[3],
            _ => keys,
        };
        let is_flagged = |column: usize| {
            let bit = |bits| at(bits, i, column / 8) as u8 >> (column % 8) & 1 == 1;
            column < columns
                && mask.keep.as_ref().is_none_or(|keep| at(keep, i, column) != 0.0)
                && mask.keep_bits.as_ref().is_none_or(bit)
        };
        let keeps = |&j: &usize| {
            let past_diagonal = j as i128 - diagonal;
            let same_segment = |(q_ids, kv_ids): &(Dense, Dense)| {
                let id = q_ids.at([0, 0, entry, i]);
                id >= 0.0 && id == kv_ids.at([0, 0, entry, j])
            };
            let in_span =
                |(starts, ends): &(_, _)| (at(starts, 0, j)..at(ends, 0, j)).contains(&(i as f64));
            let in_block =
                |(blocks, size): &(_, [_; 2])| at(blocks, i / size[0], j / size[1]) != 0.0;
            (!mask.causal || past_diagonal <= 0)
                && mask.left.is_none_or(|left| past_diagonal >= -(left as i128))
                && mask.right.is_none_or(|right| past_diagonal <= right as i128)
                && mask.segments.as_ref().is_none_or(same_segment)
                && mask.spans.as_ref().is_none_or(in_span)
                && j.checked_sub(key_start).is_none_or(is_flagged)
                && mask.blocks.as_ref().is_none_or(in_block)
        };
        let mut kept: Vec<usize> = (0..if i < queries { keys } else { 0 }).filter(keeps).collect();

        if let Some((k, bias)) = mask.top_k.zip(mask.top_k_bias.as_ref().or(self.bias.as_ref())) {
            // Adding zero turns -0 into +0.
            let ranked = kept.iter().map(|&j| (at(bias, i, j) + 0.0, j));
            let mut ranked: Vec<_> = ranked.filter(|&(rank, _)| rank > f64::NEG_INFINITY).collect();
            if k < ranked.len() {
                ranked.select_nth_unstable_by(k, |a, b| b.0.total_cmp(&a.0).then(b.1.cmp(&a.1)));
            }
            kept = ranked.into_iter().take(k).map(|(_, j)| j).collect();
            kept.sort_unstable();
        }
        kept
    }

    /// One that is negative counts as too large.
    fn key_start(&self, entry: usize) -> usize {
        let start = self.mask.key_starts.as_ref().map_or(0.0, |starts| starts.at([0, 0, 0, entry]));
        if start < 0.0 { usize::MAX } else { start as usize }
    }
}

fn sequence(
    packing: &Option<Packing>,
    lengths: &Option<Dense>,
    most: usize,
    entry: usize,
) -> Option<Range<usize>> {
    let (start, end, rows) = match packing {
        Some(Packing { starts, rows }) => (starts.values[entry], starts.values[entry + 1], *rows),
        None => (0.0, most as f64, most),
    };
    let length = lengths.as_ref().map_or(end - start, |lengths| lengths.at([0, 0, 0, entry]));
    let is_valid = start >= 0.0
        && end <= rows as f64
        && (0.0..=(end - start).min(most as f64)).contains(&length);
    is_valid.then_some(start as usize..(start + length) as usize)
}
