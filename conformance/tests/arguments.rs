//! Bad input gets an error that names it, and changes nothing. The checks lie above the backends, so
//! one device shows them.

mod attention;
mod common;

use common::{cpu, fails, invalid};
use hashaccel::*;

#[test]
fn a_bad_device_name_says_what_to_try() {
    let plugins = common::plugins();
    for name in ["", "CPU", "cpu:", "cpu:-1", "cpu:x", "../cpu", "cpu/\0"] {
        invalid(plugins.open(name), "try auto, cpu");
    }
    fails(plugins.open("metal"), ErrorKind::Unavailable, "`metal`; try auto, cuda, vulkan, cpu");
    fails(plugins.open("cpu:1"), ErrorKind::Unavailable, "cpu:1");
    invalid(plugins.open("cpu/thread=1"), "it has: isa, threads, sort");
    invalid(plugins.open("cpu/sort=yes"), "auto, always or never");
    invalid(plugins.open("cpu/threads=0"), "threads is `0`");
    fails(plugins.open("cpu/isa=mmx"), ErrorKind::Unsupported, "portable");
}

#[test]
fn a_table_is_cleared_on_any_stream_of_its_device() -> Result<()> {
    let device = cpu();
    let mut set = Set::<u32>::new(&device)?;
    set.insert(&[4, 5])?;
    invalid(set.clear_on(&common::plugins().open("cpu/threads=1")?), "but the call is on");
    assert_eq!(set.len()?, 2);
    set.clear_on(&Stream::new(&device)?)?;
    assert_eq!(set.len()?, 0);
    Ok(())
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
        (&whole[..9], "is cut short"),
        (&[b'#'; 100][..], "does not load"),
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
fn a_range_outside_a_buffer_is_refused() {
    let mut buffer = Buffer::from_slice(&cpu(), &[1u16, 2, 3]).unwrap();
    invalid(buffer.slice(2..4), "2..4 is not within a buffer of 3");
    invalid(buffer.slice(..=usize::MAX), "not within");
    invalid(buffer.write(usize::MAX, &[1]), "not within");
    invalid(buffer.read(3, &mut [0]), "not within");
    assert_eq!(buffer.to_vec().unwrap(), [1, 2, 3]);
}
