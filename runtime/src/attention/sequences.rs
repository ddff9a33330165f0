//! The checks on the parts of a mask that bound each entry: diagonals, lengths and packing.

use hashaccel_core::{Mask as Resolved, Result, ensure, error};

use super::scores::{Packed, Scores};
use super::{Offset, RawMask, RawOffset, RawTensor};

/// What a mask says of its diagonal.
#[derive(Clone, Copy, Debug)]
pub struct Diagonal {
    has_offset: bool,
    has_lengths: bool,
}

impl Diagonal {
    /// Refuses to choose an offset for `user` where the choice would matter.
    pub fn require(self, user: &str, &Scores { queries, keys, .. }: &Scores) -> Result<()> {
        ensure!(
            self.has_offset || (queries == keys && !self.has_lengths),
            InvalidArgument,
            "{user} over {queries} queries and {keys} keys{} needs an offset in the mask: top left, \
             bottom right or a number",
            if self.has_lengths { ", with lengths," } else { "" }
        );
        Ok(())
    }
}

impl RawMask<'_> {
    /// How the queries and the keys are packed.
    pub(super) fn packing(&self) -> Result<[Option<Packed>; 2]> {
        let packed = |name, starts: Option<(RawTensor<'_>, u64)>| {
            let Some((starts, longest)) = starts else { return Ok(None) };
            match starts.trimmed_shape(1) {
                &[length] if length > 0 => Ok(Some(Packed { batch: length - 1, longest })),
                shape => Err(error!(
                    InvalidArgument,
                    "{name} has shape {shape:?}; it must be [batch + 1]"
                )),
            }
        };
        Ok([packed("q_starts", self.q_starts)?, packed("kv_starts", self.kv_starts)?])
    }

    pub(super) fn diagonal(&self) -> Diagonal {
        let has_lengths = self.q_lengths.or(self.kv_lengths).is_some()
            || self.q_starts.or(self.kv_starts).is_some();
        Diagonal { has_offset: self.offset.is_some(), has_lengths }
    }

    /// The parts that are only numbers.
    pub(super) fn numbers(&self, scores: &Scores) -> Result<Resolved> {
        const WIDEST: u64 = (1 << 61) - 1;
        let (left, right) = (self.left, if self.causal { Some(0) } else { self.right });
        if left.or(right).is_some() {
            self.diagonal().require("a causal mask or a window", scores)?;
        }
        let mut mask: Resolved = bytemuck::Zeroable::zeroed();
        // No offset that means anything can bring a wider side within reach, so that side is open.
        if let Some(left) = left.filter(|&left| left <= WIDEST) {
            (mask.left, mask.flags) = (left, mask.flags | Resolved::LEFT);
        }
        if let Some(right) = right.filter(|&right| right <= WIDEST) {
            (mask.right, mask.flags) = (right, mask.flags | Resolved::RIGHT);
        }
        match self.offset {
            Some(RawOffset::Shared(Offset::BottomRight)) => mask.flags |= Resolved::BOTTOM_RIGHT,
            Some(RawOffset::Shared(Offset::Keys(offset))) => mask.offset = offset,
            _ => {}
        }
        (mask.q_rows, mask.kv_rows) = (scores.q_rows.unwrap_or(0), scores.kv_rows.unwrap_or(0));
        Ok(mask)
    }

    /// Refuses the values in host memory that the device would report as faults.
    pub(super) fn check_host_values(&self, scores: &Scores) -> Result<()> {
        check_range("q_lengths", self.q_lengths, scores.queries)?;
        check_range("kv_lengths", self.kv_lengths, scores.keys)?;
        check_range("key_starts", self.key_starts, scores.keys)?;
        check_starts("q", self.q_starts.zip(scores.q_rows), self.q_lengths)?;
        check_starts("kv", self.kv_starts.zip(scores.kv_rows), self.kv_lengths)
    }
}

fn check_range(name: &str, values: Option<RawTensor<'_>>, most: u64) -> Result<()> {
    let mut values = values.iter().flat_map(RawTensor::host_integers).enumerate();
    match values.find(|(_, value)| !(0..=most as i64).contains(value)) {
        None => Ok(()),
        Some((at, value)) => {
            Err(error!(InvalidArgument, "{name}[{at}] is {value}; it must be 0 to {most}"))
        }
    }
}

fn check_starts(
    side: &str,
    packed: Option<((RawTensor<'_>, u64), u64)>,
    lengths: Option<RawTensor<'_>>,
) -> Result<()> {
    let Some(((starts, longest), rows)) = packed else { return Ok(()) };
    check_range(&format!("{side}_starts"), Some(starts), rows)?;
    let mut host_lengths = lengths.iter().flat_map(RawTensor::host_integers);
    let mut length = None;
    let sequences = starts.host_integers().zip(starts.host_integers().skip(1));
    for (entry, (start, end)) in sequences.enumerate() {
        // One length serves every entry, and a given length leaves the span free to be longer.
        length = host_lengths.next().or(length);
        let most = if lengths.is_some() { rows } else { longest } as i64;
        ensure!(
            (0..=most).contains(&(end - start)),
            InvalidArgument,
            "{side}_starts[{}] is {end}, after {start}; a sequence must have 0 to {most} positions",
            entry + 1
        );
        if let Some(length) = length.filter(|&length| length > end - start) {
            return Err(error!(
                InvalidArgument,
                "{side}_lengths[{entry}] is {length}; it must be 0 to {}, which {side}_starts gives it",
                end - start
            ));
        }
    }
    Ok(())
}
