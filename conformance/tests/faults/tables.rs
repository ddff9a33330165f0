//! The operations on tables, rows and buffers.

use std::ops::Range;

use bytemuck::Pod;
use hashaccel::*;
use tempfile::TempDir;

use crate::operation::{Entries, Operation};

/// Distinct keys, of at least 4 bytes.
pub fn keys<const N: usize>(numbers: Range<u32>) -> Vec<[u8; N]> {
    numbers.map(|number| std::array::from_fn(|byte| number.to_le_bytes()[byte % 4])).collect()
}

/// The first 8 bytes.
fn bits(value: &impl Pod) -> u64 {
    bytemuck::bytes_of(value).iter().take(8).rfold(0, |word, &byte| word << 8 | u64::from(byte))
}

pub fn operations() -> Vec<Operation> {
    let mut all = Vec::new();
    all.extend(of_an_index::<8>());
    all.extend(of_an_index::<13>());
    all.extend(of_a_map::<4, i32>());
    all.extend(of_a_map::<7, f64>());
    all.extend(of_a_map::<16, u64>());
    all.extend(of_rows());
    let capped = |calls: &'static [&str], operations: Vec<Operation>| {
        let is_wanted = move |it: &Operation| it.is_one_of(calls) || calls.contains(&&*it.name);
        operations.into_iter().filter(is_wanted).map(Operation::capped)
    };
    all.extend(capped(&["sum", "min", "find", "items"], of_a_map::<7, f64>()));
    all.extend(capped(&["erase"], of_a_map::<6, u16>()));
    all.extend(capped(&["insert"], of_an_index::<13>()));
    all.extend(capped(&["group", "partition", "join", "reserve_slots"], of_rows()));
    all
}

/// A full index with free ids, a batch that makes it grow twice, and a file that holds its half.
struct Indexed<const K: usize> {
    index: Index<[u8; K]>,
    batch: Vec<[u8; K]>,
    folder: Option<TempDir>,
}

impl<const K: usize> Indexed<K> {
    fn new(stream: &Stream, rows: u32) -> Self {
        let mut index = Index::with_capacity(stream, (rows / 3).into()).unwrap();
        index.insert(&keys(0..rows / 3)).unwrap();
        index.erase(&keys(rows / 12..rows / 9)).unwrap();
        Self { index, batch: keys(rows / 6..rows / 6 + rows), folder: None }
    }

    fn saved(stream: &Stream, rows: u32) -> Self {
        let mut this = Self { folder: tempfile::tempdir().ok(), ..Self::new(stream, rows) };
        this.index.save(this.path()).unwrap();
        this.index.erase(&this.batch[..10]).unwrap();
        this
    }

    fn path(&self) -> std::path::PathBuf {
        self.folder.as_ref().unwrap().path().join("index")
    }
}

/// The export, once the length and lookups are seen to agree with it.
fn ids_of<const K: usize>(index: &Index<[u8; K]>) -> Entries {
    let (keys, live) = index.keys().unwrap();
    let found = index.find(&keys).unwrap();
    let ids = (0..keys.len()).filter(|&id| live[id]);
    assert!(ids.clone().all(|id| found[id] == id as i64), "a key is not found by its id");
    assert_eq!(index.len(), Ok(ids.clone().count() as u64));
    ids.map(|id| (bits(&keys[id]) as u32, id as u64)).collect()
}

fn of_an_index<const K: usize>() -> Vec<Operation> {
    let name = |call| format!("index_{K}::{call}");
    let (new, saved) = (Indexed::<K>::new, Indexed::<K>::saved);
    let ids: fn(&Stream, &Indexed<K>) -> _ = |_, it| ids_of(&it.index);
    let file: fn(&Stream, &Indexed<K>) -> _ = |on, it| {
        assert_eq!(it.path().parent().unwrap().read_dir().unwrap().count(), 1, "a stray file");
        ids_of::<K>(&Index::load(on, it.path()).unwrap())
    };
    vec![
        Operation::on(name("insert"), new, ids, |_, it| it.index.insert(&it.batch)),
        Operation::on(name("find"), new, ids, |_, it| it.index.find(&it.batch)),
        Operation::on(name("erase"), new, ids, |_, it| it.index.erase(&it.batch)),
        Operation::on(name("reserve"), new, ids, |_, it| it.index.reserve(it.batch.len() as u64)),
        Operation::on(name("keys"), new, ids, |_, it| it.index.keys()),
        Operation::on(name("save"), saved, file, |_, it| it.index.save(it.path())),
        Operation::on(name("load"), saved, ids, |on, it| {
            Index::load(on, it.path()).map(|loaded| it.index = loaded)
        }),
    ]
}

/// A map, and a batch whose stored keys come first, so that it reaches them before the map must grow.
struct Mapped<const K: usize, V> {
    map: Map<[u8; K], V>,
    batch: Vec<[u8; K]>,
    values: Vec<V>,
    removed: Vec<V>,
    flags: Vec<bool>,
    on_device: (Buffer<[u8; K]>, Buffer<V>),
}

impl<const K: usize, V: Pod + From<u16>> Mapped<K, V> {
    fn new(stream: &Stream, rows: u32) -> Self {
        let batch = [keys(0..rows), keys(0..rows / 2)].concat();
        let values = Vec::from_iter((0..batch.len()).map(|row| V::from(row as u16 % 1009)));
        let (mut map, stored) =
            (Map::with_capacity(stream, (rows / 3).into()).unwrap(), rows as usize / 4);
        map.insert(&batch[..stored], &values[700..][..stored]).unwrap();
        map.insert(&keys(2 * rows..2 * rows + 99), &values[..99]).unwrap();
        let on_device = (
            Buffer::from_slice(stream, &batch).unwrap(),
            Buffer::from_slice(stream, &values).unwrap(),
        );
        let (removed, flags) = (values.clone(), vec![false; batch.len()]);
        Self { map, batch, values, removed, flags, on_device }
    }

    fn entries(_: &Stream, Self { map, .. }: &Self) -> Entries {
        let (keys, values) = map.items().unwrap();
        let (found, are_found) = map.find(&keys).unwrap();
        assert!(
            are_found.iter().all(|&is| is) && found.iter().map(bits).eq(values.iter().map(bits))
        );
        let entries =
            Entries::from_iter(keys.iter().zip(&values).map(|(k, v)| (bits(k) as u32, bits(v))));
        assert_eq!((map.len(), entries.len()), (Ok(keys.len() as u64), keys.len()));
        entries
    }

    /// Gives the number of keys that were new, or that won.
    fn insert(&mut self, rule: OnDuplicate) -> Result<usize> {
        let rows =
            if rule == OnDuplicate::Any { self.batch.len() / 3 * 2 } else { self.batch.len() };
        let (insert, flags) = (Insert::new().on_duplicate(rule), &mut self.flags[..rows]);
        let insert =
            if rule == OnDuplicate::Min { insert.won(flags) } else { insert.is_new(flags) };
        self.map.insert_with(&self.batch[..rows], &self.values[..rows], insert)?;
        Ok(self.flags.iter().filter(|&&is| is).count())
    }
}

fn of_a_map<const K: usize, V: Pod + From<u16> + PartialEq>() -> Vec<Operation> {
    use OnDuplicate::*;
    let name = |call| format!("map_{K}::{call}");
    let (new, entries) = (Mapped::<K, V>::new, Mapped::<K, V>::entries);
    vec![
        Operation::on(name("any"), new, entries, |_, it| it.insert(Any)),
        Operation::on(name("last"), new, entries, |_, it| it.insert(Last)),
        Operation::on(name("sum"), new, entries, |_, it| it.insert(Sum)),
        Operation::on(name("min"), new, entries, |_, it| it.insert(Min)),
        Operation::on(name("queued"), new, entries, |_, it| {
            it.map.insert_with(&it.on_device.0, &it.on_device.1, Insert::new())
        }),
        Operation::on(name("find"), new, entries, |_, it| it.map.find(&it.batch)),
        Operation::on(name("erase"), new, entries, |_, it| {
            it.map.erase_with(&it.batch, Erase::new().values(&mut it.removed))?;
            Ok(it.removed.iter().map(bits).fold(0, u64::wrapping_add))
        }),
        Operation::on(name("items"), new, entries, |_, it| {
            let (keys, values) = it.map.items()?;
            let pairs = keys.iter().zip(&values).map(|(k, v)| bits(k).wrapping_mul(bits(v)));
            Ok(pairs.fold(0, u64::wrapping_add))
        }),
    ]
}

/// Keys that repeat, and the same as two columns with nulls.
struct Rows {
    keys: Vec<[u8; 6]>,
    numbers: Vec<u32>,
    valid: Vec<bool>,
}

impl Rows {
    fn new(_: &Stream, rows: u32) -> Self {
        let numbers = Vec::from_iter((0..rows).map(|row| row % 999));
        let valid = numbers.iter().map(|number| number % 7 != 0).collect();
        Self { keys: keys(0..rows / 2).repeat(2), numbers, valid }
    }

    fn columns(&self) -> Columns<'_> {
        Columns::new(&self.keys).and(&self.numbers).validity(&self.valid)
    }
}

fn of_rows() -> Vec<Operation> {
    let (new, entries) = (Mapped::<4, i32>::new, Mapped::<4, i32>::entries);
    let rows = Rows::new;
    let with_fill = |on: &Stream, count| (Rows::new(on, count), vec![1; 2048]);
    let levels: fn(&Stream, &(Rows, Vec<u32>)) -> _ =
        |_, (_, fill)| (0..).zip(fill.iter().map(|&level| level.into())).collect();
    vec![
        Operation::on("map_4::count", new, entries, |_, it| it.map.count(&it.batch)),
        Operation::on("map_4::statistics", new, entries, |_, it| Ok(it.map.statistics()?.len)),
        Operation::on("map_4::reserve_scratch", new, entries, |_, it| {
            it.map.reserve_scratch(Batches::new(it.batch.len() as u64).columns())
        }),
        Operation {
            has_entries: false,
            ..Operation::on("map_4::clear", new, entries, |_, it| it.map.clear())
        },
        Operation::asking("set::columns", rows, |on, it| {
            let mut set = Set::<[u8; 11]>::new(on)?;
            Ok((set.insert(&it.columns())?, set.contains(&it.columns())?, set.keys()?.len()))
        }),
        Operation::asking("group", rows, |on, it| {
            group(on, &it.columns()).map(|got| (got.offsets, got.rows))
        }),
        Operation::asking("partition", rows, |on, it| {
            partition(on, &it.keys, 1999).map(|got| (got.offsets, got.rows))
        }),
        Operation::asking("join", rows, |on, it| join(on, &it.keys, &it.keys, JoinKind::Left)),
        Operation::asking("join_in_pieces", rows, |on, it| {
            let matches =
                JoinTable::new(on, &it.columns())?.probe(&it.columns(), JoinKind::Inner)?;
            Ok((matches.len(), matches.piece::<i32>(9..matches.len())?))
        }),
        Operation::on("reserve_slots", with_fill, levels, |on, (rows, fill)| {
            let got = reserve_slots(on, Buckets::new(4, fill), &rows.numbers, &rows.numbers)?;
            Ok((got.bucket, got.slot, got.placed))
        }),
        Operation::asking("reserve_work", rows, |on, it| {
            let rows = it.keys.len() as u64;
            let sorts = [
                Work::group(rows, 6),
                Work::partition(rows, 6, 9),
                Work::join(2 * rows, rows, 10).nulls(),
            ];
            sorts.into_iter().try_for_each(|work| on.reserve_scratch(work))?;
            on.reserve_scratch(Work::slots(2 * rows, 2048, 4))?;
            group(on, &it.keys).map(|got| got.rows)
        }),
        Operation::asking("lower_cap", rows, |on, it| {
            on.set_scratch_cap(None)?;
            on.reserve_scratch(Work::slots(99, 2048, 4))?;
            let grouped = group(on, &it.columns())?;
            on.set_scratch_cap(Some(on.scratch_bytes(Work::slots(99, 2048, 4))?))?;
            Ok(grouped.rows)
        }),
        Operation::asking("buffers", rows, |on, it| {
            let mut zeros = Buffer::<u32>::zeros(on, 2 * it.numbers.len())?;
            zeros.write(3, &it.numbers)?;
            Ok((Buffer::from_slice(on, &it.keys)?.to_vec()?, zeros.to_vec()?))
        }),
    ]
}
