//! Tests of `merge` alone.

use super::*;
use crate::shell::LocalMailbox;
use crate::testing::{Fixture, described, item, rows, shipment};

#[test]
fn relayed_rows_of_several_senders_share_row_groups_and_wait_for_room() {
    let mut turn = Fixture::new().turn();
    let (senders, mut credits) = Mailbox::detached();
    let (rooms, inbox) = LocalMailbox::detached();
    let mut merge = Merge::new(0, senders, inbox);
    let relayed = || {
        shipment(Item {
            table: 0,
            contents: Contents::Relayed(rows(0..60, 1), vec![3]),
        })
    };

    merge.accept(0, relayed(), &mut turn).unwrap();
    merge.accept(0, shipment(item(0..7, 2)), &mut turn).unwrap();
    merge.work(&mut turn).unwrap();
    assert_eq!(described(&mut turn), ["7 rows to 0"]);
    assert_eq!(credits.by_ref().count(), 2);

    merge.accept(0, relayed(), &mut turn).unwrap();
    turn.first_open_epoch = None;
    merge.work(&mut turn).unwrap();
    assert!(turn.emitted.is_empty() && credits.next().is_none() && merge.holds(0));

    rooms.post(Room);
    merge.work(&mut turn).unwrap();
    assert_eq!(described(&mut turn), ["group of 100 to 3", "20 rows to 3"]);
    assert!(!merge.holds(0));
}
