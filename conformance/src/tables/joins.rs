//! `join`, `join_count`, and a right side that is probed many times.

use fastrand::Rng;
use hashaccel::JoinKind::{self, Anti, Inner, Left, Semi};
use hashaccel::raw::RawKeys;
use hashaccel::{Columns, Device, JoinOptions, JoinTable, Probe, Stream, join, join_count};
use hashbrown::HashMap;

use super::arrays::{Arrays, raw, same_numbers};
use super::groups::key_shapes;
use super::shape::{Shape, distinct, drawn, each, hot, maybe_mask};
use crate::{Outcome, list_cases, same_rows};

list_cases!("tables::joins":
    quick [a_null_matches_nothing_and_is_not_a_masked_row, every_kind_equals_the_model]
    long [large_and_skewed_joins_equal_the_model, a_count_and_a_piece_reach_past_32_bits]
);

pub const KINDS: [JoinKind; 4] = [Inner, Left, Semi, Anti];

/// A right side on the device, beside each key's rows.
pub struct Right<'a> {
    stream: &'a Stream,
    shape: Shape,
    columns: Vec<usize>,
    table: JoinTable,
    rows: HashMap<Vec<u8>, Vec<i64>>,
}

impl<'a> Right<'a> {
    pub fn new(
        on: &'a impl AsRef<Stream>,
        random: &mut Rng,
        shape: Shape,
        numbers: &[u64],
        mask: Option<&[bool]>,
        nulls_equal: bool,
    ) -> Outcome<Self> {
        let (packed, mut rows) = (shape.keys(numbers), HashMap::<_, Vec<i64>>::new());
        for (row, key) in packed.chunks(shape.key_bytes).enumerate() {
            let has_null = key[shape.field_bytes()..].iter().any(|&bits| bits != 0);
            if mask.is_none_or(|mask| mask[row]) && (nulls_equal || !has_null) {
                rows.entry(key.to_vec()).or_default().push(row as i64);
            }
        }
        let is_whole = shape.nullable.is_empty() && random.bool();
        let columns = if is_whole { vec![shape.key_bytes] } else { shape.columns(random) };
        let mut call = Arrays::new(on, random, false);
        let (keys, mask) = (call.keys(&packed, shape.key_bytes, &columns)?, call.mask(mask)?);
        let options = mask.raw().into_iter().fold(JoinOptions::new(), JoinOptions::mask);
        let options = if nulls_equal { options.nulls_equal() } else { options };
        let table = JoinTable::from_raw(on.as_ref(), RawKeys::Columns(&keys.raw()), options)?;
        keys.check_unchanged()?;
        Ok(Self { stream: on.as_ref(), shape, columns, table, rows })
    }

    /// Probes under a random mask, and checks the count, all pairs, and some pieces.
    pub fn probe(&self, random: &mut Rng, numbers: &[u64], kind: JoinKind) -> Outcome {
        let (packed, mask) = (self.shape.keys(numbers), maybe_mask(random, numbers.len()));
        let (mut want_left, mut want_right) = (Vec::new(), Vec::new());
        for (row, key) in packed.chunks(self.shape.key_bytes).enumerate() {
            want_right.extend_from_slice(match (kind, self.rows.get(key)) {
                _ if mask.as_ref().is_some_and(|mask| !mask[row]) => &[],
                (Inner | Left, Some(rows)) => rows,
                (Semi, Some(rows)) => &rows[..1],
                (Left | Anti, None) => &[-1],
                _ => &[],
            });
            want_left.resize(want_right.len(), row as i64);
        }

        // The matches need neither the keys nor the mask once they are made.
        let matches = {
            let mut call = Arrays::new(self.stream, random, false);
            let keys = call.keys(&packed, self.shape.key_bytes, &self.columns)?;
            let mask = call.mask(mask.as_deref())?;
            let options = mask.raw().into_iter().fold(Probe::new(), Probe::mask);
            self.table.probe_raw(RawKeys::Columns(&keys.raw()), kind, options)?
        };
        let pairs = want_left.len();
        same_rows(&format!("the count of {kind:?}"), &[matches.len()], &[pairs as u64])?;
        let first = random.usize(..=pairs);
        for (piece, varied) in [(0..pairs, false), (first..random.usize(first..=pairs), true)] {
            let mut call = Arrays::new(self.stream, random, varied);
            let (width, row_type, first) = (call.id_bytes, call.id_type(), piece.start as u64);
            let (left, right) =
                (call.output(piece.len(), width)?, call.output(piece.len(), width)?);
            // SAFETY: guarded arrays may be written.
            unsafe { matches.write(None, first, row_type, raw(&left), raw(&right))? };
            same_numbers("left", &left, width, &want_left[piece.clone()])
                .and_then(|()| same_numbers("right", &right, width, &want_right[piece.clone()]))
                .map_err(|stop| stop.within(format!("{kind:?}, pairs {piece:?}")))?;
        }
        Ok(())
    }
}

fn a_null_matches_nothing_and_is_not_a_masked_row(device: &Device) -> Outcome {
    let (left, right) = ([0u32, 0, 5, 6, 6], [5u32, 0, 5, 9]);
    let left = Columns::new(&left).validity(&[true, false, true, true, false]);
    let right = Columns::new(&right).validity(&[true, false, true, true]);
    let answers: [(JoinKind, &[i64], &[i64]); 4] = [
        (Inner, &[2, 2], &[0, 2]),
        (Left, &[0, 1, 2, 2, 3, 4], &[-1, -1, 0, 2, -1, -1]),
        (Semi, &[2], &[0]),
        (Anti, &[0, 1, 3, 4], &[-1; 4]),
    ];
    for (kind, want_left, want_right) in answers {
        let want = (want_left.to_vec(), want_right.to_vec());
        same_rows(&format!("{kind:?}"), &[join(device, &left, &right, kind)?], &[want])?;
    }
    let table = JoinTable::with_options(device, &right, JoinOptions::new().nulls_equal())?;
    let matches =
        table.probe_with(&left, Left, Probe::new().mask(&[true, true, false, false, true]))?;
    same_rows("equal nulls", &[matches.pairs()?], &[(vec![0, 1, 4], vec![-1, 1, 1])])
}

fn every_kind_equals_the_model(device: &Device) -> Outcome {
    let random = &mut Rng::with_seed(1);
    each(&key_shapes(), |shape| {
        // No rows; distinct keys, which need no groups; repeats, with and without equal nulls; and
        // distinct keys under a mask, which need no offsets.
        let sides = [
            vec![],
            distinct(0..200),
            drawn(random, 500, 200),
            drawn(random, 300, 200),
            distinct(0..300),
        ];
        for (side, keys) in sides.iter().enumerate() {
            let mask = match side {
                1 => None,
                4 => Some(keys.iter().map(|_| random.bool()).collect()),
                _ => maybe_mask(random, keys.len()),
            };
            let right = Right::new(device, random, shape, keys, mask.as_deref(), side == 3)?;
            for kind in KINDS {
                let rows = [0, 1, 257, 600, 600, 600][random.usize(..6)];
                let left = drawn(random, rows, 300);
                right
                    .probe(random, &left, kind)
                    .map_err(|stop| stop.within(format!("side {side}")))?;
            }
        }
        Ok(())
    })
}

fn large_and_skewed_joins_equal_the_model(device: &Device) -> Outcome {
    let (random, [narrow, _, wide, ..]) = (&mut Rng::with_seed(2), key_shapes());
    let sorted = |mut keys: Vec<u64>| {
        keys.sort_unstable();
        keys
    };
    let joins = [
        // Runs of one key, as where lines meet their orders.
        (narrow, sorted(drawn(random, 120_001, 40_000)), sorted(distinct(0..35_000))),
        (wide, drawn(random, 70_001, 60_000), drawn(random, 50_000, 40_000)),
        // 10,000 matches for each key, among long stretches of rows that have none.
        (narrow, drawn(random, 50_000, 10_000), distinct(0..4).repeat(10_000)),
        (narrow, hot(random, 40, 1000), hot(random, 40_000, 1000)),
    ];
    for (number, (shape, left, keys)) in joins.into_iter().enumerate() {
        let right = Right::new(device, random, shape, &keys, None, false)?;
        for kind in KINDS {
            right
                .probe(random, &left, kind)
                .map_err(|stop| stop.within(format!("join {number}")))?;
        }
    }
    Ok(())
}

fn a_count_and_a_piece_reach_past_32_bits(device: &Device) -> Outcome {
    const ROWS: u64 = 70_001;
    let keys = vec![7u32; ROWS as usize];
    same_rows("the count", &[join_count(device, &keys, &keys, Inner)?], &[ROWS * ROWS])?;
    let matches = JoinTable::new(device, &keys)?.probe(&keys, Left)?;
    for first in [(1 << 31) - 500, (1 << 32) - 500, 65_000 * ROWS - 500, ROWS * ROWS - 1000] {
        let (left, right) = matches.piece::<i32>(first..first + 1000)?;
        let want = (first..first + 1000).map(|pair| ((pair / ROWS) as i32, (pair % ROWS) as i32));
        let got = Vec::from_iter(left.into_iter().zip(right));
        same_rows(&format!("the piece from {first}"), &got, &Vec::from_iter(want))?;
    }
    Ok(())
}
