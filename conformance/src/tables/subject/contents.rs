//! The calls that read a whole table.

use hashaccel::TableStatistics;
use hashaccel::raw::RawExport;

use super::Subject;
use crate::guarded::{Guarded, word};
use crate::tables::arrays::{Arrays, raw, same_data, same_flags};
use crate::{Outcome, inspected, require, same_rows};

impl Subject {
    /// Exports, and checks every output.
    pub fn export(&mut self) -> Outcome {
        let (key_bytes, value_bytes) = (self.shape.key_bytes, self.shape.value_bytes);
        let (items, is_index) = (self.model.items(), self.shape.is_index());
        let ids = items.iter().map(|item| word(item.1) as usize + 1);
        let rows = if is_index { ids.max().unwrap_or(0) } else { items.len() };

        let varied = self.random.u8(..4) == 0;
        let mut call = Arrays::new(&self.stream, &mut self.random, varied);
        let (keys, values) =
            (call.data_output(rows, key_bytes)?, call.data_output(rows, value_bytes)?);
        let live = if is_index { call.output(rows, 1)? } else { None };
        let mut counted = rows as u64;
        let outputs = |rows| {
            counted = rows;
            Ok(RawExport { keys: raw(&keys), values: raw(&values), live: raw(&live) })
        };
        // SAFETY: guarded arrays may be written.
        let result = unsafe { self.table.export(None, outputs) };
        same_rows("the rows of an export", &[counted], &[rows as u64])?;
        result?;

        if is_index {
            let (mut want, mut want_live) = (vec![0; rows * key_bytes], vec![false; rows]);
            for (key, id) in items {
                want[word(id) as usize * key_bytes..][..key_bytes].copy_from_slice(key);
                want_live[word(id) as usize] = true;
            }
            same_flags("live", &live, &want_live)?;
            return same_data("an id's key", &keys, key_bytes, &want);
        }
        // The order is unspecified, so both sides are sorted, with no bytes for an absent output.
        let read = |array: &Option<Guarded>| {
            array.as_ref().map_or(Ok(vec![]), |array| array.read("the export"))
        };
        let (keys, values) = (read(&keys)?, read(&values)?);
        let (key_bytes, value_bytes) = (keys.len() / rows.max(1), values.len() / rows.max(1));
        let item = |row| {
            (&keys[row * key_bytes..][..key_bytes], &values[row * value_bytes..][..value_bytes])
        };
        let mut got = Vec::from_iter((0..rows).map(item));
        let mut want =
            Vec::from_iter(items.iter().map(|item| (&item.0[..key_bytes], &item.1[..value_bytes])));
        got.sort_unstable();
        want.sort_unstable();
        same_rows("the sorted export", &got, &want)
    }

    /// The statistics, which agree with the model and with each other.
    pub fn statistics(&self) -> Outcome<TableStatistics> {
        let got = self.table.statistics(None)?;
        let entry = (self.shape.key_bytes + self.shape.value_bytes) as u64;
        let probes = if got.len == 0 { 0.0..=0.0 } else { 1.0..=got.max_probes as f64 };
        require!(
            (got.len, got.capacity) == (self.len(), self.capacity)
                && got.bytes >= got.capacity * entry
                && probes.contains(&got.mean_probes)
                && (got.len > 0 || got.max_probes == 0)
                && (0.0..f64::INFINITY).contains(&got.mean_miss_probes),
            "{} keys at a capacity of {} have {got:?}",
            self.len(),
            self.capacity
        );
        Ok(got)
    }

    /// Reads the table's bytes back, and finds exactly the model's entries with the scalar probe.
    pub fn check_bytes(&self) -> Outcome {
        let table = inspected(self.table.inspect())?;
        let count = table.check().map_err(crate::Stop::Failed)?;
        same_rows("the number of slots in use", &[count], &[self.len()])?;
        let payload_bytes = if self.shape.is_index() { 4 } else { self.shape.value_bytes };
        for (key, payload) in table.items() {
            let want = self.model.get(&key[..self.shape.key_bytes]);
            require!(
                want.is_some_and(|want| want[..payload_bytes] == payload[..payload_bytes]),
                "the key {key:02x?} is stored with {payload:02x?}, not {want:02x?}"
            );
        }
        require!(
            self.has_erased || table.marks_are_on_full_buckets(),
            "a bucket with an empty slot has a mark"
        );
        Ok(())
    }
}
