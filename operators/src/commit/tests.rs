//! Tests of `commit` alone.

use crossbeam_channel::Receiver;
use futures::channel::mpsc::{UnboundedSender, unbounded};

use super::*;
use crate::shell::Inbox;
use crate::testing::{Fixture, key};

struct Rig {
    operator: Commit,
    events: Receiver<Event>,
    requests: UnboundedSender<()>,
    stops: Inbox<Stop>,
}

impl Rig {
    fn new() -> Self {
        let (sender, events) = crossbeam_channel::unbounded();
        let (requests, receiver) = unbounded();
        let (accounts, stops) = Mailbox::detached();
        Self {
            operator: Commit::new(Fixture::new().job(), sender, receiver, accounts),
            events,
            requests,
            stops,
        }
    }

    fn count(&mut self, epoch: Epoch, mut counts: Counts) {
        counts.tally.loaded = 1;
        self.operator.accept(
            epoch,
            Report::Counted {
                process: 0,
                counts: Box::new(counts),
            },
        );
    }

    fn advance(&mut self, first_open: Option<Epoch>) -> Vec<String> {
        self.operator.advance(first_open, Waker::noop());
        let describe = |event| match event {
            Event::Epoch(epoch) if epoch.is_whole => format!("{} whole", epoch.tally.loaded),
            Event::Epoch(epoch) => format!("{} in part", epoch.tally.loaded),
            Event::Failed(error) => error.message,
            Event::Ended => "ended".to_owned(),
            Event::Traced(_) => "traced".to_owned(),
            _ => panic!("commit has no other events"),
        };
        self.events.try_iter().map(describe).collect()
    }
}

#[test]
fn no_epoch_is_whole_from_the_first_that_lost_rows() {
    let mut rig = Rig::new();
    rig.count(2, Counts::default());
    rig.count(
        1,
        Counts {
            has_lost_rows: true,
            ..Counts::default()
        },
    );
    rig.count(0, Counts::default());
    rig.count(0, Counts::default());
    assert_eq!(rig.advance(Some(0)), [""; 0]);
    assert_eq!(rig.advance(Some(1)), ["2 whole"]);
    assert_eq!(rig.advance(None), ["1 in part", "1 in part", "ended"]);
}

#[test]
fn an_error_stops_every_thread_and_a_later_one_can_only_narrow_the_stop() {
    let mut rig = Rig::new();
    for wanted_splits in [0..5, 0..9, 0..3] {
        rig.operator.accept(
            0,
            Report::Failed(Failure {
                error: Error::source("bad"),
                stop: Stop { wanted_splits },
            }),
        );
    }
    let ends: Vec<usize> = rig
        .stops
        .by_ref()
        .map(|stop| stop.wanted_splits.end)
        .collect();
    assert_eq!(ends, [[5; 6], [3; 6]].concat());
}

#[test]
fn the_statement_can_stop_the_job() {
    let mut rig = Rig::new();
    rig.requests.unbounded_send(()).unwrap();
    rig.advance(Some(0));
    assert_eq!(rig.stops.count(), 6);
}

#[test]
fn a_second_writer_of_a_partition_that_allows_one_fails_the_epoch() {
    let mut rig = Rig::new();
    for _ in 0..2 {
        rig.count(
            0,
            Counts {
                sole_writes: vec![SoleWrite {
                    table: 0,
                    partition: key(1),
                }],
                ..Counts::default()
            },
        );
    }
    let events = rig.advance(Some(1));
    assert!(events[0].contains("gave a partition to two workers"));
    assert_eq!(events[1], "2 in part");
}
