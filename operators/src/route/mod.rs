//! Asks the exchange strategy where each partition's rows go, sorts the batch by the answers, and sends the pieces
//! as their receivers give credit.
//!
//! Credit and the strategies' messages travel outside the dataflow's edges, so neither ever waits on a frontier.
//!
//! Frontier: it holds a capability for an epoch until all workers have read the epoch and it has sent all its rows.

mod kept;
mod outboxes;
mod pending;
mod router;

use std::rc::Rc;

use timely::Bincode;
use timely::communication::Push;
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::Pipeline;

use self::router::Router;
use crate::measures::Stage;
use crate::parcel::Parcel;
use crate::transform::Shaped;
use crate::{Epoch, Flow};

/// For each worker, the way to give it credit: our index, and the bytes that we have taken in.
pub(crate) type Credits = Vec<Box<dyn Push<Bincode<(usize, usize)>>>>;

/// A strategy's message: its sender, its table and its bytes.
type Control = Bincode<(usize, usize, Vec<u8>)>;

pub fn route<'scope>(
    shaped: Stream<'scope, Epoch, Vec<Shaped>>,
    flow: &Rc<Flow>,
) -> (Stream<'scope, Epoch, Parcel>, Credits) {
    let scope = shaped.scope();
    let mut builder = flow.operator("route", scope);
    let mut input = builder.new_input(shaped, Pipeline);
    let (mut output, stream) = builder.new_output();
    let (worker, address) = (scope.worker(), builder.operator_info().address);
    let (credits, mut returned) = worker.allocate(worker.new_identifier(), address.clone());
    let (mut tell, mut told) = worker.allocate::<Control>(worker.new_identifier(), address.clone());
    let (flow, mut router, alarm) = (
        flow.clone(),
        Router::new(flow),
        scope.activator_for(address),
    );
    builder.build(move |_| {
        move |frontiers| {
            let _timer = flow.enter(Stage::Route);
            while let Some(Bincode::<(usize, usize)> {
                payload: (worker, bytes),
            }) = returned.recv()
            {
                router.outboxes.credit(worker, bytes);
            }
            while let Some(Bincode {
                payload: (from, table, message),
            }) = told.recv()
            {
                flow.attempt(|| router.deliver(from, table, &message));
            }
            let mut has_moved = false;
            input.for_each(|time, batches: &mut Vec<Shaped>| {
                for shaped in batches.drain(..) {
                    flow.attempt(|| {
                        router.add(shaped, time.retain_least(0).expect("a message has a time"))
                    });
                }
                has_moved |= flow.is_batch_underway.replace(false);
            });
            flow.attempt(|| {
                let is_read = |epoch| !frontiers[0].less_equal(&epoch);
                let give =
                    |capability: &_, mut parcel| output.activate().give(capability, &mut parcel);
                router
                    .send(is_read, give)?
                    .into_iter()
                    .for_each(|delay| alarm.activate_after(delay));
                for (table, (worker, message)) in router.letters.drain(..) {
                    tell[worker].send((flow.worker, table, message).into());
                    tell[worker].done();
                }
                Ok(())
            });
            if flow.job.is_stopped() {
                router.clear();
            }
            let is_congested = router.is_congested();
            if (flow.is_congested.replace(is_congested) || has_moved) && !is_congested {
                flow.wake();
            }
        }
    });
    (stream, credits)
}
