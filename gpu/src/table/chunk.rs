//! The chunks of a batch, their scratch, and their elections.

use std::ops::Range;

use hashaccel_core::op::{RowMask, Window};
use hashaccel_core::{Address, Result};
use hashaccel_shaders::table::{self as kernels, Block, Summary, shape_of};

use super::Table;
use crate::stream::{Passes, groups_for};

/// Some adjacent rows of a batch.
#[derive(Clone, Copy)]
pub struct Rows {
    pub first: u64,
    pub count: u32,
}

/// A cap cuts chunks no smaller than this.
pub const LEAST_ROWS: u32 = 256;

impl Rows {
    /// The largest chunk of a batch. Its size is the device's alone.
    pub fn first(passes: &Passes<'_>, rows: u64) -> Self {
        Self { first: 0, count: rows.min(passes.device.sizes.chunk_rows.into()) as u32 }
    }

    /// As much of this chunk as a window holds.
    pub fn within(self, window: &Window) -> Self {
        Self { count: window.most_rows().min(self.count.into()) as u32, ..self }
    }

    /// This chunk, halved until the cap allows the scratch that it `needs`, if it ever does.
    pub fn within_cap(mut self, passes: &Passes<'_>, needs: impl Fn(Self) -> u64) -> Self {
        let room = passes.scratch_room();
        while self.count > LEAST_ROWS && needs(self) > room {
            self.count = self.count.div_ceil(2).max(LEAST_ROWS);
        }
        self
    }

    /// Chunks of this size, from this one up to row `end`.
    pub fn until(self, end: u64) -> impl Iterator<Item = Self> {
        let most = self.count.max(1);
        let chunk = move |first: u64| Self { first, count: (end - first).min(most.into()) as u32 };
        (self.first..end).step_by(most as usize).map(chunk)
    }

    pub fn end(self) -> u64 {
        self.first + u64::from(self.count)
    }

    pub fn range(self) -> Range<u64> {
        self.first..self.end()
    }

    pub fn groups(self) -> u64 {
        groups_for(self.count.into())
    }

    /// Their part of an array, which stays absent if it was.
    pub fn of(self, array: Address, row_bytes: u32) -> Address {
        if array == 0 { 0 } else { array + self.first * u64::from(row_bytes) }
    }
}

/// The scratch of one chunk: that of its election, and two parts for the passes after.
///
/// ```text
/// | summary | blocks | seats | zeroed | other |
/// ```
#[derive(Clone, Copy)]
pub struct Needs {
    pub rows: Rows,
    pub zeroed_bytes: u64,
    pub other_bytes: u64,
}

/// Where those parts are, each at a multiple of 16.
pub struct Scratch {
    pub summary: Address,
    pub election: Address,
    pub zeroed: Address,
    pub other: Address,
}

impl Needs {
    /// Of an election among stored keys, whose other part holds the rows' sites.
    pub fn with_sites(rows: Rows, zeroed_bytes: u64) -> Self {
        Self { rows, zeroed_bytes, other_bytes: 8 * u64::from(rows.count) }
    }

    pub fn bytes(self) -> u64 {
        self.at(0).other + self.other_bytes
    }

    /// Of the summary and the blocks.
    pub fn fate_bytes(self) -> u64 {
        size_of::<Summary>() as u64 + self.rows.groups() * size_of::<Block>() as u64
    }

    pub fn seats(self) -> u32 {
        (2 * self.rows.count).next_multiple_of(4)
    }

    fn at(self, summary: Address) -> Scratch {
        let election = summary + self.fate_bytes();
        let zeroed = election + 4 * u64::from(self.seats());
        Scratch {
            summary,
            election,
            zeroed,
            other: zeroed + self.zeroed_bytes.next_multiple_of(16),
        }
    }
}

/// The keys that stand for election.
#[derive(Clone, Copy)]
pub enum Standing {
    /// The others' ids go to `results`.
    Missing {
        results: Address,
    },
    Stored {
        last_wins: bool,
    },
}

impl Table {
    /// Lays a chunk's scratch out, and holds its election there. `mask` is the whole batch's.
    pub(super) unsafe fn elect(
        &self,
        passes: &mut Passes<'_>,
        needs: Needs,
        chunk: kernels::Chunk,
        mask: RowMask,
        standing: Standing,
    ) -> Result<Scratch> {
        let scratch = needs.at(passes.scratch(needs.bytes())?);
        let Scratch { summary, election, other, .. } = scratch;
        let (sites, results, last_wins) = match standing {
            Standing::Missing { results } => (0, results, 0),
            Standing::Stored { last_wins } => (other, 0, last_wins.into()),
        };
        let (table, mask, seats) = (self.view(), mask.skip(needs.rows.first), needs.seats());
        let elect = kernels::Elect {
            table,
            chunk,
            mask,
            sites,
            results,
            summary,
            election,
            seats,
            last_wins,
        };
        // SAFETY: the table's memory, the scratch, and these rows of the operation's arrays.
        unsafe {
            passes.zero(election, other - election)?;
            passes.launch(&shape_of(&self.spec), needs.rows.groups(), &elect)?;
        }
        Ok(scratch)
    }
}
