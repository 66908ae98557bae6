//! What an operator has to say about one epoch. It all ends at `commit`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tideload_routing::PartitionKey;
use tideload_routing::exchange::PartitionRead;

use crate::tally::Tally;

/// The counts of one epoch, from one operator or from several.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Counts {
    /// The part that reaches the report.
    pub tally: Tally,
    /// Whether an operator had stopped before it was done with the epoch.
    pub has_lost_rows: bool,
    /// When the epoch's first split was dealt, by the clock of process 0.
    pub opened_at: Option<Duration>,
    /// How much a worker read of each partition. The bounds of the exchange follow from it.
    pub reads: Vec<PartitionRead>,
    /// The partitions that a worker wrote, of the tables where a partition may have only one writer.
    pub sole_writes: Vec<SoleWrite>,
}

/// A partition that no other worker may have written.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct SoleWrite {
    pub table: usize,
    pub partition: PartitionKey,
}

impl Counts {
    pub(crate) fn merge(&mut self, other: Self) {
        self.tally.merge(other.tally);
        self.has_lost_rows |= other.has_lost_rows;
        self.opened_at = self.opened_at.or(other.opened_at);
        self.reads.extend(other.reads);
        self.sole_writes.extend(other.sole_writes);
    }
}
