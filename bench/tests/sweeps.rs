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
        said.starts_with("own 1/1") && said.lines().count() == 2,
        "{said}"
    );
    assert_eq!(results(file).iter().map(counts).collect::<Vec<_>>(), first);
    let page = std::fs::read_to_string(path.join("out/report.html")).unwrap();
    assert!(
        page.matches("<svg").count() == 3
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
    assert_eq!(real.len(), 10);
    assert_eq!(simulated.len(), 10);
    for (real, simulated) in real.iter().zip(&simulated) {
        for count in [
            "/report/files",
            "/report/exchange/imbalance",
            "/report/exchange/bytes_between_workers",
        ] {
            let one = real.pointer(count).unwrap().as_f64().unwrap();
            let other = simulated.pointer(count).unwrap().as_f64().unwrap();
            assert!(
                (one - other).abs() <= one * 0.1,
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
