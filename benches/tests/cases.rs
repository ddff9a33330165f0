//! The cases meant for a GPU, small, and on the CPU: each runs and gives the right answer.

use hashaccel::{Device, DeviceKind};
use hashaccel_benches::Case;

#[test]
fn every_gpu_case_passes_its_own_check_only_once_it_has_run() {
    let device = Device::open("cpu").unwrap();
    for case in Case::all(DeviceKind::Gpu) {
        let case = case.scaled(if matches!(case, Case::Attention(_)) { 0.005 } else { 0.0002 });
        let mut job = case.prepare(&device).unwrap();
        // Planning's check runs the plan itself.
        assert!(case.name().contains("planning") || job.check().is_err(), "{}", case.name());
        job.run().unwrap();
        assert_eq!(job.check(), Ok(()), "{}", case.name());
    }
}
