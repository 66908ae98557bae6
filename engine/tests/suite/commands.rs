//! Tests the commands `demo`, `shell` and `completions`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::sandbox::{Sandbox, run_command, wait};

#[test]
fn the_demo_loads_once_wherever_it_runs() {
    let sandbox = Sandbox::new();
    let warehouse = "it's[a]{b}";
    for _ in 0..2 {
        let outcome = run_command(sandbox.command().args(["demo", "--warehouse", warehouse])).ok();
        for part in ["Tromsø", "SqlCatalog", ".metadata.json"] {
            assert!(outcome.stdout.contains(part), "{outcome:?}");
        }
    }
    let counted = sandbox
        .run(
            &format!("--warehouse {warehouse}"),
            "SELECT count(*) AS n FROM demo.trips",
        )
        .ok();
    assert_eq!(counted.stdout, "n\n400000\n");
}

#[test]
fn completions_know_the_flags() {
    let sandbox = Sandbox::new();
    let outcome = run_command(sandbox.command().args(["completions", "bash"])).ok();
    assert!(outcome.stdout.contains("--local-root") && outcome.stdout.contains("--spawn"));
}

#[test]
fn the_shell_joins_lines_outlives_errors_and_keeps_no_secret() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command();
    let mut shell = command
        .args(["shell", "--format=tsv"])
        .env("HOME", sandbox.path(""))
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let typed = "SELECT 'a;\nb' -- not yet;\n AS text;\nSELEC 1;\nSET \"s3.secret_key\" = 'hush';\nSELECT 2 AS two;\nquit\nSELECT 3;\n";
    let mut keyboard = shell.stdin.take().unwrap();
    keyboard.write_all(typed.as_bytes()).unwrap();
    drop(keyboard);
    let outcome = wait(shell).ok();
    assert_eq!(outcome.stdout, "text\na;\\nb\ntwo\n2\n");
    assert!(outcome.stderr.contains("SELEC"), "{outcome:?}");
    let history = std::fs::read_to_string(sandbox.path(".tideload_history")).unwrap();
    assert!(
        history.contains("SELECT 2") && !history.contains("hush"),
        "{history}"
    );
}

#[test]
fn ctrl_c_stops_the_statement_and_not_the_shell() {
    let sandbox = Sandbox::new();
    let mut shell = sandbox
        .command()
        .args(["shell", "--format=tsv"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let mut keyboard = shell.stdin.take().unwrap();
    writeln!(
        keyboard,
        "SELECT number FROM numbers('number' = '1000000000000');\nSELECT 'after';"
    )
    .unwrap();
    drop(keyboard);
    let mut lines = BufReader::new(shell.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "number");
    // SAFETY: it takes no pointer, and the process is our own child.
    unsafe { libc::kill(shell.id() as i32, libc::SIGINT) };
    assert_eq!(lines.last().unwrap(), "after");
    assert!(wait(shell).ok().stderr.contains("error:"));
}
