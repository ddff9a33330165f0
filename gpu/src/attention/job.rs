//! The launches that make one result: the output, or a gradient.
//!
//! The result's tiles go in *grids*, each as large as scratch and a launch's time allow. A grid takes
//! one or more passes of a sweep, and then one launch that writes its tiles. How sums are split and
//! cut into runs follows from the shapes and the mask's reach alone, so results repeat bit for bit.

use std::ops::Range;

use bytemuck::{Zeroable, bytes_of};
use hashaccel_core::op::Attend;
use hashaccel_core::plan::{Layout, TILES_PER_WORD};
use hashaccel_core::{Address, ErrorKind, Result, Tensor, ensure};
use hashaccel_shaders::attention::{
    Finish, LANES, MOST_QUADS, QUADS, REGROUPING_BYTES, Regroup, Sweep, TEAMS, Target,
};
use hashaccel_shaders::plan::TILE;
use hashaccel_shaders::{Arguments, Variant};

use crate::reach::Reach;
use crate::sizes::Sizes;
use crate::stream::{Grid, Passes};

/// The most features whose sums fit in registers. A wider result takes its scores twice.
const MOST_FEATURES: u32 = 4 * LANES * MOST_QUADS;

/// What a tile's mask and softmax cost, counted as features.
const SOFTMAX_FEATURES: u64 = 32;

/// The most workgroups that share a tile of the result.
const MOST_SPLITS: u64 = 256;

/// A result.
#[derive(Clone, Copy)]
pub struct Outline {
    pub target: Target,
    pub result: Tensor,
    /// Its entries, heads, positions and features. It is summed over what those broadcast to.
    pub shape: [u64; 4],
    pub is_packed: bool,
    /// The heads whose queries share a tile.
    pub tile_heads: u64,
    /// What a gradient is multiplied by.
    pub factor: f32,
    pub stats: Tensor,
    pub lse: Tensor,
    pub sinks: Tensor,
}

impl Outline {
    /// One with a row for each query.
    pub fn by_query(target: Target, result: Tensor, op: &Attend, features: u64) -> Self {
        Self {
            target,
            result,
            shape: [op.batch, op.heads, op.queries, features],
            is_packed: op.flags & Attend::PACKED_QUERIES != 0,
            tile_heads: 1,
            factor: 1.0,
            stats: Tensor::ABSENT,
            lse: Tensor::ABSENT,
            sinks: Tensor::ABSENT,
        }
    }

    /// One with a row for each key.
    pub fn by_key(target: Target, result: Tensor, op: &Attend, features: u64) -> Self {
        Self {
            shape: [op.batch, op.kv_heads, op.keys, features],
            is_packed: op.flags & Attend::PACKED_KEYS != 0,
            ..Self::by_query(target, result, op, features)
        }
    }
}

pub struct Job {
    target: Target,
    /// All that every grid has in common, with `quads` for the widest slice of features.
    finish: Finish,
    reach: Reach,
    sizes: Sizes,
    /// The tiles of the result, and the most in one grid.
    tiles: u64,
    grid_tiles: u64,
    /// The most steps of one launch.
    launch_steps: u64,
    /// Whether each grid first tries to sort scattered keys into fewer tiles.
    regroups: bool,
}

impl Job {
    pub fn new(
        outline: Outline,
        op: &Attend,
        plan: Layout,
        reach: Reach,
        sizes: Sizes,
    ) -> Result<Self> {
        let (target, finish) = (outline.target, lay_out(&outline, op, plan));
        let Sweep { heads, query_tiles, key_tiles, plan_heads, plan_entries, quads, .. } =
            finish.sweep;
        let tiles = [heads, query_tiles, key_tiles].map(u64::from);
        let tiles = tiles.into_iter().fold(outline.shape[0], u64::saturating_mul);

        let summed = u64::from(4 * LANES * thread_quads(quads));
        let features = match target {
            Target::Out | Target::Dv => op.head_size + summed,
            Target::Dq | Target::Dk => op.head_size + op.value_size + summed,
            Target::Dbias => op.head_size + op.value_size,
        };
        let launch_steps = sizes.attention_work / (features + SOFTMAX_FEATURES);
        let surveyed_rows =
            u64::from(plan_heads) * u64::from(plan_entries) * u64::from(plan.query_tiles);
        let regroups = plan.list_keys != 0
            && key_tiles > 1
            && query_tiles == 1
            && surveyed_rows <= sizes.surveyed_rows.into();
        let mut job =
            Self { target, finish, reach, sizes, tiles, grid_tiles: 0, launch_steps, regroups };

        let steps = job.most_steps(0..tiles).max(1);
        ensure!(
            steps < 1 << 31,
            Unsupported,
            "a gradient is summed over {steps} tiles; the limit is 2^31 - 1"
        );
        let splits =
            (u64::from(sizes.spread_groups) / tiles).min(steps / u64::from(sizes.split_tiles));
        let splits = splits.clamp(1, MOST_SPLITS);
        // Workgroups fill a launch first, and then further runs.
        let run_steps = steps.div_ceil(splits).min(sizes.run_tiles.into());
        let groups = (launch_steps / run_steps).min(sizes.attention_groups.into());
        job.grid_tiles = (groups / splits).clamp(1, tiles);
        job.finish.sweep.splits = splits as u32;
        job.finish.sweep.run_steps = sizes.run_tiles;
        // Each team that shares a row takes about two of its parts, or more.
        job.finish.ways = (splits as u32 * finish.summed_rows / 2).next_power_of_two().min(TEAMS);
        Ok(job)
    }

    /// The bytes of one tile's regrouping, sums, parts and flags.
    fn sections(&self) -> [u64; 4] {
        let Sweep { splits, rows, quads, .. } = self.finish.sweep;
        let regrouping = if self.regroups { REGROUPING_BYTES } else { 0 };
        [regrouping, splits * 16 * rows * quads, splits * 8 * rows, splits * 4].map(u64::from)
    }

    /// The scratch of a grid of one tile.
    fn least_bytes(&self) -> u64 {
        self.sections().iter().sum()
    }

    fn scratch_bytes(&self) -> u64 {
        self.grid_tiles * self.least_bytes()
    }

    /// The sweep of each slice of the result's features.
    fn slices(&self) -> impl Iterator<Item = Sweep> {
        let Finish { sweep, features, .. } = self.finish;
        let features = if self.target == Target::Dbias { 4 * sweep.quads } else { features };
        (0..features).step_by(MOST_FEATURES as usize).map(move |first_feature| {
            let quads = (features - first_feature).min(MOST_FEATURES).div_ceil(4);
            Sweep { first_feature, quads, ..sweep }
        })
    }

    /// Loads the kernels that [`run`](Self::run) launches.
    pub fn prepare<A: Arguments>(
        &self,
        passes: &mut Passes<'_>,
        variant: impl Fn(Sweep) -> Variant,
    ) -> Result<()> {
        if self.regroups {
            passes.prepare::<Regroup>(&[])?;
        }
        self.slices()
            .try_for_each(|sweep| passes.prepare_variant(variant(sweep), size_of::<A>()))?;
        passes.prepare::<Finish>(&[])
    }

    /// The most steps of any of these tiles.
    fn most_steps(&self, tiles: Range<u64>) -> u64 {
        let Sweep { query_tiles, key_tiles, summed_heads, summed_entries, .. } = self.finish.sweep;
        let summed = u64::from(summed_heads) * u64::from(summed_entries);
        // Steps repeat from head to head. As in the kernel, the last queries go first.
        let longest = |period: u32, steps_of: &dyn Fn(u32) -> u32| {
            let places = tiles.clone().take(period as usize).map(|tile| tile % u64::from(period));
            u64::from(places.map(|place| steps_of(place as u32)).max().unwrap_or(0))
        };
        summed.saturating_mul(match self.target {
            Target::Out | Target::Dq => {
                longest(query_tiles, &|place| self.reach.tiles(query_tiles - 1 - place))
            }
            _ if query_tiles > 1 => 1,
            // A regrouped tile spans the windows of all entries, which may lie anywhere.
            _ if self.regroups && self.finish.sweep.plan_entries > 1 => {
                self.finish.plan.query_tiles.into()
            }
            _ => {
                let group = if self.regroups { TILES_PER_WORD as u32 } else { 1 };
                longest(key_tiles, &|place| self.reach.query_tiles(place - place % group, group))
            }
        })
    }

    /// # Safety
    /// `scratch` is the room from [`find_scratch`], and `arguments` are for the call that this was made from.
    /// `variant` gives a kernel that takes them.
    pub unsafe fn run<A: Arguments>(
        &self,
        passes: &mut Passes<'_>,
        scratch: Address,
        variant: impl Fn(Sweep) -> Variant,
        arguments: impl Fn(Sweep) -> A,
    ) -> Result<()> {
        let (mut finish, mut next) = (self.finish, scratch);
        let [regrouping, sums, parts, flags] = self.sections().map(|bytes| {
            let bytes = self.grid_tiles * bytes;
            next += bytes;
            if bytes == 0 { 0 } else { next - bytes }
        });
        let rows = finish.sweep.rows / finish.summed_rows;

        for slice in self.slices() {
            let mut sweep = Sweep { regrouping, sums, parts, flags, ..slice };
            finish.work_groups = (rows * finish.ways).div_ceil(TEAMS) * sweep.quads.div_ceil(LANES);
            for first in (0..self.tiles).step_by(self.grid_tiles as usize) {
                let tiles = self.grid_tiles.min(self.tiles - first);
                let groups = tiles * u64::from(sweep.splits);
                let runs = self.launch_steps / (groups * u64::from(sweep.run_steps));
                sweep.first_work = first;
                sweep.steps = self.most_steps(first..first + tiles) as u32;
                sweep.pass_runs = runs.clamp(1, self.sizes.runs.into()) as u32;
                let pass_steps = sweep.splits * sweep.pass_runs * sweep.run_steps;
                let grid =
                    Grid { passes: sweep.steps.div_ceil(pass_steps).max(1), ..Grid::of(groups) };
                // SAFETY: the caller's promise.
                unsafe {
                    if self.regroups {
                        passes.launch(&[], tiles, &Regroup { plan: finish.plan, sweep, tiles })?;
                    }
                    passes.launch_bytes(variant(sweep), grid, bytes_of(&arguments(sweep)))?;
                    passes.launch(
                        &[],
                        tiles * u64::from(finish.work_groups),
                        &Finish { sweep, ..finish },
                    )?;
                }
            }
        }
        Ok(())
    }
}

/// Scratch of `fixed` bytes, and after them room for any one of the jobs, of at least `least_room`.
/// Short of memory, the jobs take smaller grids, which changes no bit of their results.
pub fn find_scratch(
    passes: &mut Passes<'_>,
    fixed: u64,
    least_room: u64,
    jobs: &mut [Job],
) -> Result<Address> {
    loop {
        let largest = jobs.iter_mut().max_by_key(|job| job.scratch_bytes());
        let room = largest.as_ref().map_or(0, |job| job.scratch_bytes());
        match (passes.scratch(fixed + room.max(least_room)), largest) {
            (Err(error), Some(job))
                if error.kind() == ErrorKind::OutOfMemory && job.grid_tiles > 1 =>
            {
                job.grid_tiles /= 2
            }
            (scratch, _) => return scratch,
        }
    }
}

/// Sizes or reserves what [`find_scratch`] takes.
pub fn provide_scratch(
    passes: &mut Passes<'_>,
    fixed: u64,
    least_room: u64,
    jobs: &[Job],
    reserve: u64,
) -> Result<u64> {
    let with = |bytes: fn(&Job) -> u64| fixed + jobs.iter().map(bytes).fold(least_room, u64::max);
    passes.provide(with(Job::scratch_bytes), with(Job::least_bytes), reserve)
}

/// The kernels' constant `QUADS`, for rows of this many.
pub fn thread_quads(quads: u32) -> u32 {
    QUADS.into_iter().find(|each| quads <= each * LANES).unwrap_or(MOST_QUADS)
}

/// How a result is cut into tiles, and what each is summed over.
fn lay_out(outline: &Outline, op: &Attend, plan: Layout) -> Finish {
    let Outline { target, result, is_packed, factor, stats, lse, sinks, .. } = *outline;
    let [entries, heads, positions, features] = outline.shape.map(|size| size as u32);
    let tile_heads = outline.tile_heads as u32;
    let (query_tiles, key_tiles, rows, width) = match target {
        Target::Out | Target::Dq => (plan.query_tiles, 1, positions * tile_heads, MOST_FEATURES),
        Target::Dk | Target::Dv => (1, plan.key_tiles, positions, MOST_FEATURES),
        Target::Dbias => (positions.div_ceil(TILE), plan.key_tiles, op.queries as u32, TILE),
    };
    let rows = rows.min(TILE).next_multiple_of(4);
    let (summed_heads, summed_entries) = (op.heads as u32 / heads, op.batch as u32 / entries);
    let heads_per_plan = (op.heads / plan.shape.heads) as u32;
    let sweep = Sweep {
        target: target as u32,
        heads: heads / tile_heads,
        query_tiles,
        key_tiles,
        tile_heads,
        summed_heads,
        summed_entries,
        heads_per_plan,
        plan_heads: summed_heads.div_ceil(heads_per_plan),
        plan_entries: summed_entries.min(plan.shape.batch as u32),
        rows,
        quads: features.min(width).div_ceil(4),
        ..Sweep::zeroed()
    };
    let sums_queries = target == Target::Dbias && u64::from(positions) < op.queries;
    Finish {
        plan,
        sweep,
        result,
        stats,
        lse,
        sinks,
        positions,
        features,
        is_packed: is_packed.into(),
        summed_rows: if sums_queries { rows } else { 1 },
        factor,
        ..Finish::zeroed()
    }
}
