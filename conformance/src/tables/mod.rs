//! Tables and what is built on them, held to models built on hashbrown.

mod arrays;
mod cases;
mod concurrency;
mod erase;
mod groups;
mod joins;
mod model;
mod reductions;
mod sequences;
mod shape;
mod slots;
mod subject;
mod widths;

pub(crate) const AREAS: [&[crate::Case]; 8] = [
    cases::CASES,
    widths::CASES,
    erase::CASES,
    reductions::CASES,
    sequences::CASES,
    groups::CASES,
    joins::CASES,
    slots::CASES,
];
