//! A warehouse of each released format version opens, whole, and takes more.
//!
//! Iceberg's metadata holds absolute paths, so a fixture is laid out again at the path that it was written at.

use std::path::Path;

use crate::sandbox::{Sandbox, repository};

/// `fixtures/warehouses/README.md` tells how version 1 was written there.
const HOME: &str = "/tmp/tideload-format-1";

fn copy(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy(&entry.path(), &target)
        } else {
            _ = std::fs::copy(entry.path(), target).unwrap()
        }
    }
}

#[test]
fn version_1_opens_and_takes_more() {
    // Other runs of this test, in other checkouts, use the same path.
    let lock = std::fs::File::open("/tmp").unwrap();
    lock.lock().unwrap();
    _ = std::fs::remove_dir_all(HOME);
    copy(&repository().join("fixtures/warehouses/1"), Path::new(HOME));
    let (sandbox, flags) = (Sandbox::new(), format!("--warehouse {HOME}"));
    let run = |sql: &str| sandbox.run(&flags, sql).ok().stdout;
    let script = std::fs::read_to_string(repository().join("fixtures/warehouses/1.sql")).unwrap();
    let statement = |label: &str| script.split(';').find(|statement| statement.contains(label)).unwrap();

    run(statement("LABEL finished"));
    assert_eq!(sandbox.last_report()["replayed"], true);
    run(statement("LABEL interrupted"));
    assert_eq!(sandbox.last_report()["epochs"]["resumed"], 1);
    run(
        "INSERT INTO accounts VALUES ('2031-05-06', 2, 'new'); INSERT INTO visits VALUES (9, 'x', 'b'); INSERT INTO events (id) VALUES (-1)",
    );
    assert_eq!(
        run("SELECT count(*) AS n, sum(id) AS ids, min(tag) AS tag FROM events"),
        "n\tids\ttag\n103\t4952\tnone\n"
    );
    assert_eq!(run("SELECT id, owner FROM accounts ORDER BY id"), "id\towner\n1\tsecond\n2\tnew\n");
    assert_eq!(run("SELECT * FROM visits ORDER BY id"), "id\tpage\tday\n1\ta,b\ta\n9\tx\tb\n");
    std::fs::remove_dir_all(HOME).unwrap();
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
