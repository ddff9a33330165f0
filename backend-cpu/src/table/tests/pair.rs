//! A table beside a model that takes one row at a time.
//!
//! The model knows keys and values as numbers, which [`Array`] spreads over any width.

use std::collections::{BTreeSet, HashMap};

use fastrand::Rng;
use hashaccel_core::op::{
    CreateTable, Erase, Export, Find, Insert, MeasureProbes, OnDuplicate, RowMask, TableKind, fault,
};
use hashaccel_core::{DType, Result, table};

use crate::Cpu;
use crate::table::erase::{Removal, erase};
use crate::table::window::Pieces;
use crate::table::{Table, export, find, insert};

/// An array at an odd address, with a guard row at its end.
struct Array {
    bytes: Vec<u8>,
    width: usize,
}

impl Array {
    const FILL: u8 = 0xa5;

    fn output(rows: usize, width: usize) -> Self {
        Self { bytes: vec![Self::FILL; 1 + (rows + 1) * width], width }
    }

    /// An odd number fills a wide row. An even one lies somewhere among zeros, so that rows differ
    /// in few words.
    fn input(numbers: &[u64], width: usize) -> Self {
        let mut array = Self::output(numbers.len(), width);
        for (row, &number) in array.bytes[1..].chunks_mut(width.max(1)).zip(numbers) {
            let bytes = number.to_le_bytes();
            if width <= 8 || number % 2 == 1 {
                row.iter_mut().enumerate().for_each(|(at, byte)| *byte = bytes[(at + at / 8) % 8]);
            } else {
                row.fill(0);
                row[4 * ((number >> 8) as usize % (width / 4 - 1))..][..8].copy_from_slice(&bytes);
            }
        }
        array
    }

    fn address(&mut self) -> u64 {
        if self.width == 0 { 0 } else { self.bytes[1..].as_mut_ptr() as u64 }
    }

    fn row(&self, row: usize) -> &[u8] {
        &self.bytes[1 + row * self.width..][..self.width]
    }

    #[track_caller]
    fn assert_holds(&self, numbers: impl Iterator<Item = u64>) {
        if self.width > 0 {
            let expected = Self::input(&numbers.collect::<Vec<_>>(), self.width);
            let wrong = self.bytes.iter().zip(&expected.bytes).position(|(a, b)| a != b);
            assert_eq!(wrong.map(|byte| (byte - 1) / self.width), None, "the first wrong row");
        }
    }
}

/// What a row with the value `new` makes of `old`.
fn reduce(action: OnDuplicate, dtype: DType, old: u64, new: u64) -> u64 {
    let float = |bits: u64| match dtype {
        DType::F32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    };
    let order = match dtype {
        DType::F32 | DType::F64 if float(new).is_nan() => None,
        DType::F32 | DType::F64 if float(old).is_nan() && action != OnDuplicate::SUM => return new,
        DType::F32 | DType::F64 => Some(float(new).total_cmp(&float(old))),
        DType::I32 => Some((new as i32).cmp(&(old as i32))),
        DType::I64 => Some((new as i64).cmp(&(old as i64))),
        _ => Some(new.cmp(&old)),
    };
    match (action, dtype) {
        (OnDuplicate::LAST, _) => new,
        (OnDuplicate::SUM, DType::F32) => (float(old) as f32 + float(new) as f32).to_bits().into(),
        (OnDuplicate::SUM, DType::F64) => (float(old) + float(new)).to_bits(),
        (OnDuplicate::SUM | OnDuplicate::COUNT, DType::I64 | DType::U64) => old.wrapping_add(new),
        (OnDuplicate::SUM | OnDuplicate::COUNT, _) => (old as u32).wrapping_add(new as u32).into(),
        (OnDuplicate::MIN, _) if order.is_some_and(|order| order.is_lt()) => new,
        (OnDuplicate::MAX, _) if order.is_some_and(|order| order.is_gt()) => new,
        _ => old,
    }
}

/// Masks, values and the choice of outputs are drawn for each call.
pub struct Pair<'a> {
    cpu: &'a Cpu,
    pub table: Table,
    pub model: HashMap<u64, u64>,
    free_ids: BTreeSet<u64>,
    random: Rng,
    /// What inserts do to keys that are there.
    pub reduction: (OnDuplicate, DType),
    /// Whether every four wide keys are made to share a tag.
    pub shares_tags: bool,
}

impl<'a> Pair<'a> {
    pub fn new(cpu: &'a Cpu, op: CreateTable) -> Self {
        Self {
            cpu,
            table: Table::new(cpu, &op).unwrap(),
            model: HashMap::new(),
            free_ids: BTreeSet::new(),
            random: Rng::with_seed(op.seed ^ (op.key_bytes + 16 * op.value_bytes) as u64),
            reduction: (OnDuplicate::FIRST, DType::U64),
            shares_tags: false,
        }
    }

    /// Keys drawn from `distinct` scattered ones, 0 among them.
    pub fn keys(&mut self, rows: usize, distinct: u64) -> Vec<u64> {
        let shift = 64 - 8 * self.table.spec.key_bytes.min(8);
        let (factor, shift) =
            if self.shares_tags { (1, 0) } else { (0x9e37_79b9_7f4a_7c15, shift) };
        (0..rows).map(|_| self.random.u64(..distinct).wrapping_mul(factor) >> shift).collect()
    }

    fn key_array(&self, keys: &[u64]) -> Array {
        let mut array = Array::input(keys, self.table.spec.key_bytes as usize);
        if self.shares_tags {
            // The first word cancels its secret, so the second has no effect on the tag.
            let first = (self.table.secrets[0] as u32).wrapping_neg();
            for (row, &key) in array.bytes[1..].chunks_mut(array.width).zip(keys) {
                row.fill(0);
                row[..12].copy_from_slice(bytemuck::bytes_of(&[
                    first,
                    key as u32 % 4,
                    (key / 4) as u32,
                ]));
            }
        }
        array
    }

    fn value(&mut self) -> u64 {
        let specials = [0.0, -0.0, 1.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, -f64::NAN];
        let float = match self.reduction.0 != OnDuplicate::SUM && self.random.bool() {
            true => specials[self.random.usize(..specials.len())],
            false => self.random.f64() - 0.5,
        };
        match self.reduction {
            (OnDuplicate::COUNT, _) => 1,
            (_, DType::F32) => (float as f32).to_bits().into(),
            (_, DType::F64) => float.to_bits(),
            _ => self.random.u64(..) >> (64 - 8 * self.table.spec.payload_bytes.clamp(4, 8)),
        }
    }

    /// A mask of any form, with its bytes and the rows that it keeps.
    fn mask(&mut self, rows: usize) -> (RowMask, Vec<u8>, Vec<bool>) {
        let byte = |_| if self.random.u8(..4) == 0 { 0 } else { self.random.u8(..) };
        let bytes: Vec<u8> = (0..rows + 1).map(byte).collect();
        let (address, is_bitmap, first_bit) = match self.random.u8(..4) {
            0 => (bytes.as_ptr() as u64, 0, 0),
            1 => (bytes.as_ptr() as u64, 1, self.random.u32(..8)),
            _ => (0, 0, 0),
        };
        let mask = RowMask { address, is_bitmap, first_bit };
        // SAFETY: the bytes cover every row.
        (mask, bytes, (0..rows).map(|row| unsafe { mask.keeps(row) }).collect())
    }

    fn output(&mut self, rows: usize, width: usize) -> Array {
        Array::output(rows, if self.random.u8(..5) == 0 { 0 } else { width })
    }

    /// What a row gives that has no value or id.
    fn nothing(&self) -> u64 {
        if self.table.is_index() { !0 } else { 0 }
    }

    pub fn insert(&mut self, keys: &[u64]) -> Result<()> {
        let (spec, rows, capacity) = (self.table.spec, keys.len(), self.table.capacity());
        let (index, id_type) = (self.table.is_index(), [DType::I32, DType::I64][rows % 2]);
        let (width, (action, dtype)) = (self.table.value_bytes(id_type), self.reduction);
        let values: Vec<u64> = (0..rows).map(|_| self.value()).collect();
        let (mask, _bytes, kept) = self.mask(rows);
        let mut inputs = [self.key_array(keys), Array::input(&values, width)];
        let has_winners = [OnDuplicate::MIN, OnDuplicate::MAX].contains(&action);
        let widths = [if index { width } else { 0 }, 1, 1, has_winners.into()];
        let (mut outputs, mut faults) = (widths.map(|width| self.output(rows, width)), 0u32);
        let op = Insert {
            rows: rows as u64,
            keys: inputs[0].address(),
            values: if index || action == OnDuplicate::COUNT { 0 } else { inputs[1].address() },
            mask,
            on_duplicate: action,
            value_type: dtype,
            id_type,
            ids: outputs[0].address(),
            new: outputs[1].address(),
            refused: outputs[2].address(),
            won: outputs[3].address(),
            faults: &raw mut faults as u64,
            ..Default::default()
        };
        // SAFETY: the arrays have these rows.
        unsafe { insert::insert(self.cpu, &mut self.table, &op)? };

        let mut winners = HashMap::new();
        let step = |row: usize| {
            let (len, key) = (self.model.len() as u64, keys[row]);
            let (outputs, value) = match self.model.get(&key) {
                _ if !kept[row] => return [!0, 0, 0],
                Some(&old) if reduce(action, dtype, old, values[row]) == old => return [old, 0, 0],
                Some(&old) => ([old, 0, 0], reduce(action, dtype, old, values[row])),
                None if spec.fixed && len == capacity => return [!0, 0, 1],
                None => {
                    let id = self.free_ids.pop_first().unwrap_or(len);
                    ([id, 1, 0], if index { id } else { values[row] })
                }
            };
            self.model.insert(key, value);
            if has_winners {
                winners.insert(key, row);
            }
            outputs
        };
        let expected: Vec<[u64; 3]> = (0..rows).map(step).collect();
        (0..3).for_each(|at| outputs[at].assert_holds(expected.iter().map(|row| row[at])));
        outputs[3]
            .assert_holds((0..rows).map(|row| (winners.get(&keys[row]) == Some(&row)).into()));
        assert_eq!(faults, fault::TABLE_FULL * expected.iter().any(|row| row[2] == 1) as u32);
        assert_eq!(self.table.len, self.model.len() as u64);
        assert_eq!(self.table.capacity(), spec.grown(capacity, self.table.len)?.capacity);
        Ok(())
    }

    pub fn find(&mut self, keys: &[u64]) {
        let (rows, missing) = (keys.len(), self.random.u64(..));
        let id_type = [DType::I32, DType::I64][rows % 2];
        let (mask, _bytes, kept) = self.mask(rows);
        let (mut input, width) = (self.key_array(keys), self.table.value_bytes(id_type));
        let [mut values, mut found] = [width, 1].map(|width| self.output(rows, width));
        let mut op = Find {
            rows: rows as u64,
            keys: input.address(),
            mask,
            id_type,
            values: values.address(),
            found: found.address(),
            ..Default::default()
        };
        bytemuck::bytes_of_mut(&mut op.missing)[..width]
            .copy_from_slice(Array::input(&[missing], width).row(0));
        // SAFETY: the arrays have these rows.
        unsafe { find::find(self.cpu, &self.table, &op) };
        let stored = |row: usize| self.model.get(&keys[row]).copied();
        let value = |row| if kept[row] { stored(row).unwrap_or(missing) } else { self.nothing() };
        values.assert_holds((0..rows).map(value));
        found.assert_holds((0..rows).map(|row| (kept[row] && stored(row).is_some()).into()));
    }

    pub fn erase(&mut self, keys: &[u64]) {
        let (rows, id_type) = (keys.len(), [DType::I32, DType::I64][keys.len() % 2]);
        let ((mask, _bytes, kept), mut input) = (self.mask(rows), self.key_array(keys));
        let [mut values, mut erased] =
            [self.table.value_bytes(id_type), 1].map(|width| self.output(rows, width));
        let op = Erase {
            rows: rows as u64,
            keys: input.address(),
            mask,
            id_type,
            values: values.address(),
            erased: erased.address(),
            ..Default::default()
        };
        let batch = Removal::new(&self.table, &op);
        // SAFETY: the arrays have these rows.
        unsafe { erase(Pieces::whole(self.cpu), &mut self.table, &batch) };
        let remove = |row: usize| kept[row].then(|| self.model.remove(&keys[row]))?;
        let removed: Vec<Option<u64>> = (0..rows).map(remove).collect();
        self.free_ids.extend(removed.iter().flatten().filter(|_| self.table.is_index()));
        values.assert_holds(removed.iter().map(|value| value.unwrap_or(self.nothing())));
        erased.assert_holds(removed.iter().map(|value| value.is_some().into()));
        assert_eq!(self.table.len, self.model.len() as u64);
    }

    pub fn clear(&mut self) {
        self.table.clear(self.cpu);
        (self.model, self.free_ids) = Default::default();
    }

    pub fn probes(&self) -> MeasureProbes {
        let mut op = MeasureProbes::default();
        export::measure_probes(&self.table, &mut op);
        op
    }

    /// Holds the export, and the bytes as `core` reads them, to the model.
    pub fn check(&self) {
        let (store, spec) = (&self.table.store, &self.table.spec);
        let (layout, hasher) = (store.view.layout, store.view.hasher);
        // SAFETY: those are the table's bytes.
        let bytes =
            unsafe { std::slice::from_raw_parts(store.memory.as_ptr(), layout.bytes() as usize) };
        let scalar = table::Table { layout, hasher, bytes };
        assert_eq!(scalar.check(), Ok(self.table.len));
        assert!(store.view.has_holes || scalar.marks_are_on_full_buckets());
        let (keys, numbers): (Vec<u64>, Vec<u64>) = self.model.iter().unzip();
        let (keys, values) =
            (self.key_array(&keys), Array::input(&numbers, spec.payload_bytes as usize));
        assert_eq!(self.table.len, numbers.len() as u64);
        assert!((0..numbers.len()).all(|row| scalar.get(keys.row(row)) == Some(values.row(row))));

        let (rows, index) = (export::count(&self.table) as usize, self.table.is_index());
        let value_bytes = if spec.kind == TableKind::MAP { values.width } else { 0 };
        let mut out =
            [keys.width, value_bytes, index.into()].map(|width| Array::output(rows, width));
        let [keys_at, values, live] = out.each_mut().map(Array::address);
        let op = Export { rows: rows as u64, keys: keys_at, values, live, ..Default::default() };
        // SAFETY: the arrays have these rows.
        unsafe { export::export(self.cpu, &self.table, &op) };
        assert!(out.iter().all(|array| array.row(rows).iter().all(|&byte| byte == Array::FILL)));
        if index {
            assert_eq!(rows as u64, numbers.iter().max().map_or(0, |id| id + 1));
            out[2].assert_holds((0..rows as u64).map(|id| (!self.free_ids.contains(&id)).into()));
            assert!(
                numbers
                    .iter()
                    .enumerate()
                    .all(|(row, &id)| out[0].row(id as usize) == keys.row(row))
            );
            let mut free = self.free_ids.range(..rows as u64);
            assert!(free.all(|&id| out[0].row(id as usize).iter().all(|&byte| byte == 0)));
        } else {
            let items: HashMap<_, _> =
                (0..rows).map(|row| (out[0].row(row), out[1].row(row))).collect();
            assert_eq!([rows, items.len()], [numbers.len(); 2]);
            assert!(items.into_iter().all(|(key, value)| scalar.get(key) == Some(value)));
        }
    }

    /// Inserts and looks up batches of these lengths.
    pub fn exercise(&mut self, batches: &[usize], distinct: u64) {
        for &rows in batches {
            let keys = self.keys(rows, distinct);
            self.insert(&keys).unwrap();
            let keys = self.keys(rows, 2 * distinct);
            self.find(&keys);
        }
        self.check();
    }

    /// The same, with an erase before each.
    pub fn churn(&mut self, batches: &[usize], distinct: u64) {
        for &rows in batches {
            let keys = self.keys(rows, distinct);
            self.erase(&keys);
            self.exercise(&[rows], distinct);
        }
    }
}
