//! Reads this process's place in the cluster from the environment variables of a launcher.
//!
//! Slurm's variables describe the whole cluster. Those of Open MPI and Kubernetes give only a rank.

use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};
use tideload_base::{Error, Result};

use super::shape::{MAX_PROCESSES, WorkerFlags, usage};

/// The ports of a cluster under Slurm. They are below those that Linux hands out by itself.
const SLURM_PORTS: std::ops::Range<usize> = 12_000..28_000;

/// Digests of what a rank was told to run. A launcher joins its ranks into one cluster, in which
/// only rank 0 runs statements, so ranks that were told different things must not pass in silence.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Assignment {
    /// The digest of the rank's arguments, if it has any that name statements.
    pub spelling: Option<String>,
    /// The digest of the statements, if the rank could read them.
    pub content: Option<String>,
}

impl Assignment {
    /// Tells whether two ranks are known to have been told different things. The statements
    /// decide if both ranks could read them, and otherwise the arguments do.
    pub(super) fn differs_from(&self, other: &Self) -> bool {
        if self.content.is_some() && other.content.is_some() {
            return self.content != other.content;
        }
        if self.spelling.is_some() && other.spelling.is_some() {
            return self.spelling != other.spelling;
        }
        false
    }

    /// Makes the error for two ranks that were told different things.
    pub(super) fn refusal(rank: usize, other_rank: usize) -> Error {
        usage(format_args!(
            "ranks {} and {} were given different scripts, variables, settings or warehouses, and nothing has run. The \
             launcher joins its ranks into one cluster, which runs one script. Give all of them the same, or add -n 1 \
             so that each runs its own by itself",
            rank.min(other_rank),
            rank.max(other_rank)
        ))
    }
}

impl WorkerFlags {
    /// Fills in what the flags leave open, from the environment that `variable` looks up.
    ///
    /// `-n 1` runs a process by itself under any launcher.
    pub(crate) fn under_launcher(
        mut self,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let is_alone = self.processes == NonZeroUsize::new(1);
        if self.spawn.is_some() || self.process.is_some() || is_alone {
            return Ok(self);
        }
        let number = |name: &str| variable(name)?.trim().parse::<usize>().ok();
        let describes_cluster = self.hostfile.is_some() || self.processes.is_some();

        if let Some(rank) = number("OMPI_COMM_WORLD_RANK")
            && let Some(size) = number("OMPI_COMM_WORLD_SIZE")
        {
            let on_this_host = number("OMPI_COMM_WORLD_LOCAL_SIZE").unwrap_or(size);
            if self.hostfile.is_none() && on_this_host < size {
                return Err(usage(
                    "Open MPI does not say where the other processes are: give -h HOSTFILE",
                ));
            }
            self.process = Some(rank);
            self.processes = self.processes.or(NonZeroUsize::new(size));
        } else if let Some(nodes) = variable("SLURM_STEP_NODELIST")
            && let Some(tasks) = variable("SLURM_STEP_TASKS_PER_NODE")
            && let Some(rank) = number("SLURM_PROCID")
        {
            // A batch script has SLURM_PROCID too, but no step, so it does not come here.
            let job = number("SLURM_JOB_ID").unwrap_or(0);
            let step = number("SLURM_STEP_ID").unwrap_or(0);
            let first_port = first_slurm_port(job, step);
            let Some(addresses) = slurm_addresses(&nodes, &tasks, first_port) else {
                return Err(usage(format_args!(
                    "cannot read Slurm's nodes {nodes:?} with tasks {tasks:?}"
                )));
            };
            let cores = number("SLURM_CPUS_PER_TASK").and_then(NonZeroUsize::new);
            self.process = Some(rank);
            self.processes = self.processes.or(NonZeroUsize::new(addresses.len()));
            self.threads = self.threads.or(cores);
            self.launched = addresses;
        } else if describes_cluster {
            // This is the variable of a Kubernetes indexed job.
            self.process = number("JOB_COMPLETION_INDEX");
        }
        self.is_ranked_by_launcher = self.process.is_some();
        Ok(self)
    }
}

/// Picks a port on which all tasks of a step agree, and which other steps are unlikely to pick.
fn first_slurm_port(job: usize, step: usize) -> usize {
    let seed = job.wrapping_mul(251).wrapping_add(step * 64);
    SLURM_PORTS.start + seed % SLURM_PORTS.len()
}

/// Returns the address of each task, or `None` if Slurm's lists cannot be read.
///
/// Tasks are taken to be in blocks, as Slurm places them by default.
fn slurm_addresses(nodes: &str, tasks: &str, first_port: usize) -> Option<Vec<String>> {
    let counts = tasks_per_node(tasks)?;
    let mut nodes = expand_nodes(nodes)?;
    if counts.len() != nodes.len() {
        return None;
    }
    if nodes.len() == 1 {
        nodes[0] = "127.0.0.1".to_owned();
    }
    let mut addresses = Vec::new();
    for (node, count) in nodes.iter().zip(counts) {
        for task in 0..count {
            addresses.push(format!("{node}:{}", first_port + task));
        }
    }
    Some(addresses)
}

/// Expands Slurm's list of task counts: `2(x3),1` is 2, 2, 2 and 1.
fn tasks_per_node(list: &str) -> Option<Vec<usize>> {
    // One more than the limit is enough for the cluster to be refused.
    let parse = |text: &str| Some(text.parse::<usize>().ok()?.min(MAX_PROCESSES + 1));
    let mut counts = Vec::new();
    for part in list.split(',') {
        if let Some(repetition) = part.strip_suffix(')') {
            let (count, times) = repetition.split_once("(x")?;
            counts.extend(std::iter::repeat_n(parse(count)?, parse(times)?));
        } else {
            counts.push(parse(part)?);
        }
    }
    Some(counts)
}

/// Expands Slurm's list of nodes: `a[01-02,7],b` is `a01`, `a02`, `a7` and `b`.
fn expand_nodes(list: &str) -> Option<Vec<String>> {
    let mut nodes = Vec::new();
    for name in split_outside_brackets(list) {
        let Some((before, rest)) = name.split_once('[') else {
            nodes.push(name.to_owned());
            continue;
        };
        let (ranges, after) = rest.split_once(']')?;
        for range in ranges.split(',') {
            let (from, to) = range.split_once('-').unwrap_or((range, range));
            let width = from.len();
            let first: usize = from.parse().ok()?;
            let last: usize = to.parse().ok()?;
            for number in (first..=last).take(MAX_PROCESSES + 1) {
                // The rest of the name may hold more brackets.
                nodes.extend(expand_nodes(&format!("{before}{number:0width$}{after}"))?);
            }
        }
    }
    Some(nodes)
}

/// Splits a list at the commas that are not between square brackets.
fn split_outside_brackets(list: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut depth = 0;
    for (position, letter) in list.char_indices() {
        match letter {
            '[' => depth += 1,
            ']' => depth -= 1,
            ',' if depth == 0 => {
                parts.push(&list[start..position]);
                start = position + 1;
            }
            _ => {}
        }
    }
    parts.push(&list[start..]);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn under(flags: WorkerFlags, variables: &[(&str, &str)]) -> WorkerFlags {
        let look_up = |wanted: &str| {
            let (_, value) = variables.iter().find(|(name, _)| *name == wanted)?;
            Some(value.to_string())
        };
        flags.under_launcher(look_up).unwrap()
    }

    #[test]
    fn slurm_gives_the_whole_cluster() {
        let step = [
            ("SLURM_STEP_NODELIST", "r[1-2]n[09-10],big"),
            ("SLURM_STEP_TASKS_PER_NODE", "1(x4),2"),
            ("SLURM_PROCID", "5"),
        ];
        let flags = under(WorkerFlags::default(), &step);
        assert_eq!(flags.process, Some(5));
        assert_eq!(
            flags.addresses().unwrap(),
            [
                "r1n09:12000",
                "r1n10:12000",
                "r2n09:12000",
                "r2n10:12000",
                "big:12000",
                "big:12001"
            ]
        );
        assert_eq!(under(WorkerFlags::default(), &step[2..]).process, None);
    }

    #[test]
    fn an_indexed_job_is_a_cluster_only_if_the_flags_describe_one() {
        let index = [("JOB_COMPLETION_INDEX", "2")];
        assert_eq!(under(WorkerFlags::default(), &index).process, None);
        let three_processes = WorkerFlags {
            processes: NonZeroUsize::new(3),
            ..Default::default()
        };
        assert_eq!(under(three_processes, &index).process, Some(2));
    }
}
