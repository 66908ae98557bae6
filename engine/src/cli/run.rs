//! `tideload run`: parses every statement, runs them in order, and stops at the first that fails.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tideload_base::{Error, Result};
use tideload_planner::ast::Located;
use tideload_planner::parse_script;

use super::launch::{Common, Console};
use super::metrics::RunMetrics;
use super::script::{Sources, Text};
use super::terminal::Terminal;
use super::trace::TraceFile;
use crate::cluster::{Assignment, Runner};
use crate::context::Interruption;
use crate::job::Listener;
use crate::server::log_statement;
use crate::session::Session;

/// How long the statement in hand gets to report a broken cluster by itself.
const BROKEN_CLUSTER_GRACE: Duration = Duration::from_secs(8);

/// The end of the command's help.
pub(super) const EXAMPLES: &str = "Examples:
  tideload run load.sql
  tideload run -e 'SELECT count(*) FROM trips' --format json
  tideload run load.sql --var day=2031-05-06 --set max_filter_ratio=0.01 --report loads.jsonl
  tideload run load.sql -w 16 -n 4 -p 0 -h hosts.txt    (and -p 1, 2, 3 on the other hosts)

Exit status: 0; 1 if a statement failed; 2 for a wrong call; 75 if running it again may work.";

/// The arguments of `tideload run`.
#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    console: Console,
    /// Write a timeline of all workers, in Chrome's trace format
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Where process 0 serves /metrics over HTTP, without a password
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
    /// The flags that all commands with workers share.
    #[command(flatten)]
    pub common: Common,
}

/// The parsed statements of one text, with the name that messages give it.
struct Script {
    name: Option<String>,
    statements: Vec<Located>,
}

/// Runs the statements that the arguments name.
pub(super) fn run(arguments: Arguments) -> Result<()> {
    let Arguments {
        sources,
        console,
        trace,
        metrics,
        mut common,
    } = arguments;
    let workers = common.workers()?;
    // An error in reading is kept for `lead`, which passes it on to the other processes.
    let texts = if workers.is_leader() {
        sources.read()
    } else {
        Ok(Vec::new())
    };
    if workers.is_ranked_by_launcher && workers.count()? > 1 {
        let flags = common.meaning();
        common.workers.assignment = if !workers.is_leader() {
            let own_texts = sources.read_as_follower();
            sources.assignment(own_texts.as_deref(), &console.variables, &flags)
        } else if let Ok(texts) = &texts {
            sources.assignment(Some(texts), &console.variables, &flags)
        } else {
            // This differs from no other, so the others hear why the script could not be read.
            Assignment::default()
        };
    }
    let prepare = || {
        Ok(Prepared {
            scripts: parse(texts?, &console.variables)?,
            trace: trace.as_deref().map(TraceFile::create).transpose()?,
            metrics: metrics.as_deref().map(RunMetrics::serve).transpose()?,
        })
    };
    common.lead(console.format, prepare, run_prepared)
}

/// What process 0 has ready before the cluster starts.
struct Prepared {
    scripts: Vec<Script>,
    trace: Option<TraceFile>,
    metrics: Option<Arc<RunMetrics>>,
}

fn run_prepared(prepared: Prepared, session: &mut Session, terminal: &mut Terminal) -> Result<()> {
    session.context.settings.traces = prepared.trace.is_some();
    terminal.trace = prepared.trace;
    terminal.metrics = prepared.metrics;
    let outcome = run_scripts(prepared.scripts, session, terminal);
    // The loads have committed whether or not their trace is whole.
    if let Some(Err(error)) = terminal.trace.take().map(TraceFile::finish) {
        terminal.warn(&error.message);
    }
    outcome
}

fn run_scripts(scripts: Vec<Script>, session: &mut Session, terminal: &mut Terminal) -> Result<()> {
    exit_when_broken(session.context.engine.cluster());
    session.context.interruption = Interruption::on_signals()?;
    for script in &scripts {
        for located in &script.statements {
            run_statement(located, session, terminal)
                .map_err(|error| script.locate(error, located.line))?;
        }
    }
    Ok(())
}

/// Runs one statement, unless the user has interrupted the session.
pub(super) fn run_statement(
    located: &Located,
    session: &mut Session,
    terminal: &mut Terminal,
) -> Result<()> {
    session.context.interruption.check()?;
    log_statement(located, || session.execute(&located.statement, terminal))
}

/// Ends this process soon after the cluster breaks.
///
/// A statement that waits on a store would not notice, and a load survives being cut off anywhere.
fn exit_when_broken(cluster: Arc<dyn Runner>) {
    std::thread::spawn(move || {
        if let Err(error) = cluster.ended() {
            drop(cluster);
            std::thread::sleep(BROKEN_CLUSTER_GRACE);
            super::print_error(&error);
            std::process::exit(super::exit_status(&error).into());
        }
    });
}

fn parse(texts: Vec<Text>, variables: &[(String, String)]) -> Result<Vec<Script>> {
    let mut scripts = Vec::new();
    for Text { name, sql } in texts {
        let statements = parse_script(&sql, variables).map_err(|error| match &name {
            Some(name) => error.at(name),
            None => error,
        })?;
        scripts.push(Script { name, statements });
    }
    Ok(scripts)
}

impl Script {
    /// Adds a statement's place to its error, where that helps the user to find it.
    fn locate(&self, error: Error, line: u64) -> Error {
        if let Some(name) = &self.name {
            error.at(format_args!("{name}:{line}"))
        } else if self.statements.len() > 1 && line > 1 {
            error.at(format_args!("statement at line {line}"))
        } else {
            error
        }
    }
}
