//! Takes splits from the process's queue as this worker becomes free, and opens their files.
//!
//! Frontier: it holds a capability at or before the epoch of every split that its process has left.

use std::rc::Rc;
use std::sync::Arc;

use tideload_base::SourceFile;
use tideload_planner::{InputKind, Split};
use timely::dataflow::{Scope, Stream};

use crate::{Epoch, Flow, Job, Stage, StoreOf};

/// How many splits of a remote store are fetched or parsed at once, by each worker.
const REMOTE_AHEAD: usize = 3;
/// How many parsed splits may wait for their starts to be confirmed.
const MAX_WAITING: usize = 4;
/// A split of text is read from a little before its start, to a little past its end.
const MARGINS: (u64, u64) = (64, 32 << 10);

pub struct Claimed {
    pub(crate) split: usize,
    pub(crate) file: Option<Arc<dyn SourceFile>>,
}

pub fn source<'scope>(
    scope: Scope<'scope, Epoch>,
    flow: &Rc<Flow>,
) -> Stream<'scope, Epoch, Vec<Claimed>> {
    let mut builder = flow.operator("source", scope);
    let (mut output, stream) = builder.new_output();
    let flow = flow.clone();
    // An open split holds its text and its columns.
    let affordable =
        (flow.job.resources.memory() as u64 / 8 / flow.job.plan.split_size()).max(1) as usize;
    builder.build(move |mut capabilities| {
        let (mut capability, mut ahead) = (capabilities.pop(), 1);
        move |_| {
            let (job, _timer) = (&flow.job, flow.enter(Stage::Source));
            let Some(held) = &mut capability else { return };
            while flow.unread_splits.get() < ahead
                && flow.open_splits.get() < affordable.min(ahead + MAX_WAITING)
            {
                let Some((split, epoch)) = job.claim() else {
                    break;
                };
                held.downgrade(&epoch);
                let file = match &job.plan.inputs[job.plan.splits[split].input].kind {
                    InputKind::File(file) => {
                        ahead = if job.host.is_remote(file) {
                            REMOTE_AHEAD
                        } else {
                            1
                        };
                        match open(job, &job.plan.splits[split], file) {
                            Ok(file) => Some(file),
                            Err(error) => return flow.fail(error),
                        }
                    }
                    _ => None,
                };
                flow.unread_splits.update(|count| count + 1);
                flow.open_splits.update(|count| count + 1);
                output
                    .activate()
                    .give(&*held, &mut vec![Claimed { split, file }]);
            }
            match job.next_epoch() {
                Some(epoch) => held.downgrade(&epoch),
                None => capability = None,
            }
        }
    });
    stream
}

fn open(
    job: &Job,
    split: &Split,
    file: &tideload_base::FileVersion,
) -> tideload_base::Result<Arc<dyn SourceFile>> {
    let (input, range) = (&job.plan.inputs[split.input], &split.range);
    // Only its footer can say which bytes of a large columnar file are needed.
    let ahead = match job.plan.spec(split.input).is_columnar() && *range != (0..file.size) {
        true => file.size.saturating_sub(64 << 10)..file.size,
        false => range.start.saturating_sub(MARGINS.0)..range.end + MARGINS.1,
    };
    job.host
        .open(StoreOf::Source(input.source), file, ahead)
        .map_err(|error| error.at(input.name()))
}
