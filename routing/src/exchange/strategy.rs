//! What a strategy is asked, and what it can answer.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::PartitionKey;

/// Each worker has one for each table of a load. It lasts through all epochs.
pub trait Strategy {
    /// Says where one partition's rows of one batch go.
    fn place(&mut self, arrival: &Arrival, post: &mut Post) -> Placement;

    /// A strategy that holds no rows and sends no messages needs none of these events.
    fn react(&mut self, _event: Event, _post: &mut Post) {}
}

/// The rows that one batch has for one partition.
#[non_exhaustive]
pub struct Arrival<'a> {
    pub key: &'a PartitionKey,
    pub rows: u64,
    /// In memory, as are all sizes that a strategy sees.
    pub bytes: u64,
    pub batch: &'a Batch<'a>,
}

/// A batch that this worker has read, and how the load stands.
#[non_exhaustive]
pub struct Batch<'a> {
    /// How many came before it on this worker.
    pub number: u64,
    pub rows: u64,
    pub bytes: u64,
    /// An estimate of all the table's input. A query's output has none.
    pub total_bytes: Option<u64>,
    /// An estimate of what this worker has yet to read.
    pub unread_bytes: Option<u64>,
    /// An estimate of the rows that fill a file to the table's target size.
    pub file_bytes: u64,
    /// The workers, in order, that earlier rows are still queueing for.
    pub backed_up: &'a [usize],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// This worker encodes the rows, into a file of its own.
    To(usize),
    /// Encode full row groups here. This worker joins them into its file, and gets the remainder as rows.
    Stitch(usize),
    /// Like `Stitch`, but row groups wait here, and make a file of their own whenever they reach the target size.
    Fill(usize),
    /// Keep the rows until [`Post::release`] says where they go.
    Hold,
}

#[non_exhaustive]
pub enum Event<'a> {
    /// A batch has been placed.
    Placed,
    /// Held rows must be released soon: memory is short, or their epoch has been read.
    Pressure,
    /// From the strategy of the same table on some worker. Those of one sender come in order.
    Message(Message<'a>),
}

pub struct Message<'a> {
    pub(super) from: usize,
    pub(super) bytes: &'a [u8],
}

impl Message<'_> {
    /// The worker that sent it.
    pub fn sender(&self) -> usize {
        self.from
    }

    /// Panics unless `T` is the type that was sent. A strategy's panic fails the load.
    pub fn read<T: DeserializeOwned>(&self) -> T {
        bincode::deserialize(self.bytes).expect("a message is read as the type that was sent")
    }
}

/// A strategy's way to the other workers, to its held rows and to the report.
#[derive(Default)]
pub struct Post {
    pub(super) letters: Vec<(usize, Vec<u8>)>,
    pub(super) releases: Vec<(PartitionKey, usize)>,
    pub(super) counts: BTreeMap<&'static str, u64>,
}

impl Post {
    /// A worker may send to itself.
    pub fn send(&mut self, worker: usize, message: &impl Serialize) {
        self.letters.push((
            worker,
            bincode::serialize(message).expect("a message is plain data"),
        ));
    }

    /// Sends the rows that are held for a partition, if there are any, to the worker that writes them.
    pub fn release(&mut self, key: &PartitionKey, worker: usize) {
        self.releases.push((key.clone(), worker));
    }

    /// Adds to a counter that the definition declares. The report sums it over the workers.
    pub fn count(&mut self, counter: &'static str, amount: u64) {
        *self.counts.entry(counter).or_default() += amount;
    }
}
