//! A snapshot's bytes on disk, and their checksum.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use hashaccel_core::{Error, ErrorKind, Result, ensure};

use super::Entries;
use super::header::{BLANK_CHECKSUM, Header, checksum_digits};
use super::replace::replace;
use crate::array::zeroed_vec;

/// Ours are under 1 KiB, so a longer header is refused unread.
const MAX_HEADER_BYTES: u64 = 1 << 16;

#[cfg(target_endian = "big")]
compile_error!("snapshots are little-endian, and their numbers are not swapped");

pub fn write(path: &Path, header: &Header, entries: &Entries) -> Result<()> {
    let (mut json, names) = header.to_json();
    let tensors: Vec<&[u8]> = names.iter().map(|name| entries.tensor(name)).collect();
    let (digits, sum) = (checksum_digits(&json)?, checksum(&json, &tensors));
    json[digits].copy_from_slice(sum.as_bytes());
    let length = (json.len() as u64).to_le_bytes();
    replace(path, &[&[&length[..], &json], &tensors[..]].concat()).map_err(failed)
}

/// Nothing is allocated for a size until the file is seen to be that long.
pub fn read(path: &Path) -> Result<(Header, Entries)> {
    // Opening a pipe could block.
    ensure!(fs::metadata(path).map_err(failed)?.is_file(), Io, "it is not a regular file");
    let mut file = File::open(path).map_err(failed)?;
    let bytes = file.metadata().map_err(failed)?.len();
    ensure!(bytes >= 8, Damaged, "it has only {bytes} bytes");
    let mut length = [0; 8];
    file.read_exact(&mut length).map_err(failed)?;
    let length = u64::from_le_bytes(length);
    ensure!(
        length <= MAX_HEADER_BYTES.min(bytes - 8),
        Damaged,
        "it is cut short, or no snapshot: it claims a header of {length} bytes, and has {bytes} in all"
    );
    let mut json = vec![0; length as usize];
    file.read_exact(&mut json).map_err(failed)?;
    let (header, layout) = Header::from_json(&json)?;
    let (claimed, held) = (layout.data_len() as u64, bytes - 8 - length);
    ensure!(
        claimed == held,
        Damaged,
        "it is {}: its header gives {claimed} bytes of entries, and it has {held}",
        if held < claimed { "cut short" } else { "too long" }
    );

    let sized =
        |name| layout.info(name).map_or(0, |info| info.data_offsets.1 - info.data_offsets.0);
    let mut entries = Entries {
        keys: zeroed_vec(sized("keys"))?,
        values: zeroed_vec(sized("values"))?,
        ids: zeroed_vec(sized("ids") / 8)?,
    };
    let names = layout.offset_keys();
    names.iter().try_for_each(|name| file.read_exact(entries.tensor_mut(name))).map_err(failed)?;

    let digits = checksum_digits(&json)?;
    let saved = String::from_utf8_lossy(&json[digits.clone()]).into_owned();
    json[digits].copy_from_slice(BLANK_CHECKSUM.as_bytes());
    let sum = checksum(&json, &names.iter().map(|name| entries.tensor(name)).collect::<Vec<_>>());
    ensure!(sum == saved, Damaged, "its checksum is {sum}, but was saved as {saved}");
    Ok((header, entries))
}

impl Entries {
    fn tensor(&self, name: &str) -> &[u8] {
        match name {
            "keys" => &self.keys,
            "values" => &self.values,
            _ => bytemuck::cast_slice(&self.ids),
        }
    }

    fn tensor_mut(&mut self, name: &str) -> &mut [u8] {
        match name {
            "keys" => &mut self.keys,
            "values" => &mut self.values,
            _ => bytemuck::cast_slice_mut(&mut self.ids),
        }
    }
}

/// The digits of the CRC-32 of a whole file, whose header has a blank checksum.
fn checksum(json: &[u8], tensors: &[&[u8]]) -> String {
    let mut sum = crc32fast::Hasher::new();
    sum.update(&(json.len() as u64).to_le_bytes());
    sum.update(json);
    tensors.iter().for_each(|tensor| sum.update(tensor));
    format!("{:08x}", sum.finalize())
}

fn failed(cause: io::Error) -> Error {
    Error::new(ErrorKind::Io, cause.to_string())
}
