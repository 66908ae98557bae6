//! Seals, in a table whose files are in manifests and in one whose files are in lists.

use std::fs;

use tideload_base::{ErrorKind, INTERNAL};
use tideload_planner::Written;
use tideload_planner::bind::Chosen;

use super::{Fixture, ROWS_PER_FILE, files_on_disk, path_of};
use crate::warehouse::db::select_column;
use crate::{Lease, OutsideTables, Publishing, Replace, Warehouse};

fn both_formats() -> [Fixture; 2] {
    [Fixture::iceberg(INTERNAL), Fixture::hive()]
}

/// Seals one epoch of three files under the label `l`.
fn seal_one(fixture: &Fixture) -> Lease {
    let lease = fixture.claim("l");
    fixture.seal(&lease, &fixture.write(&lease, 3)).unwrap();
    lease
}

fn read_first(fixture: &Fixture, lease: &Lease) -> Written {
    let sealed = fixture.warehouse.sealed(lease).unwrap();
    sealed[0].read(0, &fixture.table()).unwrap()
}

/// Leaves the load `l` PARTIAL, with one epoch of three files.
fn publish_one_and_stop(fixture: &Fixture) {
    let mut lease = seal_one(fixture);
    let written = read_first(fixture, &lease);
    fixture
        .publish(Publishing::Epochs(&mut lease), &written, &Replace::Nothing)
        .unwrap();
    fixture.warehouse.give_up(&mut lease, false).unwrap();
}

fn has_list(fixture: &Fixture) -> bool {
    let files = files_on_disk(&fixture.table());
    files.iter().any(|file| file.ends_with(".files.json"))
}

#[test]
fn a_later_attempt_commits_what_was_sealed_before_a_vacuum() {
    for fixture in both_formats() {
        let lease = seal_one(&fixture);
        let unsealed = fixture.write(&lease, 1);
        drop(lease);
        fixture.vacuum();
        assert!(!path_of(&unsealed.files[0].location).exists());
        for manifest in &unsealed.manifests {
            assert!(!path_of(&manifest.location).exists());
        }

        let mut lease = fixture.claim("l");
        let written = read_first(&fixture, &lease);
        for file in &written.files {
            assert_eq!(file.metrics.rows, ROWS_PER_FILE);
            assert!(path_of(&file.location).exists());
        }
        fixture.finish(&mut lease, &written);
        assert_eq!(fixture.live_files(), 3);
        assert!(!has_list(&fixture));
    }
}

#[test]
fn a_seal_stays_small_with_many_files() {
    for fixture in both_formats() {
        let lease = fixture.claim("l");
        let written = fixture.write(&lease, 1001);
        assert!(written.manifests.len() <= 2);
        fixture.seal(&lease, &written).unwrap();
        let select = "SELECT length(files) FROM tideload_epochs";
        let db = &fixture.warehouse.db;
        let lengths: Vec<i64> = db.read(|sql| select_column(sql, select, ())).unwrap();
        assert!(lengths[0] < 2000, "{lengths:?}");

        let read = read_first(&fixture, &lease);
        assert_eq!(read.files.len(), written.files.len());
        for (read, written) in read.files.iter().zip(&written.files) {
            assert_eq!(read.location, written.location);
            assert_eq!(read.partition, written.partition);
        }
    }
}

#[test]
fn discarding_a_seal_leaves_nothing() {
    for fixture in both_formats() {
        let table = fixture.table();
        let before = files_on_disk(&table);
        let lease = seal_one(&fixture);
        for epoch in fixture.warehouse.unseal(&lease).unwrap() {
            epoch.discard(0, &table).unwrap();
        }
        assert_eq!(files_on_disk(&table), before);
    }
}

#[test]
fn dropping_a_table_or_cleaning_a_label_leaves_nothing_of_a_seal() {
    for fixture in both_formats() {
        let table = fixture.table();
        let before = files_on_disk(&table);
        drop(seal_one(&fixture));
        fixture.warehouse.clean_labels("default", None).unwrap();
        fixture.vacuum();
        assert_eq!(files_on_disk(&table), before);

        drop(seal_one(&fixture));
        fixture.catalog.drop_table(&table).unwrap();
        assert!(files_on_disk(&table).is_empty());
    }
}

#[test]
fn a_refused_seal_leaves_no_list() {
    let fixture = Fixture::hive();
    let lease = fixture.claim("l");
    let written = fixture.write(&lease, 1);
    fixture.warehouse.cancel(lease.record.id).unwrap();
    let error = fixture.seal(&lease, &written).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Cancelled);
    assert!(!has_list(&fixture));
}

#[test]
fn a_published_epoch_is_read_after_its_files_are_gone() {
    for fixture in both_formats() {
        publish_one_and_stop(&fixture);
        let everything = Replace::Chosen(Chosen::default());
        fixture
            .publish(Publishing::Statement, &Written::default(), &everything)
            .unwrap();
        fixture.vacuum();

        let mut lease = fixture.claim("l");
        let written = read_first(&fixture, &lease);
        assert_eq!(written.files.len(), 3);
        assert!(!path_of(&written.files[0].location).exists());
        fixture.finish(&mut lease, &Written::default());
        assert!(!has_list(&fixture));
    }
}

#[test]
fn a_lost_manifest_fails_only_an_unpublished_epoch() {
    let fixture = Fixture::iceberg(INTERNAL);
    let lease = seal_one(&fixture);
    let written = read_first(&fixture, &lease);
    fs::remove_file(path_of(&written.manifests[0].location)).unwrap();
    let table = fixture.table();
    let mut epoch = fixture.warehouse.sealed(&lease).unwrap().remove(0);
    assert!(epoch.read(0, &table).is_err());
    assert!(fixture.catalog.vacuum(&table, None).is_err());
    epoch.is_published = true;
    assert!(epoch.read(0, &table).unwrap().files.is_empty());
}

#[test]
fn a_published_epoch_is_read_after_the_warehouse_is_moved() {
    for fixture in both_formats() {
        publish_one_and_stop(&fixture);
        let Fixture {
            warehouse,
            catalog,
            name,
            directory,
        } = fixture;
        drop(catalog);
        drop(warehouse);
        let moved = directory.path().join("moved");
        fs::rename(directory.path().join("warehouse"), &moved).unwrap();
        Warehouse::adopt(&moved, OutsideTables::Own).unwrap();

        let warehouse = Warehouse::open(&moved).unwrap();
        let catalog = warehouse.catalog(None, &[]).unwrap();
        let fixture = Fixture {
            warehouse,
            catalog,
            name,
            directory,
        };
        let lease = fixture.claim("l");
        assert_eq!(read_first(&fixture, &lease).files.len(), 3);
    }
}

#[test]
fn a_seal_of_format_version_1_is_kept_read_and_discarded() {
    let fixture = Fixture::iceberg(INTERNAL);
    let table = fixture.table();
    let before = files_on_disk(&table);
    let lease = fixture.claim("l");
    let files = serde_json::to_string(&fixture.write_files(&lease, 2)).unwrap();
    let insert = "INSERT INTO tideload_epochs VALUES (NULL, ?, 0, ?, 'null')";
    let row = (lease.record.id, files);
    let db = &fixture.warehouse.db;
    db.write(|sql| sql.execute(insert, row)).unwrap();
    drop(lease);
    fixture.vacuum();

    let lease = fixture.claim("l");
    let written = read_first(&fixture, &lease);
    assert_eq!(written.files.len(), 2);
    assert!(path_of(&written.files[0].location).exists());
    for epoch in fixture.warehouse.unseal(&lease).unwrap() {
        epoch.discard(0, &table).unwrap();
    }
    assert_eq!(files_on_disk(&table), before);
}
