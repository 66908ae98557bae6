//! A warehouse that was copied or moved changes nothing outside itself, and `tideload adopt` makes
//! it whole.

use std::fs;
use std::process::Command;

use crate::failpoints::{at_every_fault, crash_at};
use crate::sandbox::{Outcome, Sandbox, copy, run_command};

const TABLES: &str =
    "CREATE TABLE t (id INT, v INT) UNIQUE KEY (id) DISTRIBUTED BY HASH (id) BUCKETS 1;
    INSERT INTO t VALUES (1, 1), (2, 1); INSERT INTO t WITH LABEL once VALUES (1, 10);
    CREATE TABLE h (v INT) STORED AS TEXTFILE; INSERT INTO h VALUES (100)";
const TOTAL: &str = "SELECT sum(v) FROM (SELECT v FROM t UNION ALL SELECT v FROM h) AS q";
const DESTROY: &str =
    "OPTIMIZE TABLE t; VACUUM t RETAIN 0 HOURS; TRUNCATE TABLE h; DROP TABLE t; DROP TABLE h";

/// Makes a warehouse in `prod`, and copies it to the place of the default warehouse.
fn copied(tables: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("--warehouse prod", tables).ok();
    copy(&sandbox.path("prod"), &sandbox.path("warehouse"));
    sandbox
}

fn adopt_command(sandbox: &Sandbox) -> Command {
    let mut command = sandbox.command();
    command.arg("adopt");
    command
}

/// Runs `tideload adopt` with these flags.
pub fn adopt(sandbox: &Sandbox, flags: &str) -> Outcome {
    run_command(adopt_command(sandbox).args(flags.split_whitespace()))
}

#[test]
fn a_copy_can_be_read_and_refuses_every_change() {
    let sandbox = copied(TABLES);
    let before = sandbox.contents("prod");
    let others = [
        "INSERT INTO h VALUES (1)",
        "CREATE TABLE n (a INT)",
        "CREATE DATABASE d",
        "CLEAN LABEL FROM default",
    ];
    for statement in DESTROY.split(';').chain(others) {
        sandbox
            .run("", statement)
            .fails(1, "error: the warehouse")
            .fails(1, "run: tideload adopt --warehouse");
    }
    assert_eq!(sandbox.rows(TOTAL), ["111"]);
    assert_eq!(sandbox.contents("prod"), before);

    adopt(&sandbox, "").ok();
    sandbox
        .run("", "INSERT INTO t WITH LABEL once VALUES (1, 10)")
        .ok();
    assert_eq!(sandbox.last_report()["replayed"], true);
    sandbox.run("", DESTROY).ok();
    assert_eq!(sandbox.files("warehouse/default"), [""; 0]);
    assert_eq!(sandbox.contents("prod"), before);
    assert!(adopt(&sandbox, "").ok().stdout.contains("at home already"));
}

/// Adopts the copy again after a fault, and checks that it and the original are both whole.
fn check_adopting_again(sandbox: &Sandbox, fault: &str) {
    adopt(sandbox, "").ok();
    let original = sandbox.run("--warehouse prod", TOTAL).ok();
    assert_eq!(original.stdout.lines().last(), Some("111"), "{fault}");
    fs::remove_dir_all(sandbox.path("prod")).unwrap();
    assert_eq!(
        sandbox.rows(&format!("INSERT INTO t VALUES (2, 2); {TOTAL}")),
        ["112"],
        "{fault}"
    );
    sandbox.run("", DESTROY).ok();
    assert_eq!(sandbox.files("warehouse/default"), [""; 0], "{fault}");
}

#[test]
fn adopt_survives() {
    at_every_fault(
        &["adopt.before", "adopt.between", "adopt.after"],
        || copied(TABLES),
        adopt_command,
        check_adopting_again,
    );
}

#[test]
fn a_moved_warehouse_keeps_its_history_and_its_outside_tables() {
    let sandbox = Sandbox::new();
    let outside = "CREATE TABLE far (v INT) LOCATION 'far'; INSERT INTO far VALUES (1)";
    sandbox
        .run("--warehouse prod", &format!("{TABLES}; {outside}"))
        .ok();
    fs::rename(sandbox.path("prod"), sandbox.path("warehouse")).unwrap();
    sandbox.run("", TOTAL).fails(1, "was moved from");
    adopt(&sandbox, "").ok();
    assert_eq!(sandbox.rows(TOTAL), ["111"]);
    let first = &sandbox.rows("SELECT snapshot_id FROM t$snapshots ORDER BY committed_at")[0];
    assert_eq!(
        sandbox.rows(&format!("SELECT sum(v) FROM t FOR VERSION AS OF {first}")),
        ["2"]
    );
    sandbox.run("", "INSERT INTO far VALUES (2)").ok();
    assert!(!sandbox.path("prod").exists());
}

#[test]
fn a_copy_only_borrows_the_tables_that_lie_outside_it() {
    let sandbox = Sandbox::new();
    fs::create_dir_all(sandbox.path("far/linked")).unwrap();
    fs::create_dir_all(sandbox.path("prod/default")).unwrap();
    std::os::unix::fs::symlink(
        sandbox.path("far/linked"),
        sandbox.path("prod/default/linked"),
    )
    .unwrap();
    let tables = "CREATE TABLE i (v INT) LOCATION 'far/i'; CREATE TABLE h (v INT) STORED AS TEXTFILE LOCATION 'far/h';
        CREATE TABLE linked (v INT); CREATE TABLE kept (v INT) LOCATION 'far/kept';
        INSERT INTO i VALUES (1); INSERT INTO h VALUES (1); INSERT INTO linked VALUES (1)";
    sandbox.run("--warehouse prod", tables).ok();
    copy(&sandbox.path("prod"), &sandbox.path("warehouse"));
    let before = sandbox.contents("far");

    let notes = adopt(&sandbox, "").ok().stderr;
    assert_eq!(notes.matches("can only be read here").count(), 4);
    for table in ["i", "h", "linked"] {
        assert_eq!(sandbox.rows(&format!("SELECT v FROM {table}")), ["1"]);
        for change in [
            format!("INSERT INTO {table} VALUES (2)"),
            format!("TRUNCATE TABLE {table}"),
            format!("VACUUM {table}"),
        ] {
            sandbox
                .run("", &change)
                .fails(1, "tideload adopt --outside-tables");
        }
        sandbox.run("", &format!("DROP TABLE {table}")).ok();
    }
    assert_eq!(sandbox.contents("far"), before);
    adopt(&sandbox, "--outside-tables").ok();
    assert_eq!(
        sandbox.rows("INSERT INTO kept VALUES (5); SELECT v FROM kept"),
        ["5"]
    );
}

#[test]
fn a_copy_finishes_the_originals_unfinished_work_in_its_own_files() {
    let sandbox = Sandbox::new();
    sandbox
        .run(
            "--warehouse prod",
            &format!("{TABLES}; CREATE TABLE gone AS SELECT 1 AS v"),
        )
        .ok();
    crash_at(
        &sandbox,
        "commit.after:1",
        "--warehouse prod",
        "INSERT OVERWRITE TABLE h VALUES (200)",
    );
    crash_at(
        &sandbox,
        "drop.after:1",
        "--warehouse prod",
        "DROP TABLE gone",
    );
    copy(&sandbox.path("prod"), &sandbox.path("warehouse"));
    let before = sandbox.contents("prod");
    sandbox.run("", TOTAL).ok();
    adopt(&sandbox, "").ok();
    assert_eq!(sandbox.rows(TOTAL), ["211"]);
    assert_eq!(sandbox.files("warehouse/default/gone"), [""; 0]);
    assert_eq!(sandbox.contents("prod"), before);
}

#[test]
fn a_warehouse_is_at_home_through_a_link() {
    let sandbox = Sandbox::new();
    sandbox.run("--warehouse prod", TABLES).ok();
    std::os::unix::fs::symlink(sandbox.path("prod"), sandbox.path("warehouse")).unwrap();
    assert_eq!(
        sandbox.rows(&format!("INSERT INTO h VALUES (1); {TOTAL}")),
        ["112"]
    );
}

#[test]
fn a_warehouse_is_a_local_directory() {
    let sandbox = Sandbox::new();
    sandbox
        .run("--warehouse s3://x", "SELECT 1")
        .fails(2, "it is a local directory");
    adopt(&sandbox, "--warehouse nowhere").fails(2, "is no warehouse");
    assert!(!sandbox.path("s3:").exists() && !sandbox.path("nowhere").exists());
    sandbox
        .run(
            &format!("--warehouse file://{}", sandbox.path("w").display()),
            "SELECT 1",
        )
        .ok();
    assert!(sandbox.path("w/catalog.db").exists());
}
