//! Sweeps exchange strategies over workloads, and plots the results beside their lower bounds.
//!
//! To include a strategy of your own, register it with [`tideload::exchange::register`] and then
//! call [`main`].

mod hosts;
mod page;
mod plot;
mod record;
mod runner;
mod simulate;
mod spread;
mod sweep;
mod workload;

use std::path::PathBuf;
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
    if std::env::args_os()
        .nth(1)
        .is_some_and(|command| command == "run")
    {
        return tideload::main();
    }
    let outcome = match Command::parse() {
        Command::Sweep { files, workers, .. } => run_sweep(&files, &workers),
        Command::Simulate(files) => run_simulation(&files),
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
    runner::run(&sweep, &files.create_out()?, workers)
}

fn run_simulation(files: &Files) -> Result<()> {
    let sweep = files.read_sweep()?;
    simulate::run(&sweep, &files.create_out()?)
}

impl Files {
    fn read_sweep(&self) -> Result<Sweep> {
        Sweep::read(&self.sweep)
            .map_err(|error| format!("{}: {error}", self.sweep.display()).into())
    }

    /// Creates the output directory, and returns its absolute path.
    fn create_out(&self) -> Result<PathBuf> {
        let out = std::fs::create_dir_all(&self.out).and_then(|()| self.out.canonicalize());
        out.map_err(|error| format!("{}: {error}", self.out.display()).into())
    }
}
