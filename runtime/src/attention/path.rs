//! Which of a device's kernels a call runs on.

use std::fmt;

use hashaccel_core::op::{Attend, ChoosePath};
use hashaccel_core::{ErrorKind, Result, Tensor as Resolved};

use super::strided::Usage;
use super::{Attention, Float, RawAttention, RawTensor, Tensor};
use crate::call::Call;
use crate::{Place, Stream};

/// The kernels that a call of attention runs on, and why. It prints as both.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttentionPath {
    name: String,
    reason: String,
}

impl AttentionPath {
    /// | Device | Names |
    /// | --- | --- |
    /// | CPU | Its instruction set, such as `avx2` |
    /// | GPU | `portable`, `decode`, or on tensor cores `cooperative`, `mma` or `hopper` |
    /// | Any | `none` if the call has no query, and `unknown` if a plugin does not say |
    ///
    /// Later releases may add names, and choose otherwise.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Why the call takes this path and no faster one, for people.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    fn new(name: &str, reason: &str) -> Self {
        Self { name: name.into(), reason: reason.into() }
    }
}

impl fmt::Display for AttentionPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.reason)
    }
}

impl<T: Float, P: Place> Attention<'_, T, P> {
    /// The path that [`forward`](Self::forward) takes, whatever its outputs.
    ///
    /// The inputs are checked and prepared as for that call, so host arrays are copied to a GPU and a
    /// mask is planned. No attention is computed.
    ///
    /// ```
    /// use hashaccel::{Attention, Device, Tensor};
    ///
    /// let all = Tensor::new(&[0f32; 8], [1, 8]);
    /// let path = Attention::new(all, all, all).path(&Device::open("cpu/isa=portable")?)?;
    /// assert_eq!(path.name(), "portable");
    /// # Ok::<(), hashaccel::Error>(())
    /// ```
    pub fn path(&self, stream: &impl AsRef<Stream>) -> Result<AttentionPath> {
        self.0.path(stream.as_ref(), None)
    }

    /// The same for [`backward`](Self::backward), whichever gradients it writes.
    pub fn backward_path(
        &self,
        stream: &impl AsRef<Stream>,
        dout: Tensor<'_, impl Float, impl Place>,
    ) -> Result<AttentionPath> {
        self.0.path(stream.as_ref(), Some(dout.float()))
    }
}

impl RawAttention<'_> {
    /// That of backward if there is a `dout`.
    pub fn path(&self, stream: &Stream, dout: Option<RawTensor<'_>>) -> Result<AttentionPath> {
        if dout.is_some() {
            self.check_is_unpaged()?;
        }
        let scores = self.check(stream)?;
        let mut call = Call::new(stream);
        let forward = self.add_to(&mut call, &scores)?;
        let (shape, types) = (self.out_shape(), self.own_or_f32());
        let dout = match dout {
            Some(dout) => dout.add_exactly(&mut call, "dout", &shape, types, Usage::Read)?,
            None => Resolved::ABSENT,
        };
        let mut path = AttentionPath::new("none", "the call has no pair of query and key");
        self.add_masking(&mut call, &scores, &forward)?.run(call, false, |plan, _| {
            if scores.is_empty() || (dout.is_present() && scores.keys == 0) {
                return Ok(());
            }
            let forward = Attend { plan, ..forward };
            let op = ChoosePath { forward: &raw const forward as u64, dout, ..Default::default() };
            // SAFETY: the tensors and the plan were checked against the sizes.
            path = match unsafe { stream.submit(op) } {
                Ok(op) => AttentionPath::new(op.name.as_str(), op.reason.as_str()),
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    AttentionPath::new("unknown", error.message())
                }
                Err(error) => return Err(error),
            };
            Ok(())
        })?;
        Ok(path)
    }
}
