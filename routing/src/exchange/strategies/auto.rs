//! The `auto` strategy, which is the default. It never writes more files than `hash` does, and
//! stitches wherever `hash` would be slower.

use foldhash::HashMap;

use crate::exchange::{Arrival, Definition, PartitionKey, Placement, Post, Setup, Strategy};

/// Where moving rows is dear, a partition with this share of a batch fills row groups within the
/// memory for them.
const WORTH_ENCODING: f64 = 0.03;
/// A partition needs this share of a batch to fill files of its own. Each one that does takes a
/// spill file, so there must be few at once.
const WORTH_FILLING: f64 = 0.2;

pub(super) fn definition() -> Definition {
    Definition::new(
        "auto",
        "hash, which stitches what is hot or dear to move, and spreads what fills many files",
        Auto::new,
    )
    .counter("hot_rows")
    .counter("filling_rows")
    .one_writer()
}

struct Auto {
    workers: usize,
    threads: usize,
    process: usize,
    /// Whether most workers read. With few readers, encoding at them would leave the others idle.
    has_readers: bool,
    /// For each worker, whether rows have ever queued for it.
    is_slow: Vec<bool>,
    /// The bytes of each partition that are kept here towards a file.
    filling: HashMap<PartitionKey, u64>,
}

impl Auto {
    fn new(setup: &Setup) -> Self {
        Self {
            workers: setup.workers,
            threads: setup.threads,
            process: setup.worker / setup.threads,
            has_readers: setup.readers * 2 > setup.workers,
            is_slow: vec![false; setup.workers],
            filling: HashMap::default(),
        }
    }

    /// Returns whether this worker will read enough of a partition to finish the file that it is
    /// filling. `share` is the partition's share of the batch.
    fn will_fill(&mut self, arrival: &Arrival, share: f64) -> bool {
        let batch = arrival.batch;
        let kept_before = self.filling.remove(arrival.key).unwrap_or(0);
        let kept = kept_before % batch.file_bytes.max(1) + arrival.bytes;
        let to_come = (batch.unread_bytes.unwrap_or(0) as f64 * share) as u64;
        if kept + to_come < batch.file_bytes {
            return false;
        }
        self.filling.insert(arrival.key.clone(), kept);
        true
    }
}

impl Strategy for Auto {
    fn place(&mut self, arrival: &Arrival, post: &mut Post) -> Placement {
        let owner = arrival.key.owner(self.workers);
        let share = arrival.rows as f64 / arrival.batch.rows as f64;
        if arrival.batch.backed_up.binary_search(&owner).is_ok() {
            self.is_slow[owner] = true;
        }
        // Above a fifth of a worker's share, one key can unbalance a hash (Nasir et al., arXiv
        // 1510.05714).
        let is_heavy = self.has_readers && share * self.workers as f64 >= 0.2;
        let is_dear =
            self.is_slow[owner] || (self.has_readers && owner / self.threads != self.process);
        let is_hot = is_heavy || (is_dear && share >= WORTH_ENCODING);
        if !is_hot {
            return Placement::To(owner);
        }
        post.count("hot_rows", arrival.rows);
        if share >= WORTH_FILLING && self.will_fill(arrival, share) {
            post.count("filling_rows", arrival.rows);
            return Placement::Fill(owner);
        }
        Placement::Stitch(owner)
    }
}
