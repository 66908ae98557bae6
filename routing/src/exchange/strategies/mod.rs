//! The built-in strategies. They use nothing that an outside strategy cannot.

mod auto;
mod compose;
mod locality;
mod plain;
mod push_merge;
mod range;
mod skewed;
mod stitch;
#[cfg(test)]
mod tests;
mod two_choices;

use super::Definition;

/// Returns the built-in strategies, in the order in which users are shown them.
pub(super) fn built_in() -> Vec<Definition> {
    vec![
        plain::local(),
        plain::random(),
        plain::gather(),
        plain::hash(),
        skewed::definition(),
        range::definition(),
        two_choices::definition(),
        locality::definition(),
        stitch::definition(),
        push_merge::definition(),
        compose::definition(),
        auto::definition(),
    ]
}
