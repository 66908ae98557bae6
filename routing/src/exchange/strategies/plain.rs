//! The four strategies that learn nothing.

use crate::exchange::{Arrival, Definition, Placement, Post, Setup, Strategy};

pub(super) fn local() -> Definition {
    let summary = "rows stay with the worker that read them";
    Definition::new("local", summary, |setup| Fixed {
        worker: setup.worker,
    })
}

pub(super) fn random() -> Definition {
    let summary = "each whole batch goes to a worker drawn at random";
    Definition::new("random", summary, Random::new).setting("seed", 0.0, 0.0..=65_535.0)
}

pub(super) fn gather() -> Definition {
    Definition::new("gather", "all rows go to worker 0", |_| Fixed { worker: 0 }).one_writer()
}

pub(super) fn hash() -> Definition {
    let summary = "a partition goes to the worker that its key hashes to";
    Definition::new("hash", summary, |setup| Hashed {
        workers: setup.workers,
    })
    .one_writer()
}

/// Sends all rows to one worker.
struct Fixed {
    worker: usize,
}

impl Strategy for Fixed {
    fn place(&mut self, _: &Arrival, _: &mut Post) -> Placement {
        Placement::To(self.worker)
    }
}

struct Random {
    seed: u64,
    workers: usize,
}

impl Random {
    fn new(setup: &Setup) -> Self {
        // The low 32 bits are left for the number of the batch.
        let seed = ((setup.setting("seed") as u64) << 48) ^ ((setup.worker as u64) << 32);
        Self {
            seed,
            workers: setup.workers,
        }
    }
}

impl Strategy for Random {
    fn place(&mut self, arrival: &Arrival, _: &mut Post) -> Placement {
        let mut random = fastrand::Rng::with_seed(self.seed ^ arrival.batch.number);
        Placement::To(random.usize(..self.workers))
    }
}

struct Hashed {
    workers: usize,
}

impl Strategy for Hashed {
    fn place(&mut self, arrival: &Arrival, _: &mut Post) -> Placement {
        Placement::To(arrival.key.owner(self.workers))
    }
}
