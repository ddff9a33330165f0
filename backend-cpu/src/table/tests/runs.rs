use super::*;

#[test]
fn runs_of_equal_keys_are_answered_as_single_rows_are() {
    for (&shape, threads) in SHAPES[..10].iter().zip([1, 3].into_iter().cycle()) {
        let cpu = best(threads);
        let mut pair = Pair::new(&cpu, create(shape, 300_000));
        let distinct = pair.keys(6000, 1 << 30);
        pair.insert(&distinct[..4000]).unwrap();
        // Runs of one to seven, one longer than is taken at once, and then none.
        let run =
            |at: usize| vec![distinct[at * 7 % 6000]; if at == 3000 { 9000 } else { 1 + at % 7 }];
        let keys: Vec<u64> = (0..6000).flat_map(run).chain(distinct.iter().copied()).collect();
        for rows in [keys.len(), keys.len() - 1, 20_000, 4097, 65] {
            pair.find(&keys[..rows]);
        }
    }
}
