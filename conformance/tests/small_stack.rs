//! The CPU backend keeps within the stack that its documentation asks for.

mod common;

use hashaccel::{Attention, Index, Insert, JoinKind, Map, Mask, OnDuplicate, Tensor, join};

#[test]
fn tables_and_attention_fit_in_128_kib_of_stack() {
    let device = common::plugins().open("cpu/threads=1").unwrap();
    let work = move || {
        let keys: Vec<u64> = (0..700_000).collect();
        let mut index = Index::<u64>::new(&device).unwrap();
        assert_eq!(index.insert(&keys).unwrap().0, index.find(&keys).unwrap());
        index.erase(&keys[..300_000]).unwrap();
        assert_eq!(index.keys().unwrap().0.len(), keys.len());

        let wide = Vec::from_iter(keys[..100_000].iter().map(|&key| [key; 3]));
        let mut sums = Map::<[u64; 3], u64>::new(&device).unwrap();
        let sum = Insert::new().on_duplicate(OnDuplicate::Sum);
        sums.insert_with(&wide, &keys[..100_000], sum).unwrap();
        sums.erase(&wide[..50_000]).unwrap();
        assert_eq!(sums.items().unwrap().1.len(), 50_000);
        let twice = [&keys[..50_000]; 2].concat();
        assert_eq!(join(&device, &twice, &twice, JoinKind::Inner).unwrap().0.len(), 200_000);

        let ones = vec![1f32; 300 * 256];
        let tensor = Tensor::new(&ones, [300, 256]);
        let mask = Mask::new().causal().top_k_by(40, Tensor::new(&ones[..300], [1, 300]));
        let attention = Attention::new(tensor, tensor, tensor).mask(mask);
        let attended = attention.forward_with_stats(&device).unwrap();
        assert!(attended.out.iter().all(|value| (value - 1.0).abs() < 1e-5));
        attention.backward(&device, &attended, tensor).unwrap();
    };
    std::thread::Builder::new().stack_size(128 << 10).spawn(work).unwrap().join().unwrap();
}
