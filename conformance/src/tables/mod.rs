//! Tables, held to a model built on hashbrown.

mod cases;
mod concurrency;
mod subject;

pub(crate) use cases::CASES;
