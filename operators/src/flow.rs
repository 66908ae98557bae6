//! What the operators of one worker share: the gate that holds back input, their counts, their times and their errors.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tideload_base::{Error, ErrorKind, Result};
use timely::dataflow::Scope;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::scheduling::Activator;

use crate::measures::{Measures, Stage, peak_memory_bytes};
use crate::{Epoch, Job, Notice, Tally};

pub struct Flow {
    pub(crate) job: Arc<Job>,
    pub(crate) worker: usize,
    /// Splits that the source has issued and parse has not read to their end.
    pub(crate) unread_splits: Cell<usize>,
    /// Splits that the source has issued and parse has not let go of.
    pub(crate) open_splits: Cell<usize>,
    /// Whether a batch has left parse and not yet reached route.
    pub(crate) is_batch_underway: Cell<bool>,
    /// Whether route holds as many rows as it may while it waits for credit.
    pub(crate) is_congested: Cell<bool>,
    pub(crate) tallies: RefCell<BTreeMap<Epoch, Tally>>,
    pub(crate) errors: RefCell<Vec<Error>>,
    /// Since the sink last sent them on.
    pub(crate) measures: RefCell<Measures>,
    /// The stage that is running, and since when its time has not been charged.
    running: Cell<Option<(Stage, Instant)>>,
    operators: RefCell<Vec<Activator>>,
}

/// While it lives, time is charged to its stage. It has the stage to go back to.
pub(crate) struct Timer<'a>(&'a Flow, Option<Stage>);

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.0.switch_to(self.1);
    }
}

impl Flow {
    pub fn new(job: Arc<Job>, worker: usize) -> Rc<Self> {
        let (unread_splits, open_splits, is_batch_underway, is_congested) = Default::default();
        let (tallies, errors, measures, running, operators) = Default::default();
        Rc::new(Self {
            job,
            worker,
            unread_splits,
            open_splits,
            is_batch_underway,
            is_congested,
            tallies,
            errors,
            measures,
            running,
            operators,
        })
    }

    pub(crate) fn enter(&self, stage: Stage) -> Timer<'_> {
        Timer(self, self.switch_to(Some(stage)))
    }

    /// Returns the stage that was running.
    fn switch_to(&self, next: Option<Stage>) -> Option<Stage> {
        let settings = &self.job.plan.settings;
        let last = self.running.take().map(|(stage, since)| {
            if settings.slow_worker == Some(self.worker)
                && since.elapsed() > Duration::from_micros(100)
            {
                std::thread::sleep(since.elapsed().mul_f64(settings.slow_worker_factor - 1.0));
            }
            self.measures
                .borrow_mut()
                .charge(self.worker, stage, since.elapsed());
            stage
        });
        self.running.set(next.map(|stage| (stage, Instant::now())));
        last
    }

    pub(crate) fn take_measures(&self) -> Measures {
        self.switch_to(self.running.get().map(|(stage, _)| stage));
        Measures {
            peak_memory_bytes: peak_memory_bytes(),
            ..self.measures.take()
        }
    }

    /// Starts an operator that runs whenever the job or this flow changes.
    pub(crate) fn operator<'scope>(
        &self,
        name: &str,
        scope: Scope<'scope, Epoch>,
    ) -> OperatorBuilder<'scope, Epoch> {
        let builder = OperatorBuilder::new(name.to_owned(), scope);
        let address = builder.operator_info().address;
        self.job
            .watch(scope.worker().sync_activator_for(address.to_vec()));
        self.operators
            .borrow_mut()
            .push(scope.activator_for(address));
        builder
    }

    pub(crate) fn wake(&self) {
        self.operators.borrow().iter().for_each(Activator::activate);
    }

    pub(crate) fn tally(&self, epoch: Epoch) -> RefMut<'_, Tally> {
        RefMut::map(self.tallies.borrow_mut(), |tallies| {
            tallies.entry(epoch).or_insert_with(|| Tally {
                opened: Some(Instant::now()),
                ..Tally::default()
            })
        })
    }

    /// Does the work unless the job has stopped.
    pub(crate) fn attempt(&self, work: impl FnOnce() -> Result<()>) {
        if !self.job.is_stopped() {
            work().unwrap_or_else(|error| self.fail(error));
        }
    }

    /// The caller holds a capability, or some worker's route does.
    pub(crate) fn fail(&self, error: Error) {
        self.errors.borrow_mut().push(error);
        self.job.stop();
    }

    /// Stops the job for a bad row. The earlier splits of its file are still parsed, so that the first is named.
    pub(crate) fn fail_on_bad_row(&self, split: usize) {
        let splits = &self.job.plan.splits;
        let first = splits.partition_point(|earlier| earlier.input < splits[split].input);
        self.errors
            .borrow_mut()
            .push(Error::new(ErrorKind::Quality, "too many bad rows"));
        self.job.send(0, Notice::Stop(first..split));
    }
}
