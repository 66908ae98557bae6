//! The built-in strategies. They use nothing that an outside strategy cannot.

mod auto;
mod locality;
mod plain;
mod range;
mod skewed;
mod stitch;
#[cfg(test)]
mod tests;
mod two_choices;

use super::Definition;

pub(super) fn built_in() -> Vec<Definition> {
    let refined = [
        skewed::definition,
        range::definition,
        two_choices::definition,
        locality::definition,
    ];
    let stitching = [stitch::definition, auto::definition];
    plain::definitions()
        .into_iter()
        .chain(refined.into_iter().chain(stitching).map(|define| define()))
        .collect()
}
