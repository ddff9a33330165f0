//! A table beside its model. Every call goes to both, and every output is compared.

use std::fmt;

use fastrand::Rng;
use hashaccel::raw::{RawFind, RawInsert, RawKeys, RawTable, Schema};
use hashaccel::{Device, ErrorKind, OnDuplicate, RowMask, TableOptions};
use hashaccel_core::DType;
use hashaccel_core::op::TableKind;
use hashbrown::{HashMap, HashSet};

use crate::guarded::{Guarded, Place};
use crate::{Outcome, inspected, require, same_rows};

/// A kind of table, with the bytes of its keys and values.
#[derive(Clone, Copy)]
pub struct Shape {
    pub kind: TableKind,
    pub key_bytes: usize,
    pub value_bytes: usize,
}

impl Shape {
    pub const ALL: [Self; 8] = [
        Self { kind: TableKind::MAP, key_bytes: 8, value_bytes: 8 },
        Self { kind: TableKind::MAP, key_bytes: 4, value_bytes: 4 },
        Self { kind: TableKind::INDEX, key_bytes: 8, value_bytes: 0 },
        Self { kind: TableKind::SET, key_bytes: 4, value_bytes: 0 },
        Self { kind: TableKind::MAP, key_bytes: 8, value_bytes: 4 },
        Self { kind: TableKind::MAP, key_bytes: 4, value_bytes: 8 },
        Self { kind: TableKind::INDEX, key_bytes: 4, value_bytes: 0 },
        Self { kind: TableKind::SET, key_bytes: 8, value_bytes: 0 },
    ];
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, value) = (self.key_bytes * 8, self.value_bytes * 8);
        match self.kind {
            TableKind::MAP => write!(f, "Map<u{key}, u{value}>"),
            TableKind::SET => write!(f, "Set<u{key}>"),
            _ => write!(f, "Index<u{key}>"),
        }
    }
}

/// The rows of a call. Keys and values are cut to the table's widths.
#[derive(Clone, Copy, Default)]
pub struct Rows<'a> {
    pub keys: &'a [u64],
    /// Random by default.
    pub values: Option<&'a [u64]>,
    pub mask: Option<&'a [bool]>,
    pub on_duplicate: OnDuplicate,
    /// Leaves out a random few of the outputs.
    pub some_outputs: bool,
}

impl<'a> Rows<'a> {
    pub fn new(keys: &'a [u64]) -> Self {
        Self { keys, ..Self::default() }
    }

    fn keeps(&self, row: usize) -> bool {
        self.mask.is_none_or(|mask| mask[row])
    }
}

pub struct Subject {
    device: Device,
    pub shape: Shape,
    pub table: RawTable,
    /// Each key's value or id.
    model: HashMap<u64, u64>,
    /// For a fixed table, its capacity.
    limit: Option<u64>,
    /// Chooses each call's place, alignments, id type and form of mask.
    pub random: Rng,
}

impl Subject {
    pub fn growing(
        device: &Device,
        shape: Shape,
        options: TableOptions,
        seed: u64,
    ) -> Outcome<Self> {
        let (key_bytes, value_bytes) = (shape.key_bytes as u64, shape.value_bytes as u64);
        let table = RawTable::new(
            device.as_ref(),
            Schema::new(shape.kind, key_bytes, value_bytes),
            options,
        )?;
        let random = Rng::with_seed(seed << 8 ^ key_bytes << 4 ^ value_bytes ^ shape.kind.0 as u64);
        Ok(Self {
            device: device.clone(),
            shape,
            table,
            model: HashMap::new(),
            limit: None,
            random,
        })
    }

    pub fn fixed(
        device: &Device,
        shape: Shape,
        options: TableOptions,
        capacity: u64,
        seed: u64,
    ) -> Outcome<Self> {
        let subject = Self::growing(device, shape, options.capacity(capacity).fixed(), seed)?;
        Ok(Self { limit: Some(capacity), ..subject })
    }

    pub fn len(&self) -> u64 {
        self.model.len() as u64
    }

    pub fn capacity(&self) -> Outcome<u64> {
        Ok(self.table.status(None)?.capacity)
    }

    pub fn reserve(&mut self, capacity: u64) -> Outcome {
        let want = self.capacity()?.max(capacity);
        self.table.reserve(None, capacity)?;
        self.limit = self.limit.map(|_| want);
        same_rows("the capacity after reserve", &[self.capacity()?], &[want])
    }

    pub fn clear(&mut self) -> Outcome {
        self.model.clear();
        Ok(self.table.clear(None)?)
    }

    /// Inserts, checks every output, and returns which rows were refused.
    pub fn insert(&mut self, rows: Rows<'_>) -> Outcome<Vec<bool>> {
        let Shape { kind, key_bytes, value_bytes } = self.shape;
        let keys = cut(rows.keys, key_bytes);
        let mut call = Arrays::new(self, rows);
        let any = rows.on_duplicate == OnDuplicate::Any && kind != TableKind::INDEX;
        let new = call.output(1, false)?;
        let refused = call.output(1, self.limit.is_some())?;
        let ids = if kind == TableKind::INDEX { call.output(call.id_bytes, false)? } else { None };

        // With no report of which row won, all rows of a key must bring the same value.
        let salt = call.random.u64(..);
        let value = |row: usize| {
            let own = if any && new.is_none() { keys[row] } else { row as u64 };
            rows.values
                .map_or((own ^ salt).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 3, |all| all[row])
        };
        let values = cut(&(0..keys.len()).map(value).collect::<Vec<_>>(), value_bytes);
        let key_array = call.input(&keys, key_bytes)?;
        let value_array =
            (kind == TableKind::MAP).then(|| call.input(&values, value_bytes)).transpose()?;
        let mask = call.mask()?;
        let options = RawInsert {
            mask: mask
                .as_ref()
                .map(|(array, first_bit)| RowMask::from_raw(array.raw(), *first_bit)),
            on_duplicate: rows.on_duplicate,
            new: new.as_ref().map(Guarded::raw),
            refused: refused.as_ref().map(Guarded::raw),
            won: None,
            ids: ids.as_ref().map(|ids| (ids.raw(), call.id_type())),
            stream: None,
        };
        // SAFETY: guarded arrays may be written.
        let mut result = unsafe {
            self.table.insert(
                RawKeys::array(key_array.raw(), key_bytes as u64),
                value_array.as_ref().map(Guarded::raw),
                options,
            )
        };
        if call.place == Place::Device {
            result?;
            result = self.device.wait();
        }
        let full = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::TableFull);
        if !full {
            result?;
        }
        key_array.check_unchanged("keys")?;

        let got_new = new.map(|new| flags(&new, "new")).transpose()?;
        let refused =
            refused.map_or(Ok(vec![false; keys.len()]), |array| flags(&array, "refused"))?;
        require!(
            full == refused.contains(&true),
            "TableFull is {full}, which the refused rows deny"
        );
        let (mut want_new, mut want_ids) = (vec![false; keys.len()], vec![u64::MAX; keys.len()]);
        for row in (0..keys.len()).filter(|&row| rows.keeps(row) && !refused[row]) {
            let passes = any && got_new.as_ref().is_some_and(|new| !new[row]);
            if !passes && !self.model.contains_key(&keys[row]) {
                let payload = if kind == TableKind::INDEX { self.len() } else { values[row] };
                self.model.insert(keys[row], payload);
                want_new[row] = true;
            }
            want_ids[row] = self.model.get(&keys[row]).copied().unwrap_or(u64::MAX);
        }
        for (row, key) in keys.iter().enumerate() {
            let fair = if rows.keeps(row) {
                refused[row] != self.model.contains_key(key)
            } else {
                !refused[row]
            };
            require!(
                fair,
                "row {row}, with key {key:#x}, has refused = {}, unlike its key",
                refused[row]
            );
        }
        let len = self.len();
        require!(
            !full || self.limit.is_some_and(|limit| len >= limit),
            "keys were refused at length {len}"
        );
        if let Some(got) = got_new {
            same_rows("new", &got, &want_new)?;
        }
        if let Some(ids) = ids {
            same_rows(
                "ids",
                &ids.read_words("ids", call.id_bytes)?,
                &cut(&want_ids, call.id_bytes),
            )?;
        }
        same_rows("the length", &[self.table.status(None)?.len], &[len])?;
        Ok(refused)
    }

    /// Looks up, and checks every output.
    pub fn find(&mut self, rows: Rows<'_>) -> Outcome {
        let Shape { kind, key_bytes, value_bytes } = self.shape;
        let keys = cut(rows.keys, key_bytes);
        let mut call = Arrays::new(self, rows);
        let (is_map, is_index) = (kind == TableKind::MAP, kind == TableKind::INDEX);
        let width = if is_index { call.id_bytes } else { value_bytes };
        let found = call.output(1, false)?;
        let payloads = if width > 0 { call.output(width, false)? } else { None };
        let missing = call.random.bool().then(|| call.random.i32(..) as i64);
        let missing_bytes = missing.map(i64::to_le_bytes);
        let (key_array, mask) = (call.input(&keys, key_bytes)?, call.mask()?);
        let options = RawFind {
            mask: mask
                .as_ref()
                .map(|(array, first_bit)| RowMask::from_raw(array.raw(), *first_bit)),
            found: found.as_ref().map(Guarded::raw),
            values: payloads.as_ref().filter(|_| is_map).map(Guarded::raw),
            missing: missing_bytes.as_ref().filter(|_| is_map).map(|bytes| &bytes[..width]),
            ids: payloads.as_ref().filter(|_| is_index).map(|ids| (ids.raw(), call.id_type())),
            missing_id: missing.filter(|_| is_index),
            stream: None,
        };
        // SAFETY: guarded arrays may be written.
        unsafe { self.table.find(RawKeys::array(key_array.raw(), key_bytes as u64), options)? };
        key_array.check_unchanged("keys")?;

        let stored = |row: usize| self.model.get(&keys[row]).filter(|_| rows.keeps(row));
        if let Some(found) = found {
            let want: Vec<bool> = (0..keys.len()).map(|row| stored(row).is_some()).collect();
            same_rows("found", &flags(&found, "found")?, &want)?;
        }
        if let Some(payloads) = payloads {
            let nothing = if is_index { -1 } else { 0 };
            let absent = |row| missing.filter(|_| rows.keeps(row)).unwrap_or(nothing) as u64;
            let want: Vec<u64> =
                (0..keys.len()).map(|row| stored(row).copied().unwrap_or(absent(row))).collect();
            same_rows(
                "the values or ids",
                &payloads.read_words("the values", width)?,
                &cut(&want, width),
            )?;
        }
        Ok(())
    }

    /// Inserts the keys, then looks them up among as many others.
    pub fn insert_and_find(&mut self, keys: &[u64]) -> Outcome {
        self.insert(Rows::new(keys))?;
        let probes: Vec<u64> = keys.iter().flat_map(|&key| [key, key ^ 0x0100_0001]).collect();
        self.find(Rows::new(&probes))
    }

    /// Looks up every key of the model.
    pub fn find_all(&mut self) -> Outcome {
        let mut keys: Vec<u64> = self.model.keys().copied().collect();
        keys.sort_unstable();
        self.find(Rows::new(&keys))
    }

    /// Reads the table's bytes back, and finds exactly the model's entries with the scalar probe.
    pub fn check_bytes(&self) -> Outcome {
        let table = inspected(self.table.inspect())?;
        let mut seen = HashSet::new();
        for (key, payload) in table.entries() {
            require!(seen.insert(key), "the key {key:#x} is stored twice");
            require!(self.model.get(&key) == Some(&payload), "a slot holds {key:#x}: {payload:#x}");
            require!(table.find(key) == Some(payload), "the scalar probe does not reach {key:#x}");
        }
        require!(table.marks_are_on_full_buckets(), "a bucket with an empty slot has a mark");
        same_rows("the number of slots in use", &[seen.len()], &[self.model.len()])
    }
}

/// Makes the arrays of one call.
struct Arrays<'a> {
    device: Device,
    rows: Rows<'a>,
    place: Place,
    id_bytes: usize,
    random: Rng,
}

impl<'a> Arrays<'a> {
    fn new(subject: &mut Subject, rows: Rows<'a>) -> Self {
        let mut random = subject.random.fork();
        let (place, id_bytes) = (Place::random(&mut random), 4 << random.usize(..2));
        Self { device: subject.device.clone(), rows, place, id_bytes, random }
    }

    fn id_type(&self) -> DType {
        if self.id_bytes == 4 { DType::I32 } else { DType::I64 }
    }

    fn input(&mut self, words: &[u64], width: usize) -> Outcome<Guarded> {
        let mut bytes = Vec::with_capacity(words.len() * width);
        words.iter().for_each(|word| bytes.extend_from_slice(&word.to_le_bytes()[..width]));
        let step = if self.place == Place::Host { 1 } else { width };
        Guarded::input(&self.device, self.place, &bytes, step * self.random.usize(..8))
    }

    fn output(&mut self, width: usize, needed: bool) -> Outcome<Option<Guarded>> {
        let wanted = needed || !self.rows.some_outputs || self.random.bool();
        let (len, shift) = (self.rows.keys.len() * width, width * self.random.usize(..8));
        wanted.then(|| Guarded::output(&self.device, self.place, len, shift)).transpose()
    }

    /// The mask as bytes, or as a bitmap with its first bit.
    fn mask(&mut self) -> Outcome<Option<(Guarded, Option<u64>)>> {
        let Some(mask) = self.rows.mask else { return Ok(None) };
        let first_bit = self.random.bool().then(|| self.random.usize(..20));
        let bytes: Vec<u8> = match first_bit {
            None => mask.iter().map(|&keep| (keep as u8) << self.random.u8(..8)).collect(),
            Some(first) => {
                let mut bits = vec![0xff; (first + mask.len()).div_ceil(8)];
                let dropped = (0..mask.len()).filter(|&row| !mask[row]).map(|row| first + row);
                dropped.for_each(|bit| bits[bit / 8] &= !(1 << (bit % 8)));
                bits
            }
        };
        let array = Guarded::input(&self.device, self.place, &bytes, self.random.usize(..8))?;
        Ok(Some((array, first_bit.map(|bit| bit as u64))))
    }
}

fn cut(words: &[u64], bytes: usize) -> Vec<u64> {
    let kept = ((1u128 << (8 * bytes)) - 1) as u64;
    words.iter().map(|word| word & kept).collect()
}

fn flags(array: &Guarded, name: &str) -> Outcome<Vec<bool>> {
    let bytes = array.read(name)?;
    let stray = bytes.iter().position(|&byte| byte > 1);
    require!(stray.is_none(), "{name} is neither 0 nor 1 in row {}", stray.unwrap_or(0));
    Ok(bytes.into_iter().map(|byte| byte == 1).collect())
}
