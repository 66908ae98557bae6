//! Standard input and named pipes as sources.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::sandbox::{Outcome, Sandbox, wait};

const LOAD: &str = r#"CREATE TABLE IF NOT EXISTS t (id INT, note STRING);
    LOAD LABEL piped (DATA INFILE("-") INTO TABLE t)"#;

fn rows(count: usize) -> String {
    (0..count).map(|id| format!("{id}\tnote {id}\n")).collect()
}

fn run_with_input(sandbox: &Sandbox, flags: &str, sql: &str, input: &str) -> Outcome {
    let mut child = sandbox
        .prepare(flags, sql)
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(input.as_bytes())
        .unwrap();
    wait(child)
}

#[test]
fn standard_input_is_loaded_once_under_its_label() {
    let sandbox = Sandbox::new();
    let flags = "--spawn 2 -w 1 --set split_bytes=4096 --set min_bytes_per_broker_scanner=1";
    run_with_input(&sandbox, flags, LOAD, &rows(20_000)).ok();
    let same = run_with_input(&sandbox, "", LOAD, &rows(20_000)).ok();
    assert!(!same.stderr.contains("have changed"), "{}", same.stderr);
    let other = run_with_input(&sandbox, "", LOAD, &rows(5)).ok();
    assert!(other.stderr.contains("have changed"), "{}", other.stderr);
    assert_eq!(
        sandbox.rows("SELECT count(*), sum(id) FROM t"),
        ["20000\t199990000"]
    );
}

#[test]
fn a_bad_row_of_standard_input_is_named_by_its_line() {
    let input = rows(3) + "x\ty\n";
    run_with_input(&Sandbox::new(), "", LOAD, &input).fails(1, "standard input, line 4, column id");
}

#[test]
fn empty_standard_input_draws_a_warning() {
    let outcome = run_with_input(&Sandbox::new(), "", LOAD, "").ok();
    assert!(
        outcome.stderr.contains("standard input has no bytes"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn a_table_function_reads_a_named_pipe() {
    let sandbox = Sandbox::new();
    let pipe = sandbox.path("rows.json");
    assert!(
        Command::new("mkfifo")
            .arg(&pipe)
            .status()
            .unwrap()
            .success()
    );
    let child = sandbox.start(
        "",
        r#"SELECT sum(a) AS total FROM local("file_path" = "rows.json")"#,
    );
    std::fs::write(pipe, "{\"a\": 1}\n{\"a\": 2}\n").unwrap();
    assert!(wait(child).ok().stdout.starts_with("total\n3"));
}

#[test]
fn a_signal_ends_the_wait_for_a_pipe() {
    let sandbox = Sandbox::new();
    let mut child = sandbox
        .prepare("", LOAD)
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    // This is more than a pipe holds, so it returns only once the load is reading.
    let mut input = child.stdin.take().unwrap();
    input.write_all(rows(100_000).as_bytes()).unwrap();
    assert!(
        Command::new("kill")
            .arg(child.id().to_string())
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(wait(child).status, Some(75));
    assert_eq!(sandbox.rows("SELECT count(*) FROM t"), ["0"]);
}
