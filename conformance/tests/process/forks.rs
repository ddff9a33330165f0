//! A forked child has a working CPU, and an error for any GPU that its parent used.

use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use hashaccel::raw::{RawFind, RawInsert, RawKeys, RawTable, Schema};
use hashaccel::*;
use hashaccel_core::op::TableKind;

use crate::child::{alone, fork};
use crate::common::{fails, plugins};
use crate::{gpus, soak_factor};

/// Enough rows for a call to use three threads.
const ROWS: u32 = 50_000;

/// Runs `main` while other threads each repeat one of `chores`.
fn amid(chores: &[&(dyn Fn() -> Result<()> + Sync)], main: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let is_done = &AtomicBool::new(false);
    thread::scope(|scope| {
        for chore in chores {
            scope.spawn(move || {
                while !is_done.load(SeqCst) {
                    chore().unwrap();
                }
            });
        }
        let _stop = Stop(is_done);
        main();
    });
}

/// Attention with equal scores gives the mean of the values.
fn attend(device: &Device) -> Result<()> {
    let (zeros, twos, shape) = (vec![0f32; 4 * 128 * 16], vec![2f32; 4 * 128 * 16], [4, 128, 16]);
    let (q, v) = (Tensor::new(&zeros, shape), Tensor::new(&twos, shape));
    assert!(Attention::new(q, q, v).forward(device)? == twos);
    Ok(())
}

#[test]
fn a_child_and_its_child_use_and_drop_what_they_inherited_with_threads_of_their_own() {
    alone(|| {
        let device = plugins().open("cpu/threads=3")?;
        let (mut index, keys) = (Index::<u32>::new(&device)?, Vec::from_iter(0..2 * ROWS));
        let (old, all) = (&keys[..ROWS as usize], Vec::from_iter(0..2 * i64::from(ROWS)));
        index.insert(old)?;
        let mut inherited = Some((device, index));
        let mut use_and_drop = || {
            let (device, mut index) = inherited.take().unwrap();
            assert!(index.insert(&keys)?.0 == all);
            assert_eq!(std::fs::read_dir("/proc/self/task").unwrap().count(), 3);
            fork(|| index.find(&keys).map(|ids| assert!(ids == all))).passes();
            attend(&device)
        };
        fork(&mut use_and_drop).passes();
        // This child drops a pool that it never used.
        let drop_unused = || {
            inherited = None;
            Ok(())
        };
        fork(drop_unused).passes();
        assert_eq!(inherited.unwrap().1.len()?, u64::from(ROWS));
        Ok(())
    });
}

#[test]
fn a_child_gets_whole_tables_and_free_locks_while_other_threads_are_in_calls() {
    alone(|| {
        let plugins = plugins();
        let device = plugins.open("cpu/threads=3")?;
        // Keys of 3 bytes are packed under the stream's lock. Each batch adds 1 to every count.
        let schema = Schema { value_type: DType::U32, ..Schema::new(TableKind::MAP, 3, 4) };
        let table = RawTable::new(device.as_ref(), schema, TableOptions::new())?;
        table.scratch(Batches::new(ROWS.into()), true)?;
        let keys = Vec::from_iter((0..ROWS).flat_map(|key| key.to_le_bytes().into_iter().take(3)));
        let keys = || RawKeys::array(Source::into_raw(&keys[..]), 3);
        let count = || {
            let options = RawInsert { on_duplicate: OnDuplicate::Count, ..Default::default() };
            // SAFETY: there are no outputs.
            unsafe { table.insert(keys(), None, options) }
        };
        let check = || {
            let mut counts = vec![0u32; ROWS as usize];
            let values = Some(Sink::into_raw(&mut counts));
            // SAFETY: the output is this closure's own.
            unsafe { table.find(keys(), RawFind { values, ..Default::default() })? };
            assert!(counts[0] > 0 && counts.iter().all(|&count| count == counts[0]));
            Ok(())
        };
        let open = || {
            let other = plugins.open("cpu/threads=2")?;
            Buffer::from_slice(&device, &[7u32; 9])?.to_vec()?;
            other.wait()
        };
        count()?;
        let chores: [&(dyn Fn() -> _ + Sync); _] = [&count, &check, &open, &|| attend(&device)];
        amid(&chores, || {
            for _ in 0..20 * soak_factor() {
                fork(|| check().and_then(|()| chores.iter().try_for_each(|chore| chore())))
                    .passes();
            }
        });
        check()
    });
}

#[test]
fn a_child_is_refused_its_parents_gpu_and_can_drop_it_and_exit() {
    alone(|| {
        let plugins = plugins();
        for device in gpus(&plugins) {
            let name = device.name().to_owned();
            let (shared, keys) = (RwLock::new(Set::<u32>::new(&device)?), [3, 1, 4]);
            shared.write().unwrap().insert(&keys)?;
            let (set, buffer) = (Set::<u32>::new(&device)?, Buffer::from_slice(&device, &keys)?);
            let mut inherited = Some((set, buffer, Stream::new(&device)?, device));
            let find = || shared.read().unwrap().contains(&keys).map(|is| assert!(is == [true; 3]));
            let mut child = || {
                let (mut set, buffer, stream, device) = inherited.take().unwrap();
                for result in [
                    find(),
                    set.insert(&keys).map(drop),
                    set.len().map(drop),
                    buffer.to_vec().map(drop),
                    stream.wait(),
                    attend(&device),
                    plugins.open(&name).map(drop),
                    crate::common::plugins().open(&name).map(drop),
                ] {
                    fails(result, ErrorKind::Unavailable, "was forked");
                }
                // SAFETY: the child exits without using it again. This closes the device.
                drop(unsafe { std::ptr::read(&shared) });
                drop((set, buffer, stream, device));
                let fallback = plugins.open_fastest()?;
                assert_eq!(fallback.kind(), DeviceKind::Cpu);
                attend(&fallback)
            };
            fork(&mut child).passes();
            amid(&[&find, &find], || {
                (0..10 * soak_factor()).for_each(|_| fork(&mut child).passes());
            });
            find()?;
        }
        Ok(())
    });
}

#[test]
fn a_child_may_use_a_gpu_that_its_parent_has_not() {
    alone(|| {
        let plugins = plugins();
        attend(&plugins.open("cpu")?)?;
        let copy = |gpu: &Device| Buffer::from_slice(gpu, &[7u32])?.to_vec();
        let child = || {
            gpus(&plugins).iter().for_each(|gpu| assert_eq!(copy(gpu), Ok(vec![7])));
            Ok(())
        };
        fork(child).passes();
        child()
    });
}
