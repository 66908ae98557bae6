//! What the operators of one worker share: the gate that holds back input, their counts, and their errors.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use tideload_formats::{Error, ErrorKind};
use timely::dataflow::Scope;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::scheduling::Activator;

use crate::{Epoch, Job, Notice, Tally};

pub struct Flow {
    pub(crate) job: Arc<Job>,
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
    operators: RefCell<Vec<Activator>>,
}

impl Flow {
    pub fn new(job: Arc<Job>) -> Rc<Self> {
        let (unread_splits, open_splits, is_batch_underway, is_congested, tallies, errors, operators) =
            Default::default();
        Rc::new(Self { job, unread_splits, open_splits, is_batch_underway, is_congested, tallies, errors, operators })
    }

    /// Starts an operator that runs whenever the job or this flow changes.
    pub(crate) fn operator<'scope>(&self, name: &str, scope: Scope<'scope, Epoch>) -> OperatorBuilder<'scope, Epoch> {
        let builder = OperatorBuilder::new(name.to_owned(), scope);
        let address = builder.operator_info().address;
        self.job.watch(scope.worker().sync_activator_for(address.to_vec()));
        self.operators.borrow_mut().push(scope.activator_for(address));
        builder
    }

    pub(crate) fn wake(&self) {
        self.operators.borrow().iter().for_each(Activator::activate);
    }

    pub(crate) fn tally(&self, epoch: Epoch) -> RefMut<'_, Tally> {
        RefMut::map(self.tallies.borrow_mut(), |tallies| tallies.entry(epoch).or_default())
    }

    /// The caller holds a capability.
    pub(crate) fn fail(&self, error: Error) {
        self.errors.borrow_mut().push(error);
        self.job.stop();
    }

    /// Stops the job for a bad row. The earlier splits of its file are still parsed, so that the first is named.
    pub(crate) fn fail_on_bad_row(&self, split: usize) {
        let splits = &self.job.plan.splits;
        let first = splits.partition_point(|earlier| earlier.input < splits[split].input);
        self.errors.borrow_mut().push(Error::new(ErrorKind::Quality, "too many bad rows"));
        self.job.send(0, Notice::Stop(first..split));
    }
}
