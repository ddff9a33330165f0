//! Saving a table's entries, and making a table of saved ones. `docs/tables.md` defines the file.

mod file;
mod header;
mod replace;

use std::path::Path;

use hashaccel_core::op::TableKind;
use hashaccel_core::{DType, Error, Result, ensure, error};

use self::header::Header;
use super::{RawErase, RawExport, RawInsert, RawKeys, RawTable, Schema};
use crate::array::zeroed_vec;
use crate::{Sink, Source, Stream, TableOptions};

/// The rows that one call loads, so that a GPU needs little memory beside the table.
const LOAD_ROWS: usize = 1 << 20;

/// A table's entries. An index has them in order of id.
struct Entries {
    keys: Vec<u8>,
    values: Vec<u8>,
    ids: Vec<i64>,
}

#[doc(hidden)]
impl RawTable {
    /// [Waits](Stream::wait), and replaces the file with a snapshot.
    pub fn save(&self, stream: Option<&Stream>, path: &Path) -> Result<()> {
        let (schema, entries) = (self.schema, self.entries(stream)?);
        let rows = entries.keys.len() as u64 / schema.key_bytes;
        let capacity = self.status(stream)?.capacity.max(rows).max(id_limit(&entries.ids));
        let TableOptions { fixed, load, .. } = self.options;
        let header = Header { schema, rows, capacity, fixed, load };
        file::write(path, &header, &entries).map_err(|cause| naming("save", path, cause))
    }

    /// Makes a table of a snapshot, which must hold what `wanted` says if that is given. The options
    /// replace the saved ones.
    pub fn load(
        stream: &Stream,
        path: &Path,
        wanted: Option<Schema>,
        options: Option<TableOptions>,
    ) -> Result<Self> {
        let load = || {
            let (Header { schema, rows, capacity, fixed, load }, entries) = file::read(path)?;
            let wanted =
                wanted.map(|wanted| wanted.with_types(&options.unwrap_or_default())).transpose()?;
            let schema = wanted.map_or(Ok(schema), |wanted| agree(schema, wanted))?;
            let needed = rows.max(check_ids(&entries.ids)?);
            ensure!(
                needed <= capacity,
                Damaged,
                "it needs a capacity of {needed}, but gives {capacity}"
            );
            let options =
                options.unwrap_or(TableOptions { capacity, fixed, load, ..Default::default() });
            Self::new(stream, schema, options.capacity(options.capacity.max(needed)))?
                .filled(&entries)
        };
        load().map_err(|cause| naming("load", path, cause))
    }

    fn entries(&self, stream: Option<&Stream>) -> Result<Entries> {
        let Schema { kind, key_bytes, value_bytes, .. } = self.schema;
        let (mut keys, mut values, mut live) = (Vec::new(), Vec::new(), Vec::new());
        let arrays = (&mut keys, &mut values, &mut live);
        // SAFETY: the outputs are this function's own.
        unsafe {
            self.export(stream, move |rows| {
                let (keys, values, live) = { arrays };
                let sized = |array: &mut Vec<u8>, width: u64| {
                    zeroed_vec((rows * width) as usize).map(|zeros| *array = zeros)
                };
                sized(keys, key_bytes)?;
                sized(values, value_bytes)?;
                sized(live, (kind == TableKind::INDEX).into())?;
                Ok(RawExport {
                    keys: Some(Sink::into_raw(keys)),
                    values: (kind == TableKind::MAP).then(|| Sink::into_raw(values)),
                    live: (kind == TableKind::INDEX).then(|| Sink::into_raw(live)),
                })
            })?
        };
        let mut ids = zeroed_vec(live.iter().filter(|&&live| live != 0).count())?;
        if kind == TableKind::INDEX {
            let width = key_bytes as usize;
            for (row, id) in (0..live.len()).filter(|&id| live[id] != 0).enumerate() {
                keys.copy_within(id * width..(id + 1) * width, row * width);
                ids[row] = id as i64;
            }
            keys.truncate(ids.len() * width);
        }
        Ok(Entries { keys, values, ids })
    }

    /// Puts the entries into this empty table.
    fn filled(mut self, Entries { keys, values, ids }: &Entries) -> Result<Self> {
        self.is_loading = true;
        let rows = keys.len() as u64 / self.schema.key_bytes;
        if id_limit(ids) > rows {
            self.insert_with_gaps(keys, ids)?
        } else {
            self.insert_all(keys, values)?
        }
        let len = self.status(None)?.len;
        ensure!(len == rows, Damaged, "only {len} of its {rows} keys are distinct");
        self.is_loading = false;
        Ok(self)
    }

    fn insert_all(&self, keys: &[u8], values: &[u8]) -> Result<()> {
        let Schema { key_bytes, value_bytes, .. } = self.schema;
        let mut values = values.chunks((LOAD_ROWS * value_bytes as usize).max(1));
        keys.chunks(LOAD_ROWS * key_bytes as usize).try_for_each(|keys| {
            let values = values.next().map(Source::into_raw);
            // SAFETY: there are no outputs.
            unsafe { self.insert(self.keys(keys), values, RawInsert::default()) }
        })
    }

    /// An index gives the lowest free id, so each gap is held by a spare key until all ids are given.
    /// The gaps may far outnumber the keys, and are never all in host memory.
    fn insert_with_gaps(&self, keys: &[u8], ids: &[i64]) -> Result<()> {
        let (width, limit) = (self.schema.key_bytes as usize, id_limit(ids) as usize);
        let digits = width.min(8);
        ensure!(
            limit as u128 <= 1 << (8 * digits),
            Damaged,
            "it has the id {}, which no index of {width}-byte keys gives",
            limit - 1
        );
        // A spare is a number that starts no saved key. The check above leaves enough of them.
        let mut taken = zeroed_vec::<u64>(ids.len())?;
        for (number, key) in taken.iter_mut().zip(keys.chunks(width)) {
            bytemuck::bytes_of_mut(number)[..digits].copy_from_slice(&key[..digits]);
        }
        taken.sort_unstable();
        let spares = || {
            let mut unused = (0u64..).filter(|number| taken.binary_search(number).is_err());
            move |key: &mut [u8]| {
                key.fill(0);
                key[..digits].copy_from_slice(&unused.next().unwrap_or(0).to_le_bytes()[..digits]);
            }
        };
        let mut chunk = zeroed_vec::<u8>(LOAD_ROWS.min(limit) * width)?;
        let (mut saved, mut write_spare) =
            (ids.iter().zip(keys.chunks(width)).peekable(), spares());
        for first in (0..limit).step_by(LOAD_ROWS) {
            let chunk = &mut chunk[..LOAD_ROWS.min(limit - first) * width];
            for (id, place) in (first as i64..).zip(chunk.chunks_mut(width)) {
                match saved.next_if(|entry| *entry.0 == id) {
                    Some((_, key)) => place.copy_from_slice(key),
                    None => write_spare(place),
                }
            }
            self.insert_all(chunk, &[])?;
        }
        let (gaps, mut write_spare) = (limit - ids.len(), spares());
        for first in (0..gaps).step_by(LOAD_ROWS) {
            let chunk = &mut chunk[..LOAD_ROWS.min(gaps - first) * width];
            chunk.chunks_mut(width).for_each(&mut write_spare);
            // SAFETY: there are no outputs.
            unsafe { self.erase(self.keys(chunk), RawErase::default())? };
        }
        Ok(())
    }

    fn keys<'a>(&self, keys: &'a [u8]) -> RawKeys<'a> {
        RawKeys::array(Source::into_raw(keys), self.schema.key_bytes)
    }
}

/// One more than the last of these rising ids.
fn id_limit(ids: &[i64]) -> u64 {
    ids.last().map_or(0, |&last| last as u64 + 1)
}

/// Checks a file's ids, and gives their limit.
fn check_ids(ids: &[i64]) -> Result<u64> {
    let rise = ids.first().is_none_or(|&first| first >= 0) && ids.is_sorted_by(|a, b| a < b);
    ensure!(rise, Damaged, "its ids do not rise from 0 or above");
    Ok(id_limit(ids))
}

/// The schema of a table that a caller wants from a saved one. Bytes agree with any type.
fn agree(saved: Schema, wanted: Schema) -> Result<Schema> {
    let merge = |saved, wanted| match (saved, wanted) {
        (DType::U8, known) | (known, DType::U8) => Some(known),
        _ => (saved == wanted).then_some(saved),
    };
    let types =
        merge(saved.key_type, wanted.key_type).zip(merge(saved.value_type, wanted.value_type));
    let sizes = |schema: Schema| (schema.kind, schema.key_bytes, schema.value_bytes);
    let types = types.filter(|_| sizes(saved) == sizes(wanted));
    let (key_type, value_type) = types.ok_or_else(|| {
        error!(InvalidArgument, "it holds {}, not {}", describe(saved), describe(wanted))
    })?;
    Ok(Schema { key_type, value_type, ..saved })
}

/// Such as `Map<[i32; 3], f32>`.
fn describe(schema: Schema) -> String {
    let typed = |bytes: u64, dtype: DType| match bytes / dtype.bytes().max(1) as u64 {
        1 => format!("{dtype:?}"),
        count => format!("[{dtype:?}; {count}]"),
    };
    let key = typed(schema.key_bytes, schema.key_type);
    match schema.kind {
        TableKind::MAP => format!("a Map<{key}, {}>", typed(schema.value_bytes, schema.value_type)),
        TableKind::SET => format!("a Set<{key}>"),
        _ => format!("an Index<{key}>"),
    }
}

fn naming(verb: &str, path: &Path, cause: Error) -> Error {
    Error::new(cause.kind(), format!("could not {verb} {}: {cause}", path.display()))
}
