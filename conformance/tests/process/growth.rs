//! Growing a table until the system refuses it memory.
//!
//! The CPU maps its large blocks itself, so no allocator of a test can refuse them or count them.

use hashaccel::*;

use crate::child::{alone, fork, limit, mapped};
use crate::common::plugins;

const BATCH: u64 = 50_000;

/// Grows a map with keys of `N` words in so many bytes of address space.
fn grow_within<const N: usize>(room: u64) -> Result<()> {
    let device = plugins().open("cpu/threads=1")?;
    let rows = BATCH as usize;
    let (mut keys, mut values, mut found) = (vec![[0; N]; rows], vec![0; rows], vec![false; rows]);
    let before = mapped();
    limit(libc::RLIMIT_AS, before + room);

    // The model: key n holds !n, for every n of the batches that went in.
    let mut map = Map::<[u64; N], u64>::new(&Stream::new(&device)?)?;
    let mut len = 0;
    let error = loop {
        for ((key, value), number) in keys.iter_mut().zip(&mut values).zip(len..) {
            (*key, *value) = ([number; N], !number);
        }
        match map.insert_with(&keys, &values, Insert::new()) {
            Ok(()) => len += BATCH,
            Err(error) => break error,
        }
    };
    assert_eq!((error.kind(), map.len()), (ErrorKind::OutOfMemory, Ok(len)), "{error}");
    assert!(map.bytes()? >= 2 << 20, "only {len} keys fit in {room} bytes");

    for first in (0..=len).step_by(rows) {
        keys.iter_mut().zip(first..).for_each(|(key, number)| *key = [number; N]);
        map.find_with(&keys, Find::new().values(&mut values).found(&mut found))?;
        for ((&value, &is_found), number) in values.iter().zip(&found).zip(first..) {
            assert_eq!(is_found.then_some(value), (number < len).then_some(!number), "{room}");
        }
    }

    drop(map);
    // SAFETY: it only returns memory that is free.
    unsafe { libc::malloc_trim(0) };
    let kept = mapped().saturating_sub(before);
    assert!(kept < 2 << 20, "{kept} of {room} bytes are still mapped");
    Ok(())
}

#[test]
fn growth_that_the_system_refuses_keeps_the_table_and_leaks_nothing() {
    alone(|| {
        // These stop different blocks of a growth.
        for room in (16..=40).step_by(3).map(|mebibytes| mebibytes << 20) {
            fork(|| grow_within::<1>(room)).passes();
            fork(|| grow_within::<3>(room)).passes();
        }
        Ok(())
    });
}
