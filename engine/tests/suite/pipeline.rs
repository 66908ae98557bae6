//! Feeds, deletes and undoing under faults, with rivals, and after rollbacks.

use std::time::{Duration, Instant};

use crate::failpoints::{at_every_fault, freeze_at, signal, thaw};
use crate::sandbox::{Sandbox, wait};

const FEED: &str = r#"LOAD LABEL feed (DATA INFILE("in/*") INTO TABLE t FORMAT AS "csv_with_names")
    PROPERTIES ("new_files_only" = "true", "changed_files" = "replace", "source_file_column" = "src")"#;
const ICEBERG: &str = "CREATE TABLE t (id INT, src STRING)";
const HIVE: &str = "CREATE TABLE t (id INT, src STRING) STORED AS PARQUET";

fn ids(sandbox: &Sandbox) -> String {
    sandbox.rows("SELECT id FROM t ORDER BY id").join(" ")
}

/// A table that has been fed two files, whose rows share a data file.
fn fed(create: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("in/m", "id\n1\n2\n");
    sandbox.write("in/n", "id\n3\n");
    sandbox.run("-w 1", &format!("{create}; {FEED}")).ok();
    sandbox
}

fn roll_back(sandbox: &Sandbox, table: &str, to_commit: usize) {
    let snapshots = sandbox.rows(&format!(
        "SELECT snapshot_id FROM {table}$snapshots ORDER BY committed_at"
    ));
    let id = &snapshots[to_commit - 1];
    let sql =
        format!(r#"ALTER TABLE {table} EXECUTE rollback_to_snapshot("snapshot_id" = "{id}")"#);
    sandbox.run("", &sql).ok();
}

#[test]
fn rows_ledger_columns_and_rejects_change_together_under_every_fault() {
    let feed = format!("SET new_columns = 'add'; SET rejects_table = bad; {FEED}");
    let set_up = || {
        let sandbox = fed(ICEBERG);
        // This run finds nothing new, and only makes the table of bad rows.
        sandbox.run("", &feed).ok();
        sandbox.write("in/a", "id\tmore\n4\tx\nbad\ty\n");
        sandbox.write("in/m", "id\n5\n");
        sandbox
    };
    let check = |sandbox: &Sandbox, fault: &str| {
        let is_done = fault.starts_with("commit.after");
        let state = |sandbox: &Sandbox| {
            let counts = "SELECT count(*) FROM t$loaded_files UNION ALL SELECT count(*) + 10 FROM bad ORDER BY 1";
            (
                ids(sandbox),
                sandbox.rows(counts).join(" "),
                sandbox.rows("DESC t").len(),
            )
        };
        let before = ("1 2 3".to_owned(), "2 10".to_owned(), 2);
        let after = ("3 4 5".to_owned(), "4 11".to_owned(), 3);
        assert_eq!(
            &state(sandbox),
            if is_done { &after } else { &before },
            "{fault}"
        );
        sandbox
            .run("", &format!("{feed}; VACUUM t RETAIN 0 HOURS; {feed}"))
            .ok();
        assert_eq!(state(sandbox), after, "{fault}");
        assert_eq!(
            sandbox.files("warehouse/default/t/data/_ledgers").len(),
            1,
            "{fault}"
        );
    };
    let points = [
        "sync.after",
        "retract.after",
        "ledger.after",
        "commit.before",
        "commit.after",
    ];
    at_every_fault(
        &points,
        set_up,
        |sandbox| sandbox.prepare("-w 1", &feed),
        check,
    );
}

#[test]
fn a_hive_table_and_its_ledger_change_together_under_every_fault() {
    let set_up = || {
        let sandbox = fed(HIVE);
        sandbox.write("in/m", "id\n5\n");
        sandbox
    };
    let check = |sandbox: &Sandbox, fault: &str| {
        assert!(["1 2 3", "3 5"].contains(&ids(sandbox).as_str()), "{fault}");
        sandbox.run("", &format!("VACUUM t; {FEED}")).ok();
        assert_eq!(ids(sandbox), "3 5", "{fault}");
    };
    let points = [
        "ledger.after",
        "commit.before",
        "commit.after",
        "move.after",
    ];
    at_every_fault(
        &points,
        set_up,
        |sandbox| sandbox.prepare("-w 1", FEED),
        check,
    );
}

#[test]
fn a_delete_is_whole_under_every_fault() {
    let delete = "DELETE FROM t WHERE id = 2";
    let check = |sandbox: &Sandbox, fault: &str| {
        let expected = if fault.starts_with("commit.after") {
            "1 3"
        } else {
            "1 2 3"
        };
        assert_eq!(ids(sandbox), expected, "{fault}");
        sandbox
            .run("", &format!("{delete}; VACUUM t RETAIN 0 HOURS"))
            .ok();
        assert_eq!(
            (ids(sandbox).as_str(), sandbox.data_files()),
            ("1 3", 1),
            "{fault}"
        );
    };
    let points = [
        "sync.after",
        "retract.after",
        "commit.before",
        "commit.after",
    ];
    at_every_fault(
        &points,
        || fed(ICEBERG),
        |sandbox| sandbox.prepare("-w 1", delete),
        check,
    );
}

#[test]
fn a_label_is_free_exactly_if_its_undo_was_committed() {
    let insert = "INSERT INTO t WITH LABEL x VALUES (9, 'x')";
    let set_up = || {
        let sandbox = fed(ICEBERG);
        sandbox.run("", insert).ok();
        sandbox
    };
    let check = |sandbox: &Sandbox, fault: &str| {
        let expected = if fault.starts_with("commit.before") {
            "1 2 3 9"
        } else {
            "1 2 3"
        };
        assert_eq!(ids(sandbox), expected, "{fault}");
        sandbox.run("", insert).ok();
        assert_eq!(ids(sandbox), "1 2 3 9", "{fault}");
    };
    let points = ["commit.before", "commit.after", "undo.after"];
    at_every_fault(
        &points,
        set_up,
        |sandbox| sandbox.prepare("", "UNDO LOAD WHERE LABEL = 'x'"),
        check,
    );
}

#[test]
fn a_delete_starts_over_if_another_writer_has_replaced_its_file() {
    let sandbox = fed(ICEBERG);
    let frozen = freeze_at(
        &sandbox,
        "retract.after:1",
        "",
        "DELETE FROM t WHERE id = 2",
    );
    sandbox.run("", "DELETE FROM t WHERE id = 3").ok();
    assert!(thaw(frozen).ok().stderr.contains("running it again"));
    assert_eq!(ids(&sandbox), "1");
}

#[test]
fn a_load_that_adds_a_column_starts_over_if_another_writer_has_added_one() {
    let sandbox = fed(ICEBERG);
    sandbox.write("in/a", "id\tmine\n4\tx\n");
    let frozen = freeze_at(&sandbox, "ledger.after:1", "--set new_columns=add", FEED);
    sandbox
        .run("", "ALTER TABLE t ADD COLUMN theirs STRING")
        .ok();
    thaw(frozen).ok();
    assert_eq!(
        sandbox.rows("SELECT theirs, mine FROM t WHERE id = 4"),
        ["\\N\tx"]
    );
}

#[test]
fn a_rollback_takes_back_labels_and_ledgers_even_after_the_snapshots_expire() {
    let sandbox = fed(ICEBERG);
    let insert = "INSERT INTO t WITH LABEL x VALUES (9, 'x')";
    sandbox.write("in/a", "id\n4\n");
    sandbox.write("in/m", "id\n5\n");
    sandbox.run("", &format!("{FEED}; {insert}")).ok();
    roll_back(&sandbox, "t", 1);
    assert_eq!(ids(&sandbox), "1 2 3");
    assert!(sandbox.rows("SHOW LOAD WHERE LABEL = 'x'")[0].contains("CANCELLED"));
    sandbox
        .run("", "INSERT INTO t VALUES (7, 'y'); VACUUM t RETAIN 0 HOURS")
        .ok();
    for _ in 0..2 {
        sandbox.run("", &format!("{FEED}; {insert}")).ok();
        assert_eq!(ids(&sandbox), "3 4 5 7 9");
    }
}

#[test]
fn a_rollback_past_an_undo_gives_the_labels_back() {
    let sandbox = fed(ICEBERG);
    let insert = "INSERT INTO t WITH LABEL x VALUES (9, 'x')";
    let undo = "UNDO LOAD WHERE LABEL = 'x'; UNDO LOAD WHERE LABEL = 'feed'";
    sandbox.run("", &format!("{insert}; {undo}")).ok();
    assert_eq!(ids(&sandbox), "");
    roll_back(&sandbox, "t", 2);
    sandbox.run("", &format!("{FEED}; {insert}")).ok();
    assert_eq!(ids(&sandbox), "1 2 3 9");
}

#[test]
fn a_label_that_has_lost_one_of_its_two_tables_must_be_undone() {
    let sandbox = fed(ICEBERG);
    sandbox.write("both", "9\tx\n");
    let load =
        r#"LOAD LABEL both (DATA INFILE("both") INTO TABLE t, DATA INFILE("both") INTO TABLE u)"#;
    sandbox
        .run("", &format!("CREATE TABLE u (id INT, src STRING); {load}"))
        .ok();
    roll_back(&sandbox, "t", 1);
    sandbox
        .run("", load)
        .fails(1, "Take those out with UNDO LOAD");
    sandbox
        .run("", &format!("UNDO LOAD WHERE LABEL = 'both'; {load}"))
        .ok();
    assert_eq!(ids(&sandbox), "1 2 3 9");
    assert_eq!(sandbox.rows("SELECT id FROM u"), ["9"]);
}

#[test]
fn a_lost_or_damaged_ledger_is_an_error_and_no_reason_to_load_again() {
    let sandbox = fed(ICEBERG);
    let directory = "warehouse/default/t/data/_ledgers";
    let segment = format!("{directory}/{}", sandbox.files(directory)[0]);
    let mut bytes = std::fs::read(sandbox.path(&segment)).unwrap();
    let in_last_block = bytes.len() - 30;
    bytes[in_last_block] ^= 1;
    sandbox.write(&segment, bytes);
    sandbox.run("", FEED).fails(1, "the ledger of loaded files");
    std::fs::remove_file(sandbox.path(&segment)).unwrap();
    sandbox.run("", FEED).fails(1, "the ledger of loaded files");
    assert_eq!(ids(&sandbox), "1 2 3");
}

#[test]
fn a_load_that_polls_takes_files_as_they_come_and_joins_the_small_ones() {
    let sandbox = fed(ICEBERG);
    let polling = sandbox.start("-w 1 --set poll_seconds=0.01", FEED);
    let deadline = Instant::now() + Duration::from_secs(120);
    let reports = || {
        std::fs::read_to_string(sandbox.path("report.jsonl"))
            .unwrap()
            .lines()
            .count()
    };
    for number in 1..=20 {
        sandbox.write("next", format!("id\n{}\n", 100 + number));
        std::fs::rename(
            sandbox.path("next"),
            sandbox.path(&format!("in/{}", 99 - number)),
        )
        .unwrap();
        while reports() <= number {
            assert!(Instant::now() < deadline, "file {number} was never loaded");
            std::thread::sleep(Duration::from_millis(5));
        }
    }
    signal(&polling, libc::SIGTERM);
    wait(polling).ok();
    assert_eq!(reports(), 21, "a poll that finds nothing is no job");
    assert_eq!(
        sandbox.rows("SELECT count(*), count(DISTINCT id) FROM t"),
        ["23\t23"]
    );
    assert!(sandbox.rows("SELECT file_path FROM t$files").len() < 10);
    assert!(sandbox.files("warehouse/default/t/data/_ledgers").len() <= 3);
}
