//! Tests of `send` alone.

use super::*;
use crate::shell::Portable;
use crate::testing::{Fixture, emitted, ids, item};

struct Rig {
    operator: Send,
    turn: Turn<Shipment>,
    credits: Mailbox<Credit>,
    rooms: Inbox<Room>,
    route: Inbox<RouteMail>,
}

impl Rig {
    fn new() -> Self {
        let fixture = Fixture::new();
        let (credits, inbox) = Mailbox::detached();
        let (read, rooms) = LocalMailbox::detached();
        let (to_route, route) = Mailbox::detached();
        let mailboxes = SendMailboxes::First {
            read,
            stitch: LocalMailbox::detached().0,
            route: to_route,
        };
        Self {
            operator: Send::new(&fixture.job(), 0, mailboxes, inbox),
            turn: fixture.turn(),
            credits,
            rooms,
            route,
        }
    }

    /// Gives it a batch that is one item.
    fn give(&mut self, writer: usize, item: Item) -> Vec<Shipment> {
        self.operator
            .accept(0, Outgoing::Item { writer, item }, &mut self.turn)
            .unwrap();
        self.operator
            .accept(0, Outgoing::EndOfBatch, &mut self.turn)
            .unwrap();
        self.work()
    }

    fn work(&mut self) -> Vec<Shipment> {
        self.operator.work(&mut self.turn).unwrap();
        emitted(&mut self.turn)
    }
}

#[test]
fn an_item_for_this_process_leaves_at_once_and_unpacked() {
    let mut rig = Rig::new();
    let shipments = rig.give(1, item(0..10, 1));
    assert_eq!(shipments[0].first_stop, 1);
    assert!(shipments[0].parcels[0].wire_bytes().is_empty());
    assert_eq!(rig.rooms.count(), 1);
}

#[test]
fn small_items_for_another_process_share_one_shipment_to_its_coordinator() {
    let mut rig = Rig::new();
    assert!(rig.give(2, item(0..2, 1)).is_empty());
    assert!(rig.give(3, item(2..4, 2)).is_empty());
    assert!(rig.give(2, item(4..6, 3)).is_empty());
    assert!(rig.operator.holds(0));

    rig.turn.first_open_epoch = None;
    let mut shipment = rig.work().remove(0);
    assert_eq!(shipment.first_stop, 5);
    assert_eq!(
        rig.turn.counts(0).tally.bytes_between_processes,
        shipment.wire_length() as u64
    );
    assert_eq!(shipment.parcels.len(), 2);
    let [
        Item {
            contents: Contents::Rows(rows),
            ..
        },
    ] = &shipment.parcels.remove(0).open().unwrap()[..]
    else {
        panic!()
    };
    assert_eq!(ids(rows.batch.column(0)), [0, 1, 4, 5]);
    assert_eq!(rows.runs.len(), 2);
}

#[test]
fn without_credit_items_wait_and_read_gets_no_room() {
    let mut rig = Rig::new();
    let label = rig.give(1, item(0..60_000, 1))[0].parcels[0].label;
    assert_eq!(rig.rooms.by_ref().count(), 1);
    assert!(rig.give(1, item(0..60_000, 1)).is_empty());
    assert_eq!(rig.rooms.by_ref().count(), 0);
    assert_eq!(rig.route.next(), Some(RouteMail::BackedUp(vec![1])));

    rig.credits.post(
        0,
        Credit {
            writer: 1,
            bytes: label.bytes,
            opened_at: label.opened_at,
        },
    );
    assert_eq!(rig.work().len(), 1);
    assert_eq!(rig.rooms.by_ref().count(), 1);
    assert_eq!(rig.route.next(), Some(RouteMail::BackedUp(Vec::new())));
}
