//! The CPU backend, watched: its allocations are counted, and its operations changed.
//!
//! It has one thread, the test's own, so tests do not see each other.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, RefCell};
use std::ffi::c_void;

use hashaccel::Device;
use hashaccel_core::op::{CountExport, Download, Operation, TableStatus};
use hashaccel_core::plugin::{Message, Open, PluginTable};
use hashaccel_core::{Description, DeviceClass, Handle};
use hashaccel_cpu::PLUGIN as CPU;

type Tamper = Box<dyn FnMut(u32, *mut c_void)>;

thread_local! {
    static ALLOCATIONS: Cell<u32> = const { Cell::new(0) };
    static LARGEST: Cell<usize> = const { Cell::new(0) };
    static WAITS: Cell<u32> = const { Cell::new(0) };
    static CLASS: Cell<DeviceClass> = const { Cell::new(DeviceClass::CPU) };
    static TAMPER: RefCell<Option<Tamper>> = const { RefCell::new(None) };
}

/// The device. As a GPU, the runtime carries host arrays to it and back.
pub fn device(class: DeviceClass) -> Device {
    CLASS.set(class);
    let table = Box::leak(Box::new(PluginTable { open, submit, wait, ..CPU }));
    // SAFETY: it is the CPU backend, and no test's change makes an operation reach further.
    unsafe { crate::common::plugins().with_linked("cpu", table) }.open("cpu/threads=1").unwrap()
}

/// The allocations of any size, and the waits, that `work` takes.
pub fn allocations_and_waits(work: impl FnOnce()) -> (u32, u32) {
    let before = (ALLOCATIONS.get(), WAITS.get());
    work();
    (ALLOCATIONS.get() - before.0, WAITS.get() - before.1)
}

/// What `work` gives, and the bytes of the largest allocation that it asks for.
pub fn largest_allocation<T>(work: impl FnOnce() -> T) -> (T, usize) {
    LARGEST.set(0);
    (work(), LARGEST.get())
}

/// Runs `work`, with `change` made to every operation of one kind before the backend sees it.
pub fn tampering<O: Operation, T>(change: fn(&mut O), work: impl FnOnce() -> T) -> T {
    TAMPER.set(Some(Box::new(move |code, op| {
        if code == O::CODE {
            // SAFETY: the code names the struct.
            change(unsafe { &mut *op.cast() });
        }
    })));
    let result = work();
    TAMPER.take();
    result
}

unsafe extern "C" fn open(
    options: *const Open,
    device: *mut *mut c_void,
    description: *mut Description,
    text: *mut Message,
) -> i32 {
    // SAFETY: the caller's promise.
    unsafe {
        let code = (CPU.open)(options, device, description, text);
        (*description).class = CLASS.get();
        code
    }
}

unsafe extern "C" fn submit(
    device: *mut c_void,
    stream: Handle,
    code: u32,
    op: *mut c_void,
    text: *mut Message,
) -> i32 {
    let waits = [Download::CODE, TableStatus::CODE, CountExport::CODE].contains(&code);
    WAITS.set(WAITS.get() + u32::from(waits));
    TAMPER.with_borrow_mut(|tamper| tamper.iter_mut().for_each(|change| change(code, op)));
    // SAFETY: the caller's promise.
    unsafe { (CPU.submit)(device, stream, code, op, text) }
}

unsafe extern "C" fn wait(device: *mut c_void, stream: Handle, text: *mut Message) -> i32 {
    WAITS.set(WAITS.get() + 1);
    // SAFETY: the caller's promise.
    unsafe { (CPU.wait)(device, stream, text) }
}

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get().wrapping_add(1));
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}
