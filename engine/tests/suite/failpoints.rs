//! Runs commands that crash, freeze or find the disk full at a failpoint.

use std::collections::BTreeSet;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use crate::sandbox::{Outcome, Sandbox, run_command, wait};

/// Starts the statements with a failpoint set.
pub fn start_with(sandbox: &Sandbox, failpoint: &str, flags: &str, sql: &str) -> Child {
    sandbox
        .prepare(flags, sql)
        .env("TIDELOAD_FAILPOINT", failpoint)
        .spawn()
        .unwrap()
}

/// Runs the statements to their end with a failpoint set.
pub fn run_with(sandbox: &Sandbox, failpoint: &str, flags: &str, sql: &str) -> Outcome {
    wait(start_with(sandbox, failpoint, flags, sql))
}

/// Runs the statements, and asserts that they were killed at the failpoint.
#[track_caller]
pub fn crash_at(sandbox: &Sandbox, failpoint: &str, flags: &str, sql: &str) {
    let outcome = run_with(sandbox, failpoint, flags, sql);
    assert_eq!(
        outcome.signal,
        Some(libc::SIGKILL),
        "{failpoint}: {outcome:?}"
    );
}

/// Sends a signal to a process that the test started.
pub fn signal(child: &Child, signal: i32) {
    // SAFETY: it only sends a signal, to a child that has not been waited for.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
}

/// Whether a signal has stopped the process.
fn is_stopped(child: &Child) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", child.id())).unwrap();
    stat.contains(") T ")
}

/// Returns once the statements have stopped at the failpoint, which is `name:pass`.
pub fn freeze_at(sandbox: &Sandbox, failpoint: &str, flags: &str, sql: &str) -> Child {
    let child = start_with(sandbox, &format!("{failpoint}:freeze"), flags, sql);
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_stopped(&child) {
        assert!(Instant::now() < deadline, "it did not reach {failpoint}");
        std::thread::sleep(Duration::from_millis(10));
    }
    child
}

/// Lets a frozen process go on, and waits for it to end.
pub fn thaw(child: Child) -> Outcome {
    signal(&child, libc::SIGCONT);
    wait(child)
}

/// At each pass of each point, in a sandbox of its own, the command is killed once and finds the
/// disk full once. `check` then gets the sandbox and the name of the fault. Every point must be
/// passed at least once.
pub fn at_every_fault(
    points: &[&str],
    set_up: impl Fn() -> Sandbox,
    command: impl Fn(&Sandbox) -> Command,
    check: impl Fn(&Sandbox, &str),
) {
    let run = |sandbox: &Sandbox, fault: &str| {
        run_command(command(sandbox).env("TIDELOAD_FAILPOINT", fault))
    };
    let mut passed = BTreeSet::new();
    for point in points {
        for pass in 1.. {
            let fault = format!("{point}:{pass}:crash");
            let sandbox = set_up();
            let outcome = run(&sandbox, &fault);
            if outcome.status == Some(0) {
                break;
            }
            assert_eq!(outcome.signal, Some(libc::SIGKILL), "{fault}: {outcome:?}");
            check(&sandbox, &fault);
            passed.insert(point);

            let fault = format!("{point}:{pass}:full");
            let sandbox = set_up();
            let outcome = run(&sandbox, &fault);
            // Nothing may undo a commit.
            if *point == "commit.after" {
                outcome.ok();
            } else {
                outcome.fails(75, "the disk is full");
            }
            check(&sandbox, &fault);
        }
    }
    assert_eq!(passed, points.iter().collect());
}

#[test]
fn a_failpoint_that_does_not_exist_is_refused() {
    let sandbox = Sandbox::new();
    run_with(&sandbox, "comit.before:1", "", "SELECT 1")
        .fails(2, "there is no failpoint \"comit.before\"");
    run_with(&sandbox, "commit.before:1:melt", "", "SELECT 1")
        .fails(2, "there is no action \"melt\"");
    run_with(&sandbox, "commit.before:0", "", "SELECT 1").fails(2, "no number from 1 up");
}
