//! Snapshots move between devices and releases, and are plain safetensors files.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bytemuck::{Pod, pod_collect_to_vec};
use hashaccel::*;
use hashaccel_conformance::{Stop, targets};
use safetensors::{Dtype, SafeTensors};

use crate::common::{self, cpu, fails, invalid};

const SET_KEYS: [[u8; 3]; 4] = [[0; 3], [1, 2, 3], *b"key", [255; 3]];
const MAP_KEYS: [u64; 3] = [0, 7, u64::MAX];
const MAP_VALUES: [[f32; 3]; 3] = [[0.5, -1.0, 2.0], [0.0; 3], [f32::MAX, f32::MIN_POSITIVE, 3.0]];
/// The first, third and fourth are erased, and their ids are gaps.
const INDEX_KEYS: [[i32; 3]; 6] = [[9, 9, 9], [0; 3], [8, 8, 8], [7, 7, 7], [1, 0, 0], [3, -1, 0]];

/// A file that release 0.1 wrote, of the tables that [`save_all`] makes.
pub fn version_1(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("data/snapshots-v1").join(name)
}

fn devices() -> Vec<Device> {
    let present = targets(&common::plugins()).into_iter().map(|target| target.device);
    present.filter(|device| !matches!(device, Err(Stop::Skipped(_)))).map(Result::unwrap).collect()
}

fn save_all(device: &Device, folder: &Path) -> Result<()> {
    let mut set = Set::with_options(device, TableOptions::new().capacity(5).fixed())?;
    set.insert(&SET_KEYS)?;
    set.save(folder.join("set.safetensors"))?;
    let mut map = Map::with_options(device, TableOptions::new().capacity(140).load(0.95))?;
    map.insert(&MAP_KEYS, &MAP_VALUES)?;
    map.save(folder.join("map.safetensors"))?;
    let mut index = Index::with_capacity(device, 6)?;
    index.insert(&INDEX_KEYS)?;
    index.erase(&[0, 2, 3].map(|id| INDEX_KEYS[id]))?;
    index.save(folder.join("index.safetensors"))
}

fn check_all(device: &Device, folder: &Path) -> Result<()> {
    let mut set = Set::<[u8; 3]>::load(device, folder.join("set.safetensors"))?;
    assert_eq!((set.len()?, set.capacity()?, set.contains(&SET_KEYS)?), (4, 5, vec![true; 4]));
    fails(set.insert(&Vec::from_iter((2..99).map(|n| [n; 3]))), ErrorKind::TableFull, "full");

    let map = Map::<u64, [f32; 3]>::load(device, folder.join("map.safetensors"))?;
    assert_eq!((map.len()?, map.capacity()?), (3, 140));
    assert_eq!(map.find(&MAP_KEYS)?, (MAP_VALUES.to_vec(), vec![true; 3]));
    let dense = TableOptions::new().capacity(140).load(0.95);
    assert_eq!(map.bytes()?, Map::<u64, [f32; 3]>::with_options(device, dense)?.bytes()?);

    let mut index = Index::<[i32; 3]>::load(device, folder.join("index.safetensors"))?;
    assert_eq!((index.len()?, index.find(&INDEX_KEYS)?), (3, vec![-1, 1, -1, -1, 4, 5]));
    assert_eq!(index.insert(&[[2, 0, 0], [5; 3], [3, 0, 0], [6; 3]])?.0, [0, 2, 3, 6]);
    Ok(())
}

#[test]
fn every_device_loads_what_any_device_saved() -> Result<()> {
    let (devices, folder) = (devices(), tempfile::tempdir().unwrap());
    for saver in &devices {
        save_all(saver, folder.path())?;
        devices.iter().try_for_each(|loader| check_all(loader, folder.path()))?;
    }
    Ok(())
}

#[test]
fn files_of_version_1_load_for_good() -> Result<()> {
    devices().iter().try_for_each(|device| check_all(device, &version_1("")))
}

#[test]
fn the_safetensors_crate_alone_reads_a_snapshot() {
    fn tensor<T: Pod>(file: &[u8], name: &str, dtype: Dtype, shape: &[usize]) -> Vec<T> {
        let tensor = SafeTensors::deserialize(file).unwrap().tensor(name).unwrap();
        assert_eq!((tensor.dtype(), tensor.shape()), (dtype, shape), "{name}");
        pod_collect_to_vec(tensor.data())
    }
    let folder = tempfile::tempdir().unwrap();
    save_all(&cpu(), folder.path()).unwrap();
    let [set, map, index] = ["set", "map", "index"].map(|kind| {
        let file = fs::read(folder.path().join(format!("{kind}.safetensors"))).unwrap();
        let fields = SafeTensors::read_metadata(&file).unwrap().1.metadata().clone().unwrap();
        assert_eq!(
            ["format", "version", "kind"].map(|name| &fields[name]),
            ["hashaccel", "1", kind]
        );
        file
    });

    let mut keys = tensor::<[u8; 3]>(&set, "keys", Dtype::U8, &[4, 3]);
    keys.sort();
    assert_eq!(keys, SET_KEYS);

    let keys = tensor::<u64>(&map, "keys", Dtype::U64, &[3]);
    let mut items = Vec::from_iter(keys.into_iter().zip(tensor::<[f32; 3]>(
        &map,
        "values",
        Dtype::F32,
        &[3, 3],
    )));
    items.sort_by_key(|item| item.0);
    assert_eq!(items, Vec::from_iter(MAP_KEYS.into_iter().zip(MAP_VALUES)));

    assert_eq!(tensor::<i64>(&index, "ids", Dtype::I64, &[3]), [1, 4, 5]);
    assert_eq!(
        tensor::<[i32; 3]>(&index, "keys", Dtype::I32, &[3, 3]),
        [1, 4, 5].map(|id| INDEX_KEYS[id])
    );
}

#[test]
fn other_types_are_refused_by_name_and_bytes_fit_any_type() -> Result<()> {
    let (device, map) = (cpu(), version_1("map.safetensors"));
    invalid(Set::<u64>::load(&device, &map), "it holds a Map<u64, [f32; 3]>, not a Set<u64>");
    invalid(Index::<u64>::load(&device, &map), "not an Index<u64>");
    invalid(Map::<u32, [f32; 3]>::load(&device, &map), "not a Map<u32, [f32; 3]>");
    invalid(Map::<i64, [f32; 3]>::load(&device, &map), "not a Map<i64, [f32; 3]>");
    invalid(Map::<u64, [u32; 3]>::load(&device, &map), "not a Map<u64, [u32; 3]>");
    invalid(Map::<u64, [f32; 4]>::load(&device, &map), "map.safetensors");
    assert_eq!(Map::<[u8; 8], [u8; 12]>::load(&device, &map)?.find(&[[255; 8]])?.1, [true]);
    Ok(())
}

#[test]
fn options_replace_the_saved_ones_but_leave_room_for_every_id() -> Result<()> {
    let (path, fixed) = (version_1("index.safetensors"), TableOptions::new().fixed());
    let index = Index::<[i32; 3]>::load_with(&cpu(), path, fixed)?;
    assert_eq!((index.capacity()?, index.find(&INDEX_KEYS[5..])?), (6, vec![5]));
    let mut set =
        Set::<[u8; 3]>::load_with(&cpu(), version_1("set.safetensors"), TableOptions::new())?;
    set.insert(&Vec::from_iter((2..99).map(|n| [n; 3])))?;
    assert_eq!(set.len()?, 101);
    Ok(())
}

#[test]
fn gaps_survive_in_an_index_that_has_used_every_key() -> Result<()> {
    let (device, folder) = (cpu(), tempfile::tempdir().unwrap());
    let (path, mut index) = (folder.path().join("index"), Index::<u8>::new(&device)?);
    index.insert(&Vec::from_iter((0..=255).rev()))?;
    for erased in [vec![], vec![255, 7], Vec::from_iter(1..=255), vec![0]] {
        index.erase(&erased)?;
        index.save(&path)?;
        assert_eq!(Index::<u8>::load(&device, &path)?.keys()?, index.keys()?);
    }
    Ok(())
}

#[test]
fn a_reader_sees_the_old_file_or_the_new_and_never_a_part() -> Result<()> {
    let (device, folder) = (cpu(), tempfile::tempdir().unwrap());
    let (path, is_done) = (folder.path().join("set"), AtomicBool::new(false));
    let (small, mut large) = (Set::<u64>::new(&device)?, Set::<u64>::new(&device)?);
    large.insert(&Vec::from_iter(0..50_000))?;
    small.save(&path)?;
    // A file that is open stays as it was, which writing in place would not give.
    let (opened, before) = (fs::File::open(&path).unwrap(), fs::metadata(&path).unwrap().len());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                let len = Set::<u64>::load(&device, &path).unwrap().len().unwrap();
                assert!(len == 0 || len == 50_000);
            }
        });
        let saved = (0..10).try_for_each(|_| small.save(&path).and(large.save(&path)));
        is_done.store(true, SeqCst);
        saved
    })?;
    assert_eq!(opened.metadata().unwrap().len(), before);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1, "a temporary file is left");
    Ok(())
}

#[test]
fn a_path_that_cannot_be_used_is_named() -> Result<()> {
    let (device, folder) = (cpu(), tempfile::tempdir().unwrap());
    let (set, inner) = (Set::<u32>::new(&device)?, folder.path().join("inner"));
    fails(set.save(inner.join("set")), ErrorKind::Io, "inner/set");
    fails(Set::<u32>::load(&device, &inner), ErrorKind::Io, "inner");
    fs::create_dir(&inner).unwrap();
    fails(set.save(&inner), ErrorKind::Io, "not a regular file");
    fails(Set::<u32>::load(&device, &inner), ErrorKind::Io, "not a regular file");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1, "a temporary file is left");
    Ok(())
}

#[test]
fn an_index_of_millions_of_free_ids_keeps_its_few_live_ones() -> Result<()> {
    let (device, folder) = (cpu(), tempfile::tempdir().unwrap());
    let (mut index, path) = (Index::<u32>::new(&device)?, folder.path().join("index"));
    // The live keys are among the small numbers that hold the gaps while it loads.
    let keys = Vec::from_iter((0..2_200_000).rev());
    let live = [2_199_999, 1_151_424, 1_151_423, 2, 0];
    index.insert_with(&keys, Insert::new())?;
    let is_dead = Vec::from_iter(keys.iter().map(|key| !live.contains(key)));
    index.erase_with(&keys, Erase::new().mask(&is_dead))?;
    index.save(&path)?;

    let mut loaded = Index::<u32>::load(&device, &path)?;
    assert_eq!(loaded.len()?, 5);
    assert_eq!(loaded.find(&live)?, [0, 1_048_575, 1_048_576, 2_199_997, 2_199_999]);
    assert_eq!(loaded.insert(&[1, 3])?.0, [1, 2]);
    Ok(())
}
