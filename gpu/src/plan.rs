//! Plans: their memory, and the passes that build them.

use hashaccel_core::op::{BuildPlan, CountTiles, InspectPlan};
use hashaccel_core::plan::{Layout, Row};
use hashaccel_core::{Mask, MaskShape, Result, error};
use hashaccel_shaders::plan::{self as kernels, TILE};

use crate::device::Memory;
use crate::reach::Reach;
use crate::stream::{Grid, Passes, groups_for};
use crate::users::Users;

pub struct Plan {
    layout: Layout,
    memory: Memory,
    users: Users,
    /// That of the last mask that it was built from.
    pub reach: Reach,
}

impl Plan {
    pub fn new(passes: &Passes<'_>, shape: MaskShape) -> Result<Self> {
        let (layout, mut users) = (Layout::new(shape, TILE, TILE)?, Users::default());
        let memory = passes.device.allocate(layout.bytes)?;
        users.before_write(passes)?;
        // No build writes the gaps between sections.
        memory.zero(passes)?;
        Ok(Self { layout, memory, users, reach: Reach::default() })
    }

    /// The plan as kernels take it, for reading on this stream.
    pub fn view(&mut self, passes: &Passes<'_>) -> Result<Layout> {
        self.users.before_read(passes)?;
        let mut plan = self.layout;
        let Layout { bounds, q_ids, kv_ids, q_ranges, kv_ranges, bits, rows, states, .. } =
            &mut plan;
        for section in [bounds, q_ids, kv_ids, q_ranges, kv_ranges, bits, rows, states] {
            *section += self.memory.address;
        }
        Ok(plan)
    }

    /// # Safety
    /// As for `Backend::submit`.
    pub unsafe fn build(&mut self, passes: &mut Passes<'_>, op: &BuildPlan) -> Result<()> {
        self.users.before_write(passes)?;
        let plan = self.view(passes)?;
        let (shape, rows) = (plan.shape, plan.tile_rows() as u64);
        let Mask { q_segments, kv_segments, keep, .. } = op.mask;
        let id_tiles = shape.segments * shape.batch * u64::from(plan.query_tiles + plan.key_tiles);
        let bit_words = plan.bit_rows() as u64 * u64::from(plan.bit_words);

        let bounds = kernels::ResolveBounds { plan, mask: op.mask, faults: op.faults };
        let ids = kernels::ResolveIds { plan, q_segments, kv_segments };
        let finish = kernels::FinishRows { rows: plan.rows, count: rows };
        // A word of a dense mask holds 32 pairs.
        let pairs_at_once = if shape.segments == 0 { 32 } else { 1 };
        let states = Grid {
            launch_groups: passes.device.sizes.segment_groups * pairs_at_once,
            ..Grid::of(rows * groups_for(plan.key_tiles.into()))
        };

        passes.prepare::<kernels::ResolveBounds>(&[])?;
        if id_tiles > 0 {
            passes.prepare::<kernels::ResolveIds>(&[])?;
        }
        if bit_words > 0 {
            passes.prepare::<kernels::PackBits>(&[])?;
        }
        passes.prepare::<kernels::Classify>(&[])?;
        passes.prepare::<kernels::FinishRows>(&[])?;
        // SAFETY: the plan's own memory, and a mask of its shape.
        unsafe {
            passes.zero(plan.rows, self.layout.bytes - self.layout.rows)?;
            // Only now, so that no row is longer than the reach even if a launch fails.
            self.reach = Reach::new(&op.mask, &shape);
            passes.launch(&[], groups_for(shape.batch), &bounds)?;
            passes.launch(&[], groups_for(id_tiles), &ids)?;
            passes.launch(&[], groups_for(bit_words), &kernels::PackBits { plan, keep })?;
            passes.launch_grid(&[], states, &kernels::Classify { plan })?;
            passes.launch(&[], groups_for(rows), &finish)
        }
    }

    pub fn count_tiles(&mut self, passes: &Passes<'_>, op: &mut CountTiles) -> Result<()> {
        let (plan, mut rows) = (self.view(passes)?, Vec::new());
        let count = plan.tile_rows();
        rows.try_reserve_exact(count)
            .map_err(|_| error!(OutOfMemory, "no host memory for {count} rows of tiles"))?;
        rows.resize(count, Row::default());
        match size_of_val(&rows[..]) as u64 {
            0 => passes.wait()?,
            // SAFETY: both ends are `count` rows, and any bytes are a row.
            bytes => unsafe { passes.download(rows.as_mut_ptr().cast(), plan.rows, bytes)? },
        }
        plan.count_tiles(&rows, op);
        Ok(())
    }

    pub fn inspect(&mut self, passes: &Passes<'_>, op: &mut InspectPlan) -> Result<()> {
        self.users.before_read(passes)?;
        op.address = self.memory.address;
        op.layout = self.layout;
        passes.wait()
    }
}
