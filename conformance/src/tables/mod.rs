//! Tables and what is built on them, held to models built on hashbrown.

mod arrays;
mod capped;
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

pub(crate) const AREAS: [&[crate::Case]; 10] = [
    cases::CASES,
    widths::CASES,
    parts::CASES,
    erase::CASES,
    reductions::CASES,
    sequences::CASES,
    groups::CASES,
    joins::CASES,
    slots::CASES,
    capped::CASES,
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

/// Whether a case is among those that check the CPU's sorted batches.
pub(crate) fn checks_sorting(case: &crate::Case) -> bool {
    const LONG: [&str; 4] =
        ["tables::parts::", "tables::sequences::", "tables::large_batches", "tables::patterned"];
    let is_in = |start: &str| case.name.starts_with(start);
    if case.is_long { LONG.into_iter().any(is_in) } else { is_in("tables::") || is_in("scratch::") }
}
