//! What every command that has workers does first: becomes process 0 with a session, or follows it.

use std::path::PathBuf;
use std::sync::Arc;

use clap::ArgAction;
use tideload_base::Result;
use tideload_catalog::Warehouse;
use tideload_planner::{Setter, Settings};

use super::results::Format;
use super::terminal::Terminal;
use crate::cluster::{Cluster, WorkerFlags, usage};
use crate::context::{Engine, Interruption};
use crate::job::{Listener, ReportFile};
use crate::session::{Session, guarded};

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
    /// A setting
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = pair)]
    settings: Vec<(String, String)>,
    /// Append one JSON line for each load or insert
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Print help
    #[arg(long, action = ArgAction::Help)]
    help: Option<bool>,
    #[command(flatten)]
    pub workers: WorkerFlags,
}

// Of the commands that take statements and print results.
#[derive(clap::Args)]
pub(super) struct Console {
    /// A value for ${NAME} in the statements
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = pair)]
    pub variables: Vec<(String, String)>,
    /// How results are printed
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.trim().to_owned(), value.to_owned()))
        .ok_or("it must be NAME=VALUE")
}

impl Common {
    /// With their notes.
    pub(super) fn settings(&self, setter: Setter) -> Result<(Settings, Vec<String>)> {
        let (mut settings, mut notes) = (Settings::default(), Vec::new());
        settings.setter = setter;
        for (name, value) in &self.settings {
            notes.extend(settings.set(name, value).map_err(usage)?);
        }
        Ok((settings, notes))
    }

    /// The flags that decide what statements do.
    pub(super) fn meaning(&self) -> serde_json::Value {
        serde_json::json!([self.warehouse.to_string_lossy(), self.settings])
    }

    pub(super) fn workers(&self) -> Result<WorkerFlags> {
        self.workers
            .clone()
            .under_launcher(|name| std::env::var(name).ok())
    }

    /// Only process 0 calls either. `prepare` checks all that it can before any other process is started.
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
        let ready = self.settings(Setter::Script).and_then(|(settings, notes)| {
            let (prepared, mut terminal) = (
                prepare()?,
                Terminal::new(format, ReportFile::open(self.report.as_deref())?),
            );
            notes.iter().for_each(|note| terminal.note(note));
            Ok((prepared, settings, terminal))
        });
        // Processes that were started elsewhere wait for this one, and must hear that it failed.
        let is_awaited = workers.spawn.is_none() && workers.count()? > 1;
        let cluster = Arc::new(match &ready {
            Err(error) if !is_awaited => return Err(error.clone()),
            Err(error) => Cluster::start(&workers).map_err(|_| error.clone())?,
            Ok(_) => Cluster::start(&workers)?,
        });
        let outcome = guarded(|| {
            let (prepared, settings, mut terminal) = ready?;
            let engine = Engine::new(Warehouse::open(&self.warehouse)?, cluster.clone());
            work(
                prepared,
                &mut Session::new(engine, settings, Interruption::by("no one")),
                &mut terminal,
            )
        });
        cluster.finish(outcome.as_ref().err());
        outcome
    }
}
