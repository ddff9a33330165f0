//! Whether a batch is partitioned: the device's settings, and an estimate of each path's time.
//!
//! The cheaper estimate wins, so the two paths are about level where the choice changes.

use hashaccel_core::{Result, error};

use crate::{Launcher, Speed};

// Times, as the bytes that a copy would read or write meanwhile. They are those of an H100's memory:
// 3.0 TB/s for a copy; 32.6 G random reads and 13.6 G random swaps a second, or 136 G and 68 G in cache.
const READ: Access = Access { cached: 22.0, uncached: 92.0 };
const SWAP: Access = Access { cached: 44.0, uncached: 220.0 };
/// A guess of 4 µs.
const LAUNCH: f64 = 12e6;
/// Counting, the three launches of a scan, and moving.
const SPLIT_LAUNCHES: f64 = 5.0;

struct Access {
    cached: f64,
    uncached: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum When {
    Never,
    Auto,
    Always,
}

/// What the settings `partition` and `cache` ask for.
#[derive(Clone, Copy, Debug)]
pub struct Partitioning {
    when: When,
    cache_bytes: u64,
}

/// The time of some rows on each path.
#[derive(Clone, Copy, Debug)]
pub struct Times {
    direct: f64,
    partitioned: f64,
}

/// What the time of an insert follows from.
#[derive(Clone, Copy)]
pub struct Filling {
    pub key_bytes: u32,
    /// All that moves with a row.
    pub row_bytes: u32,
    pub splits: u32,
    /// Whether the direct path takes more than one swap a row.
    pub elects: bool,
    pub is_empty: bool,
}

impl Partitioning {
    pub fn of(
        launcher: &dyn Launcher,
        partition: Option<&str>,
        cache: Option<&str>,
    ) -> Result<Self> {
        let when = match partition {
            // Until these kernels have run on a GPU.
            None | Some("never") => When::Never,
            Some("auto") => When::Auto,
            Some("always") => When::Always,
            Some(other) => {
                let allowed = "`never`, `auto` or `always`";
                return Err(error!(
                    InvalidArgument,
                    "`partition` is `{other}`; it may be {allowed}"
                ));
            }
        };
        let mebibytes = |text: &str| {
            let number = text.parse::<u16>().ok().filter(|&number| number > 0).map(u64::from);
            number.ok_or_else(|| {
                error!(InvalidArgument, "`cache` is `{text}`; it may be 1 to 65535 MiB")
            })
        };
        let usual = if launcher.limits().speed == Speed::Large { 32 << 20 } else { 4 << 20 };
        let given = cache.map(mebibytes).transpose()?.map(|mebibytes| mebibytes << 20);
        Ok(Self { when, cache_bytes: given.or_else(|| launcher.cache_bytes()).unwrap_or(usual) })
    }

    pub fn is_off(self) -> bool {
        self.when == When::Never
    }

    pub fn chooses(self, times: Times) -> bool {
        self.when == When::Always || self.when == When::Auto && times.partitioned < times.direct
    }

    /// The bits of the parts that a lookup visits in turn. Fewer parts make for longer runs of adjacent
    /// rows, so each takes up to a quarter of the cache.
    pub fn lookup_bits(self, table_bytes: u64) -> u32 {
        let wanted = (4 * table_bytes).div_ceil(self.cache_bytes).next_power_of_two().ilog2();
        // A forced path is there to be tested, so it has several parts.
        if self.when == When::Always { wanted.max(5) } else { wanted }
    }

    pub fn of_lookup(self, table_bytes: u64, parts: u32, rows: u32, widths: (u32, u32)) -> Times {
        let (table, rows) = (table_bytes as f64, f64::from(rows));
        let (key, result) = (f64::from(widths.0), f64::from(widths.1));
        let moved = 3.0 * key + 2.0 * (4.0 + result);
        let read = self.time_of(&READ, table / f64::from(parts));
        let fetched = table.min(rows * READ.uncached);
        Times {
            direct: rows * self.time_of(&READ, table),
            partitioned: rows * (moved + read) + fetched + (SPLIT_LAUNCHES + 1.0) * LAUNCH,
        }
    }

    pub fn of_insert(self, table_bytes: u64, rows: u32, filling: Filling) -> Times {
        let (table, rows, splits) =
            (table_bytes as f64, f64::from(rows), f64::from(filling.splits));
        let (key, row) = (f64::from(filling.key_bytes), f64::from(filling.row_bytes));
        let election = if filling.elects { self.time_of(&READ, table) + SWAP.cached } else { 0.0 };
        let (lookup, table_passes) = if filling.is_empty { (0.0, 1.0) } else { (READ.cached, 2.0) };
        let per_row = splits * (key + 2.0 * row) + row + lookup;
        let launches = splits * SPLIT_LAUNCHES + 4.0;
        Times {
            direct: rows * (self.time_of(&SWAP, table) + election),
            partitioned: rows * per_row + table * table_passes + launches * LAUNCH,
        }
    }

    /// Of one random access to this many bytes. Half of the cache counts, as rows stream through it too.
    fn time_of(self, access: &Access, bytes: f64) -> f64 {
        let hits = (self.cache_bytes as f64 / 2.0 / bytes).min(1.0);
        hits * access.cached + (1.0 - hits) * access.uncached
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AUTO: Partitioning = Partitioning { when: When::Auto, cache_bytes: 50 << 20 };

    fn times(table_bytes: u64, rows: u32) -> [Times; 2] {
        let filling =
            Filling { key_bytes: 4, row_bytes: 8, splits: 2, elects: false, is_empty: true };
        let parts = 1 << AUTO.lookup_bits(table_bytes);
        [
            AUTO.of_lookup(table_bytes, parts, rows, (4, 4)),
            AUTO.of_insert(table_bytes, rows, filling),
        ]
    }

    #[test]
    fn only_a_batch_that_is_large_beside_a_table_out_of_cache_is_partitioned() {
        let choice = |table_bytes, rows| times(table_bytes, rows).map(|times| AUTO.chooses(times));
        assert_eq!(choice(1 << 30, 100_000_000), [true; 2]);
        assert_eq!(choice(1 << 30, 1_000_000), [false; 2]);
        assert_eq!(choice(16 << 20, 100_000_000), [false; 2]);
    }

    /// Reserving scratch for the largest batch relies on this.
    #[test]
    fn the_choice_changes_once_as_a_batch_grows() {
        for (table_bytes, path) in (20..36).flat_map(|bits| [(1 << bits, 0), (1 << bits, 1)]) {
            let rows = (1..112).map(|step| 2f64.powf(f64::from(step) / 4.0) as u32);
            assert!(rows.map(|rows| AUTO.chooses(times(table_bytes, rows)[path])).is_sorted());
        }
    }
}
