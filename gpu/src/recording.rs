//! What a recording stream refuses, before it has recorded any of it.

use hashaccel_core::op::Op;
use hashaccel_core::{Result, error};

use crate::stream::Stream;

/// Why an operation cannot be recorded. The others queue work and never wait.
fn obstacle(op: &Op<'_>) -> Option<&'static str> {
    Some(match op {
        Op::Upload(_) | Op::Download(_) => "a copy to or from the host",
        Op::CreateTable(_) => "making a table, as group and join do too,",
        Op::Reserve(_) => "reserving room in a table",
        Op::TableStatus(_)
        | Op::CountExport(_)
        | Op::Export(_)
        | Op::MeasureProbes(_)
        | Op::InspectTable(_) => "measuring or exporting a table",
        Op::CountTiles(_) | Op::MapTiles(_) | Op::InspectPlan(_) => "reading a plan's tiles",
        Op::CountPairs(_) => "counting a join's pairs",
        Op::ReserveSlots(_) => "reserving slots",
        _ => return None,
    })
}

pub fn admit(stream: &Stream, op: &Op<'_>) -> Result<()> {
    obstacle(op).map_or(Ok(()), |what| refuse(stream, what))
}

/// Fails if the stream is recording.
pub fn refuse(stream: &Stream, what: &str) -> Result<()> {
    if !stream.is_recording()? {
        return Ok(());
    }
    Err(error!(
        Unsupported,
        "{what} cannot be recorded in a graph or command buffer; do it before or after, or on \
         another stream"
    ))
}
