//! The launches of backward: notes on each query, and then each gradient by itself.

use hashaccel_core::op::{Attend, AttendBackward};
use hashaccel_core::plan::Layout;
use hashaccel_core::{Address, DType, Result, Tensor};
use hashaccel_shaders::attention::{Backward, Call, Prepare, RowNotes, TOTAL_TERMS, Target, Total};

use super::job::{Job, Outline, find_scratch, provide_scratch};
use super::{choose, describe};
use crate::reach::Reach;
use crate::sizes::Sizes;
use crate::stream::{Passes, groups_for};

pub unsafe fn attend_backward(
    passes: &mut Passes<'_>,
    plan: Layout,
    reach: Reach,
    forward: &Attend,
    op: &AttendBackward,
) -> Result<()> {
    let Needs { mut jobs, head_rows, note_bytes, sink_bytes } =
        Needs::new(passes.device.sizes, plan, reach, forward, op)?;
    let quads = find_scratch(passes, note_bytes, sink_bytes, &mut jobs)?;
    let room = quads + note_bytes;

    let entry_step = if forward.flags & Attend::PACKED_QUERIES != 0 { 0 } else { forward.queries };
    let notes = RowNotes { quads, head_step: head_rows, entry_step };
    let plane_groups = groups_for(forward.queries);
    let prepare = Prepare {
        plan,
        notes,
        result: forward.out,
        dout: op.dout,
        stats: forward.stats,
        sinks: forward.sinks,
        sink_terms: if op.dsinks.is_present() { room } else { 0 },
        heads: forward.heads as u32,
        plane_groups: plane_groups as u32,
        value_size: forward.value_size as u32,
        reserved: 0,
    };
    let call = describe(plan, forward, op.dout);
    let device = passes.device.clone();
    let path = choose(&device, &plan, forward, op.dout, |_, _| {});
    // SAFETY: the caller's promise, and that scratch.
    unsafe {
        // Queries past the lengths write no term.
        passes.zero(room, sink_bytes)?;
        passes.launch(
            &[],
            (forward.batch * forward.heads).saturating_mul(plane_groups),
            &prepare,
        )?;
        if op.dsinks.is_present() {
            total(passes, room, forward.heads, head_rows, op.dsinks)?;
        }
        for job in jobs {
            let arguments = |sweep| Backward { call: Call { sweep, ..call }, notes };
            job.run(passes, room, |sweep| path.variant(&Call { sweep, ..call }), arguments)?;
        }
    }
    Ok(())
}

/// Sizes the scratch of [`attend_backward`], or reserves it and loads the kernels.
pub fn backward_scratch(
    passes: &mut Passes<'_>,
    plan: Layout,
    reach: Reach,
    (forward, op): (&Attend, &AttendBackward),
    reserve: u64,
) -> Result<u64> {
    let (call, device) = (describe(plan, forward, op.dout), passes.device.clone());
    let Needs { jobs, note_bytes, sink_bytes, .. } =
        Needs::new(device.sizes, plan, reach, forward, op)?;
    if reserve != 0 {
        passes.prepare::<Prepare>(&[])?;
        if op.dsinks.is_present() {
            passes.prepare::<Total>(&[])?;
        }
        let path = choose(&device, &plan, forward, op.dout, |_, _| {});
        for job in &jobs {
            job.prepare::<Backward>(passes, |sweep| path.variant(&Call { sweep, ..call }))?;
        }
    }
    provide_scratch(passes, note_bytes, sink_bytes, &jobs, reserve)
}

/// A call's gradients. Its scratch is the notes, and then room for the sinks' or one job's at a time.
struct Needs {
    jobs: Vec<Job>,
    /// The queries of a head, over all entries.
    head_rows: u64,
    note_bytes: u64,
    sink_bytes: u64,
}

impl Needs {
    fn new(
        sizes: Sizes,
        plan: Layout,
        reach: Reach,
        forward: &Attend,
        op: &AttendBackward,
    ) -> Result<Self> {
        let wanted =
            outlines(forward, op).into_iter().filter(|outline| outline.result.is_present());
        let jobs = wanted.map(|outline| Job::new(outline, forward, plan, reach, sizes));
        let is_packed = forward.flags & Attend::PACKED_QUERIES != 0;
        let head_rows =
            if is_packed { reach.q_rows.max(1) } else { forward.batch * forward.queries };
        let sink_bytes =
            if op.dsinks.is_present() { total_bytes(forward.heads, head_rows) } else { 0 };
        Ok(Self {
            jobs: jobs.collect::<Result<_>>()?,
            head_rows,
            note_bytes: 16 * forward.heads.saturating_mul(head_rows).min(MOST_ROWS),
            sink_bytes: sink_bytes.min(16 * MOST_ROWS),
        })
    }
}

/// No device has scratch for this many queries, and sums of their bytes do not overflow.
const MOST_ROWS: u64 = 1 << 56;

fn outlines(forward: &Attend, op: &AttendBackward) -> [Outline; 4] {
    let Attend { head_size, value_size, scale: factor, .. } = *forward;
    [
        Outline { factor, ..Outline::by_query(Target::Dq, op.dq, forward, head_size) },
        Outline { factor, ..Outline::by_key(Target::Dk, op.dk, forward, head_size) },
        Outline::by_key(Target::Dv, op.dv, forward, value_size),
        Outline {
            shape: [op.dbias_batch, op.dbias_heads, op.dbias_queries, forward.keys],
            is_packed: false,
            ..Outline::by_query(Target::Dbias, op.dbias, forward, 0)
        },
    ]
}

/// The bytes that [`total`] needs, its terms included.
fn total_bytes(lines: u64, count: u64) -> u64 {
    let later = match count.div_ceil(TOTAL_TERMS.into()) {
        1 => 0,
        pieces => total_bytes(lines, pieces),
    };
    lines.saturating_mul(count).saturating_mul(4).saturating_add(later)
}

/// Adds up each of `lines` lines of `count` terms, level by level. Each level's sums are put after its terms.
unsafe fn total(
    passes: &mut Passes<'_>,
    terms: Address,
    lines: u64,
    count: u64,
    result: Tensor,
) -> Result<()> {
    let (pieces, address) = (count.div_ceil(TOTAL_TERMS.into()), terms + 4 * lines * count);
    let level =
        Tensor { address, strides: [pieces as i64, 1, 0, 0], dtype: DType::F32, reserved: 0 };
    let totals = if pieces == 1 { result } else { level };
    let arguments = Total { terms, count, totals, pieces: pieces as u32, reserved: 0 };
    // SAFETY: the caller's promise of `total_bytes`.
    unsafe {
        passes.launch(&[], lines * pieces, &arguments)?;
        if pieces == 1 { Ok(()) } else { total(passes, address, lines, pieces, result) }
    }
}
