//! Changes to a snapshot that follow its structure, so that they get past the first checks.

use fastrand::Rng;
use serde_json::{Value, json};

const TYPES: [(&str, u64); 18] = [
    ("BOOL", 8),
    ("U8", 8),
    ("I8", 8),
    ("U16", 16),
    ("I16", 16),
    ("F16", 16),
    ("BF16", 16),
    ("U32", 32),
    ("I32", 32),
    ("F32", 32),
    ("U64", 64),
    ("I64", 64),
    ("F64", 64),
    ("C64", 64),
    ("F8_E4M3", 8),
    ("F6_E2M3", 6),
    ("F4", 4),
    ("U128", 128),
];
const TENSORS: [&str; 4] = ["keys", "values", "ids", "other"];
const FIELDS: [&str; 7] = ["format", "version", "kind", "capacity", "fixed", "load", "crc32"];
const WORDS: [&str; 20] = [
    "hashaccel",
    "set",
    "map",
    "index",
    "true",
    "false",
    "",
    "-1",
    "+1",
    "0",
    "0.95",
    "0.951",
    "0.5",
    "1e-2",
    "1e-18",
    "5e-324",
    "NaN",
    "inf",
    "é\0",
    "18446744073709551616",
];

/// A snapshot, taken apart.
#[derive(Clone)]
pub struct Parts {
    pub header: Value,
    pub data: Vec<u8>,
}

fn pick<T: Copy>(random: &mut Rng, all: &[T]) -> T {
    all[random.usize(..all.len())]
}

/// A small number, or one beside a power of two. None is of a size that would merely take long.
fn number(random: &mut Rng) -> u64 {
    let bits = match random.u8(..8) {
        0..4 => return random.u64(..9),
        4 => return random.u64(..300),
        5 => random.u32(4..13),
        _ => random.u32(29..=64),
    };
    ((1u128 << bits) - 2 + random.u128(..4)) as u64
}

fn any_json(random: &mut Rng) -> Value {
    let values =
        [json!(null), json!(-1), json!(0.5), json!("1"), json!([]), json!({}), json!([[1]])];
    values[random.usize(..values.len())].clone()
}

impl Parts {
    pub fn of(file: &[u8]) -> Option<Self> {
        let (length, rest) = file.split_first_chunk()?;
        let (header, data) = rest.split_at_checked(u64::from_le_bytes(*length) as usize)?;
        Some(Self { header: serde_json::from_slice(header).ok()?, data: data.to_vec() })
    }

    /// The file, with the right length and checksum.
    pub fn sealed(&self) -> Vec<u8> {
        seal(self.header.to_string().as_bytes(), &self.data)
    }

    /// The file after a few changes.
    pub fn mutant(mut self, random: &mut Rng) -> Vec<u8> {
        (0..random.u8(1..4)).for_each(|_| self.change(random));
        if random.u8(..4) > 0 {
            self.lay_out(random);
        }
        let mut text = self.header.to_string().into_bytes();
        let (at, len) = (random.usize(..text.len()), text.len());
        match random.u8(..24) {
            0 => text[at] = random.u8(..),
            1 => drop(text.drain(at..len.min(at + random.usize(1..9)))),
            2 => {
                // What lies between two commas often makes a second member of the same name.
                let pieces = Vec::from_iter(text.split_inclusive(|&byte| byte == b','));
                let (first, count) = (random.usize(..pieces.len()), random.usize(1..6));
                let end = pieces.len().min(first + count);
                text = [&pieces[..end], &pieces[first..]].concat().concat();
            }
            3 => text.insert(pick(random, &[0, at]), pick(random, b" \n0-")),
            _ => {}
        }
        seal(&text, &self.data)
    }

    fn change(&mut self, random: &mut Rng) {
        let (name, field) = (pick(random, &TENSORS), pick(random, &FIELDS));
        let header = self.header.as_object_mut().unwrap();
        let mut set = |outer: &str, inner: &str, value: Value| {
            if let Some(Value::Object(members)) = header.get_mut(outer) {
                members.insert(inner.to_owned(), value);
            }
        };
        match random.u8(..16) {
            0 => set("__metadata__", field, pick(random, &WORDS).into()),
            1 => set("__metadata__", "load", pick(random, &WORDS[9..]).into()),
            2 => set("__metadata__", "kind", pick(random, &WORDS[1..4]).into()),
            3 | 4 => set("__metadata__", "capacity", number(random).to_string().into()),
            5 | 6 => set(name, "dtype", pick(random, &TYPES).0.into()),
            7 => set(name, "shape", (0..random.u8(..4)).map(|_| number(random)).collect()),
            8 => set(name, "data_offsets", json!([number(random), number(random)])),
            9 => {
                let (outer, inner) =
                    pick(random, &[("__metadata__", field), (name, "shape"), (name, "dtype")]);
                set(outer, inner, any_json(random));
            }
            10 => {
                let tensor = header.remove(name).filter(|_| random.bool());
                header.extend(tensor.map(|tensor| (pick(random, &TENSORS).to_owned(), tensor)));
            }
            11 | 12 => {
                // The rows of every tensor, or the width of one.
                let (axis, length) = (random.usize(..2), number(random));
                for (_, tensor) in header.iter_mut().filter(|each| axis == 0 || each.0 == name) {
                    if let Some(Value::Array(shape)) = tensor.get_mut("shape") {
                        shape.resize(shape.len().max(axis + 1), 1.into());
                        shape[axis] = length.into();
                    }
                }
            }
            13 => {
                // The last id, and a capacity that allows it.
                let last = number(random);
                set("__metadata__", "capacity", last.wrapping_add(1).to_string().into());
                let end = self.header["ids"]["data_offsets"][1].as_u64().unwrap_or(0) as usize;
                if let Some(id) = self.data.get_mut(..end).and_then(|ids| ids.last_chunk_mut()) {
                    *id = last.to_le_bytes();
                }
            }
            _ => {
                let at = random.usize(..=self.data.len() / 8) * 8;
                let word = number(random).to_le_bytes();
                self.data[at..].iter_mut().zip(word).for_each(|(byte, new)| *byte = new);
            }
        }
    }

    /// Makes the offsets fit the shapes, and the data fit those unless they are huge.
    fn lay_out(&mut self, random: &mut Rng) {
        let (old, mut end) = (std::mem::take(&mut self.data), 0u64);
        for (name, tensor) in self.header.as_object_mut().unwrap() {
            let Some(shape) = tensor["shape"].as_array() else { continue };
            let bits =
                TYPES.iter().find(|known| tensor["dtype"] == known.0).map_or(8, |known| known.1);
            let bytes = shape.iter().filter_map(Value::as_u64).fold(bits, u64::wrapping_mul) / 8;
            let offset = |side: usize| tensor["data_offsets"][side].as_u64().unwrap_or(0) as usize;
            match old.get(offset(0)..offset(1)) {
                Some(kept) if kept.len() as u64 == bytes => self.data.extend(kept),
                _ if bytes > 1 << 16 => {}
                _ if name == "ids" => {
                    let step = random.u64(1..4);
                    self.data.extend(
                        (0..).flat_map(|id| (id * step).to_le_bytes()).take(bytes as usize),
                    );
                }
                _ => self.data.extend((0..bytes).map(|_| random.u8(..))),
            }
            tensor["data_offsets"] = json!([end, end.wrapping_add(bytes)]);
            end = end.wrapping_add(bytes);
        }
    }
}

/// A file with the checksum that the manual defines, if the header has a place for one.
fn seal(header: &[u8], data: &[u8]) -> Vec<u8> {
    const KEY: &[u8] = br#""crc32":""#;
    let mut file = [&(header.len() as u64).to_le_bytes(), header, data].concat();
    let key = header.windows(KEY.len() + 8).position(|text| text.starts_with(KEY));
    if let Some(digits) = key.map(|key| 8 + key + KEY.len()) {
        file[digits..][..8].fill(b'0');
        let sum = format!("{:08x}", crc32fast::hash(&file));
        file[digits..][..8].copy_from_slice(sum.as_bytes());
    }
    file
}
