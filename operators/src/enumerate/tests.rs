//! Tests of `enumerate` alone.

use crossbeam_channel::Receiver;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use tideload_base::Error;
use tideload_formats::SplitBounds;
use tideload_planner::Position;

use super::*;
use crate::shell::Mailbox;
use crate::testing::{Fixture, emitted};

struct Rig {
    operator: Enumerate,
    turn: Turn<Order>,
    requests: Mailbox<Vec<Request>>,
    cuts: UnboundedSender<()>,
    _events: Receiver<Event>,
}

impl Rig {
    fn new(fixture: &Fixture, inputs: Inputs) -> Self {
        let (requests, inbox) = Mailbox::detached();
        let (cuts, cut_receiver) = unbounded();
        let (events, _events) = crossbeam_channel::unbounded();
        let operator = Enumerate::new(&fixture.job(), inputs, inbox, cut_receiver, events);
        Self {
            operator,
            turn: fixture.turn(),
            requests,
            cuts,
            _events,
        }
    }

    /// It has one file of 50 bytes, which makes five splits.
    fn of_one_file(fixture: &Fixture) -> Self {
        Self::new(
            fixture,
            Inputs::Listed(vec![fixture.input("a", &"x".repeat(50))]),
        )
    }

    fn hear(&mut self, request: Request) {
        self.requests.post(0, vec![request]);
        self.operator.work(&mut self.turn).unwrap();
    }

    /// The number and the epoch of the split that a worker gets.
    fn ask(&mut self, worker: usize) -> Option<(usize, Epoch)> {
        self.hear(Request::Split { worker });
        let dealt = self.turn.emitted.pop()?;
        assert_eq!(dealt.peer, self.turn.job.resources.peer_of(worker));
        let Order::Read { split, .. } = dealt.message else {
            panic!("a split was expected")
        };
        Some((split.number, dealt.epoch))
    }

    /// The starts that follow once a split has been found to lie here.
    fn end(&mut self, split: usize, start: u64, end: u64) -> Vec<Position> {
        self.hear(Request::Ended {
            split,
            bounds: SplitBounds {
                start,
                end,
                lines: 2,
            },
        });
        let start_of = |order| match order {
            Order::Start(start) => start,
            Order::Read { .. } => panic!("a start was expected"),
        };
        emitted(&mut self.turn).into_iter().map(start_of).collect()
    }
}

#[test]
fn the_worker_that_asks_more_gets_more() {
    let mut rig = Rig::of_one_file(&Fixture::new());
    let dealt = [3, 0, 0, 0, 0, 0].map(|worker| rig.ask(worker).map(|(split, _)| split));
    assert_eq!(dealt, [Some(0), Some(1), Some(2), Some(3), Some(4), None]);
}

#[test]
fn a_small_load_is_dealt_to_the_processes_in_turn() {
    let mut fixture = Fixture::new();
    fixture.plan.scan.dealing = Dealing::InTurn;
    let mut rig = Rig::of_one_file(&fixture);
    let dealt = [0, 1, 0, 2, 3].map(|worker| rig.ask(worker).unwrap().0);
    assert_eq!(dealt, [0, 2, 4, 1, 3]);
}

#[test]
fn an_epoch_stays_open_until_its_last_split_is_finished() {
    let mut rig = Rig::of_one_file(&Fixture::new().with("epoch_bytes", "20"));
    let epochs = [0, 1, 2, 3, 0].map(|worker| rig.ask(worker).unwrap().1);
    assert_eq!(epochs, [0, 0, 1, 1, 2]);
    let open = [1, 2, 0, 4, 3].map(|split| {
        rig.hear(Request::Finished { split });
        rig.operator.first_open_epoch()
    });
    assert_eq!(open, [Some(0), Some(0), Some(1), Some(1), None]);
}

#[test]
fn a_cut_starts_an_epoch_with_the_next_split_and_makes_no_empty_one() {
    let mut rig = Rig::of_one_file(&Fixture::new());
    rig.cuts.unbounded_send(()).unwrap();
    assert_eq!(rig.ask(0), Some((0, 0)));
    rig.cuts.unbounded_send(()).unwrap();
    rig.cuts.unbounded_send(()).unwrap();
    assert_eq!(rig.ask(0), Some((1, 1)));
    assert_eq!(rig.ask(0), Some((2, 1)));
}

#[test]
fn starts_come_down_the_chain_and_a_wrong_guess_holds_it_up() {
    let mut rig = Rig::of_one_file(&Fixture::new());
    for worker in 0..4 {
        rig.ask(worker);
    }
    assert_eq!(rig.end(1, 11, 21), []);
    assert_eq!(
        rig.end(0, 0, 14),
        [Position {
            split: 1,
            offset: 14,
            lines: 2
        }]
    );
    // The last record of split 1 reaches over all of split 2.
    let starts = [2, 3].map(|split| Position {
        split,
        offset: 33,
        lines: 4,
    });
    assert_eq!(rig.end(1, 14, 33), starts);
}

#[test]
fn a_resumed_load_starts_in_the_middle_of_its_file() {
    let mut fixture = Fixture::new();
    fixture.plan.scan.start = Position {
        split: 3,
        offset: 34,
        lines: 9,
    };
    let mut rig = Rig::of_one_file(&fixture);
    rig.hear(Request::Split { worker: 0 });
    let [Order::Read { split, start, .. }] = &emitted(&mut rig.turn)[..] else {
        panic!()
    };
    assert_eq!(split.range, 30..40);
    assert_eq!(*start, Some(fixture.plan.scan.start));
}

#[test]
fn splits_are_dealt_before_the_listing_ends_and_a_long_one_keeps_its_order() {
    let fixture = Fixture::new();
    let input = fixture.input("a", "x");
    let count = 20_000;
    let numbered = (0..count).map(move |number| {
        Ok(Input {
            path_values: vec![Some(format!("{number}"))],
            ..input.clone()
        })
    });
    let mut rig = Rig::new(&fixture, Inputs::Unlisted(Box::new(numbered)));
    assert_eq!(rig.ask(0), None);
    fixture.host.run_tasks();
    rig.operator.work(&mut rig.turn).unwrap();
    assert_eq!(rig.turn.emitted.len(), 1);
    assert!(!rig.operator.is_listed());

    while fixture.host.run_tasks() > 0 {
        rig.operator.work(&mut rig.turn).unwrap();
    }
    rig.requests.post(
        0,
        (0..count).map(|_| Request::Split { worker: 0 }).collect(),
    );
    rig.operator.work(&mut rig.turn).unwrap();
    let orders = emitted(&mut rig.turn);
    assert_eq!(orders.len(), count);
    for (number, order) in orders.into_iter().enumerate() {
        let Order::Read { split, .. } = order else {
            panic!()
        };
        assert_eq!(split.input.path_values, [Some(number.to_string())]);
    }
}

#[test]
fn a_listing_that_fails_is_an_error() {
    let fixture = Fixture::new();
    let inputs = [
        Ok(fixture.input("a", "x")),
        Err(Error::source("it is gone")),
    ];
    let mut rig = Rig::new(&fixture, Inputs::Unlisted(Box::new(inputs.into_iter())));
    rig.operator.work(&mut rig.turn).unwrap();
    fixture.host.run_tasks();
    assert_eq!(
        rig.operator.work(&mut rig.turn),
        Err(Error::source("it is gone"))
    );
}

#[test]
fn after_a_stop_it_deals_nothing_and_waits_only_for_the_wanted_splits() {
    let mut rig = Rig::of_one_file(&Fixture::new());
    for worker in 0..3 {
        rig.ask(worker);
    }
    rig.operator.stop(&Stop {
        wanted_splits: 0..1,
    });
    assert_eq!(rig.ask(3), None);
    assert_eq!(rig.operator.first_open_epoch(), Some(0));
    rig.hear(Request::Finished { split: 0 });
    assert_eq!(rig.operator.first_open_epoch(), None);
}
