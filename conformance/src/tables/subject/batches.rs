//! The calls that take rows.

use hashaccel::raw::{RawErase, RawFind, RawInsert, RawKeys};
use hashaccel::{ErrorKind, OnDuplicate};
use hashbrown::HashMap;

use super::Subject;
use crate::guarded::Guarded;
use crate::tables::arrays::{Arrays, Keys, Mask, flags, raw, same_data, same_flags, same_numbers};
use crate::tables::model::float_bits;
use crate::tables::shape::spell;
use crate::{Outcome, require};

/// The rows of a call. Keys and values are numbers, which [`spell`] turns into bytes.
#[derive(Clone, Copy, Default)]
pub struct Rows<'a> {
    pub keys: &'a [u64],
    /// Random by default.
    pub values: Option<&'a [u64]>,
    pub mask: Option<&'a [bool]>,
    pub on_duplicate: OnDuplicate,
    /// Leaves out a random few of the outputs, and may give the keys as columns.
    pub varied: bool,
}

impl<'a> Rows<'a> {
    pub fn new(keys: &'a [u64]) -> Self {
        Self { keys, ..Self::default() }
    }

    pub fn on_duplicate(self, on_duplicate: OnDuplicate) -> Self {
        Self { on_duplicate, ..self }
    }

    fn keeps(&self, row: usize) -> bool {
        self.mask.is_none_or(|mask| mask[row])
    }
}

impl Subject {
    /// Inserts, checks every output, and returns which rows were refused.
    pub fn insert(&mut self, rows: Rows<'_>) -> Outcome<Vec<bool>> {
        let (shape, count, rule) = (self.shape, rows.keys.len(), rows.on_duplicate);
        let packed = shape.keys(rows.keys);
        let keys: Vec<&[u8]> = packed.chunks(shape.key_bytes).collect();
        let (mut call, key_arrays, mask) = self.start(&packed, rows)?;
        let is_any = rule == OnDuplicate::Any && !shape.is_index();
        let can_win = matches!(rule, OnDuplicate::Min | OnDuplicate::Max);
        let new = call.output(count, 1)?;
        let refused = if self.table.is_fixed() {
            Some(call.needed(count, 1)?)
        } else {
            call.output(count, 1)?
        };
        let won = if can_win { call.output(count, 1)? } else { None };
        let ids = if shape.is_index() { call.output(count, call.id_bytes)? } else { None };

        // With no report of which row was stored, all rows must bring the same value.
        let values = self.values(rows, is_any && new.is_none());
        let value = |row: usize| &values[row * shape.value_bytes..][..shape.value_bytes];
        let has_values = shape.is_map() && rule != OnDuplicate::Count;
        let value_array = has_values.then(|| call.data(&values, shape.value_bytes)).transpose()?;
        let options = RawInsert {
            mask: mask.raw(),
            on_duplicate: rule,
            new: raw(&new),
            refused: raw(&refused),
            won: raw(&won),
            ids: raw(&ids).map(|ids| (ids, call.id_type())),
            stream: None,
        };
        let columns = key_arrays.raw();
        // SAFETY: guarded arrays may be written.
        let result =
            unsafe { self.table.insert(RawKeys::Columns(&columns), raw(&value_array), options) };
        let is_full = call.raised(result, ErrorKind::TableFull)?;
        key_arrays.check_unchanged()?;
        value_array.iter().try_for_each(|values| values.check_unchanged("values"))?;

        // The model follows the table's choices where the contract leaves them open.
        let refused = refused.map_or(Ok(vec![false; count]), |array| flags("refused", &array))?;
        let chosen = new.as_ref().filter(|_| is_any).map(|new| flags("new", new)).transpose()?;
        let is_taken = |row: usize| rows.keeps(row) && !refused[row];
        let is_applied = |row: usize| is_taken(row) && chosen.as_ref().is_none_or(|new| new[row]);
        let (mut want_new, mut want_won) = (vec![false; count], vec![false; count]);
        let (mut want_ids, mut winners) = (vec![-1; count], HashMap::new());
        for row in (0..count).filter(|&row| is_applied(row)) {
            let inserted = self.model.insert(keys[row], value(row), rule);
            (want_new[row], want_ids[row]) = (inserted.is_new, inserted.id);
            winners.extend((can_win && inserted.improves).then_some((keys[row], row)));
        }
        winners.values().for_each(|&row| want_won[row] = true);

        // All rows of a key share one fate, and a masked row is not refused.
        for row in (0..count).filter(|&row| !is_applied(row)) {
            let (key, refused) = (keys[row], refused[row]);
            require!(
                refused == (rows.keeps(row) && self.model.get(key).is_none()),
                "row {row}, with key {key:02x?}, has refused = {refused}, unlike its key"
            );
        }
        self.check_fullness(&refused, is_full)?;
        same_flags("new", &new, &want_new)?;
        same_flags("won", &won, &want_won)?;
        same_numbers("ids", &ids, call.id_bytes, &want_ids)?;
        self.check_size().map(|()| refused)
    }

    /// Looks up, and checks every output.
    pub fn find(&mut self, rows: Rows<'_>) -> Outcome {
        self.find_packed(&self.shape.keys(rows.keys), rows)
    }

    /// Erases, and checks every output.
    pub fn erase(&mut self, rows: Rows<'_>) -> Outcome {
        let (shape, packed) = (self.shape, self.shape.keys(rows.keys));
        let (mut call, keys, mask) = self.start(&packed, rows)?;
        let erased = call.output(rows.keys.len(), 1)?;
        let (payloads, width) = self.payloads(&mut call, rows.keys.len())?;
        let options = RawErase {
            mask: mask.raw(),
            erased: raw(&erased),
            values: raw(&payloads).filter(|_| shape.is_map()),
            ids: raw(&payloads).filter(|_| shape.is_index()).map(|ids| (ids, call.id_type())),
            stream: None,
        };
        // SAFETY: guarded arrays may be written.
        unsafe { self.table.erase(RawKeys::Columns(&keys.raw()), options)? };
        keys.check_unchanged()?;

        let (mut want_erased, mut want, nothing) = (Vec::new(), Vec::new(), self.nothing());
        for (row, key) in packed.chunks(shape.key_bytes).enumerate() {
            let payload = if rows.keeps(row) { self.model.erase(key) } else { None };
            want_erased.push(payload.is_some());
            want.extend_from_slice(&payload.as_deref().unwrap_or(&nothing)[..width]);
        }
        self.has_erased = true;
        same_flags("erased", &erased, &want_erased)?;
        same_data("the value or id erased", &payloads, width, &want)?;
        self.check_size()
    }

    /// Inserts the keys, then looks them up among as many others.
    pub fn insert_and_find(&mut self, keys: &[u64]) -> Outcome {
        self.insert(Rows::new(keys))?;
        let probes: Vec<u64> = keys.iter().flat_map(|&key| [key, key ^ 0x0100_0001]).collect();
        self.find(Rows::new(&probes))
    }

    /// Looks up every key of the model.
    pub fn find_all(&mut self) -> Outcome {
        let keys = Vec::from_iter(self.model.items().into_iter().map(|item| item.0)).concat();
        self.find_packed(&keys, Rows::default())
    }

    fn find_packed(&mut self, packed: &[u8], rows: Rows<'_>) -> Outcome {
        let (shape, count) = (self.shape, packed.len() / self.shape.key_bytes);
        let (mut call, keys, mask) = self.start(packed, rows)?;
        let found = call.output(count, 1)?;
        let (payloads, width) = self.payloads(&mut call, count)?;
        let missing = call.random.bool().then(|| call.random.i32(..) as i64);
        let missing_bytes = missing.map(|missing| spell(&[missing as u64], width));
        let options = RawFind {
            mask: mask.raw(),
            found: raw(&found),
            values: raw(&payloads).filter(|_| shape.is_map()),
            missing: missing_bytes.as_deref().filter(|_| shape.is_map()),
            ids: raw(&payloads).filter(|_| shape.is_index()).map(|ids| (ids, call.id_type())),
            missing_id: missing.filter(|_| shape.is_index()),
            stream: None,
        };
        // SAFETY: guarded arrays may be written.
        unsafe { self.table.find(RawKeys::Columns(&keys.raw()), options)? };
        keys.check_unchanged()?;

        let (mut want_found, mut want, nothing) = (Vec::new(), Vec::new(), self.nothing());
        for (row, key) in packed.chunks(shape.key_bytes).enumerate() {
            let stored = self.model.get(key).filter(|_| rows.keeps(row));
            let missing = missing_bytes.as_deref().filter(|_| rows.keeps(row));
            want_found.push(stored.is_some());
            want.extend_from_slice(&stored.or(missing).unwrap_or(&nothing)[..width]);
        }
        same_flags("found", &found, &want_found)?;
        same_data("the value or id found", &payloads, width, &want)
    }

    /// The arrays that every call has.
    fn start(&mut self, packed: &[u8], rows: Rows<'_>) -> Outcome<(Arrays, Keys, Mask)> {
        let mut call = Arrays::new(&self.stream, &mut self.random, rows.varied);
        let columns = match rows.varied && call.random.bool() {
            true => self.shape.columns(&mut call.random),
            false => vec![self.shape.key_bytes],
        };
        let (keys, mask) =
            (call.keys(packed, self.shape.key_bytes, &columns)?, call.mask(rows.mask)?);
        Ok((call, keys, mask))
    }

    /// An output of values or ids, and the bytes of one.
    fn payloads(&self, call: &mut Arrays, rows: usize) -> Outcome<(Option<Guarded>, usize)> {
        Ok(match self.shape.is_index() {
            true => (call.output(rows, call.id_bytes)?, call.id_bytes),
            false => (call.data_output(rows, self.shape.value_bytes)?, self.shape.value_bytes),
        })
    }

    /// The value or id of a row that has none.
    fn nothing(&self) -> [u8; 256] {
        [if self.shape.is_index() { 0xff } else { 0 }; 256]
    }

    /// Each row's value. Random numbers often tie, and floats are small integers, whose sums are exact
    /// in any order.
    fn values(&mut self, rows: Rows<'_>, all_equal: bool) -> Vec<u8> {
        let (shape, random) = (self.shape, &mut self.random);
        let mut draw = || match random.i64(-8..=8) {
            _ if rows.on_duplicate == OnDuplicate::Count => 1,
            small if shape.has_floats() => float_bits(shape.value_type, small as f64),
            small if random.u8(..4) == 0 => small as u64,
            _ => random.u64(..),
        };
        let numbers = match rows.values {
            Some(values) => values[..rows.keys.len()].to_vec(),
            None if all_equal => vec![draw(); rows.keys.len()],
            None => rows.keys.iter().map(|_| draw()).collect(),
        };
        spell(&numbers, shape.value_bytes)
    }

    /// Only a full, fixed table refuses rows, and it says so.
    fn check_fullness(&self, refused: &[bool], is_full: bool) -> Outcome {
        require!(
            is_full == refused.contains(&true),
            "TableFull is {is_full}, which the refused rows deny"
        );
        require!(
            !is_full || self.table.is_fixed() && self.len() >= self.capacity,
            "keys were refused at length {} and capacity {}",
            self.len(),
            self.capacity
        );
        Ok(())
    }
}
