//! Runs statements, one after another, with a current database and settings.

mod alter;
mod define;
mod describe;
mod loads;
mod show;
mod upkeep;
mod variables;

use std::sync::Arc;

use tideload_base::{DatabaseName, Error, Result, catch_panic};
use tideload_planner::ast::Statement;
use tideload_planner::{Listing, Query, Relation, Settings};

pub(crate) use self::show::texts;
pub(crate) use self::variables::SERVER_VERSION;
use crate::context::{Context, Engine, Interruption};
use crate::job::{self, Listener, Request, with_notes};
use crate::query::{self, Planned, Resolved};

pub(crate) struct Session {
    pub context: Context,
    /// Variables that only a connection to the server has.
    pub of_connection: Vec<(&'static str, String)>,
    unit: variables::Unit,
    has_begun: bool,
}

impl Session {
    pub(crate) fn new(engine: Arc<Engine>, settings: Settings, interruption: Interruption) -> Self {
        Self {
            context: Context::new(engine, settings, interruption),
            of_connection: Vec::new(),
            unit: Default::default(),
            has_begun: false,
        }
    }

    pub(crate) fn execute(
        &mut self,
        statement: &Statement,
        listener: &mut dyn Listener,
    ) -> Result<()> {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.begin(listener)?;
        }
        if matches!(
            statement,
            Statement::DropTable { .. } | Statement::Vacuum { .. }
        ) {
            self.finish_deletions(listener)?;
        }
        let batch = match statement {
            Statement::Use(database) => {
                let database = self.context.database.complete(Some(database));
                self.context
                    .catalog(&database)?
                    .require_database(&database.name)?;
                self.context.database = database;
                return Ok(());
            }
            Statement::Switch(catalog) => {
                self.context.catalog(&DatabaseName::initial(catalog))?;
                self.context.database = DatabaseName::initial(catalog);
                return Ok(());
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
            Statement::AlterTable(name, alteration) => return self.alter_table(name, alteration),
            Statement::CancelLoad(query) => return self.cancel_loads(query, listener),
            Statement::CleanLabel { label, database } => {
                return self.clean_labels(label.as_deref(), database.as_ref(), listener);
            }
            Statement::Optimize(name) => return self.optimize(name, listener),
            Statement::Vacuum {
                table,
                retain_hours,
            } => self.vacuum(table, *retain_hours),
            Statement::Truncate(name, choice) => return self.truncate(name, choice),
            Statement::Set(pairs) => return self.set(pairs, listener),
            Statement::Transaction(transaction) => return self.mark(*transaction),
            Statement::Client(_) => {
                return Err(Error::statement(
                    "this statement is for clients of tideload serve",
                ));
            }
            Statement::CreateDatabase {
                name,
                if_not_exists,
            } => return self.create_database(name, *if_not_exists),
            Statement::DropDatabase { name, if_exists } => {
                return self.drop_database(name, *if_exists);
            }
            Statement::CreateTable(create) => return self.create_table(create, listener),
            Statement::DropTable { name, if_exists } => return self.drop_table(name, *if_exists),
            Statement::Load(_) | Statement::LoadData(_) | Statement::Insert(_) => {
                let request = with_notes(listener, |notes| self.request(statement, notes))?;
                return job::execute(&request, &self.context, listener).map(|_| self.note_write());
            }
            Statement::Select(query) | Statement::ShowLoad(query) => {
                return self.select(query, listener);
            }
            Statement::ExplainShape(statement) => show::lines(with_notes(listener, |notes| {
                job::explain(&self.request(statement, notes)?, &self.context, notes)
            })?),
            Statement::ExplainAnalyze(statement) => {
                let request = with_notes(listener, |notes| self.request(statement, notes))?;
                let shape = job::explain(&request, &self.context, &mut Vec::new())?;
                show::lines(
                    [
                        shape,
                        job::analysis(&job::execute(&request, &self.context, listener)?),
                    ]
                    .concat(),
                )
            }
            Statement::ExplainSelect(query) => show::lines(self.plan(query, listener)?.lines()),
            Statement::Describe(name) => describe::table(&self.context.table(name)?.definition),
            Statement::DescribeFormatted(name) => describe::formatted(&self.context.table(name)?),
            Statement::DescribeFunction(query) => {
                describe::columns(&self.columns_of(query, listener)?, &Default::default())
            }
            Statement::ShowPartitions(name) => show::partitions(&self.context.table(name)?),
            Statement::ShowCatalogs => show::catalogs(
                &self.context.engine.warehouse.catalogs()?,
                &self.context.database,
            ),
            Statement::ShowDatabases { catalog, like } => {
                let database = catalog
                    .as_deref()
                    .map_or(self.context.database.clone(), DatabaseName::initial);
                show::names(
                    "Database",
                    self.context.catalog(&database)?.databases()?,
                    like,
                )
            }
            Statement::ShowTables { database, like } => {
                let database = self.context.database.complete(database.as_ref());
                show::names(
                    &format!("Tables_in_{}", database.name),
                    self.context.catalog(&database)?.tables(&database.name)?,
                    like,
                )
            }
            Statement::ShowCreateTable(name) => show::create_table(&self.context.table(name)?),
            Statement::ShowLoadWarnings {
                database,
                of,
                limit,
            } => self.load_warnings(database.as_ref(), of, *limit),
        }?;
        listener.start_rows(&batch.schema(), self.context.zone())?;
        listener.rows(&batch)?;
        listener.end_rows()
    }

    fn request(&self, statement: &Statement, notes: &mut Vec<String>) -> Result<Request> {
        match statement {
            Statement::Load(load) => Request::of_load(load, &self.context, notes),
            Statement::LoadData(load) => Request::of_load_data(load, &self.context, notes),
            Statement::Insert(insert) => Request::of_insert(insert, &self.context),
            _ => Err(Error::internal("the statement loads nothing")),
        }
    }

    /// Looks up what a query reads. Only a session can list its loads and its variables.
    fn resolve(&self, relation: &Relation, notes: &mut Vec<String>) -> Result<Resolved> {
        match relation {
            Relation::Listing(Listing::Loads { database, label }) => {
                let loads = self.loads(database.as_ref(), label.as_deref())?;
                Ok(Resolved::Memory(loads))
            }
            Relation::Listing(Listing::Variables) => Ok(Resolved::Memory(self.variables()?)),
            _ => Resolved::new(relation, &self.context, notes),
        }
    }

    fn plan(&self, query: &Query, listener: &mut dyn Listener) -> Result<Planned> {
        let relations = with_notes(listener, |notes| {
            query
                .relations
                .iter()
                .map(|relation| self.resolve(relation, notes))
                .collect()
        })?;
        let query = query.with_session_values(|name| self.value_of(name))?;
        query::plan(
            &query,
            relations,
            Context::clock(self.context.zone()),
            self.context.engine.cluster().resources(),
        )
    }

    fn select(&self, query: &Query, listener: &mut dyn Listener) -> Result<()> {
        let planned = self.plan(query, listener)?;
        listener.start_rows(&planned.schema, self.context.zone())?;
        planned.for_each(&self.context.interruption, |batch| listener.rows(&batch))?;
        listener.end_rows()?;
        planned.notes().iter().for_each(|note| listener.warn(note));
        Ok(())
    }
}

/// A panic fails the statement, and not the process.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_panic(work).unwrap_or_else(|panic| Err(Error::internal(panic)))
}
