//! A table beside its model. Every call goes to both, and every output is compared.

mod batches;
mod contents;

pub use batches::Rows;
use fastrand::Rng;
use hashaccel::raw::RawTable;
use hashaccel::{Stream, TableOptions};

use super::model::Model;
use super::shape::Shape;
use crate::{Outcome, require, same_rows};

pub struct Subject {
    stream: Stream,
    pub shape: Shape,
    pub table: RawTable,
    options: TableOptions,
    model: Model,
    /// The capacity after the latest call.
    capacity: u64,
    has_erased: bool,
    /// Chooses each call's place, alignments, id type, and form of keys and mask.
    pub random: Rng,
}

impl Subject {
    pub fn new(
        on: &impl AsRef<Stream>,
        shape: Shape,
        options: TableOptions,
        seed: u64,
    ) -> Outcome<Self> {
        let table = RawTable::new(on.as_ref(), shape.schema(), options)?;
        let widths = shape.key_bytes << 12 ^ shape.value_bytes << 2;
        Ok(Self {
            stream: on.as_ref().clone(),
            shape,
            options,
            model: Model::new(shape),
            capacity: table.status(None)?.capacity,
            table,
            has_erased: false,
            random: Rng::with_seed(seed << 24 ^ widths as u64 ^ shape.kind.0 as u64),
        })
    }

    pub fn len(&self) -> u64 {
        self.model.len()
    }

    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    pub fn reserve(&mut self, capacity: u64) -> Outcome {
        self.table.reserve(None, capacity)?;
        self.capacity = self.capacity.max(capacity);
        self.check_size()
    }

    pub fn clear(&mut self) -> Outcome {
        self.table.clear(None)?;
        (self.model, self.has_erased) = (Model::new(self.shape), false);
        self.check_size()
    }

    /// Goes on with the table that a snapshot of this one gives.
    pub fn save_and_load(&mut self) -> Outcome {
        let folder = tempfile::tempdir()
            .map_err(|cause| crate::Stop::Skipped(format!("no folder for a snapshot: {cause}")))?;
        let path = folder.path().join("table.safetensors");
        self.table.save(None, &path)?;
        let options = Some(self.options.capacity(self.capacity));
        self.table = RawTable::load(&self.stream, &path, None, options)?;
        self.check_size()
    }

    /// The length is the model's, and the capacity has changed only if the keys needed that.
    fn check_size(&mut self) -> Outcome {
        let status = self.table.status(None)?;
        same_rows("the length", &[status.len], &[self.len()])?;
        let must_grow = status.len > self.capacity && !self.table.is_fixed();
        require!(
            if must_grow {
                status.capacity >= status.len
            } else {
                status.capacity == self.capacity
            },
            "{} keys took the capacity from {} to {}",
            status.len,
            self.capacity,
            status.capacity
        );
        self.capacity = status.capacity;
        Ok(())
    }
}
