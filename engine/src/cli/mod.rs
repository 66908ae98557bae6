//! The command line.

mod adopt;
mod demo;
mod launch;
mod results;
mod run;
mod script;
mod shell;
mod terminal;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tideload_base::{Error, ErrorKind, Result, STACK_BYTES, check_failpoint};
use tideload_planner::Setter;

use self::launch::Common;
use crate::cluster::quieten_reported_panics;
use crate::job::ReportFile;
use crate::server;
use crate::session::guarded;

/// From sysexits.h: running it again may work.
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
    /// Make a copied or moved warehouse own the files below it
    Adopt(adopt::Arguments),
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Sample a file, and print CREATE and LOAD statements for it
    Inspect {
        file: String,
        /// Partition fields, such as "month(shipped), bucket(8, id)"
        #[arg(long, value_name = "EXPR")]
        partition_by: Option<String>,
    },
}

/// Runs the `tideload` command with the arguments of this process. A program that has registered strategies of its own
/// calls it to be that command.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    quieten_reported_panics();
    let is_silent = command
        .common()
        .is_some_and(|common| common.workers.is_spawned());
    let thread = std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(|| guarded(|| command.run()));
    let outcome = thread.map_err(Error::internal).and_then(|thread| {
        thread
            .join()
            .unwrap_or_else(|_| Err(Error::internal("a panic")))
    });
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    ExitCode::from(if is_silent {
        exit_status(&error)
    } else {
        complain(&error)
    })
}

/// Prints the error, and returns the exit status.
fn complain(error: &Error) -> u8 {
    let bug = if error.kind == ErrorKind::Internal {
        " (this is a bug in Tideload)"
    } else {
        ""
    };
    _ = writeln!(
        std::io::stderr(),
        "error: {}{bug}",
        terminal::printable(&error.message)
    );
    exit_status(error)
}

fn exit_status(error: &Error) -> u8 {
    match error.kind {
        ErrorKind::Usage => 2,
        _ if error.is_retryable() => EXIT_TRY_AGAIN,
        _ => 1,
    }
}

impl Command {
    fn common(&self) -> Option<&Common> {
        match self {
            Self::Run(run::Arguments { common, .. })
            | Self::Shell(shell::Arguments { common, .. })
            | Self::Serve { common, .. }
            | Self::Demo(common) => Some(common),
            Self::Adopt(_) | Self::Inspect { .. } | Self::Completions { .. } => None,
        }
    }

    fn run(self) -> Result<()> {
        check_failpoint()?;
        let mut printed = Vec::new();
        match self {
            Self::Run(arguments) => run::run(arguments)?,
            Self::Shell(arguments) => shell::shell(arguments)?,
            Self::Serve { flags, common } => {
                let (workers, (settings, notes)) =
                    (common.workers()?, common.settings(Setter::Operator)?);
                let reports =
                    ReportFile::open(common.report.as_deref().filter(|_| workers.is_leader()))?;
                server::serve(
                    &flags,
                    workers,
                    &common.warehouse,
                    (settings, notes),
                    reports,
                )?;
            }
            Self::Demo(common) => demo::demo(&common)?,
            Self::Adopt(arguments) => printed = adopt::adopt(&arguments)?.into(),
            Self::Inspect { file, partition_by } => {
                printed = crate::inspect::inspect(&file, partition_by.as_deref())?.into()
            }
            Self::Completions { shell } => {
                clap_complete::generate(shell, &mut Cli::command(), "tideload", &mut printed)
            }
        }
        results::written(std::io::stdout().write_all(&printed))
    }
}
