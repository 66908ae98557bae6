//! The `push_merge` strategy, after the push-based shuffle of Magnet (Shen et al., VLDB 2020).
//!
//! It has two levels. Within each process, the rows of a partition are pushed to one merger, which
//! encodes them. Only row groups then cross to the owner's process.

use crate::exchange::{Arrival, Definition, Placement, Post, Strategy};

pub(super) fn definition() -> Definition {
    let summary =
        "one worker in each process encodes a partition, and the owner joins the row groups";
    Definition::new("push_merge", summary, |setup| PushMerge {
        workers: setup.workers,
        threads: setup.threads,
        first_of_process: setup.worker - setup.worker % setup.threads,
    })
    .one_writer()
    .stitching()
    .relaying(1)
}

struct PushMerge {
    workers: usize,
    threads: usize,
    first_of_process: usize,
}

impl Strategy for PushMerge {
    fn place(&mut self, arrival: &Arrival, _: &mut Post) -> Placement {
        let owner = arrival.key.owner(self.workers);
        // In the owner's process, the merger is the owner itself.
        let encoder = self.first_of_process + owner % self.threads;
        Placement::Via { encoder, owner }
    }
}
