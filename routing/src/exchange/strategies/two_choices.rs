//! The `two_choices` strategy, which is partial key grouping (Nasir et al., arXiv 1510.07623).
//!
//! It cannot balance a key that has more of the input than the fair shares of two workers.

use crate::exchange::{Arrival, Definition, Placement, Post, Strategy};

pub(super) fn definition() -> Definition {
    let summary =
        "a partition has two hashed workers, and a sender picks the one that it has loaded less";
    Definition::new("two_choices", summary, |setup| TwoChoices {
        sent: vec![0; setup.workers],
    })
    .counter("second_choices")
}

struct TwoChoices {
    /// The number of rows that this worker has sent to each worker.
    sent: Vec<u64>,
}

impl Strategy for TwoChoices {
    fn place(&mut self, arrival: &Arrival, post: &mut Post) -> Placement {
        let workers = self.sent.len();
        let first = arrival.key.owner(workers);
        // The second choice differs from the first, unless there is only one worker.
        let second = (first + 1 + arrival.key.digest(1) as usize % (workers - 1).max(1)) % workers;
        let worker = if self.sent[second] < self.sent[first] {
            second
        } else {
            first
        };
        post.count("second_choices", (worker != first).into());
        self.sent[worker] += arrival.rows;
        Placement::To(worker)
    }
}
