//! What a strategy is asked, and what it can answer.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::PartitionKey;

/// A rule that says which worker writes which rows. Each worker has one instance for each table of
/// a load, which lasts through all epochs.
pub trait Strategy {
    /// Says where one partition's rows of one batch go.
    fn place(&mut self, arrival: &Arrival, post: &mut Post) -> Placement;

    /// Responds to an event. A strategy that holds no rows and sends no messages needs none of
    /// them.
    fn react(&mut self, _event: Event, _post: &mut Post) {}
}

/// The rows that one batch has for one partition.
#[non_exhaustive]
pub struct Arrival<'a> {
    /// The partition that the rows belong to.
    pub key: &'a PartitionKey,
    /// The number of rows.
    pub rows: u64,
    /// The size of these very rows in memory. All sizes that a strategy sees are sizes in memory.
    pub bytes: u64,
    /// The batch that the rows are part of.
    pub batch: &'a Batch<'a>,
}

/// A batch that this worker has read, and how the load stands.
#[non_exhaustive]
pub struct Batch<'a> {
    /// The number of batches that came before this one on this worker.
    pub number: u64,
    /// The number of rows in the batch, over all its partitions.
    pub rows: u64,
    /// The size of the batch in memory.
    pub bytes: u64,
    /// An estimate of all the table's input. A query's output has none.
    pub total_bytes: Option<u64>,
    /// An estimate of what this worker has yet to read.
    pub unread_bytes: Option<u64>,
    /// An estimate of the size of the rows that fill a file to the table's target size.
    pub file_bytes: u64,
    /// The workers that earlier rows are still queueing for, in ascending order.
    pub backed_up: &'a [usize],
}

/// A strategy's decision on the rows that one batch has for one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// The given worker encodes the rows, into a file of its own.
    To(usize),
    /// The worker that read the rows encodes full row groups. The given worker joins them into its
    /// file, and gets the remainder as rows.
    Stitch(usize),
    /// As with `Stitch`, but the row groups wait where they were encoded, and make a file of their
    /// own whenever they reach the target size.
    Fill(usize),
    /// The rows stay here until [`Post::release`] says where they go.
    Hold,
    /// The rows travel to `encoder`, and the row groups that it makes travel on to `owner`, who
    /// joins them into its file. The definition must be [`relaying`](super::Definition::relaying).
    Via {
        /// The worker that encodes the rows. It may be this one.
        encoder: usize,
        /// The worker whose file they join.
        owner: usize,
    },
    /// The worker that read the rows encodes them, and writes the row groups straight into the
    /// given worker's file. Only their descriptions travel, and whatever is too small to write.
    Compose(usize),
    /// The rows are divided evenly among neighbouring workers. Each encodes its share into a file
    /// of its own.
    Split {
        /// The first of the workers.
        first: usize,
        /// How many there are.
        count: usize,
    },
}

impl Placement {
    /// Returns the worker whose file gets the rows, if one worker's does.
    pub(super) fn owner(self) -> Option<usize> {
        match self {
            Self::To(owner)
            | Self::Stitch(owner)
            | Self::Fill(owner)
            | Self::Compose(owner)
            | Self::Via { owner, .. } => Some(owner),
            Self::Hold | Self::Split { .. } => None,
        }
    }
}

/// Something that a strategy may react to.
#[non_exhaustive]
pub enum Event<'a> {
    /// A batch has been placed.
    Placed,
    /// Held rows must be released soon: memory is short, or their epoch has been read.
    Pressure,
    /// A message has come from the strategy of the same table on some worker. The messages of one
    /// sender come in order.
    Message(Message<'a>),
}

/// A message that a strategy sent with [`Post::send`].
pub struct Message<'a> {
    pub(super) from: usize,
    pub(super) bytes: &'a [u8],
}

impl Message<'_> {
    /// Returns the worker that sent the message.
    pub fn sender(&self) -> usize {
        self.from
    }

    /// Decodes the message. It panics unless `T` is the type that was sent, and a panic in a
    /// strategy fails the load.
    pub fn read<T: DeserializeOwned>(&self) -> T {
        bincode::deserialize(self.bytes).expect("a message is read as the type that was sent")
    }
}

/// A strategy's way to the other workers, to its held rows and to the report.
#[derive(Default)]
pub struct Post {
    pub(super) letters: Vec<(usize, Vec<u8>)>,
    pub(super) releases: Vec<(PartitionKey, Placement)>,
    pub(super) counts: BTreeMap<&'static str, u64>,
}

impl Post {
    /// Sends a message to the strategy of the same table on a worker, which may be this one.
    pub fn send(&mut self, worker: usize, message: &impl Serialize) {
        let bytes = bincode::serialize(message).expect("a message is plain data");
        self.letters.push((worker, bytes));
    }

    /// Sends the rows that are held for a partition, if any, to the worker that writes them.
    pub fn release(&mut self, key: &PartitionKey, worker: usize) {
        self.release_as(key, Placement::To(worker));
    }

    /// Places the rows that are held for a partition, if any, as if they had just been read.
    pub fn release_as(&mut self, key: &PartitionKey, placement: Placement) {
        self.releases.push((key.clone(), placement));
    }

    /// Adds to a counter that the definition declares. The report sums it over the workers.
    pub fn count(&mut self, counter: &'static str, amount: u64) {
        *self.counts.entry(counter).or_default() += amount;
    }
}
