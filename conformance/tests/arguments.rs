//! Bad input gets an error that names it, and changes nothing. The checks lie above the backends, so
//! one device shows them.

mod attention;
mod common;

use std::fmt::Debug;

use hashaccel::*;

fn cpu() -> Device {
    common::plugins().open("cpu").unwrap()
}

#[track_caller]
fn fails<T: Debug>(result: Result<T>, kind: ErrorKind, text: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.message().contains(text), "{error:?}");
}

#[track_caller]
fn invalid<T: Debug>(result: Result<T>, text: &str) {
    fails(result, ErrorKind::InvalidArgument, text);
}

#[test]
fn a_bad_device_name_says_what_to_try() {
    let plugins = common::plugins();
    for name in ["", "CPU", "cpu:", "cpu:-1", "cpu:x", "../cpu", "cpu/\0"] {
        invalid(plugins.open(name), "try auto, cpu");
    }
    fails(plugins.open("metal"), ErrorKind::Unavailable, "`metal`; try auto, cuda, vulkan, cpu");
    fails(plugins.open("cpu:1"), ErrorKind::Unavailable, "cpu:1");
    invalid(plugins.open("cpu/thread=1"), "it has: isa, threads");
    invalid(plugins.open("cpu/threads=0"), "threads is `0`");
    fails(plugins.open("cpu/isa=mmx"), ErrorKind::Unsupported, "portable");
}

#[test]
fn a_name_opens_the_same_device_while_that_is_open() {
    let plugins = common::plugins();
    let device = plugins.open("cpu").unwrap();
    assert_eq!(device, plugins.open("cpu:0").unwrap());
    assert_ne!(device, plugins.open("cpu/threads=1").unwrap());
}

#[test]
fn one_opening_of_a_device_does_not_take_the_fault_of_another() {
    let plugins = common::plugins();
    let (mine, theirs) = (plugins.open("cpu").unwrap(), plugins.open("cpu").unwrap());
    let keys = Buffer::from_slice(&theirs, &[1u32]).unwrap();
    Set::with_options(&mine, TableOptions::new().fixed()).unwrap().insert(&keys).unwrap();
    assert_eq!(keys.to_vec(), Ok(vec![1]));
    fails(mine.wait(), ErrorKind::TableFull, "reserve");
}

#[test]
fn a_damaged_plugin_is_refused_with_the_reason() {
    let (folder, file) = (tempfile::tempdir().unwrap(), common::library("hashaccel_cpu"));
    let read = |name| std::fs::read(common::built().join(common::library(name))).unwrap();
    let whole = read("hashaccel_cpu");
    for (bytes, reason) in [
        (&whole[..20_000], "is cut short"),
        (&whole[..whole.len() - 1], "is cut short"),
        (&whole[..9], "does not load"),
        (&read("hashaccel")[..], "does not export `hashaccel_plugin`"),
        (&read("hashaccel_vulkan")[..], "holds the backend `vulkan`"),
    ] {
        // A library that has been loaded is known by its path from then on.
        let folder = tempfile::tempdir_in(&folder).unwrap().keep();
        std::fs::write(folder.join(&file), bytes).unwrap();
        fails(Backends::from_plugins([folder]).open("cpu"), ErrorKind::Unavailable, reason);
    }
}

#[test]
fn what_belongs_to_another_device_is_refused() {
    let (device, other) = (cpu(), common::plugins().open("cpu/threads=1").unwrap());
    let mut set = Set::<u32>::new(&device).unwrap();
    invalid(set.insert(&Buffer::from_slice(&other, &[1]).unwrap()), "keys is on cpu:0/threads=1");
    invalid(set.insert_with(&[1], Insert::new().stream(other.as_ref())), "the table is on cpu:0,");
    let plan = Plan::new(&other, Mask::new(), [1; 4], [1; 4]).unwrap();
    let one = Tensor::new(&[1f32], [1]);
    invalid(Attention::new(one, one, one).plan(&plan).forward(&device), "the plan is on");
    assert_eq!(set.len(), Ok(0));
}

#[test]
fn bad_table_options_are_named() {
    let device = cpu();
    for load in [0.0, -1.0, 0.96, f64::NAN] {
        invalid(Set::<u32>::with_options(&device, TableOptions::new().load(load)), "load is");
    }
    let sparse = TableOptions::new().load(1e-300).capacity(1);
    fails(Set::<u32>::with_options(&device, sparse), ErrorKind::Unsupported, "at a load of 1e-300");
    fails(Set::<[u32; 3]>::new(&device), ErrorKind::Unsupported, "a key has 12 bytes");
    fails(Map::<u32, u8>::new(&device), ErrorKind::Unsupported, "a value has 1 byte");
    invalid(Set::<()>::new(&device), "a key has 0 bytes");
    fails(Index::<u64>::with_capacity(&device, 1 << 32), ErrorKind::Unsupported, "4294967295");
}

#[test]
fn mismatched_rows_change_nothing() {
    let mut map = Map::<u32, u32>::new(&cpu()).unwrap();
    let (keys, mut flags, mut ids) = ([1, 2, 3], [true; 3], [7i64; 3]);
    invalid(map.insert(&keys, &[1, 2]), "values has 2 rows, but keys has 3");
    let short = Insert::new().is_new(&mut flags).mask(&[true]);
    invalid(map.insert_with(&keys, &keys, short), "mask has 1 rows");
    let bitmap = Insert::new().mask(RowMask::bitmap(&[0xffu8], 6));
    invalid(map.insert_with(&keys, &keys, bitmap), "mask needs bytes 0..2");
    map.insert_with(&[], &[], Insert::new().mask(RowMask::bitmap(&[0u8; 0], 3))).unwrap();
    let far = Insert::new().mask(RowMask::bitmap(&[0xffu8], u64::MAX));
    invalid(map.insert_with(&keys, &keys, far), "mask needs bytes");
    invalid(map.insert_with(&keys, &keys, Insert::new().ids(&mut ids)), "only an index has ids");
    invalid(map.find_with(&keys, Find::new().found(&mut flags[..2])), "found has 2 rows");
    assert_eq!((map.len(), flags, ids), (Ok(0), [true; 3], [7; 3]));

    let (index, mut narrow) = (Index::<u32>::new(&cpu()).unwrap(), [0i32]);
    invalid(index.find_with(&[1], Find::new().ids(&mut narrow).missing_id(1 << 40)), "missing_id");
}

#[test]
fn a_range_outside_a_buffer_is_refused() {
    let mut buffer = Buffer::from_slice(&cpu(), &[1u16, 2, 3]).unwrap();
    invalid(buffer.slice(2..4), "2..4 is not within a buffer of 3");
    invalid(buffer.slice(..=usize::MAX), "not within");
    invalid(buffer.write(usize::MAX, &[1]), "not within");
    invalid(buffer.read(3, &mut [0]), "not within");
    assert_eq!(buffer.to_vec().unwrap(), [1, 2, 3]);
}
