//! Runs `fixtures/sql/*.test`. `fixtures/README.md` describes their format.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Mutex;

use serde_json::Value;

use crate::sandbox::{Outcome, Sandbox, repository, run_command};

/// A line `--- kind argument` of a test file, and the lines below it.
struct Section<'a> {
    line: usize,
    kind: &'a str,
    argument: &'a str,
    body: String,
}

fn sections(text: &str) -> Vec<Section<'_>> {
    let mut sections: Vec<Section> = Vec::new();
    for (index, text) in text.lines().enumerate() {
        if let Some(head) = text.strip_prefix("--- ") {
            let (kind, argument) = head.split_once(' ').unwrap_or((head, ""));
            sections.push(Section {
                line: index + 1,
                kind,
                argument,
                body: String::new(),
            });
        } else if let Some(section) = sections.last_mut() {
            section.body += &format!("{text}\n");
        }
    }
    for section in &mut sections {
        let length = section.body.trim_end_matches('\n').len();
        section.body.truncate(length);
    }
    sections
}

/// Decodes the body of a `bytes` section. Its own line ends are left out.
fn unescape(text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut rest = text.bytes().filter(|byte| *byte != b'\n');
    while let Some(byte) = rest.next() {
        if byte != b'\\' {
            bytes.push(byte);
            continue;
        }
        match rest.next().unwrap() {
            b'n' => bytes.push(b'\n'),
            b'r' => bytes.push(b'\r'),
            b't' => bytes.push(b'\t'),
            b'x' => {
                let digits: String = rest.by_ref().take(2).map(char::from).collect();
                bytes.push(u8::from_str_radix(&digits, 16).unwrap());
            }
            other => bytes.push(other),
        }
    }
    bytes
}

/// The status that a command must exit with, given the sections that follow it.
fn expected_status(following: &[Section]) -> i32 {
    let mut status = 0;
    for section in following {
        match section.kind {
            "run" | "inspect" => break,
            "error" => status = section.argument.parse().unwrap_or(1),
            _ => {}
        }
    }
    status
}

/// Whether a report agrees with a line that holds a JSON pointer and a value.
fn report_has(report: &Value, line: &str) -> bool {
    let Some((pointer, json)) = line.split_once(' ') else {
        return false;
    };
    let expected: Option<Value> = serde_json::from_str(json).ok();
    report.pointer(pointer) == expected.as_ref()
}

/// The outcome of one check. The error is what was found instead of what was expected.
type Checked = Result<(), String>;

fn require(holds: bool, found: impl Display) -> Checked {
    if holds {
        Ok(())
    } else {
        Err(found.to_string())
    }
}

/// The state of one test file as it runs.
struct FileRun {
    sandbox: Sandbox,
    /// The outcome of the latest command, with paths relative to the sandbox.
    last: Outcome,
}

impl FileRun {
    /// Does what a section says, or checks what it expects.
    fn step(&mut self, section: &Section, following: &[Section]) -> Checked {
        let argument = section.argument;
        let body = &section.body;
        match section.kind {
            "#" => {}
            "file" => self.sandbox.write(argument, format!("{body}\n")),
            "bytes" => self.sandbox.write(argument, unescape(body)),
            "run" => {
                let outcome = self.sandbox.run(argument, body);
                return self.record(outcome, expected_status(following));
            }
            "inspect" => {
                let outcome = self.inspect(argument);
                return self.record(outcome, expected_status(following));
            }
            _ => return self.check(section),
        }
        Ok(())
    }

    /// Runs `tideload inspect`, and then the statements that it prints.
    fn inspect(&self, arguments: &str) -> Outcome {
        let mut command = self.sandbox.command();
        let outcome = run_command(command.arg("inspect").args(arguments.split_whitespace()));
        if outcome.status == Some(0) {
            self.sandbox.run("", &outcome.stdout).ok();
        }
        outcome
    }

    /// Keeps the outcome of a command for the checks that follow, and checks its status.
    fn record(&mut self, outcome: Outcome, status: i32) -> Checked {
        let root = self.sandbox.path("").display().to_string();
        self.last = Outcome {
            stdout: outcome.stdout.replace(&root, ""),
            stderr: outcome.stderr.replace(&root, ""),
            ..outcome
        };
        require(
            outcome.status == Some(status),
            format_args!("status {:?}: {}", outcome.status, outcome.stderr),
        )
    }

    fn check(&self, section: &Section) -> Checked {
        let body = &section.body;
        let stdout = &self.last.stdout;
        let stderr = &self.last.stderr;
        match section.kind {
            "stdout" => require(stdout.trim_end_matches('\n') == body, stdout),
            "shows" => require(body.lines().all(|part| stdout.contains(part)), stdout),
            "stderr" | "error" => {
                let says_all = body.lines().all(|part| stderr.contains(part));
                require(!body.is_empty() && says_all, stderr)
            }
            "never" => {
                let is_said = |part: &str| stderr.contains(part) || stdout.contains(part);
                require(!body.lines().any(is_said), format_args!("{:?}", self.last))
            }
            "report" => {
                let report = self.sandbox.last_report();
                require(body.lines().all(|line| report_has(&report, line)), &report)
            }
            "data-files" => {
                let count = self.sandbox.data_files();
                require(count.to_string() == section.argument, count)
            }
            "listing" => {
                let with_sizes = body.contains(' ');
                let listing = self.listing(section.argument, with_sizes);
                require(listing == *body, &listing)
            }
            _ => Err("not a kind of section".to_owned()),
        }
    }

    /// Lists the files below a directory, one on each line.
    fn listing(&self, directory: &str, with_sizes: bool) -> String {
        let mut lines = Vec::new();
        for name in self.sandbox.files(directory) {
            if with_sizes {
                let path = self.sandbox.path(directory).join(&name);
                let size = std::fs::metadata(path).unwrap().len();
                lines.push(format!("{name} {size}"));
            } else {
                lines.push(name);
            }
        }
        lines.join("\n")
    }
}

/// Runs the text of one test file, and returns what went wrong.
fn run(text: &str) -> Vec<String> {
    let sections = sections(text);
    let mut file_run = FileRun {
        sandbox: Sandbox::new(),
        last: Outcome::default(),
    };
    let mut faults = Vec::new();
    for (index, section) in sections.iter().enumerate() {
        if let Err(found) = file_run.step(section, &sections[index + 1..]) {
            faults.push(format!("{}: {} was\n{found}", section.line, section.kind));
        }
    }
    faults
}

/// Runs files until none is left. Several threads share both lists.
fn run_pending(paths: &Mutex<Vec<PathBuf>>, faults: &Mutex<Vec<String>>) {
    loop {
        let Some(path) = paths.lock().unwrap().pop() else {
            return;
        };
        for fault in run(&std::fs::read_to_string(&path).unwrap()) {
            let fault = format!("{}:{fault}", path.display());
            faults.lock().unwrap().push(fault);
        }
    }
}

#[test]
fn sql_files() {
    let only = std::env::var("TIDELOAD_SQL_FILES").unwrap_or_default();
    let mut paths = Vec::new();
    for entry in std::fs::read_dir(repository().join("fixtures/sql")).unwrap() {
        let entry = entry.unwrap();
        if entry.file_name().to_string_lossy().contains(&only) {
            paths.push(entry.path());
        }
    }
    assert!(!paths.is_empty());
    let paths = Mutex::new(paths);
    let faults = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| run_pending(&paths, &faults));
        }
    });
    let faults = faults.into_inner().unwrap();
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}
