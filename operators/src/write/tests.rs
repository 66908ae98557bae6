//! Tests of `write` alone.

use super::*;
use crate::shell::Inbox;
use crate::testing::{Fixture, emitted, item, key, shipment};

struct Rig<'a> {
    fixture: &'a Fixture,
    operator: Write,
    turn: Turn<Vec<WrittenFile>>,
    credits: Inbox<Credit>,
}

impl<'a> Rig<'a> {
    fn new(fixture: &'a Fixture) -> Self {
        let (senders, credits) = Mailbox::detached();
        Self {
            fixture,
            operator: Write::new(&fixture.job(), 0, senders, Mailbox::detached().0),
            turn: fixture.turn(),
            credits,
        }
    }

    fn give(&mut self, epoch: Epoch, rows: i32, partition: i32) {
        self.operator
            .accept(epoch, shipment(item(0..rows, partition)), &mut self.turn)
            .unwrap();
        self.operator.work(&mut self.turn).unwrap();
    }

    /// Runs it, and its tasks, until it has nothing to do.
    fn settle(&mut self) -> Vec<WrittenFile> {
        loop {
            self.operator.work(&mut self.turn).unwrap();
            if self.fixture.host.run_tasks() == 0 && self.turn.alarm.take().is_none() {
                return emitted(&mut self.turn).concat();
            }
        }
    }
}

#[test]
fn an_epoch_gives_one_durable_file_for_each_partition_once_it_is_complete() {
    let fixture = Fixture::new();
    let mut rig = Rig::new(&fixture);
    rig.give(0, 250, 1);
    rig.give(1, 7, 1);
    rig.give(0, 30, 2);
    rig.give(0, 5, 1);
    assert_eq!(rig.credits.by_ref().count(), 4);
    assert!(rig.settle().is_empty());

    rig.turn.first_open_epoch = Some(1);
    let files = rig.settle();
    let found: Vec<_> = files
        .iter()
        .map(|file| (file.partition.clone(), file.metrics.rows))
        .collect();
    assert_eq!(found, [(key(1), 255), (key(2), 30)]);
    for file in &files {
        assert_eq!(
            fixture.host.outside().durable[&file.location] as u64,
            file.metrics.bytes
        );
    }
    assert!(!rig.operator.holds(0) && rig.operator.holds(1));
}

#[test]
fn a_remote_table_is_written_off_the_worker_and_earns_credit_only_then() {
    let fixture = Fixture::new();
    fixture.host.outside().is_remote = true;
    let mut rig = Rig::new(&fixture);
    rig.give(0, 250, 1);
    assert!(fixture.host.outside().unsynced.is_empty());
    assert_eq!(rig.credits.next(), None);
    rig.settle();
    assert_eq!(fixture.host.outside().unsynced.len(), 1);
    assert!(rig.credits.next().is_some());
}

#[test]
fn a_stop_deletes_the_unfinished_files_before_the_epoch_is_let_go() {
    let fixture = Fixture::new();
    let mut rig = Rig::new(&fixture);
    rig.give(0, 250, 1);
    rig.operator.stop(&Stop::default());
    assert!(rig.operator.holds(0));
    assert!(rig.settle().is_empty());
    assert!(fixture.host.outside().unsynced.is_empty());
    assert!(!rig.operator.holds(0));
}
