//! What the GPU backends of hashaccel share: the passes of each operation.
//!
//! A backend implements [`Launcher`], and is then `plugin_table!(c"name", Gpu<ItsLauncher>)`. The
//! setting `limits=small` splits even small work into several chunks and launches, for tests, and
//! `limits=integrated`, `discrete` or `large` sizes launches as for that [`Speed`]. The setting
//! `attention=tensor`, or the name of one path, lets attention use [`Matrices`] and an [`OwnForward`].
//! `watchdog=on` or `off` overrules [`Launcher::has_watchdog`].

mod attention;
mod compiled;
mod device;
mod launcher;
mod plan;
mod reach;
mod recording;
mod rows;
mod scan;
mod sizes;
mod sort;
mod stream;
mod table;
mod users;

use std::marker::PhantomData;
use std::sync::Arc;

pub use attention::{Matrices, OwnForward};
pub use compiled::Compiled;
pub use device::refused_work;
use hashaccel_core::op::Op;
use hashaccel_core::{Address, Backend, Description, Handle, OpenOptions, Result, Settings, Text};
pub use launcher::{Launcher, Limits, Speed};
use parking_lot::Mutex;

use crate::attention::{Wish, other_paths};
use crate::device::Device;
use crate::plan::Plan;
use crate::sizes::Sizes;
use crate::stream::{Passes, Stream};
use crate::table::{Partitioning, Table};

/// The keys of the settings that [`Gpu`] reads.
pub const SETTINGS: [&str; 5] = ["limits", "attention", "partition", "cache", "watchdog"];

/// The [`Backend`] over a [`Launcher`].
pub struct Gpu<L> {
    default_stream: Arc<Stream>,
    /// The passes see only `dyn Launcher`, so they are compiled once.
    launcher: PhantomData<L>,
}

impl<L> Gpu<L> {
    /// # Safety
    /// The stream is alive.
    unsafe fn stream(&self, handle: Handle) -> &Arc<Stream> {
        // SAFETY: the caller's promise.
        if handle == 0 { &self.default_stream } else { unsafe { borrow(handle) } }
    }
}

impl<L: Launcher> Backend for Gpu<L> {
    fn describe(ordinal: u32) -> Result<Option<Description>> {
        Ok(L::describe(ordinal)?.map(|description| with_variant(description, "limits=small")))
    }

    fn open(options: OpenOptions<'_>) -> Result<(Self, Description)> {
        let is_ours =
            |setting: &&str| SETTINGS.contains(&setting.split('=').next().unwrap_or_default());
        let ours: Vec<_> = options.settings.0.split('/').filter(is_ours).collect();
        let ours = ours.join("/");
        let [name, attention, partition, cache, watchdog] = Settings(&ours).values(SETTINGS)?;
        let sizes = name.map(Sizes::named).transpose()?;
        let (launcher, mut description) = L::open_with(options)?;
        let partitioning = Partitioning::of(&launcher, partition, cache)?;
        let wish = Wish::of(&launcher, attention)?;
        if name.is_none() {
            description = with_variant(description, "limits=small");
        }
        if partition.is_none() {
            description = with_variant(description, "partition=always");
        }
        // A software driver is slow to compile `decode`, so there it is checked only by name.
        let is_listed =
            |path: &&str| *path != "decode" || launcher.limits().speed != Speed::Software;
        for path in other_paths(&launcher).filter(|_| attention.is_none()).filter(is_listed) {
            description = with_variant(description, &format!("attention={path}"));
        }
        let device = Device::new(Box::new(launcher), sizes, watchdog, wish, partitioning)?;
        let gpu = Self { default_stream: Stream::default_of(device), launcher: PhantomData };
        Ok((gpu, description))
    }

    fn allocate(&self, bytes: u64) -> Result<Address> {
        self.default_stream.device.allocate_raw(bytes)
    }

    unsafe fn free(&self, address: Address) {
        // SAFETY: the caller's promise.
        unsafe { self.default_stream.device.launcher.free(address) }
    }

    unsafe fn submit(&self, stream: Handle, op: Op<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { submit(self.stream(stream), op) }
    }

    unsafe fn wait(&self, stream: Handle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.stream(stream) }.wait()
    }

    unsafe fn ask(op: Op<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { L::ask(op) }
    }
}

fn with_variant(description: Description, settings: &str) -> Description {
    let variants = format!("{} {settings}", description.variants.as_str());
    Description { variants: Text::new(variants.trim_start()), ..description }
}

/// # Safety
/// As for [`Backend::submit`].
unsafe fn submit(stream: &Arc<Stream>, op: Op<'_>) -> Result<()> {
    recording::admit(stream, &op)?;
    // SAFETY: the caller keeps each operation's rules, and its handles came from `into_handle`.
    unsafe {
        match op {
            Op::CreateStream(op) => op.stream = into_handle(Stream::new(&stream.device)?),
            Op::WrapStream(op) => op.stream = into_handle(Stream::wrap(&stream.device, op)?),
            Op::StreamStatus(op) => op.is_recording = stream.is_recording()?.into(),
            Op::DestroyStream(op) => take::<Arc<Stream>>(op.stream).retire()?,
            Op::WrapBuffer(op) => stream.device.launcher.wrap_buffer(op)?,
            Op::ReleaseBuffer(op) => stream.device.launcher.release_buffer(op.loan),
            Op::Upload(op) => {
                let bytes = std::slice::from_raw_parts(op.host as *const u8, op.bytes as usize);
                stream.upload(op.device, bytes)?;
            }
            Op::Download(op) => stream.download(op.host as *mut u8, op.device, op.bytes)?,
            Op::Zero(op) => stream.zero(op.device, op.bytes)?,
            Op::CapScratch(_) | Op::ScratchStatus(_) | Op::CountScratch(_) => stream.meter(op)?,
            Op::DestroyTable(op) => drop(take::<Mutex<Table>>(op.table)),
            Op::DestroyPlan(op) => drop(take::<Mutex<Plan>>(op.plan)),
            other => submit_passes(&mut stream.begin()?, other)?,
        }
    }
    Ok(())
}

/// The operations on tables and plans. Each locks its stream first, and then its one object.
///
/// # Safety
/// As for [`Backend::submit`].
unsafe fn submit_passes(passes: &mut Passes<'_>, op: Op<'_>) -> Result<()> {
    // SAFETY: as in `submit`.
    unsafe {
        let table = |handle| {
            let mut table = borrow::<Mutex<Table>>(handle).lock();
            table.allow_for_replays();
            table
        };
        let plan = |handle| borrow::<Mutex<Plan>>(handle).lock();
        match op {
            Op::Pack(op) => rows::pack(passes, op)?,
            Op::Unpack(op) => rows::unpack(passes, op)?,
            Op::AssignShards(op) => rows::assign_shards(passes, op)?,
            Op::GroupRows(op) => rows::group_rows(passes, op)?,
            Op::CountPairs(op) => rows::count_pairs(passes, op)?,
            Op::EmitPairs(op) => rows::emit_pairs(passes, op)?,
            Op::ReserveSlots(op) => rows::reserve_slots(passes, op)?,
            Op::GroupScratch(op) => rows::scratch::of_group(passes, op)?,
            Op::SlotsScratch(op) => rows::scratch::of_slots(passes, op)?,
            Op::CreateTable(op) => op.table = into_handle(Mutex::new(Table::new(passes, op)?)),
            Op::TableStatus(op) => table(op.table).status(passes, op)?,
            Op::Reserve(op) => table(op.table).reserve(passes, op)?,
            Op::Clear(op) => table(op.table).clear(passes)?,
            Op::Insert(op) => table(op.table).insert(passes, op)?,
            Op::Find(op) => table(op.table).find(passes, op)?,
            Op::Erase(op) => table(op.table).erase(passes, op)?,
            Op::CountExport(op) => table(op.table).count_export(passes, op)?,
            Op::Export(op) => table(op.table).export(passes, op)?,
            Op::MeasureProbes(op) => table(op.table).measure_probes(passes, op)?,
            Op::TableScratch(op) => table(op.table).scratch(passes, op)?,
            Op::InspectTable(op) => table(op.table).inspect(passes, op)?,
            Op::CreatePlan(op) => op.plan = into_handle(Mutex::new(Plan::new(passes, op.shape)?)),
            Op::BuildPlan(op) => plan(op.plan).build(passes, op)?,
            Op::CountTiles(op) => plan(op.plan).count_tiles(passes, op)?,
            Op::MapTiles(op) => plan(op.plan).map_tiles(passes, op)?,
            Op::InspectPlan(op) => plan(op.plan).inspect(passes, op)?,
            Op::Attend(op) => {
                // Held until all is queued, so that a rebuild follows every launch that reads the plan.
                let mut plan = plan(op.plan);
                let view = plan.view(passes)?;
                attention::attend(passes, view, plan.reach, op)?;
            }
            Op::AttendBackward(op) => {
                let forward = op.forward()?;
                let mut plan = plan(forward.plan);
                let view = plan.view(passes)?;
                attention::attend_backward(passes, view, plan.reach, &forward, op)?;
            }
            Op::ChoosePath(op) => {
                let forward = op.forward()?;
                let view = plan(forward.plan).view(passes)?;
                attention::explain(&passes.device, &view, &forward, op);
            }
            Op::AttentionScratch(op) => {
                let (forward, backward, build) = op.named()?;
                let (layout, reach) = match build {
                    Some(build) => Plan::outline_of(&build)?,
                    None => plan(forward.plan).outline(),
                };
                op.bytes = match &backward {
                    Some(backward) => {
                        let ops = (&forward, backward);
                        attention::backward_scratch(passes, layout, reach, ops, op.reserve)?
                    }
                    None => {
                        attention::forward_scratch(passes, layout, reach, &forward, op.reserve)?
                    }
                };
            }
            Op::Merge(op) => attention::merge(passes, op)?,
            other => return Err(other.unsupported()),
        }
    }
    Ok(())
}

fn into_handle<T>(object: T) -> Handle {
    Box::into_raw(Box::new(object)) as Handle
}

/// # Safety
/// `handle` came from [`into_handle`] for a `T`, and outlives the result.
unsafe fn borrow<'a, T>(handle: Handle) -> &'a T {
    // SAFETY: the caller's promise.
    unsafe { &*(handle as *const T) }
}

/// # Safety
/// `handle` came from [`into_handle`] for a `T`, and is not used again.
unsafe fn take<T>(handle: Handle) -> T {
    // SAFETY: the caller's promise.
    *unsafe { Box::from_raw(handle as *mut T) }
}
