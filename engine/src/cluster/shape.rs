//! The worker flags, and the shape of the cluster that they describe.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tideload_base::{Error, ErrorKind, Result};
use tideload_operators::Resources;

use super::connect::is_loopback;
use super::launcher::Assignment;

/// The port of process 0 when there is no host file. It is timely's default.
const FIRST_PORT: usize = 2101;
const CONNECT_SECONDS: u32 = 25;
const MAX_THREADS: usize = 1024;
/// The most processes that a cluster may have.
pub(super) const MAX_PROCESSES: usize = 4096;
const MIN_WORKER_MEMORY: u64 = 8 << 20;

/// How many threads and processes load, and in how much memory. Flatten it into a `clap` parser to
/// take the flags of the `tideload` command, or set the fields of the default, which is one process
/// on all cores.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Workers", about = None, long_about = None)]
pub struct WorkerFlags {
    /// Worker threads in each process [default: all cores]
    #[arg(short = 'w', long, visible_alias = "workers", value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Processes in the cluster [default: 1]
    #[arg(short = 'n', long, value_name = "N")]
    pub processes: Option<NonZeroUsize>,
    /// Index of this process. Process 0 runs the statements
    #[arg(short = 'p', long, value_name = "I")]
    pub process: Option<usize>,
    /// A file with one host:port line for each process [default: loopback, from port 2101]
    #[arg(short = 'h', long, value_name = "FILE")]
    pub hostfile: Option<PathBuf>,
    /// Start N processes on loopback
    #[arg(long, value_name = "N", conflicts_with_all = ["processes", "process", "hostfile"])]
    pub spawn: Option<NonZeroUsize>,
    /// Memory for each process, such as 512MiB [default: half of what the host allows]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub memory: Option<u64>,
    /// Where rows go that do not fit in memory [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    pub spill_dir: Option<PathBuf>,
    /// How long to wait for the other processes to start
    #[arg(long, value_name = "SECONDS", default_value_t = CONNECT_SECONDS, value_parser = clap::value_parser!(u32).range(1..))]
    pub connect_timeout: u32,
    /// Whether the links between processes are encrypted
    #[arg(long, value_enum, value_name = "WHEN", default_value_t)]
    pub encryption: Encryption,
    /// The addresses that a launcher gave.
    #[arg(skip)]
    pub(super) launched: Vec<String>,
    /// Whether a launcher's variables made this process part of a cluster.
    #[arg(skip)]
    pub(crate) is_ranked_by_launcher: bool,
    /// Whether the process is the `tideload` command, and not a program that uses the library.
    #[arg(skip)]
    pub(crate) owns_process: bool,
    /// What this process was told to run, for comparison with the other ranks.
    #[arg(skip)]
    pub(crate) assignment: Assignment,
    /// Whether the processes meet again after a failure, as the server's do.
    #[arg(skip)]
    pub(crate) forms_again: bool,
}

/// When the links between processes are encrypted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Encryption {
    /// Unless every process is on loopback
    #[default]
    Auto,
    /// Always
    On,
    /// Never. Rows and the keys of stores then cross the network as they are
    Off,
}

impl Default for WorkerFlags {
    fn default() -> Self {
        Self {
            threads: None,
            processes: None,
            process: None,
            hostfile: None,
            spawn: None,
            memory: None,
            spill_dir: None,
            connect_timeout: CONNECT_SECONDS,
            encryption: Encryption::default(),
            launched: Vec::new(),
            is_ranked_by_launcher: false,
            owns_process: false,
            assignment: Assignment::default(),
            forms_again: false,
        }
    }
}

fn size(text: &str) -> Result<u64, &'static str> {
    tideload_planner::parse_size(text).ok_or("give a size such as 512MiB or 8GiB")
}

/// Makes the error for a wrong command line.
pub(crate) fn usage(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Usage, message)
}

/// The processes of a cluster, and this process's place among them.
#[derive(Clone, Debug)]
pub(crate) struct Shape {
    /// The threads, memory and scratch folder of this process.
    pub resources: Resources,
    /// The `host:port` of each process, by its index.
    pub addresses: Vec<String>,
    /// How long this process waits for the others to connect.
    pub connect_timeout: Duration,
    /// Whether its connections are encrypted.
    pub encrypts: bool,
    /// What this process was told to run.
    pub assignment: Assignment,
}

impl Shape {
    /// Returns the name of a process in messages.
    pub(crate) fn name(&self, process: usize) -> String {
        format!("process {process} ({})", self.addresses[process])
    }
}

impl WorkerFlags {
    /// Returns the number of processes in the cluster.
    pub(crate) fn count(&self) -> Result<usize> {
        let count = self.spawn.or(self.processes).map_or(1, usize::from);
        if count > MAX_PROCESSES {
            return Err(usage(format_args!(
                "a cluster has at most {MAX_PROCESSES} processes"
            )));
        }
        Ok(count)
    }

    /// Returns the address of each process: from the host file, or else from the launcher, or
    /// else on loopback.
    pub(crate) fn addresses(&self) -> Result<Vec<String>> {
        let count = self.count()?;
        if let Some(path) = &self.hostfile {
            let mut addresses = read_hostfile(path)?;
            let found = addresses.len();
            if found < count || (self.processes.is_none() && found > 1) {
                return Err(usage(format_args!(
                    "{} has {found} addresses, but -n is {count}",
                    path.display()
                )));
            }
            addresses.truncate(count);
            return Ok(addresses);
        }
        if !self.launched.is_empty() {
            let tasks = self.launched.len();
            if tasks != count {
                return Err(usage(format_args!(
                    "-n is {count}, but Slurm started {tasks} tasks"
                )));
            }
            return Ok(self.launched.clone());
        }
        let ports = FIRST_PORT..FIRST_PORT + count;
        Ok(ports.map(|port| format!("127.0.0.1:{port}")).collect())
    }

    /// Checks the flags, and works out the resources of the process with this index.
    pub(crate) fn shape(&self, addresses: Vec<String>, process: usize) -> Result<Shape> {
        if process >= addresses.len() {
            return Err(usage(format_args!(
                "-p is {process}, but it must be below -n, which is {}",
                addresses.len()
            )));
        }

        // Every process must come to the same number of threads, so the fullest host decides.
        let sharing = processes_on_fullest_host(&addresses);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = match self.threads {
            Some(threads) => threads.get(),
            None => (cores / sharing).max(1),
        };
        if threads > MAX_THREADS {
            return Err(usage(format_args!(
                "a process has at most {MAX_THREADS} threads"
            )));
        }

        let least_memory = MIN_WORKER_MEMORY * threads as u64;
        let memory = match self.memory {
            Some(memory) => memory,
            None => (allowed_memory() / 2 / sharing as u64).max(least_memory),
        };
        if memory < least_memory {
            return Err(usage(format_args!(
                "--memory must be at least {} MiB for {threads} threads",
                least_memory >> 20
            )));
        }

        if let Some(directory) = &self.spill_dir
            && !directory.is_dir()
        {
            return Err(usage(format_args!(
                "--spill-dir {} is not a directory",
                directory.display()
            )));
        }
        let scratch = self.spill_dir.clone().unwrap_or_else(std::env::temp_dir);
        let encrypts = match self.encryption {
            Encryption::Auto => !addresses.iter().all(|address| is_loopback(address)),
            Encryption::On => true,
            Encryption::Off => false,
        };
        Ok(Shape {
            encrypts,
            resources: Resources {
                process,
                address: addresses[process].clone(),
                processes: addresses.len(),
                threads,
                worker_memory: memory as usize / threads,
                jobs: Default::default(),
                scratch,
            },
            addresses,
            connect_timeout: Duration::from_secs(self.connect_timeout.into()),
            assignment: self.assignment.clone(),
        })
    }
}

/// Reads one `host:port` a line. Blank lines and comments, which start with `#`, are skipped.
fn read_hostfile(path: &Path) -> Result<Vec<String>> {
    let name = path.display();
    let text = std::fs::read_to_string(path)
        .map_err(|error| usage(format_args!("cannot read {name}: {error}")))?;
    let text = text.trim_start_matches('\u{feff}');
    let mut addresses = Vec::new();
    for (index, line) in text.lines().enumerate() {
        let number = index + 1;
        let address = line.split('#').next().unwrap_or_default().trim();
        if address.is_empty() {
            continue;
        }
        if !is_host_and_port(address) {
            return Err(usage(format_args!(
                "{name} line {number}: {address:?} is not host:port"
            )));
        }
        if addresses.iter().any(|known| known == address) {
            return Err(usage(format_args!(
                "{name} line {number}: {address:?} is there twice"
            )));
        }
        addresses.push(address.to_owned());
    }
    Ok(addresses)
}

fn is_host_and_port(text: &str) -> bool {
    let Some((host, port)) = text.rsplit_once(':') else {
        return false;
    };
    !host.is_empty() && port.parse::<u16>().is_ok()
}

fn processes_on_fullest_host(addresses: &[String]) -> usize {
    let mut processes_by_host: HashMap<&str, usize> = HashMap::new();
    for address in addresses {
        if let Some((host, _port)) = address.rsplit_once(':') {
            *processes_by_host.entry(host).or_default() += 1;
        }
    }
    processes_by_host.into_values().max().unwrap_or(1)
}

/// Returns the least of the host's memory and the limits of this process's control groups.
fn allowed_memory() -> u64 {
    // SAFETY: sysconf only returns a number.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    // SAFETY: sysconf only returns a number.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    let mut allowed = pages.max(0) as u64 * page_bytes.max(0) as u64;

    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    for line in groups.lines() {
        if let Some(limit) = control_group_limit(line) {
            allowed = allowed.min(limit);
        }
    }
    allowed
}

/// Returns the memory limit, if any, for a line of `/proc/self/cgroup`, which has the form
/// `id:controllers:group`. Version 2 of control groups leaves the controllers empty.
fn control_group_limit(line: &str) -> Option<u64> {
    let (_id, rest) = line.split_once(':')?;
    let (controllers, group) = rest.split_once(':')?;
    match controllers {
        "" => least_limit(&format!("/sys/fs/cgroup{group}"), "memory.max"),
        "memory" => least_limit(
            &format!("/sys/fs/cgroup/memory{group}"),
            "memory.limit_in_bytes",
        ),
        _ => None,
    }
}

/// Returns the least number in the files of this name in a group's folder and those above it.
fn least_limit(group: &str, file_name: &str) -> Option<u64> {
    let limit_in = |folder: &Path| {
        let text = std::fs::read_to_string(folder.join(file_name)).ok()?;
        text.trim().parse::<u64>().ok()
    };
    Path::new(group).ancestors().filter_map(limit_in).min()
}
