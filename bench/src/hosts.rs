//! Runs one `run` command on some of the sweep's processes.
//!
//! On one host it spawns them. On several, process 0 leaves each order in the output directory, where the others
//! look for it. Each has a token there, which an order must quote: those of an earlier sweep are ignored.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tideload::WorkerFlags;

use crate::Result;

const POLL: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
struct Order {
    number: u64,
    /// Of processes 1 and up.
    tokens: Vec<String>,
    /// How many take part. None ends the sweep.
    processes: usize,
    flags: Vec<String>,
}

pub(crate) struct Hosts {
    pub process: usize,
    /// One for each process, if the sweep was launched on several.
    pub addresses: Vec<String>,
    directory: PathBuf,
    /// Those that every run gets.
    flags: Vec<String>,
    order: Order,
}

impl Hosts {
    pub(crate) fn new(workers: &WorkerFlags, out: &Path) -> Result<Self> {
        let (process, mut addresses) = workers.locate()?;
        addresses.truncate(if workers.spawn.is_some() || addresses.len() == 1 {
            0
        } else {
            usize::MAX
        });
        let memory = workers.memory.map(|bytes| format!("--memory={bytes}"));
        let spill = workers
            .spill_dir
            .as_ref()
            .map(|directory| format!("--spill-dir={}", directory.display()));
        let flags = memory
            .into_iter()
            .chain(spill)
            .chain([format!("--connect-timeout={}", workers.connect_timeout)])
            .collect();
        let order = Order {
            number: 0,
            tokens: Vec::new(),
            processes: 0,
            flags: Vec::new(),
        };
        let mut hosts = Self {
            process,
            addresses,
            directory: out.join("orders"),
            flags,
            order,
        };
        if process == 0 && !hosts.addresses.is_empty() {
            _ = std::fs::remove_dir_all(&hosts.directory);
            std::fs::create_dir_all(&hosts.directory)?;
            std::fs::write(hosts.directory.join("hosts"), hosts.addresses.join("\n"))?;
            hosts.order.tokens =
                hosts.roll_call(Duration::from_secs(workers.connect_timeout.into()))?;
        }
        Ok(hosts)
    }

    fn roll_call(&self, patience: Duration) -> Result<Vec<String>> {
        let began = Instant::now();
        let token = |process: usize| loop {
            match std::fs::read_to_string(self.directory.join(process.to_string())) {
                Ok(token) if !token.is_empty() => return Ok(token),
                _ if began.elapsed() < patience => std::thread::sleep(POLL),
                _ => {
                    return Err(format!(
                        "process {process} has not started, or does not see {}",
                        self.directory.display()
                    )
                    .into());
                }
            }
        };
        (1..self.addresses.len()).map(token).collect()
    }

    /// In the other processes: takes part in each run, until the sweep ends.
    pub(crate) fn follow(&self) -> Result<()> {
        let (token, own, mut done) = (
            fastrand::u64(..).to_string(),
            self.directory.join(self.process.to_string()),
            0,
        );
        loop {
            std::thread::sleep(POLL);
            if std::fs::read_to_string(&own).ok().as_ref() != Some(&token) {
                _ = std::fs::write(&own, &token);
            }
            let order = std::fs::read(self.directory.join("order"))
                .ok()
                .and_then(|json| serde_json::from_slice::<Order>(&json).ok());
            let Some(order) =
                order.filter(|order| order.number > done && order.tokens.contains(&token))
            else {
                continue;
            };
            done = order.number;
            if order.processes == 0 {
                return Ok(());
            }
            if self.process < order.processes {
                // Process 0 tells how it went.
                self.command(&order.flags)?
                    .arg(format!("-p{}", self.process))
                    .stderr(Stdio::null())
                    .status()?;
            }
        }
    }

    fn command(&self, flags: &[String]) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg("run")
            .args(&self.flags)
            .args(flags)
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        Ok(command)
    }

    fn post(&mut self, processes: usize, flags: Vec<String>) -> Result<()> {
        (self.order.number, self.order.processes, self.order.flags) =
            (self.order.number + 1, processes, flags);
        Ok(std::fs::write(
            self.directory.join("order"),
            serde_json::to_vec(&self.order)?,
        )?)
    }

    /// Fails with what the command said.
    pub(crate) fn run(
        &mut self,
        (processes, threads): (usize, usize),
        arguments: &[String],
    ) -> Result<()> {
        let mut flags = vec![format!("-w{threads}")];
        if self.addresses.is_empty() {
            flags.push(format!("--spawn={processes}"));
        } else if processes > self.addresses.len() {
            return Err(format!(
                "it needs {processes} processes, and {} were launched",
                self.addresses.len()
            )
            .into());
        } else {
            flags.extend([
                format!("-n{processes}"),
                format!("--hostfile={}", self.directory.join("hosts").display()),
            ]);
            self.post(processes, flags.clone())?;
            flags.push("-p0".to_owned());
        }
        let output = self.command(&flags)?.args(arguments).output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        if output.status.success() {
            Ok(())
        } else {
            Err(said
                .split_once("error: ")
                .map_or(&*said, |(_, error)| error)
                .trim()
                .into())
        }
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        if !self.order.tokens.is_empty() {
            _ = self.post(0, Vec::new());
        }
    }
}
