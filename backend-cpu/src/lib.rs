//! The CPU backend of hashaccel: threads and SIMD.
//!
//! Addresses are host pointers, and every operation is done by the time it has been submitted, so
//! streams have nothing to queue. The settings are `threads=N`, `isa=NAME` and `sort=WHEN`.

mod attention;
mod isa;
mod memory;
mod processor;
mod rows;
mod scratch;
mod table;
mod threads;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use hashaccel_core::op::Op;
use hashaccel_core::plugin::PluginTable;
use hashaccel_core::{
    Address, Backend, Description, DeviceClass, Handle, OpenOptions, Result, ensure, plugin_table,
};

use crate::isa::Isa;
use crate::scratch::Spare;
use crate::threads::Threads;

/// This backend, for the runtime to link or a plugin to export.
pub static PLUGIN: PluginTable = plugin_table!(c"cpu", Cpu);

/// A device with its default stream, or another stream, which shares the threads.
///
/// It is public for tests that wrap it, and any release may change it.
#[doc(hidden)]
pub struct Cpu {
    isa: Isa,
    sort: table::Sort,
    threads: Arc<Threads>,
    allocations: memory::Allocations,
    spare: Spare,
}

impl Cpu {
    fn new(isa: Isa, sort: table::Sort, threads: Arc<Threads>) -> Self {
        Self { isa, sort, threads, allocations: Default::default(), spare: Spare::default() }
    }

    fn description(isa: Isa, threads: usize) -> Description {
        let plural = if threads == 1 { "" } else { "s" };
        let label = format!("{}, {isa}, {threads} thread{plural}", isa::processor_name());
        let others = Isa::available().filter(|&other| other != isa);
        let mut variants: Vec<String> = others.map(|other| format!("isa={other}")).collect();
        variants.extend([1, 3].iter().filter(|&&n| n != threads).map(|n| format!("threads={n}")));
        variants.push("sort=always".into());
        Description::new(DeviceClass::CPU, memory::installed(), &label, &variants.join(" "))
    }
}

impl Backend for Cpu {
    fn describe(ordinal: u32) -> Result<Option<Description>> {
        let description = Self::description(Isa::choose(None)?, Threads::choose(None)?);
        Ok((ordinal == 0).then_some(description))
    }

    fn open(OpenOptions { ordinal, settings, .. }: OpenOptions<'_>) -> Result<(Self, Description)> {
        ensure!(ordinal == 0, Unavailable, "there is no cpu:{ordinal}; all processors are cpu:0");
        let [isa, threads, sort] = settings.values(["isa", "threads", "sort"])?;
        let (isa, threads) = (Isa::choose(isa)?, Threads::choose(threads)?);
        let cpu = Self::new(isa, table::Sort::choose(sort)?, Arc::new(Threads::new(threads)?));
        Ok((cpu, Self::description(isa, threads)))
    }

    fn allocate(&self, bytes: u64) -> Result<Address> {
        self.allocations.allocate(bytes)
    }

    unsafe fn free(&self, address: Address) {
        self.allocations.free(address);
    }

    unsafe fn submit(&self, stream: Handle, op: Op<'_>) -> Result<()> {
        // SAFETY: a stream's handle is a live box.
        let cpu = unsafe { (stream as *const Self).as_ref() }.unwrap_or(self);
        let copy = |from: u64, to: u64, bytes: u64| {
            // SAFETY: both ends of a copy span its bytes.
            unsafe { (to as *mut u8).copy_from(from as *const u8, bytes as usize) }
        };
        // SAFETY: the caller keeps each operation's rules.
        unsafe {
            match op {
                Op::CreateStream(op) => {
                    let stream = Self::new(self.isa, self.sort, self.threads.clone());
                    op.stream = Box::into_raw(Box::new(stream)) as Handle;
                }
                Op::DestroyStream(op) => drop(Box::from_raw(op.stream as *mut Self)),
                Op::CapScratch(_) | Op::ScratchStatus(_) | Op::CountScratch(_) => {
                    cpu.spare.submit(op)?;
                }
                Op::Upload(op) => copy(op.host, op.device, op.bytes),
                Op::Download(op) => copy(op.device, op.host, op.bytes),
                Op::Zero(op) => (op.device as *mut u8).write_bytes(0, op.bytes as usize),
                Op::CreateTable(_)
                | Op::DestroyTable(_)
                | Op::TableStatus(_)
                | Op::Reserve(_)
                | Op::Clear(_)
                | Op::Insert(_)
                | Op::Find(_)
                | Op::Erase(_)
                | Op::CountExport(_)
                | Op::Export(_)
                | Op::MeasureProbes(_)
                | Op::TableScratch(_)
                | Op::InspectTable(_) => table::submit(cpu, op)?,
                Op::Pack(_)
                | Op::Unpack(_)
                | Op::AssignShards(_)
                | Op::GroupRows(_)
                | Op::CountPairs(_)
                | Op::EmitPairs(_)
                | Op::ReserveSlots(_) => rows::submit(cpu, op)?,
                Op::GroupScratch(op) => rows::scratch::of_group(cpu, op)?,
                Op::SlotsScratch(op) => rows::scratch::of_slots(cpu, op)?,
                Op::ChoosePath(op) => cpu.isa.explain(op),
                other => attention::submit(cpu, other)?,
            }
        }
        Ok(())
    }

    unsafe fn wait(&self, _stream: Handle) -> Result<()> {
        Ok(())
    }
}

/// Sets bits in an operation's word for faults.
///
/// # Safety
/// `faults` is that word.
unsafe fn raise(faults: Address, bits: u32) {
    if bits != 0 {
        // SAFETY: the word is aligned, and the runtime reads it only atomically or when no call runs.
        unsafe { AtomicU32::from_ptr(faults as *mut u32) }.fetch_or(bits, Relaxed);
    }
}
