//! A wide lookup in phases: the kernels find the tags of all rows, and then records are compared.

use super::job::Job;
use crate::table::find::Finder;
use crate::table::kernel::{Lookup, Want};
use crate::table::rows::{Bits, Column, Rows, equal_bytes};

/// The most rows of a piece.
pub const ROWS: usize = 1024;

/// How many rows ahead records are prefetched.
const AHEAD: usize = 24;

/// Answers a piece, and counts the rows whose tags are there.
///
/// # Safety
/// As for the kernels, and the job has at most [`ROWS`].
#[inline(never)]
pub unsafe fn look_up<const K: usize, const V: usize>(
    finder: &mut Finder<'_>,
    job: &Job<'_, K, V>,
) -> usize {
    let (job, Lookup { rows, want, found, .. }) = (*job, job.lookup);
    let mut words = [const { Column::room::<u32, ROWS>() }; 3];
    let [tags, hit_rows, numbers] = words.each_mut().map(Column::scratch);
    let (mut answers, mut flags) = (Column::room::<u64, ROWS>(), Column::room::<u8, ROWS>());
    let answers = Column::scratch(&mut answers);
    let found = if found.is_some() { found.with_width(1) } else { Column::scratch(&mut flags) };
    let by_tag = if want == Want::Slot { Want::Slot } else { Want::Payload };
    // SAFETY: the caller's promise. Each row of the scratch is written before it is read.
    unsafe {
        super::tags(job.table, rows.keys, rows.len, tags);
        finder.probe(Lookup::new(Rows { keys: tags, ..rows }, by_tag, answers, 0, found));

        let mut hits = 0;
        for start in (0..rows.len).step_by(64) {
            let bits = equal_bytes(found.at(start), (rows.len - start).min(64), 1);
            let list = |row: usize, hit: usize| {
                let answer = answers.read(row);
                hit_rows.write(hit, row as u64);
                numbers.write(
                    hit,
                    if want == Want::Slot { (*(answer as *const u32)).into() } else { answer },
                );
            };
            match bits {
                u64::MAX => (0..64).for_each(|i| list(start + i, hits + i)),
                _ => Bits(bits).zip(hits..).for_each(|(i, hit)| list(start + i, hit)),
            }
            hits += bits.count_ones() as usize;
        }
        if hits < rows.len {
            give_nothing(&{ job });
        }

        // A prefetch stays in a core's window until its address is translated. The shorter this loop
        // is, the more of those overlap.
        let number = |hit: usize| numbers.read(hit) as u32;
        (0..hits.min(AHEAD)).for_each(|hit| job.prefetch(number(hit)));
        for hit in 0..hits {
            if hit + AHEAD < hits {
                job.prefetch(number(hit + AHEAD));
            }
            let row = hit_rows.read(hit) as usize;
            job.confirm(row, number(hit), answers.read(row));
        }
        hits
    }
}

/// Gives every row the value of a miss, or of a masked row.
#[inline(never)]
unsafe fn give_nothing<const K: usize, const V: usize>(job: &Job<'_, K, V>) {
    let Lookup { rows, values, missing, masked, .. } = job.lookup;
    // SAFETY: the caller's promise.
    unsafe {
        match values.width {
            _ if !values.is_some() => return,
            4 => (0..rows.len).for_each(|row| values.with_width(4).write(row, missing)),
            8 => (0..rows.len).for_each(|row| values.with_width(8).write(row, missing)),
            _ => (0..rows.len).for_each(|row| values.copy_in(row, missing as *const u8)),
        }
        if masked != missing {
            job.answer_masked();
        }
    }
}
