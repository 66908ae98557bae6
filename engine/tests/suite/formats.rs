//! A warehouse of each released format version opens, whole, and takes more.
//!
//! Iceberg's metadata holds absolute paths, so a fixture is laid out again at the path that it was
//! written at.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::homes::adopt;
use crate::sandbox::{Sandbox, copy, repository};

const VERSIONS: [u32; 3] = [1, 2, 3];

/// A fixture at the path that it was written at, which `fixtures/warehouses/README.md` gives.
struct LaidOut {
    home: PathBuf,
    /// Keeps out the other tests, also in other checkouts, that use the same path.
    _lock: File,
}

impl LaidOut {
    fn new(version: u32) -> Self {
        let lock = File::open("/tmp").unwrap();
        lock.lock().unwrap();
        let home = PathBuf::from(format!("/tmp/tideload-format-{version}"));
        // It is only there if an earlier run was killed.
        _ = fs::remove_dir_all(&home);
        copy(
            &repository().join(format!("fixtures/warehouses/{version}")),
            &home,
        );
        Self { home, _lock: lock }
    }
}

impl Drop for LaidOut {
    fn drop(&mut self) {
        // If this fails, the next run removes what is left.
        _ = fs::remove_dir_all(&self.home);
    }
}

#[test]
fn each_version_opens_and_takes_more() {
    for version in VERSIONS {
        let fixture = LaidOut::new(version);
        takes_more(&Sandbox::new(), &fixture.home, 1);
    }
}

#[test]
fn a_copy_of_each_version_changes_nothing_until_it_is_adopted() {
    for version in VERSIONS {
        let fixture = LaidOut::new(version);
        let original = fixture.home.to_str().unwrap();
        let sandbox = Sandbox::new();
        copy(&fixture.home, &sandbox.path("warehouse"));
        let before = sandbox.contents(original);
        for statement in [
            "DROP TABLE events",
            "DROP TABLE visits",
            "OPTIMIZE TABLE accounts",
            "VACUUM events",
        ] {
            sandbox.run("", statement).fails(1, "tideload adopt");
        }
        adopt(&sandbox, "").ok();
        assert_eq!(sandbox.contents(original), before);
        drop(fixture);
        takes_more(&sandbox, &sandbox.path("warehouse"), 0);
    }
}

/// Runs the fixture's loads again, adds rows to each table, and checks all rows.
fn takes_more(sandbox: &Sandbox, warehouse: &Path, resumed_epochs: u64) {
    let flags = format!("--warehouse {}", warehouse.display());
    let run = |sql: &str| sandbox.run(&flags, sql).ok().stdout;
    let script = std::fs::read_to_string(repository().join("fixtures/warehouses/1.sql")).unwrap();
    let statement = |label: &str| {
        script
            .split(';')
            .find(|statement| statement.contains(label))
            .unwrap()
    };

    run(statement("LABEL finished"));
    assert_eq!(sandbox.last_report()["replayed"], true);
    run(statement("LABEL interrupted"));
    assert_eq!(sandbox.last_report()["epochs"]["resumed"], resumed_epochs);
    run(
        "INSERT INTO accounts VALUES ('2031-05-06', 2, 'new'); INSERT INTO visits VALUES (9, 'x', 'b'); INSERT INTO events (id) VALUES (-1)",
    );
    assert_eq!(
        run("SELECT count(*) AS n, sum(id) AS ids, min(tag) AS tag FROM events"),
        "n\tids\ttag\n103\t4952\tnone\n"
    );
    assert_eq!(
        run("SELECT id, owner FROM accounts ORDER BY id"),
        "id\towner\n1\tsecond\n2\tnew\n"
    );
    assert_eq!(
        run("SELECT * FROM visits ORDER BY id"),
        "id\tpage\tday\n1\ta,b\ta\n9\tx\tb\n"
    );
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let sandbox = Sandbox::new();
    let mut catalog = std::fs::read(repository().join("fixtures/warehouses/1/catalog.db")).unwrap();
    // SQLite keeps the user's version at this place in its header.
    catalog[60..64].copy_from_slice(&99u32.to_be_bytes());
    sandbox.write("warehouse/catalog.db", catalog);
    sandbox.run("", "SHOW TABLES").fails(1, "format version 99");
}
