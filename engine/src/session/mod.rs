//! Runs statements, one after another, with a current database and settings.
//!
//! [`Session::execute`] hands each statement to the module for its kind. Loads and inserts go on to
//! [`crate::job`], and queries to [`crate::query`].

mod access;
mod accounts;
mod alter;
mod define;
mod describe;
mod file_access;
mod loads;
mod select;
mod show;
mod upkeep;
mod variables;

use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use tideload_base::{DatabaseName, Error, ErrorKind, Result, catch_panic};
use tideload_planner::ast::Statement;
use tideload_planner::{Doris, Relation, Setter, Settings, Spelling};

pub(crate) use self::show::texts;
use self::variables::ClientTransaction;
pub(crate) use self::variables::SERVER_VERSION;
use crate::context::{Context, Engine, Interruption};
use crate::job::{self, Detail, Listener, Request, with_notes};

/// The state of one script, shell, connection or [`crate::Loader`] between its statements.
pub(crate) struct Session {
    /// The engine, the current database and the settings that statements run with.
    pub context: Context,
    /// The names and values of the variables that only a connection to the server has.
    pub of_connection: Vec<(&'static str, String)>,
    transaction: ClientTransaction,
    /// Whether the session has been given a statement yet.
    has_begun: bool,
}

impl Session {
    /// Creates a session in the first database of the internal catalog.
    pub(crate) fn new(engine: Arc<Engine>, settings: Settings, interruption: Interruption) -> Self {
        Self {
            context: Context::new(engine, settings, interruption),
            of_connection: Vec::new(),
            transaction: ClientTransaction::default(),
            has_begun: false,
        }
    }

    /// Runs one statement to its end, and gives its output to the listener.
    pub(crate) fn execute(
        &mut self,
        statement: &Statement,
        listener: &mut dyn Listener,
    ) -> Result<()> {
        self.authorize(statement)?;
        if !self.has_begun {
            self.has_begun = true;
            self.begin(listener)?;
        }
        if self.context.settings.dry_run && is_irreversible(statement) {
            return Err(Error::statement(
                "dry_run is on, and this statement cannot be tried without doing it. SET dry_run = false first",
            ));
        }
        if handles_rows(statement) {
            self.wait_for_place()?;
        }
        let outcome = self.dispatch(statement, listener);
        self.context.leave_place();
        self.context.forget_pipes();
        self.end_statement(statement);
        outcome
    }

    fn wait_for_place(&self) -> Result<()> {
        let began = Instant::now();
        let timeout = self.context.settings.timeout;
        self.context.take_place(|| {
            if began.elapsed().as_secs() < timeout {
                return Ok(());
            }
            Err(Error::new(
                ErrorKind::Timeout,
                format_args!("it still waited for memory at its timeout of {timeout} s: raise --memory to run more at once"),
            ))
        })
    }

    fn dispatch(&mut self, statement: &Statement, listener: &mut dyn Listener) -> Result<()> {
        // The statements that have no table of results to show return from here.
        let result = match statement {
            Statement::Use(database) => return self.use_database(database),
            Statement::Switch(catalog) => return self.switch_catalog(catalog),
            Statement::Set(assignments) => return self.set(assignments, listener),
            Statement::Transaction(transaction) => return self.mark_transaction(*transaction),
            Statement::Account(statement) => match self.manage_accounts(statement)? {
                Some(result) => result,
                None => return Ok(()),
            },
            Statement::CreateIndex(table) => {
                self.context.definition(table)?;
                listener.note("CREATE INDEX has no effect in Tideload");
                return Ok(());
            }
            Statement::Client(_) => {
                return Err(Error::statement(
                    "this statement is for clients of tideload serve",
                ));
            }

            Statement::CreateCatalog {
                name,
                if_not_exists,
                properties,
            } => {
                return self.create_catalog(name, *if_not_exists, properties, listener);
            }
            Statement::DropCatalog { name, if_exists } => {
                return self.drop_catalog(name, *if_exists);
            }
            Statement::CreateDatabase {
                name,
                if_not_exists,
                properties,
            } => {
                for key in properties.0.keys() {
                    listener.note(&format!("the property {key} has no effect in Tideload"));
                }
                return self.create_database(name, *if_not_exists);
            }
            Statement::DropDatabase { name, if_exists } => {
                return self.drop_database(name, *if_exists);
            }
            Statement::CreateTable(create) => return self.create_table(create, listener),
            Statement::DropTable { name, if_exists } => {
                self.finish_deletions(listener)?;
                return self.drop_table(name, *if_exists, listener);
            }
            Statement::AlterTable(name, alteration) => {
                return self.alter_table(name, alteration, listener);
            }
            Statement::Truncate(name, choice) => return self.truncate(name, choice),

            Statement::Load(_)
            | Statement::LoadData(_)
            | Statement::LoadInfile(_)
            | Statement::Insert(_)
            | Statement::Delete(..) => {
                return self.load(statement, listener);
            }
            Statement::UndoLoad { label, database } => {
                return self.undo_load(label, database.as_ref(), listener);
            }
            Statement::CreateJob(_) => {
                return Err(Error::statement(
                    "CREATE JOB is for clients of tideload serve. Here, give the statement new_files_only and poll_seconds",
                ));
            }
            Statement::ControlJob(name, control) => return self.control_job(name, *control),
            Statement::Select(query) | Statement::ShowLoad(query) => {
                return self.select(query, listener);
            }

            Statement::CancelLoad(query) => return self.cancel_loads(query, listener),
            Statement::CleanLabel { label, database } => {
                return self.clean_labels(label.as_ref(), database.as_ref(), listener);
            }
            Statement::Optimize(name) => return self.optimize(name, listener),
            Statement::Vacuum {
                table,
                retain_hours,
            } => {
                self.finish_deletions(listener)?;
                self.vacuum(table, *retain_hours)?
            }

            Statement::ExplainShape(statement) => {
                self.explain(statement, Detail::Shape, listener)?
            }
            Statement::Explain(statement) => self.explain(statement, Detail::Full, listener)?,
            Statement::ExplainAnalyze(statement) => self.explain_analyze(statement, listener)?,
            Statement::ExplainSelect(query) => {
                show::explanation(self.plan(query, listener)?.lines())?
            }

            Statement::Describe(name) => describe::table(&self.context.definition(name)?)?,
            Statement::DescribeFormatted(name) => describe::formatted(&self.context.table(name)?)?,
            Statement::DescribeFunction(query) => {
                describe::columns(&self.columns_of(query, listener)?, &Doris::default())?
            }

            Statement::ShowCatalogs => show::catalogs(&self.context)?,
            Statement::ShowDatabases { catalog, like } => {
                show::databases(&self.context, catalog.as_deref(), like.as_deref())?
            }
            Statement::ShowTables { database, like } => {
                show::tables(&self.context, database.as_ref(), like.as_deref())?
            }
            Statement::ShowPartitions(name) => show::partitions(&self.context.table(name)?)?,
            Statement::ShowCreateTable(name) => {
                let is_client = self.context.settings.setter == Setter::Client;
                let spelling = if is_client {
                    Spelling::Mysql
                } else {
                    Spelling::Own
                };
                show::create_table(&self.context.table(name)?, spelling)?
            }
            Statement::ShowFullColumns { table, like } => {
                show::full_columns(&self.context.definition(table)?, like.as_deref())?
            }
            Statement::ShowLoadWarnings {
                database,
                of,
                limit,
            } => self.load_warnings(database.as_ref(), of, *limit)?,
        };
        listener.start_rows(&result.schema(), self.context.zone())?;
        listener.rows(&result)?;
        listener.end_rows()
    }

    fn use_database(&mut self, name: &DatabaseName) -> Result<()> {
        let database = self.context.database.complete(Some(name));
        let catalog = self.context.catalog(&database)?;
        catalog.require_database(&database.name)?;
        self.context.database = database;
        Ok(())
    }

    fn switch_catalog(&mut self, catalog: &str) -> Result<()> {
        let database = DatabaseName::initial(catalog);
        // Connecting shows that the catalog exists.
        self.context.catalog(&database)?;
        self.context.database = database;
        Ok(())
    }

    fn request(&self, statement: &Statement, listener: &mut dyn Listener) -> Result<Request> {
        with_notes(listener, |notes| {
            Request::of(statement, &self.context, notes)
        })
    }

    fn load(&mut self, statement: &Statement, listener: &mut dyn Listener) -> Result<()> {
        let request = self.request(statement, listener)?;
        let settings = &request.settings;
        if settings.poll_seconds.is_none() || settings.is_trial() {
            job::execute(&request, &self.context, listener)?;
        } else if settings.setter == Setter::Client {
            return Err(Error::statement(
                "on the server, a load that polls is a job: write CREATE JOB name ON STREAMING DO before it",
            ));
        } else {
            job::follow(statement, &self.context, listener, &|| Ok(()))?;
        }
        self.note_write();
        Ok(())
    }

    fn explain(
        &self,
        statement: &Statement,
        detail: Detail,
        listener: &mut dyn Listener,
    ) -> Result<RecordBatch> {
        let request = self.request(statement, listener)?;
        let lines = with_notes(listener, |notes| {
            job::explain(&request, detail, &self.context, notes)
        })?;
        show::explanation(lines)
    }

    fn explain_analyze(
        &self,
        statement: &Statement,
        listener: &mut dyn Listener,
    ) -> Result<RecordBatch> {
        let request = self.request(statement, listener)?;
        // These notes are dropped, because running the job gives them again.
        let mut lines = job::explain(&request, Detail::Shape, &self.context, &mut Vec::new())?;
        let report = job::execute(&request, &self.context, listener)?;
        lines.extend(job::analysis(&report));
        show::explanation(lines)
    }
}

/// Returns whether a statement reads or writes the rows of files. The others never wait for memory,
/// so that a busy server can still be asked about its loads.
fn handles_rows(statement: &Statement) -> bool {
    match statement {
        Statement::Select(query) | Statement::ExplainSelect(query) => {
            let mut relations = query.relations.iter();
            relations.any(|relation| !matches!(relation, Relation::Listing(_)))
        }
        Statement::CreateTable(create) => create.query.is_some(),
        Statement::Load(_)
        | Statement::LoadData(_)
        | Statement::LoadInfile(_)
        | Statement::Insert(_)
        | Statement::Delete(..)
        | Statement::Optimize(_)
        | Statement::ExplainAnalyze(_) => true,
        _ => false,
    }
}

/// Returns whether a statement that knows no dry run changes or removes what is there.
fn is_irreversible(statement: &Statement) -> bool {
    match statement {
        Statement::CreateTable(create) => create.query.is_some(),
        Statement::AlterTable(..)
        | Statement::Truncate(..)
        | Statement::DropTable { .. }
        | Statement::DropDatabase { .. }
        | Statement::DropCatalog { .. }
        | Statement::UndoLoad { .. }
        | Statement::CleanLabel { .. }
        | Statement::Vacuum { .. } => true,
        _ => false,
    }
}

/// Runs `work` and turns a panic into an error, so that it fails the statement and not the process.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    match catch_panic(work) {
        Ok(outcome) => outcome,
        Err(panic) => Err(Error::internal(panic)),
    }
}
