//! Plans: their memory, and what they report.

mod build;

use std::sync::Arc;

use bytemuck::{Pod, bytes_of};
use hashaccel_core::op::{BuildPlan, CountTiles, InspectPlan, MapTiles};
use hashaccel_core::plan::{Layout, Row};
use hashaccel_core::{Address, MaskShape, Result, ensure, error};
use hashaccel_shaders::plan::TILE;

use self::build::{Build, Launch, Prepare};
use crate::device::Memory;
use crate::reach::Reach;
use crate::stream::Passes;
use crate::users::Users;

pub struct Plan {
    /// That of the last build.
    layout: Layout,
    /// The bytes for any layout, which the work area of a build follows.
    room: u64,
    memory: Arc<Memory>,
    is_built: bool,
    users: Users,
    /// That of the last mask that it was built from.
    pub reach: Reach,
}

impl Plan {
    pub fn new(passes: &Passes<'_>, shape: MaskShape) -> Result<Self> {
        let layout = Layout::new(shape, TILE, TILE)?;
        let room = layout.room()?;
        let work = build::work_bytes(&layout, &passes.device.sizes);
        let memory = passes.device.allocate(room.saturating_add(work))?;
        Ok(Self {
            layout,
            room,
            memory,
            is_built: false,
            users: Users::default(),
            reach: Reach::default(),
        })
    }

    /// The layout, with no addresses, and the reach of the plan that `op` would build.
    pub fn outline_of(op: &BuildPlan) -> Result<(Layout, Reach)> {
        Ok((Layout::new(op.shape, TILE, TILE)?, Reach::new(&op.mask, &op.shape)))
    }

    /// Its own.
    pub fn outline(&self) -> (Layout, Reach) {
        (self.layout, self.reach)
    }

    /// The plan as kernels take it, for reading on this stream.
    pub fn view(&mut self, passes: &Passes<'_>) -> Result<Layout> {
        self.users.before_read(passes)?;
        passes.keep(&self.memory);
        Ok(self.layout.at(self.memory.address))
    }

    /// # Safety
    /// As for `Backend::submit`.
    pub unsafe fn build(&mut self, passes: &mut Passes<'_>, op: &BuildPlan) -> Result<()> {
        let layout = self.layout.reshaped(op.shape, self.room)?;
        let reach = Reach::new(&op.mask, &op.shape);
        // Recorded launches hold the layout and the reach, and a recorded build may never run.
        ensure!(
            !(self.is_built && (passes.is_recording || self.memory.is_recorded()))
                || (bytes_of(&layout), reach) == (bytes_of(&self.layout), self.reach),
            InvalidArgument,
            "recorded work uses the plan, so an update may change only the contents of the mask's \
             arrays; for other shapes, parts, windows or a numeric offset, make another plan"
        );
        let (start, sizes) = (self.memory.address, passes.device.sizes);
        let build = Build { plan: layout.at(start), work: start + self.room, op, sizes };
        build.queue(&mut Prepare(passes))?;
        self.users.before_write(passes)?;
        passes.keep(&self.memory);
        // Only now, so that no row is longer than the reach even if a launch fails.
        let outputs = layout.rows..layout.lists;
        // SAFETY: the plan's own memory.
        unsafe { passes.zero(start + outputs.start, outputs.end - outputs.start)? };
        (self.layout, self.reach, self.is_built) = (layout, reach, true);
        // SAFETY: the plan's own memory, which has room for any shape that its first holds, and a mask
        // of such a shape.
        build.queue(&mut unsafe { Launch::new(passes) })
    }

    pub fn count_tiles(&mut self, passes: &Passes<'_>, op: &mut CountTiles) -> Result<()> {
        let plan = self.view(passes)?;
        // SAFETY: the section has this many rows.
        plan.count_tiles(&unsafe { fetch(passes, plan.rows, plan.tile_rows())? }, op);
        op.bytes = self.memory.bytes;
        Ok(())
    }

    /// # Safety
    /// As for `Backend::submit`.
    pub unsafe fn map_tiles(&mut self, passes: &Passes<'_>, op: &MapTiles) -> Result<()> {
        let plan = self.view(passes)?;
        let [tiles, width, words] =
            [plan.query_tiles, plan.key_tiles, plan.state_words].map(|size| size as usize);
        if tiles * width == 0 {
            return passes.wait();
        }
        let first = (op.entry * plan.shape.heads + op.head) * tiles as u64;
        // SAFETY: the caller's promise, for a matrix of the plan and for the output.
        let (rows, states, map): (Vec<Row>, Vec<u32>, _) = unsafe {
            (
                fetch(passes, plan.rows + first * size_of::<Row>() as u64, tiles)?,
                fetch(passes, plan.states + first * 4 * words as u64, tiles * words)?,
                std::slice::from_raw_parts_mut(op.host as *mut u8, tiles * width),
            )
        };
        for ((row, states), map) in rows.iter().zip(states.chunks(words)).zip(map.chunks_mut(width))
        {
            row.map(states, map);
        }
        Ok(())
    }

    pub fn inspect(&mut self, passes: &Passes<'_>, op: &mut InspectPlan) -> Result<()> {
        self.users.before_read(passes)?;
        op.address = self.memory.address;
        op.layout = self.layout;
        passes.wait()
    }
}

/// Waits for some of a plan's elements.
///
/// # Safety
/// They lie in the device's memory.
unsafe fn fetch<T: Pod>(passes: &Passes<'_>, from: Address, count: usize) -> Result<Vec<T>> {
    let mut elements = Vec::new();
    elements
        .try_reserve_exact(count)
        .map_err(|_| error!(OutOfMemory, "no host memory for {count} elements of a plan"))?;
    elements.resize(count, T::zeroed());
    match size_of_val(&elements[..]) as u64 {
        0 => passes.wait()?,
        // SAFETY: the caller's promise, and any bytes are a `T`.
        bytes => unsafe { passes.download(elements.as_mut_ptr().cast(), from, bytes)? },
    }
    Ok(elements)
}
