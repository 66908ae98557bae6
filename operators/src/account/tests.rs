//! Tests of `account` alone.

use tideload_base::Error;

use super::*;
use crate::stop::Failure;
use crate::testing::Fixture;

fn loaded(rows: u64) -> Counts {
    let mut counts = Counts::default();
    counts.tally.loaded = rows;
    counts
}

#[test]
fn the_counts_of_an_epoch_leave_together_when_it_is_complete() {
    let (_, remarks) = LocalMailbox::detached();
    let (_, stops) = LocalMailbox::detached();
    let mut account = Account::new(Fixture::new().job(), 0, remarks, stops, Vec::new());
    account.add(0, loaded(1));
    account.add(1, loaded(10));
    account.add(
        0,
        Counts {
            has_lost_rows: true,
            ..loaded(2)
        },
    );
    assert!(account.reports(0, Some(0)).is_empty());
    let [
        (0, Report::Measured(_)),
        (0, Report::Counted { counts, .. }),
    ] = &account.reports(0, Some(1))[..]
    else {
        panic!()
    };
    assert!(counts.tally.loaded == 3 && counts.has_lost_rows);
}

#[test]
fn an_error_leaves_at_once_and_a_stop_reaches_every_operator() {
    let (remarks, remarks_inbox) = LocalMailbox::detached();
    let (stops, stops_inbox) = LocalMailbox::detached();
    let (operator, heard) = LocalMailbox::detached();
    let mut account = Account::new(
        Fixture::new().job(),
        0,
        remarks_inbox,
        stops_inbox,
        vec![operator; 3],
    );
    remarks.post(Remark::Failed(Failure {
        error: Error::source("it broke"),
        stop: Stop::default(),
    }));
    stops.post(Stop::default());
    assert!(matches!(
        account.reports(4, Some(4))[..],
        [(4, Report::Failed(_))]
    ));
    assert_eq!(heard.count(), 3);
}
