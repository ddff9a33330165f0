//! The records of a wide table, and lookups that go through tags to them.

use hashaccel_core::table::BUCKET_BYTES;

use super::Table;
use super::find::Finder;
use super::kernel::{Lookup, View, Want, prefetch, single};
use super::rows::{Bits, Column, Rows, equal_bytes, low_bits};

/// The rows whose tags are looked up before their records are.
const PIECE: usize = 1024;

/// How many rows ahead records are prefetched.
const AHEAD: usize = 24;

/// A wide table's records. Each starts with its key.
#[derive(Clone, Copy)]
pub struct Records {
    pub all: Column,
    pub key_bytes: usize,
}

impl Records {
    #[inline(always)]
    pub fn of(view: &View) -> Self {
        let (layout, start) = (&view.layout, view.address as u64 + view.layout.records_offset());
        let all = Column::new(start, layout.record_bytes as usize);
        Self { all, key_bytes: layout.record_key_bytes as usize }
    }

    #[inline(always)]
    pub fn key(&self, number: u32) -> *mut u8 {
        self.all.at(number as usize)
    }

    #[inline(always)]
    pub fn value(&self, number: u32) -> *mut u8 {
        self.key(number).wrapping_add(self.key_bytes)
    }
}

/// Calls a function whose first parameter is the bytes of a key if that is a tuned width, or else 0.
macro_rules! for_width {
    ($bytes:expr, $function:ident $arguments:tt) => {
        match $bytes {
            16 => $function::<16> $arguments,
            32 => $function::<32> $arguments,
            _ => $function::<0> $arguments,
        }
    };
}

#[inline(always)]
fn known<const K: usize>(keys: Column) -> Column {
    if K == 0 { keys } else { keys.with_width(K) }
}

/// Writes the tags of the first `len` keys.
///
/// # Safety
/// Both arrays have those rows.
pub unsafe fn tags(table: &Table, keys: Column, len: usize, tags: Column) {
    // SAFETY: the caller's promise.
    unsafe { (table.kernels.tags)(&table.spec.hasher, &table.secrets, keys, len, tags) }
}

/// Whether two runs of whole words are equal.
///
/// # Safety
/// Both are there.
#[inline(always)]
pub unsafe fn same(a: *const u8, b: *const u8, bytes: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        if bytes == 4 {
            return a.cast::<u32>().read_unaligned() == b.cast::<u32>().read_unaligned();
        }
        let word = |from: *const u8, at| from.add(at).cast::<u64>().read_unaligned();
        let differ = |at| word(a, at) ^ word(b, at);
        (0..(bytes - 4) / 8).fold(differ(bytes - 8), |bits, pair| bits | differ(8 * pair)) == 0
    }
}

/// Prefetches every line of some bytes.
#[inline(always)]
pub fn prefetch_bytes(start: *const u8, bytes: usize) {
    prefetch(start);
    let mut last = bytes - 1;
    while last > BUCKET_BYTES {
        prefetch(start.wrapping_add(last));
        last -= BUCKET_BYTES;
    }
    prefetch(start.wrapping_add(last));
}

/// Runs one thread's job on a wide table.
///
/// # Safety
/// As for the kernels.
pub unsafe fn look_up(finder: &mut Finder<'_>, job: &Lookup) {
    // SAFETY: the caller's promise.
    unsafe { for_width!(job.rows.keys.width, look_up_in_pieces(finder, job)) }
}

/// The rows of a piece whose tags were found.
struct Hits {
    len: usize,
    rows: Column,
    /// The record behind the first slot with each one's tag.
    numbers: Column,
}

#[inline(never)]
unsafe fn look_up_in_pieces<const K: usize>(finder: &mut Finder<'_>, all: &Lookup) {
    let mut words = [const { Column::room::<u32, PIECE>() }; 3];
    let [piece_tags, rows, numbers] = words.each_mut().map(Column::scratch);
    let (mut answers, mut found) = (Column::room::<u64, PIECE>(), Column::room::<u8, PIECE>());
    let (answers, found) = (Column::scratch(&mut answers), Column::scratch(&mut found));
    let (table, view) = (finder.table, &finder.table.store.view);
    let (records, by_slot) = (Records::of(view), all.want == Want::Slot);
    let gives_values = all.want == Want::Payload && !table.is_index() && all.values.is_some();
    let used = if gives_values { records.all.width } else { records.key_bytes };
    for start in (0..all.rows.len).step_by(PIECE) {
        let job = all.slice(start, PIECE);
        let (keys, values, len) = (job.rows.keys, job.values, job.rows.len);
        // SAFETY: the caller's promise. Each row of the scratch is written before it is read.
        unsafe {
            tags(table, keys, len, piece_tags);
            let want = if by_slot { Want::Slot } else { Want::Payload };
            let by_tag =
                Lookup::new(Rows { keys: piece_tags, ..job.rows }, want, answers, 0, found);
            finder.probe(by_tag);
            let hits = Hits::list(found, len, answers, by_slot, rows, numbers);
            if hits.len < len {
                report_missing(&job);
            }

            let give = |row: usize, number: u32| match job.want {
                _ if gives_values => values.copy_in(row, records.value(number)),
                Want::Payload => values.report(row, number.into()),
                Want::Value => values.with_width(8).write(row, records.value(number) as u64),
                Want::Slot => values.with_width(8).write(row, answers.read(row)),
            };
            let search = |row: usize| {
                let holds_key = |number| same(records.key(number), keys.at(row), keys.width);
                match single::find(view, piece_tags.read(row), holds_key) {
                    Some(slot) => {
                        answers.write(row, slot as u64);
                        give(row, *slot);
                    }
                    None => {
                        found.write(row, 0);
                        report_missing(&job.slice(row, 1));
                    }
                }
            };
            if gives_values && values.width == 8 && K != 0 {
                let records = Records { all: records.all.with_width(K + 8), key_bytes: K };
                let give =
                    move |row, number| values.with_width(8).copy_in(row, records.value(number));
                hits.confirm::<K>(records, K + 8, keys, give, &search);
            } else {
                hits.confirm::<K>(records, used, keys, give, &search);
            }
            if job.found.is_some() {
                job.found.at(0).copy_from_nonoverlapping(found.at(0), len);
            }
        }
    }
}

impl Hits {
    /// Gives each row the record that has its key, of which the first `used` bytes are wanted. A row
    /// that met another key is left to `search`.
    ///
    /// A prefetch stays in a core's window until its address is translated. The shorter this loop is,
    /// the more of those overlap.
    #[inline(always)]
    unsafe fn confirm<const K: usize>(
        &self,
        records: Records,
        used: usize,
        keys: Column,
        give: impl Fn(usize, u32),
        search: &dyn Fn(usize),
    ) {
        let (keys, rows) = (known::<K>(keys), self.rows.with_width(4));
        // SAFETY: the caller's promise.
        unsafe {
            let number = |index: usize| self.numbers.with_width(4).read(index) as u32;
            for index in 0..self.len.min(AHEAD) {
                prefetch_bytes(records.key(number(index)), used);
            }
            for index in 0..self.len {
                if index + AHEAD < self.len {
                    prefetch_bytes(records.key(number(index + AHEAD)), used);
                }
                let (row, number) = (rows.read(index) as usize, number(index));
                if same(records.key(number), keys.at(row), keys.width) {
                    give(row, number);
                } else {
                    std::hint::cold_path();
                    search(row);
                }
            }
        }
    }

    /// From `len` rows of a lookup of tags, whose `answers` are numbers, or with `by_slot` their addresses.
    #[inline(always)]
    unsafe fn list(
        found: Column,
        len: usize,
        answers: Column,
        by_slot: bool,
        rows: Column,
        numbers: Column,
    ) -> Self {
        let mut count = 0;
        // SAFETY: the caller's promise.
        unsafe {
            for start in (0..len).step_by(64) {
                let len = (len - start).min(64);
                let bits = equal_bytes(found.at(start), len, 1);
                let list = |row: usize, at: usize| {
                    let answer = answers.read(row);
                    rows.write(at, row as u64);
                    numbers
                        .write(at, if by_slot { (*(answer as *const u32)).into() } else { answer });
                };
                match bits {
                    u64::MAX => (0..64).for_each(|i| list(start + i, count + i)),
                    _ => Bits(bits).zip(count..).for_each(|(i, at)| list(start + i, at)),
                }
                count += bits.count_ones() as usize;
            }
        }
        Self { len: count, rows, numbers }
    }
}

/// Gives every row the value of a miss, or of a masked row.
unsafe fn report_missing(job: &Lookup) {
    let (values, len) = (job.values, job.rows.len);
    // SAFETY: the caller's promise.
    unsafe {
        match values.width {
            _ if !values.is_some() => return,
            4 => (0..len).for_each(|row| values.with_width(4).write(row, job.missing)),
            8 => (0..len).for_each(|row| values.with_width(8).write(row, job.missing)),
            _ => (0..len).for_each(|row| values.copy_in(row, job.missing as *const u8)),
        }
        for start in (0..if job.masked == job.missing { 0 } else { len }).step_by(64) {
            let len = (len - start).min(64);
            for row in Bits(!job.rows.kept(start, len) & low_bits(len)).map(|i| start + i) {
                match values.width {
                    ..=8 => values.write(row, job.masked),
                    _ => values.skip(row).fill(1, 0),
                }
            }
        }
    }
}
