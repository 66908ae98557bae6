//! Runs small sweeps with real processes.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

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

#[track_caller]
fn succeed(command: &mut Command) -> (String, String) {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    (
        String::from_utf8(stdout).unwrap(),
        String::from_utf8(stderr).unwrap(),
    )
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
    let (path, file) = (directory.path(), directory.path().join("out/results.jsonl"));
    std::fs::write(
        path.join("<own>.sql"),
        "CREATE TABLE a (n INT); INSERT INTO a VALUES (1), (2)",
    )
    .unwrap();
    succeed(&mut command(BENCH, path, "sweep s.toml --out out"));
    let counts = |record: &Value| {
        [
            &record["report"]["rows"]["loaded"],
            &record["report"]["files"],
        ]
        .map(|n| n.as_u64().unwrap())
    };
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
    let (_, said) = succeed(&mut command(BENCH, path, "sweep s.toml --out out"));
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
    assert_eq!(
        std::fs::read_to_string(path.join("out/results.csv"))
            .unwrap()
            .lines()
            .count(),
        7
    );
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
    // Below the range that the system hands out, so that no other test takes one between the runs.
    let free = || std::net::TcpListener::bind(("127.0.0.1", fastrand::u16(10_000..30_000))).ok();
    let listeners = [(); 2].map(|()| std::iter::repeat_with(free).flatten().next().unwrap());
    std::fs::write(
        directory.path().join("hosts"),
        listeners
            .map(|own| own.local_addr().unwrap().to_string())
            .join("\n"),
    )
    .unwrap();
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
    let [real, simulated] = ["out", "out/simulation"]
        .map(|out| results(directory.path().join(out).join("results.jsonl")));
    assert_eq!((real.len(), simulated.len()), (10, 10));
    for (real, simulated) in real.iter().zip(&simulated) {
        for count in [
            "/report/files",
            "/report/exchange/imbalance",
            "/report/exchange/bytes_between_workers",
        ] {
            let [one, other] =
                [real, simulated].map(|record| record.pointer(count).unwrap().as_f64().unwrap());
            assert!(
                (one - other).abs() <= one * 0.1,
                "{} {count}: {one} and {other}",
                real["strategy"]
            );
        }
    }
    assert!(
        std::fs::read_to_string(directory.path().join("out/simulation/a.svg"))
            .unwrap()
            .contains("SIMULATION")
    );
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
    let (plan, _) = succeed(command(&example, directory.path(), "run -w 2 -e").arg(sql));
    assert!(
        plan.contains("PhysicalDistribute[w_choices]") && plan.contains("counter head_rows: 3"),
        "{plan}"
    );
    succeed(&mut command(
        &example,
        directory.path(),
        "sweep s.toml --out out",
    ));
    assert!(
        results(directory.path().join("out/results.jsonl"))[0]["report"]["exchange"]["counters"]["head_rows"].as_u64()
            > Some(700)
    );
}
