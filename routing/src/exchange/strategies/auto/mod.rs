//! The `auto` strategy, which is the default. It writes as few files as `hash` does, and shares out
//! the encoding wherever `hash` would be slower.
//!
//! On a small cluster each reader sees enough of a hot partition to fill row groups, and decides
//! alone. On a large one it does not, so the workers agree on a plan first. See `planned.rs`.

mod plan;
mod planned;

use foldhash::{HashMap, HashSet};

use self::planned::Planned;
use crate::exchange::{
    Allowed, Arrival, Definition, Event, PartitionKey, Placement, Post, Setup, Strategy,
};

/// A cluster of this many workers follows a plan.
const PLANNED_FROM_WORKERS: usize = 8;
/// Where moving rows is dear, a partition with this share of a batch fills row groups within the
/// memory for them.
const WORTH_ENCODING: f64 = 0.03;
/// A partition needs this share of a batch to fill files of its own. Each one that does takes a
/// spill file, so there must be few at once.
const WORTH_FILLING: f64 = 0.2;
/// So many bytes in memory usually encode to a few parts of a multipart upload.
const WORTH_COMPOSING: u64 = 32 << 20;
/// A reader sorts a heavy partition itself if it will have this part of a file's bytes in memory.
const WORTH_SORTING: u64 = 8;

pub(super) fn definition() -> Definition {
    Definition::new(
        "auto",
        "one file a partition, with the encoding of heavy ones shared among the workers",
        Auto::new,
    )
    .counter("hot_rows")
    .counter("filling_rows")
    .counter("relayed_rows")
    .counter("composed_rows")
    .one_writer()
    .relaying(PLANNED_FROM_WORKERS)
}

struct Auto {
    worker: usize,
    workers: usize,
    threads: usize,
    table: Allowed,
    /// Whether most workers read. With few readers, encoding at them would leave the others idle.
    has_readers: bool,
    /// For each worker, whether rows have ever queued for it.
    is_slow: Vec<bool>,
    /// The bytes of each partition that are kept here towards a file.
    filling: HashMap<PartitionKey, u64>,
    /// The partitions that this worker has begun to compose or to sort. A change of mind would
    /// leave it with a scrap.
    kept: HashSet<PartitionKey>,
    /// Only a large cluster has it.
    planned: Option<Planned>,
}

/// Returns the share of its batch that an arrival has.
fn share_of(arrival: &Arrival) -> f64 {
    arrival.bytes as f64 / arrival.batch.bytes.max(1) as f64
}

/// Estimates the bytes of a partition that this worker has yet to read.
fn bytes_to_come(arrival: &Arrival) -> u64 {
    (arrival.batch.unread_bytes.unwrap_or(0) as f64 * share_of(arrival)) as u64
}

impl Auto {
    fn new(setup: &Setup) -> Self {
        let has_readers = setup.readers * 2 > setup.workers;
        let mut planned = None;
        if setup.workers >= PLANNED_FROM_WORKERS {
            planned = Some(Planned::new(setup, has_readers));
        }
        Self {
            worker: setup.worker,
            workers: setup.workers,
            threads: setup.threads,
            table: setup.table,
            has_readers,
            is_slow: vec![false; setup.workers],
            filling: HashMap::default(),
            kept: HashSet::default(),
            planned,
        }
    }

    /// Returns whether this worker will read enough of a partition to finish the file that it is
    /// filling.
    fn will_fill(&mut self, arrival: &Arrival) -> bool {
        let file_bytes = arrival.batch.file_bytes.max(1);
        let kept_before = self.filling.remove(arrival.key).unwrap_or(0);
        let kept = kept_before % file_bytes + arrival.bytes;
        if kept + bytes_to_come(arrival) < file_bytes {
            return false;
        }
        self.filling.insert(arrival.key.clone(), kept);
        true
    }

    /// Returns whether this worker has had, or expects, so many bytes of a partition.
    fn keeps(&mut self, arrival: &Arrival, least_bytes: u64) -> bool {
        if self.kept.contains(arrival.key) {
            return true;
        }
        if arrival.bytes + bytes_to_come(arrival) < least_bytes {
            return false;
        }
        self.kept.insert(arrival.key.clone());
        true
    }

    /// Sorted row groups cannot be stitched, so a heavy partition of a sorted table is shared out
    /// as whole files.
    fn sorts_here(&mut self, arrival: &Arrival) -> bool {
        let is_heavy = share_of(arrival) * self.workers as f64 > 1.0;
        self.table.is_sorted
            && self.table.can_split
            && self.has_readers
            && is_heavy
            && self.keeps(arrival, arrival.batch.file_bytes / WORTH_SORTING)
    }

    /// Composing wins between processes that write to an object store. A mounted file system may
    /// not take two writers in one file, and nothing tells, so it is not tried there.
    fn composes(&mut self, arrival: &Arrival) -> bool {
        self.table.can_compose
            && self.table.is_in_object_store
            && self.has_readers
            && self.workers > self.threads
            && self.keeps(arrival, WORTH_COMPOSING)
    }

    /// The choice of a small cluster.
    fn place_alone(&mut self, arrival: &Arrival) -> Placement {
        let owner = arrival.key.owner(self.workers);
        let share = share_of(arrival);
        if arrival.batch.backed_up.binary_search(&owner).is_ok() {
            self.is_slow[owner] = true;
        }
        // Above a fifth of a worker's share, one key can unbalance a hash (Nasir et al., arXiv
        // 1510.05714).
        let is_heavy = self.has_readers && share * self.workers as f64 >= 0.2;
        let is_far = owner / self.threads != self.worker / self.threads;
        let is_dear = self.is_slow[owner] || (self.has_readers && is_far);
        if is_heavy || (is_dear && share >= WORTH_ENCODING) {
            return Placement::Stitch(owner);
        }
        Placement::To(owner)
    }

    /// Finds a cheaper way to the files for rows that this worker is to encode.
    fn improve(&mut self, placement: Placement, arrival: &Arrival, post: &mut Post) -> Placement {
        let owner = match placement {
            Placement::Stitch(owner) => owner,
            Placement::Via { encoder, owner } if encoder == self.worker => owner,
            _ => return placement,
        };
        post.count("hot_rows", arrival.rows);
        let share = share_of(arrival);
        if share >= WORTH_ENCODING && self.composes(arrival) {
            post.count("composed_rows", arrival.rows);
            return Placement::Compose(owner);
        }
        if share >= WORTH_FILLING && self.will_fill(arrival) {
            post.count("filling_rows", arrival.rows);
            return Placement::Fill(owner);
        }
        placement
    }
}

impl Strategy for Auto {
    fn place(&mut self, arrival: &Arrival, post: &mut Post) -> Placement {
        if self.sorts_here(arrival) {
            post.count("filling_rows", arrival.rows);
            return Placement::To(self.worker);
        }
        let placement = match &mut self.planned {
            Some(planned) => planned.place(arrival, post),
            None => self.place_alone(arrival),
        };
        self.improve(placement, arrival, post)
    }

    fn react(&mut self, event: Event, post: &mut Post) {
        if let Some(planned) = &mut self.planned {
            planned.react(event, post);
        }
    }
}
