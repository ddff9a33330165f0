//! The attention operations.

use hashaccel_core::Result;
use hashaccel_core::op::Op;

use crate::Cpu;

pub unsafe fn submit(_cpu: &Cpu, op: Op<'_>) -> Result<()> {
    Err(op.unsupported())
}
