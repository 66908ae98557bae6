//! A directory to run the command in.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

pub struct Sandbox(tempfile::TempDir);

#[derive(Debug, Default)]
pub struct Outcome {
    pub status: Option<i32>,
    /// The signal that killed it, if it has no status.
    pub signal: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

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

/// As `cp -a` does.
pub fn copy(from: &Path, to: &Path) {
    assert!(
        Command::new("cp")
            .arg("-a")
            .args([from, to])
            .status()
            .unwrap()
            .success()
    );
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self
    }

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
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// With an empty environment, so that no credential or endpoint of the developer's is ever used.
    pub fn command(&self) -> Command {
        let mut command = Command::new(
            std::env::var_os("TIDELOAD_BINARY").unwrap_or(env!("CARGO_BIN_EXE_tideload").into()),
        );
        command.env_clear().current_dir(self.0.path());
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// `tideload run`, which prints TSV unless the flags say otherwise, and reports to `report.jsonl`.
    pub fn prepare(&self, flags: &str, sql: &str) -> Command {
        let mut command = self.command();
        command
            .args(["run", "--report", "report.jsonl", "-e", sql])
            .args(flags.split_whitespace());
        command.args((!flags.contains("--format")).then_some("--format=tsv"));
        command
    }

    pub fn start(&self, flags: &str, sql: &str) -> Child {
        self.prepare(flags, sql).spawn().unwrap()
    }

    pub fn run(&self, flags: &str, sql: &str) -> Outcome {
        wait(self.start(flags, sql))
    }

    /// The rows of a result, without its header.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        self.run("", sql)
            .ok()
            .stdout
            .lines()
            .skip(1)
            .map(str::to_owned)
            .collect()
    }

    pub fn last_report(&self) -> Value {
        serde_json::from_str(
            std::fs::read_to_string(self.path("report.jsonl"))
                .unwrap()
                .lines()
                .last()
                .unwrap(),
        )
        .unwrap()
    }

    /// The files below a directory, relative to it, in order.
    pub fn files(&self, directory: &str) -> Vec<String> {
        let (root, mut files) = (self.path(directory), Vec::new());
        let mut pending = vec![root.clone()];
        while let Some(next) = pending.pop() {
            for path in std::fs::read_dir(next)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
            {
                match path.is_dir() {
                    true => pending.push(path),
                    false => files.push(path.strip_prefix(&root).unwrap().display().to_string()),
                }
            }
        }
        files.sort();
        files
    }

    /// The files below a directory, each with its bytes.
    pub fn contents(&self, directory: &str) -> BTreeMap<String, Vec<u8>> {
        let read = |name: String| {
            (
                name.clone(),
                std::fs::read(self.path(directory).join(name)).unwrap(),
            )
        };
        self.files(directory).into_iter().map(read).collect()
    }

    pub fn data_files(&self) -> usize {
        self.files("warehouse")
            .iter()
            .filter(|name| name.ends_with(".parquet"))
            .count()
    }
}
