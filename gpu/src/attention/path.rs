//! Which kernels a call of attention runs on, and why.

use hashaccel_core::op::{Attend, ChoosePath};
use hashaccel_core::plan::Layout;
use hashaccel_core::{DType, Result, Tensor, Text, error};
use hashaccel_shaders::attention::{BACKWARD, Call, DECODE, FORWARD, LANES};
use hashaccel_shaders::{Variant, matrices};

use super::job::thread_quads;
use super::{Matrices, OwnForward, heads_in_a_tile};
use crate::Launcher;
use crate::device::Device;

/// What the setting `attention` asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wish {
    Portable,
    /// The first of the device's other paths that takes a call.
    Tensor,
    Named(&'static str),
}

impl Wish {
    /// The default is `portable`, since no other path has run on a GPU yet.
    pub fn of(launcher: &dyn Launcher, value: Option<&str>) -> Result<Self> {
        match value {
            None | Some("portable") => Ok(Self::Portable),
            Some("tensor") => Ok(Self::Tensor),
            Some(value) => other_paths(launcher)
                .find(|&name| name == value)
                .map(Self::Named)
                .ok_or_else(|| {
                    let names: Vec<_> =
                        ["portable", "tensor"].into_iter().chain(other_paths(launcher)).collect();
                    error!(
                        Unsupported,
                        "attention is `{value}`; this device has: {}",
                        names.join(", ")
                    )
                }),
        }
    }

    fn allows(self, name: &'static str) -> bool {
        self == Self::Tensor || self == Self::Named(name)
    }
}

/// The kernels that a call may run on.
#[derive(Clone, Copy)]
pub enum Path<'a> {
    Decode,
    Own(&'a dyn OwnForward),
    Matrices(Matrices),
    Portable,
}

/// A device's paths but the portable one, the best first.
fn faster_paths(launcher: &dyn Launcher) -> impl Iterator<Item = Path<'_>> {
    let (own, matrices) = (launcher.own_forward(), launcher.matrices());
    [Some(Path::Decode), own.map(Path::Own), matrices.map(Path::Matrices)].into_iter().flatten()
}

/// Their names.
pub fn other_paths(launcher: &dyn Launcher) -> impl Iterator<Item = &'static str> {
    faster_paths(launcher).map(Path::name)
}

impl Path<'_> {
    pub fn name(self) -> &'static str {
        match self {
            Self::Decode => "decode",
            Self::Own(own) => own.name(),
            Self::Matrices(Matrices::Mma) => "mma",
            Self::Matrices(Matrices::Cooperative { .. }) => "cooperative",
            Self::Portable => "portable",
        }
    }

    /// Why it does not take a call, which is of backward if `dout` is present.
    fn refusal(self, plan: &Layout, op: &Attend, dout: Tensor) -> Option<&'static str> {
        let operands = [(op.q, op.head_size), (op.k, op.head_size), (op.v, op.value_size)];
        Some(match self {
            Self::Portable => return None,
            _ if op.q.dtype == DType::F32 => "q, k and v are f32, and not f16 or bf16",
            Self::Decode | Self::Own(_) if dout.is_present() => "it has no backward",
            Self::Decode if op.queries * heads_in_a_tile(plan, op) > LANES.into() => {
                "over 8 rows of q share their keys"
            }
            Self::Own(_) if operands.iter().any(|(_, size)| size % 8 != 0) => {
                "a head size is not a multiple of 8"
            }
            Self::Own(_)
                if operands.iter().any(|&(all, size)| !is_aligned(all, size as u32, 8)) =>
            {
                "the rows of q, k or v have gaps, or are not aligned to 16 bytes"
            }
            Self::Own(own) => return own.refusal(plan, op),
            Self::Matrices(Matrices::Cooperative { f16: None, .. }) if op.q.dtype == DType::F16 => {
                "the device has no f16 matrices"
            }
            Self::Matrices(Matrices::Cooperative { bf16: None, .. })
                if op.q.dtype == DType::BF16 =>
            {
                "the device has no bf16 matrices"
            }
            Self::Matrices(_) if dout.dtype == DType::F32 => {
                "dout is f32, and not of the type of q"
            }
            Self::Decode | Self::Matrices(_) => return None,
        })
    }

    /// The kernel of a sweep of a call that it did not refuse.
    pub fn variant(self, call: &Call) -> Variant {
        let (pass, dtype) = (usize::from(call.dout.is_present()), call.q.dtype);
        let quads = thread_quads(call.sweep.quads);
        match self {
            Self::Decode => DECODE.variant(&[dtype.0, call.sweep.rows]),
            Self::Matrices(Matrices::Mma) => matrices::MMA[pass].variant(&[dtype.0, quads]),
            Self::Matrices(Matrices::Cooperative { subgroup, f16, bf16 }) => {
                let (kernels, shape) = match dtype {
                    DType::F16 => (matrices::COOPERATIVE_F16, f16),
                    _ => (matrices::COOPERATIVE_BF16, bf16),
                };
                let shape = shape.expect("a type with no shape is refused");
                kernels[pass].variant(&[dtype.0, quads, shape, subgroup])
            }
            Self::Own(_) | Self::Portable => {
                [&FORWARD, &BACKWARD][pass].variant(&[aligned_type(call), quads])
            }
        }
    }
}

/// The best path that the device's setting allows and that takes a call. `refused` is told of each
/// better one, and why it does not.
pub fn choose<'a>(
    device: &'a Device,
    plan: &Layout,
    op: &Attend,
    dout: Tensor,
    mut refused: impl FnMut(&str, &str),
) -> Path<'a> {
    let mut allowed =
        faster_paths(&*device.launcher).filter(|path| device.attention.allows(path.name()));
    let takes = |path: &Path<'_>| {
        path.refusal(plan, op, dout).inspect(|why| refused(path.name(), why)).is_none()
    };
    allowed.find(takes).unwrap_or(Path::Portable)
}

/// Fills in the answer to `op`.
pub fn explain(device: &Device, plan: &Layout, forward: &Attend, op: &mut ChoosePath) {
    let mut refusals = Vec::new();
    let refused = |name: &str, why: &str| refusals.push(format!("not {name}: {why}"));
    let path = choose(device, plan, forward, op.dout, refused);
    if device.attention == Wish::Tensor && device.launcher.matrices().is_none() {
        refusals.push("the device offers no tensor cores".into());
    }
    let reason = match (path, device.attention) {
        (_, Wish::Portable) => "other paths are off without the setting attention=tensor".into(),
        (Path::Decode, Wish::Tensor) => "few rows of q share their keys".into(),
        _ if refusals.is_empty() => format!("the setting attention={} asks for it", path.name()),
        _ => refusals.join("; "),
    };
    (op.name, op.reason) = (Text::new(path.name()), Text::new(&reason));
}

/// The portable kernels' constant `ALIGNED`.
fn aligned_type(call: &Call) -> u32 {
    let &Call { q, k, v, dout, head_size, value_size, .. } = call;
    let operands = [(q, head_size), (k, head_size), (v, value_size), (dout, value_size)];
    let mut present = operands.into_iter().filter(|(tensor, _)| tensor.is_present());
    let all = present.all(|(tensor, size)| tensor.dtype == q.dtype && is_aligned(tensor, size, 4));
    if all { q.dtype.0 } else { 0 }
}

/// Whether every `group` of a row's features are adjacent, and aligned as a whole.
fn is_aligned(tensor: Tensor, features: u32, group: u32) -> bool {
    let [outer @ .., inner] = tensor.strides;
    inner == 1
        && features.is_multiple_of(group)
        && outer.iter().all(|stride| stride % i64::from(group) == 0)
        && tensor.address.is_multiple_of(u64::from(group) * tensor.dtype.bytes() as u64)
}
