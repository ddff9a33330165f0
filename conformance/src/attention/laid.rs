//! Tensors in memory, between guards or spread over gigabytes.

use fastrand::Rng;
use hashaccel::raw::{RawArray, RawTensor};
use hashaccel::{Device, Error, ErrorKind};
use hashaccel_core::DType;

use super::dense::{Layout, decode, rows};
use super::stored::Positions;
use super::{Arrangement, Dense};
use crate::guarded::{FILLER, Guarded, POISON, Place};
use crate::storage::Storage;
use crate::{Outcome, Stop, require};

/// Lays out the tensors of one call.
pub struct Layer {
    pub device: Device,
    place: Place,
    arrangement: Arrangement,
    random: Option<Rng>,
}

/// One tensor.
pub struct Laid {
    pub name: &'static str,
    memory: Memory,
    /// Of the bytes that `Memory::read` gives.
    layout: Layout,
    shape: [usize; 4],
    dtype: DType,
    /// The shape that an output has before it is packed, and how that is done.
    output: Option<([usize; 4], Positions)>,
}

enum Memory {
    Guarded(Guarded),
    Far(Far),
}

impl Layer {
    pub fn new(device: &Device, place: Place, arrangement: Arrangement) -> Self {
        let random = match arrangement {
            Arrangement::Scattered(seed) | Arrangement::Aligned(seed) => Some(Rng::with_seed(seed)),
            _ => None,
        };
        Self { device: device.clone(), place, arrangement, random }
    }

    pub fn input(&mut self, name: &'static str, dense: &Dense) -> Outcome<Laid> {
        self.lay(name, dense.shape, dense.dtype, Some(dense), None)
    }

    /// A poisoned output.
    pub fn output(
        &mut self,
        name: &'static str,
        shape: [usize; 4],
        dtype: DType,
        positions: &Positions,
    ) -> Outcome<Laid> {
        self.lay(name, positions.shape(shape), dtype, None, Some((shape, positions.clone())))
    }

    /// An output that starts with these values.
    pub fn updated(&mut self, name: &'static str, dense: &Dense) -> Outcome<Laid> {
        let output = Some((dense.shape, Positions::default()));
        self.lay(name, dense.shape, dense.dtype, Some(dense), output)
    }

    fn lay(
        &mut self,
        name: &'static str,
        shape: [usize; 4],
        dtype: DType,
        values: Option<&Dense>,
        output: Option<([usize; 4], Positions)>,
    ) -> Outcome<Laid> {
        let far = match self.arrangement {
            Arrangement::Far { tensor, axis, reach } if tensor == name => Some((axis, reach)),
            _ => None,
        };
        let is_aligned =
            matches!((self.arrangement, name), (Arrangement::Aligned(_), "q" | "k" | "v"));
        let (layout, shift) = match (&mut self.random, far) {
            (Some(random), _) if is_aligned => (Layout::random_rows(shape, random), 0),
            (Some(random), _) => (Layout::random(shape, random), dtype.bytes() * random.usize(..4)),
            (None, Some((axis, _))) => (Layout::led_by(shape, axis), 0),
            (None, None) => (Layout::packed(shape), 0),
        };
        let filler = if output.is_some() { POISON } else { FILLER };
        let poison = || vec![POISON; layout.elements * dtype.bytes()];
        let bytes = values.map_or_else(poison, |dense| dense.bytes(&layout, filler));
        let (device, place) = (&self.device, self.place);
        let memory = match far {
            Some((axis, reach)) => {
                Memory::Far(Far::new(device, place, &bytes, shape[axis], axis, reach)?)
            }
            None if values.is_none() => {
                Memory::Guarded(Guarded::output(device, place, bytes.len(), shift)?)
            }
            None => Memory::Guarded(Guarded::input(device, place, &bytes, shift)?),
        };
        Ok(Laid { name, memory, layout, shape, dtype, output })
    }
}

impl Laid {
    /// The tensor. A call may write it.
    pub fn raw(&self) -> RawTensor<'_> {
        let Layout { mut strides, start, .. } = self.layout;
        let array = match &self.memory {
            Memory::Guarded(array) => array.raw(),
            Memory::Far(far) => {
                strides[far.axis] = (far.stride / self.dtype.bytes()) as i64;
                far.raw()
            }
        };
        let packed = RawTensor::packed(array, self.dtype, self.shape.map(|size| size as u64));
        RawTensor { strides, start: start as u64, exact: false, ..packed }
    }

    /// The same for `[batch, heads, queries, 1]`, without its last axis.
    pub fn raw_per_row(&self) -> RawTensor<'_> {
        let mut tensor = self.raw();
        tensor.shape.rotate_right(1);
        tensor.strides.rotate_right(1);
        tensor
    }

    pub fn shape(&self) -> [usize; 4] {
        self.shape
    }

    pub fn bytes(&self) -> Outcome<Vec<u8>> {
        match &self.memory {
            Memory::Guarded(array) => array.read(self.name),
            Memory::Far(far) => far.read(),
        }
    }

    /// Fails if it is an input, and was written.
    pub fn check_input(&self) -> Outcome {
        match (&self.memory, &self.output) {
            (Memory::Guarded(array), None) => array.check_unchanged(self.name),
            _ => Ok(()),
        }
    }

    /// An output, unpacked, with zeros past the sequences. It fails if anything else was written.
    pub fn read(&self) -> Outcome<Dense> {
        let (shape, positions) = self.output.as_ref().expect("only outputs are read");
        let (mut bytes, size) = (self.bytes()?, self.dtype.bytes());
        let mut dense = Dense::zeros(*shape, self.dtype);
        for row in rows(*shape) {
            let Some([entry, head, position]) = positions.find(row) else { continue };
            for (feature, value) in dense.row_mut(row).iter_mut().enumerate() {
                let at = self.layout.at([entry, head, position, feature]);
                let element = &mut bytes[at * size..][..size];
                *value = decode(self.dtype, element);
                element.fill(POISON);
            }
        }
        let name = self.name;
        require!(
            bytes.iter().all(|&byte| byte == POISON),
            "{name} was written in a gap, or outside its sequences"
        );
        Ok(dense)
    }
}

/// Equal slabs of bytes, far apart. The memory between them is never touched.
struct Far {
    arena: Storage,
    len: usize,
    axis: usize,
    slabs: usize,
    slab: usize,
    stride: usize,
}

impl Far {
    fn new(
        device: &Device,
        place: Place,
        bytes: &[u8],
        slabs: usize,
        axis: usize,
        reach: usize,
    ) -> Outcome<Self> {
        let slab = bytes.len() / slabs;
        // Odd enough that an offset cut to 32 bits meets no other slab.
        let stride = (reach / (slabs - 1)).next_multiple_of(4096) + 3 * slab.next_multiple_of(4096);
        let len = (stride * (slabs - 1) + slab).next_multiple_of(8);
        let pieces = (0..).step_by(stride).zip(bytes.chunks(slab));
        let arena = Storage::new(device, place, len, pieces).map_err(skip_if_too_large)?;
        Ok(Self { arena, len, axis, slabs, slab, stride })
    }

    fn raw(&self) -> RawArray<'_> {
        self.arena.raw(0..self.len)
    }

    /// The slabs, end to end.
    fn read(&self) -> Outcome<Vec<u8>> {
        let mut bytes = vec![0; self.slabs * self.slab];
        for (at, piece) in (0..).step_by(self.stride).zip(bytes.chunks_mut(self.slab)) {
            self.arena.read(at, piece)?;
        }
        Ok(bytes)
    }
}

/// A device that cannot hold an array skips the case, if it says so clearly.
pub fn skip_if_too_large(error: Error) -> Stop {
    match error.kind() {
        ErrorKind::OutOfMemory | ErrorKind::Unsupported if error.message().contains("bytes") => {
            Stop::Skipped(error.to_string())
        }
        _ => error.into(),
    }
}
