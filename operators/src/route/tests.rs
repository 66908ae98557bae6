//! Tests of `route` alone.

use super::*;
use crate::messages::{Manner, Outlook, Stitching};
use crate::testing::{Fixture, batch, emitted, ids, key};

struct Rig {
    operator: Route,
    turn: Turn<Routed>,
    /// What it posts to other workers, and to itself.
    sent: Inbox<RouteMail>,
    mail: Mailbox<RouteMail>,
}

impl Rig {
    fn new(fixture: &Fixture) -> Self {
        let (peers, sent) = Mailbox::detached();
        let (mail, inbox) = Mailbox::detached();
        Self {
            operator: Route::new(&fixture.job(), 0, peers, inbox),
            turn: fixture.turn(),
            sent,
            mail,
        }
    }

    fn route(&mut self, batch: arrow::array::RecordBatch) -> Vec<Routed> {
        let shaped = Shaped {
            table: 0,
            batch,
            input_bytes: 100,
            outlook: Outlook::default(),
        };
        self.operator.accept(0, shaped, &mut self.turn).unwrap();
        self.work()
    }

    fn work(&mut self) -> Vec<Routed> {
        self.operator.work(&mut self.turn).unwrap();
        emitted(&mut self.turn)
    }
}

#[test]
fn every_row_goes_to_its_partitions_owner_before_the_batch_ends() {
    let mut rig = Rig::new(&Fixture::new().with("exchange", "hash"));
    let mut routed = rig.route(batch(0..2000, |id| id % 7));
    assert!(matches!(routed.pop(), Some(Routed::EndOfBatch)));
    let mut all = Vec::new();
    for message in routed {
        let Routed::ToWriter { writer, rows, .. } = message else {
            panic!()
        };
        for id in ids(rows.batch.column(0)) {
            assert_eq!(key(id % 7).owner(4), writer);
            all.push(id);
        }
    }
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..2000));
}

#[test]
fn a_few_rows_wait_for_more_until_their_epoch_is_complete() {
    let mut rig = Rig::new(&Fixture::new().with("exchange", "gather"));
    assert!(matches!(
        rig.route(batch(0..10, |id| id))[..],
        [Routed::EndOfBatch]
    ));
    assert!(rig.operator.holds(0));
    rig.turn.first_open_epoch = Some(1);
    assert!(
        matches!(&rig.work()[..], [Routed::ToWriter { rows, .. }] if rows.batch.num_rows() == 10)
    );
    assert!(!rig.operator.holds(0));
    assert_eq!(rig.turn.counts(0).reads.len(), 10);
}

#[test]
fn rows_of_another_workers_partition_are_marked_for_stitching() {
    let partition = (0..)
        .find(|partition| key(*partition).owner(4) == 3)
        .unwrap();
    let mut rig = Rig::new(&Fixture::new().with("exchange", "stitch"));
    let routed = rig.route(batch(0..500, |_| partition));
    let Routed::ToStitch { stitchings, .. } = &routed[0] else {
        panic!()
    };
    assert_eq!(
        *stitchings,
        [(
            key(partition),
            Stitching {
                owner: 3,
                manner: Manner::SendFull
            }
        )]
    );
}

#[test]
fn held_rows_leave_when_the_strategys_letters_have_gone_round() {
    let mut rig = Rig::new(&Fixture::new().with("exchange", "locality"));
    assert!(matches!(
        rig.route(batch(0..500, |_| 1))[..],
        [Routed::EndOfBatch]
    ));
    rig.turn.first_open_epoch = None;
    let mut routed = rig.work();
    assert!(routed.is_empty() && rig.operator.holds(0));
    while let Some(letter) = rig.sent.next() {
        rig.mail.post(0, letter);
        routed.extend(rig.work());
    }
    assert!(matches!(&routed[..], [Routed::ToWriter { rows, .. }] if rows.batch.num_rows() == 500));
    assert!(!rig.operator.holds(0));
}

#[test]
fn too_many_held_rows_keep_the_batch_from_ending_until_patience_runs_out() {
    let mut fixture = Fixture::new().with("exchange", "locality");
    fixture.resources.worker_memory = 8000;
    let mut rig = Rig::new(&fixture);
    assert!(rig.route(batch(0..500, |_| 1)).is_empty());
    fixture.host.outside().now = PATIENCE;
    let error = rig.operator.work(&mut rig.turn).unwrap_err();
    assert!(
        error.message.contains("does not release its rows"),
        "{error}"
    );
}

#[test]
fn a_split_gives_neighbouring_writers_even_shares_of_each_partition() {
    use tideload_routing::exchange::{Arrival, Definition, Placement, Post, Strategy, register};

    struct Thirds;

    impl Strategy for Thirds {
        fn place(&mut self, _: &Arrival, _: &mut Post) -> Placement {
            Placement::Split { first: 1, count: 3 }
        }
    }

    register(Definition::new("thirds", "splits every partition", |_| {
        Thirds
    }))
    .unwrap();
    let mut rig = Rig::new(&Fixture::new().with("exchange", "thirds"));
    let mut by_writer = vec![Vec::new(); 4];
    for message in rig.route(batch(0..602, |id| id % 2)) {
        if let Routed::ToWriter { writer, rows, .. } = message {
            let own = ids(rows.batch.column(0));
            assert!(own.iter().all(|id| key(id % 2) == rows.runs[0].key));
            by_writer[writer].extend(own);
        }
    }
    assert_eq!(
        by_writer.iter().map(Vec::len).collect::<Vec<_>>(),
        [0, 200, 200, 202]
    );
    let mut all = by_writer.concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..602));
}
