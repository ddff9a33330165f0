//! Tables: their state on the host, their growth, and lookups.
//!
//! Every launch leaves a sound table: each key is stored once, where lookups reach it, and the
//! length and the live ids agree. An operation gets its scratch and its kernels before its first
//! change, so only a launch that the driver refuses can leave it half done.
//!
//! The unsafe functions here trust their operation, as `Backend::submit` does.

mod chunk;
mod erase;
mod export;
mod insert;
mod parts;
mod replays;
pub mod scratch;
mod storage;
mod sums;
mod update;
mod window;

use bytemuck::cast_slice;
use hashaccel_core::op::{
    CreateTable, Find, InspectTable, MAX_WIDTH, OnDuplicate, Reserve, TableKind, TableScratch,
    TableStatus,
};
use hashaccel_core::table::{Layout, Spec};
use hashaccel_core::{Address, DType, Result};
use hashaccel_shaders::table::{self as kernels, ANY_SHAPE, shape_of};

use self::chunk::{LEAST_ROWS, Rows};
pub use self::parts::Partitioning;
use self::storage::{Storage, copy};
use crate::stream::{Grid, Passes, scratch_size};
use crate::users::Users;

pub struct Table {
    spec: Spec,
    storage: Storage,
    len: Len,
    /// Whether a bucket with marks may have an empty slot, and an id under the length may be free.
    has_holes: bool,
    /// The most keys that were erased since the marks were last set afresh.
    erased: u64,
    /// Whether recorded work may have run since the last operation.
    may_have_replays: bool,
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

    fn at_most(at_most: u64) -> Self {
        Self { at_most, is_exact: false }
    }
}

impl Table {
    pub fn new(passes: &Passes<'_>, op: &CreateTable) -> Result<Self> {
        let spec = Spec::new(op);
        let storage = Storage::empty(passes, spec.layout(op.capacity)?)?;
        let mut table = Self::empty(spec, storage);
        table.users.before_write(passes)?;
        Ok(table)
    }

    fn empty(spec: Spec, storage: Storage) -> Self {
        let (len, users) = (Len::exactly(0), Users::default());
        Self { spec, storage, len, has_holes: false, erased: 0, may_have_replays: false, users }
    }

    pub fn status(&mut self, passes: &Passes<'_>, op: &mut TableStatus) -> Result<()> {
        self.users.before_read(passes)?;
        op.len = self.read_len(passes)?;
        op.capacity = self.capacity();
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

    /// Reserving also loads the kernels, since a driver may allocate or wait to do that.
    pub fn scratch(&self, passes: &mut Passes<'_>, op: &mut TableScratch) -> Result<()> {
        let rows = Rows::first(passes, op.rows);
        let (is_map, value_bytes) = (self.spec.kind == TableKind::MAP, self.spec.payload_bytes);
        let rule = if is_map && value_bytes <= 8 { OnDuplicate::MIN } else { OnDuplicate::LAST };
        let needs = |rows| {
            let changes =
                self.adding_needs(rows, true).bytes().max(update::needs(rows, rule).bytes());
            changes.max(MAX_WIDTH.into())
        };
        let partitioning = self.partitioning_bytes(passes, op.rows);
        op.bytes = scratch_size(needs(rows).max(partitioning));
        if op.reserve != 0 {
            let least = needs(Rows { count: rows.count.min(LEAST_ROWS), ..rows });
            op.bytes = op.bytes.min(passes.scratch_room()).max(least);
            passes.reserve_scratch(op.bytes)?;
            if partitioning > 0 {
                self.prepare_partitioning(passes)?;
            }
            passes.prepare::<kernels::Find>(&shape_of(&self.spec))?;
            if self.can_insert_directly() {
                passes.prepare::<kernels::InsertAny>(&shape_of(&self.spec))?;
            }
            self.prepare_adding(passes, true)?;
            self.prepare_erasing(passes, true)?;
            // The runtime packs columns, and widths that it pads, and unpacks the latter.
            passes.prepare::<hashaccel_shaders::rows::PackColumn>(&[])?;
            passes.prepare::<hashaccel_shaders::rows::UnpackRows>(&[])?;
            if is_map {
                let may_be_cut = op.rows > LEAST_ROWS.into();
                update::prepare(passes, rule, may_be_cut, may_be_cut && op.bytes < needs(rows))?;
            }
        }
        Ok(())
    }

    pub fn reserve(&mut self, passes: &mut Passes<'_>, op: &Reserve) -> Result<()> {
        if op.capacity > self.capacity() {
            self.users.before_write(passes)?;
            self.move_to(passes, self.spec.layout(op.capacity)?)?;
        }
        Ok(())
    }

    pub fn clear(&mut self, passes: &Passes<'_>) -> Result<()> {
        self.note_recording(passes)?;
        self.users.before_write(passes)?;
        self.storage.memory.zero(passes)?;
        if !passes.is_recording {
            (self.len, self.has_holes, self.erased) = (Len::exactly(0), false, 0);
        }
        Ok(())
    }

    pub unsafe fn find(&mut self, passes: &mut Passes<'_>, op: &Find) -> Result<()> {
        self.note_recording(passes)?;
        self.users.before_read(passes)?;
        let missing = self.missing(passes, op)?;
        // SAFETY: the caller's promise.
        if unsafe { self.find_by_parts(passes, op, missing)? } {
            return Ok(());
        }
        for rows in Rows::first(passes, op.rows).until(op.rows) {
            let chunk = self.chunk(rows, op.keys, op.values, op.id_type);
            let find = kernels::Find {
                table: self.view(),
                chunk,
                mask: op.mask.skip(rows.first),
                results: rows.of(op.values, chunk.result_bytes),
                missing,
                found: rows.of(op.found, 1),
            };
            // SAFETY: the table's memory, the scratch, and these rows of the operation's arrays.
            unsafe { passes.launch(&shape_of(&self.spec), rows.groups(), &find)? };
        }
        Ok(())
    }

    /// The result of a miss, as the kernel takes it.
    fn missing(&self, passes: &mut Passes<'_>, op: &Find) -> Result<u64> {
        let value: &[u8] =
            &cast_slice(&op.missing)[..self.storage.layout.record_value_bytes as usize];
        if value.is_empty() {
            return Ok(op.missing[0]);
        }
        if op.values == 0 || value.iter().all(|&byte| byte == 0) {
            return Ok(0);
        }
        let at = passes.scratch(MAX_WIDTH.into())?;
        // SAFETY: that scratch.
        unsafe { passes.device.launcher.set(passes.handle, at, value)? };
        Ok(at)
    }

    fn capacity(&self) -> u64 {
        self.storage.layout.capacity
    }

    fn view(&self) -> kernels::Table {
        self.storage.view(&self.spec, self.has_holes)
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
        self.len = Len::exactly(unsafe { passes.read(self.storage.state())? });
        Ok(self.len.at_most)
    }

    /// Moves into a larger layout, and returns the old storage, which is unchanged.
    fn move_to(&mut self, passes: &mut Passes<'_>, layout: Layout) -> Result<Storage> {
        self.check_may_move()?;
        let (old, new) = (&self.storage, Storage::empty(passes, layout)?);
        let rehash = kernels::Rehash { table: new.view(&self.spec, false), old: self.view() };
        let grid = Grid { passes: old.claim_words(), ..Grid::of(old.slot_groups()) };
        // SAFETY: both tables' own memory, and no part of the new one is smaller.
        unsafe {
            passes.launch_grid(&ANY_SHAPE, grid, &rehash)?;
            copy(passes, new.records(), old.records()..old.state())?;
            copy(passes, new.state(), old.state()..old.spare_marks().start)?;
        }
        Ok(std::mem::replace(&mut self.storage, new))
    }
}
