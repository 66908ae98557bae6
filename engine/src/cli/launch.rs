//! The flags and the first steps that all commands with workers share.
//!
//! A process either leads, as process 0 with a session, or follows the one that does.

use std::path::PathBuf;
use std::sync::Arc;

use clap::ArgAction;
use tideload_base::{Error, Result};
use tideload_catalog::Warehouse;
use tideload_planner::{Setter, Settings};

use super::results::Format;
use super::terminal::Terminal;
use crate::cluster::{Cluster, Runner, WorkerFlags, usage};
use crate::context::{Engine, Interruption};
use crate::job::{Listener, ReportFile};
use crate::session::{Session, guarded};

/// The flags of every command that has workers.
#[derive(clap::Args)]
pub(super) struct Common {
    /// Where the catalog and the tables are
    #[arg(
        long,
        value_name = "DIR",
        env = "TIDELOAD_WAREHOUSE",
        default_value = "warehouse"
    )]
    pub warehouse: PathBuf,
    /// Keep the catalog, labels and seals in PostgreSQL: postgresql://user@host/database. The password is PGPASSWORD
    #[arg(
        long,
        value_name = "URL",
        env = "TIDELOAD_CATALOG",
        hide_env_values = true
    )]
    pub catalog: Option<String>,
    /// A setting
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = pair)]
    settings: Vec<(String, String)>,
    /// Append one JSON line for each load or insert
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Print help
    #[arg(long, action = ArgAction::Help)]
    help: Option<bool>,
    /// The flags that describe the cluster.
    #[command(flatten)]
    pub workers: WorkerFlags,
}

/// The flags of the commands that take statements and print results.
#[derive(clap::Args)]
pub(super) struct Console {
    /// A value for ${NAME} in the statements
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = pair)]
    pub variables: Vec<(String, String)>,
    /// How results are printed
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

/// The settings that `--set` gives.
pub(super) struct GivenSettings {
    /// The defaults, changed by the flags.
    pub settings: Settings,
    /// What the user should be told about them, such as that one has no effect.
    pub notes: Vec<String>,
}

/// What process 0 has ready before it starts the cluster.
struct Ready<T> {
    prepared: T,
    settings: Settings,
    terminal: Terminal,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let Some((name, value)) = text.split_once('=') else {
        return Err("it must be NAME=VALUE");
    };
    Ok((name.trim().to_owned(), value.to_owned()))
}

impl Common {
    /// Applies the `--set` flags, with the rights of `setter`.
    pub(super) fn settings(&self, setter: Setter) -> Result<GivenSettings> {
        let mut settings = Settings::default();
        settings.setter = setter;
        let mut notes = Vec::new();
        for (name, value) in &self.settings {
            if let Some(note) = settings.set(name, value).map_err(usage)? {
                notes.push(note);
            }
        }
        Ok(GivenSettings { settings, notes })
    }

    /// Returns the flags that decide what statements do, for comparison between ranks.
    pub(super) fn meaning(&self) -> serde_json::Value {
        serde_json::json!([self.warehouse.to_string_lossy(), self.settings])
    }

    /// Returns the worker flags, completed from the variables of a launcher.
    pub(super) fn workers(&self) -> Result<WorkerFlags> {
        let mut workers = self.workers.clone();
        workers.owns_process = true;
        workers.under_launcher(|name| std::env::var(name).ok())
    }

    /// Starts the cluster, and does `work` in process 0. Any other process only follows.
    ///
    /// Process 0 calls `prepare` first, to check all that it can before it starts other processes.
    pub(super) fn lead<T>(
        &self,
        format: Format,
        prepare: impl FnOnce() -> Result<T>,
        work: impl FnOnce(T, &mut Session, &mut Terminal) -> Result<()>,
    ) -> Result<()> {
        let workers = self.workers()?;
        if !workers.is_leader() {
            return Cluster::start(&workers)?.follow();
        }
        let ready = self.get_ready(format, prepare);
        let is_awaited = workers.spawn.is_none() && workers.count()? > 1;
        let mut ready = match ready {
            Ok(ready) => ready,
            Err(error) => {
                if is_awaited {
                    tell_followers(&workers, &error);
                }
                return Err(error);
            }
        };

        let cluster = Arc::new(Cluster::start(&workers)?);
        let outcome = guarded(|| {
            let warehouse = Warehouse::open_at(&self.warehouse, self.catalog.as_deref())?;
            if let Some(note) = warehouse.note_if_new() {
                ready.terminal.note(&note);
            }
            let engine = Engine::new(warehouse, cluster.clone());
            let mut session = Session::new(engine, ready.settings, Interruption::by("no one"));
            work(ready.prepared, &mut session, &mut ready.terminal)
        });
        drop(ready.terminal);
        cluster.finish(outcome.as_ref().err());
        outcome
    }

    fn get_ready<T>(
        &self,
        format: Format,
        prepare: impl FnOnce() -> Result<T>,
    ) -> Result<Ready<T>> {
        let given = self.settings(Setter::Script)?;
        let prepared = prepare()?;
        let mut terminal = Terminal::new(format, ReportFile::open(self.report.as_deref())?);
        for note in &given.notes {
            terminal.note(note);
        }
        Ok(Ready {
            prepared,
            settings: given.settings,
            terminal,
        })
    }
}

/// Processes that were started elsewhere wait for process 0, and must hear that it has failed.
fn tell_followers(workers: &WorkerFlags, failure: &Error) {
    match Cluster::start(workers) {
        Ok(cluster) => cluster.finish(Some(failure)),
        Err(error) => tracing::warn!(%error, "cannot tell the other processes of the failure"),
    }
}
