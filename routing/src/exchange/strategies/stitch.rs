//! The `stitch` strategy. It is like `hash`, but whoever reads a hot partition encodes it, and the
//! owner only joins the row groups.

use crate::exchange::{Arrival, Definition, Placement, Post, Strategy};

pub(super) fn definition() -> Definition {
    let summary =
        "hash, but readers encode the row groups of hot partitions, and the owner joins them";
    Definition::new("stitch", summary, |setup| Stitch {
        workers: setup.workers,
        hot_share: setup.setting("hot_share"),
    })
    .setting("hot_share", 0.03, 0.0..=1.0)
    .counter("hot_rows")
    .one_writer()
    .stitching()
}

struct Stitch {
    workers: usize,
    hot_share: f64,
}

impl Strategy for Stitch {
    fn place(&mut self, arrival: &Arrival, post: &mut Post) -> Placement {
        let owner = arrival.key.owner(self.workers);
        // A batch is a large sample, and judging each afresh follows a hot key that drifts.
        if (arrival.rows as f64) < arrival.batch.rows as f64 * self.hot_share {
            return Placement::To(owner);
        }
        post.count("hot_rows", arrival.rows);
        Placement::Stitch(owner)
    }
}
