//! Tables: their memory, their growth, and lookups.
//!
//! The unsafe functions here trust their operation, as `Backend::submit` does.

mod insert;

use hashaccel_core::op::{CreateTable, Find, InspectTable, Reserve, TableKind, TableStatus};
use hashaccel_core::table::{Layout, Spec};
use hashaccel_core::{Address, DType, Result};
use hashaccel_shaders::{THREADS, table as kernels};

use crate::device::Memory;
use crate::stream::{Passes, groups_for};
use crate::users::Users;

pub struct Table {
    spec: Spec,
    storage: Storage,
    len: Len,
    users: Users,
}

/// What the host knows of a table's length, once the work queued on it is done.
#[derive(Clone, Copy)]
struct Len {
    at_most: u64,
    is_exact: bool,
}

impl Len {
    fn exactly(len: u64) -> Self {
        Self { at_most: len, is_exact: true }
    }
}

/// The bytes that `core` defines, and then the length as a `u64`.
struct Storage {
    layout: Layout,
    memory: Memory,
}

impl Storage {
    fn empty(passes: &Passes<'_>, layout: Layout) -> Result<Self> {
        let memory = passes.device.allocate(layout.bytes() + 8)?;
        memory.zero(passes)?;
        Ok(Self { layout, memory })
    }

    fn len_address(&self) -> Address {
        self.memory.address + self.layout.bytes()
    }

    fn view(&self, spec: &Spec) -> kernels::Table {
        let Layout { regions, region_bits, .. } = self.layout;
        kernels::Table { address: self.memory.address, hasher: spec.hasher, regions, region_bits }
    }
}

/// Some adjacent rows of a batch.
#[derive(Clone, Copy)]
struct Rows {
    first: u64,
    count: u32,
}

impl Rows {
    fn chunks(rows: u64, most: u32) -> impl Iterator<Item = Self> {
        let chunk = move |first: u64| Self { first, count: (rows - first).min(most.into()) as u32 };
        (0..rows).step_by(most as usize).map(chunk)
    }

    fn groups(self) -> u64 {
        groups_for(self.count.into())
    }

    /// Their part of an array, which stays absent if it was.
    fn of(self, array: Address, row_bytes: u32) -> Address {
        if array == 0 { 0 } else { array + self.first * u64::from(row_bytes) }
    }
}

impl Table {
    pub fn new(passes: &Passes<'_>, op: &CreateTable) -> Result<Self> {
        let (spec, mut users) = (Spec::new(op), Users::default());
        let storage = Storage::empty(passes, spec.layout(op.capacity)?)?;
        users.before_write(passes)?;
        Ok(Self { spec, storage, len: Len::exactly(0), users })
    }

    pub fn status(&mut self, passes: &Passes<'_>, op: &mut TableStatus) -> Result<()> {
        self.users.before_read(passes)?;
        op.len = self.read_len(passes)?;
        op.capacity = self.storage.layout.capacity;
        op.bytes = self.storage.memory.bytes;
        Ok(())
    }

    pub fn inspect(&mut self, passes: &Passes<'_>, op: &mut InspectTable) -> Result<()> {
        self.users.before_read(passes)?;
        op.address = self.storage.memory.address;
        op.layout = self.storage.layout;
        op.hasher = self.spec.hasher;
        passes.wait()
    }

    pub fn reserve(&mut self, passes: &mut Passes<'_>, op: &Reserve) -> Result<()> {
        if op.capacity > self.storage.layout.capacity {
            self.users.before_write(passes)?;
            self.move_to(passes, self.spec.layout(op.capacity)?)?;
        }
        Ok(())
    }

    pub fn clear(&mut self, passes: &Passes<'_>) -> Result<()> {
        self.users.before_write(passes)?;
        self.storage.memory.zero(passes)?;
        self.len = Len::exactly(0);
        Ok(())
    }

    pub unsafe fn find(&mut self, passes: &mut Passes<'_>, op: &Find) -> Result<()> {
        self.users.before_read(passes)?;
        for rows in Rows::chunks(op.rows, passes.device.sizes.chunk_rows) {
            let chunk = self.chunk(rows, op.keys, op.values, op.id_type);
            let find = kernels::Find {
                table: self.storage.view(&self.spec),
                chunk,
                mask: op.mask.skip(rows.first),
                results: rows.of(op.values, chunk.result_bytes),
                missing: op.missing[0],
                masked: if self.spec.kind == TableKind::INDEX { u64::MAX } else { 0 },
                found: rows.of(op.found, 1),
            };
            // SAFETY: the table's memory, and these rows of the operation's arrays.
            unsafe { passes.launch(&self.widths(), rows.groups(), &find)? };
        }
        Ok(())
    }

    /// The specialization constants of its kernels.
    fn widths(&self) -> [u32; 2] {
        [self.spec.key_bytes / 4, self.spec.payload_bytes / 4]
    }

    /// A launch for each of these places keys.
    fn claim_words(&self) -> std::ops::Range<u64> {
        0..u64::from(self.spec.key_bytes / 4)
    }

    fn chunk(&self, rows: Rows, keys: Address, results: Address, id_type: DType) -> kernels::Chunk {
        let result_bytes = match self.spec.kind {
            _ if results == 0 => 0,
            TableKind::INDEX => id_type.bytes() as u32,
            _ => self.spec.payload_bytes,
        };
        kernels::Chunk { keys: rows.of(keys, self.spec.key_bytes), rows: rows.count, result_bytes }
    }

    /// Waits for the length.
    fn read_len(&mut self, passes: &Passes<'_>) -> Result<u64> {
        // SAFETY: the table's own word.
        self.len = Len::exactly(unsafe { passes.read(self.storage.len_address())? });
        Ok(self.len.at_most)
    }

    /// Moves into a larger layout, and returns the old storage, which is unchanged.
    fn move_to(&mut self, passes: &mut Passes<'_>, layout: Layout) -> Result<Storage> {
        let (old, new) = (&self.storage, Storage::empty(passes, layout)?);
        let groups = (old.layout.buckets() + 1).div_ceil(THREADS / old.layout.slots);
        for claim_word in self.claim_words() {
            let rehash = kernels::Rehash {
                table: new.view(&self.spec),
                old: old.view(&self.spec),
                len: new.len_address(),
                old_len: old.len_address(),
                claim_word,
            };
            // SAFETY: both tables' own memory.
            unsafe { passes.launch(&self.widths(), groups.into(), &rehash)? };
        }
        Ok(std::mem::replace(&mut self.storage, new))
    }
}
