//! The messages between the operators, in the order that a row meets them. Those of the exchange itself are in
//! `parcel.rs`.

use std::time::Duration;

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use tideload_base::Slot;
use tideload_formats::encode::EncodedGroup;
use tideload_formats::{Decoded, SplitBounds};
use tideload_planner::{Position, Split, Written};
use tideload_routing::{PartitionKey, Rows};

use crate::counts::Counts;
use crate::measures::Measures;
use crate::parcel::Item;
use crate::stop::Failure;

/// From `enumerate` to `read`.
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// Read this split. Without a `start`, its first record has to be guessed.
    Read {
        split: Split,
        start: Option<Position>,
        outlook: Outlook,
    },
    /// A split that was dealt without a start truly starts here.
    Start(Position),
}

/// How a load stood when a split was dealt. Strategies plan by it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outlook {
    /// The bytes of input that had been listed for the split's table.
    pub table_bytes: u64,
    /// The share of the listed input that had not been read.
    pub unread_share: f64,
}

/// From `read` back to `enumerate`.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Request {
    /// This worker has room for one more split.
    Split { worker: usize },
    /// The records of a split of text turned out to lie here.
    Ended { split: usize, bounds: SplitBounds },
    /// So much more has been read.
    Advanced { bytes: u64, rows: u64 },
    /// The last batch of a split has left `read`.
    Finished { split: usize },
}

/// From `read` to `transform`: one batch of decoded columns.
pub(crate) struct Parsed {
    pub split: Split,
    /// The rows of the split that earlier batches had.
    pub rows_before: u64,
    pub decoded: Decoded,
    pub outlook: Outlook,
}

/// From `transform` to `route`: rows that have a table's columns. There may be none.
pub(crate) struct Shaped {
    pub table: usize,
    pub batch: RecordBatch,
    /// How much of the input the rows came from.
    pub input_bytes: u64,
    pub outlook: Outlook,
}

/// From `route` to `stitch`.
pub(crate) enum Routed {
    /// Rows that their writer encodes.
    ToWriter {
        table: usize,
        writer: usize,
        rows: Rows,
    },
    /// Rows that this worker encodes, with what becomes of each partition's row groups.
    ToStitch {
        table: usize,
        rows: Rows,
        stitchings: Vec<(PartitionKey, Stitching)>,
    },
    /// Rows that `merge` encodes on another worker, or on this one, with the owner of each run.
    ToEncoder {
        table: usize,
        encoder: usize,
        rows: Rows,
        owners: Vec<usize>,
    },
    /// All that came of one batch has gone before this.
    EndOfBatch,
}

/// What becomes of the row groups that a worker encodes for a partition which another worker owns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stitching {
    /// The worker whose file they join.
    pub owner: usize,
    pub manner: Manner,
}

/// How row groups reach a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Manner {
    /// Full ones are sent to the owner. What is left is sent as rows.
    SendFull,
    /// All are sent to the owner, a last short one too.
    SendAll,
    /// They wait here, in case they fill a file of their own.
    Fill,
    /// `compose` writes them into the owner's file.
    Compose,
}

/// From `stitch` through `compose` to `send`, and from `merge` to the second `send`.
pub(crate) enum Outgoing {
    /// Something for a worker to write.
    Item { writer: usize, item: Item },
    /// A row group that `compose` takes, for the file of its owner.
    ToCompose {
        table: usize,
        key: PartitionKey,
        owner: usize,
        group: EncodedGroup,
    },
    /// `read` waits for [`Room`] before it gives its next batch, and `merge` before it gives credit.
    EndOfBatch,
    /// `stitch` waits for [`Room`] before it takes the next row group from the disk.
    EndOfParkedGroup,
}

/// From `send` back to `read` or `stitch`: the credit for one more batch or row group.
pub(crate) struct Room;

/// To `route`, from the operators after it and from `route` on other workers.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum RouteMail {
    /// From the strategy of a table on some worker.
    Letter {
        from: usize,
        table: usize,
        bytes: Vec<u8>,
    },
    /// From `send`: the workers, in order, that rows are queueing for.
    BackedUp(Vec<usize>),
    /// From `stitch`: so many bytes in memory fill a file of the table.
    FileBytes { table: usize, bytes: u64 },
}

/// From `write` back to `send`: a parcel has been taken in.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Credit {
    pub writer: usize,
    pub bytes: usize,
    /// When the parcel's first rows were routed, by its sender's clock.
    pub opened_at: Duration,
}

/// From `write` back to `compose`: the room that it asked for.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Grant {
    /// The number of the request.
    pub number: u64,
    pub slot: Slot,
}

/// From `account` and `manifests` to `commit`.
#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    /// The counts of one thread in this process.
    Counted {
        process: usize,
        counts: Box<Counts>,
    },
    /// They go with the next epoch that ends.
    Measured(Box<Measures>),
    /// Files and manifests that are durable.
    Written(Written),
    Failed(Failure),
}
