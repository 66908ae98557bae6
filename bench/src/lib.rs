//! Sweeps exchange strategies over workloads, and plots the results beside their lower bounds.
//!
//! To include a strategy of your own, register it with [`tideload::exchange::register`] and then
//! call [`main`].

mod axes;
mod bars;
mod calibrate;
mod case;
mod curves;
mod hosts;
mod load;
mod page;
mod plot_axis;
mod predict;
mod profile;
mod record;
mod results;
mod runner;
mod simulate;
mod spread;
mod statistics;
mod sweep;
mod tables;
mod traffic;
mod workload;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{ArgAction, Parser};
use tideload::WorkerFlags;

use crate::sweep::Sweep;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Compares Tideload's exchange strategies.
#[derive(Parser)]
#[command(name = "tideload-bench", version)]
enum Command {
    /// Run the loads of a sweep file that have no result yet, and write the report
    #[command(disable_help_flag = true, after_help = EXAMPLES)]
    Sweep {
        #[command(flatten)]
        files: Files,
        /// Print help
        #[arg(long, action = ArgAction::Help)]
        help: Option<bool>,
        #[command(flatten)]
        workers: WorkerFlags,
    },
    /// Replay the strategies over the keys of a sweep file, for up to 1,024 workers, and write the
    /// report
    Simulate(Files),
    /// Measure what the links, disks, store and cores can do. Sweeps with the same --out then show
    /// their throughput against that, and simulations predict times
    #[command(disable_help_flag = true)]
    Calibrate {
        /// Where calibration.json goes
        #[arg(long, value_name = "DIR", default_value = "bench-results")]
        out: PathBuf,
        /// A folder or an s3:// location to write to, with the keys in AWS_* [default: --out]
        #[arg(long, value_name = "LOCATION")]
        store: Option<String>,
        /// Print help
        #[arg(long, action = ArgAction::Help)]
        help: Option<bool>,
        #[command(flatten)]
        workers: WorkerFlags,
    },
    /// The same as `tideload run`
    Run,
}

const EXAMPLES: &str = "Examples:
  tideload-bench sweep bench/sweeps/exchange.toml --out results
  srun tideload-bench sweep scaling.toml --out /shared/results";

#[derive(clap::Args)]
struct Files {
    /// The sweep, in TOML
    sweep: PathBuf,
    /// Where inputs, results and the report go. All hosts must see it
    #[arg(long, value_name = "DIR", default_value = "bench-results")]
    out: PathBuf,
}

/// Runs the `tideload-bench` command with the arguments of this process.
pub fn main() -> ExitCode {
    // Each load is a new process of this program, so it has the same strategies, and its own peak
    // memory.
    let arguments = tideload::invocation::arguments();
    if arguments.get(1).is_some_and(|command| command == "run") {
        if let Err(error) = profile::register_recorder() {
            eprintln!("error: {error}");
            return ExitCode::FAILURE;
        }
        return tideload::main();
    }
    let outcome = match Command::parse_from(arguments) {
        Command::Sweep { files, workers, .. } => run_sweep(&files, &workers),
        Command::Simulate(files) => run_simulation(&files),
        Command::Calibrate {
            out,
            store,
            workers,
            ..
        } => create(&out).and_then(|out| calibrate::run(&out, store.as_deref(), &workers)),
        Command::Run => return tideload::main(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run_sweep(files: &Files, workers: &WorkerFlags) -> Result<()> {
    let sweep = files.read_sweep()?;
    runner::run(&sweep, &create(&files.out)?, workers)
}

fn run_simulation(files: &Files) -> Result<()> {
    let sweep = files.read_sweep()?;
    simulate::run(&sweep, &create(&files.out)?)
}

impl Files {
    fn read_sweep(&self) -> Result<Sweep> {
        Sweep::read(&self.sweep)
            .map_err(|error| format!("{}: {error}", self.sweep.display()).into())
    }
}

/// Creates the output directory, and returns its absolute path.
fn create(out: &Path) -> Result<PathBuf> {
    let created = std::fs::create_dir_all(out).and_then(|()| out.canonicalize());
    created.map_err(|error| format!("{}: {error}", out.display()).into())
}
