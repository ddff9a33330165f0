//! What calls on buffers ask of a driver, once their scratch is reserved.

use hashaccel::raw::{self, RawGrouping, RawKeys};
use hashaccel::*;

use crate::trap::{Point, Trap};

/// The device is new, so that it has loaded no kernel. The calls reach none of the points.
pub fn attention_neither_allocates_nor_waits(stream: &Stream, points: &'static [Point]) {
    const SHAPE: [usize; 4] = [1, 2, 70, 8];
    let zeros = |len| Buffer::<f32>::zeros(stream, len).unwrap();
    let [x, mut out, mut dk] = [1120; 3].map(zeros);
    let [sinks, mut dsinks, mut stats] = [2, 2, 280].map(zeros);
    let (x, stats_shape) = (Tensor::new(&x, SHAPE), [1, 2, 70, 2]);
    let plan = Plan::new(stream, Mask::new().causal(), SHAPE, SHAPE).unwrap();
    let attention = Attention::new(x, x, x).plan(&plan).sinks(&sinks);

    attention.reserve_scratch(stream).unwrap();
    let outputs = Outputs::new(TensorMut::new(&mut out, SHAPE))
        .stats(TensorMut::new(&mut stats, stats_shape));
    let forward = || attention.forward_into(stream, outputs);
    assert_eq!(Trap::always(points).around(forward), (Ok(()), 0));

    let gradients = Gradients::new().dk(TensorMut::new(&mut dk, SHAPE)).dsinks(&mut dsinks);
    attention.reserve_backward_scratch(stream, x, &gradients).unwrap();
    let attended = AttendedView::new(Tensor::new(&out, SHAPE), Tensor::new(&stats, stats_shape));
    let backward = || attention.backward_into(stream, attended, x, gradients);
    assert_eq!(Trap::always(points).around(backward), (Ok(()), 0));
    stream.wait().unwrap();
}

/// The device is new here too.
pub fn partitions_and_slots_allocate_nothing(stream: &Stream) {
    const POINTS: &[Point] = &[Point::Memory, Point::Kernel];
    let zeros = |len| Buffer::<u32>::zeros(stream, len).unwrap();
    let [words, mut members, mut offsets, mut fill] = [600, 600, 6, 16].map(zeros);

    stream.reserve_scratch(Work::partition(600, 8, 5).columns()).unwrap();
    let columns = Columns::new(&words).and(&words);
    let keys: RawKeys<'_> = Keys::into_keys(&columns);
    let options = RawGrouping {
        mask: None,
        row_type: DType::I32,
        ids: None,
        members: Some(Sink::into_raw(&mut members)),
        offsets: Some(Sink::into_raw(&mut offsets)),
        shards: Some(5),
        count_rows: false,
    };
    // SAFETY: the outputs came from `Sink`s.
    let partition = || unsafe { raw::group(stream, keys, options, |_| Ok(None)) };
    assert_eq!(Trap::always(POINTS).around(partition), (Ok((5, 600)), 0));

    stream.reserve_scratch(Work::slots(600, 16, 4)).unwrap();
    let slots = || {
        reserve_slots_with(stream, Buckets::new(4, &mut fill), &words, &words, Reservation::new())
    };
    assert_eq!(Trap::always(POINTS).around(slots), (Ok(()), 0));
    assert_eq!(fill.to_vec().unwrap()[..2], [4, 0]);
}
