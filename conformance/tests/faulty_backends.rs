//! The suite fails a backend that is wrong, `auto` passes it over, and a panic stays inside it.

mod common;

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use hashaccel::{Backends, Buffer, ErrorKind, Set};
use hashaccel_conformance::{Stop, cases};
use hashaccel_core::op::{Op, Operation};
use hashaccel_core::plugin::{Message, Open, PluginTable};
use hashaccel_core::*;

const NONE: u8 = 0;
const WRITES_PAST_AN_OUTPUT: u8 = 1;
const SKIPS_THE_LAST_ROW: u8 = 2;
const IGNORES_THE_ROW_MASK: u8 = 3;
const IGNORES_THE_DIAGONAL: u8 = 4;
const SCALES_WRONGLY: u8 = 5;
const PANICS: u8 = 6;
const SCALES_GRADIENTS_WRONGLY: u8 = 20;
const SKIPS_DBIAS: u8 = 21;
const CUTS_A_STRIDE: u8 = 22;
const MERGES_ONE_PART_TWICE: u8 = 23;

/// The CPU backend under a GPU's name, with one fault.
struct Faulty<const FAULT: u8>(*mut c_void);

// SAFETY: it is the CPU backend.
unsafe impl<const FAULT: u8> Send for Faulty<FAULT> {}
// SAFETY: as for `Send`.
unsafe impl<const FAULT: u8> Sync for Faulty<FAULT> {}

static CPU: &PluginTable = &hashaccel_cpu::PLUGIN;

fn call(function: impl FnOnce(*mut Message) -> i32) -> Result<()> {
    let mut message = Message::new("");
    match function(&mut message) {
        0 => Ok(()),
        code => Err(Error::new(ErrorKind::from_code(code), message.as_str())),
    }
}

fn description() -> Description {
    Description::new(DeviceClass::GPU, 0, "faulty", "")
}

impl<const FAULT: u8> Faulty<FAULT> {
    unsafe fn forward<O: Operation>(&self, op: &mut O) -> Result<()> {
        // SAFETY: the caller keeps the operation's rules.
        call(|text| unsafe { (CPU.submit)(self.0, 0, O::CODE, (op as *mut O).cast(), text) })
    }
}

impl<const FAULT: u8> Backend for Faulty<FAULT> {
    fn describe(ordinal: u32) -> Result<Option<Description>> {
        Ok((ordinal == 0).then(description))
    }

    fn open(_: OpenOptions<'_>) -> Result<(Self, Description)> {
        let open = Open::default();
        let mut device = null_mut();
        // SAFETY: the pointers are valid.
        call(|text| unsafe { (CPU.open)(&open, &mut device, &mut description(), text) })?;
        Ok((Self(device), description()))
    }

    fn allocate(&self, bytes: u64) -> Result<Address> {
        let mut address = MaybeUninit::uninit();
        // SAFETY: the device is open, and the address is set on success.
        unsafe {
            call(|text| (CPU.allocate)(self.0, bytes, address.as_mut_ptr(), text))
                .map(|()| address.assume_init())
        }
    }

    unsafe fn free(&self, address: Address) {
        // SAFETY: the caller's promise.
        unsafe { (CPU.free)(self.0, address) }
    }

    unsafe fn submit(&self, _: Handle, mut op: Op<'_>) -> Result<()> {
        match (FAULT, &mut op) {
            (WRITES_PAST_AN_OUTPUT, Op::Find(find)) if find.found != 0 && find.rows % 16 != 0 => {
                // SAFETY: the byte is a guard's, or the padding of an allocation.
                unsafe { *((find.found + find.rows) as *mut u8) = 0 }
            }
            (SKIPS_THE_LAST_ROW, Op::Find(find)) if find.rows > 1 => find.rows -= 1,
            (IGNORES_THE_ROW_MASK, Op::Insert(insert)) => insert.mask.address = 0,
            (IGNORES_THE_DIAGONAL, Op::BuildPlan(build)) => build.mask.flags = 0,
            (SCALES_WRONGLY, Op::Attend(attend)) => attend.scale *= 1.001,
            (SCALES_GRADIENTS_WRONGLY, Op::AttendBackward(backward)) => {
                // SAFETY: the operation is being submitted.
                let mut forward = unsafe { backward.forward()? };
                forward.scale *= 1.001;
                backward.forward = &raw const forward as u64;
                // SAFETY: the caller's promise, and the copy outlives the call.
                return unsafe { self.forward(*backward) };
            }
            (SKIPS_DBIAS, Op::AttendBackward(backward)) => backward.dbias = Tensor::ABSENT,
            (CUTS_A_STRIDE, Op::Attend(attend)) => attend.v.strides[2] &= 0xf_ffff,
            (MERGES_ONE_PART_TWICE, Op::Merge(merge)) => merge.b_stats = merge.a_stats,
            (PANICS, Op::Insert(_)) => panic!("the text of the panic"),
            _ => {}
        }
        macro_rules! forward {
            ($($name:ident)*) => {
                match op {
                    // SAFETY: the caller's promise, and no fault above makes an operation reach further.
                    $(Op::$name(op) => unsafe { self.forward(op) },)*
                    other => Err(other.unsupported()),
                }
            };
        }
        forward!(Pack Unpack CreateStream DestroyStream Upload Download Zero CreateTable DestroyTable TableStatus
            Reserve Clear Insert Find CreatePlan DestroyPlan BuildPlan CountTiles Attend AttendBackward Merge)
    }

    unsafe fn wait(&self, _: Handle) -> Result<()> {
        Ok(())
    }
}

/// The faulty backend as `cuda`, beside the CPU plugin.
fn backends<const FAULT: u8>() -> Backends {
    let table = Box::leak(Box::new(plugin_table!(c"cuda", Faulty<FAULT>)));
    // SAFETY: the faults stay within the memory that the tests below give them.
    unsafe { common::plugins().with_linked("cuda", table) }
}

fn outcome<const FAULT: u8>(case: &str) -> Result<(), Stop> {
    let case = cases().find(|known| known.name.ends_with(case)).unwrap();
    case.run(&backends::<FAULT>().open("cuda").unwrap())
}

#[track_caller]
fn is_caught<const FAULT: u8>(case: &str, text: &str) {
    assert_eq!(outcome::<NONE>(case), Ok(()));
    let outcome = outcome::<FAULT>(case);
    assert!(matches!(&outcome, Err(Stop::Failed(cause)) if cause.contains(text)), "{outcome:?}");
}

#[test]
fn the_suite_catches_each_kind_of_fault() {
    is_caught::<WRITES_PAST_AN_OUTPUT>("only_unmasked_keys_are_stored", "bytes after found");
    is_caught::<SKIPS_THE_LAST_ROW>("only_unmasked_keys_are_stored", "row 99");
    is_caught::<IGNORES_THE_ROW_MASK>("only_unmasked_keys_are_stored", "new is true");
    is_caught::<IGNORES_THE_DIAGONAL>("small_cases_give_their_known_answers", "[causal]");
    is_caught::<SCALES_WRONGLY>("results_repeat_bit_for_bit", "f32");
    is_caught::<SCALES_GRADIENTS_WRONGLY>("gradients_repeat_bit_for_bit", "dq: the error");
    is_caught::<SKIPS_DBIAS>("gradients_repeat_bit_for_bit", "dbias: the error");
    is_caught::<CUTS_A_STRIDE>("packed_and_paged_tensors_are_reached", "tensor: \"v\", axis: 2");
    is_caught::<MERGES_ONE_PART_TWICE>("a_huge_bias_loses_no_sum", "the statistics are");
}

#[test]
fn a_backend_with_its_own_layout_is_skipped_not_passed() {
    assert!(matches!(outcome::<NONE>("every_key_in_the_bytes"), Err(Stop::Skipped(_))));
}

#[test]
fn a_backend_that_does_not_name_its_path_has_an_unknown_one() {
    let (device, one) = (backends::<NONE>().open("cuda").unwrap(), [1f32]);
    let all = hashaccel::Tensor::new(&one, [1, 1]);
    let path = hashaccel::Attention::new(all, all, all).path(&device).unwrap();
    assert!(path.name() == "unknown" && path.reason().contains("ChoosePath"), "{path}");
}

#[test]
fn auto_passes_over_a_gpu_that_answers_wrongly() {
    assert_eq!(backends::<NONE>().open_fastest().unwrap().name(), "cuda:0");
    let device = backends::<IGNORES_THE_DIAGONAL>().open_fastest().unwrap();
    assert_ne!(device.name(), "cuda:0");
    assert!(
        device.passed_over()[0].message().starts_with("cuda: it answered a known question wrongly")
    );
}

#[test]
fn a_panic_keeps_its_text_and_closes_only_that_device() {
    let backends = backends::<PANICS>();
    let (device, cpu) = (backends.open("cuda").unwrap(), backends.open("cpu").unwrap());
    let error = Set::<u32>::new(&device).unwrap().insert(&[1]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Internal);
    assert!(error.message().contains("the text of the panic"), "{error}");
    assert_eq!(Buffer::<u8>::zeros(&device, 1).unwrap_err().kind(), ErrorKind::DeviceFailed);

    assert_eq!(Set::<u32>::new(&cpu).unwrap().insert(&[1]).unwrap(), [true]);
    assert!(Buffer::<u8>::zeros(&backends.open("cuda").unwrap(), 1).is_ok());
}
