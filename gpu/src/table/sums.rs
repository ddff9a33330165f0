//! Float sums that are short of scratch.
//!
//! A key's sum is rounded once for each of the device's chunks, whatever the cap, so all of its rows
//! there must meet in one accumulator. Each *piece* of the chunk holds an election in turn. Earlier
//! pieces strike out the winners whose keys they have summed, and later ones add their rows to the
//! rest. The time so grows with the number of pieces.

use hashaccel_core::Result;
use hashaccel_core::op::{Insert, OnDuplicate};
use hashaccel_shaders::table::{self as kernels, ANY_SHAPE};

use super::Table;
use super::chunk::{LEAST_ROWS, Needs, Rows};
use super::update::{self, gather};
use crate::stream::Passes;

/// A cap cuts a chunk into no more pieces than this.
const MOST_PIECES: u32 = 64;

/// After the sites come the fates of a piece that is not the election's.
pub fn needs(rows: Rows) -> Needs {
    let needs = update::needs(rows, OnDuplicate::SUM);
    Needs { other_bytes: needs.other_bytes + needs.fate_bytes(), ..needs }
}

/// The first piece of the `whole` chunk, which is all of it if that fits.
pub fn first_piece(passes: &Passes<'_>, op: &Insert, whole: Rows) -> Rows {
    let most = whole.within(&op.window);
    if most.count == whole.count
        && update::needs(whole, op.on_duplicate).bytes() <= passes.scratch_room()
    {
        return whole;
    }
    let least = whole.count.div_ceil(MOST_PIECES).max(LEAST_ROWS).min(most.count);
    let half = Rows { count: most.count.min(whole.count.div_ceil(2)), ..whole };
    Rows { count: half.within_cap(passes, |rows| needs(rows).bytes()).count.max(least), ..whole }
}

impl Table {
    /// Sums a chunk in pieces of `count` rows.
    pub(super) unsafe fn sum_in_pieces(
        &self,
        passes: &mut Passes<'_>,
        op: &Insert,
        chunk: Rows,
        count: u32,
    ) -> Result<()> {
        let pieces = || Rows { count, ..chunk }.until(chunk.end());
        // SAFETY: the caller's promise. No later piece is longer than one that holds an election.
        pieces().try_for_each(|own| unsafe {
            let needs = needs(own);
            let elected = self.elect_for_update(passes, op, needs)?;
            let others = elected.sites + 8 * u64::from(own.count);
            let meet = |passes: &mut Passes<'_>, rows: Rows, summary, strikes: bool| {
                let (chunk, values) = self.load(passes, op, rows)?;
                let meet = kernels::Meet {
                    table: elected.table,
                    chunk,
                    mask: op.mask.skip(rows.first),
                    summary,
                    election: elected.election,
                    sites: elected.sites,
                    seats: needs.seats(),
                    strikes: strikes.into(),
                };
                passes.launch(&ANY_SHAPE, rows.groups(), &meet)?;
                Result::Ok(kernels::Update { values, summary, rows: rows.count, ..elected })
            };
            for pass in 0..2 {
                for rows in pieces().filter(|rows| rows.first >= own.first) {
                    let update = meet(passes, rows, others, false)?;
                    gather(passes, update, pass..pass + 1)?;
                }
            }
            for rows in pieces().filter(|rows| rows.first < own.first) {
                meet(passes, rows, elected.summary, true)?;
            }
            let commit = kernels::Commit { update: elected, added: 0, won: 0 };
            passes.launch(&ANY_SHAPE, own.groups(), &commit)
        })
    }
}
