//! What a launcher's variables say of this process: Slurm's give the whole cluster, Open MPI's and Kubernetes's a rank.

use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};
use tideload_base::{Error, Result};

use super::shape::{MAX_PROCESSES, WorkerFlags, usage};

/// Below the ports that Linux hands out.
const SLURM_PORTS: std::ops::Range<usize> = 12_000..28_000;

/// Digests of what a rank was told to run. A launcher joins its ranks into one cluster, in which only rank 0 runs
/// statements, so ranks that were told different things must not pass in silence.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Assignment {
    /// Of its arguments, if it has any that name statements.
    pub spelling: Option<String>,
    /// Of the statements, if it could read them.
    pub content: Option<String>,
}

impl Assignment {
    pub(super) fn differs_from(&self, other: &Self) -> bool {
        let contents = self.content.as_ref().zip(other.content.as_ref());
        let spellings = self.spelling.as_ref().zip(other.spelling.as_ref());
        contents
            .or(spellings)
            .is_some_and(|(own, other)| own != other)
    }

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
    /// Fills in what the flags leave open. `-n 1` runs a process by itself under any launcher.
    pub(crate) fn under_launcher(
        mut self,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let number = |name: &str| variable(name).and_then(|text| text.trim().parse::<usize>().ok());
        if self.spawn.is_some() || self.process.is_some() || self.processes == NonZeroUsize::new(1)
        {
            return Ok(self);
        }
        let is_described = self.hostfile.is_some() || self.processes.is_some();
        // A batch script has SLURM_PROCID too, but no step.
        let slurm = variable("SLURM_STEP_NODELIST")
            .zip(variable("SLURM_STEP_TASKS_PER_NODE"))
            .zip(number("SLURM_PROCID"));
        if let Some((rank, size)) =
            number("OMPI_COMM_WORLD_RANK").zip(number("OMPI_COMM_WORLD_SIZE"))
        {
            if self.hostfile.is_none()
                && number("OMPI_COMM_WORLD_LOCAL_SIZE").is_some_and(|local| local < size)
            {
                return Err(usage(
                    "Open MPI does not say where the other processes are: give -h HOSTFILE",
                ));
            }
            (self.process, self.processes) =
                (Some(rank), self.processes.or(NonZeroUsize::new(size)));
        } else if let Some(((nodes, tasks), rank)) = slurm {
            let seed = number("SLURM_JOB_ID")
                .unwrap_or(0)
                .wrapping_mul(251)
                .wrapping_add(number("SLURM_STEP_ID").unwrap_or(0) * 64);
            let addresses =
                slurm_addresses(&nodes, &tasks, SLURM_PORTS.start + seed % SLURM_PORTS.len());
            self.launched = addresses.ok_or_else(|| {
                usage(format_args!(
                    "cannot read Slurm's nodes {nodes:?} with tasks {tasks:?}"
                ))
            })?;
            (self.process, self.processes) = (
                Some(rank),
                self.processes.or(NonZeroUsize::new(self.launched.len())),
            );
            self.threads = self
                .threads
                .or(number("SLURM_CPUS_PER_TASK").and_then(NonZeroUsize::new));
        } else if let Some(rank) = number("JOB_COMPLETION_INDEX").filter(|_| is_described) {
            self.process = Some(rank);
        }
        self.is_ranked_by_launcher = self.process.is_some();
        Ok(self)
    }
}

/// Tasks are in blocks, as Slurm places them by default. `tasks` is like `2(x3),1`.
fn slurm_addresses(nodes: &str, tasks: &str, first_port: usize) -> Option<Vec<String>> {
    let repeat = |part: &str| {
        let (count, times) = part
            .strip_suffix(')')
            .map_or(Some((part, "1")), |part| part.split_once("(x"))?;
        Some(vec![
            count.parse::<usize>().ok()?.min(MAX_PROCESSES + 1);
            times.parse::<usize>().ok()?.min(MAX_PROCESSES + 1)
        ])
    };
    let (counts, mut nodes) = (
        tasks
            .split(',')
            .map(repeat)
            .collect::<Option<Vec<_>>>()?
            .concat(),
        expand(nodes)?,
    );
    if let [only] = &mut nodes[..] {
        "127.0.0.1".clone_into(only);
    }
    let on_node = |(node, count): (&String, &usize)| {
        (0..*count)
            .map(|task| format!("{node}:{}", first_port + task))
            .collect::<Vec<_>>()
    };
    (counts.len() == nodes.len()).then(|| nodes.iter().zip(&counts).flat_map(on_node).collect())
}

/// `a[01-02,7],b` is `a01`, `a02`, `a7` and `b`.
fn expand(list: &str) -> Option<Vec<String>> {
    let mut depth = 0;
    let names = list.split(|letter| {
        depth += i32::from(letter == '[') - i32::from(letter == ']');
        letter == ',' && depth == 0
    });
    let mut nodes = Vec::new();
    for name in names {
        let Some((before, rest)) = name.split_once('[') else {
            nodes.push(name.to_owned());
            continue;
        };
        let (ranges, after) = rest.split_once(']')?;
        for (from, to) in ranges
            .split(',')
            .map(|range| range.split_once('-').unwrap_or((range, range)))
        {
            for number in (from.parse::<usize>().ok()?..=to.parse().ok()?).take(MAX_PROCESSES + 1) {
                nodes.extend(expand(&format!(
                    "{before}{number:0width$}{after}",
                    width = from.len()
                ))?);
            }
        }
    }
    Some(nodes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn under(flags: WorkerFlags, variables: &[(&str, &str)]) -> WorkerFlags {
        flags
            .under_launcher(|name| {
                variables
                    .iter()
                    .find(|(own, _)| *own == name)
                    .map(|(_, value)| value.to_string())
            })
            .unwrap()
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
        assert_eq!(
            under(
                WorkerFlags {
                    processes: NonZeroUsize::new(3),
                    ..Default::default()
                },
                &index
            )
            .process,
            Some(2)
        );
    }
}
