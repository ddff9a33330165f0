//! `reserve_slots`.

use fastrand::Rng;
use hashaccel::raw::{self, RawSlots};
use hashaccel::{Buckets, Device, ErrorKind, Stream};
use serde_json::Value;

use super::arrays::{Arrays, raw};
use crate::guarded::Guarded;
use crate::scratch::{capped, needed, peak_within_cap};
use crate::{Outcome, Stop, list_cases, require, same_rows};

list_cases!("tables::slots":
    quick [
        every_recorded_case_is_equal_in_all_five_outputs,
        random_reservations_equal_the_model,
        a_start_out_of_range_is_a_fault_and_an_overfull_bucket_is_left_alone,
        rows_that_meet_after_many_rounds_are_served_by_round_and_then_by_row,
        a_cap_changes_no_recorded_answer,
        a_cap_changes_no_random_reservation,
    ]
    long [
        large_and_crowded_reservations_equal_the_model,
        rows_that_find_no_slot_come_to_an_end,
        a_cap_changes_no_slot_of_frequent_keys,
        a_cap_keeps_no_row_going_round_full_buckets,
    ]
);

/// Inputs with the answers of the Xtructure library's Pallas kernel. See `data/README.md`.
const RECORDED: &str = include_str!("../../data/reserve_slots.jsonl");

const OUTPUTS: [&str; 5] = ["fill", "occupancy", "bucket", "slot", "placed"];

/// In the order of [`OUTPUTS`].
type Answer = [Vec<u32>; 5];

struct Problem {
    bucket_size: u32,
    max_probes: Option<u64>,
    fill: Vec<u32>,
    occupancy: Vec<u32>,
    start: Vec<u32>,
    step: Vec<u32>,
    active: Option<Vec<u32>>,
}

impl Problem {
    /// Any steps, on buckets that are partly filled.
    fn random(random: &mut Rng, buckets: u32, bucket_size: u32, rows: usize) -> Self {
        let most = random.u32(..=bucket_size);
        let fill = Vec::from_iter((0..buckets).map(|_| random.u32(..=most)));
        let (starts, odd) = (buckets >> random.u32(..=buckets.ilog2() / 2), random.u32(..2));
        Self {
            bucket_size,
            max_probes: random.bool().then(|| random.u64(1..=buckets.min(9).into())),
            occupancy: Vec::new(),
            fill: Vec::new(),
            start: (0..rows).map(|_| random.u32(..starts)).collect(),
            step: (0..rows).map(|_| random.u32(..) | odd).collect(),
            active: random.bool().then(|| (0..rows).map(|_| random.u32(..4).min(1)).collect()),
        }
        .with_fill(fill)
    }

    fn with_fill(self, fill: Vec<u32>) -> Self {
        let occupancy = fill.iter().map(|&fill| ((1u64 << fill.min(32)) - 1) as u32).collect();
        Self { fill, occupancy, ..self }
    }

    fn is_active(&self, row: usize) -> bool {
        self.active.as_ref().is_none_or(|active| active[row] != 0)
    }

    /// The definition: every round, and in each the waiting rows one at a time.
    fn answer(&self) -> Answer {
        let (rows, buckets) = (self.start.len(), self.fill.len() as u32);
        let [mut fill, mut occupancy, mut bucket] =
            [&self.fill, &self.occupancy, &self.start].map(Vec::clone);
        let (mut slot, mut placed) = (vec![0; rows], vec![0; rows]);
        let mut waiting = Vec::from_iter(
            (0..rows).filter(|&row| self.is_active(row) && self.start[row] < buckets),
        );
        for round in 0..self.max_probes.map_or(buckets, |probes| probes as u32) {
            waiting.retain(|&row| {
                let at = self.start[row].wrapping_add(self.step[row].wrapping_mul(round)) % buckets;
                let fill = &mut fill[at as usize];
                if *fill < self.bucket_size {
                    (bucket[row], slot[row], placed[row]) = (at, *fill, 1);
                    occupancy[at as usize] |= 1 << *fill;
                    *fill += 1;
                }
                placed[row] == 0
            });
        }
        [fill, occupancy, bucket, slot, placed]
    }

    /// Runs it on the device. If it is `varied`, some outputs are left out.
    fn check(&self, device: &Device, random: &mut Rng, want: &Answer, varied: bool) -> Outcome {
        Ok(self.check_on(device, None, random, want, varied)??)
    }

    /// The same, perhaps on a stream of its `own`. The inner error is a refusal for want of memory,
    /// which changed nothing.
    fn check_on(
        &self,
        device: &Device,
        own: Option<&Stream>,
        random: &mut Rng,
        want: &Answer,
        varied: bool,
    ) -> Outcome<hashaccel::Result<()>> {
        let stream = own.unwrap_or(device.as_ref());
        let (mut call, rows) = (Arrays::new(device, random, varied), self.start.len());
        let (start, step) = (call.words(&self.start)?, call.words(&self.step)?);
        let fill = call.words(&self.fill)?;
        let occupancy =
            (!varied || random.bool()).then(|| call.words(&self.occupancy)).transpose()?;
        let [active_bytes, placed_bytes] = [(); 2].map(|()| if random.bool() { 1 } else { 4 });
        // A flag is set by any one of its bits.
        let flags = self.active.as_ref().map(|active| {
            Vec::from_iter(active.iter().map(|flag| flag << random.u16(..8 * active_bytes)))
        });
        let active = flags.map(|flags| match active_bytes {
            4 => call.words(&flags),
            _ => call.data(&Vec::from_iter(flags.iter().map(|&flag| flag as u8)), 1),
        });
        let active = active.transpose()?;
        let (bucket, slot) = (call.output(rows, 4)?, call.output(rows, 4)?);
        let placed = call.output(rows, placed_bytes.into())?;
        let options = RawSlots {
            active: raw(&active).map(|active| (active, active_bytes)),
            max_probes: self.max_probes,
            bucket: raw(&bucket),
            slot: raw(&slot),
            placed: raw(&placed).map(|placed| (placed, placed_bytes)),
        };
        if own.is_some() {
            device.wait()?;
        }
        // SAFETY: guarded arrays may be written.
        let result = unsafe {
            let buckets = Buckets::from_raw(self.bucket_size, fill.raw(), raw(&occupancy));
            raw::reserve_slots(stream, buckets, start.raw(), step.raw(), options)
        };
        let outputs: [Option<Guarded>; 5] = [Some(fill), occupancy, bucket, slot, placed];
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory) {
            stream.wait()?;
            for (name, array) in OUTPUTS.into_iter().zip(&outputs) {
                array.iter().try_for_each(|array| array.check_unchanged(name))?;
            }
            return Ok(result);
        }
        let mut faulted = call.raised(result, ErrorKind::InvalidArgument)?;
        match own.map_or(Ok(()), Stream::wait) {
            Err(error) if error.kind() == ErrorKind::InvalidArgument => faulted = true,
            result => result?,
        }
        let is_stray = |row| self.is_active(row) && self.start[row] as usize >= self.fill.len();
        require!(
            faulted == (0..rows).any(is_stray),
            "the fault is {faulted}, which the starts deny"
        );
        start.check_unchanged("start")?;
        step.check_unchanged("step")?;

        for ((name, array), want) in OUTPUTS.into_iter().zip(outputs).zip(want) {
            let Some(array) = array else { continue };
            let got =
                array.read_words(name, if name == "placed" { placed_bytes.into() } else { 4 })?;
            same_rows(name, &Vec::from_iter(got.into_iter().map(|word| word as u32)), want)?;
        }
        Ok(Ok(()))
    }

    /// Runs it with the least scratch that it asks for, with a byte less, and with more.
    fn check_under_caps(&self, device: &Device, random: &mut Rng, want: &Answer) -> Outcome {
        let (rows, buckets) = (self.start.len() as u64, self.fill.len() as u64);
        let more = [random.u64(..=4 * rows), random.u64(..=40 * rows)];
        let mut run = |cap| {
            let stream = capped(device, Some(cap))?;
            let varied = cap % 2 == 1;
            let mut check = || self.check_on(device, Some(&stream), random, want, varied);
            // With the most room, a second call gets the scratch as the first left it.
            let result =
                if cap > 6000 + 4 * rows { check().and_then(|_| check()) } else { check() };
            let result = result.and_then(|result| peak_within_cap(&stream).map(|_| result));
            result.map_err(|stop| stop.within(format!("{}, cap {cap}", self.describe())))
        };
        let floor = needed(run(0)?, 0)?;
        require!(floor <= 6000 + (2 * rows + buckets) / 8, "{}: {floor} bytes", self.describe());
        same_rows("the bytes needed", &[needed(run(floor - 1)?, floor - 1)?], &[floor])?;
        [0].into_iter().chain(more).try_for_each(|more| Ok(run(floor + more)??))
    }

    fn describe(&self) -> String {
        let (rows, buckets, size, probes) =
            (self.start.len(), self.fill.len(), self.bucket_size, self.max_probes);
        format!("{rows} rows, {buckets} buckets of {size}, max_probes {probes:?}")
    }

    fn check_against_the_model(&self, device: &Device, random: &mut Rng, varied: bool) -> Outcome {
        self.check(device, random, &self.answer(), varied)
            .map_err(|stop| stop.within(self.describe()))
    }
}

fn each_recorded_case(mut check: impl FnMut(Problem, Answer) -> Outcome) -> Outcome {
    same_rows("the number of cases", &[RECORDED.lines().count()], &[12])?;
    for line in RECORDED.lines() {
        let case: Value =
            serde_json::from_str(line).map_err(|cause| Stop::Failed(cause.to_string()))?;
        let number = |value: &Value| value.as_u64().expect("the file holds numbers") as u32;
        let numbers = |name: &str| -> Vec<u32> {
            case[name].as_array().expect("the file holds arrays").iter().map(number).collect()
        };
        let problem = Problem {
            bucket_size: number(&case["bucket_size"]),
            max_probes: Some(number(&case["max_probes"]).into()),
            fill: numbers("fill"),
            occupancy: numbers("occupancy"),
            start: numbers("start"),
            step: numbers("step"),
            active: Some(numbers("active")),
        };
        let want = OUTPUTS.map(|name| numbers(&format!("want_{name}")));
        same_rows("the model's own answer", &problem.answer(), &want)
            .and_then(|()| check(problem, want))
            .map_err(|stop| stop.within(&case["name"]))?;
    }
    Ok(())
}

fn every_recorded_case_is_equal_in_all_five_outputs(device: &Device) -> Outcome {
    let random = &mut Rng::with_seed(1);
    each_recorded_case(|problem, want| problem.check(device, random, &want, false))
}

fn random_reservations_equal_the_model(device: &Device) -> Outcome {
    let random = &mut Rng::with_seed(2);
    for bucket_size in 1..=32 {
        let buckets = 1 << random.u32(..6);
        let rows = random.usize(..=(buckets * bucket_size) as usize + 3);
        Problem::random(random, buckets, bucket_size, rows)
            .check_against_the_model(device, random, true)?;
    }
    Ok(())
}

fn a_start_out_of_range_is_a_fault_and_an_overfull_bucket_is_left_alone(
    device: &Device,
) -> Outcome {
    let random = &mut Rng::with_seed(3);
    for stray in [16, 17, 1 << 31, u32::MAX] {
        let mut problem = Problem::random(random, 16, 4, 70);
        problem.fill[..4].copy_from_slice(&[5, 33, 1 << 31, u32::MAX]);
        problem.occupancy[..8].fill_with(|| random.u32(..));
        problem.start[random.usize(..70)] = stray;
        // Only the start of an active row counts.
        let others = problem.start.iter().map(|&start| u32::from(start != stray)).collect();
        for active in [None, Some(others)] {
            problem.active = active;
            problem.check_against_the_model(device, random, false)?;
        }
    }
    Ok(())
}

fn rows_that_meet_after_many_rounds_are_served_by_round_and_then_by_row(
    device: &Device,
) -> Outcome {
    const BUCKETS: u32 = 1 << 16;
    let random = &mut Rng::with_seed(6);
    for (size, rounds) in [(1, 600..900), (3, 505..520), (4, 600..604)] {
        // Each row is aimed at one of the few buckets that have room.
        let (open, mut fill) =
            ([(); 5].map(|()| random.u32(..BUCKETS)), vec![size; BUCKETS as usize]);
        open.iter().for_each(|&bucket| fill[bucket as usize] = 0);
        let step = Vec::from_iter((0..60).map(|_| random.u32(..)));
        let start = Vec::from_iter(step.iter().map(|step| {
            let way = step.wrapping_mul(random.u32(rounds.clone()));
            open[random.usize(..open.len())].wrapping_sub(way) % BUCKETS
        }));
        let problem = Problem::random(random, 1, size, 0).with_fill(fill);
        Problem { start, step, active: None, max_probes: Some(1000), ..problem }
            .check_against_the_model(device, random, false)?;
    }
    Ok(())
}

fn large_and_crowded_reservations_equal_the_model(device: &Device) -> Outcome {
    let random = &mut Rng::with_seed(4);
    for (buckets, size, rows, probes) in
        [(1 << 14, 8, 100_001, 40), (1 << 17, 1, 70_000, 9), (64, 32, 40_000, 64)]
    {
        let problem =
            Problem::random(random, buckets, size, rows).with_fill(vec![0; buckets as usize]);
        Problem { max_probes: Some(probes), ..problem }
            .check_against_the_model(device, random, false)?;
    }
    // Every row starts in one bucket. With one step they move together, and with many they scatter.
    for spread in [0, 2] {
        let problem = Problem::random(random, 256, 32, 7000);
        let (start, step) = (vec![3; 7000], (0..7000).map(|row| spread * row + 1).collect());
        Problem { start, step, max_probes: None, ..problem }
            .check_against_the_model(device, random, false)?;
    }
    Ok(())
}

fn rows_that_find_no_slot_come_to_an_end(device: &Device) -> Outcome {
    const BUCKETS: u32 = 1 << 17;
    let random = &mut Rng::with_seed(5);
    // No bucket is free; or only the last, which a step of 1 meets last and even steps never do.
    for (last, steps) in [(2, [1, 3, 0, 5]), (0, [0, 2, 1 << 16, 1 << 31]), (0, [1, 1, 1, 0])] {
        let mut fill = vec![2; BUCKETS as usize];
        fill[BUCKETS as usize - 1] = last;
        let problem = Problem::random(random, BUCKETS, 2, 4).with_fill(fill);
        Problem {
            start: vec![0; 4],
            step: steps.to_vec(),
            active: None,
            max_probes: None,
            ..problem
        }
        .check_against_the_model(device, random, false)?;
    }
    Ok(())
}

fn a_cap_changes_no_recorded_answer(device: &Device) -> Outcome {
    let random = &mut Rng::with_seed(7);
    // Idle rows go between the others, so that no case is too small for the slower path.
    let spread = |rows: &[u32]| {
        Vec::from_iter(rows.iter().flat_map(|&row| [0; 28].into_iter().chain([row])).chain([0]))
    };
    each_recorded_case(|problem, [fill, occupancy, bucket, slot, placed]| {
        let (start, step) = (spread(&problem.start), spread(&problem.step));
        let active = problem.active.as_deref().map(spread);
        let want = [fill, occupancy, spread(&bucket), spread(&slot), spread(&placed)];
        Problem { start, step, active, ..problem }.check_under_caps(device, random, &want)
    })
}

fn a_cap_changes_no_random_reservation(device: &Device) -> Outcome {
    let random = &mut Rng::with_seed(8);
    for (buckets, size, rows) in [
        (1, 32, 256),
        (8, 17, 300),
        (64, 32, 1500),
        (128, 3, 385),
        (256, 1, 700),
        (512, 4, 1200),
        (1024, 2, 1023),
    ] {
        let mut problem = Problem::random(random, buckets, size, rows);
        problem.start[random.usize(..rows)] = buckets;
        problem.fill[random.usize(..buckets as usize)] |= u32::from(buckets > 1) << 31;
        for max_probes in [None, Some(random.u64(1..=buckets.min(40).into()))] {
            problem.max_probes = max_probes;
            problem.check_under_caps(device, random, &problem.answer())?;
        }
    }
    // A few rows with long stretches of idle ones between them.
    let mut problem = Problem::random(random, 64, 4, 40_000);
    let is_active = |row| !(300..35_000).contains(&row) && random.u8(..20) == 0;
    problem.active = Some((0..40_000).map(is_active).map(u32::from).collect());
    problem.check_under_caps(device, random, &problem.answer())
}

/// Each key is a start and a step. They crowd the same buckets, and many rows are never placed.
fn a_cap_changes_no_slot_of_frequent_keys(device: &Device) -> Outcome {
    let random = &mut Rng::with_seed(9);
    for (keys, size, is_sorted) in
        [(1, 1, true), (2, 3, false), (3, 2, true), (9, 1, false), (40, 2, true), (300, 1, false)]
    {
        let routes = Vec::from_iter((0..keys).map(|_| (random.u32(..40), random.u32(1..=12))));
        let mut rows = Vec::from_iter((0..900).map(|_| routes[random.usize(..keys)]));
        if is_sorted {
            rows.sort_unstable();
        }
        // Every other stretch of buckets is full.
        let fill =
            (0..1024).map(|bucket| if bucket & 128 == 0 { size } else { random.u32(..size) });
        let (fill, (start, step)) = (fill.collect(), rows.into_iter().unzip());
        let problem = Problem::random(random, 1, size, 0).with_fill(fill);
        let max_probes = (keys % 2 == 0).then_some(333);
        let problem = Problem { start, step, active: None, max_probes, ..problem };
        problem.check_under_caps(device, random, &problem.answer())?;
    }
    Ok(())
}

/// If each row went round its cycle, this would take 2²⁹ probes or more.
fn a_cap_keeps_no_row_going_round_full_buckets(device: &Device) -> Outcome {
    const BUCKETS: u32 = 1 << 18;
    const ROWS: u32 = 4096;
    let random = &mut Rng::with_seed(10);
    // Only one slot is free. An odd step soon finds it, and even or zero ones never do.
    for first_step in [1, 0] {
        let mut fill = vec![1; BUCKETS as usize];
        fill[41] = 0;
        let start = Vec::from_iter((0..ROWS).map(|row| 2 * row));
        let step = Vec::from_iter((0..ROWS).map(|row| first_step + 2 * row));
        let problem = Problem::random(random, 1, 1, 0).with_fill(fill);
        let problem = Problem { start, step, active: None, max_probes: Some(50), ..problem };
        let want = problem.answer();
        Problem { max_probes: None, ..problem }.check_under_caps(device, random, &want)?;
    }
    Ok(())
}
