//! The command line.

mod results;
mod run;
mod terminal;

use std::io::Write;
use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};
use tideload_catalog::STACK_BYTES;
use tideload_formats::{Error, ErrorKind, Result, catch_panic, panic_is_caught};

/// From sysexits.h: running it again may work.
const EXIT_TRY_AGAIN: u8 = 75;

/// Loads files into partitioned tables, exactly once.
#[derive(Parser)]
#[command(name = "tideload", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run statements, and wait for each load
    #[command(disable_help_flag = true, after_help = run::EXAMPLES)]
    Run {
        #[command(flatten)]
        arguments: Box<run::Arguments>,
        /// Print help
        #[arg(long, action = ArgAction::Help)]
        help: Option<bool>,
    },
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
    let is_silent = matches!(&command, Command::Run { arguments, .. } if arguments.workers.is_spawned());
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(|| guarded(|| dispatch(command)));
    let outcome = thread
        .map_err(Error::internal)
        .and_then(|thread| thread.join().unwrap_or_else(|_| Err(Error::internal("a panic"))));
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    ExitCode::from(if is_silent { exit_status(&error) } else { complain(&error) })
}

/// Prints the error, and returns the exit status.
fn complain(error: &Error) -> u8 {
    let bug = if error.kind == ErrorKind::Internal { " (this is a bug in Tideload)" } else { "" };
    _ = writeln!(std::io::stderr(), "error: {}{bug}", terminal::printable(&error.message));
    exit_status(error)
}

fn exit_status(error: &Error) -> u8 {
    match error.kind {
        ErrorKind::Usage => 2,
        _ if error.is_retryable() => EXIT_TRY_AGAIN,
        _ => 1,
    }
}

fn dispatch(command: Command) -> Result<()> {
    match command {
        Command::Run { arguments, .. } => run::run(*arguments),
        Command::Inspect { file, partition_by } => {
            let script = crate::inspect::inspect(&file, partition_by.as_deref())?;
            results::written(std::io::stdout().write_all(script.as_bytes()))
        }
    }
}

fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_panic(work).unwrap_or_else(|panic| Err(Error::internal(panic)))
}

/// Timely's network threads panic when a peer goes. That, and a panic that is caught, is reported as an error.
fn quieten_reported_panics() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let is_reported =
            panic_is_caught() || std::thread::current().name().is_some_and(|name| name.starts_with("timely:"));
        if !is_reported || std::env::var_os("TIDELOAD_SHOW_PANICS").is_some() {
            print(panic);
        }
    }));
}
