//! The `compose` strategy. Whoever reads a partition encodes it, and writes the row groups into the
//! owner's file itself.

use crate::exchange::{Arrival, Definition, Placement, Post, Strategy};

pub(super) fn definition() -> Definition {
    let summary =
        "readers write their row groups into a shared file, and the owner adds the footer";
    Definition::new("compose", summary, |setup| Compose {
        workers: setup.workers,
        least_share: setup.setting("least_share"),
    })
    .setting("least_share", 0.005, 0.0..=1.0)
    .counter("composed_rows")
    .one_writer()
    .composing()
}

struct Compose {
    workers: usize,
    /// A partition with less of a batch would make only tiny row groups here.
    least_share: f64,
}

impl Strategy for Compose {
    fn place(&mut self, arrival: &Arrival, post: &mut Post) -> Placement {
        let owner = arrival.key.owner(self.workers);
        if (arrival.bytes as f64) < arrival.batch.bytes as f64 * self.least_share {
            return Placement::To(owner);
        }
        post.count("composed_rows", arrival.rows);
        Placement::Compose(owner)
    }
}
