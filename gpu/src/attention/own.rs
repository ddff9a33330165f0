//! What a backend may offer attention beside the portable kernels.

use hashaccel_core::op::Attend;
use hashaccel_core::plan::Layout;
use hashaccel_core::{Address, Handle, Result};
use hashaccel_shaders::Variant;
use hashaccel_shaders::attention::Call;

/// The units on which a device runs the kernels of [`matrices`](hashaccel_shaders::matrices).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matrices {
    /// CUDA's `mma.sync`.
    Mma,
    /// Vulkan's cooperative matrices, with one of the [shapes](hashaccel_shaders::matrices::SHAPES)
    /// for each type that they take.
    Cooperative {
        /// The invocations of a subgroup.
        subgroup: u32,
        /// The shape for `f16`.
        f16: Option<u32>,
        /// That for `bf16`.
        bf16: Option<u32>,
    },
}

/// A forward kernel of a backend's own, which is preferred to [`Matrices`].
///
/// It is only asked about calls in `f16` or `bf16`, whose head and value sizes are multiples of 8, and
/// whose Q, K and V have adjacent features in rows that are aligned to 16 bytes.
pub trait OwnForward {
    /// The path's name, which is also a value of the setting `attention`.
    fn name(&self) -> &'static str;

    /// Why it cannot take this call. The answer does not depend on the outputs, which may be absent.
    fn refusal(&self, plan: &Layout, op: &Attend) -> Option<&'static str>;

    /// The scratch that a call needs.
    fn scratch_bytes(&self, _plan: &Layout, _op: &Attend) -> u64 {
        0
    }

    /// The kernel of a call that it did not refuse.
    fn variant(&self, op: &Attend) -> Variant;

    /// Queues all of a call that it did not refuse. `call` has the plan, and no sweep.
    ///
    /// # Safety
    /// As for `Backend::submit`, and `scratch` has those bytes.
    unsafe fn attend(
        &self,
        stream: Handle,
        scratch: Address,
        call: &Call,
        op: &Attend,
    ) -> Result<()>;
}
