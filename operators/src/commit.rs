//! On worker 0: collects what the sinks report, and tells the engine of each epoch that is whole.
//!
//! Frontier: it has no output. An epoch is whole when the frontier has passed it and no sink has said that the job
//! stopped; a sink says so at a time no later than any epoch that lost rows.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use tideload_formats::Error;
use tideload_planner::WrittenFile;
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::Exchange;

use crate::{Epoch, Flow, Tally};

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// One worker's part of an epoch. The files are durable.
    Closed(Vec<WrittenFile>, Box<Tally>),
    /// With the errors that this worker met itself.
    Stopped(Vec<Error>),
}

pub enum Event {
    /// Epochs come in order.
    Epoch {
        files: Vec<WrittenFile>,
        tally: Box<Tally>,
        is_whole: bool,
    },
    Failed(Error),
    /// Every worker is done with the job.
    Ended,
}

pub fn commit(reports: Stream<'_, Epoch, Vec<Report>>, flow: &Rc<Flow>) {
    let mut is_reporting = reports.scope().index() == 0;
    let mut builder = flow.operator("commit", reports.scope());
    let mut input = builder.new_input(reports, Exchange::new(|_: &Report| 0));
    let (job, mut is_whole) = (flow.job.clone(), true);
    let mut epochs: BTreeMap<Epoch, (Vec<WrittenFile>, Box<Tally>)> = BTreeMap::new();
    builder.build(move |_| {
        move |frontiers| {
            input.for_each(|time, reports| {
                for report in reports.drain(..) {
                    match report {
                        Report::Closed(files, tally) => {
                            let epoch = epochs.entry(*time.least().expect("a message has a time")).or_default();
                            epoch.0.extend(files);
                            epoch.1.merge(*tally);
                        }
                        Report::Stopped(errors) => {
                            is_whole = false;
                            errors.into_iter().for_each(|error| job.host.report(Event::Failed(error)));
                        }
                    }
                }
            });
            for (_, (files, tally)) in epochs.extract_if(.., |epoch, _| !frontiers[0].less_equal(epoch)) {
                job.host.report(Event::Epoch { files, tally, is_whole });
            }
            if frontiers[0].is_empty() && std::mem::take(&mut is_reporting) {
                job.host.report(Event::Ended);
            }
        }
    });
}
