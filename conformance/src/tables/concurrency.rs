//! Tables used from several streams and threads, through the typed interface.

use fastrand::Rng;
use hashaccel::{
    Buffer, Device, Erase, ErrorKind, Find, Index, Insert, JoinKind, JoinTable, Map, OnDuplicate,
    Probe, Set, Stream, TableOptions,
};

use super::model::Model;
use super::shape::{Shape, drawn, seeded};
use crate::guarded::word;
use crate::{Outcome, Stop, require, same_rows};

pub fn a_fault_is_reported_once_by_its_own_stream(device: &Device) -> Outcome {
    let stream = Stream::new(device)?;
    let mut set = Set::<u32>::with_options(&stream, TableOptions::new().capacity(2).fixed())?;
    let keys = Buffer::from_slice(&stream, &(0..1000).collect::<Vec<u32>>())?;
    let kind = |result: hashaccel::Result<()>| result.err().map(|error| error.kind());

    let new = set.insert(&keys)?;
    require!(kind(device.wait()).is_none(), "another stream reported the fault");
    require!(kind(set.contains(&[1]).map(drop)).is_none(), "a call on host arrays reported it");
    require!(kind(stream.wait()) == Some(ErrorKind::TableFull), "the next wait did not report it");
    require!(kind(stream.wait()).is_none(), "it was reported twice");
    same_rows("found", &set.contains(&keys)?.to_vec()?, &new.to_vec()?)?;

    set.insert(&keys)?;
    require!(kind(set.len().map(drop)) == Some(ErrorKind::TableFull), "len did not report it");
    Ok(())
}

pub fn calls_on_one_table_keep_their_order_across_streams(device: &Device) -> Outcome {
    const ROWS: u64 = 3000;
    let streams = [Stream::new(device)?, Stream::new(device)?, Stream::new(device)?];
    let keys = Buffer::from_slice(device, &(0..3 * ROWS).collect::<Vec<u64>>())?;
    let mut index = Index::<u64>::with_capacity(device, 3 * ROWS)?;
    let mut seen = Vec::new();
    for turn in 0..3 {
        let (writer, reader) = (&streams[turn], &streams[(turn + 1) % 3]);
        let part = keys.slice(turn * ROWS as usize..(turn + 1) * ROWS as usize)?;
        index.insert_with(part, Insert::new().stream(writer))?;
        let mut ids = Buffer::<i64>::zeros(reader, keys.len())?;
        index.find_with(&keys, Find::new().ids(&mut ids).stream(reader))?;
        seen.push(ids);
    }
    // The work may still be queued, and both must outlive it.
    drop((index, keys));
    for (ids, stored) in seen.iter().zip([ROWS, 2 * ROWS, 3 * ROWS]) {
        let want: Vec<i64> =
            (0..3 * ROWS).map(|key| if key < stored { key as i64 } else { -1 }).collect();
        same_rows("ids", &ids.to_vec()?, &want)?;
    }
    Ok(())
}

/// The other cases wait after each call, which shows a backend the table's length.
pub fn erases_and_inserts_need_no_wait_between_them(device: &Device) -> Outcome {
    queue_calls::<8>(device).and_then(|()| queue_calls::<13>(device))
}

fn queue_calls<const BYTES: usize>(device: &Device) -> Outcome {
    let (shape, random) = (Shape::index(BYTES), &mut Rng::with_seed(1));
    let (streams, mut model) = ([Stream::new(device)?, Stream::new(device)?], Model::new(shape));
    let mut calls = Vec::new();
    for turn in 0..30 {
        let (stream, erases, rows) =
            (&streams[random.usize(..2)], turn % 3 == 1, random.usize(1..600));
        let keys = shape.keys(&drawn(random, rows, 300 + 100 * turn));
        let id = |key| match erases {
            true => model.erase(key).map_or(-1, |id| word(&id) as i64),
            false => model.insert(key, &[], OnDuplicate::First).id,
        };
        let want = Vec::from_iter(keys.chunks(BYTES).map(id));
        let keys = Buffer::<[u8; BYTES]>::from_slice(stream, keys.as_chunks().0)?;
        calls.push((stream, erases, keys, Buffer::<i64>::zeros(stream, rows)?, want));
    }
    let mut index = Index::<[u8; BYTES]>::with_options(device, seeded(1).capacity(1000))?;
    for (stream, erases, keys, ids, _) in &mut calls {
        match erases {
            true => index.erase_with(&*keys, Erase::new().ids(ids).stream(stream))?,
            false => index.insert_with(&*keys, Insert::new().ids(ids).stream(stream))?,
        }
    }
    same_rows("the length", &[index.len()?], &[model.len()])?;
    for (turn, (.., ids, want)) in calls.iter().enumerate() {
        same_rows(&format!("{shape}: the id of call {turn}"), &ids.to_vec()?, want)?;
    }
    Ok(())
}

pub fn threads_share_a_device_and_a_table(device: &Device) -> Outcome {
    let keys: Vec<u64> = (0..70_000).map(|row| row * 3).collect();
    let mut shared = Map::<u64, u64>::new(device)?;
    shared.insert(&keys, &keys)?;

    on_four_threads(|thread| {
        let own = Stream::new(device)?;
        let stream = if thread.is_multiple_of(2) { &own } else { device.as_ref() };
        let mut private = Index::<u64>::new(stream)?;
        for part in keys.chunks(9000 + 20_000 * thread) {
            let mut values = vec![0; part.len()];
            shared.find_with(part, Find::new().values(&mut values).stream(stream))?;
            same_rows("values", &values, part)?;
            let want: Vec<i64> = part.iter().map(|&key| key as i64 / 3).collect();
            same_rows("ids", &private.insert(part)?.0, &want)?;
        }
        Ok(())
    })
}

/// The keys are padded, so the threads also share the stream's memory for packed rows.
pub fn threads_share_the_right_side_of_a_join(device: &Device) -> Outcome {
    let keys = Vec::from_iter(0..20_000u16);
    Set::<u16>::new(device)?.reserve_scratch(keys.len() as u64)?;
    let table = JoinTable::new(device, &keys.repeat(2))?;
    on_four_threads(|thread| {
        let own = Stream::new(device)?;
        let stream = if thread == 0 { &own } else { device.as_ref() };
        for part in keys.chunks(3000 + 2000 * thread) {
            let (_, right) =
                table.probe_with(part, JoinKind::Inner, Probe::new().stream(stream))?.pairs()?;
            let want = part.iter().flat_map(|&key| [0, 20_000].map(|first| first + i64::from(key)));
            same_rows("right", &right, &Vec::from_iter(want))?;
        }
        Ok(())
    })
}

fn on_four_threads(work: impl Fn(usize) -> Outcome + Copy + Send) -> Outcome {
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..4).map(|thread| scope.spawn(move || work(thread))).collect();
        let panicked = |_| Err(Stop::Failed("a thread panicked".into()));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap_or_else(panicked))
    })
}
