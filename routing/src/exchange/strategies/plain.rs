//! The four strategies that learn nothing.

use crate::exchange::{Arrival, Definition, Placement, Post, Strategy};

struct Rule<F>(F);

impl<F: FnMut(&Arrival) -> usize> Strategy for Rule<F> {
    fn place(&mut self, arrival: &Arrival, _: &mut Post) -> Placement {
        Placement::To(self.0(arrival))
    }
}

pub(super) fn definitions() -> [Definition; 4] {
    [
        Definition::new(
            "local",
            "rows stay with the worker that read them",
            |setup| {
                let worker = setup.worker;
                Rule(move |_: &Arrival| worker)
            },
        ),
        Definition::new(
            "random",
            "each whole batch goes to a worker drawn at random",
            |setup| {
                let (seed, workers) = (
                    (setup.setting("seed") as u64) << 48 ^ (setup.worker as u64) << 32,
                    setup.workers,
                );
                Rule(move |arrival: &Arrival| {
                    fastrand::Rng::with_seed(seed ^ arrival.batch.number).usize(..workers)
                })
            },
        )
        .setting("seed", 0.0, 0.0..=65_535.0),
        Definition::new("gather", "all rows go to worker 0", |_| {
            Rule(|_: &Arrival| 0)
        })
        .one_writer(),
        Definition::new(
            "hash",
            "a partition goes to the worker that its key hashes to",
            |setup| {
                let workers = setup.workers;
                Rule(move |arrival: &Arrival| arrival.key.owner(workers))
            },
        )
        .one_writer(),
    ]
}
