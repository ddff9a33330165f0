//! The suite fails a backend that gets any one table operation wrong.

use hashaccel_conformance::{Stop, cases};
use hashaccel_core::op::*;
use hashaccel_core::{DType, DeviceClass};

use crate::spy;

#[track_caller]
fn is_caught<O: Operation>(case: &str, fault: fn(&mut O), text: &str) {
    let case = cases().find(|known| known.name.ends_with(case)).unwrap();
    let outcome = spy::tampering(fault, || case.run(&spy::device(DeviceClass::CPU)));
    assert!(matches!(&outcome, Err(Stop::Failed(cause)) if cause.contains(text)), "{outcome:?}");
}

/// Gives an insert the rule `to` in place of `from`.
fn swap(insert: &mut Insert, from: OnDuplicate, to: OnDuplicate) {
    if insert.on_duplicate == from {
        insert.on_duplicate = to;
    }
}

#[test]
fn with_no_fault_planted_the_quick_cases_pass() {
    let device = spy::device(DeviceClass::CPU);
    for case in cases().filter(|case| case.name.starts_with("tables") && !case.is_long) {
        assert_eq!(case.run(&device), Ok(()), "{}", case.name);
    }
}

#[test]
fn faults_in_erase_and_export_are_caught() {
    let case = "the_first_of_equal_erases_succeeds";
    is_caught(case, |erase: &mut Erase| erase.mask.address = 0, "erased is true");
    is_caught(case, |erase: &mut Erase| erase.values = 0, "the value or id erased");
    is_caught(case, |export: &mut Export| export.values = 0, "the sorted export");
    is_caught(case, |export: &mut Export| export.live = 0, "live is neither");
    is_caught(case, |unpack: &mut Unpack| unpack.rows = unpack.rows.div_ceil(2), "10 bytes");
    let case = "lowest_free_ids";
    is_caught(case, |reserve: &mut Reserve| reserve.capacity += 1, "took the capacity");
    is_caught(case, |erase: &mut Erase| erase.rows = erase.rows.min(700), "erased is neither");
}

#[test]
fn faults_in_reductions_are_caught() {
    use OnDuplicate as Rule;
    is_caught("the_last_row", |op| swap(op, Rule::LAST, Rule::FIRST), "the value or id found");
    let case = "every_type_reduces_as_the_model_does";
    is_caught(case, |op| swap(op, Rule::MAX, Rule::MIN), "Max: won");
    is_caught(case, |op| swap(op, Rule::SUM, Rule::LAST), "Sum: the value");
    fn retype(insert: &mut Insert, from: DType, to: DType) {
        if insert.value_type == from {
            insert.value_type = to;
        }
    }
    is_caught(case, |op| retype(op, DType::U64, DType::I64), "u64>: Min");
    is_caught("pass_over_nan", |op| retype(op, DType::F64, DType::I64), "f64>: won");
    is_caught("as_in_ieee", |op| swap(op, Rule::SUM, Rule::MAX), "the sum of");
    is_caught("keep_their_bits", |op: &mut Insert| op.rows -= 1, "has the sum");
}

#[test]
fn faults_in_packing_groups_and_joins_are_caught() {
    let loses_nulls = |pack: &mut Pack| {
        // SAFETY: there is at least one column, in the runtime's own array.
        unsafe { (*(pack.columns as *mut Column)).validity.address = 0 }
    };
    is_caught("mean_their_packed_form", loses_nulls, "ids is 1");
    let hashes_padding = |op: &mut AssignShards| op.key_bytes = op.key_bytes.next_multiple_of(4);
    is_caught("same_shard_for_good", hashes_padding, "the shard of 1 bytes");
    is_caught("order_of_first_appearance", |op: &mut GroupRows| op.members = 0, "rows is");
    let case = "every_kind_equals_the_model";
    is_caught(case, |count: &mut CountPairs| count.matches.mask.address = 0, "the count of");
    is_caught(case, |emit: &mut EmitPairs| emit.first = 0, "pairs");
    is_caught(
        "past_32_bits",
        |emit: &mut EmitPairs| emit.first &= u64::from(u32::MAX),
        "the piece",
    );
}

#[test]
fn faults_in_slot_reservation_are_caught() {
    let case = "all_five_outputs";
    is_caught(case, |op: &mut ReserveSlots| op.max_probes = op.buckets, "probe limit of 2");
    is_caught(case, |op: &mut ReserveSlots| op.active = 0, "light load");
    is_caught(case, |op: &mut ReserveSlots| op.occupancy = 0, "occupancy");
    is_caught("come_to_an_end", |op: &mut ReserveSlots| op.max_probes = 1 << 16, "fill is");
}
