//! Sizing and reserving the scratch of a call of attention.

use hashaccel_core::op::{Attend, AttendBackward, AttentionScratch, BuildPlan};
use hashaccel_core::{Result, Tensor as Resolved, ensure};

use super::inputs::Planning;
use super::strided::elements;
use super::{Attention, Float, Gradients, RawAttention, RawGradients, RawTensor, Tensor};
use crate::call::Call;
use crate::{Place, Stream};

impl<T: Float, P: Place> Attention<'_, T, P> {
    /// The bytes that [`reserve_scratch`](Self::reserve_scratch) would have a stream hold, if that had
    /// no cap. The inputs are checked, but nothing is copied, planned or computed.
    pub fn scratch_bytes(&self, stream: &impl AsRef<Stream>) -> Result<u64> {
        self.0.scratch(stream.as_ref(), None, false)
    }

    /// Readies a stream for [`forward`](Self::forward) with any outputs. Calls with these shapes,
    /// layouts and options then take no further scratch, whatever their arrays hold. With a
    /// [`Plan`](crate::Plan) and [`Buffer`](crate::Buffer)s, [`forward_into`](Self::forward_into)
    /// neither allocates nor waits on a GPU.
    ///
    /// ```
    /// use hashaccel::{Attention, Device, Stream, Tensor};
    ///
    /// let stream = Stream::new(&Device::auto()?)?;
    /// let all = Tensor::new(&[0f32; 800], [100, 8]);
    /// let attention = Attention::new(all, all, all);
    /// attention.reserve_scratch(&stream)?;
    /// attention.forward(&stream)?;
    /// assert_eq!(stream.scratch_usage()?.peak, attention.scratch_bytes(&stream)?);
    /// # Ok::<(), hashaccel::Error>(())
    /// ```
    pub fn reserve_scratch(&self, stream: &impl AsRef<Stream>) -> Result<()> {
        self.0.scratch(stream.as_ref(), None, true).map(drop)
    }

    /// As [`scratch_bytes`](Self::scratch_bytes), for [`backward_into`](Self::backward_into) with
    /// such gradients. It writes none of them.
    pub fn backward_scratch_bytes(
        &self,
        stream: &impl AsRef<Stream>,
        dout: Tensor<'_, impl Float, impl Place>,
        gradients: &Gradients<'_>,
    ) -> Result<u64> {
        self.0.scratch(stream.as_ref(), Some((dout.float(), gradients.0)), false)
    }

    /// As [`reserve_scratch`](Self::reserve_scratch), for the same.
    pub fn reserve_backward_scratch(
        &self,
        stream: &impl AsRef<Stream>,
        dout: Tensor<'_, impl Float, impl Place>,
        gradients: &Gradients<'_>,
    ) -> Result<()> {
        self.0.scratch(stream.as_ref(), Some((dout.float(), gradients.0)), true).map(drop)
    }
}

impl RawAttention<'_> {
    /// The bytes of scratch that forward needs, or backward if there is a `dout` with its gradients.
    /// With `reserve`, the stream then holds them, or as many as its cap allows.
    pub fn scratch(
        &self,
        stream: &Stream,
        backward: Option<(RawTensor<'_>, RawGradients<'_>)>,
        reserve: bool,
    ) -> Result<u64> {
        if backward.is_some() {
            self.check_is_unpaged()?;
        }
        let scores = self.check(stream)?;
        // Strides of zero let small inputs have any shape, and here no output bounds it.
        for shape in
            [self.out_shape(), [scores.batch, scores.heads, scores.queries, self.v.shape[3]]]
        {
            ensure!(
                elements(shape).is_some_and(|elements| elements < 1 << 56),
                OutOfMemory,
                "no device can hold an output of shape {shape:?}"
            );
        }
        let mut call = Call::new(stream);
        call.is_dry = true;
        let forward = self.add_to(&mut call, &scores)?;
        let add = |(dout, gradients)| self.add_gradients(&mut call, &scores, dout, gradients);
        let mut backward = backward.map(add).transpose()?.map(|(backward, _)| backward);
        let (plan, build) = match self.add_masking(&mut call, &scores, &forward)? {
            Planning::Done(plan) => (plan, None),
            Planning::Needed(shape, mask) => {
                (0, Some(BuildPlan { shape, mask, ..Default::default() }))
            }
        };

        if let Some(op) = backward.as_mut().filter(|_| scores.keys == 0) {
            [op.dq, op.dk, op.dv, op.dbias] = [Resolved::ABSENT; 4];
        }
        let is_idle = |op: AttendBackward| {
            ![op.dq, op.dk, op.dv, op.dbias, op.dsinks].iter().any(Resolved::is_present)
        };
        if scores.is_empty() || backward.is_some_and(is_idle) {
            return Ok(0);
        }
        let forward = Attend { plan, ..forward };
        let scratch = AttentionScratch {
            forward: &raw const forward as u64,
            backward: address_of(&backward),
            build: address_of(&build),
            kv_rows: scores.kv_rows.unwrap_or(0),
            reserve: reserve.into(),
            ..Default::default()
        };
        // SAFETY: the operations that it names are alive, and were checked as for their call.
        Ok(unsafe { stream.submit(scratch)? }.bytes)
    }
}

fn address_of<T>(operation: &Option<T>) -> u64 {
    operation.as_ref().map_or(0, |operation| std::ptr::from_ref(operation) as u64)
}
