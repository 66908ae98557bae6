//! Tests of `manifests` alone.

use tideload_formats::encode::FileMetrics;

use super::*;
use crate::testing::{Fixture, emitted, key};

/// An operator that has got one file from each of two workers.
fn with_two_files(turn: &mut Turn<Report>) -> Manifests {
    let mut operator = Manifests::new();
    for location in ["a", "b"] {
        let file = WrittenFile {
            table: 0,
            location: location.into(),
            partition: key(1),
            metrics: FileMetrics::default(),
            deletes_from: None,
            vector: None,
            is_in_manifest: false,
        };
        operator.accept(0, vec![file], turn).unwrap();
        operator.work(turn).unwrap();
    }
    operator
}

/// How many files and manifests it has sent to `commit`.
fn sent(turn: &mut Turn<Report>) -> [usize; 2] {
    let [Report::Written(written)] = &emitted(turn)[..] else {
        panic!("one report was expected")
    };
    [written.files.len(), written.manifests.len()]
}

#[test]
fn the_files_of_all_workers_share_a_manifest_once_their_epoch_is_complete() {
    let fixture = Fixture::new();
    let mut turn = fixture.turn();
    let mut operator = with_two_files(&mut turn);
    assert_eq!(fixture.host.run_tasks(), 0);
    turn.first_open_epoch = None;
    operator.work(&mut turn).unwrap();
    assert!(operator.holds(0));
    fixture.host.run_tasks();
    operator.work(&mut turn).unwrap();
    assert_eq!(sent(&mut turn), [2, 1]);
    assert!(!operator.holds(0));
}

#[test]
fn files_reach_commit_even_if_their_manifest_fails() {
    let fixture = Fixture::new();
    fixture.host.outside().refuses_manifests = true;
    let mut turn = fixture.turn();
    let mut operator = with_two_files(&mut turn);
    turn.first_open_epoch = None;
    operator.work(&mut turn).unwrap();
    fixture.host.run_tasks();
    assert!(operator.work(&mut turn).is_err());
    assert_eq!(sent(&mut turn), [2, 0]);
}

#[test]
fn a_stopped_job_writes_no_manifest() {
    let mut turn = Fixture::new().turn();
    let mut operator = with_two_files(&mut turn);
    operator.stop(&Stop::default());
    turn.first_open_epoch = None;
    operator.work(&mut turn).unwrap();
    assert_eq!(sent(&mut turn), [2, 0]);
}
