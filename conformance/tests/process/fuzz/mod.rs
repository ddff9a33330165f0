//! The loader, under a cap of 256 MiB, on files whose checksum is right and whose contents may be anything.

mod mutate;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;

use hashaccel::raw::{RawExport, RawTable};
use hashaccel::{Device, ErrorKind, Result, Sink};
use safetensors::SafeTensors;
use serde_json::json;
use tempfile::NamedTempFile;

use self::mutate::Parts;
use crate::child::{alone, limit};
use crate::common::{fails, plugins};
use crate::soak_factor;

/// Caps this process's memory, and opens a device.
fn capped() -> Result<Device> {
    limit(libc::RLIMIT_AS, 256 << 20);
    plugins().open("cpu/threads=1")
}

fn saved(kind: &str) -> Parts {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("data/snapshots-v1");
    Parts::of(&fs::read(folder.join(format!("{kind}.safetensors"))).unwrap()).unwrap()
}

fn load(device: &Device, path: &Path) -> Result<RawTable> {
    RawTable::load(device.as_ref(), path, None, None)
}

/// The most bytes that this process has had in memory.
fn peak() -> i64 {
    // SAFETY: zeros are a valid `rusage`, which is writable.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    usage.ru_maxrss << 10
}

#[test]
fn a_huge_size_is_refused_before_memory_is_used_for_it() {
    use ErrorKind::{Damaged, OutOfMemory, Unsupported};
    alone(|| {
        let (device, before) = (capped()?, peak());
        // The zeros that pad a file to `len` take no room on the disk.
        let refused = |bytes: &[u8], len: u64, kind, cause: &str| {
            let mut file = NamedTempFile::new().unwrap();
            file.write_all(bytes).unwrap();
            file.as_file().set_len(len.max(bytes.len() as u64)).unwrap();
            fails(load(&device, file.path()), kind, cause);
        };
        let with = |mut parts: Parts, field: &str, text: &str| {
            parts.header["__metadata__"][field] = text.into();
            parts.sealed()
        };
        for huge in [200u64 << 20, 1 << 32, 1 << 40, 1 << 58] {
            refused(&huge.to_le_bytes(), 0, Damaged, "claims a header");
            refused(&huge.to_le_bytes(), 8 + huge.min(1 << 32), Damaged, "claims a header");

            let mut set = Parts { data: Vec::new(), ..saved("set") };
            set.header["keys"] =
                json!({"dtype": "U16", "shape": [huge], "data_offsets": [0, 2 * huge]});
            let set = with(set, "capacity", &huge.to_string());
            refused(&set, 0, Damaged, "cut short");
            if huge <= 1 << 32 {
                refused(&set, set.len() as u64 + 2 * huge, OutOfMemory, "could not allocate");
            }
        }
        for (huge, kind, cause) in
            [(1u64 << 28, OutOfMemory, "allocate"), (1 << 62, Unsupported, "capacity")]
        {
            refused(&with(saved("map"), "capacity", &huge.to_string()), 0, kind, cause);
            // An index takes time for every id up to its last.
            let mut index = saved("index");
            index.data[16..24].copy_from_slice(&(huge - 1).to_le_bytes());
            refused(&index.sealed(), 0, Damaged, "needs a capacity");
            refused(&with(index, "capacity", &huge.to_string()), 0, kind, cause);
        }
        refused(&with(saved("map"), "load", "1e-6"), 0, OutOfMemory, "allocate");
        assert!(peak() - before < 8 << 20, "it used {} bytes", peak() - before);
        Ok(())
    });
}

/// Each key, and its value or id.
type Entries = Vec<(Vec<u8>, Vec<u8>)>;

/// What the safetensors crate reads in a file.
fn entries_in(file: &[u8]) -> Entries {
    let file = SafeTensors::deserialize(file).expect("it was loaded, but is no safetensors file");
    let keys = file.tensor("keys").unwrap();
    let beside =
        file.tensor("values").or(file.tensor("ids")).map_or(&[][..], |tensor| tensor.data());
    let rows = keys.shape()[0];
    let row = |data: &[u8], row| data[row * data.len() / rows..][..data.len() / rows].to_vec();
    (0..rows).map(|at| (row(keys.data(), at), row(beside, at))).collect()
}

fn entries_of(table: &RawTable) -> Result<Entries> {
    use hashaccel_core::op::TableKind;
    let schema = table.schema();
    let (key_bytes, value_bytes) = (schema.key_bytes as usize, schema.value_bytes as usize);
    // SAFETY: there are no outputs.
    let rows = unsafe { table.export(None, |_| Ok(RawExport::default()))? } as usize;
    let (mut keys, mut values) = (vec![0u8; rows * key_bytes], vec![0u8; rows * value_bytes]);
    let (is_index, mut live) = (schema.kind == TableKind::INDEX, vec![true; rows]);
    let outputs = RawExport {
        keys: Some(Sink::into_raw(&mut keys)),
        values: (value_bytes > 0).then_some(Sink::into_raw(&mut values)),
        live: is_index.then_some(Sink::into_raw(&mut live)),
    };
    // SAFETY: the outputs are this function's own.
    unsafe { table.export(None, |_| Ok(outputs))? };
    let entry = |row: usize| {
        let id = (row as i64).to_le_bytes();
        let beside = if is_index { &id } else { &values[row * value_bytes..][..value_bytes] };
        (keys[row * key_bytes..][..key_bytes].to_vec(), beside.to_vec())
    };
    Ok((0..rows).filter(|&row| live[row]).map(entry).collect())
}

/// A file is refused for a cause that the manual lists, or else gives just the entries that it has.
fn try_file(device: &Device, path: &Path, bytes: &[u8]) -> Option<ErrorKind> {
    use ErrorKind::{Damaged, OutOfMemory, Unsupported};
    match load(device, path) {
        Ok(table) => {
            let (mut got, mut want) = (entries_of(&table).unwrap(), entries_in(bytes));
            got.sort();
            want.sort();
            assert_eq!(got, want);
            None
        }
        Err(error) => {
            assert!(matches!(error.kind(), Damaged | Unsupported | OutOfMemory), "{error:?}");
            Some(error.kind())
        }
    }
}

#[test]
fn a_mutated_file_is_refused_or_loads_as_what_it_holds() {
    alone(|| {
        let (device, mut random) = (capped()?, fastrand::Rng::with_seed(soak_factor()));
        let mut corpus = Vec::from(["set", "map", "index"].map(saved));
        let (file, mut outcomes) = (NamedTempFile::new().unwrap(), BTreeMap::new());
        let (path, writer): (_, &File) = (file.path(), file.as_file());
        let cases = 10_000 * soak_factor();
        for case in 0..cases {
            let bytes = corpus[random.usize(..corpus.len())].clone().mutant(&mut random);
            writer
                .write_all_at(&bytes, 0)
                .and_then(|()| writer.set_len(bytes.len() as u64))
                .unwrap();
            let attempt = std::panic::AssertUnwindSafe(|| try_file(&device, path, &bytes));
            let Ok(refusal) = std::panic::catch_unwind(attempt) else {
                panic!("case {case} failed: b\"{}\"", bytes.escape_ascii());
            };
            *outcomes
                .entry(refusal.map_or("loaded".into(), |kind| format!("{kind:?}")))
                .or_insert(0) += 1;
            // What loads is changed further, beside the three files that it all starts from.
            if let Some(parts) = Parts::of(&bytes).filter(|_| refusal.is_none()) {
                corpus.push(parts);
                if corpus.len() > 40 {
                    corpus.swap_remove(random.usize(3..40));
                }
            }
        }
        eprintln!("{outcomes:?}");
        assert!(outcomes.len() == 4 && outcomes["loaded"] > cases / 20, "it reaches too little");
        Ok(())
    });
}
