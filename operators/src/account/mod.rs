//! On every thread: adds up what the operators of the thread have counted, and sends it to `commit`. It also passes
//! their errors on at once, and a stop from `commit` back to them.
//!
//! Frontier: it holds a capability for the first epoch that any operator of the cluster is still working on. So an
//! error always has a way out, and the last measures leave before the last epoch ends.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use timely::dataflow::channels::pact::Pipeline;

use crate::Epoch;
use crate::counts::Counts;
use crate::job::Job;
use crate::measures::{Measures, ProcessUse};
use crate::messages::Report;
use crate::shell::{
    Edge, Envelope, Inbox, LocalMailbox, Shell, epoch_at, first_open_epoch, time_of,
};
use crate::stop::{Remark, Stop};
use crate::usage::{peak_memory_bytes, process_cpu_time};

pub(crate) struct Account {
    job: Arc<Job>,
    is_coordinator: bool,
    remarks: Inbox<Remark>,
    stops: Inbox<Stop>,
    operators: Vec<LocalMailbox<Stop>>,
    epochs: BTreeMap<Epoch, Counts>,
    measures: Measures,
    /// The CPU time of the process when it was last measured.
    cpu_time: Duration,
}

impl Account {
    /// `peer` is timely's index of this thread.
    pub(crate) fn new(
        job: Arc<Job>,
        peer: usize,
        remarks: Inbox<Remark>,
        stops: Inbox<Stop>,
        operators: Vec<LocalMailbox<Stop>>,
    ) -> Self {
        Self {
            is_coordinator: job.resources.worker_at(peer).is_none(),
            job,
            remarks,
            stops,
            operators,
            epochs: BTreeMap::new(),
            measures: Measures::default(),
            cpu_time: process_cpu_time(),
        }
    }

    fn add(&mut self, epoch: Epoch, counts: Counts) {
        self.epochs.entry(epoch).or_default().merge(counts);
    }

    fn measure_process(&mut self) {
        let before = std::mem::replace(&mut self.cpu_time, process_cpu_time());
        let used = ProcessUse {
            address: self.job.resources.address.clone(),
            cpu_seconds: (self.cpu_time - before).as_secs_f64(),
            peak_memory_bytes: peak_memory_bytes(),
        };
        self.measures.peak_memory_bytes = used.peak_memory_bytes;
        self.measures
            .processes
            .insert(self.job.resources.process, used);
    }

    /// The reports that are due, now that the first open epoch has gone from `held` to `first_open`.
    fn reports(&mut self, held: Epoch, first_open: Option<Epoch>) -> Vec<(Epoch, Report)> {
        for stop in &mut self.stops {
            for operator in &self.operators {
                operator.post(stop.clone());
            }
        }
        let mut reports = Vec::new();
        for remark in &mut self.remarks {
            match remark {
                Remark::Failed(failure) => reports.push((held, Report::Failed(failure))),
                Remark::Measured(measures) => self.measures.merge(measures),
            }
        }
        if first_open == Some(held) {
            return reports;
        }
        if self.is_coordinator {
            self.measure_process();
        }
        reports.push((
            held,
            Report::Measured(Box::new(std::mem::take(&mut self.measures))),
        ));
        let process = self.job.resources.process;
        for (epoch, counts) in self
            .epochs
            .extract_if(..first_open.unwrap_or(Epoch::MAX), |_, _| true)
        {
            reports.push((
                epoch,
                Report::Counted {
                    process,
                    counts: Box::new(counts),
                },
            ));
        }
        reports
    }
}

pub(crate) fn build<'scope>(
    shell: Shell<'scope>,
    counts: Edge<'scope, Counts>,
    mut account: Account,
) -> Edge<'scope, Report> {
    let mut builder = shell.into_builder();
    let mut input = builder.new_input(counts, Pipeline);
    let (mut output, reports) = builder.new_output();
    let leader = account.job.resources.coordinator_of(0);
    builder.build(move |mut capabilities| {
        let mut capability = capabilities.pop();
        move |frontiers| {
            input.for_each(|time, envelope| {
                let epoch = epoch_at(*time.least().expect("a message has a time"));
                account.add(epoch, envelope.message.take().unwrap_or_default());
            });
            let Some(held) = &mut capability else { return };
            let first_open = first_open_epoch(&frontiers[0]);
            for (epoch, report) in account.reports(epoch_at(*held.time()), first_open) {
                output.activate().give(
                    &held.delayed(&time_of(epoch)),
                    &mut Envelope::new(leader, report),
                );
            }
            match first_open {
                Some(epoch) if epoch > epoch_at(*held.time()) => held.downgrade(&time_of(epoch)),
                Some(_) => {}
                None => capability = None,
            }
        }
    });
    reports
}

#[cfg(test)]
mod tests;
