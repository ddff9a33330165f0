//! How work is cut up. The sizes bound scratch, each invocation's loops, and each launch's time.

use hashaccel_core::{Result, error};
use hashaccel_shaders::table::CHUNK_BITS;

use crate::Speed;

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// The most workgroups of a launch.
    pub groups: u32,
    /// The most rows of a batch that go through a table's passes together.
    pub chunk_rows: u32,
    /// Under a watchdog, the most slots that a thread bids for in one launch.
    pub slot_bids: u32,
    /// Under a watchdog, the most workgroups times rounds of a launch that tries buckets. Unlike
    /// `groups`, it owes nothing to the driver's limit on a grid.
    pub slot_work: u32,
    /// The most pairs that one launch of a plan's build may test, but for rows of over 2¹⁸ keys.
    pub plan_pairs: u64,
    /// The most workgroups of attention that keep their sums in scratch at once.
    pub attention_groups: u32,
    /// The workgroups that attention tries to reach by splitting its sums, when it has fewer.
    pub spread_groups: u32,
    /// The tiles that make another split worth its cost.
    pub split_tiles: u32,
    /// The tiles that attention sums from zero together: at most 32.
    pub run_tiles: u32,
    /// The most runs that a workgroup visits in one launch.
    pub runs: u32,
    /// The most rows of tiles whose lists one workgroup of backward reads.
    pub surveyed_rows: u32,
    /// The most work of one launch of attention, in tiles times features: 8,192 FLOP each.
    pub attention_work: u64,
    /// The most bytes of one allocation, where that is to be under the device's own limit.
    pub largest_allocation: u64,
}

/// A value of the setting `limits`.
#[derive(Clone, Copy, Debug)]
pub enum Preset {
    Small,
    /// The device's own sizes, held to the least that Vulkan lets a driver offer.
    Floor,
    Like(Speed),
}

const MOST_CHUNK_ROWS: u32 = 1 << 22;
const _: () = assert!(MOST_CHUNK_ROWS < 1 << CHUNK_BITS);

impl Sizes {
    const SMALL: Self = Self {
        groups: 23,
        chunk_rows: 4001,
        slot_bids: 1 << 11,
        slot_work: 23,
        plan_pairs: 1 << 23,
        attention_groups: 29,
        spread_groups: 12,
        split_tiles: 2,
        run_tiles: 2,
        runs: 3,
        surveyed_rows: 64,
        attention_work: 16_000,
        largest_allocation: u64::MAX,
    };

    pub fn of(speed: Speed) -> Self {
        // A software driver may cut the loops of more than one run. The most work is 34, 17, 137 and
        // 1,100 GFLOP.
        let (groups, chunk_rows, plan_pairs, runs, attention_work) = match speed {
            Speed::Software => (1 << 20, MOST_CHUNK_ROWS, 1 << 31, 1, 1 << 22),
            Speed::Integrated => (1 << 16, MOST_CHUNK_ROWS / 2, 1 << 30, 4, 1 << 21),
            Speed::Discrete => (1 << 19, MOST_CHUNK_ROWS, 1 << 33, 16, 1 << 24),
            Speed::Large => (1 << 20, MOST_CHUNK_ROWS, 1 << 36, 16, 1 << 27),
        };
        // These are the same at every speed, so that attention's bits are too.
        let (attention_groups, spread_groups, split_tiles, run_tiles) = (2048, 1024, 4, 32);
        Self {
            groups,
            chunk_rows,
            slot_bids: match speed {
                Speed::Software => 1 << 11,
                Speed::Integrated => 1 << 13,
                Speed::Discrete | Speed::Large => 1 << 16,
            },
            slot_work: groups,
            plan_pairs,
            attention_groups,
            spread_groups,
            split_tiles,
            run_tiles,
            runs,
            surveyed_rows: if speed == Speed::Software { 1 << 11 } else { 1 << 16 },
            attention_work,
            largest_allocation: u64::MAX,
        }
    }

    /// Those of a preset, on a device of this speed.
    pub fn preset(preset: Preset, speed: Speed) -> Self {
        match preset {
            Preset::Small => Self::SMALL,
            Preset::Floor => {
                Self { groups: 65_535, largest_allocation: 1 << 30, ..Self::of(speed) }
            }
            Preset::Like(speed) => Self::of(speed),
        }
    }

    /// What a value of the setting `limits` asks for.
    pub fn named(name: &str) -> Result<Preset> {
        match name {
            "small" => Ok(Preset::Small),
            "floor" => Ok(Preset::Floor),
            "integrated" => Ok(Preset::Like(Speed::Integrated)),
            "discrete" => Ok(Preset::Like(Speed::Discrete)),
            "large" => Ok(Preset::Like(Speed::Large)),
            _ => Err(error!(
                InvalidArgument,
                "`limits` is `{name}`; it may be `small`, `floor`, `integrated`, `discrete` or `large`"
            )),
        }
    }
}
