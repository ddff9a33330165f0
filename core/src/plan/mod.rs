//! How a plan lies in memory, and how it is made from a mask.
//!
//! A plan cuts the matrix of queries and keys into tiles, and gives each a [`Tile`] state. It also
//! holds what is needed to test a pair again, so it outlives the mask's arrays. A *word* is 32 keys,
//! or a bit for each, lowest first. A *group* is the [`TILES_PER_WORD`] tiles of a word of `states`.
//!
//! | Section | Elements | Holds |
//! | --- | --- | --- |
//! | `bounds` | [`Bounds`] `[batch]` | lengths, causal and window, resolved |
//! | `key_starts` | `u32 [batch]` | the key of the first column of `bits` |
//! | `q_ids` | `i64 [batch][query]` | segment ids, such that equal means kept |
//! | `kv_ids` | `i64 [batch][word][32]` | the same for keys |
//! | `q_ranges` | [`IdRange`] `[batch][query tile]` | the ids of a tile, to settle most tiles at once |
//! | `kv_ranges` | [`IdRange`] `[batch][key tiles, then groups]` | the same for keys |
//! | `spans` | [`Spans`] `[batch][span_heads][word]` | the queries that keep each key |
//! | `span_ranges` | [`SpanRange`] `[batch][span_heads][key tiles, then groups]` | their extremes |
//! | `bits` | `u32 [keep_batch][keep_heads][keep_queries][word]` | the dense mask |
//! | `blocks` | `u32 [block_batch][block_heads][row][word]` | the coarse mask, a bit per block |
//! | `ranks` | `u32 [batch][top_k_heads][word][32]` | top-k's bias per key, as ordered integers |
//! | `thresholds` | `u64 [batch][heads][query]` | with that, the least `rank << 32 \| key` kept |
//! | `chosen` | `u32 [batch][heads][query][word]` | with a bias per pair, the pairs that top-k allows |
//! | `rows` | [`Row`] `[batch][heads][query tile]` | where each row of tiles has work |
//! | `columns` | [`Column`] `[batch][heads][key tile]` | where each column has |
//! | `states` | `u32 [batch][heads][query tile][group]` | two bits per tile, lowest first |
//! | `lists` | `u32 [batch][heads][query tile][list_keys]` | each row's [`List`] |
//!
//! What stands for a pair that another part drops, or lies past a list's end, may be anything. So two
//! backends with the same tile size make the same bounds, rows, columns, states and lists, and keep the
//! same pairs, but their other bytes may differ.

mod band;
mod bits;
mod bounds;
mod build;
mod layout;
mod pairs;
mod parts;
mod select;
mod view;

pub use bounds::Bounds;
pub use build::{Alone, Workers, build, build_with};
pub use layout::Layout;
pub use pairs::Pairs;
pub use parts::{IdRange, NO_KEY, NO_QUERY, SpanRange, Spans};
pub use select::{DIGIT_BITS, digit_shifts};
pub use view::{Column, List, Plan, Row, TILES_PER_WORD, Tile};
