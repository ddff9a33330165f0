//! The kernels that pack, shard, group and join rows.

use hashaccel_core::Address;
use hashaccel_core::op::{JoinKind, RowMask};

use crate::declare::{Shared, constants, shared};
use crate::kernel::kernels;

shared! {
    /// The arguments of [`PACK`].
    struct PackColumn {
        /// The column.
        column: Address,
        /// Its rows that are not null.
        validity: RowMask,
        /// The rows.
        rows: u64,
        /// Updated: the packed rows.
        packed_rows: Address,
        /// The bytes of one.
        packed_bytes: u32,
        /// The column's first byte there.
        start: u32,
        /// Its bytes.
        bytes: u32,
        /// The bit of a packed row that is set for its nulls, or 0 for none.
        null_bit: u32,
    }

    /// The arguments of [`COMPLETE`].
    struct KeepFlags {
        /// The rows whose flags may stay set.
        mask: RowMask,
        /// The rows.
        rows: u64,
        /// Updated: a byte per row, in whole words.
        flags: Address,
        /// 1 to start from flags that are all set.
        is_first: u64,
    }

    /// The arguments of [`UNPACK`].
    struct UnpackRows {
        /// The padded rows.
        packed_rows: Address,
        /// Output.
        unpacked: Address,
        /// The rows.
        rows: u64,
        /// The bytes of one without its padding.
        bytes: u64,
    }

    /// The arguments of [`SHARDS`].
    struct HashToShards {
        /// A padded key per row.
        keys: Address,
        /// The rows that take part.
        mask: RowMask,
        /// The rows.
        rows: u64,
        /// The bytes of a key without its padding.
        key_bytes: u32,
        /// The number of shards.
        shards: u32,
        /// Output: each row's shard.
        ids: Address,
        /// The bytes of one: 4 or 8.
        id_bytes: u64,
    }

    /// The arguments of [`GROUP_KEYS`].
    struct GroupKeys {
        /// Each row's group.
        ids: Address,
        /// Output: the pairs to sort.
        pairs: Address,
        /// The rows.
        rows: u64,
        /// The number of groups.
        groups: u32,
        /// The bytes of an id: 4 or 8.
        id_bytes: u32,
    }

    /// The arguments of [`GROUP_WRITE`].
    struct WriteGroups {
        /// The sorted pairs.
        pairs: Address,
        /// Output: where each group starts.
        offsets: Address,
        /// Output, or zero: the groups' rows.
        members: Address,
        /// The rows.
        rows: u64,
        /// The number of groups.
        groups: u32,
        /// The bytes of an offset or a member: 4 or 8.
        id_bytes: u32,
    }

    /// The arguments of [`GROUP_PIECE`].
    struct WritePiece {
        /// The piece's sorted pairs and rows, and the whole batch's outputs.
        to: WriteGroups,
        /// The batch's rows before the piece.
        first_row: u64,
        /// 1 to place the rows, or 0 to count them.
        places: u64,
    }

    /// What counting and writing both know of a join.
    struct Join {
        /// The left rows.
        rows: u64,
        /// Each one's group.
        ids: Address,
        /// Where each group starts among the members, or zero.
        offsets: Address,
        /// A `u64` for each left row: its pairs, and after a scan those before it.
        notes: Address,
        /// The bytes of an id, an offset or a member: 4 or 8.
        id_bytes: u32,
        /// A [`JoinKind`].
        kind: u32,
    }

    /// The arguments of [`JOIN_COUNT`].
    struct CountJoin {
        /// The join.
        join: Join,
        /// The left rows that take part.
        mask: RowMask,
    }

    /// The arguments of [`JOIN_EMIT`].
    struct EmitJoin {
        /// The join.
        join: Join,
        /// The groups' rows, or zero.
        members: Address,
        /// The first pair to write.
        first: u64,
        /// How many to write.
        pairs: u64,
        /// Output, or zero.
        left: Address,
        /// Output, or zero.
        right: Address,
        /// The bytes of an element of either: 4 or 8.
        row_bytes: u64,
    }
}

kernels! {
    /// Lays one column into packed rows.
    PACK = "rows_pack"(PackColumn), &[], ["row_mask", "rows/numbers", "rows/pack"];
    /// Clears the flags of the rows that a mask does not keep.
    COMPLETE = "rows_complete"(KeepFlags), &[], ["row_mask", "rows/numbers", "rows/complete"];
    /// Takes the padding off rows.
    UNPACK = "rows_unpack"(UnpackRows), &[], ["rows/numbers", "rows/unpack"];
    /// Gives each row its shard.
    SHARDS = "rows_shards"(HashToShards), &[], ["row_mask", "rows/numbers", "rows/shards"];
    /// Pairs each row with its group, for the sort.
    GROUP_KEYS = "rows_group_keys"(GroupKeys), &[], ["rows/numbers", "rows/group_keys"];
    /// Makes offsets and members of sorted pairs: a thread per row or offset, whichever are more.
    GROUP_WRITE = "rows_group_write"(WriteGroups), &[], ["rows/numbers", "rows/group_write"];
    /// Counts or places the sorted pairs of one piece, in two passes: a thread per row.
    GROUP_PIECE = "rows_group_piece"(WritePiece), &[], ["rows/numbers", "rows/group_piece"];
    /// Notes each left row's pairs.
    JOIN_COUNT = "rows_join_count"(CountJoin), &[], ["row_mask", "rows/numbers", "rows/join_count"];
    /// Writes pairs.
    JOIN_EMIT = "rows_join_emit"(EmitJoin), &[], ["rows/numbers", "rows/join_emit"];
}

fn declarations(text: &mut String) {
    RowMask::declare(text);
    *text += &constants! {
        LEFT: u32 = JoinKind::LEFT.0;
        SEMI: u32 = JoinKind::SEMI.0;
        ANTI: u32 = JoinKind::ANTI.0;
    };
}
