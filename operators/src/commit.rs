//! On worker 0: collects what the sinks report, and tells the engine of each epoch that is whole.
//!
//! Frontier: it has no output. An epoch is whole when the frontier has passed it and no sink has said that the job
//! stopped; a sink says so at a time no later than any epoch that lost rows.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use tideload_base::{Error, Result};
use tideload_planner::WrittenFile;
use tideload_routing::PartitionKey;
use tideload_routing::exchange::Reads;
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::Exchange;

use crate::{Epoch, Flow, Job, Measures, Tally};

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// A worker, and its part of an epoch. The files are durable.
    Closed(usize, Vec<WrittenFile>, Box<Tally>),
    /// They go with the next epoch that is whole.
    Measured(Box<Measures>),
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

#[derive(Default)]
struct Collected {
    files: Vec<WrittenFile>,
    tally: Box<Tally>,
    reads: Reads,
    /// Of the partitions that may have only one, by table and key.
    writers: HashMap<(usize, PartitionKey), usize>,
}

impl Collected {
    /// Fails if a strategy has broken its promise of one writer, which would double keys or buckets.
    fn add(
        &mut self,
        worker: usize,
        files: Vec<WrittenFile>,
        tally: Tally,
        job: &Job,
    ) -> Result<()> {
        tally.reads.iter().for_each(|(partition, bytes)| {
            self.reads
                .add(*partition, worker / job.resources.threads, *bytes)
        });
        self.tally.merge(tally);
        let second_writer = files.iter().find_map(|file| {
            let obstacle = job.plan.tables[file.table].obstacle_to_splitting()?;
            (*self
                .writers
                .entry((file.table, file.partition.clone()))
                .or_insert(worker)
                != worker)
                .then_some(obstacle)
        });
        self.files.extend(files);
        let name = &job.plan.settings.exchange;
        second_writer.map_or(Ok(()), |obstacle| {
            Err(Error::statement(format_args!(
                "exchange {name} gave a partition to two workers, but {obstacle}"
            )))
        })
    }
}

pub fn commit(reports: Stream<'_, Epoch, Vec<Report>>, flow: &Rc<Flow>) {
    let mut is_reporting = reports.scope().index() == 0;
    let mut builder = flow.operator("commit", reports.scope());
    let mut input = builder.new_input(reports, Exchange::new(|_: &Report| 0));
    let (job, mut is_whole) = (flow.job.clone(), true);
    let (mut epochs, mut measures) = (BTreeMap::<Epoch, Collected>::new(), Measures::default());
    builder.build(move |_| {
        move |frontiers| {
            input.for_each(|time, reports| {
                for report in reports.drain(..) {
                    match report {
                        Report::Closed(worker, files, tally) => {
                            let epoch = epochs
                                .entry(*time.least().expect("a message has a time"))
                                .or_default();
                            if let Err(error) = epoch.add(worker, files, *tally, &job) {
                                is_whole = false;
                                job.host.report(Event::Failed(error));
                                job.stop();
                            }
                        }
                        Report::Measured(more) => measures.merge(*more),
                        Report::Stopped(errors) => {
                            is_whole = false;
                            errors
                                .into_iter()
                                .for_each(|error| job.host.report(Event::Failed(error)));
                        }
                    }
                }
            });
            for (
                _,
                Collected {
                    files,
                    mut tally,
                    reads,
                    ..
                },
            ) in epochs.extract_if(.., |epoch, _| !frontiers[0].less_equal(epoch))
            {
                tally.bounds = reads.bounds(job.resources.threads * job.resources.processes);
                tally.measures = std::mem::take(&mut measures);
                job.host.report(Event::Epoch {
                    files,
                    tally,
                    is_whole,
                });
            }
            if frontiers[0].is_empty() && std::mem::take(&mut is_reporting) {
                job.host.report(Event::Ended);
            }
        }
    });
}
