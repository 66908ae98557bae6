//! Real races between processes on one warehouse.

use crate::sandbox::{Sandbox, repository, run_command, wait};

#[test]
fn loads_from_several_processes_all_land() {
    let sandbox = Sandbox::new();
    let sql = |n| {
        format!(
            "CREATE TABLE IF NOT EXISTS t (n INT); INSERT INTO t VALUES ({n}); INSERT INTO t VALUES ({n})"
        )
    };
    let racers: Vec<_> = (1..=6).map(|n| sandbox.start("-w 1", &sql(n))).collect();
    for racer in racers {
        wait(racer).ok();
    }
    assert_eq!(sandbox.rows("SELECT count(*), sum(n) FROM t"), ["12\t42"]);
    // A first metadata file, and three files for each commit: the losers of a race cleaned up.
    assert_eq!(
        sandbox.files("warehouse/default/t/metadata").len(),
        1 + 12 * 3
    );
}

#[test]
fn racing_runs_of_one_label_load_once() {
    let sandbox = Sandbox::new();
    sandbox.run("", "CREATE TABLE t (n BIGINT)").ok();
    let sql = r#"INSERT INTO t WITH LABEL once SELECT number FROM numbers("number" = "300000")"#;
    let racers: Vec<_> = (0..4).map(|_| sandbox.start("-w 1", sql)).collect();
    let mut replays = 0;
    for racer in racers {
        if wait(racer).ok().stderr.contains("Nothing was loaded") {
            replays += 1;
        }
    }
    assert_eq!(replays, 3);
    assert_eq!(sandbox.rows("SELECT count(*) FROM t"), ["300000"]);
}

#[test]
fn the_example_runs_twice_and_loads_once() {
    let sandbox = Sandbox::new();
    for _ in 0..2 {
        let mut command = sandbox.command();
        command.current_dir(repository()).args([
            "run",
            "fixtures/example/trips.sql",
            "--format=csv",
            "--warehouse",
        ]);
        command.arg(sandbox.path("warehouse"));
        let stdout = run_command(&mut command).ok().stdout;
        assert!(
            stdout.contains("\nBergen,60,") && stdout.contains("\nOslo,60,"),
            "{stdout}"
        );
    }
    assert_eq!(sandbox.data_files(), 3);
}
