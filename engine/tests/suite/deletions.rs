//! DROP, TRUNCATE and VACUUM that are killed, paused or raced.

use crate::failpoints::{at_every_fault, crash_at, freeze_at, thaw};
use crate::sandbox::Sandbox;

const ICEBERG: &str = "CREATE TABLE IF NOT EXISTS t (id INT, zone INT) PARTITIONED BY (zone)";
const HIVE: &str =
    "CREATE TABLE IF NOT EXISTS t (id INT) PARTITIONED BY (zone INT) STORED AS TEXTFILE";
const DROP_POINTS: &[&str] = &["drop.before", "drop.after", "drop.between", "drop.forget"];
const TOTAL: &str = "SELECT count(*), sum(id) FROM t";
const WHOLE: &str = "6\t6";
const EMPTY: &str = "0\t\\N";

/// Makes a table of six partitions, each with one row whose id is 1. These rows have replaced
/// others.
fn sandbox_with(create: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let rows = |id| format!(r#"SELECT {id}, number FROM numbers("number" = "6")"#);
    let replaced = rows(9);
    let kept = rows(1);
    let sql = format!("{create}; INSERT INTO t {replaced}; INSERT OVERWRITE TABLE t {kept}");
    sandbox.run("", &sql).ok();
    sandbox
}

fn files_of_t(sandbox: &Sandbox) -> Vec<String> {
    sandbox.files("warehouse/default/t")
}

/// Checks that a failed DROP left the table whole, or else left nothing of it.
fn check_whole_or_gone(sandbox: &Sandbox, fault: &str, create: &str) {
    if sandbox.rows("SHOW TABLES") == ["t"] {
        assert!(fault.starts_with("drop.before"), "{fault}");
        assert_eq!(sandbox.rows(TOTAL), [WHOLE], "{fault}");
    } else {
        assert_eq!(files_of_t(sandbox), [""; 0], "{fault}");
        assert_eq!(
            sandbox.rows(&format!("{create}; {TOTAL}")),
            [EMPTY],
            "{fault}"
        );
    }
}

#[test]
fn a_drop_survives() {
    for create in [ICEBERG, HIVE] {
        at_every_fault(
            DROP_POINTS,
            || sandbox_with(create),
            |sandbox| sandbox.prepare("", "DROP TABLE t"),
            |sandbox, fault| check_whole_or_gone(sandbox, fault, create),
        );
    }
}

#[test]
fn a_truncate_survives() {
    let of_both = [
        "truncate.before",
        "commit.before",
        "commit.after",
        "truncate.after",
    ];
    let of_iceberg = ["sync.before", "sync.after"];
    let of_hive = ["move.after", "move.forget"];
    for (create, own_points) in [(ICEBERG, of_iceberg), (HIVE, of_hive)] {
        let check = |sandbox: &Sandbox, fault: &str| {
            assert!(
                sandbox.rows(TOTAL) == [WHOLE] || sandbox.rows(TOTAL) == [EMPTY],
                "{fault}"
            );
            let again = format!("TRUNCATE TABLE t; INSERT INTO t VALUES (7, 0); {TOTAL}");
            assert_eq!(sandbox.rows(&again), ["1\t7"], "{fault}");
        };
        let points = [&of_both[..], &own_points].concat();
        at_every_fault(
            &points,
            || sandbox_with(create),
            |sandbox| sandbox.prepare("", "TRUNCATE TABLE t"),
            check,
        );
    }
}

#[test]
fn a_vacuum_survives() {
    let vacuum = "VACUUM t RETAIN 0 HOURS";
    let check = |sandbox: &Sandbox, fault: &str| {
        assert_eq!(sandbox.rows(TOTAL), [WHOLE], "{fault}");
        sandbox.run("", vacuum).ok();
        assert_eq!(sandbox.data_files(), 6, "{fault}");
    };
    let points = [
        "vacuum.before",
        "commit.before",
        "commit.after",
        "vacuum.between",
        "vacuum.after",
    ];
    at_every_fault(
        &points,
        || sandbox_with(ICEBERG),
        |sandbox| sandbox.prepare("", vacuum),
        check,
    );
}

#[test]
fn a_hive_table_of_3000_files_starts_empty_after_its_drop_was_killed() {
    let sandbox = Sandbox::new();
    sandbox.run("", HIVE).ok();
    for file in 0..3000 {
        let zone = file / 100;
        let name = format!("warehouse/default/t/zone={zone}/{:06}_0", file % 100);
        sandbox.write(&name, "1\n");
    }
    crash_at(&sandbox, "drop.between:1", "", "DROP TABLE t");
    assert_eq!(files_of_t(&sandbox).len(), 2999);
    assert_eq!(sandbox.rows(&format!("{HIVE}; {TOTAL}")), [EMPTY]);
    assert_eq!(files_of_t(&sandbox), [""; 0]);
}

#[test]
fn a_paused_drop_leaves_the_next_table_of_its_name_alone() {
    for create in [ICEBERG, HIVE] {
        for point in ["drop.after:1", "drop.between:1", "drop.forget:1"] {
            let sandbox = sandbox_with(create);
            let paused = freeze_at(&sandbox, point, "", "DROP TABLE t");
            let refill = r#"INSERT INTO t SELECT 100, number FROM numbers("number" = "6")"#;
            assert_eq!(
                sandbox.rows(&format!("{create}; {refill}; {TOTAL}")),
                ["6\t600"],
                "{point}"
            );
            thaw(paused).ok();
            assert_eq!(sandbox.rows(TOTAL), ["6\t600"], "{point}");
        }
    }
}

#[test]
fn a_drop_that_is_overtaken_drops_only_the_table_that_it_meant() {
    let sandbox = sandbox_with(ICEBERG);
    let paused = freeze_at(&sandbox, "drop.before:1", "", "DROP TABLE t");
    sandbox
        .run(
            "",
            &format!("DROP TABLE t; {ICEBERG}; INSERT INTO t VALUES (7, 0)"),
        )
        .ok();
    thaw(paused).ok();
    assert_eq!(sandbox.rows(TOTAL), ["1\t7"]);

    let paused = freeze_at(&sandbox, "drop.before:1", "", "DROP TABLE t");
    sandbox.run("", "INSERT INTO t VALUES (8, 1)").ok();
    thaw(paused).ok();
    assert_eq!(files_of_t(&sandbox), [""; 0]);
}

#[test]
fn a_hive_drop_spares_the_tables_inside_it_and_files_that_came_later() {
    let sandbox = Sandbox::new();
    let tables = "CREATE TABLE t (id INT) STORED AS TEXTFILE LOCATION 'lake';
        CREATE TABLE inner_hive (id INT) STORED AS TEXTFILE LOCATION 'lake/h';
        CREATE TABLE inner_iceberg (id INT) LOCATION 'lake/i';
        INSERT INTO t VALUES (1); INSERT INTO inner_hive VALUES (2); INSERT INTO inner_iceberg VALUES (3)";
    sandbox.run("", tables).ok();
    crash_at(&sandbox, "drop.after:1", "", "DROP TABLE t");
    sandbox.write("lake/000000_0", "another engine's\n");
    assert_eq!(
        sandbox.rows("SELECT * FROM inner_hive UNION ALL SELECT * FROM inner_iceberg ORDER BY 1"),
        ["2", "3"]
    );
    assert!(sandbox.path("lake/000000_0").exists());
}
