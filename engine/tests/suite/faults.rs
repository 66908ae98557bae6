//! A crash or a full disk at every durable step; and loads that are stopped, cancelled, frozen or
//! resumed.

use crate::cluster::hosts;
use crate::failpoints::{at_every_fault, crash_at, freeze_at, run_with, signal, start_with, thaw};
use crate::sandbox::{Sandbox, wait};

const OF_EVERY_LOAD: &[&str] = &[
    "claim.before",
    "claim.after",
    "sync.before",
    "sync.after",
    "commit.before",
    "commit.after",
];
const SEALS: &[&str] = &["seal.before", "seal.after"];
const MOVES: &[&str] = &["move.between", "move.after", "move.forget"];
/// The settings that cut the input into three epochs.
const EPOCHS: &str = "--set split_bytes=150 --set epoch_bytes=300";
const PLAIN: &str = "CREATE TABLE t (k INT, v INT) PARTITION BY LIST (bucket(2, k)) (); INSERT INTO t VALUES (0, 1000);";
const SUMMED: &str =
    "CREATE TABLE t (k INT, v INT SUM) AGGREGATE KEY (k); INSERT INTO t VALUES (0, 1000);";
const LOAD: &str = r#"LOAD LABEL l (DATA INFILE("in.csv") INTO TABLE t)"#;
const TOTAL: &str = "SELECT sum(v) FROM t";

/// Runs the statements that make the tables, and writes `in.csv` with 140 rows whose value is 1.
fn sandbox_with(tables: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(
        "in.csv",
        (0..140).map(|k| format!("{k}\t1\n")).collect::<String>(),
    );
    sandbox.run("", tables).ok();
    sandbox
}

/// A query, and the only two results that a reader may ever get from it.
struct Visible {
    query: &'static str,
    before: &'static str,
    after: &'static str,
}

/// What a reader sees of a load that adds the input to the table.
const ADDED: Visible = Visible {
    query: TOTAL,
    before: "1000",
    after: "1140",
};

/// Runs a load again after a fault, and checks that it is whole and has left no staged files.
fn check_rerun(sandbox: &Sandbox, fault: &str, flags: &str, load: &str, visible: &Visible) {
    let Visible {
        query,
        before,
        after,
    } = *visible;
    let again = format!("{query}; VACUUM t RETAIN 0 HOURS; {load}; VACUUM t; {query}");
    let rerun = sandbox.run(&format!("{flags} -w 2"), &again).ok();
    let lines: Vec<&str> = rerun.stdout.lines().collect();
    assert!([before, after].contains(&lines[1]), "{fault}: {rerun:?}");
    assert_eq!(lines.last(), Some(&after), "{fault}: {rerun:?}");
    for name in sandbox.files("warehouse/default/t") {
        assert!(!name.contains("stag"), "{fault}");
    }
}

/// Makes a load fail at the points of every load and at `more_points`, and checks it after each.
fn survives_every_fault(
    tables: &str,
    flags: &str,
    load: &str,
    more_points: &[&str],
    visible: Visible,
) {
    let check = |sandbox: &Sandbox, fault: &str| check_rerun(sandbox, fault, flags, load, &visible);
    let command = |sandbox: &Sandbox| sandbox.prepare(&format!("{flags} -w 1"), load);
    at_every_fault(
        &[OF_EVERY_LOAD, more_points].concat(),
        || sandbox_with(tables),
        command,
        check,
    );
}

#[test]
fn an_append_survives() {
    survives_every_fault(PLAIN, EPOCHS, LOAD, SEALS, ADDED);
}

#[test]
fn an_upsert_survives_in_one_epoch() {
    survives_every_fault(SUMMED, "", LOAD, &[], ADDED);
}

#[test]
fn a_staged_upsert_survives() {
    survives_every_fault(SUMMED, EPOCHS, LOAD, SEALS, ADDED);
}

#[test]
fn a_hive_overwrite_survives() {
    let table = "CREATE TABLE t (k INT, v INT) CLUSTERED BY (k) INTO 3 BUCKETS; INSERT INTO t VALUES (0, 500); INSERT INTO t VALUES (1, 500);";
    survives_every_fault(
        table,
        "--set write_mode=overwrite",
        LOAD,
        MOVES,
        Visible {
            query: TOTAL,
            before: "1000",
            after: "140",
        },
    );
}

#[test]
fn a_load_into_an_iceberg_and_a_hive_table_survives() {
    let tables = format!("{PLAIN} CREATE TABLE h (k INT, v INT) STORED AS PARQUET;");
    let load =
        r#"LOAD LABEL l (DATA INFILE("in.csv") INTO TABLE t, DATA INFILE("in.csv") INTO TABLE h)"#;
    let both = "SELECT sum(v) FROM (SELECT v FROM t UNION ALL SELECT v FROM h) AS q";
    survives_every_fault(
        &tables,
        "--set epoch_bytes=300",
        load,
        &[SEALS, MOVES].concat(),
        Visible {
            query: both,
            before: "1000",
            after: "1280",
        },
    );
}

#[test]
fn a_load_resumes_on_other_workers_with_its_own_clock_and_splits() {
    let sandbox =
        sandbox_with("CREATE TABLE t (k INT, v INT, at DATETIME DEFAULT CURRENT_TIMESTAMP);");
    let load = r#"LOAD LABEL l (DATA INFILE("in.csv") INTO TABLE t (k, v))"#;
    crash_at(&sandbox, "seal.after:2", &format!("{EPOCHS} -w 1"), load);
    assert!(sandbox.rows("SHOW LOAD WHERE LABEL = 'l'")[0].contains("CANCELLED"));
    sandbox
        .run("--spawn 2 -w 2 --set min_bytes_per_broker_scanner=1", load)
        .ok();
    assert_eq!(
        sandbox.last_report()["epochs"],
        serde_json::json!({"total": 3, "resumed": 2})
    );
    assert_eq!(
        sandbox.rows("SELECT count(*), count(DISTINCT k), count(DISTINCT at) FROM t"),
        ["140\t140\t1"]
    );
}

#[test]
fn changed_sources_start_a_load_again_unless_rows_are_published() {
    for publish in ["atomic", "each_epoch"] {
        let sandbox = sandbox_with(PLAIN);
        let flags = format!("{EPOCHS} --set publish={publish}");
        crash_at(&sandbox, "seal.after:2", &flags, LOAD);
        sandbox.write("in.csv", "1\t7\n");
        let again = sandbox.run(&flags, LOAD);
        assert!(
            again.stderr.contains("the source files have changed"),
            "{again:?}"
        );
        if publish == "atomic" {
            assert_eq!(sandbox.rows(TOTAL), ["1007"]);
        } else {
            again.fails(1, "rows are published");
            sandbox
                .run("", &format!("{LOAD} PROPERTIES ('strict_mode' = 'false')"))
                .fails(1, "has already been used");
            sandbox
                .run("", &format!("CLEAN LABEL l FROM default; {LOAD}"))
                .ok();
        }
    }
}

#[test]
fn each_epoch_is_a_snapshot_that_is_never_loaded_twice() {
    for tables in [PLAIN, SUMMED] {
        let sandbox = sandbox_with(tables);
        let flags = format!("{EPOCHS} --set publish=each_epoch");
        run_with(&sandbox, "commit.before:2:full", &flags, LOAD).fails(75, "PARTIAL");
        assert_eq!(sandbox.rows(TOTAL), ["1062"]);
        assert_eq!(sandbox.last_report()["rows"]["loaded"], 62);
        assert!(sandbox.rows("SHOW LOAD WHERE LABEL = 'l'")[0].contains("PARTIAL"));
        crash_at(&sandbox, "commit.after:1", &flags, LOAD);
        sandbox.run(&flags, LOAD).ok();
        assert_eq!(sandbox.rows(TOTAL), ["1140"]);
    }
}

/// The number of epochs that a line of a message starts with, if it does.
fn epochs_named_in(line: &str) -> Option<usize> {
    let (count, _) = line.split_once(" epoch(s)")?;
    count.trim().parse().ok()
}

#[test]
fn a_signal_keeps_sealed_epochs_and_cancel_load_discards_them() {
    for stop in [Some(libc::SIGTERM), Some(libc::SIGINT), None] {
        let sandbox = sandbox_with(PLAIN);
        let load = freeze_at(&sandbox, "seal.after:1", EPOCHS, LOAD);
        let shown = sandbox.rows("VACUUM t; SHOW LOAD WHERE LABEL = 'l'");
        assert!(shown.last().unwrap().contains("LOADING"));
        if let Some(stop) = stop {
            signal(&load, stop);
        } else {
            sandbox.run("", "CANCEL LOAD WHERE LABEL = 'l'").ok();
        }
        signal(&load, libc::SIGCONT);
        let sealed: usize = if stop.is_some() {
            // One more epoch may be sealed while another thread handles the signal.
            let said = wait(load)
                .fails(75, " epoch(s) are sealed: run it again")
                .stderr;
            said.lines().find_map(epochs_named_in).unwrap()
        } else {
            wait(load).fails(1, "a user cancelled it");
            0
        };
        assert_eq!(sealed > 0, stop.is_some());
        assert_eq!(sandbox.rows(TOTAL), ["1000"]);
        assert_eq!(sandbox.data_files(), 1 + 2 * sealed);
    }
}

#[test]
fn an_owner_that_froze_before_its_commit_loses_its_label_and_commits_nothing() {
    let sandbox = sandbox_with(PLAIN);
    let first = freeze_at(&sandbox, "commit.before:1", EPOCHS, LOAD);
    sandbox.run(EPOCHS, LOAD).ok();
    thaw(first).fails(75, "stopped responding");
    let rows = sandbox.rows("VACUUM t RETAIN 0 HOURS; SELECT count(*), sum(v) FROM t");
    assert_eq!(rows.last().unwrap(), "141\t1140");
}

#[test]
fn a_dead_frozen_or_panicking_worker_is_named_by_every_process() {
    for (action, status, saying) in [
        ("crash", 75, "has ended unexpectedly"),
        ("freeze", 75, "frozen"),
        ("panic", 1, "panicked: failpoint"),
    ] {
        let sandbox =
            sandbox_with("CREATE TABLE t (k INT, v INT) PARTITION BY LIST (bucket(9, k)) ();");
        hosts(&sandbox, 3);
        let start = |process, fault: &str| {
            start_with(
                &sandbox,
                fault,
                &format!("-n 3 -w 1 -h hosts -p {process}"),
                LOAD,
            )
        };
        let healthy = [start(0, ""), start(1, "")];
        let mut faulty = start(2, &format!("sync.before:1:{action}"));
        for outcome in healthy.map(wait) {
            let said = outcome
                .stderr
                .lines()
                .filter(|line| !line.starts_with("l: has read"));
            assert!(
                outcome.stderr.contains("process 2") && said.count() == 1,
                "{outcome:?}"
            );
            outcome.fails(status, saying);
        }
        // A frozen process is still there. Killing one that has ended does no harm.
        faulty.kill().unwrap();
        faulty.wait().unwrap();
        assert_eq!(sandbox.rows(&format!("{LOAD}; {TOTAL}")), ["140"]);
    }
}

#[test]
fn vacuum_leaves_what_it_did_not_write() {
    let sandbox = sandbox_with(PLAIN);
    crash_at(&sandbox, "commit.before:1", "", LOAD);
    let foreign = "warehouse/default/t/data/0123456789abcdef0123456789abcdef-0-0-0.parquet";
    sandbox.write(foreign, "not ours");
    assert_eq!(sandbox.data_files(), 4);
    sandbox.run("", "VACUUM t").ok();
    assert!(sandbox.data_files() == 2 && sandbox.path(foreign).exists());
}

#[test]
fn an_upsert_or_optimize_whose_snapshot_is_vacuumed_away_runs_again() {
    let tables = format!("{SUMMED} INSERT INTO t VALUES (500, 0);");
    let rival = "INSERT OVERWRITE TABLE t VALUES (0, 1002); VACUUM t RETAIN 0 HOURS";
    for (statement, total) in [(LOAD, "1142"), ("OPTIMIZE TABLE t", "1002")] {
        let sandbox = sandbox_with(&tables);
        let paused = freeze_at(&sandbox, "turn.after:1", "", statement);
        sandbox.run("", rival).ok();
        assert!(thaw(paused).ok().stderr.contains("running it again"));
        assert_eq!(sandbox.rows(TOTAL), [total]);
    }
}
