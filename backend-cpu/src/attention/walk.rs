//! The tiles of keys that some panels keep, in ascending order.

use std::ops::Range;

use hashaccel_core::plan::{self, List};

use super::call::Call;
use super::kernels::TILE_KEYS;
use super::panel::Panel;
use super::share::share_of;

/// The most panels in one walk.
pub const MOST_PANELS: usize = 24;

/// The keys of a tile, all within the entry's length: at most [`TILE_KEYS`].
#[derive(Clone, Copy)]
pub enum Keys<'a> {
    /// A tile of the matrix.
    Run { first: usize, count: usize },
    /// Scattered keys: some that every query keeps, then some that only some do. Each part ascends.
    List { common: &'a [u32], rest: &'a [u32] },
}

impl<'a> Keys<'a> {
    pub const NONE: Self = Self::Run { first: 0, count: 0 };

    pub fn len(self) -> usize {
        match self {
            Self::Run { count, .. } => count,
            Self::List { common, rest } => common.len() + rest.len(),
        }
    }

    /// A bit for each key.
    pub fn all(self) -> u128 {
        u128::MAX.unbounded_shr((TILE_KEYS - self.len()) as u32)
    }

    /// Calls `visit` with each key's place in the tile, and the key.
    #[inline(always)]
    pub fn each(self, mut visit: impl FnMut(usize, usize)) {
        match self {
            Self::Run { first, count } => (0..count).for_each(|place| visit(place, first + place)),
            Self::List { common, rest } => {
                let keys = common.iter().chain(rest).enumerate();
                keys.for_each(|(place, &key)| visit(place, key as usize));
            }
        }
    }

    /// From the least key to the greatest.
    pub fn span(self) -> Range<usize> {
        match self {
            Self::Run { first, count } => first..first + count,
            Self::List { common, rest } => {
                let ends = [common.first(), common.last(), rest.first(), rest.last()];
                let ends = ends.into_iter().flatten().map(|&key| key as usize);
                ends.clone().min().unwrap_or(0)..ends.max().map_or(0, |last| last + 1)
            }
        }
    }

    /// Whether both are one tile of the matrix, or of one list.
    fn is(self, other: Self) -> bool {
        match (self, other) {
            (Self::Run { first, .. }, Self::Run { first: other, .. }) => first == other,
            (Self::List { common: a, rest: b }, Self::List { common: c, rest: d }) => {
                std::ptr::eq(a, c) && std::ptr::eq(b, d)
            }
            _ => false,
        }
    }

    /// Cuts a list into tiles, each of the least keys that are left in its two parts.
    fn cut(list: List<'a>) -> impl Iterator<Item = Self> + Clone {
        let (mut common, mut rest) = list.keys.split_at(list.common);
        std::iter::from_fn(move || {
            let count = TILE_KEYS.min(common.len() + rest.len());
            let mut others = count.saturating_sub(common.len());
            while others < count.min(rest.len()) && rest[others] < common[count - others - 1] {
                others += 1;
            }
            let (common, rest) = (common.split_off(..count - others)?, rest.split_off(..others)?);
            (count > 0).then_some(Self::List { common, rest })
        })
    }
}

/// A tile of keys, and the panels that have work in it.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub keys: Keys<'a>,
    /// For each panel that has: whether it keeps every pair.
    panels: [Option<bool>; MOST_PANELS],
}

impl Step<'_> {
    pub fn count(&self) -> usize {
        self.panels.iter().flatten().count()
    }

    /// Of what is kept for each panel of the walk, that of this step's, with whether it keeps all.
    pub fn among<T>(self, all: &mut [Option<T>]) -> impl Iterator<Item = (&mut T, bool)> {
        all.iter_mut().zip(self.panels).filter_map(|(item, full)| item.as_mut().zip(full))
    }
}

/// The steps of panels of one entry, through part `part.0` of `part.1` of each one's tiles, each with
/// the keys of the step after it. No step has a key before the least of an earlier one.
pub fn walk<'a>(
    call: &'a Call<'a>,
    mut panels: impl Iterator<Item = Panel>,
    part: (usize, usize),
) -> impl Iterator<Item = (Step<'a>, Keys<'a>)> {
    let mut tiles = [(); MOST_PANELS].map(|()| {
        let panel = panels.next().filter(|panel| panel.live > 0)?;
        Some(tiles(call, panel, part).peekable())
    });
    let mut steps = std::iter::from_fn(move || {
        let heads = tiles.iter_mut().flatten().filter_map(|tiles| Some(tiles.peek()?.0));
        let keys = heads.min_by_key(|keys| keys.span().start)?;
        let panels = tiles.each_mut().map(|it| Some(it.as_mut()?.next_if(|it| it.0.is(keys))?.1));
        Some(Step { keys, panels })
    })
    .peekable();
    std::iter::from_fn(move || Some((steps.next()?, steps.peek().map_or(Keys::NONE, |it| it.keys))))
}

/// A part of one panel's tiles, each with whether it keeps every pair.
fn tiles<'a>(
    call: &'a Call<'a>,
    panel: Panel,
    (part, parts): (usize, usize),
) -> impl Iterator<Item = (Keys<'a>, bool)> {
    let (plan, (entry, head), row) = (&call.plan, panel.serving, panel.query_tile());
    let list = plan.list(entry, head, row);
    let plain = list.is_none().then(|| plan.tiles(entry, head, row)).into_iter().flatten();
    let plain = plain.map(move |(tile, state)| {
        let keys = plan.pairs.keys_of(entry, tile);
        (Keys::Run { first: keys.start, count: keys.len() }, state == plan::Tile::Full)
    });
    let listed = list.into_iter().flat_map(Keys::cut);
    let listed = listed.map(|keys| (keys, matches!(keys, Keys::List { rest: [], .. })));
    let steps = plan.rows[plan.row_index(entry, head, row)].steps(TILE_KEYS);
    let share = share_of(steps, part, parts);
    plain.chain(listed).take(share.end).skip(share.start)
}
