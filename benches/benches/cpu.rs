//! The CPU cases and their peers under criterion, for its statistics and its history.

mod peers;

use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use hashaccel::DeviceKind;
use hashaccel_benches::Case;
use peers::Contender;

fn cpu(criterion: &mut Criterion) {
    for case in Case::all(DeviceKind::Cpu) {
        let mut group = criterion.benchmark_group(case.name());
        group
            .sampling_mode(SamplingMode::Flat)
            .sample_size(10)
            .warm_up_time(Duration::from_secs(1));
        if let Case::Table(case) = case {
            group.throughput(Throughput::Elements(case.rows as u64));
        }
        for contender in Contender::all(&case) {
            let name = contender.name(&case);
            if let Err(reason) = contender.is_installed(&case) {
                eprintln!("{}/{name}: skipped: {reason}", case.name());
                continue;
            }
            // Made only if the filter lets this benchmark run.
            let mut job = None;
            group.bench_function(name, |bencher| {
                let job = job
                    .get_or_insert_with(|| contender.prepare(&case).expect("the inputs are made"));
                bencher
                    .iter_custom(|runs| (0..runs).map(|_| job.run().expect("the job runs")).sum());
            });
            job.iter_mut().for_each(|job| job.check().expect("the answer is right"));
        }
    }
}

criterion_group!(benches, cpu);
criterion_main!(benches);
