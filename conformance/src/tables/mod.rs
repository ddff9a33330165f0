//! Tables and what is built on them, held to models built on hashbrown.

mod arrays;
mod cases;
mod concurrency;
mod erase;
mod groups;
mod joins;
mod model;
mod parts;
mod reductions;
mod sequences;
mod shape;
mod slots;
mod subject;
mod widths;

pub(crate) const AREAS: [&[crate::Case]; 9] = [
    cases::CASES,
    widths::CASES,
    parts::CASES,
    erase::CASES,
    reductions::CASES,
    sequences::CASES,
    groups::CASES,
    joins::CASES,
    slots::CASES,
];

/// Whether a case is among those that check a GPU's partitioned paths.
pub(crate) fn reaches_parts(case: &str) -> bool {
    const OTHERS: [&str; 4] = [
        "tables::only_unmasked_keys_are_stored",
        "tables::no_key_or_value_is_reserved",
        "tables::any_reports_and_stores_the_same_row",
        "tables::a_table_takes_exactly_its_capacity_without_growing",
    ];
    case.starts_with("tables::parts::") || OTHERS.contains(&case)
}
