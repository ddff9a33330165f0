//! The CPU's threads and instruction sets change no bit of a float sum.

use hashaccel::*;

use crate::common;

#[test]
fn float_sums_have_the_same_bits_with_any_threads_and_scratch() -> Result<()> {
    const ROWS: usize = 300_000;
    let (plugins, mut random) = (common::plugins(), fastrand::Rng::with_seed(1));
    let mut names = plugins.open("cpu")?.variants();
    names.extend([2, 7].map(|threads| format!("cpu/threads={threads}")));
    let values =
        Vec::from_iter((0..ROWS).map(|_| (random.f32() - 0.5) * 2f32.powi(random.i32(0..20))));
    for groups in [5, 3000, 100_000] {
        let keys = Vec::from_iter((0..ROWS).map(|_| random.u32(..groups) * random.u32(..3).min(1)));
        let sums = |name: &str, reserved_rows: u64| -> Result<Vec<u32>> {
            let mut map = Map::<u32, f32>::new(&plugins.open(name)?)?;
            map.reserve_scratch(reserved_rows)?;
            map.insert_with(&keys, &values, Insert::new().on_duplicate(OnDuplicate::Sum))?;
            Ok(map.find(&Vec::from_iter(0..groups))?.0.into_iter().map(f32::to_bits).collect())
        };
        let want = sums("cpu", 0)?;
        for (name, rows) in names.iter().zip([0, 1000, 1 << 20].into_iter().cycle()) {
            assert!(sums(name, rows)? == want, "{name} differs, with {groups} groups");
        }
    }
    Ok(())
}
