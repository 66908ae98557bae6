//! Tests of `read` alone.

use tideload_planner::Position;

use super::*;
use crate::messages::Outlook;
use crate::shell::LocalMailbox;
use crate::testing::{Fixture, emitted, ids, split};

const TEXT: &str = "1,0,a\n2,0,b\n3,0,c\n4,0,d\n";

struct Rig {
    operator: Read,
    turn: Turn<Parsed>,
    requests: Inbox<Vec<Request>>,
    rooms: LocalMailbox<Room>,
}

impl Rig {
    fn new(fixture: &Fixture) -> Self {
        let (enumerate, requests) = Mailbox::detached();
        let (rooms, inbox) = LocalMailbox::detached();
        let operator = Read::new(&fixture.job(), 0, None, enumerate, inbox);
        let mut rig = Self {
            operator,
            turn: fixture.turn(),
            requests,
            rooms,
        };
        rig.work();
        assert_eq!(rig.requests(), [Request::Split { worker: 0 }]);
        rig
    }

    /// Returns the ids of the rows that it gives.
    fn work(&mut self) -> Vec<i32> {
        self.operator.work(&mut self.turn).unwrap();
        emitted(&mut self.turn)
            .iter()
            .flat_map(|parsed| ids(&parsed.decoded.columns[0].array))
            .collect()
    }

    fn deal(&mut self, split: Split, offset: Option<u64>) -> Vec<i32> {
        let start = offset.map(|offset| Position {
            split: split.number,
            offset,
            lines: 0,
        });
        self.operator
            .accept(
                0,
                Order::Read {
                    split,
                    start,
                    outlook: Outlook::default(),
                },
                &mut self.turn,
            )
            .unwrap();
        self.work()
    }

    fn confirm(&mut self, split: usize, offset: u64) -> Vec<i32> {
        self.operator
            .accept(
                0,
                Order::Start(Position {
                    split,
                    offset,
                    lines: 1,
                }),
                &mut self.turn,
            )
            .unwrap();
        self.work()
    }

    fn requests(&mut self) -> Vec<Request> {
        self.requests.by_ref().flatten().collect()
    }
}

#[test]
fn it_says_where_a_split_ended_and_asks_for_the_next_at_once() {
    let fixture = Fixture::new();
    let mut rig = Rig::new(&fixture);
    assert_eq!(
        rig.deal(split(&fixture.input("a", TEXT), 0, 0..10), Some(0)),
        [1, 2]
    );
    let expected = [
        Request::Ended {
            split: 0,
            bounds: SplitBounds {
                start: 0,
                end: 12,
                lines: 2,
            },
        },
        Request::Advanced { bytes: 12, rows: 2 },
        Request::Finished { split: 0 },
        Request::Split { worker: 0 },
    ];
    assert_eq!(rig.requests(), expected);
    assert_eq!(
        rig.turn.counts(0).tally.end,
        Position {
            split: 1,
            offset: 12,
            lines: 2
        }
    );
    assert!(!rig.operator.holds(0));
}

#[test]
fn a_guessed_split_waits_for_its_start() {
    let fixture = Fixture::new();
    let mut rig = Rig::new(&fixture);
    assert_eq!(
        rig.deal(split(&fixture.input("a", TEXT), 1, 10..20), None),
        [0; 0]
    );
    assert!(rig.operator.holds(0));
    assert_eq!(rig.confirm(1, 12), [3, 4]);
}

#[test]
fn a_wrong_guess_is_read_again() {
    let fixture = Fixture::new();
    let mut rig = Rig::new(&fixture);
    rig.deal(split(&fixture.input("a", TEXT), 1, 10..20), None);
    assert_eq!(rig.confirm(1, 18), [4]);
}

#[test]
fn the_next_batch_waits_for_room() {
    let fixture = Fixture::new();
    let input = fixture.input("a", TEXT);
    let mut rig = Rig::new(&fixture);
    rig.deal(split(&input, 0, 0..10), Some(0));
    assert_eq!(rig.deal(split(&input, 1, 10..24), Some(12)), [0; 0]);
    rig.rooms.post(Room);
    assert_eq!(rig.work(), [3, 4]);
}

#[test]
fn a_remote_file_is_decoded_off_the_worker_and_more_are_fetched_ahead() {
    let fixture = Fixture::new();
    fixture.host.outside().is_remote = true;
    let mut rig = Rig::new(&fixture);
    assert_eq!(
        rig.deal(split(&fixture.input("a", TEXT), 0, 0..24), Some(0)),
        [0; 0]
    );
    assert_eq!(rig.requests().len(), REMOTE_AHEAD - 1);
    assert_eq!(fixture.host.run_tasks(), 1);
    assert_eq!(rig.work(), [1, 2, 3, 4]);
}

#[test]
fn a_stop_drops_the_splits_that_are_not_wanted() {
    let fixture = Fixture::new();
    let mut rig = Rig::new(&fixture);
    rig.deal(split(&fixture.input("a", TEXT), 1, 10..20), None);
    rig.operator.stop(&Stop {
        wanted_splits: 0..2,
    });
    assert!(rig.operator.holds(0));
    rig.operator.stop(&Stop::default());
    assert!(!rig.operator.holds(0));
}
