//! A strategy from outside Tideload: W-Choices (Nasir et al., arXiv 1510.05714), with exact counts
//! for a sketch.
//!
//! This program is `tideload-bench` with one more strategy:
//!
//! ```sh
//! cargo run --release --example w_choices -- run --set exchange=w_choices load.sql
//! cargo run --release --example w_choices -- sweep bench/sweeps/quick.toml
//! ```

use std::collections::HashMap;
use std::process::ExitCode;

use tideload::exchange::{Arrival, Definition, PartitionKey, Placement, Post, Strategy, register};

/// A frequent key may go to any worker. The others choose between two.
struct WChoices {
    /// A key is frequent once it has more than this part of one worker's fair share of the bytes.
    head_share: f64,
    /// The bytes that have been sent to each worker.
    sent: Vec<u64>,
    /// The bytes that have been seen of each key.
    seen: HashMap<PartitionKey, u64>,
}

impl Strategy for WChoices {
    fn place(&mut self, arrival: &Arrival, post: &mut Post) -> Placement {
        let workers = self.sent.len();
        let total = self.sent.iter().sum::<u64>().max(arrival.batch.bytes);
        let seen = self.seen.entry(arrival.key.clone()).or_default();
        *seen += arrival.bytes;
        let is_frequent = *seen as f64 * workers as f64 > total as f64 * self.head_share;
        let choices: Vec<usize> = if is_frequent {
            post.count("head_rows", arrival.rows);
            (0..workers).collect()
        } else {
            let first = arrival.key.digest(1) as usize % workers;
            let second = arrival.key.digest(2) as usize % workers;
            vec![first, second]
        };
        let worker = choices
            .into_iter()
            .min_by_key(|worker| self.sent[*worker])
            .expect("there is a choice");
        self.sent[worker] += arrival.bytes;
        Placement::To(worker)
    }
}

fn main() -> ExitCode {
    let definition = Definition::new(
        "w_choices",
        "frequent keys go to the least loaded worker",
        |setup| WChoices {
            head_share: setup.setting("head_share"),
            sent: vec![0; setup.workers],
            seen: HashMap::new(),
        },
    );
    let definition = definition
        .setting("head_share", 0.2, 0.0..=1.0)
        .counter("head_rows");
    register(definition).expect("the name is free");
    tideload_bench::main()
}
