//! Which kernels a call of attention runs on, and why.

use hashaccel_core::op::Attend;
use hashaccel_core::plan::Layout;
use hashaccel_core::{DType, Result, Tensor, error};
use hashaccel_shaders::attention::{BACKWARD, Call, FORWARD};
use hashaccel_shaders::{Variant, matrices};

use super::{Matrices, OwnForward};
use crate::Launcher;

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
            Some(value) => other_paths(launcher).find(|&name| name == value).map(Self::Named).ok_or_else(|| {
                let names: Vec<_> = ["portable", "tensor"].into_iter().chain(other_paths(launcher)).collect();
                error!(Unsupported, "attention is `{value}`; this device has: {}", names.join(", "))
            }),
        }
    }

    fn allows(self, name: &'static str) -> bool {
        self == Self::Tensor || self == Self::Named(name)
    }
}

/// The names of a device's paths but the portable one, the best first.
pub fn other_paths(launcher: &dyn Launcher) -> impl Iterator<Item = &'static str> {
    let own = launcher.own_forward().map(OwnForward::name);
    own.into_iter().chain(launcher.matrices().map(Matrices::name))
}

/// The path of one call.
pub struct Choice<'a> {
    pub own: Option<&'a dyn OwnForward>,
    /// With neither, it is the portable one.
    pub matrices: Option<Matrices>,
    /// Each better path that was allowed, and why it does not take the call.
    refusals: [Option<(&'static str, &'static str)>; 2],
}

impl<'a> Choice<'a> {
    /// For backward if `dout` is present.
    pub fn new(
        launcher: &'a dyn Launcher,
        wish: Wish,
        plan: &Layout,
        op: &Attend,
        dout: Tensor,
    ) -> Self {
        let mut choice = Self { own: None, matrices: None, refusals: [None; 2] };
        if let Some(own) = launcher.own_forward().filter(|own| wish.allows(own.name())) {
            match own_refusal(op, dout).or_else(|| own.refusal(plan, op)) {
                None => return Self { own: Some(own), ..choice },
                Some(why) => choice.refusals[0] = Some((own.name(), why)),
            }
        }
        if let Some(units) = launcher.matrices().filter(|units| wish.allows(units.name())) {
            match units.refusal(op.q.dtype, dout) {
                None => choice.matrices = Some(units),
                Some(why) => choice.refusals[1] = Some((units.name(), why)),
            }
        }
        choice
    }

    pub fn name(&self) -> &'static str {
        self.own.map(OwnForward::name).or(self.matrices.map(Matrices::name)).unwrap_or("portable")
    }

    pub fn reason(&self, launcher: &dyn Launcher, wish: Wish) -> String {
        let refusals = self.refusals.iter().flatten();
        let refusals: Vec<_> = refusals.map(|(name, why)| format!("not {name}: {why}")).collect();
        match wish {
            _ if !refusals.is_empty() => refusals.join("; "),
            _ if other_paths(launcher).next().is_none() => "the device has no other path".into(),
            Wish::Portable => "tensor cores are off without the setting attention=tensor".into(),
            Wish::Tensor => "it is the best that the setting attention=tensor allows".into(),
            Wish::Named(name) => format!("the setting attention={name} asks for it"),
        }
    }
}

impl Matrices {
    fn name(self) -> &'static str {
        if self == Self::Mma { "mma" } else { "cooperative" }
    }

    fn refusal(self, dtype: DType, dout: Tensor) -> Option<&'static str> {
        match (self, dtype) {
            (_, DType::F32) => Some(ONLY_16_BITS),
            (Self::Cooperative { f16: None, .. }, DType::F16) => {
                Some("the device has no f16 matrices")
            }
            (Self::Cooperative { bf16: None, .. }, DType::BF16) => {
                Some("the device has no bf16 matrices")
            }
            _ => (dout.dtype == DType::F32).then_some("dout is f32, and not of the type of q"),
        }
    }
}

const ONLY_16_BITS: &str = "q, k and v are f32, and not f16 or bf16";

/// What no [`OwnForward`] takes.
fn own_refusal(op: &Attend, dout: Tensor) -> Option<&'static str> {
    let operands = [(op.q, op.head_size), (op.k, op.head_size), (op.v, op.value_size)];
    if dout.is_present() {
        Some("it has no backward")
    } else if op.q.dtype == DType::F32 {
        Some(ONLY_16_BITS)
    } else if operands.iter().any(|(_, size)| size % 8 != 0) {
        Some("a head size is not a multiple of 8")
    } else if operands.iter().any(|&(tensor, size)| !is_aligned(tensor, size as u32, 8)) {
        Some("the rows of q, k or v have gaps, or are not aligned to 16 bytes")
    } else {
        None
    }
}

/// The kernel of a call's sweeps, in which a thread sums this many quads.
pub fn sweep_variant(matrices: Option<Matrices>, call: &Call, quads: u32) -> Variant {
    let (pass, dtype) = (usize::from(call.dout.is_present()), call.q.dtype);
    match matrices {
        None => [&FORWARD, &BACKWARD][pass].variant(&[aligned_type(call), quads]),
        Some(Matrices::Mma) => matrices::MMA[pass].variant(&[dtype.0, quads]),
        Some(Matrices::Cooperative { subgroup, f16, bf16 }) => {
            let (kernels, shape) = match dtype {
                DType::F16 => (matrices::COOPERATIVE_F16, f16),
                _ => (matrices::COOPERATIVE_BF16, bf16),
            };
            let shape = shape.expect("a type with no shape is refused");
            kernels[pass].variant(&[dtype.0, quads, shape, subgroup])
        }
    }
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
