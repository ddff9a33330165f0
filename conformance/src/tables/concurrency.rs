//! Tables used from several streams and threads, through the typed interface.

use hashaccel::{Buffer, Device, ErrorKind, Find, Index, Insert, Map, Set, Stream, TableOptions};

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

pub fn threads_share_a_device_and_a_table(device: &Device) -> Outcome {
    let keys: Vec<u64> = (0..70_000).map(|row| row * 3).collect();
    let mut shared = Map::<u64, u64>::new(device)?;
    shared.insert(&keys, &keys)?;

    let work = |thread: usize| -> Outcome {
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
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..4).map(|thread| scope.spawn(move || work(thread))).collect();
        let panicked = |_| Err(Stop::Failed("a thread panicked".into()));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap_or_else(panicked))
    })
}
