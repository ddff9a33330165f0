//! The CPU backend inside one that runs out of memory, is lost or panics.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hashaccel::{Backends, Device};
use hashaccel_core::op::Op;
use hashaccel_core::plugin::PluginTable;
use hashaccel_core::{
    Address, Backend, Description, DeviceClass, Handle, OpenOptions, Result, ensure, plugin_table,
};
use hashaccel_cpu::Cpu;

use crate::trap::Point;

pub const PANIC: &str = "the text of the panic";

/// Opens `cpu`, or `staged`: the same posing as a GPU, to which the runtime carries host arrays.
pub fn open(name: &str) -> Result<Device> {
    static CPU: PluginTable = plugin_table!(c"cpu", Wrapped<false>);
    static STAGED: PluginTable = plugin_table!(c"staged", Wrapped<true>);
    // SAFETY: both are the CPU backend.
    static BACKENDS: LazyLock<Backends> = LazyLock::new(|| unsafe {
        crate::common::plugins().with_linked("cpu", &CPU).with_linked("staged", &STAGED)
    });
    BACKENDS.open(name)
}

struct Wrapped<const IS_GPU: bool> {
    cpu: Cpu,
    is_lost: AtomicBool,
}

impl<const IS_GPU: bool> Wrapped<IS_GPU> {
    fn visit(&self) -> Result<()> {
        if Point::Panic.fails() {
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new(PANIC));
        }
        self.is_lost.fetch_or(Point::Loss.fails(), Relaxed);
        ensure!(!self.is_lost.load(Relaxed), DeviceFailed, "the device is lost, so open it again");
        Ok(())
    }
}

impl<const IS_GPU: bool> Backend for Wrapped<IS_GPU> {
    fn describe(ordinal: u32) -> Result<Option<Description>> {
        Cpu::describe(ordinal)
    }

    fn open(options: OpenOptions<'_>) -> Result<(Self, Description)> {
        let (cpu, description) = Cpu::open(options)?;
        let class = if IS_GPU { DeviceClass::GPU } else { DeviceClass::CPU };
        Ok((Self { cpu, is_lost: AtomicBool::new(false) }, Description { class, ..description }))
    }

    fn allocate(&self, bytes: u64) -> Result<Address> {
        self.visit()?;
        ensure!(!Point::Memory.fails(), OutOfMemory, "the test refuses {bytes} bytes");
        self.cpu.allocate(bytes)
    }

    unsafe fn free(&self, address: Address) {
        // SAFETY: the caller's promise.
        unsafe { self.cpu.free(address) }
    }

    unsafe fn submit(&self, stream: Handle, op: Op<'_>) -> Result<()> {
        if !matches!(op, Op::DestroyTable(_) | Op::DestroyPlan(_) | Op::DestroyStream(_)) {
            self.visit()?;
        }
        // SAFETY: the caller's promise.
        unsafe { self.cpu.submit(stream, op) }
    }

    unsafe fn wait(&self, _: Handle) -> Result<()> {
        self.visit()
    }
}
