//! Tests of `stitch` alone.

use super::*;
use crate::messages::{Manner, Stitching};
use crate::shell::LocalMailbox;
use crate::testing::{Fixture, described, key, rows};

struct Rig {
    operator: Stitch,
    turn: Turn<Outgoing>,
    rooms: LocalMailbox<Room>,
}

impl Rig {
    fn new(fixture: &Fixture) -> Self {
        let (rooms, inbox) = LocalMailbox::detached();
        Self {
            operator: Stitch::new(&fixture.job(), 0, Mailbox::detached().0, inbox),
            turn: fixture.turn(),
            rooms,
        }
    }

    /// Gives it 250 rows of a partition of worker 3. A row group has 100.
    fn add(&mut self, manner: Manner) -> Vec<String> {
        let stitchings = vec![(key(1), Stitching { owner: 3, manner })];
        self.operator
            .accept(
                0,
                Routed::ToStitch {
                    table: 0,
                    rows: rows(0..250, 1),
                    stitchings,
                },
                &mut self.turn,
            )
            .unwrap();
        self.work()
    }

    fn work(&mut self) -> Vec<String> {
        self.operator.work(&mut self.turn).unwrap();
        described(&mut self.turn)
    }
}

#[test]
fn other_rows_pass_through() {
    let mut rig = Rig::new(&Fixture::new());
    rig.operator
        .accept(
            0,
            Routed::ToWriter {
                table: 0,
                writer: 2,
                rows: rows(0..250, 1),
            },
            &mut rig.turn,
        )
        .unwrap();
    assert_eq!(rig.work(), ["250 rows to 2"]);
    assert!(!rig.operator.holds(0));
}

#[test]
fn full_groups_leave_at_once_and_the_rest_when_the_epoch_is_complete() {
    let mut rig = Rig::new(&Fixture::new());
    assert_eq!(rig.add(Manner::SendFull), ["group of 100 to 3"; 2]);
    rig.turn.first_open_epoch = None;
    assert_eq!(rig.work(), ["50 rows to 3"]);
    assert_eq!(rig.turn.counts(0).tally.rows_encoded[&0], 200);
    assert!(!rig.operator.holds(0));
}

#[test]
fn groups_that_fill_no_file_go_to_the_owner_one_for_each_room() {
    let mut rig = Rig::new(&Fixture::new());
    assert_eq!(rig.add(Manner::Fill), [""; 0]);
    rig.turn.first_open_epoch = None;
    assert_eq!(rig.work(), ["50 rows to 3", "group of 100 to 3"]);
    assert_eq!(rig.work(), [""; 0]);
    assert!(rig.operator.holds(0));
    rig.rooms.post(Room);
    assert_eq!(rig.work(), ["group of 100 to 3"]);
    assert!(!rig.operator.holds(0));
}

#[test]
fn groups_that_fill_a_file_stay_with_this_worker() {
    let mut fixture = Fixture::new();
    fixture.plan.tables[0].target_file_bytes = 100;
    assert_eq!(Rig::new(&fixture).add(Manner::Fill), ["group of 100 to 0"]);
}
