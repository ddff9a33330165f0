//! The arguments of the tables' kernels. All fit in push constants.

use hashaccel_core::Address;
use hashaccel_core::op::{RowMask, TableKind};
use hashaccel_core::table::{Layout, Spec};

use crate::declare::{mirror, shared};

mirror! {
    RowMask as RowMask { address: u64, is_bitmap: u32, first_bit: u32 }
}

impl Table {
    pub(super) const KEY_WORDS_SHIFT: u32 = 8;
    pub(super) const VALUE_WORDS_SHIFT: u32 = 16;
    pub(super) const IS_INDEX: u32 = 1 << 24;
    pub(super) const IS_WIDE: u32 = 1 << 25;
    pub(super) const HAS_CONSTANT_HASH: u32 = 1 << 26;
    pub(super) const HAS_HOLES: u32 = 1 << 27;

    /// The table at `address`, whose state follows the bytes of its layout. If it `has_holes`, a
    /// bucket with marks may have empty slots.
    pub fn new(address: Address, spec: &Spec, layout: &Layout, has_holes: bool) -> Self {
        let is_constant = spec.hasher.multiplier == 0;
        let value_bytes = if spec.kind == TableKind::MAP { spec.payload_bytes } else { 0 };
        let flag = |flag: u32, is_set: bool| if is_set { flag } else { 0 };
        let shape = layout.region_bits
            | (spec.key_bytes / 4) << Self::KEY_WORDS_SHIFT
            | (value_bytes / 4) << Self::VALUE_WORDS_SHIFT
            | flag(Self::IS_INDEX, spec.kind == TableKind::INDEX)
            | flag(Self::IS_WIDE, spec.is_wide())
            | flag(Self::HAS_CONSTANT_HASH, is_constant)
            | flag(Self::HAS_HOLES, has_holes);
        let seed = if is_constant { spec.hasher.constant } else { spec.hasher.seed };
        Self { address, state: address + layout.bytes(), seed, regions: layout.regions, shape }
    }
}

shared! {
    /// A table.
    struct Table {
        /// Its first bucket.
        address: Address,
        /// Its length as a `u64`, and then a bit for each id or record that is in use.
        state: Address,
        /// Its hasher's seed, or its constant hash.
        seed: u64,
        /// As in its layout.
        regions: u32,
        /// A byte each for its region bits, the words of a key, those of a map's value, and flags.
        shape: u32,
    }

    /// The rows of one launch.
    struct Chunk {
        /// A key per row.
        keys: Address,
        /// How many there are.
        rows: u32,
        /// The bytes of each id or value that is written out, or 0 for none.
        result_bytes: u32,
    }

    /// The arguments of [`FIND`](super::FIND).
    struct Find {
        /// The table.
        table: Table,
        /// The rows.
        chunk: Chunk,
        /// Those that take part.
        mask: RowMask,
        /// Output: values or ids.
        results: Address,
        /// The result of a miss. For a wide map it is the address of that, or zero for zeros.
        missing: u64,
        /// Output, or zero.
        found: Address,
    }

    /// The arguments of [`INSERT_ANY`](super::INSERT_ANY).
    struct InsertAny {
        /// The table, which has room for every row.
        table: Table,
        /// The rows.
        chunk: Chunk,
        /// Those that take part.
        mask: RowMask,
        /// A map's values.
        values: Address,
        /// Output, or zero.
        added: Address,
        /// Output, or zero.
        refused: Address,
    }

    /// The arguments of [`ELECT`](super::ELECT).
    struct Elect {
        /// The table.
        table: Table,
        /// The rows.
        chunk: Chunk,
        /// Those that take part.
        mask: RowMask,
        /// Zero if missing keys stand. Otherwise stored ones do, and each row's site is put here.
        sites: Address,
        /// Output, if missing keys stand: the ids of the other rows.
        results: Address,
        /// The chunk's summary and blocks.
        summary: Address,
        /// Zeroed `u32` seats.
        election: Address,
        /// How many, more than the rows.
        seats: u32,
        /// 1 if a key's last row wins, instead of its first.
        last_wins: u32,
    }

    /// The arguments of [`COUNT`](super::COUNT).
    struct Count {
        /// The chunk's summary and blocks.
        summary: Address,
        /// The seats.
        election: Address,
        /// A zeroed `u32` for each workgroup of ranking, to gather its blocks' winners.
        totals: Address,
        /// The chunk's rows.
        rows: u64,
    }

    /// The arguments of [`RANK`](super::RANK).
    struct Rank {
        /// The chunk's summary and blocks.
        summary: Address,
        /// What counting gathered.
        totals: Address,
        /// The number of blocks.
        blocks: u64,
        /// The table's length, a `u64`.
        len: Address,
        /// The length past which keys are refused.
        limit: u64,
        /// The word for faults.
        faults: Address,
    }

    /// The arguments of [`FREE_IDS`](super::FREE_IDS).
    struct FreeIds {
        /// A bit for each id that is in use.
        live: Address,
        /// A `u32` for each 128 ids: to get how many are free, or holding the prefix sums of that.
        counts: Address,
        /// Zero to count, or where the lowest free ids go.
        list: Address,
        /// How many counts there are.
        quads: u32,
        /// The most ids to list.
        wanted: u32,
    }

    /// The arguments of [`PLACE`](super::PLACE).
    struct Place {
        /// The table, which has room for the keys that were taken.
        table: Table,
        /// The rows.
        chunk: Chunk,
        /// The chunk's summary and blocks.
        summary: Address,
        /// The id for each rank, or zero if they count on from the length.
        free_ids: Address,
        /// A map's values, or zero.
        values: Address,
        /// Without those, the value of each key that a map gains.
        start_value: u64,
        /// Output: the ids of the rows whose key is new.
        results: Address,
        /// Output, or zero.
        added: Address,
        /// Output, or zero.
        refused: Address,
    }

    /// A change of values by a chunk whose stored keys have stood for election.
    struct Update {
        /// The table.
        table: Table,
        /// The rows' values, unless they are counted.
        values: Address,
        /// The chunk's summary and blocks.
        summary: Address,
        /// The seats.
        election: Address,
        /// Each row's site.
        sites: Address,
        /// For a reduction, 16 bytes per row, at first zero.
        accumulators: Address,
        /// The chunk's rows.
        rows: u32,
        /// The `OnDuplicate`.
        rule: u32,
        /// 1 if the values are floats.
        is_float: u32,
        /// 1 if they are signed integers.
        is_signed: u32,
    }

    /// The arguments of [`GATHER`](super::GATHER).
    struct Gather {
        /// A reduction.
        update: Update,
        /// The number of the launch's first pass.
        first_pass: u64,
    }

    /// The arguments of [`MEET`](super::MEET).
    struct Meet {
        /// The table.
        table: Table,
        /// The rows.
        chunk: Chunk,
        /// Those that take part.
        mask: RowMask,
        /// The summary and blocks whose fates are written.
        summary: Address,
        /// The seats of an election among stored keys.
        election: Address,
        /// The sites of the rows that stood in it.
        sites: Address,
        /// How many seats there are.
        seats: u32,
        /// 0 to give each row its key's seat as its fate. 1 to settle that seat's winner instead.
        strikes: u32,
    }

    /// The arguments of [`COMMIT`](super::COMMIT).
    struct Commit {
        /// The change.
        update: Update,
        /// With `won`, whether each row added its key. It may be the same array.
        added: Address,
        /// Output, or zero: as if the batch ended with this chunk.
        won: Address,
    }

    /// The arguments of [`CONFIRM`](super::CONFIRM).
    struct Confirm {
        /// The table, with the whole batch's values in it.
        table: Table,
        /// The rows.
        chunk: Chunk,
        /// Their values.
        values: Address,
        /// The flags to correct.
        won: Address,
    }

    /// The arguments of [`REMOVE`](super::REMOVE).
    struct Remove {
        /// The table.
        table: Table,
        /// The rows.
        chunk: Chunk,
        /// The chunk's summary and blocks.
        summary: Address,
        /// The seats.
        election: Address,
        /// Each row's site.
        sites: Address,
        /// Output: values or ids.
        results: Address,
        /// Output, or zero.
        erased: Address,
    }

    /// The arguments of [`OCCUPANCY`](super::OCCUPANCY).
    struct Occupancy {
        /// The table.
        table: Table,
        /// Output: a `u32` per bucket, with a bit for each slot in use.
        occupancy: Address,
    }

    /// The arguments of [`ROLL_BACK`](super::ROLL_BACK).
    struct RollBack {
        /// The table, which has only gained keys since `occupancy` was noted.
        table: Table,
        /// The slots to keep.
        occupancy: Address,
    }

    /// The arguments of [`TIDY`](super::TIDY).
    struct Tidy {
        /// The table.
        table: Table,
        /// Output, zeroed: the new marks.
        marks: Address,
    }

    /// The arguments of [`REHASH`](super::REHASH).
    struct Rehash {
        /// The new table.
        table: Table,
        /// The old one.
        old: Table,
    }

    /// The arguments of [`COPY`](super::COPY). All are multiples of 16.
    struct CopyBytes {
        /// Where to.
        to: Address,
        /// Where from.
        from: Address,
        /// How many.
        bytes: u64,
    }

    /// The arguments of [`SURVEY`](super::SURVEY).
    struct Survey {
        /// The table.
        table: Table,
        /// Output, zeroed.
        findings: Address,
        /// The workgroups in which every thread tries a miss.
        missing_groups: u64,
    }

    /// The arguments of [`EXPORT`](super::EXPORT).
    struct Export {
        /// The table.
        table: Table,
        /// For a set or map, a `u64` per workgroup: its first row.
        starts: Address,
        /// 1 to put each workgroup's count of keys there, and do nothing else.
        only_counts: u64,
        /// The row that the outputs start with. It wraps, as does what is counted from it.
        first_row: u64,
        /// The rows of the outputs.
        rows: u64,
        /// Output, or zero. An index's is zeroed.
        keys: Address,
        /// Output, or zero.
        values: Address,
        /// Output, or zero.
        live: Address,
    }
}
