//! Commits, with manifests that were written beforehand and without.

use tideload_base::{ErrorKind, INTERNAL};
use tideload_planner::Written;

use super::{Fixture, files_on_disk, path_of};
use crate::{Claim, Publishing, Replace, State};

fn summary(fixture: &Fixture, key: &str) -> String {
    let table = fixture.table();
    let metadata = &table.iceberg().unwrap().metadata;
    let snapshot = metadata.current_snapshot().unwrap();
    snapshot.summary().additional_properties[key].clone()
}

#[test]
fn files_in_manifests_and_loose_files_make_one_snapshot() {
    for catalog_name in [INTERNAL, "other"] {
        let fixture = Fixture::iceberg(catalog_name);
        let mut lease = fixture.claim("l");
        let mut written = fixture.write(&lease, 3);
        assert!(written.files.iter().all(|file| file.is_in_manifest));
        written.files.extend(fixture.write_files(&lease, 2));
        fixture.finish(&mut lease, &written);

        assert_eq!(fixture.live_files(), 5);
        assert_eq!(summary(&fixture, "added-data-files"), "5");
        assert_eq!(summary(&fixture, "total-records"), "50");
        assert_eq!(summary(&fixture, "total-files-size"), "20");
        assert_eq!(summary(&fixture, "changed-partition-count"), "3");
        assert_eq!(lease.record.state, State::Finished);
        assert!(matches!(fixture.try_claim("l"), Claim::Held(_)));
    }
}

#[test]
fn an_overwrite_rewrites_a_manifest_whose_entries_inherit() {
    let fixture = Fixture::iceberg(INTERNAL);
    let mut first = fixture.claim("first");
    let written = fixture.write(&first, 3);
    fixture.finish(&mut first, &written);

    let mut second = fixture.claim("second");
    let written = fixture.write(&second, 1);
    fixture
        .publish(Publishing::Load(&mut second), &written, &Replace::Touched)
        .unwrap();
    assert_eq!(fixture.live_files(), 3);
    assert_eq!(summary(&fixture, "deleted-data-files"), "1");
}

#[test]
fn a_cancelled_load_commits_nothing_and_keeps_its_manifests() {
    for catalog_name in [INTERNAL, "other"] {
        let fixture = Fixture::iceberg(catalog_name);
        let mut lease = fixture.claim("l");
        let written = fixture.write(&lease, 2);
        let before = files_on_disk(&fixture.table());
        fixture.warehouse.cancel(lease.record.id).unwrap();

        let outcome = fixture.publish(Publishing::Load(&mut lease), &written, &Replace::Nothing);
        assert_eq!(outcome.err().unwrap().kind, ErrorKind::Cancelled);
        assert_eq!(fixture.live_files(), 0);
        assert_eq!(files_on_disk(&fixture.table()), before);
        assert!(path_of(&written.manifests[0].location).exists());
    }
}

#[test]
fn files_whose_manifest_is_not_given_are_refused() {
    let fixture = Fixture::iceberg(INTERNAL);
    let mut lease = fixture.claim("l");
    let written = Written {
        files: fixture.write(&lease, 2).files,
        manifests: Vec::new(),
    };
    assert!(fixture.seal(&lease, &written).is_err());
    let outcome = fixture.publish(Publishing::Load(&mut lease), &written, &Replace::Nothing);
    assert!(outcome.is_err());
}

#[test]
fn another_catalog_shows_a_forgotten_label_in_its_snapshot() {
    let fixture = Fixture::iceberg("other");
    let mut first = fixture.claim("l");
    let written = fixture.write(&first, 1);
    fixture.finish(&mut first, &written);
    fixture.warehouse.clean_labels("default", None).unwrap();

    let mut second = fixture.claim("l");
    let written = fixture.write(&second, 1);
    let outcome = fixture.publish(Publishing::Load(&mut second), &written, &Replace::Nothing);
    assert_eq!(outcome.unwrap().unwrap().statement, "digest");
    assert_eq!(fixture.live_files(), 1);
}
