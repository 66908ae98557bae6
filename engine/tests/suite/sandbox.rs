//! A directory to run the command in.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

/// A temporary directory in which commands run. It is removed when this is dropped.
pub struct Sandbox(tempfile::TempDir);

/// How a process ended, and what it printed.
#[derive(Debug, Default)]
pub struct Outcome {
    /// The exit status, unless a signal killed the process.
    pub status: Option<i32>,
    /// The signal that killed it, if it has no status.
    pub signal: Option<i32>,
    /// What it wrote to its standard output.
    pub stdout: String,
    /// What it wrote to its standard error.
    pub stderr: String,
}

/// The root of the repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Waits for a process to end, and collects its output.
pub fn wait(child: Child) -> Outcome {
    let output = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Outcome {
        status: output.status.code(),
        signal: output.status.signal(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

/// Runs a command to its end.
pub fn run_command(command: &mut Command) -> Outcome {
    wait(command.spawn().unwrap())
}

/// Copies a directory as `cp -a` does.
pub fn copy(from: &Path, to: &Path) {
    let status = Command::new("cp").arg("-a").args([from, to]).status();
    assert!(status.unwrap().success());
}

impl Outcome {
    /// Asserts that the process succeeded.
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self
    }

    /// Asserts that the process exited with `status`, and that its standard error contains
    /// `saying`.
    #[track_caller]
    pub fn fails(self, status: i32, saying: &str) -> Self {
        assert!(
            self.status == Some(status) && self.stderr.contains(saying),
            "{self:#?}"
        );
        self
    }
}

impl Sandbox {
    /// Makes an empty sandbox.
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// The absolute path of a name in the sandbox, with no links above the sandbox.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    /// Writes a file, and makes the directories above it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// Prepares `tideload` with an empty environment, so that no credential or endpoint of the
    /// developer's is ever used.
    pub fn command(&self) -> Command {
        let built = env!("CARGO_BIN_EXE_tideload");
        let binary = std::env::var_os("TIDELOAD_BINARY").unwrap_or(built.into());
        let mut command = Command::new(binary);
        command.env_clear().current_dir(self.0.path());
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// Prepares `tideload run`, which prints TSV unless the flags say otherwise, and reports to
    /// `report.jsonl`.
    pub fn prepare(&self, flags: &str, sql: &str) -> Command {
        let mut command = self.command();
        command
            .args(["run", "--report", "report.jsonl", "-e", sql])
            .args(flags.split_whitespace());
        if !flags.contains("--format") {
            command.arg("--format=tsv");
        }
        command
    }

    /// Starts the statements, and does not wait for them.
    pub fn start(&self, flags: &str, sql: &str) -> Child {
        self.prepare(flags, sql).spawn().unwrap()
    }

    /// Runs the statements to their end.
    pub fn run(&self, flags: &str, sql: &str) -> Outcome {
        wait(self.start(flags, sql))
    }

    /// The rows of a result, without its header.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        let stdout = self.run("", sql).ok().stdout;
        stdout.lines().skip(1).map(str::to_owned).collect()
    }

    /// The report of the latest load.
    pub fn last_report(&self) -> Value {
        let reports = std::fs::read_to_string(self.path("report.jsonl")).unwrap();
        serde_json::from_str(reports.lines().last().unwrap()).unwrap()
    }

    /// The files below a directory, relative to it, in order. A missing directory has none.
    pub fn files(&self, directory: &str) -> Vec<String> {
        let root = self.path(directory);
        let mut files = Vec::new();
        let mut pending = vec![root.clone()];
        while let Some(next) = pending.pop() {
            let Ok(entries) = std::fs::read_dir(next) else {
                continue;
            };
            for entry in entries.flatten() {
                let path = entry.path();
                if path.is_dir() {
                    pending.push(path);
                } else {
                    files.push(path.strip_prefix(&root).unwrap().display().to_string());
                }
            }
        }
        files.sort();
        files
    }

    /// The files below a directory, each with its bytes.
    pub fn contents(&self, directory: &str) -> BTreeMap<String, Vec<u8>> {
        let mut contents = BTreeMap::new();
        for name in self.files(directory) {
            let bytes = std::fs::read(self.path(directory).join(&name)).unwrap();
            contents.insert(name, bytes);
        }
        contents
    }

    /// The number of Parquet files in the default warehouse.
    pub fn data_files(&self) -> usize {
        self.files("warehouse")
            .iter()
            .filter(|name| name.ends_with(".parquet"))
            .count()
    }
}
