//! Runs `fixtures/sql/*.test`. `fixtures/README.md` describes their format.

use std::sync::Mutex;

use crate::sandbox::{Outcome, Sandbox, repository, wait};

struct Section<'a> {
    line: usize,
    kind: &'a str,
    argument: &'a str,
    body: String,
}

fn sections(text: &str) -> Vec<Section<'_>> {
    let mut sections: Vec<Section> = Vec::new();
    for (line, text) in (1..).zip(text.lines()) {
        if let Some(head) = text.strip_prefix("--- ") {
            let (kind, argument) = head.split_once(' ').unwrap_or((head, ""));
            sections.push(Section {
                line,
                kind,
                argument,
                body: String::new(),
            });
        } else if let Some(section) = sections.last_mut() {
            section.body += &format!("{text}\n");
        }
    }
    sections.iter_mut().for_each(|section| {
        section
            .body
            .truncate(section.body.trim_end_matches('\n').len())
    });
    sections
}

fn unescape(text: &str) -> Vec<u8> {
    let (mut bytes, mut rest) = (Vec::new(), text.bytes().filter(|byte| *byte != b'\n'));
    while let Some(byte) = rest.next() {
        bytes.push(match (byte == b'\\').then(|| rest.next().unwrap()) {
            None => byte,
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b't') => b'\t',
            Some(b'x') => rest.by_ref().take(2).fold(0, |value, digit| {
                value * 16 + char::from(digit).to_digit(16).unwrap() as u8
            }),
            Some(other) => other,
        });
    }
    bytes
}

/// Returns what went wrong.
fn run(text: &str) -> Vec<String> {
    let (sandbox, sections, mut last, mut faults) = (
        Sandbox::new(),
        sections(text),
        Outcome::default(),
        Vec::new(),
    );
    let relative = |text: String| text.replace(&sandbox.path("").display().to_string(), "");
    for (
        index,
        Section {
            line,
            kind,
            argument,
            body,
        },
    ) in sections.iter().enumerate()
    {
        let mut require = |holds: bool, found: &dyn std::fmt::Display| {
            faults.extend((!holds).then(|| format!("{line}: {kind} was\n{found}")))
        };
        match *kind {
            "#" => {}
            "file" => sandbox.write(argument, format!("{body}\n")),
            "bytes" => sandbox.write(argument, unescape(body)),
            "run" | "inspect" => {
                last = match *kind {
                    "run" => sandbox.run(argument, body),
                    _ => wait(
                        sandbox
                            .command()
                            .arg(kind)
                            .args(argument.split_whitespace())
                            .spawn()
                            .unwrap(),
                    ),
                };
                let checks = sections[index + 1..]
                    .iter()
                    .take_while(|next| !matches!(next.kind, "run" | "inspect"));
                let status = checks
                    .filter(|next| next.kind == "error")
                    .last()
                    .map_or(0, |error| error.argument.parse().unwrap_or(1));
                require(
                    last.status == Some(status),
                    &format_args!("status {:?}: {}", last.status, last.stderr),
                );
                if *kind == "inspect" && last.status == Some(0) {
                    sandbox.run("", &last.stdout).ok();
                }
                last = Outcome {
                    stdout: relative(last.stdout),
                    stderr: relative(last.stderr),
                    ..last
                };
            }
            "stdout" => require(last.stdout.trim_end_matches('\n') == body, &last.stdout),
            "shows" => require(
                body.lines().all(|part| last.stdout.contains(part)),
                &last.stdout,
            ),
            "stderr" | "error" => {
                require(
                    !body.is_empty() && body.lines().all(|part| last.stderr.contains(part)),
                    &last.stderr,
                );
            }
            "never" => require(
                !body
                    .lines()
                    .any(|part| last.stderr.contains(part) || last.stdout.contains(part)),
                &format_args!("{last:?}"),
            ),
            "report" => {
                let report = sandbox.last_report();
                let holds = |line: &str| {
                    line.split_once(' ').is_some_and(|(key, value)| {
                        report.pointer(key) == serde_json::from_str(value).ok().as_ref()
                    })
                };
                require(body.lines().all(holds), &report);
            }
            "data-files" => require(
                sandbox.data_files().to_string() == *argument,
                &sandbox.data_files(),
            ),
            "listing" => {
                let size = |name: &String| {
                    std::fs::metadata(sandbox.path(argument).join(name))
                        .unwrap()
                        .len()
                };
                let show = |name: &String| {
                    if body.contains(' ') {
                        format!("{name} {}", size(name))
                    } else {
                        name.clone()
                    }
                };
                let listing = sandbox
                    .files(argument)
                    .iter()
                    .map(show)
                    .collect::<Vec<_>>()
                    .join("\n");
                require(listing == *body, &listing);
            }
            _ => require(false, &"not a kind of section"),
        }
    }
    faults
}

#[test]
fn sql_files() {
    let only = std::env::var("TIDELOAD_SQL_FILES").unwrap_or_default();
    let paths = std::fs::read_dir(repository().join("fixtures/sql"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths
        .filter(|path| path.file_name().unwrap().to_string_lossy().contains(&only))
        .collect();
    assert!(!paths.is_empty());
    let (paths, faults) = (Mutex::new(paths), Mutex::new(Vec::new()));
    let work = || {
        while let Some(path) = { paths.lock().unwrap().pop() } {
            let found = run(&std::fs::read_to_string(&path).unwrap());
            faults.lock().unwrap().extend(
                found
                    .iter()
                    .map(|fault| format!("{}:{fault}", path.display())),
            );
        }
    };
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(work)));
    let faults = faults.into_inner().unwrap();
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}
