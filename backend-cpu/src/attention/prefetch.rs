//! Fetching what is needed next into the cache, a little at a time, while the products run.

use hashaccel_core::{Address, Tensor};

use super::call::Call;
use super::kernels::{BLOCK, PANEL, Strip, TILE_KEYS};
use super::panel::Panel;
use super::walk::Keys;

const LINE: u64 = 64;

/// What a product fetches as it goes.
pub struct Prefetch {
    /// A row for each key of a tile.
    pub by_key: Rows<TILE_KEYS>,
    /// A row for each lane of a panel.
    pub by_lane: Rows<PANEL>,
}

impl Prefetch {
    pub const IDLE: Self = Self { by_key: Rows::IDLE, by_lane: Rows::IDLE };

    #[inline(always)]
    pub fn step(&mut self) {
        self.by_key.step();
        self.by_lane.step();
    }
}

/// Rows, of which some are still to be fetched.
pub struct Rows<const MOST: usize> {
    pub starts: [Address; MOST],
    bytes: u64,
    next: usize,
    end: usize,
    /// The rows for each step.
    pace: usize,
}

impl<const MOST: usize> Rows<MOST> {
    const IDLE: Self = Self { starts: [0; _], bytes: 0, next: 0, end: 0, pace: 0 };

    /// Fetches the strips at the first `rows` of the starts, over `steps` steps. Elements that do not
    /// lie together are left to the processor.
    pub fn begin(&mut self, strip: Strip, rows: usize, steps: usize) {
        self.bytes = (strip.length * strip.dtype.bytes()) as u64;
        (self.next, self.end) = (0, if strip.stride == 1 { rows } else { 0 });
        self.pace = rows.div_ceil(steps);
    }

    #[inline(always)]
    fn step(&mut self) {
        if self.next == self.end {
            return;
        }
        let rows = self.next..self.end.min(self.next + self.pace);
        self.next = rows.end;
        for &start in &self.starts[rows] {
            let (first, mut offset) = ((start & !(LINE - 1)) as *const u8, 0);
            while offset < start % LINE + self.bytes {
                fetch::<FAR>(first.wrapping_add(offset as usize));
                offset += LINE;
            }
        }
    }
}

impl Rows<PANEL> {
    /// Fetches a tile's part of the rows of a bias or its gradient, over one product. Rows that all
    /// queries share are in the cache already, and scattered keys are left to the processor.
    pub fn begin_bias(
        &mut self,
        call: &Call<'_>,
        panel: &Panel,
        bias: (&Tensor, u64),
        keys: Keys<'_>,
    ) {
        let (mut tensor, heads) = (*bias.0, bias.1);
        if let (Keys::Run { first, count }, true) = (keys, tensor.strides[2] != 0) {
            tensor.address = tensor.at([0, 0, 0, first]);
            self.starts = panel.starts_in(call, &tensor, heads);
            self.begin(Strip::new(&tensor, count), panel.live, count.div_ceil(BLOCK));
        }
    }
}

/// Asks for the line at `at` in the first-level cache.
#[inline(always)]
pub fn fetch_near<T>(at: *const T) {
    fetch::<NEAR>(at.cast());
}

const NEAR: i32 = 3;
/// The second-level cache: the first is too small to hold a tile until its turn.
const FAR: i32 = 2;

#[inline(always)]
#[allow(unused_variables)]
fn fetch<const LEVEL: i32>(at: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch of any address has no effect but on time, and every x86-64 has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<LEVEL>(at.cast());
    }
}
