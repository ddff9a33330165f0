//! Plans: masks compiled for one device.

use hashaccel_core::op::MapTiles;
use hashaccel_core::{Result, ensure};
use runtime::raw::RwLock;
use runtime::{Mask, Plan, PlanOptions, Stream};

use crate::boundary::{
    create, destroy, guard, hashaccel_status, plain_data, read, required, write,
};
use crate::device::{hashaccel_stream, stream_of};
use crate::mask::{hashaccel_mask, read_mask};

/// A tile that keeps no pair, and is never loaded.
pub const HASHACCEL_TILE_EMPTY: u8 = 0;
/// A tile in which each pair is tested.
pub const HASHACCEL_TILE_PARTIAL: u8 = 1;
/// A tile that keeps every pair within the lengths, and needs no test.
pub const HASHACCEL_TILE_FULL: u8 = 2;
/// A tile whose queries keep scattered keys, which the plan lists so that tiles are made of those alone.
pub const HASHACCEL_TILE_SCATTERED: u8 = 3;

const _: () = assert!(
    HASHACCEL_TILE_EMPTY == MapTiles::EMPTY
        && HASHACCEL_TILE_PARTIAL == MapTiles::PARTIAL
        && HASHACCEL_TILE_FULL == MapTiles::FULL
        && HASHACCEL_TILE_SCATTERED == MapTiles::SCATTERED
);

/// A mask compiled for one device, to share between calls. It does not refer to the mask's arrays.
pub struct hashaccel_plan(pub(crate) RwLock<Plan>);

/// The sizes of the calls that a plan is for, and the room that it keeps for updates.
///
/// With any of the max_ fields, there is room for lengths, offsets and packing in every batch entry. For
/// other parts there is room only if the first mask has them, with as many heads. An axis of such a part
/// grows with the batch or the queries if it is as long as they are at first, but a bias of top_k with
/// one row stays one per key, as does a keep with no key_starts. There is no room for a larger top_k, or
/// for more blocks than those of the first size come to. An update passes over the max_ fields.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_plan_options {
    /// The size of this struct.
    pub size: u64,
    /// The batch entries.
    pub batch: u64,
    /// The query heads.
    pub heads: u64,
    /// The heads of K and V. By default, as many.
    pub kv_heads: u64,
    /// The queries of each entry; or if they are packed, all the positions of Q.
    pub queries: u64,
    /// The keys of each entry; or if they are packed, all the positions of K.
    pub keys: u64,
    /// The most batch entries. By default, those of the first mask.
    pub max_batch: u64,
    /// The most queries of one entry, likewise.
    pub max_queries: u64,
    /// The most keys of one entry, likewise.
    pub max_keys: u64,
}

/// A count of a plan's tiles. Batch entries and heads that share a mask are counted once.
///
/// Forward computes the partial, full and listed ones.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct hashaccel_plan_info {
    /// The size of this struct.
    pub size: u64,
    /// The queries of one tile, which depend on the device and the release.
    pub tile_queries: u64,
    /// The keys of one tile, likewise.
    pub tile_keys: u64,
    /// The tiles that are HASHACCEL_TILE_EMPTY.
    pub empty_tiles: u64,
    /// The tiles that are HASHACCEL_TILE_PARTIAL.
    pub partial_tiles: u64,
    /// The tiles that are HASHACCEL_TILE_FULL.
    pub full_tiles: u64,
    /// The tiles that are HASHACCEL_TILE_SCATTERED.
    pub scattered_tiles: u64,
    /// The tiles into which the kept keys of the scattered ones are gathered.
    pub listed_tiles: u64,
    /// The bytes of device memory that the plan owns.
    pub bytes: u64,
}

plain_data!(hashaccel_plan_options = 72, hashaccel_plan_info = 72);

impl hashaccel_plan_options {
    /// Reads a mask, and gives it with the shapes of Q and K.
    ///
    /// # Safety
    /// The conventions, for `'a`.
    unsafe fn arguments<'a>(
        &self,
        mask: *const hashaccel_mask,
        stream: &'a Stream,
    ) -> Result<(Mask<'a>, [usize; 4], [usize; 4])> {
        // SAFETY: the caller's promise.
        let mask = unsafe { read_mask(mask, stream)? };
        let shape = |name, starts: Option<(runtime::raw::RawTensor<'_>, u64)>, heads, positions| {
            let (batch, given) = (self.batch, starts.map(|(starts, _)| starts.shape[3]));
            ensure!(
                given.is_none_or(|given| given.checked_sub(1) == Some(batch)),
                InvalidArgument,
                "{name} has {} elements; it must have one more than the batch of {batch}",
                given.unwrap_or(0)
            );
            Ok([given.map_or(batch, |_| 1), heads, positions, 1].map(|size| size as usize))
        };
        let kv_heads = if self.kv_heads == 0 { self.heads } else { self.kv_heads };
        let q = shape("q_starts", mask.q_starts, self.heads, self.queries)?;
        Ok((Mask::from_raw(mask), q, shape("kv_starts", mask.kv_starts, kv_heads, self.keys)?))
    }

    fn room(&self) -> Option<PlanOptions> {
        type Setter = fn(PlanOptions, usize) -> PlanOptions;
        let limits: [(u64, Setter); 3] = [
            (self.max_batch, PlanOptions::max_batch),
            (self.max_queries, PlanOptions::max_queries),
            (self.max_keys, PlanOptions::max_keys),
        ];
        let given = limits.into_iter().filter(|&(most, _)| most != 0);
        given.fold(None, |room, (most, set)| Some(set(room.unwrap_or_default(), most as usize)))
    }
}

/// Compiles a mask, or NULL for one that keeps everything.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_plan_create(
    stream: *const hashaccel_stream,
    mask: *const hashaccel_mask,
    options: *const hashaccel_plan_options,
    plan: *mut *mut hashaccel_plan,
) -> hashaccel_status {
    // SAFETY: the conventions.
    unsafe {
        create(plan, || {
            let (stream, options) = (stream_of(stream)?, read(options, "options")?);
            let (mask, q, k) = options.arguments(mask, stream)?;
            let plan = match options.room() {
                Some(room) => Plan::with_options(stream, mask, q, k, room),
                None => Plan::new(stream, mask, q, k),
            };
            Ok(hashaccel_plan(RwLock::new(plan?)))
        })
    }
}

/// Compiles another mask, perhaps for other sizes, in a plan's memory. If the mask's arrays are buffers,
/// it neither allocates on the device nor waits. A mask that the plan has no room for is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_plan_update(
    stream: *const hashaccel_stream,
    plan: *mut hashaccel_plan,
    mask: *const hashaccel_mask,
    options: *const hashaccel_plan_options,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let stream = stream_of(stream)?;
        let (mask, q, k) = read(options, "options")?.arguments(mask, stream)?;
        required(plan, "plan")?.0.write().update(stream, mask, q, k)
    })
}

/// Waits for a plan, and counts its tiles.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_plan_get_info(
    stream: *const hashaccel_stream,
    plan: *const hashaccel_plan,
    info: *mut hashaccel_plan_info,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let tiles = required(plan, "plan")?.0.read().tiles_on(stream_of(stream)?)?;
        let counted = hashaccel_plan_info {
            size: 0,
            tile_queries: tiles.queries,
            tile_keys: tiles.keys,
            empty_tiles: tiles.empty,
            partial_tiles: tiles.partial,
            full_tiles: tiles.full,
            scattered_tiles: tiles.scattered,
            listed_tiles: tiles.listed,
            bytes: tiles.bytes,
        };
        write(info, &counted, "info")
    })
}

/// Waits for a plan, and writes a HASHACCEL_TILE_ value for each tile of one batch entry and query head
/// to host memory, row by row. `count` is queries / tile_queries times keys / tile_keys, each rounded up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_plan_get_tiles(
    stream: *const hashaccel_stream,
    plan: *const hashaccel_plan,
    entry: u64,
    head: u64,
    tiles: *mut u8,
    count: u64,
) -> hashaccel_status {
    // SAFETY: the conventions.
    guard(|| unsafe {
        let map = required(plan, "plan")?.0.read().tile_map_on(stream_of(stream)?, entry, head)?;
        let (states, rows, columns) = (map.as_bytes(), map.rows(), map.columns());
        ensure!(
            count == states.len() as u64,
            InvalidArgument,
            "count is {count}; it must be the plan's {rows} rows times {columns} columns of tiles"
        );
        if count > 0 {
            ensure!(!tiles.is_null(), InvalidArgument, "tiles is null");
            tiles.copy_from(states.as_ptr(), states.len());
        }
        Ok(())
    })
}

/// Frees a plan once the work queued on it is done.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hashaccel_plan_destroy(plan: *mut hashaccel_plan) {
    // SAFETY: the conventions.
    unsafe { destroy(plan) }
}
