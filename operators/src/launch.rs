//! What passes between the dataflow and the thread in process 0 that runs the statement.

use arrow::array::RecordBatch;
use futures::channel::mpsc::UnboundedSender;
use futures::stream::BoxStream;
use tideload_base::{Error, Result};
use tideload_planner::{Input, Written};

use crate::tally::Tally;
use crate::trace::Trace;

/// Inputs that are found as they are asked for, in source order.
pub type InputStream = Box<dyn Iterator<Item = Result<Input>> + Send>;

/// The rows of an input of the kind `Batches`. Polling it must not block.
pub type BatchStream = BoxStream<'static, Result<RecordBatch>>;

/// All the inputs of a load, in source order.
pub enum Inputs {
    /// They have been listed.
    Listed(Vec<Input>),
    /// They are listed while the load runs.
    Unlisted(InputStream),
}

/// How far the reading of a load has come. It includes the splits that an earlier attempt has sealed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    /// The splits that have been read to their end.
    pub splits: u64,
    /// The bytes of input that have been read.
    pub bytes: u64,
    /// The rows that this attempt has read.
    pub rows: u64,
}

/// An epoch that every operator is done with.
pub struct EndedEpoch {
    /// Its files and manifests, which are durable.
    pub written: Written,
    /// What became of its rows.
    pub tally: Tally,
    /// Whether it, and every epoch before it, has all its rows.
    pub is_whole: bool,
}

/// What the dataflow tells the statement.
pub enum Event {
    /// More has been read.
    Progress(Progress),
    /// An epoch has ended. Epochs come in order.
    Epoch(Box<EndedEpoch>),
    /// Some workers have done this. It comes only if the settings ask for a trace.
    Traced(Vec<Trace>),
    /// An operator has failed, and the job is stopping.
    Failed(Error),
    /// Every worker is done with the job.
    Ended,
    /// The cluster has broken, and the job will say nothing more.
    Lost(Error),
}

/// What the statement can ask of its dataflow. A request that comes after the end does nothing.
pub struct Controls {
    pub(crate) cuts: UnboundedSender<()>,
    pub(crate) stops: UnboundedSender<()>,
}

impl Controls {
    /// Has the next split start a new epoch.
    pub fn cut_epoch(&self) {
        if self.cuts.unbounded_send(()).is_err() {
            tracing::debug!("no split is left to start an epoch");
        }
    }

    /// Ends the job on every worker, soon.
    pub fn stop(&self) {
        if self.stops.unbounded_send(()).is_err() {
            tracing::debug!("the job has ended before it was stopped");
        }
    }
}

/// Sends an event, unless the statement has given up on the job.
pub(crate) fn announce(events: &crossbeam_channel::Sender<Event>, event: Event) {
    if events.send(event).is_err() {
        tracing::debug!("no one waits for this job any more");
    }
}
