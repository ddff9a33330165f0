//! A file that is not as it was saved is refused, with the cause.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom, Write};

use bytemuck::cast_slice;
use hashaccel::raw::RawTable;
use hashaccel::{Device, ErrorKind, Result};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use tempfile::NamedTempFile;

use crate::common::{cpu, fails};
use crate::snapshots::version_1;

const FILES: [&str; 3] = ["set.safetensors", "map.safetensors", "index.safetensors"];

/// Loads a table of whatever types the file gives, and counts its keys.
fn load(device: &Device, file: &NamedTempFile) -> Result<u64> {
    Ok(RawTable::load(device.as_ref(), file.path(), None, None)?.status(None)?.len)
}

fn holding(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

#[test]
fn every_truncation_and_extension_is_refused() {
    let device = cpu();
    for whole in FILES.map(|name| fs::read(version_1(name)).unwrap()) {
        let file = holding(&whole);
        assert!(load(&device, &file).is_ok());
        for len in (0..whole.len() as u64 + 9).rev().filter(|&len| len != whole.len() as u64) {
            file.as_file().set_len(len).unwrap();
            let cause = match len {
                0..8 => "only",
                _ if len < whole.len() as u64 => "cut short",
                _ => "too long",
            };
            fails(load(&device, &file), ErrorKind::Damaged, cause);
        }
    }
}

#[test]
fn every_change_of_one_byte_is_refused() {
    let device = cpu();
    for whole in FILES.map(|name| fs::read(version_1(name)).unwrap()) {
        let file = holding(&whole);
        let put = |mut file: &File, at: usize, byte: u8| {
            file.seek(SeekFrom::Start(at as u64)).and_then(|_| file.write_all(&[byte])).unwrap();
        };
        for (at, &right) in whole.iter().enumerate() {
            for wrong in (0..=255).filter(|&byte| byte != right) {
                put(file.as_file(), at, wrong);
                let error = load(&device, &file).expect_err("a changed file was loaded");
                // Another digit makes it a version that this release cannot check.
                let is_later = error.message().contains("format has version");
                assert!(
                    error.kind() == ErrorKind::Damaged || is_later,
                    "{wrong} at {at}: {error:?}"
                );
            }
            put(file.as_file(), at, right);
        }
        assert!(load(&device, &file).is_ok());
    }
}

type Tensor<'a> = (&'a str, Dtype, &'a [usize], &'a [u8]);

/// A file written as the manual says, by the safetensors crate, with these fields changed.
fn forged(changes: &[(&str, &str)], tensors: &[Tensor<'_>]) -> NamedTempFile {
    let usual = [
        ("format", "hashaccel"),
        ("version", "1"),
        ("kind", "index"),
        ("capacity", "1000"),
        ("fixed", "false"),
        ("crc32", "00000000"),
    ];
    let fields = usual.iter().chain(changes).map(|&(name, text)| (name.into(), text.into()));
    let views = tensors.iter().map(|&(name, dtype, shape, data)| {
        (name, TensorView::new(dtype, shape.to_vec(), data).unwrap())
    });
    let mut bytes = safetensors::serialize(views, Some(fields.collect())).unwrap();
    let sum = format!("{:08x}", crc32fast::hash(&bytes));
    let digits = bytes.windows(10).position(|text| text == b"\"00000000\"").unwrap() + 1;
    bytes[digits..][..8].copy_from_slice(sum.as_bytes());
    holding(&bytes)
}

#[test]
fn impossible_contents_are_refused_even_with_the_right_checksum() {
    fn ids(ids: &[i64; 3]) -> Tensor<'_> {
        ("ids", Dtype::I64, &[3], cast_slice(ids))
    }
    let device = cpu();
    let (keys, rising): (Tensor, _) = (("keys", Dtype::U8, &[3], &[5, 0, 9]), ids(&[0, 2, 7]));
    let refused = |changes: &[_], tensors: &[Tensor<'_>], cause| {
        fails(load(&device, &forged(changes, tensors)), ErrorKind::Damaged, cause);
    };
    assert_eq!(load(&device, &forged(&[], &[keys, rising])), Ok(3));
    assert_eq!(load(&device, &forged(&[("note", "any text")], &[keys, rising])), Ok(3));

    for wrong in [[0, 2, 2], [2, 0, 7], [-1, 2, 7], [i64::MIN, 0, 1]] {
        refused(&[], &[keys, ids(&wrong)], "ids do not rise");
    }
    refused(&[], &[keys, ids(&[0, 2, 1000])], "needs a capacity of 1001");
    refused(&[], &[keys, ids(&[0, 2, i64::MAX])], "needs a capacity");
    refused(&[], &[keys, ids(&[0, 2, 256])], "no index of 1-byte keys");
    let twice: Tensor = ("keys", Dtype::U8, &[3], &[5, 0, 5]);
    refused(&[], &[twice, rising], "only 2 of its 3 keys are distinct");
    refused(&[("kind", "set")], &[twice], "distinct");
    refused(&[("kind", "map")], &[twice, ("values", Dtype::U8, &[3], &[0; 3])], "distinct");

    refused(&[], &[keys], "no tensor `ids`");
    refused(&[], &[rising], "no tensor `keys`");
    refused(&[("kind", "set")], &[keys, rising], "has the tensors");
    refused(
        &[("kind", "map")],
        &[keys, ("values", Dtype::U8, &[2], &[0; 2])],
        "3 keys, but 2 values",
    );
    refused(&[], &[keys, ("ids", Dtype::I32, &[3], &[0; 12])], "not one i64");
    refused(&[], &[("keys", Dtype::F8_E4M3, &[3], &[1, 2, 3]), rising], "F8_E4M3");
    for (shape, bytes) in [(&[3, 257][..], 771), (&[3, 0], 0), (&[3, 1, 1], 3), (&[], 1)] {
        refused(&[], &[("keys", Dtype::U8, shape, &vec![0; bytes]), rising], "1 to 256 bytes");
    }
    for (name, text) in [
        ("format", "pt"),
        ("kind", "tree"),
        ("version", "one"),
        ("capacity", "-1"),
        ("capacity", "2"),
        ("fixed", "yes"),
        ("load", "0.99"),
        ("load", "NaN"),
    ] {
        refused(&[(name, text)], &[keys, rising], name);
    }
    for (name, text) in [("version", "2"), ("capacity", "18446744073709551615"), ("load", "1e-300")]
    {
        fails(
            load(&device, &forged(&[(name, text)], &[keys, rising])),
            ErrorKind::Unsupported,
            name,
        );
    }
}
