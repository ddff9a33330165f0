//! The guarded arrays of one call, in a place and at alignments drawn at random.

use fastrand::Rng;
use hashaccel::raw::{RawArray, RawColumn};
use hashaccel::{DType, ErrorKind, RowMask, Stream};

use crate::guarded::{Guarded, Place};
use crate::{Outcome, require, same_rows};

/// Makes the arrays of one call.
pub struct Arrays {
    stream: Stream,
    place: Place,
    /// The bytes of an id or row number.
    pub id_bytes: usize,
    /// Whether to leave out a random few of the outputs.
    some_outputs: bool,
    pub random: Rng,
}

impl Arrays {
    pub fn new(on: &impl AsRef<Stream>, random: &mut Rng, some_outputs: bool) -> Self {
        let mut random = random.fork();
        let (place, id_bytes) = (Place::random(&mut random), 4 << random.usize(..2));
        Self { stream: on.as_ref().clone(), place, id_bytes, some_outputs, random }
    }

    pub fn id_type(&self) -> DType {
        if self.id_bytes == 4 { DType::I32 } else { DType::I64 }
    }

    /// Keys or values of `width` bytes each.
    pub fn data(&mut self, bytes: &[u8], width: usize) -> Outcome<Guarded> {
        let shift = self.shift(self.data_alignment(width));
        Guarded::input(&self.stream, self.place, bytes, shift)
    }

    pub fn words(&mut self, words: &[u32]) -> Outcome<Guarded> {
        let shift = self.shift(4);
        Guarded::input(&self.stream, self.place, bytemuck::cast_slice(words), shift)
    }

    /// An output of flags or numbers that the case cannot do without.
    pub fn needed(&mut self, rows: usize, width: usize) -> Outcome<Guarded> {
        let shift = self.shift(width);
        Guarded::output(&self.stream, self.place, rows * width, shift)
    }

    /// An output of flags or numbers.
    pub fn output(&mut self, rows: usize, width: usize) -> Outcome<Option<Guarded>> {
        self.wants().then(|| self.needed(rows, width)).transpose()
    }

    /// An output of keys or values, unless they have no bytes.
    pub fn data_output(&mut self, rows: usize, width: usize) -> Outcome<Option<Guarded>> {
        let (shift, wanted) = (self.shift(self.data_alignment(width)), self.wants() && width > 0);
        wanted.then(|| Guarded::output(&self.stream, self.place, rows * width, shift)).transpose()
    }

    /// The mask as bytes of any value, or as a bitmap from any bit.
    pub fn mask(&mut self, mask: Option<&[bool]>) -> Outcome<Mask> {
        let Some(mask) = mask else { return Ok(Mask(None)) };
        let first_bit = self.random.bool().then(|| self.random.usize(..20));
        let bytes: Vec<u8> = match first_bit {
            None => mask.iter().map(|&keep| (keep as u8) << self.random.u8(..8)).collect(),
            Some(first) => {
                let mut bits = vec![0xff; (first + mask.len()).div_ceil(8)];
                let dropped = (0..mask.len()).filter(|&row| !mask[row]).map(|row| first + row);
                dropped.for_each(|bit| bits[bit / 8] &= !(1 << (bit % 8)));
                bits
            }
        };
        Ok(Mask(Some((self.data(&bytes, 1)?, first_bit.map(|bit| bit as u64)))))
    }

    /// Packed keys of `width` bytes, as columns of these bytes. Any bytes left over are the bits for
    /// nulls, which become each column's validity, with noise under each null.
    pub fn keys(&mut self, packed: &[u8], width: usize, columns: &[usize]) -> Outcome<Keys> {
        let (fields, mut start, mut arrays) = (columns.iter().sum::<usize>(), 0, Vec::new());
        for (column, &bytes) in columns.iter().enumerate() {
            let is_valid = |key: &[u8]| key[fields + column / 8] >> (column % 8) & 1 == 0;
            let valid: Vec<bool> = match fields < width {
                true => packed.chunks(width).map(is_valid).collect(),
                false => Vec::new(),
            };
            let mut data = Vec::with_capacity(packed.len() / width * bytes);
            packed.chunks(width).for_each(|key| data.extend_from_slice(&key[start..][..bytes]));
            let nulls = data.chunks_mut(bytes).zip(&valid).filter(|row| !row.1);
            nulls.for_each(|(field, _)| self.random.fill(field));
            let has_validity = valid.contains(&false) || fields < width && self.random.bool();
            let validity = self.mask(has_validity.then_some(&valid))?;
            arrays.push((self.data(&data, bytes)?, bytes as u64, validity));
            start += bytes;
        }
        Ok(Keys(arrays))
    }

    /// Whether a call raised this fault: at once on host arrays, and else at the next wait.
    pub fn raised(&self, mut result: hashaccel::Result<()>, fault: ErrorKind) -> Outcome<bool> {
        if self.place == Place::Device {
            result?;
            result = self.stream.wait();
        }
        match result {
            Err(error) if error.kind() == fault => Ok(true),
            result => Ok(result.map(|()| false)?),
        }
    }

    fn wants(&mut self) -> bool {
        !self.some_outputs || self.random.bool()
    }

    fn data_alignment(&self, width: usize) -> usize {
        match (self.place, width) {
            (Place::Device, 8) => 8,
            (Place::Device, _) if width.is_multiple_of(4) => 4,
            _ => 1,
        }
    }

    fn shift(&mut self, alignment: usize) -> usize {
        alignment * self.random.usize(..8)
    }
}

/// A row mask, or none.
pub struct Mask(Option<(Guarded, Option<u64>)>);

impl Mask {
    pub fn raw(&self) -> Option<RowMask<'_>> {
        self.0.as_ref().map(|(array, first_bit)| RowMask::from_raw(array.raw(), *first_bit))
    }
}

/// Each column of a batch's keys, with its width and validity.
pub struct Keys(Vec<(Guarded, u64, Mask)>);

impl Keys {
    pub fn raw(&self) -> Vec<RawColumn<'_>> {
        let columns = self.0.iter();
        let column = |array, width, validity| RawColumn { array, width, validity };
        columns.map(|(array, width, valid)| column(array.raw(), *width, valid.raw())).collect()
    }

    pub fn check_unchanged(&self) -> Outcome {
        self.0.iter().try_for_each(|column| column.0.check_unchanged("keys"))
    }
}

pub fn raw(array: &Option<Guarded>) -> Option<RawArray<'_>> {
    array.as_ref().map(Guarded::raw)
}

pub fn flags(name: &str, array: &Guarded) -> Outcome<Vec<bool>> {
    let bytes = array.read(name)?;
    let stray = bytes.iter().position(|&byte| byte > 1);
    require!(stray.is_none(), "{name} is neither 0 nor 1 in row {}", stray.unwrap_or(0));
    Ok(bytes.into_iter().map(|byte| byte == 1).collect())
}

/// Checks an output of flags, if it was asked for.
pub fn same_flags(name: &str, array: &Option<Guarded>, want: &[bool]) -> Outcome {
    array.iter().try_for_each(|array| same_rows(name, &flags(name, array)?, want))
}

/// The same for signed numbers of `width` bytes.
pub fn same_numbers(name: &str, array: &Option<Guarded>, width: usize, want: &[i64]) -> Outcome {
    let signed = |word: u64| if width == 4 { word as i32 as i64 } else { word as i64 };
    array.iter().try_for_each(|array| {
        same_rows(
            name,
            &Vec::from_iter(array.read_words(name, width)?.into_iter().map(signed)),
            want,
        )
    })
}

/// The same for rows of `width` bytes.
pub fn same_data(name: &str, array: &Option<Guarded>, width: usize, want: &[u8]) -> Outcome {
    array.iter().try_for_each(|array| match array.read(name)? {
        got if got == want => Ok(()),
        got => {
            same_rows(name, &Vec::from_iter(got.chunks(width)), &Vec::from_iter(want.chunks(width)))
        }
    })
}
