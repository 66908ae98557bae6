//! Wires the operators. Every thread of the cluster builds the same dataflow, and gives each operator a logic only
//! if messages can reach it there.
//!
//! ```text
//! coordinator of process 0   enumerate                                                                       commit
//!                              ║  ▲                                                                           ▲  ▲
//! each worker                read ─► transform ─► route ─► stitch ─► compose ─► send ═══════════► write   account ║
//!                                                                                 ╚═► relay ═══════╝ ║            ║
//! each coordinator                                                                                   ╚═► manifests
//! ```
//!
//! Under a strategy that relays rows, there is a second exchange before `write`: `send ═► merge ─► send ═► write`.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Sender;
use futures::channel::mpsc::{UnboundedReceiver, unbounded};
use tideload_planner::Dealing;
use timely::dataflow::Scope;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Concatenate;
use timely::worker::Worker;

use crate::account::{self, Account};
use crate::commit::{self, Commit};
use crate::compose::Compose;
use crate::echo::Echo;
use crate::enumerate::Enumerate;
use crate::job::Job;
use crate::launch::{BatchStream, Controls, Event, Inputs};
use crate::manifests::Manifests;
use crate::measures::Stage;
use crate::merge::Merge;
use crate::parcel::Shipment;
use crate::read::Read;
use crate::relay::Relay;
use crate::route::Route;
use crate::send::{Send, SendMailboxes};
use crate::shell::{Edge, Shell, Time, Wiring, by_address};
use crate::stitch::Stitch;
use crate::throttle::Throttle;
use crate::transform::Transform;
use crate::write::Write;

/// One thread's part in a job.
pub struct Seat {
    job: Arc<Job>,
    /// The coordinator of process 0 has it.
    lead: Option<Lead>,
    /// Worker 0 has them, if the job has an input of batches.
    batches: Option<BatchStream>,
}

/// The ends of the dataflow that face the statement.
struct Lead {
    inputs: Inputs,
    events: Sender<Event>,
    cuts: UnboundedReceiver<()>,
    stops: UnboundedReceiver<()>,
}

/// The seats of a process other than 0: one for each worker, and then the coordinator's.
pub fn follow(job: Arc<Job>) -> Vec<Seat> {
    let mut seats = Vec::new();
    for _ in 0..job.resources.peers_per_process() {
        seats.push(Seat {
            job: job.clone(),
            lead: None,
            batches: None,
        });
    }
    seats
}

/// The seats of process 0, in the same order as [`follow`] gives them, and the controls of the job.
pub fn lead(
    job: Arc<Job>,
    inputs: Inputs,
    batches: Option<BatchStream>,
    events: Sender<Event>,
) -> (Vec<Seat>, Controls) {
    let (cut_sender, cuts) = unbounded();
    let (stop_sender, stops) = unbounded();
    let coordinator = job.resources.coordinator_of(0);
    let mut seats = follow(job);
    seats[0].batches = batches;
    seats[coordinator].lead = Some(Lead {
        inputs,
        events,
        cuts,
        stops,
    });
    (
        seats,
        Controls {
            cuts: cut_sender,
            stops: stop_sender,
        },
    )
}

impl Seat {
    /// Builds the job's dataflow on a thread. All threads must build their jobs in the same order.
    pub fn build(self, worker: &mut Worker) {
        worker.dataflow::<Time, _, _>(|scope| self.wire(scope));
    }

    fn wire(self, scope: Scope<'_, Time>) {
        let Self { job, lead, batches } = self;
        let worker = job.resources.worker_at(scope.index());

        let enumerate = Shell::new("enumerate", scope);
        let read = Shell::new("read", scope);
        let transform = Shell::new("transform", scope);
        let route = Shell::new("route", scope);
        let stitch = Shell::new("stitch", scope);
        let compose = Shell::new("compose", scope);
        let send = Shell::new("send", scope);
        let write = Shell::new("write", scope);
        let manifests = Shell::new("manifests", scope);
        let account = Shell::new("account", scope);
        let commit = Shell::new("commit", scope);

        let (to_enumerate, enumerate_inbox) = enumerate.mailbox();
        let (to_read, read_inbox) = read.local_mailbox();
        let (to_route, route_inbox) = route.mailbox();
        let (to_stitch, stitch_inbox) = stitch.local_mailbox();
        let (to_compose, compose_inbox) = compose.mailbox();
        let (mut to_send, send_inbox) = send.mailbox();
        let (remarks, remarks_inbox) = account.local_mailbox();
        let (stops, stops_inbox) = account.mailbox();
        let mut echo = None;
        let mut to_echo = None;
        if job.plan.scan.dealing == Dealing::OnRequest && job.plan.scan.scanners > 1 {
            let shell = Shell::new("echo", scope);
            let (mailbox, requests) = shell.mailbox();
            echo = Some((
                shell,
                Echo {
                    requests,
                    enumerate: to_enumerate.clone(),
                },
            ));
            to_echo = Some(mailbox);
        }
        let mut wiring = Wiring::new(scope, job.clone(), remarks);

        let mut enumerate_logic = None;
        let mut commit_logic = None;
        if let Some(lead) = lead {
            let events = lead.events.clone();
            enumerate_logic = Some(Enumerate::new(
                &job,
                lead.inputs,
                enumerate_inbox,
                lead.cuts,
                events,
            ));
            commit_logic = Some(Commit::new(job.clone(), lead.events, lead.stops, stops));
        }
        let orders = wiring.source(enumerate, enumerate_logic);

        let logic = worker.map(|worker| {
            Read::new(&job, worker, batches, to_enumerate, read_inbox).asking_through(to_echo)
        });
        let parsed = wiring.unary(read, Stage::Parse, orders, by_address(), logic);

        let logic = worker.map(|_| Transform::new(&job));
        let shaped = wiring.unary(transform, Stage::Transform, parsed, Pipeline, logic);

        let logic = worker.map(|worker| Route::new(&job, worker, to_route.clone(), route_inbox));
        let routed = wiring.unary(route, Stage::Route, shaped, Pipeline, logic);

        let logic = worker.map(|worker| Stitch::new(&job, worker, to_route.clone(), stitch_inbox));
        let outgoing = wiring.unary(stitch, Stage::Stitch, routed, Pipeline, logic);

        let logic = worker.map(|worker| Compose::new(&job, worker, compose_inbox));
        let outgoing = wiring.unary(compose, Stage::Stitch, outgoing, Pipeline, logic);

        let mailboxes = SendMailboxes::First {
            read: to_read,
            stitch: to_stitch,
            route: to_route,
        };
        let logic = worker.map(|worker| Send::new(&job, worker, mailboxes, send_inbox));
        let mut sent = wiring.unary(send, Stage::Route, outgoing, Pipeline, logic);
        if let Some((shell, logic)) = echo {
            sent = wiring.unary(shell, Stage::Route, sent, Pipeline, Some(logic));
        }
        let link_free_at = Rc::default();
        let mut shipments = cross(&job, &mut wiring, scope, sent, &link_free_at);

        if relays(&job) {
            let merge = Shell::new("merge", scope);
            let second_send = Shell::new("second send", scope);
            let (to_merge, merge_inbox) = merge.local_mailbox();
            let (to_second_send, second_inbox) = second_send.mailbox();
            let to_first_send = std::mem::replace(&mut to_send, to_second_send);

            let logic = worker.map(|worker| Merge::new(worker, to_first_send, merge_inbox));
            let merged = wiring.unary(merge, Stage::Stitch, shipments, by_address(), logic);

            let mailboxes = SendMailboxes::Second { merge: to_merge };
            let logic = worker.map(|worker| Send::new(&job, worker, mailboxes, second_inbox));
            let sent = wiring.unary(second_send, Stage::Route, merged, Pipeline, logic);
            shipments = cross(&job, &mut wiring, scope, sent, &link_free_at);
        }

        let logic = worker.map(|worker| Write::new(&job, worker, to_send, to_compose));
        let files = wiring.unary(write, Stage::Sink, shipments, by_address(), logic);
        let written = wiring.unary(
            manifests,
            Stage::Sink,
            files,
            by_address(),
            Some(Manifests::new()),
        );

        let counts = scope.concatenate(wiring.counts);
        let account_logic =
            Account::new(job, scope.index(), remarks_inbox, stops_inbox, wiring.stops);
        let counted = account::build(account, counts, account_logic);
        commit::build(commit, scope.concatenate([written, counted]), commit_logic);
    }
}

/// Whether the strategy may have rows of some table encoded on the way to their owner.
fn relays(job: &Job) -> bool {
    let strategy = job.plan.settings.strategy();
    strategy.is_ok_and(|strategy| strategy.relays_on(job.resources.workers()))
        && job
            .plan
            .tables
            .iter()
            .any(|table| table.allowed().can_stitch)
}

/// Adds the operators that carry shipments from one process to another, if there are several.
fn cross<'scope>(
    job: &Job,
    wiring: &mut Wiring<'scope>,
    scope: Scope<'scope, Time>,
    mut shipments: Edge<'scope, Shipment>,
    link_free_at: &Rc<Cell<Duration>>,
) -> Edge<'scope, Shipment> {
    if job.resources.processes == 1 {
        return shipments;
    }
    if let Some(rate) = job.plan.settings.link_bytes_per_second {
        let throttle = Shell::new("throttle", scope);
        let logic = Throttle::new(rate, link_free_at.clone());
        shipments = wiring.unary(throttle, Stage::Route, shipments, Pipeline, Some(logic));
    }
    let relay = Shell::new("relay", scope);
    wiring.unary(relay, Stage::Route, shipments, by_address(), Some(Relay))
}
