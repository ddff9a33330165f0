//! Taking a few panels through their key tiles together, so that each key is loaded once for all.

use crate::attention::call::{Call, Outline};
use crate::attention::kernels::{Features, Lanes, Statistics, TILE_KEYS};
use crate::attention::output::Outcome;
use crate::attention::panel::Panel;
use crate::attention::scratch::{Buffers, Scratch};
use crate::attention::tile::Tile;
use crate::attention::walk::{MOST_PANELS, walk};

/// The bytes of scratch that a sweep takes besides its panels.
pub const BYTES: usize = size_of::<Buffers>() + size_of::<[Lanes; TILE_KEYS]>();

/// A panel on its way through the keys, with a running softmax.
///
/// # Safety
/// Its methods require that the call keeps its rules, and that its tensors lie in host memory.
pub trait Running<'a> {
    /// The most bytes of scratch that one takes.
    fn bytes(call: &Outline<'_>) -> usize;
    /// The steps of prefetching that each of the two products takes over a whole tile.
    fn steps(call: &Call<'_>) -> [usize; 2];
    /// Loads the queries.
    unsafe fn start(tile: &mut Tile<'_>, panel: Panel, scratch: &mut Scratch<'a>) -> Self;
    /// Goes through the blocks that [`Tile::meet`] gave. `scores` is scratch.
    unsafe fn advance(&mut self, tile: &mut Tile<'_>, blocks: u32, scores: &mut [Lanes]);
    /// The statistics, and the sums of each live lane.
    unsafe fn result<'b>(&'b self, tile: &'b mut Tile<'_>) -> (&'b Statistics, &'b [Features]);
}

/// Computes panels of one KV head over one of so many parts of their keys, and emits each row.
///
/// # Safety
/// As for [`Running`].
pub unsafe fn run<'a, R: Running<'a>>(
    call: &'a Call<'a>,
    mut panels: impl Iterator<Item = Panel> + Clone,
    part: (usize, usize),
    mut scratch: Scratch<'a>,
    emit: &mut dyn FnMut([usize; 4], Outcome<'_>),
) {
    let Some(Panel { entry, kv_head, .. }) = panels.clone().next() else { return };
    let tile = &mut Tile::new(call, entry, kv_head, scratch.one());
    let (scores, steps) = (scratch.many(TILE_KEYS), walk(call, panels.clone(), part));
    // A panel runs from its first kept key on.
    let mut all = [(); MOST_PANELS].map(|()| Some((panels.next()?, None::<R>)));
    // SAFETY: the caller's promise.
    unsafe {
        for (step, next) in steps {
            tile.enter(step.keys, next, R::steps(call).map(|steps| steps * step.count()));
            for ((panel, running), full) in step.among(&mut all) {
                let blocks = tile.meet(panel, full);
                if blocks != 0 {
                    let start = || R::start(tile, *panel, &mut scratch);
                    running.get_or_insert_with(start).advance(tile, blocks, scores);
                }
            }
        }
        for (panel, running) in all.iter().flatten() {
            let result = running.as_ref().map(|running| running.result(tile));
            for (lane, index) in panel.rows().enumerate() {
                let row = result.filter(|_| lane < panel.live).map(|(it, sums)| Outcome {
                    largest: it.largest[lane],
                    total: it.total[lane],
                    sums: &sums[lane],
                });
                emit(index, row.unwrap_or(Outcome::NOTHING));
            }
        }
    }
}
