//! How a plan lies in memory, and how it is made from a mask.
//!
//! A plan cuts the matrix of queries and keys into tiles, and gives each a [`Tile`] state. It also
//! holds what is needed to test a pair again, so it outlives the mask's arrays:
//!
//! | Section | Elements | Holds |
//! | --- | --- | --- |
//! | `bounds` | [`Bounds`] `[batch]` | lengths, causal and window, resolved |
//! | `q_ids`, `kv_ids` | `i64 [batch][position]` | segment ids, such that equal means kept |
//! | `q_ranges`, `kv_ranges` | [`IdRange`] `[batch][tile]` | the ids of each tile, to reject most at once |
//! | `bits` | `u32 [keep_batch][heads][keep_queries][word]` | the dense mask, lowest bit first |
//! | `rows` | [`Row`] `[batch][heads][query tile]` | where each row of tiles has work |
//! | `states` | `u32 [batch][heads][query tile][word]` | two bits per tile, lowest first |
//!
//! Every element is defined exactly, so two backends with the same tile size make the same bytes.

mod bounds;
mod build;
mod layout;
mod view;

pub use bounds::Bounds;
pub use build::{IdRange, NO_KEY, NO_QUERY, PartsMut, build, pack_row, split};
pub use layout::Layout;
pub use view::{Pairs, Plan, Row, TILES_PER_WORD, Tile};
