//! The passes that build a plan.

use hashaccel_core::op::BuildPlan;
use hashaccel_core::plan::{Layout, digit_shifts};
use hashaccel_core::{Address, MaskShape, Result, Tensor};
use hashaccel_shaders::plan::{
    self as kernels, COLUMN_ROWS, LONGEST_STRETCH, SEARCH_BYTES, SHORTEST_STRETCH, TILE,
};
use hashaccel_shaders::{Arguments, THREADS};

use crate::sizes::Sizes;
use crate::stream::{Grid, Passes, groups_for};

/// The workgroups that keep any device busy.
const ENOUGH_GROUPS: u64 = 1 << 14;

/// What is done with each pass. A build goes through them twice, so that a kernel that fails to load
/// leaves the plan alone.
pub trait Queue {
    fn launch<A: Arguments>(&mut self, grid: Grid, arguments: &A) -> Result<()>;
    fn zero(&mut self, at: Address, bytes: u64) -> Result<()>;
}

pub struct Prepare<'a, 'b>(pub &'a mut Passes<'b>);

impl Queue for Prepare<'_, '_> {
    fn launch<A: Arguments>(&mut self, grid: Grid, _: &A) -> Result<()> {
        if grid.groups == 0 { Ok(()) } else { self.0.prepare::<A>(&[]) }
    }

    fn zero(&mut self, _: Address, _: u64) -> Result<()> {
        Ok(())
    }
}

pub struct Launch<'a, 'b>(&'a mut Passes<'b>);

impl<'a, 'b> Launch<'a, 'b> {
    /// # Safety
    /// It is given only to a [`Build`] whose addresses are valid.
    pub unsafe fn new(passes: &'a mut Passes<'b>) -> Self {
        Self(passes)
    }
}

impl Queue for Launch<'_, '_> {
    fn launch<A: Arguments>(&mut self, grid: Grid, arguments: &A) -> Result<()> {
        // SAFETY: the promise of `new`.
        unsafe { self.0.launch_grid(&[], grid, arguments) }
    }

    fn zero(&mut self, at: Address, bytes: u64) -> Result<()> {
        // SAFETY: the promise of `new`.
        unsafe { self.0.zero(at, bytes) }
    }
}

/// The bytes that a build needs beside the plan: first for top-k's searches, and then for the counts of
/// listed keys. No size makes them fewer by growing.
pub fn work_bytes(layout: &Layout, sizes: &Sizes) -> u64 {
    let searched = if layout.shape.top_k_heads == 0 { 0 } else { layout.tile_rows() as u64 };
    search_bytes(searched.min(searched_rows(sizes))).max(count_bytes(layout))
}

/// The most rows of tiles whose searches go on together.
fn searched_rows(sizes: &Sizes) -> u64 {
    sizes.groups.min(2048).into()
}

fn search_bytes(rows: u64) -> u64 {
    rows * u64::from(TILE * SEARCH_BYTES)
}

fn count_bytes(layout: &Layout) -> u64 {
    8 * layout.tile_rows() as u64 * layout.shape.keys.div_ceil(SHORTEST_STRETCH.into())
}

pub struct Build<'a> {
    /// With addresses, and with its rows, columns and states zero.
    pub plan: Layout,
    /// [`work_bytes`] of memory.
    pub work: Address,
    pub op: &'a BuildPlan,
    pub sizes: Sizes,
}

impl Build<'_> {
    pub fn queue(&self, queue: &mut impl Queue) -> Result<()> {
        let Layout { shape, bounds, key_starts, .. } = self.plan;
        let BuildPlan { mask, faults, .. } = *self.op;
        let resolve = kernels::ResolveBounds { shape, mask, bounds, key_starts, faults };
        queue.launch(threads(shape.batch), &resolve)?;
        if self.plan.tile_rows() == 0 || shape.keys == 0 {
            return Ok(());
        }
        self.copy_keys(queue)?;
        self.pack_bits(queue)?;
        if shape.top_k_heads != 0 {
            self.select(queue)?;
        }
        self.classify(queue)
    }

    fn copy_keys(&self, queue: &mut impl Queue) -> Result<()> {
        let (plan, shape, mask) = (self.plan, &self.plan.shape, &self.op.mask);
        let planes = |heads: u64, threads: u64| {
            let groups = groups_for(threads);
            (Grid::of(shape.batch * heads * groups), heads as u32, groups as u32)
        };
        let range_heads = shape.segments.max(shape.span_heads);
        let rank_heads = if shape.top_k_queries == 1 { shape.top_k_heads } else { 0 };
        let positions = shape.keys.max(shape.segments * shape.queries);
        let (grid, heads, plane_groups) = planes(range_heads.max(rank_heads), positions);
        let copy = kernels::CopyKeys {
            plan,
            q_segments: mask.q_segments,
            kv_segments: mask.kv_segments,
            span_starts: mask.span_starts,
            span_ends: mask.span_ends,
            top_k_bias: mask.top_k_bias,
            heads,
            plane_groups,
        };
        queue.launch(grid, &copy)?;
        let ranges = (plan.key_ranges() as u64).max(plan.query_tiles.into());
        let (grid, heads, plane_groups) = planes(range_heads, ranges);
        queue.launch(grid, &kernels::FindRanges { plan, heads, plane_groups })
    }

    fn pack_bits(&self, queue: &mut impl Queue) -> Result<()> {
        let (plan, shape, mask) = (&self.plan, &self.plan.shape, &self.op.mask);
        let mut pack = |result, sizes: [u64; 4], bytes: (Tensor, u64), bits: (Tensor, u64)| {
            let [batch, heads, rows, columns] = sizes.map(|size| size as u32);
            let words = columns.div_ceil(32);
            let arguments = kernels::PackBits {
                bytes: bytes.0,
                bits: bits.0,
                result,
                bytes_sharing: heads / bytes.1.max(1) as u32,
                bits_sharing: heads / bits.1.max(1) as u32,
                batch,
                heads,
                rows,
                words,
                columns,
                reserved: 0,
            };
            queue.launch(threads(sizes[..3].iter().product::<u64>() * u64::from(words)), &arguments)
        };
        let sizes = [shape.keep_batch, shape.keep_heads, shape.keep_queries, shape.keep_keys];
        pack(
            plan.bits,
            sizes,
            (mask.keep, mask.keep_heads),
            (mask.keep_bits, mask.keep_bits_heads),
        )?;
        let [rows, columns] = shape.blocks();
        let sizes = [shape.block_batch, shape.block_heads, rows, columns];
        pack(plan.blocks, sizes, (mask.blocks, shape.block_heads), (Tensor::ABSENT, 0))
    }

    /// Finds every query's threshold. The host cannot know when they are settled, so it queues each digit.
    fn select(&self, queue: &mut impl Queue) -> Result<()> {
        let (shape, all_rows) = (self.plan.shape, self.plan.tile_rows() as u64);
        let most = searched_rows(&self.sizes);
        for first_row in (0..all_rows).step_by(most as usize) {
            let rows = most.min(all_rows - first_row);
            let mut selection = kernels::Selection {
                plan: Layout { shape: MaskShape { top_k_heads: 0, ..shape }, ..self.plan },
                bias: self.op.mask.top_k_bias,
                searches: self.work,
                first_row,
                rows: rows as u32,
                sharing: (shape.heads / shape.top_k_heads) as u32,
                is_per_key: (shape.top_k_queries == 1).into(),
                shift: 0,
            };
            let ((grid, stretches), searches) =
                (self.cut(rows, 32 * THREADS), rows * u64::from(TILE));
            queue.zero(self.work, search_bytes(rows))?;
            for shift in digit_shifts(shape.keys) {
                selection.shift = shift;
                queue.launch(grid, &kernels::CountDigits { selection, stretches, reserved: 0 })?;
                queue.launch(threads(searches), &kernels::AdvanceSearches { selection })?;
            }
            if selection.is_per_key == 0 {
                let words = searches * u64::from(self.plan.key_words);
                queue.launch(threads(words), &kernels::ChoosePairs { selection })?;
            }
        }
        Ok(())
    }

    fn classify(&self, queue: &mut impl Queue) -> Result<()> {
        let plan = self.plan;
        let Layout { rows, columns, states, query_tiles, key_tiles, state_words, .. } = plan;
        let (planes, row_count) = (plan.planes() as u64, plan.tile_rows() as u64);
        let stretch_keys = self.stretch_keys();
        let (grid, stretches) = self.cut(row_count, stretch_keys);
        let counts = if plan.list_keys == 0 { 0 } else { self.work };
        if counts != 0 {
            queue.zero(counts, 8 * grid.groups)?;
        }
        queue.launch(grid, &kernels::Classify { plan, counts, stretches, stretch_keys })?;

        let runs = planes * u64::from(query_tiles.div_ceil(COLUMN_ROWS));
        let find = kernels::FindColumns {
            states,
            columns,
            planes,
            query_tiles,
            key_tiles,
            state_words,
            reserved: 0,
        };
        queue.launch(threads(runs * u64::from(state_words)), &find)?;
        let (column_count, list_keys) = (planes * u64::from(key_tiles), plan.list_keys.into());
        let finish = kernels::FinishPlan { rows, row_count, columns, column_count, list_keys };
        queue.launch(threads(row_count.max(column_count)), &finish)?;
        if counts != 0 {
            queue.launch(grid, &kernels::ListKeys { plan, counts, stretches, stretch_keys })?;
        }
        Ok(())
    }

    /// Under a rule, most of a long row is settled a group at a time, and workgroups with short stretches
    /// would have next to nothing to do.
    fn stretch_keys(&self) -> u32 {
        let MaskShape { keys, keep_heads, block_heads, top_k_heads, .. } = self.plan.shape;
        let is_rule = keep_heads | block_heads | top_k_heads == 0;
        let even = if is_rule { self.plan.tile_rows() as u64 * keys / ENOUGH_GROUPS } else { 0 };
        even.clamp(SHORTEST_STRETCH.into(), LONGEST_STRETCH.into()).next_power_of_two() as u32
    }

    /// The grid with a workgroup for every `keys` keys of some rows of tiles, and those of one row.
    ///
    /// A workgroup may have to test each of its pairs, and a launch must stay short even then. But it
    /// takes some whole rows however long they are, so that launches grow only as the length does.
    fn cut(&self, rows: u64, keys: u32) -> (Grid, u32) {
        let (plan, pairs) = (&self.plan, self.sizes.plan_pairs);
        let stretches = plan.shape.keys.div_ceil(keys.into());
        let group_pairs = plan.shape.queries.min(TILE.into()) * plan.shape.keys.min(keys.into());
        let groups = (pairs / group_pairs).max((pairs >> 24).max(1) * stretches);
        let launch_groups = if plan.has_only_bounds() { u64::MAX } else { groups };
        let launch_groups = launch_groups.try_into().unwrap_or(u32::MAX);
        (Grid { launch_groups, ..Grid::of(rows * stretches) }, stretches as u32)
    }
}

fn threads(count: u64) -> Grid {
    Grid::of(groups_for(count))
}
