//! The JSON that heads a snapshot.

use std::ops::Range;
use std::str::FromStr;

use hashaccel_core::op::{MAX_WIDTH, TableKind};
use hashaccel_core::table::MAX_LOAD;
use hashaccel_core::{DType, Result, ensure, error};
use safetensors::Dtype;
use safetensors::tensor::Metadata;
use serde_json::json;

use crate::table::Schema;

const FORMAT: &str = "hashaccel";
const VERSION: u64 = 1;

/// What comes just before the checksum's digits.
const CHECKSUM_KEY: &[u8] = br#""crc32":""#;

/// The checksum's digits while it is computed.
pub const BLANK_CHECKSUM: &str = "00000000";

const KINDS: [(TableKind, &str); 3] =
    [(TableKind::SET, "set"), (TableKind::MAP, "map"), (TableKind::INDEX, "index")];

const TYPES: [(DType, Dtype); 13] = [
    (DType::BOOL, Dtype::BOOL),
    (DType::I8, Dtype::I8),
    (DType::U8, Dtype::U8),
    (DType::I16, Dtype::I16),
    (DType::U16, Dtype::U16),
    (DType::I32, Dtype::I32),
    (DType::U32, Dtype::U32),
    (DType::I64, Dtype::I64),
    (DType::U64, Dtype::U64),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
];

/// All that a snapshot says of its table, but for the entries.
pub struct Header {
    pub schema: Schema,
    pub rows: u64,
    pub capacity: u64,
    pub fixed: bool,
    pub load: Option<f64>,
}

impl Header {
    /// The JSON with a blank checksum, and the names of the tensors in the order of their bytes.
    pub fn to_json(&self) -> (Vec<u8>, Vec<&'static str>) {
        let Schema { kind, key_bytes, value_bytes, key_type, value_type } = self.schema;
        let mut json = json!({"__metadata__": {
            "format": FORMAT,
            "version": VERSION.to_string(),
            "kind": KINDS.iter().find(|known| known.0 == kind).map(|known| known.1),
            "capacity": self.capacity.to_string(),
            "fixed": self.fixed.to_string(),
            "crc32": BLANK_CHECKSUM,
        }});
        if let Some(load) = self.load {
            json["__metadata__"]["load"] = load.to_string().into();
        }
        let mut tensors = vec![("keys", key_type, key_bytes)];
        match kind {
            TableKind::MAP => tensors.push(("values", value_type, value_bytes)),
            TableKind::INDEX => tensors.push(("ids", DType::I64, 8)),
            _ => {}
        }
        // The widest elements come first, so that every tensor is aligned.
        tensors.sort_by_key(|tensor| std::cmp::Reverse(tensor.1.bytes()));
        let mut end = 0;
        for &(name, dtype, bytes) in &tensors {
            let shape = [self.rows, bytes / dtype.bytes() as u64];
            json[name] = json!({
                "dtype": TYPES.iter().find(|known| known.0 == dtype).map(|known| known.1),
                "shape": shape[..if shape[1] == 1 { 1 } else { 2 }],
                "data_offsets": [end, end + self.rows * bytes],
            });
            end += self.rows * bytes;
        }
        let mut json = json.to_string().into_bytes();
        json.resize(json.len().next_multiple_of(8), b' ');
        (json, tensors.iter().map(|tensor| tensor.0).collect())
    }

    /// Reads a header, and also gives where its tensors lie.
    pub fn from_json(json: &[u8]) -> Result<(Self, Metadata)> {
        let file: Metadata = serde_json::from_slice(json).map_err(|cause| {
            error!(Damaged, "its header is not that of a safetensors file: {cause}")
        })?;
        ensure!(
            field(&file, "format")? == Some(FORMAT.to_owned()),
            Damaged,
            "it is a safetensors file, but its format is not `{FORMAT}`"
        );
        let version: u64 = required(&file, "version")?;
        ensure!(
            version == VERSION,
            Unsupported,
            "its format has version {version}, and this release reads version {VERSION}"
        );
        let name: String = required(&file, "kind")?;
        let kind = KINDS.iter().find(|known| known.1 == name).map(|known| known.0);
        let kind =
            kind.ok_or_else(|| error!(Damaged, "its kind is `{name}`, not set, map or index"))?;

        let (rows, key_bytes, key_type) = tensor(&file, "keys")?;
        let mut schema = Schema { key_type, ..Schema::new(kind, key_bytes, 0) };
        if kind != TableKind::SET {
            let name = if kind == TableKind::MAP { "values" } else { "ids" };
            let (its_rows, bytes, dtype) = tensor(&file, name)?;
            ensure!(its_rows == rows, Damaged, "it has {rows} keys, but {its_rows} {name}");
            if kind == TableKind::MAP {
                (schema.value_bytes, schema.value_type) = (bytes, dtype);
            } else {
                ensure!((bytes, dtype) == (8, DType::I64), Damaged, "an id is not one i64");
            }
        }
        let (names, expected) = (file.offset_keys(), 1 + usize::from(kind != TableKind::SET));
        ensure!(names.len() == expected, Damaged, "it is a {name}, but has the tensors {names:?}");

        let load: Option<f64> = field(&file, "load")?;
        if let Some(load) = load {
            ensure!(load > 0.0 && load <= MAX_LOAD, Damaged, "its load is {load}");
        }
        let (capacity, fixed) = (required(&file, "capacity")?, required(&file, "fixed")?);
        Ok((Self { schema, rows, capacity, fixed, load }, file))
    }
}

/// Where the checksum's digits lie in a header.
pub fn checksum_digits(json: &[u8]) -> Result<Range<usize>> {
    let key = json.windows(CHECKSUM_KEY.len()).position(|text| text == CHECKSUM_KEY);
    key.map(|key| key + CHECKSUM_KEY.len())
        .map(|start| start..start + BLANK_CHECKSUM.len())
        .filter(|digits| json.get(digits.end) == Some(&b'"'))
        .ok_or_else(|| error!(Damaged, "its header has no crc32 of 8 digits"))
}

fn field<T: FromStr>(file: &Metadata, name: &str) -> Result<Option<T>> {
    let text = file.metadata().as_ref().and_then(|fields| fields.get(name));
    text.map(|text| text.parse().map_err(|_| error!(Damaged, "its {name} is `{text}`"))).transpose()
}

fn required<T: FromStr>(file: &Metadata, name: &str) -> Result<T> {
    field(file, name)?.ok_or_else(|| error!(Damaged, "its header has no {name}"))
}

/// A tensor's rows, the bytes of one, and its type.
fn tensor(file: &Metadata, name: &str) -> Result<(u64, u64, DType)> {
    let info = file.info(name).ok_or_else(|| error!(Damaged, "it has no tensor `{name}`"))?;
    let dtype = TYPES.iter().find(|known| known.1 == info.dtype).map(|known| known.0);
    let dtype = dtype.ok_or_else(|| error!(Damaged, "its {name} are {:?}", info.dtype))?;
    let (rows, count) = match info.shape[..] {
        [rows] => (rows, 1),
        [rows, count] => (rows, count),
        _ => (0, 0),
    };
    let bytes = count.saturating_mul(dtype.bytes()) as u64;
    ensure!(
        (1..=MAX_WIDTH.into()).contains(&bytes),
        Damaged,
        "its {name} have the shape {:?} of {dtype:?}, not rows of 1 to {MAX_WIDTH} bytes",
        info.shape
    );
    Ok((rows as u64, bytes, dtype))
}
