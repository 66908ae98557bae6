//! Runs one `run` command on some of the sweep's processes.
//!
//! On one host it spawns them. On several, process 0 leaves each order in the output directory,
//! where the others look for it. Each has a token there, which an order must quote: those of an
//! earlier sweep are ignored. Process 0 also keeps changing a file there, and the others end when it
//! stops.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tideload::{Encryption, WorkerFlags};

use crate::Result;
use crate::case::Case;
use crate::workload::digest;

const POLL: Duration = Duration::from_millis(20);
const HEARTBEAT: Duration = Duration::from_millis(250);

/// What process 0 tells the others to run next.
#[derive(Default, Serialize, Deserialize)]
struct Order {
    number: u64,
    /// The tokens of processes 1 and up.
    tokens: Vec<String>,
    /// The processes that take part, in the order of their indices in the run. None ends the sweep.
    members: Vec<usize>,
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
    /// How long a process waits for a sign of life from another.
    patience: Duration,
    order: Order,
}

/// Returns an address without its port.
pub(crate) fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host)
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
        match workers.encryption {
            Encryption::Auto => {}
            Encryption::On => flags.push("--encryption=on".to_owned()),
            Encryption::Off => flags.push("--encryption=off".to_owned()),
        }
        let mut hosts = Self {
            process,
            addresses,
            directory: out.join("orders"),
            flags,
            patience: Duration::from_secs(workers.connect_timeout.into()),
            order: Order::default(),
        };
        if process == 0 && !hosts.addresses.is_empty() {
            // The directory is only there if an earlier sweep left it.
            _ = std::fs::remove_dir_all(&hosts.directory);
            std::fs::create_dir_all(&hosts.directory)?;
            hosts.start_heartbeat();
            hosts.order.tokens = hosts.roll_call()?;
        }
        Ok(hosts)
    }

    /// One process on this host, with no flags.
    pub(crate) fn alone(out: &Path) -> Self {
        Self {
            process: 0,
            addresses: Vec::new(),
            directory: out.join("orders"),
            flags: Vec::new(),
            patience: Duration::ZERO,
            order: Order::default(),
        }
    }

    /// Describes all that could change a result and is not in the sweep file.
    pub(crate) fn conditions(&self) -> Result<String> {
        let program = tideload::invocation::program()?.metadata()?;
        let hosts: Vec<&str> = self
            .addresses
            .iter()
            .map(|address| host_of(address))
            .collect();
        Ok(digest(&(
            program.len(),
            program.modified()?,
            &self.flags,
            hosts,
        )))
    }

    fn start_heartbeat(&self) {
        let path = self.directory.join("heartbeat");
        std::thread::spawn(move || {
            loop {
                // If this keeps failing, the others end and say why.
                _ = std::fs::write(&path, fastrand::u64(..).to_string());
                std::thread::sleep(HEARTBEAT);
            }
        });
    }

    /// Waits for each of the other processes to write its token, and returns the tokens.
    fn roll_call(&self) -> Result<Vec<String>> {
        let deadline = Instant::now() + self.patience;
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
        let mut heartbeat = None;
        let mut heard_at = Instant::now();
        loop {
            std::thread::sleep(POLL);
            let latest = std::fs::read(self.directory.join("heartbeat")).ok();
            if std::mem::replace(&mut heartbeat, latest) != heartbeat {
                heard_at = Instant::now();
            } else if heard_at.elapsed() > self.patience {
                return Err(format!(
                    "process 0 has given no sign of life in {} for {} s",
                    self.directory.display(),
                    self.patience.as_secs()
                )
                .into());
            }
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
            if order.members.is_empty() {
                return Ok(());
            }
            if let Some(index) = order
                .members
                .iter()
                .position(|member| *member == self.process)
            {
                // The status is ignored, since process 0 reports how the run went.
                self.command(&order.flags)?
                    .arg(format!("-p{index}"))
                    .stderr(Stdio::null())
                    .status()?;
            }
        }
    }

    fn command(&self, flags: &[String]) -> Result<Command> {
        let mut command = Command::new(tideload::invocation::program()?);
        command
            .arg("run")
            .args(&self.flags)
            .args(flags)
            .stdin(Stdio::null())
            .stdout(Stdio::null());
        Ok(command)
    }

    /// Leaves the next order for the other processes.
    fn post(&mut self, members: Vec<usize>, flags: Vec<String>) -> Result<()> {
        self.order.number += 1;
        self.order.members = members;
        self.order.flags = flags;
        let json = serde_json::to_vec(&self.order)?;
        Ok(std::fs::write(self.directory.join("order"), json)?)
    }

    /// Chooses the launched processes that run a case.
    fn members(&self, case: &Case) -> Result<Vec<usize>> {
        let most = case.processes_per_host.unwrap_or(usize::MAX);
        let mut members: Vec<usize> = Vec::new();
        for (process, address) in self.addresses.iter().enumerate() {
            let is_neighbour =
                |member: &&usize| host_of(&self.addresses[**member]) == host_of(address);
            if members.len() < case.processes && members.iter().filter(is_neighbour).count() < most
            {
                members.push(process);
            }
        }
        let available = if self.addresses.is_empty() {
            most
        } else {
            members.len()
        };
        if available >= case.processes {
            return Ok(members);
        }
        let mut message = format!("it needs {} processes", case.processes);
        if let Some(count) = case.processes_per_host {
            message += &format!(", {count} to a host");
        }
        Err(format!("{message}, and the launch has only {available}").into())
    }

    /// The addresses of the processes that run a case. On one host there are none.
    pub(crate) fn addresses_of(&self, case: &Case) -> Vec<String> {
        let members = self.members(case).unwrap_or_default();
        members
            .iter()
            .map(|member| self.addresses[*member].clone())
            .collect()
    }

    /// Runs `tideload run` on the workers of a case, with some more variables in the environment of
    /// process 0. If it fails, the error is what the command said.
    pub(crate) fn run(
        &mut self,
        case: &Case,
        arguments: &[String],
        variables: &[(&str, &Path)],
    ) -> Result<()> {
        let members = self.members(case)?;
        let mut flags = vec![format!("-w{}", case.threads)];
        if members.is_empty() {
            flags.push(format!("--spawn={}", case.processes));
        } else {
            // Each choice of processes has its own file, so that none changes while a process reads it.
            let hostfile = self.directory.join(format!("hosts-{}", digest(&members)));
            if !hostfile.exists() {
                std::fs::write(&hostfile, self.addresses_of(case).join("\n"))?;
            }
            flags.push(format!("-n{}", case.processes));
            flags.push(format!("--hostfile={}", hostfile.display()));
            self.post(members, flags.clone())?;
            flags.push("-p0".to_owned());
        }
        let output = self
            .command(&flags)?
            .args(arguments)
            .envs(variables.iter().copied())
            .output()?;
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
            _ = self.post(Vec::new(), Vec::new());
        }
    }
}
