//! Prefix sums over a whole array.

use hashaccel_core::{Address, Result};
use hashaccel_shaders::sort::{SCAN_TILE, ScanTiles};

use crate::stream::Passes;

/// Replaces each element with the sum of those before it. It neither waits nor allocates.
#[derive(Clone, Copy)]
pub struct Scan {
    /// The elements. One more follows them, which is not read and gets their total.
    pub count: u64,
    /// 4 or 8. Sums wrap.
    pub element_bytes: u32,
}

impl Scan {
    pub fn prepare(passes: &mut Passes<'_>) -> Result<()> {
        passes.prepare::<ScanTiles>(&[])
    }

    /// A multiple of 16.
    pub fn scratch_bytes(self) -> u64 {
        self.of_tiles().map_or(0, |tiles| tiles.bytes() + tiles.scratch_bytes())
    }

    /// # Safety
    /// `values` has the elements and room for the total. `scratch` has its bytes, at a multiple of 8.
    pub unsafe fn run(
        self,
        passes: &mut Passes<'_>,
        values: Address,
        scratch: Address,
    ) -> Result<()> {
        let Self { count, element_bytes } = self;
        let mut scan = ScanTiles { values, count, tiles: 0, element_bytes, only_totals: 0 };
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(tiles) = self.of_tiles() {
                scan.tiles = scratch;
                passes.launch(&[], tiles.count, &ScanTiles { only_totals: 1, ..scan })?;
                tiles.run(passes, scratch, scratch + tiles.bytes())?;
            }
            passes.launch(&[], self.whole_tiles() + 1, &scan)
        }
    }

    /// The elements' bytes, with their total, up to a multiple of 16.
    pub fn bytes(self) -> u64 {
        ((self.count + 1) * u64::from(self.element_bytes)).next_multiple_of(16)
    }

    /// The tiles before the one that holds the total.
    fn whole_tiles(self) -> u64 {
        self.count / u64::from(SCAN_TILE)
    }

    /// The scan that gives each tile its first sum, if there are several.
    fn of_tiles(self) -> Option<Self> {
        (self.whole_tiles() > 0).then(|| Self { count: self.whole_tiles(), element_bytes: 8 })
    }
}
