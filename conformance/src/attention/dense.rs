//! Plain arrays of four axes, and the ways to lay one out in memory.

use fastrand::Rng;
use hashaccel::{bf16, f16};
use hashaccel_core::DType;

/// The elements of a tensor, last axis fastest. Each is exactly a value of `dtype`.
#[derive(Clone, Debug)]
pub struct Dense {
    /// The sizes of its axes.
    pub shape: [usize; 4],
    /// The type in which a device gets it.
    pub dtype: DType,
    /// Its elements. An integer is held as its own number, and must fit exactly.
    pub values: Vec<f64>,
}

impl Dense {
    /// The array of `value` at each index, rounded to `dtype`.
    pub fn new(shape: [usize; 4], dtype: DType, mut value: impl FnMut([usize; 4]) -> f64) -> Self {
        let round = |index| decode(dtype, &encode(dtype, value(index)));
        Self { shape, dtype, values: indices(shape).map(round).collect() }
    }

    /// An array with these values.
    pub fn of(shape: [usize; 4], dtype: DType, values: &[f64]) -> Self {
        let mut values = values.iter().copied().cycle();
        Self::new(shape, dtype, |_| values.next().unwrap_or(0.0))
    }

    /// Normally distributed values with this deviation.
    pub fn normal(shape: [usize; 4], dtype: DType, deviation: f64, random: &mut Rng) -> Self {
        Self::new(shape, dtype, |_| {
            let radius = (-2.0 * (1.0 - random.f32()).ln()).sqrt();
            deviation * (radius * (std::f32::consts::TAU * random.f32()).cos()) as f64
        })
    }

    /// Zeros, which need no rounding.
    pub fn zeros(shape: [usize; 4], dtype: DType) -> Self {
        Self { shape, dtype, values: vec![0.0; shape.iter().product()] }
    }

    /// The place of an element. Any index on an axis of size 1 is 0.
    pub fn position(&self, index: [usize; 4]) -> usize {
        let axes = index.into_iter().zip(self.shape);
        axes.fold(0, |at, (index, size)| at * size + if size == 1 { 0 } else { index })
    }

    /// The element at `index`, with broadcasting.
    pub fn at(&self, index: [usize; 4]) -> f64 {
        self.values[self.position(index)]
    }

    /// The last axis at `index`, with broadcasting.
    pub fn row(&self, [entry, head, position]: [usize; 3]) -> &[f64] {
        &self.values[self.position([entry, head, position, 0])..][..self.shape[3]]
    }

    /// The same, to be changed.
    pub fn row_mut(&mut self, [entry, head, position]: [usize; 3]) -> &mut [f64] {
        let start = self.position([entry, head, position, 0]);
        &mut self.values[start..][..self.shape[3]]
    }

    /// Its bytes in a layout, with `filler` in the gaps.
    pub fn bytes(&self, layout: &Layout, filler: u8) -> Vec<u8> {
        let size = self.dtype.bytes();
        let mut bytes = vec![filler; layout.elements * size];
        for (index, &value) in indices(self.shape).zip(&self.values) {
            bytes[layout.at(index) * size..][..size]
                .copy_from_slice(&encode(self.dtype, value)[..size]);
        }
        bytes
    }
}

/// Every index of a shape, last axis fastest.
pub fn indices(shape: [usize; 4]) -> impl Iterator<Item = [usize; 4]> {
    rows(shape).flat_map(move |[entry, head, row]| {
        (0..shape[3]).map(move |column| [entry, head, row, column])
    })
}

/// The index of every row of a shape.
pub fn rows([batch, heads, rows, _]: [usize; 4]) -> impl Iterator<Item = [usize; 3]> {
    (0..batch * heads * rows).map(move |row| [row / rows / heads, row / rows % heads, row % rows])
}

fn encode(dtype: DType, value: f64) -> [u8; 8] {
    u64::to_le_bytes(match dtype {
        DType::F32 => (value as f32).to_bits().into(),
        DType::F16 => f16::from_f32(value as f32).to_bits().into(),
        DType::BF16 => bf16::from_f32(value as f32).to_bits().into(),
        _ => value as i64 as u64,
    })
}

/// The value at the start of `bytes`.
pub fn decode(dtype: DType, bytes: &[u8]) -> f64 {
    let word = crate::guarded::word(&bytes[..dtype.bytes()]);
    match dtype {
        DType::F32 => f32::from_bits(word as u32).into(),
        DType::F16 => f16::from_bits(word as u16).into(),
        DType::BF16 => bf16::from_bits(word as u16).into(),
        DType::I32 => (word as i32).into(),
        _ => word as i64 as f64,
    }
}

/// How a call's tensors lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrangement {
    /// Last axis fastest, with no gaps.
    Packed,
    /// Each in its own way, drawn from this seed: transposed, sliced, reversed, and barely aligned.
    Scattered(u64),
    /// Likewise, but the rows of Q, K and V stay whole, and a multiple of 8 elements apart.
    Aligned(u64),
    /// Packed, but for one tensor, whose steps along one axis are spread over `reach` bytes.
    #[expect(missing_docs, reason = "the variant's text covers them")]
    Far { tensor: &'static str, axis: usize, reach: usize },
}

/// The strides of one tensor.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub strides: [i64; 4],
    pub start: usize,
    /// The length of its array.
    pub elements: usize,
}

impl Layout {
    pub fn packed(shape: [usize; 4]) -> Self {
        Self::new(shape, [0, 1, 2, 3], [0; 4], [false; 4])
    }

    /// Packed, with `axis` slowest.
    pub fn led_by(shape: [usize; 4], axis: usize) -> Self {
        let mut order = [0, 1, 2, 3];
        order[..=axis].rotate_right(1);
        Self::new(shape, order, [0; 4], [false; 4])
    }

    /// Mostly the layouts that models have, and sometimes any at all.
    pub fn random(shape: [usize; 4], random: &mut Rng) -> Self {
        let mut order = if random.bool() { [0, 1, 2, 3] } else { [0, 2, 1, 3] };
        let wild = random.u8(..3) == 0;
        if wild {
            random.shuffle(&mut order);
        }
        let mut gaps = [0; 4].map(|_| if random.u8(..3) == 0 { random.usize(1..9) } else { 0 });
        gaps[3] = (wild && random.bool()) as usize;
        Self::new(shape, order, gaps, [0; 4].map(|_| wild && random.u8(..3) == 0))
    }

    /// Whole rows in any order, with gaps of multiples of 8.
    pub fn random_rows(shape: [usize; 4], random: &mut Rng) -> Self {
        let mut order = [0, 1, 2, 3];
        random.shuffle(&mut order[..3]);
        let gaps = [0, 1, 2, 3].map(|axis| if axis < 3 { 8 * random.usize(..2) } else { 0 });
        Self::new(shape, order, gaps, [0, 1, 2, 3].map(|axis| axis < 3 && random.u8(..16) == 0))
    }

    /// `order` lists the axes from slowest to fastest, and `gaps` the elements after each step.
    fn new(shape: [usize; 4], order: [usize; 4], gaps: [usize; 4], reversed: [bool; 4]) -> Self {
        let mut layout = Self { strides: [0; 4], start: 0, elements: 1 };
        for (axis, gap) in order.into_iter().zip(gaps).rev() {
            let stride = layout.elements + gap;
            layout.strides[axis] = if reversed[axis] { -(stride as i64) } else { stride as i64 };
            layout.start += reversed[axis] as usize * stride * shape[axis].saturating_sub(1);
            layout.elements = stride * shape[axis];
        }
        layout
    }

    pub fn at(&self, index: [usize; 4]) -> usize {
        (0..4).fold(self.start as i64, |at, axis| at + index[axis] as i64 * self.strides[axis])
            as usize
    }
}
