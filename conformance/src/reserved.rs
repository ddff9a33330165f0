//! Sizing and reserving the scratch of groups, partitions, joins and slot reservations.

use std::fmt::Debug;

use fastrand::Rng;
use hashaccel::{
    Attention, Batches, Buckets, Columns, Device, DeviceKind, ErrorKind, Grouping, JoinKind,
    JoinOptions, JoinTable, Result, Set, Stream, TableOptions, Tensor, Work, group, group_with,
    join, partition, partition_with, reserve_slots,
};

use crate::scratch::capped;
use crate::{Outcome, inspected, list_cases, require};

list_cases!("scratch::reserved":
    quick [
        a_group_takes_only_what_was_reserved,
        a_partition_takes_only_what_was_reserved,
        a_join_takes_only_what_was_reserved,
        a_slot_reservation_takes_only_what_was_reserved,
        kinds_of_call_share_what_is_reserved_until_a_cap_frees_it,
        under_a_cap_reserving_takes_what_fits,
        impossible_work_is_refused,
    ]
    long []
);

/// Holds a call to the promise of its size, which `scratch` gives, and reserves if it is told to.
pub(crate) fn is_enough<T: PartialEq>(
    device: &Device,
    scratch: impl Fn(&Stream, bool) -> Result<u64>,
    call: impl Fn(&Stream) -> Result<T>,
) -> Outcome {
    let free = capped(device, None)?;
    let bytes = inspected(scratch(&free, false))?;
    holds_just(&free, 0)?;
    let answer = call(&free)?;
    free.wait()?;
    let peak = free.scratch_usage()?.peak;
    // A CPU is sized for all the threads that the densest mask would wake.
    let slack = if device.kind() == DeviceKind::Cpu { 2 } else { 1 };
    require!(
        peak <= bytes && bytes <= peak * 3 / 2 * slack + 1024,
        "{bytes} bytes for a peak of {peak}"
    );
    for cap in [Some(bytes), None] {
        let stream = capped(device, cap)?;
        scratch(&stream, true)?;
        holds_just(&stream, bytes)?;
        // The last call, whose outputs the caller may check, finds what another has left in the scratch.
        for _ in 0..1 + usize::from(cap.is_none()) {
            require!(call(&stream)? == answer, "the answer changed, under a cap of {cap:?}");
        }
        stream.wait()?;
        holds_just(&stream, bytes)?;
    }
    Ok(())
}

/// Fails unless the stream holds these bytes, and has held no more.
pub(crate) fn holds_just(stream: &Stream, bytes: u64) -> Outcome {
    let usage = stream.scratch_usage()?;
    require!((usage.held, usage.peak) == (bytes, bytes), "{usage:?}, and not {bytes} bytes");
    Ok(())
}

fn serves<T: PartialEq>(
    device: &Device,
    work: Work,
    call: impl Fn(&Stream) -> Result<T>,
) -> Outcome {
    is_enough(device, |stream, reserve| stream.scratch_for(work, reserve), call)
        .map_err(|stop| stop.within(format!("{work:?}")))
}

/// Keys that repeat now and then: for a CPU, enough to sort in two levels and on several threads.
fn keys(device: &Device) -> Vec<u32> {
    let rows = if device.kind() == DeviceKind::Cpu { 140_000 } else { 2000 };
    let mut random = Rng::with_seed(1);
    (0..rows).map(|_| random.u32(..rows)).collect()
}

fn flags(keys: &[u32]) -> Vec<bool> {
    keys.iter().map(|key| key % 7 != 0).collect()
}

fn a_group_takes_only_what_was_reserved(device: &Device) -> Outcome {
    let keys = keys(device);
    let (work, valid) = (Work::group(keys.len() as u64, 4), flags(&keys));
    serves(device, work, |stream| Ok(group(stream, &keys)?.rows))?;
    serves(device, work.nulls().ids(), |stream| {
        let (columns, mut ids) = (Columns::new(&keys).validity(&valid), vec![0; keys.len()]);
        Ok(group_with(stream, &columns, Grouping::new().ids(&mut ids))?.rows)
    })
}

fn a_partition_takes_only_what_was_reserved(device: &Device) -> Outcome {
    let keys = keys(device);
    let (rows, short) = (keys.len() as u64, Vec::from_iter(keys.iter().map(|&key| key as u16)));
    serves(device, Work::partition(rows, 2, 1500), |stream| {
        Ok(partition(stream, &short, 1500)?.rows)
    })?;
    serves(device, Work::partition(rows, 8, 7).columns().ids(), |stream| {
        let (columns, mut ids) = (Columns::new(&keys).and(&keys), vec![0; keys.len()]);
        Ok(partition_with(stream, &columns, 7, Grouping::new().ids(&mut ids))?.rows)
    })
}

fn a_join_takes_only_what_was_reserved(device: &Device) -> Outcome {
    let keys = keys(device);
    let (rows, valid) = (keys.len() as u64, flags(&keys));
    let (few, all) =
        (Columns::new(&keys[..100]).validity(&valid[..100]), Columns::new(&keys).validity(&valid));
    serves(device, Work::join(100, rows, 4), |stream| {
        join(stream, &keys[..100], &keys, JoinKind::Inner)
    })?;
    serves(device, Work::join(rows, 100, 4).nulls(), |stream| {
        let equal = JoinTable::with_options(stream, &few, JoinOptions::new().nulls_equal())?;
        Ok((equal.probe(&all, JoinKind::Semi)?.len(), join(stream, &all, &few, JoinKind::Anti)?))
    })
}

/// Most rows have to move on, some for many rounds.
fn crowd(stream: &Stream) -> Result<impl PartialEq + Debug + use<>> {
    let (start, mut fill) = (Vec::from_iter((0..300).map(|row| row % 3)), [0; 64]);
    let slots = reserve_slots(stream, Buckets::new(4, &mut fill), &start, &[1; 300])?;
    Ok((slots.bucket, slots.slot))
}

fn a_slot_reservation_takes_only_what_was_reserved(device: &Device) -> Outcome {
    serves(device, Work::slots(300, 64, 4), crowd)
}

fn kinds_of_call_share_what_is_reserved_until_a_cap_frees_it(device: &Device) -> Outcome {
    let (stream, work) = (capped(device, None)?, Work::slots(50_000, 1 << 16, 4));
    let bytes = inspected(stream.scratch_bytes(work))?;
    let x = Tensor::new(&[1f32; 80], [10, 8]);
    stream.reserve_scratch(work)?;
    Attention::new(x, x, x).reserve_scratch(&stream)?;
    stream.set_scratch_cap(Some(bytes))?;
    Attention::new(x, x, x).forward(&stream)?;
    crowd(&stream)?;
    holds_just(&stream, bytes)?;
    stream.set_scratch_cap(Some(bytes - 1))?;
    holds_just(&stream, 0)
}

fn under_a_cap_reserving_takes_what_fits(device: &Device) -> Outcome {
    let keys = keys(device);
    let (work, columns) =
        (Work::group(keys.len() as u64, 8).columns(), Columns::new(&keys).and(&keys));
    let (bytes, answer) = (inspected(device.scratch_bytes(work))?, group(device, &columns)?.rows);
    for cap in [bytes * 9 / 10, bytes / 3] {
        let stream = capped(device, Some(cap))?;
        stream.reserve_scratch(work)?;
        let held = stream.scratch_usage()?.held;
        require!((cap / 4..=cap).contains(&held), "{held} bytes are reserved under a cap of {cap}");
        require!(group(&stream, &columns)?.rows == answer, "a cap of {cap} changed the answer");
        require!(stream.scratch_usage()?.held >= held, "the call freed what was reserved");
    }

    // A table's keys are packed in the same way.
    let stream = capped(device, Some(4 * keys.len() as u64 + 16_000))?;
    let mut set =
        Set::<[u32; 2]>::with_options(&stream, TableOptions::new().capacity(200_000).fixed())?;
    set.reserve_scratch(Batches::new(4 * keys.len() as u64).columns())?;
    let held = stream.scratch_usage()?.held;
    set.insert(&columns)?;
    holds_just(&stream, held)?;

    // An export unpacks its keys in what is reserved, though the cap has no other room.
    let stream = capped(device, None)?;
    let mut set = Set::<u16>::new(&stream)?;
    set.insert(&Vec::from_iter(0..3000))?;
    stream.set_scratch_cap(Some(0))?;
    stream.set_scratch_cap(Some(set.scratch_bytes(1000)?))?;
    set.reserve_scratch(1000)?;
    require!(set.keys()?.len() == 3000, "the export lost keys");
    Ok(())
}

fn impossible_work_is_refused(device: &Device) -> Outcome {
    use ErrorKind::{InvalidArgument, OutOfMemory, Unsupported};
    let stream = capped(device, None)?;
    for (work, kinds) in [
        (Work::group(9, 0), [InvalidArgument; 2]),
        (Work::group(9, u64::MAX).nulls(), [InvalidArgument; 2]),
        (Work::partition(9, 8, 0), [InvalidArgument; 2]),
        (Work::slots(9, 3, 4), [InvalidArgument; 2]),
        (Work::slots(9, 4, 33), [InvalidArgument; 2]),
        (Work::slots(1 << 32, 4, 4), [Unsupported; 2]),
        (Work::group(u64::MAX, 8).ids(), [OutOfMemory; 2]),
        (Work::join(u64::MAX, 9, 8), [OutOfMemory; 2]),
        (Work::partition(1 << 55, 256, 9).nulls(), [OutOfMemory; 2]),
        (Work::group(1 << 55, 8), [OutOfMemory, Unsupported]),
    ] {
        let refusal = stream.reserve_scratch(work).map_err(|error| error.kind());
        require!(refusal.is_err_and(|kind| kinds.contains(&kind)), "{work:?} gave {refusal:?}");
    }
    let held = stream.scratch_usage()?.held;
    require!(held == 0, "{held} bytes are held");
    Ok(())
}
