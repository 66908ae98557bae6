//! Ranks that a launcher joins compare what they were told to run.

use crate::cluster::hosts;
use crate::sandbox::{Outcome, Sandbox, wait};

const RANKS: usize = 4;

/// Runs `tideload run` with each rank's own arguments, and the variables of one Slurm step.
fn srun(sandbox: &Sandbox, arguments: impl Fn(usize) -> String) -> Vec<Outcome> {
    hosts(sandbox, RANKS);
    let mut ranks = Vec::new();
    for rank in 0..RANKS {
        let mut command = sandbox.command();
        command.env("SLURM_STEP_NODELIST", "localhost");
        command.env("SLURM_STEP_TASKS_PER_NODE", RANKS.to_string());
        command.env("SLURM_PROCID", rank.to_string());
        command.args(["run", "-w", "1"]);
        command.args(arguments(rank).split_whitespace());
        ranks.push(command.spawn().unwrap());
    }
    ranks.into_iter().map(wait).collect()
}

fn sandbox_with_parts() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("", "CREATE TABLE t (part INT)").ok();
    for rank in 0..RANKS {
        sandbox.write(
            &format!("part{rank}.sql"),
            format!("INSERT INTO t VALUES ({rank})"),
        );
        sandbox.write(&format!("same{rank}.sql"), "INSERT INTO t VALUES (7)");
    }
    sandbox.write("any.sql", "INSERT INTO t VALUES (${part})");
    sandbox
}

#[test]
fn different_scripts_are_refused_with_the_way_out() {
    let sandbox = sandbox_with_parts();
    let differing: [fn(usize) -> String; 3] = [
        |rank| format!("-h hosts part{rank}.sql"),
        |rank| format!("-h hosts any.sql --var part={rank}"),
        |rank| match rank {
            2 => "-h hosts missing.sql".to_owned(),
            _ => "-h hosts part0.sql".to_owned(),
        },
    ];
    for arguments in differing {
        for outcome in srun(&sandbox, arguments) {
            outcome
                .fails(2, "were given different scripts")
                .fails(2, "add -n 1");
        }
    }
    assert_eq!(sandbox.rows("SELECT count(*) FROM t"), ["0"]);

    for outcome in srun(&sandbox, |rank| format!("-n 1 part{rank}.sql")) {
        outcome.ok();
    }
    assert_eq!(
        sandbox.rows("SELECT part FROM t ORDER BY 1"),
        ["0", "1", "2", "3"]
    );
}

#[test]
fn the_same_script_runs_once_under_any_name_and_followers_need_none() {
    let sandbox = sandbox_with_parts();
    let agreeing: [fn(usize) -> String; 2] = [
        |rank| format!("-h hosts same{rank}.sql --var unused={rank}"),
        |rank| format!("-h hosts {}", if rank == 0 { "same0.sql" } else { "" }),
    ];
    for arguments in agreeing {
        for outcome in srun(&sandbox, arguments) {
            outcome.ok();
        }
    }
    assert_eq!(sandbox.rows("SELECT part FROM t"), ["7", "7"]);
}
