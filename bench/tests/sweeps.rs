//! Runs small sweeps with real processes.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

const BENCH: &str = env!("CARGO_BIN_EXE_tideload-bench");

fn command(program: impl AsRef<Path>, directory: &Path, arguments: &str) -> Command {
    let mut command = Command::new(program.as_ref());
    command
        .env_clear()
        .current_dir(directory)
        .args(arguments.split(' '));
    command
}

/// What a command wrote to its standard output and its standard error.
struct Printed {
    stdout: String,
    stderr: String,
}

/// Runs a command, and asserts that it succeeds.
#[track_caller]
fn succeed(command: &mut Command) -> Printed {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Printed {
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

/// Listens on a free port below the range that the system hands out, so that no other test takes it
/// between the runs.
fn free_port() -> TcpListener {
    loop {
        if let Ok(listener) = TcpListener::bind(("127.0.0.1", fastrand::u16(10_000..30_000))) {
            return listener;
        }
    }
}

/// Writes a host file of two free ports.
fn write_hosts(path: &Path) {
    let first = free_port();
    let second = free_port();
    let addresses = format!(
        "{}\n{}",
        first.local_addr().unwrap(),
        second.local_addr().unwrap()
    );
    std::fs::write(path, addresses).unwrap();
}

/// The rows and the files of a run.
fn counts(record: &Value) -> [u64; 2] {
    let rows = record["report"]["rows"]["loaded"].as_u64().unwrap();
    let files = record["report"]["files"].as_u64().unwrap();
    [rows, files]
}

fn with_sweep(text: &str) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("s.toml"), text).unwrap();
    directory
}

fn results(path: PathBuf) -> Vec<Value> {
    std::fs::read_to_string(path)
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn a_sweep_covers_its_axes_resumes_and_reports() {
    let directory = with_sweep(
        r#"warmup = 0
        repeats = 1
        vary = { strategy = ["stitch"], workers = [[2, 1]] }
        [[workload]]
        name = "zipf"
        input = { kind = "generated", keys = "zipf", skew = 1.5, rows = 3000, partitions = 5 }
        vary = { source = ["real", "null"], sink = ["real", "null"] }
        [[workload]]
        name = "lineitem"
        input = { kind = "lineitem", scale = 0.001, partition_by = "year(l_shipdate)" }
        settings = { slow_worker = 1, link_bytes_per_second = "10MiB" }
        [[workload]]
        name = "own"
        input = { kind = "script", path = "<own>.sql" }"#,
    );
    let path = directory.path();
    let file = path.join("out/results.jsonl");
    std::fs::write(
        path.join("<own>.sql"),
        "CREATE TABLE a (n INT); INSERT INTO a VALUES (1), (2)",
    )
    .unwrap();
    succeed(&mut command(BENCH, path, "sweep s.toml --out out"));
    let first: Vec<_> = results(file.clone()).iter().map(counts).collect();
    assert_eq!(
        first,
        [
            [3000, 5],
            [3000, 0],
            [3000, 5],
            [3000, 0],
            [6005, 7],
            [2, 1]
        ]
    );

    let text = std::fs::read_to_string(&file).unwrap();
    std::fs::write(&file, &text[..text.len() - 20]).unwrap();
    let said = succeed(&mut command(BENCH, path, "sweep s.toml --out out")).stderr;
    assert!(
        said.starts_with("own 1/1") && said.matches(" 1/1, ").count() == 1,
        "{said}"
    );
    assert_eq!(results(file).iter().map(counts).collect::<Vec<_>>(), first);
    let page = std::fs::read_to_string(path.join("out/report.html")).unwrap();
    assert!(
        page.matches("<svg").count() == 6
            && page.contains("&lt;own&gt;")
            && !page.contains("<own>")
    );
    assert!(page.contains(&std::fs::read_to_string(path.join("out/zipf.svg")).unwrap()));
    let csv = std::fs::read_to_string(path.join("out/results.csv")).unwrap();
    assert_eq!(csv.lines().count(), 7);
}

#[test]
fn rows_that_differ_from_one_threads_fail_the_sweep() {
    let directory = with_sweep(
        "repeats = 1\nvary.strategy = ['hash']\nworkload = [{ name = 'a', input = { kind = 'script', path = 'a.sql' } }]",
    );
    std::fs::write(
        directory.path().join("a.sql"),
        "CREATE TABLE a (n DOUBLE); INSERT INTO a SELECT random()",
    )
    .unwrap();
    let output = command(BENCH, directory.path(), "sweep s.toml")
        .output()
        .unwrap();
    assert!(
        !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("WRONG ROWS"),
        "{output:?}"
    );
}

#[test]
fn processes_that_were_launched_apart_run_one_sweep() {
    let directory = with_sweep(
        "warmup = 0\nrepeats = 5\nvary.strategy = ['hash']
        workload = [{ name = 'a', repeats = 2, input = { kind = 'generated', keys = 'uniform', rows = 500, partitions = 4 } }]",
    );
    write_hosts(&directory.path().join("hosts"));
    let rank = |rank| {
        command(
            BENCH,
            directory.path(),
            &format!("sweep s.toml --out out -w 1 -n 2 -h hosts -p {rank}"),
        )
    };
    let mut follower = rank(1).spawn().unwrap();
    let leader = rank(0).output().unwrap();
    assert!(
        follower.wait().unwrap().success() && leader.status.success(),
        "{leader:?}"
    );
    let processes: Vec<_> = results(directory.path().join("out/results.jsonl"))
        .iter()
        .map(|run| run["report"]["processes"].clone())
        .collect();
    assert_eq!(processes, [2, 2]);
}

#[test]
fn simulated_counts_agree_with_real_runs_at_four_workers() {
    let directory = with_sweep(
        "warmup = 0\nrepeats = 1\nvary = { workers = [[4, 1]], sink = ['real'] }
        workload = [{ name = 'a', input = { kind = 'generated', keys = 'hot', skew = 0.7, rows = 200_000, partitions = 24 } }]",
    );
    succeed(&mut command(
        BENCH,
        directory.path(),
        "sweep s.toml --out out",
    ));
    succeed(&mut command(
        BENCH,
        directory.path(),
        "simulate s.toml --out out",
    ));
    let real = results(directory.path().join("out/results.jsonl"));
    let simulated = results(directory.path().join("out/simulation/results.jsonl"));
    assert_eq!(real.len(), 12);
    assert_eq!(simulated.len(), 12);
    for (real, simulated) in real.iter().zip(&simulated) {
        for count in [
            "/report/files",
            "/report/exchange/imbalance",
            "/report/exchange/bytes_between_workers",
        ] {
            let one = real.pointer(count).unwrap().as_f64().unwrap();
            let other = simulated.pointer(count).unwrap().as_f64().unwrap();
            // What `compose` sends is mostly the overhead of small messages, which is not simulated.
            let bound = real
                .pointer(&count.replace("exchange/", "exchange/bounds/"))
                .unwrap();
            let scale = if real["strategy"] == "compose" && count.contains("bytes") {
                bound.as_f64().unwrap()
            } else {
                one
            };
            assert!(
                (one - other).abs() <= scale * 0.1,
                "{} {count}: {one} and {other}",
                real["strategy"]
            );
        }
    }
    let svg = std::fs::read_to_string(directory.path().join("out/simulation/a.svg")).unwrap();
    assert!(svg.contains("SIMULATION"));
}

#[test]
fn an_outside_strategy_is_in_sql_in_explain_and_in_the_benchmark() {
    let example = Path::new(BENCH).with_file_name("examples/w_choices");
    let directory = with_sweep(
        "warmup = 0\nrepeats = 1\nvary = { strategy = ['w_choices'], workers = [[2, 1]] }
        workload = [{ name = 'a', input = { kind = 'generated', keys = 'hot', skew = 0.9, rows = 900, partitions = 9 } }]",
    );
    let sql = "CREATE TABLE t (p INT) PARTITION BY LIST (p) (); SET exchange = w_choices, w_choices_head_share = 0.9;
        EXPLAIN ANALYZE INSERT INTO t VALUES (1), (1), (1), (2)";
    let plan = succeed(command(&example, directory.path(), "run -w 2 -e").arg(sql)).stdout;
    assert!(
        plan.contains("PhysicalDistribute[w_choices]") && plan.contains("counter head_rows: 3"),
        "{plan}"
    );
    succeed(&mut command(
        &example,
        directory.path(),
        "sweep s.toml --out out",
    ));
    let runs = results(directory.path().join("out/results.jsonl"));
    let head_rows = &runs[0]["report"]["exchange"]["counters"]["head_rows"];
    assert!(head_rows.as_u64().unwrap() > 700);
}

#[test]
fn lists_are_axes_with_columns_and_curves() {
    let directory = with_sweep(
        r#"warmup = 0
        repeats = 2
        new_seed_each_repeat = true
        vary = { strategy = ["hash", "local"], workers = [[1, 2]] }
        [[workload]]
        name = "a"
        input = { kind = "generated", keys = "zipf", skew = [0.5, 1.5], rows = 500, partitions = 400, row_bytes = 300, target_file_bytes = "1MiB" }
        settings = { split_bytes = ["1MiB"] }
        curves = [{ x = "skew", y = ["files", "cpu_seconds"] }]"#,
    );
    let path = directory.path();
    let said = succeed(&mut command(BENCH, path, "sweep s.toml --out out")).stderr;
    assert!(said.contains("1 of 2 workers read nothing"), "{said}");
    let mut csv = csv::Reader::from_path(path.join("out/results.csv")).unwrap();
    let rows: Vec<std::collections::HashMap<String, String>> =
        csv.deserialize().map(Result::unwrap).collect();
    let files = |skew: &str, seed: &str| {
        let row = rows
            .iter()
            .find(|row| row["skew"] == skew && row["seed"] == seed)
            .unwrap();
        assert_eq!(row["split_bytes"], "1MiB");
        row["files"].parse::<u32>().unwrap()
    };
    assert_eq!(rows.len(), 8);
    assert!(files("0.5", "0") > 2 * files("1.5", "0") && files("0.5", "0") != files("0.5", "1"));
    let curve = std::fs::read_to_string(path.join("out/a.skew.svg")).unwrap();
    let page = std::fs::read_to_string(path.join("out/report.html")).unwrap();
    assert!(
        curve.contains("cpu seconds")
            && page.contains(&curve)
            && page.contains("speed against hash")
    );
}

const SCRIPT_SWEEP: &str =
    "warmup = 0\nrepeats = 1\nvary = { strategy = ['hash'], workers = [[1, 1]] }
    workload = [{ name = 'a', input = { kind = 'script', path = 'a.sql' } }]";

#[test]
fn a_resumed_sweep_runs_again_after_its_script_or_its_flags_changed() {
    let directory = with_sweep(SCRIPT_SWEEP);
    let path = directory.path();
    let sweep = |values: &str, flags: &str| {
        std::fs::write(
            path.join("a.sql"),
            format!("CREATE TABLE a (n INT); INSERT INTO a VALUES {values}"),
        )
        .unwrap();
        let said = succeed(&mut command(
            BENCH,
            path,
            &format!("sweep s.toml --out out{flags}"),
        ))
        .stderr;
        let runs = results(path.join("out/results.jsonl"));
        assert_eq!(runs.len(), 1);
        (said.contains("a 1/1"), counts(&runs[0])[0])
    };
    assert_eq!(sweep("(1)", ""), (true, 1));
    assert_eq!(sweep("(1)", ""), (false, 1));
    assert_eq!(sweep("(1), (2)", ""), (true, 2));
    assert_eq!(sweep("(1), (2)", " --memory=64MiB"), (true, 2));
    assert_eq!(results(path.join("out/stale.jsonl")).len(), 2);
}

#[test]
fn a_script_that_chooses_its_own_strategy_is_refused() {
    let directory = with_sweep(SCRIPT_SWEEP);
    let script = "SET exchange = local; CREATE TABLE a (n INT); INSERT INTO a VALUES (1)";
    std::fs::write(directory.path().join("a.sql"), script).unwrap();
    let output = command(BENCH, directory.path(), "sweep s.toml")
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && said.contains("sets exchange = local"),
        "{said}"
    );
}

#[test]
fn a_follower_ends_when_process_0_is_killed() {
    let directory = with_sweep(
        "repeats = 1000\nvary = { strategy = ['hash'], workers = [[1, 1]] }
        workload = [{ name = 'a', input = { kind = 'generated', keys = 'uniform', rows = 5, partitions = 1 } }]",
    );
    let path = directory.path();
    write_hosts(&path.join("hosts"));
    let rank = |rank| {
        command(
            BENCH,
            path,
            &format!("sweep s.toml --out out --connect-timeout 5 -n 2 -h hosts -p {rank}"),
        )
    };
    let follower = rank(1)
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let mut leader = rank(0).spawn().unwrap();
    while !path.join("out/results.jsonl").exists() {
        assert!(leader.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    leader.kill().unwrap();
    leader.wait().unwrap();
    let output = follower.wait_with_output().unwrap();
    assert!(
        !output.status.success()
            && String::from_utf8_lossy(&output.stderr).contains("no sign of life")
    );
}

#[test]
fn a_simulation_takes_every_kind_of_input_and_predicts_from_a_calibration() {
    let directory = with_sweep(
        r#"vary = { strategy = ["gather"], workers = [[2, 1]], wire = ["arrow", "arrow_lz4"] }
        settings = { slow_worker = 1 }
        workload = [
            { name = "keys", input = { kind = "trace", path = "keys.txt" } },
            { name = "lineitem", input = { kind = "lineitem", scale = 0.001, partition_by = "year(l_shipdate)" } },
        ]"#,
    );
    let path = directory.path();
    std::fs::write(
        path.join("keys.txt"),
        "oslo\r\nbergen\n\noslo\n".repeat(20_000),
    )
    .unwrap();
    write_hosts(&path.join("hosts"));
    let rank = |rank| {
        command(
            BENCH,
            path,
            &format!("calibrate --out out -n 2 -h hosts -p {rank}"),
        )
    };
    let mut follower = rank(1).spawn().unwrap();
    assert_eq!(succeed(&mut rank(0)).stdout.matches("cores").count(), 2);
    assert!(follower.wait().unwrap().success());

    let said = succeed(&mut command(BENCH, path, "simulate s.toml --out out")).stderr;
    assert!(said.contains("slow_worker is not simulated"), "{said}");
    let runs = results(path.join("out/simulation/results.jsonl"));
    assert_eq!(
        runs.iter().map(counts).collect::<Vec<_>>(),
        [[60_000, 2], [60_000, 2], [6005, 7], [6005, 7]]
    );
    let on_wire = |run: &Value| {
        run["report"]["exchange"]["bytes_between_processes"]
            .as_f64()
            .unwrap()
    };
    assert!(on_wire(&runs[1]) < on_wire(&runs[0]) * 0.8);
    assert!(
        runs.iter()
            .all(|run| run["prediction"]["seconds"].as_f64().unwrap() > 0.0)
    );
    assert!(
        std::fs::read_to_string(path.join("out/simulation/report.html"))
            .unwrap()
            .contains("PREDICTED")
    );
}
