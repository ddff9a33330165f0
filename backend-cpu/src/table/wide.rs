//! The records of a wide table, and lookups that go through tags to them.

use hashaccel_core::op::MAX_WIDTH;
use hashaccel_core::table::{BUCKET_BYTES, Hasher};

use super::Table;
use super::find::Finder;
use super::kernel::{Lookup, View, Want, prefetch, single};
use super::rows::{Column, Rows};

/// The rows whose tags are looked up before their records are.
const PIECE: usize = 1024;

/// How many rows ahead records are prefetched.
const AHEAD: usize = 24;

/// The first of the hasher's [secrets](Hasher::secrets).
pub type Secrets = [u64; MAX_WIDTH as usize / 8];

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
    unsafe { for_width!(keys.width, tags_of(table, keys, len, tags)) }
}

unsafe fn tags_of<const K: usize>(table: &Table, keys: Column, len: usize, tags: Column) {
    let (keys, hasher, secrets) = (known::<K>(keys), table.spec.hasher, table.secrets);
    let (pairs, is_odd) = (keys.width / 8, !keys.width.is_multiple_of(8));
    for row in 0..len {
        let key = Column::new(keys.at(row) as u64, 8);
        // SAFETY: the caller's promise.
        unsafe {
            let terms = secrets[..pairs].iter().enumerate();
            let terms = terms.map(|(pair, &secret)| Hasher::term(key.read(pair), secret));
            let mut sum = terms.fold(0, u64::wrapping_add);
            if is_odd {
                let last = key.at(pairs).cast::<u32>().read_unaligned();
                sum = sum.wrapping_add(Hasher::term(last.into(), secrets[pairs]));
            }
            tags.with_width(4).write(row, hasher.tag_of_sum(sum).into());
        }
    }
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
    (0..bytes.div_ceil(BUCKET_BYTES))
        .for_each(|line| prefetch(start.wrapping_add(line * BUCKET_BYTES)));
    prefetch(start.wrapping_add(bytes - 1));
}

/// Runs one thread's job on a wide table.
///
/// # Safety
/// As for the kernels.
pub unsafe fn look_up(finder: &mut Finder<'_>, job: &Lookup) {
    for start in (0..job.rows.len).step_by(PIECE) {
        // SAFETY: the caller's promise.
        unsafe { for_width!(job.rows.keys.width, look_up_piece(finder, &job.slice(start, PIECE))) }
    }
}

#[inline(never)]
unsafe fn look_up_piece<const K: usize>(finder: &mut Finder<'_>, job: &Lookup) {
    let (table, job) = (finder.table, &{ *job });
    let (view, keys, len) = (&table.store.view, known::<K>(job.rows.keys), job.rows.len);
    let (tags, answers) = (Column::scratch::<u32, PIECE>, Column::scratch::<u64, PIECE>);
    let (memory, lists) = (
        &mut (Column::room(), Column::room(), Column::room()),
        &mut (Column::room(), Column::room()),
    );
    let (tags, answers, found) =
        (tags(&mut memory.0), answers(&mut memory.1), Column::scratch::<u8, PIECE>(&mut memory.2));
    let (rows, numbers) =
        (Column::scratch::<u32, PIECE>(&mut lists.0), Column::scratch::<u32, PIECE>(&mut lists.1));
    let records = Records::of(view);
    let gives_values = job.want == Want::Payload && !table.is_index();
    let used = if gives_values && job.values.is_some() { records.all.width } else { keys.width };
    // SAFETY: the caller's promise. Each row of the scratch is written before it is read.
    unsafe {
        tags_of::<K>(table, keys, len, tags);
        let want = if job.want == Want::Slot { Want::Slot } else { Want::Payload };
        let by_tag = Rows { keys: tags, ..job.rows };
        finder.probe(Lookup { rows: by_tag, want, values: answers, missing: 0, masked: 0, found });

        let mut count = 0;
        found.rows_without(len, 0).for_each(|row| {
            let answer = answers.read(row);
            rows.write(count, row as u64);
            numbers.write(
                count,
                if want == Want::Slot { (*(answer as *const u32)).into() } else { answer },
            );
            count += 1;
        });
        let record = |index: usize| records.key(numbers.read(index) as u32);
        (0..count.min(AHEAD)).for_each(|index| prefetch_bytes(record(index), used));
        for index in 0..count {
            if index + AHEAD < count {
                prefetch_bytes(record(index + AHEAD), used);
            }
            let (row, mut number) = (rows.read(index) as usize, numbers.read(index) as u32);
            prefetch(keys.at(row + PIECE));
            let holds_key = |number| same(records.key(number), keys.at(row), keys.width);
            if !holds_key(number) {
                let Some(slot) = single::find(view, tags.read(row), holds_key) else {
                    found.write(row, 0);
                    continue;
                };
                number = *slot;
                answers.write(row, slot as u64);
            }
            match job.want {
                _ if !job.values.is_some() => {}
                _ if gives_values => job.values.copy_in(row, records.value(number)),
                Want::Payload => job.values.write(row, number.into()),
                Want::Value => job.values.with_width(8).write(row, records.value(number) as u64),
                Want::Slot => job.values.with_width(8).write(row, answers.read(row)),
            }
        }

        if job.found.is_some() {
            job.found.at(0).copy_from_nonoverlapping(found.at(0), len);
        }
        if job.values.is_some() {
            found.rows_without(len, 1).for_each(|row| match job.rows.mask.keeps(row) {
                true if job.values.width > 8 => job.values.copy_in(row, job.missing as *const u8),
                false if job.values.width > 8 => job.values.skip(row).fill(1, 0),
                kept => job.values.write(row, if kept { job.missing } else { job.masked }),
            });
        }
    }
}
