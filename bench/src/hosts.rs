//! Runs one `run` command on some of the sweep's processes.
//!
//! On one host it spawns them. On several, process 0 leaves each order in the output directory,
//! where the others look for it. Each has a token there, which an order must quote: those of an
//! earlier sweep are ignored.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tideload::WorkerFlags;

use crate::Result;
use crate::sweep::Workers;

const POLL: Duration = Duration::from_millis(20);

/// What process 0 tells the others to run next.
#[derive(Serialize, Deserialize)]
struct Order {
    number: u64,
    /// The tokens of processes 1 and up.
    tokens: Vec<String>,
    /// How many processes take part. Zero ends the sweep.
    processes: usize,
    flags: Vec<String>,
}

/// The processes that a sweep was launched on, as one of them sees them.
pub(crate) struct Hosts {
    /// The index of this process.
    pub process: usize,
    /// The address of each process. It is empty unless the sweep was launched on several.
    pub addresses: Vec<String>,
    directory: PathBuf,
    /// The flags that every run gets.
    flags: Vec<String>,
    order: Order,
}

impl Hosts {
    /// Finds this process among those of the sweep. Process 0 waits here for the others.
    pub(crate) fn new(workers: &WorkerFlags, out: &Path) -> Result<Self> {
        let (process, mut addresses) = workers.locate()?;
        if workers.spawn.is_some() || addresses.len() == 1 {
            addresses.clear();
        }
        let mut flags = Vec::new();
        if let Some(bytes) = workers.memory {
            flags.push(format!("--memory={bytes}"));
        }
        if let Some(directory) = &workers.spill_dir {
            flags.push(format!("--spill-dir={}", directory.display()));
        }
        flags.push(format!("--connect-timeout={}", workers.connect_timeout));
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
            // The directory is only there if an earlier sweep left it.
            _ = std::fs::remove_dir_all(&hosts.directory);
            std::fs::create_dir_all(&hosts.directory)?;
            std::fs::write(hosts.directory.join("hosts"), hosts.addresses.join("\n"))?;
            hosts.order.tokens =
                hosts.roll_call(Duration::from_secs(workers.connect_timeout.into()))?;
        }
        Ok(hosts)
    }

    /// Waits for each of the other processes to write its token, and returns the tokens.
    fn roll_call(&self, patience: Duration) -> Result<Vec<String>> {
        let deadline = Instant::now() + patience;
        (1..self.addresses.len())
            .map(|process| self.wait_for_token(process, deadline))
            .collect()
    }

    fn wait_for_token(&self, process: usize, deadline: Instant) -> Result<String> {
        let path = self.directory.join(process.to_string());
        loop {
            if let Ok(token) = std::fs::read_to_string(&path)
                && !token.is_empty()
            {
                return Ok(token);
            }
            if Instant::now() >= deadline {
                return Err(format!(
                    "process {process} has not started, or does not see {}",
                    self.directory.display()
                )
                .into());
            }
            std::thread::sleep(POLL);
        }
    }

    /// Returns the latest order, or `None` if there is none or it is being written.
    fn read_order(&self) -> Option<Order> {
        let json = std::fs::read(self.directory.join("order")).ok()?;
        serde_json::from_slice(&json).ok()
    }

    /// Takes part in each run until the sweep ends. Every process but the first calls this.
    pub(crate) fn follow(&self) -> Result<()> {
        let token = fastrand::u64(..).to_string();
        let token_path = self.directory.join(self.process.to_string());
        let mut done = 0;
        loop {
            std::thread::sleep(POLL);
            if std::fs::read_to_string(&token_path).ok().as_ref() != Some(&token) {
                // This fails until process 0 has made the directory, and is tried again.
                _ = std::fs::write(&token_path, &token);
            }
            let Some(order) = self.read_order() else {
                continue;
            };
            if order.number <= done || !order.tokens.contains(&token) {
                continue;
            }
            done = order.number;
            if order.processes == 0 {
                return Ok(());
            }
            if self.process < order.processes {
                // The status is ignored, since process 0 reports how the run went.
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

    /// Leaves the next order for the other processes.
    fn post(&mut self, processes: usize, flags: Vec<String>) -> Result<()> {
        self.order.number += 1;
        self.order.processes = processes;
        self.order.flags = flags;
        let json = serde_json::to_vec(&self.order)?;
        Ok(std::fs::write(self.directory.join("order"), json)?)
    }

    /// Runs `tideload run` on these workers. If it fails, the error is what the command said.
    pub(crate) fn run(&mut self, workers: Workers, arguments: &[String]) -> Result<()> {
        let Workers { processes, threads } = workers;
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
        if output.status.success() {
            return Ok(());
        }
        let stderr = String::from_utf8_lossy(&output.stderr);
        let message = match stderr.split_once("error: ") {
            Some((_, message)) => message,
            None => &stderr,
        };
        Err(message.trim().into())
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        if !self.order.tokens.is_empty() {
            // This tells the others to end. There is nobody left to report a failure to.
            _ = self.post(0, Vec::new());
        }
    }
}
