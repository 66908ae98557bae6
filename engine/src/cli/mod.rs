//! The `tideload` command: its arguments, its subcommands and its exit status.

mod adopt;
mod demo;
mod launch;
mod logging;
mod metrics;
mod results;
mod run;
mod script;
mod shell;
mod terminal;
mod trace;

use std::process::ExitCode;

use clap::{ArgAction, CommandFactory, Parser, Subcommand};
use tideload_base::{Error, ErrorKind, Result, STACK_BYTES, check_failpoint};
use tideload_planner::Setter;

use self::launch::Common;
use self::terminal::print_message;
use crate::cluster::quieten_reported_panics;
use crate::job::ReportFile;
use crate::server;
use crate::session::guarded;

const EXIT_FAILURE: u8 = 1;
const EXIT_USAGE: u8 = 2;
/// The status that says that running the command again may work. It is `EX_TEMPFAIL` of sysexits.h.
const EXIT_TRY_AGAIN: u8 = 75;

const EXAMPLES: &str = "Examples:
  tideload demo
  tideload inspect trips.csv > load.sql && tideload run load.sql
  tideload serve --local-root /data
  tideload completions bash > ~/.local/share/bash-completion/completions/tideload";

/// Loads files into partitioned tables, exactly once.
#[derive(Parser)]
#[command(name = "tideload", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Log to standard error: -v for info, -vv for debug, -vvv for trace. TIDELOAD_LOG takes a filter
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
}

// Where there are worker flags, `-h` is the host file, as in timely.
#[derive(Subcommand)]
enum Command {
    /// Run statements, and wait for each load
    #[command(disable_help_flag = true, after_help = run::EXAMPLES)]
    Run(run::Arguments),
    /// Run statements as you type them
    #[command(disable_help_flag = true)]
    Shell(shell::Arguments),
    /// Take statements from MySQL clients, and run their loads in the background
    #[command(disable_help_flag = true, after_help = server::EXAMPLES)]
    Serve {
        #[command(flatten)]
        flags: server::Flags,
        #[command(flatten)]
        common: Common,
    },
    /// Generate data, load it, and show how to query it
    #[command(disable_help_flag = true)]
    Demo(Common),
    /// Make a copied or moved warehouse own the files below it, or move its catalog to PostgreSQL
    Adopt(adopt::Arguments),
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Sample some files, and print CREATE and LOAD statements for them
    Inspect {
        /// A file, a directory or a glob
        file: String,
        /// Partition fields, such as "month(shipped), bucket(8, id)"
        #[arg(long, value_name = "EXPR")]
        partition_by: Option<String>,
    },
}

/// Runs the `tideload` command with the arguments of this process. A program that has registered
/// strategies of its own calls it to be that command.
///
/// With `-v` or `TIDELOAD_LOG` it installs a global `tracing` subscriber, unless there is one.
pub fn main() -> ExitCode {
    let cli = Cli::parse_from(crate::invocation::arguments());
    quieten_reported_panics();
    // The parent of a spawned process prints the error, so that the user sees it once.
    let is_spawned = match cli.command.common() {
        Some(common) => common.workers.is_spawned(),
        None => false,
    };
    let Err(error) = run_on_large_stack(cli) else {
        return ExitCode::SUCCESS;
    };
    if !is_spawned {
        print_error(&error);
    }
    ExitCode::from(exit_status(&error))
}

/// Runs the command on a thread of its own, since long expressions need a large stack.
fn run_on_large_stack(cli: Cli) -> Result<()> {
    logging::start(cli.verbose)?;
    let thread = std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || guarded(|| cli.command.run()))
        .map_err(Error::internal)?;
    match thread.join() {
        Ok(outcome) => outcome,
        Err(_) => Err(Error::internal("a panic")),
    }
}

fn print_error(error: &Error) {
    let mut message = format!("error: {}", error.message);
    if error.kind == ErrorKind::Internal {
        message += " (this is a bug in Tideload)";
    }
    print_message(&message);
}

fn exit_status(error: &Error) -> u8 {
    if error.kind == ErrorKind::Usage {
        EXIT_USAGE
    } else if error.is_retryable() {
        EXIT_TRY_AGAIN
    } else {
        EXIT_FAILURE
    }
}

impl Command {
    /// Returns the flags that the commands with workers share.
    fn common(&self) -> Option<&Common> {
        match self {
            Self::Run(arguments) => Some(&arguments.common),
            Self::Shell(arguments) => Some(&arguments.common),
            Self::Serve { common, .. } | Self::Demo(common) => Some(common),
            Self::Adopt(_) | Self::Inspect { .. } | Self::Completions { .. } => None,
        }
    }

    fn run(self) -> Result<()> {
        check_failpoint()?;
        match self {
            Self::Run(arguments) => run::run(arguments),
            Self::Shell(arguments) => shell::shell(&arguments),
            Self::Serve { flags, common } => serve(&flags, &common),
            Self::Demo(common) => demo::demo(&common),
            Self::Adopt(arguments) => results::write_output(adopt::adopt(&arguments)?),
            Self::Inspect { file, partition_by } => {
                let statements = crate::inspect::inspect(&file, partition_by.as_deref())?;
                results::write_output(statements)
            }
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "tideload", &mut script);
                results::write_output(script)
            }
        }
    }
}

fn serve(flags: &server::Flags, common: &Common) -> Result<()> {
    let workers = common.workers()?;
    let given = common.settings(Setter::Operator)?;
    // Only process 0 writes reports.
    let report_path = if workers.is_leader() {
        common.report.as_deref()
    } else {
        None
    };
    let setup = server::Setup {
        workers,
        warehouse: common.warehouse.clone(),
        catalog: common.catalog.clone(),
        settings: given.settings,
        notes: given.notes,
        reports: ReportFile::open(report_path)?,
    };
    server::serve(flags, setup)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_flags_of_a_command_have_one_name() {
        Cli::command().debug_assert();
    }
}
