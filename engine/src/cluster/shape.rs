//! The worker flags, and the shape of the cluster that they describe.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use tideload_base::{Error, ErrorKind, Result};
use tideload_operators::Resources;

use super::Assignment;

/// Timely's first port.
const FIRST_PORT: usize = 2101;
const CONNECT_SECONDS: u32 = 25;
const MAX_THREADS: usize = 1024;
pub(super) const MAX_PROCESSES: usize = 4096;
const MIN_WORKER_MEMORY: u64 = 8 << 20;

/// How many threads and processes load, and in how much memory. Flatten it into a `clap` parser to take the flags
/// of the `tideload` command, or set the fields of the default, which is one process on all cores.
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
    /// The addresses that a launcher gave.
    #[arg(skip)]
    pub(super) launched: Vec<String>,
    /// Whether a launcher's variables made it part of a cluster.
    #[arg(skip)]
    pub(crate) is_ranked_by_launcher: bool,
    #[arg(skip)]
    pub(crate) assignment: Assignment,
    /// Whether the processes meet again after a failure, as the server's do.
    #[arg(skip)]
    pub(crate) forms_again: bool,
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
            launched: Vec::new(),
            is_ranked_by_launcher: false,
            assignment: Assignment::default(),
            forms_again: false,
        }
    }
}

fn size(text: &str) -> Result<u64, &'static str> {
    tideload_planner::parse_size(text).ok_or("give a size such as 512MiB or 8GiB")
}

pub(crate) fn usage(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Usage, message)
}

#[derive(Clone, Debug)]
pub(crate) struct Shape {
    pub resources: Resources,
    /// By process.
    pub addresses: Vec<String>,
    pub connect_timeout: std::time::Duration,
    pub assignment: Assignment,
}

impl Shape {
    /// How messages name a process.
    pub(crate) fn name(&self, process: usize) -> String {
        format!("process {process} ({})", self.addresses[process])
    }
}

impl WorkerFlags {
    pub(crate) fn count(&self) -> Result<usize> {
        let count = self.spawn.or(self.processes).map_or(1, usize::from);
        if count > MAX_PROCESSES {
            Err(usage(format_args!(
                "a cluster has at most {MAX_PROCESSES} processes"
            )))
        } else {
            Ok(count)
        }
    }

    pub(crate) fn addresses(&self) -> Result<Vec<String>> {
        let count = self.count()?;
        if self.hostfile.is_none() && !self.launched.is_empty() {
            let tasks = self.launched.len();
            return if tasks == count {
                Ok(self.launched.clone())
            } else {
                Err(usage(format_args!(
                    "-n is {count}, but Slurm started {tasks} tasks"
                )))
            };
        }
        let Some(path) = &self.hostfile else {
            return Ok((0..count)
                .map(|process| format!("127.0.0.1:{}", FIRST_PORT + process))
                .collect());
        };
        let text = std::fs::read_to_string(path)
            .map_err(|error| usage(format_args!("cannot read {}: {error}", path.display())))?;
        let lines = text
            .trim_start_matches('\u{feff}')
            .lines()
            .map(|line| line.split('#').next().unwrap_or_default().trim());
        let mut addresses = Vec::new();
        for (number, line) in (1..).zip(lines).filter(|(_, line)| !line.is_empty()) {
            let is_address = line
                .rsplit_once(':')
                .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
            if !is_address || addresses.iter().any(|known| known == line) {
                let fault = if is_address {
                    "is there twice"
                } else {
                    "is not host:port"
                };
                return Err(usage(format_args!(
                    "{} line {number}: {line:?} {fault}",
                    path.display()
                )));
            }
            addresses.push(line.to_owned());
        }
        if addresses.len() < count || (self.processes.is_none() && addresses.len() > 1) {
            let (path, found) = (path.display(), addresses.len());
            return Err(usage(format_args!(
                "{path} has {found} addresses, but -n is {count}"
            )));
        }
        addresses.truncate(count);
        Ok(addresses)
    }

    pub(crate) fn shape(&self, addresses: Vec<String>, process: usize) -> Result<Shape> {
        if process >= addresses.len() {
            return Err(usage(format_args!(
                "-p is {process}, but it must be below -n, which is {}",
                addresses.len()
            )));
        }
        // Every process must come to the same number of threads, so the fullest host decides.
        let mut hosts: Vec<&str> = addresses
            .iter()
            .filter_map(|address| Some(address.rsplit_once(':')?.0))
            .collect();
        hosts.sort_unstable();
        let sharing = hosts
            .chunk_by(PartialEq::eq)
            .map(<[_]>::len)
            .max()
            .unwrap_or(1);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = self.threads.map_or((cores / sharing).max(1), usize::from);
        if threads > MAX_THREADS {
            return Err(usage(format_args!(
                "a process has at most {MAX_THREADS} threads"
            )));
        }
        let least = MIN_WORKER_MEMORY * threads as u64;
        let memory = self
            .memory
            .unwrap_or_else(|| (allowed_memory() / 2 / sharing as u64).max(least));
        if memory < least {
            return Err(usage(format_args!(
                "--memory must be at least {} MiB for {threads} threads",
                least >> 20
            )));
        }
        if let Some(directory) = self
            .spill_dir
            .as_ref()
            .filter(|directory| !directory.is_dir())
        {
            return Err(usage(format_args!(
                "--spill-dir {} is not a directory",
                directory.display()
            )));
        }
        let scratch = self.spill_dir.clone().unwrap_or_else(std::env::temp_dir);
        Ok(Shape {
            resources: Resources {
                process,
                processes: addresses.len(),
                threads,
                worker_memory: memory as usize / threads,
                jobs: Default::default(),
                scratch,
            },
            addresses,
            connect_timeout: std::time::Duration::from_secs(self.connect_timeout.into()),
            assignment: self.assignment.clone(),
        })
    }
}

/// The least of the host's memory and the limits of this process's control group and its parents.
fn allowed_memory() -> u64 {
    // SAFETY: sysconf only returns a number.
    let host = unsafe {
        libc::sysconf(libc::_SC_PHYS_PAGES).max(0) as u64
            * libc::sysconf(libc::_SC_PAGESIZE).max(0) as u64
    };
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits =
        groups
            .lines()
            .filter_map(|line| match line.split_once(':')?.1.split_once(':')? {
                ("", group) => Some((
                    PathBuf::from(format!("/sys/fs/cgroup{group}")),
                    "memory.max",
                )),
                ("memory", group) => Some((
                    PathBuf::from(format!("/sys/fs/cgroup/memory{group}")),
                    "memory.limit_in_bytes",
                )),
                _ => None,
            });
    let files = limits.flat_map(|(group, file)| {
        group
            .ancestors()
            .map(|group| group.join(file))
            .collect::<Vec<_>>()
    });
    files
        .filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok())
        .fold(host, u64::min)
}
