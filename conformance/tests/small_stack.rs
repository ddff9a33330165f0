//! The CPU backend keeps within the stack that its documentation asks for.

mod common;

use hashaccel::{Attention, Index, Mask, Tensor};

#[test]
fn growth_lookups_and_attention_fit_in_128_kib_of_stack() {
    let device = common::plugins().open("cpu/threads=1").unwrap();
    let work = move || {
        let keys: Vec<u64> = (0..700_000).collect();
        let mut index = Index::<u64>::new(&device).unwrap();
        assert_eq!(index.insert(&keys).unwrap().0, index.find(&keys).unwrap());

        let ones = vec![1f32; 300 * 256];
        let tensor = Tensor::new(&ones, [300, 256]);
        let out =
            Attention::new(tensor, tensor, tensor).mask(Mask::new().causal()).forward(&device);
        assert!(out.unwrap().iter().all(|value| (value - 1.0).abs() < 1e-5));
    };
    std::thread::Builder::new().stack_size(128 << 10).spawn(work).unwrap().join().unwrap();
}
