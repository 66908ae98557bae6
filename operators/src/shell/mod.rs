//! Makes a timely operator of a [`Logic`].
//!
//! The shell gives every operator two outputs: its own messages, and its counts. For each epoch that a message has
//! come for, it holds a capability on the first while the logic holds the epoch, and one on the second until the
//! epoch is complete too. An operator that has stopped marks the counts of every epoch that it still meets. So an
//! epoch has all its rows exactly if the frontier of the counts has passed it, and none of them is marked.

mod edge;
mod logic;
mod mailbox;
mod offload;
mod stopwatch;
mod time;
mod turn;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Wake, Waker};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tideload_base::Result;
use timely::dataflow::Scope;
use timely::dataflow::channels::pact::ParallelizationContract;
use timely::dataflow::channels::pushers::Output;
use timely::dataflow::operators::Capability;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::scheduling::{Activator, SyncActivator};

pub(crate) use self::edge::{Edge, Envelope, Portable, by_address};
pub(crate) use self::logic::{AfterStop, Logic, SourceLogic};
pub(crate) use self::mailbox::{Inbox, LocalMailbox, Mailbox};
pub(crate) use self::offload::{Cancel, Offload, Thread};
use self::stopwatch::timed;
use self::time::opening_of;
pub(crate) use self::time::{Time, epoch_at, first_open_epoch, time_of};
pub(crate) use self::turn::Turn;
use crate::Epoch;
use crate::counts::Counts;
use crate::job::Job;
use crate::measures::Stage;
use crate::stop::{Remark, Stop};
use crate::trace::{Activity, now_micros};

/// The ports of an operator's two outputs.
const MESSAGES: usize = 0;
const COUNTS: usize = 1;

/// Collects what links every operator of one thread with `account`.
pub(crate) struct Wiring<'scope> {
    scope: Scope<'scope, Time>,
    job: Arc<Job>,
    remarks: LocalMailbox<Remark>,
    /// The second output of each operator.
    pub counts: Vec<Edge<'scope, Counts>>,
    /// The way to stop each operator.
    pub stops: Vec<LocalMailbox<Stop>>,
}

/// An operator that has its place in the dataflow, and so can be given mailboxes, but has no logic yet.
pub(crate) struct Shell<'scope> {
    name: &'static str,
    scope: Scope<'scope, Time>,
    builder: OperatorBuilder<'scope, Time>,
}

impl<'scope> Shell<'scope> {
    /// Operators that have work are run in the order that their shells were made.
    pub(crate) fn new(name: &'static str, scope: Scope<'scope, Time>) -> Self {
        Self {
            name,
            scope,
            builder: OperatorBuilder::new(name.to_owned(), scope),
        }
    }

    fn address(&self) -> Rc<[usize]> {
        self.builder.operator_info().address
    }

    pub(crate) fn mailbox<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
    ) -> (Mailbox<T>, Inbox<T>) {
        Mailbox::allocate(self.scope.worker(), self.address())
    }

    pub(crate) fn local_mailbox<T: 'static>(&self) -> (LocalMailbox<T>, Inbox<T>) {
        LocalMailbox::allocate(self.scope.worker(), self.address())
    }

    /// Activates the operator from any thread.
    pub(crate) fn waker(&self) -> Waker {
        let activator = self
            .scope
            .worker()
            .sync_activator_for(self.address().to_vec());
        Arc::new(OperatorWaker(activator)).into()
    }

    /// For `account` and `commit`, which end the counts and so cannot be a [`Logic`].
    pub(crate) fn into_builder(self) -> OperatorBuilder<'scope, Time> {
        self.builder
    }
}

struct OperatorWaker(SyncActivator);

impl Wake for OperatorWaker {
    fn wake(self: Arc<Self>) {
        if self.0.activate().is_err() {
            tracing::debug!("an operator was woken after its worker had ended");
        }
    }
}

impl<'scope> Wiring<'scope> {
    pub(crate) fn new(
        scope: Scope<'scope, Time>,
        job: Arc<Job>,
        remarks: LocalMailbox<Remark>,
    ) -> Self {
        Self {
            scope,
            job,
            remarks,
            counts: Vec::new(),
            stops: Vec::new(),
        }
    }

    fn connect<L: Logic>(
        &mut self,
        shell: &mut Shell<'scope>,
        stage: Stage,
        logic: Option<L>,
    ) -> (Operator<L>, Edge<'scope, L::Output>) {
        let (messages, edge) = shell.builder.new_output();
        let (counts, counts_edge) = shell.builder.new_output();
        let (stop_mailbox, stops) = shell.local_mailbox();
        self.counts.push(counts_edge);
        self.stops.push(stop_mailbox);
        let worker = self.job.resources.worker_at(self.scope.index());
        let mut turn = Turn::new(self.job.clone(), worker, stage, shell.waker());
        turn.operator = shell.name;
        let operator = Operator {
            logic,
            turn,
            queued_bytes: 0,
            epochs: BTreeMap::new(),
            is_stopped: false,
            messages,
            counts,
            stops,
            remarks: self.remarks.clone(),
            activator: self.scope.activator_for(shell.address()),
        };
        (operator, edge)
    }

    /// Completes an operator that has one input. `logic` is `None` on the threads that no message reaches.
    pub(crate) fn unary<L: Logic>(
        &mut self,
        mut shell: Shell<'scope>,
        stage: Stage,
        input: Edge<'scope, L::Input>,
        contract: impl ParallelizationContract<Time, Envelope<L::Input>>,
        logic: Option<L>,
    ) -> Edge<'scope, L::Output> {
        let mut input = shell.builder.new_input(input, contract);
        let (mut operator, edge) = self.connect(&mut shell, stage, logic);
        shell.builder.build(move |_| {
            move |frontiers| {
                let mut arrived = Vec::new();
                input.for_each(|time, envelope| {
                    let time_of_message = *time.least().expect("a message has a time");
                    let epoch = epoch_at(time_of_message);
                    operator.hold(epoch, |port| time.delayed(&time_of_message, port));
                    if let Some(message) = envelope.message.take() {
                        arrived.push((epoch, message));
                    }
                });
                operator.turn.first_open_epoch = first_open_epoch(&frontiers[0]);
                operator.run(arrived);
                operator.flush();
            }
        });
        edge
    }

    /// Completes the operator that has no input. `logic` is `None` on all threads but one.
    pub(crate) fn source<L: SourceLogic>(
        &mut self,
        mut shell: Shell<'scope>,
        logic: Option<L>,
    ) -> Edge<'scope, L::Output> {
        let (mut operator, edge) = self.connect(&mut shell, Stage::Source, logic);
        shell.builder.build(move |mut capabilities| {
            if operator.logic.is_none() {
                capabilities.clear();
            }
            move |_| {
                let Some(capability) = capabilities.first() else {
                    return;
                };
                let held_epoch = epoch_at(*capability.time());
                operator.run(Vec::new());

                let mut epochs: Vec<Epoch> = operator
                    .turn
                    .emitted
                    .iter()
                    .map(|emitted| emitted.epoch)
                    .collect();
                // A stop must show in some epoch, even if no split was dealt.
                if operator.is_stopped {
                    epochs.push(held_epoch);
                }
                for epoch in epochs {
                    operator.hold(epoch, |port| capabilities[port].delayed(&time_of(epoch)));
                }
                operator.turn.first_open_epoch =
                    operator.logic.as_ref().and_then(L::first_open_epoch);
                operator.flush();
                let Some(epoch) = operator.turn.first_open_epoch else {
                    capabilities.clear();
                    return;
                };
                for capability in &mut capabilities {
                    capability.downgrade(&opening_of(epoch));
                }
            }
        });
        edge
    }
}

/// The capabilities that an operator has for one epoch.
struct Capabilities {
    messages: Option<Capability<Time>>,
    counts: Capability<Time>,
}

/// A logic with its ports.
struct Operator<L: Logic> {
    logic: Option<L>,
    turn: Turn<L::Output>,
    /// What the trace last said of the logic's queue.
    queued_bytes: usize,
    epochs: BTreeMap<Epoch, Capabilities>,
    is_stopped: bool,
    messages: Output<Time, Envelope<L::Output>>,
    counts: Output<Time, Envelope<Counts>>,
    stops: Inbox<Stop>,
    remarks: LocalMailbox<Remark>,
    activator: Activator,
}

impl<L: Logic> Operator<L> {
    /// Makes sure of both capabilities for an epoch. `retain` gives a new one for a port.
    fn hold(&mut self, epoch: Epoch, retain: impl Fn(usize) -> Capability<Time>) {
        let held = self.epochs.entry(epoch).or_insert_with(|| Capabilities {
            messages: None,
            counts: retain(COUNTS),
        });
        held.messages.get_or_insert_with(|| retain(MESSAGES));
    }

    fn run(&mut self, arrived: Vec<(Epoch, L::Input)>) {
        let job = self.turn.job.clone();
        let ((), took) = timed(&job, self.turn.worker, || {
            while let Some(stop) = self.stops.next() {
                self.stop(&stop);
            }
            for (epoch, message) in arrived {
                self.call(|logic, turn| logic.accept(epoch, message, turn));
            }
            self.call(|logic, turn| logic.work(turn));
        });
        let elsewhere = std::mem::take(&mut self.turn.charged_elsewhere);
        self.turn
            .charge(self.turn.stage, took.busy.saturating_sub(elsewhere));
        self.turn.record(took, Activity::Worked);
        if job.plan.settings.traces {
            self.trace_queue();
        }
    }

    fn trace_queue(&mut self) {
        let bytes = self.logic.as_ref().map_or(0, L::queued_bytes);
        if std::mem::replace(&mut self.queued_bytes, bytes) != bytes {
            self.turn
                .trace(now_micros(), Activity::Queued(bytes as u64));
        }
    }

    /// Calls the logic, if there still is one, and stops it at once if it fails.
    fn call(&mut self, method: impl FnOnce(&mut L, &mut Turn<L::Output>) -> Result<()>) {
        let Some(logic) = &mut self.logic else { return };
        if let Err(error) = method(logic, &mut self.turn) {
            self.turn.fail(error, Stop::default());
        }
        for failure in std::mem::take(&mut self.turn.failures) {
            self.stop(&failure.stop);
            self.remarks.post(Remark::Failed(failure));
            self.turn.again();
        }
    }

    fn stop(&mut self, stop: &Stop) {
        self.is_stopped = true;
        if let Some(logic) = &mut self.logic
            && logic.stop(stop) == AfterStop::Discard
        {
            self.logic = None;
        }
    }

    /// Sends what the logic has emitted, and lets go of the epochs that it is done with.
    fn flush(&mut self) {
        if !self.turn.emitted.is_empty() {
            let mut output = self.messages.activate();
            for emitted in self.turn.emitted.drain(..) {
                let capability = self
                    .epochs
                    .get(&emitted.epoch)
                    .and_then(|held| held.messages.as_ref());
                let capability =
                    capability.expect("an operator emits only in the epochs that it holds");
                output.give(
                    capability,
                    &mut Envelope::new(emitted.peer, emitted.message),
                );
            }
        }
        let mut ended = Vec::new();
        for (epoch, held) in &mut self.epochs {
            if self.logic.as_ref().is_some_and(|logic| logic.holds(*epoch)) {
                continue;
            }
            held.messages = None;
            if self.turn.is_complete(*epoch) {
                ended.push(*epoch);
            }
        }
        for epoch in &ended {
            let held = self.epochs.remove(epoch).expect("it was just found");
            let mut counts = self.turn.counts.remove(epoch).unwrap_or_default();
            counts.has_lost_rows = self.is_stopped;
            self.counts
                .activate()
                .give(&held.counts, &mut Envelope::new(0, counts));
        }
        if (!ended.is_empty() || self.epochs.is_empty()) && !self.turn.measures.is_empty() {
            self.remarks
                .post(Remark::Measured(std::mem::take(&mut self.turn.measures)));
        }
        if let Some(delay) = self.turn.alarm.take() {
            self.activator.activate_after(delay);
        }
    }
}
