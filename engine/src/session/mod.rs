//! Runs statements, one after another, with a current database and settings.

mod alter;
mod define;
mod describe;
mod interruption;
mod loads;
mod show;
mod upkeep;

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use tideload_catalog::{Catalog, StoredTable, Warehouse};
use tideload_formats::Result;
use tideload_formats::convert::Zone;
use tideload_operators::Progress;
use tideload_planner::ast::{DatabaseName, INTERNAL, Statement, TableName};
use tideload_planner::expr::Clock;
use tideload_planner::{Properties, Query, Settings};

pub(crate) use self::interruption::Interruption;
use crate::cluster::Cluster;
use crate::job::{self, Report, Request};
use crate::query::{self, Planned, Resolved};

/// What all the sessions of a process share.
pub(crate) struct Engine {
    pub warehouse: Warehouse,
    pub cluster: Arc<Cluster>,
    pub interruption: Interruption,
}

pub(crate) struct Status<'a> {
    pub label: &'a str,
    pub total_bytes: u64,
    pub progress: Progress,
}

/// Where the output of a statement goes.
pub(crate) trait Listener {
    fn note(&mut self, text: &str);

    /// Something happened to the data that the user may not have meant.
    fn warn(&mut self, text: &str);

    /// `None` when the load has stopped.
    fn progress(&mut self, status: Option<Status>);

    fn report(&mut self, report: &Report) -> Result<()>;

    fn start_rows(&mut self, schema: &SchemaRef, zone: Zone) -> Result<()>;

    fn rows(&mut self, batch: &RecordBatch) -> Result<()>;

    fn end_rows(&mut self) -> Result<()>;
}

pub(crate) struct Session {
    pub engine: Arc<Engine>,
    pub database: DatabaseName,
    pub settings: Settings,
    /// The store properties of earlier statements. The catalog keeps no secret, so a table borrows them.
    lent: RefCell<Vec<Properties>>,
    /// The other catalogs that it has connected to.
    connected: RefCell<HashMap<String, Arc<Catalog>>>,
}

impl Session {
    pub(crate) fn new(engine: Arc<Engine>, settings: Settings) -> Self {
        Self {
            engine,
            database: DatabaseName::initial(INTERNAL),
            settings,
            lent: RefCell::default(),
            connected: RefCell::default(),
        }
    }

    pub(crate) fn zone(&self) -> Zone {
        self.settings.timezone
    }

    pub(crate) fn clock(zone: Zone) -> Clock {
        Clock { micros: chrono::Utc::now().timestamp_micros(), zone }
    }

    pub(crate) fn lend(&self, store: &Properties) {
        let mut lent = self.lent.borrow_mut();
        lent.retain(|known| known != store);
        lent.push(store.clone());
    }

    pub(crate) fn table(&self, name: &TableName) -> Result<StoredTable> {
        let name = name.in_database(&self.database);
        self.catalog(name.database())?.table(&name)
    }

    /// The catalog of a database whose name is complete.
    pub(crate) fn catalog(&self, database: &DatabaseName) -> Result<Arc<Catalog>> {
        let connect = || self.engine.warehouse.catalog(database.external(), &self.lent.borrow()).map(Arc::new);
        let Some(name) = database.external() else { return connect() };
        match self.connected.borrow_mut().entry(name.to_owned()) {
            Entry::Occupied(known) => Ok(known.get().clone()),
            Entry::Vacant(new) => Ok(new.insert(connect()?).clone()),
        }
    }

    pub(crate) fn execute(&mut self, statement: &Statement, listener: &mut dyn Listener) -> Result<()> {
        let batch = match statement {
            Statement::Use(database) => {
                let database = self.database.complete(Some(database));
                self.catalog(&database)?.require_database(&database.name)?;
                self.database = database;
                return Ok(());
            }
            Statement::Switch(catalog) => {
                self.catalog(&DatabaseName::initial(catalog))?;
                self.database = DatabaseName::initial(catalog);
                return Ok(());
            }
            Statement::CreateCatalog { name, if_not_exists, properties } => {
                return self.create_catalog(name, *if_not_exists, properties, listener);
            }
            Statement::DropCatalog { name, if_exists } => return self.drop_catalog(name, *if_exists),
            Statement::AlterTable(name, alteration) => return self.alter_table(name, alteration),
            Statement::CancelLoad(query) => return self.cancel_loads(query, listener),
            Statement::CleanLabel { label, database } => {
                return self.clean_labels(label.as_deref(), database.as_ref(), listener);
            }
            Statement::Optimize(name) => return self.optimize(name, listener),
            Statement::Vacuum { table, retain_hours } => self.vacuum(table, *retain_hours),
            Statement::Truncate(name, choice) => return self.truncate(name, choice),
            Statement::Set(pairs) => {
                let mut settings = self.settings.clone();
                with_notes(listener, |notes| {
                    pairs.iter().try_for_each(|(name, value)| settings.set(name, value).map(|note| notes.extend(note)))
                })?;
                self.settings = settings;
                return Ok(());
            }
            Statement::CreateDatabase { name, if_not_exists } => return self.create_database(name, *if_not_exists),
            Statement::DropDatabase { name, if_exists } => return self.drop_database(name, *if_exists),
            Statement::CreateTable(create) => return self.create_table(create, listener),
            Statement::DropTable { name, if_exists } => return self.drop_table(name, *if_exists),
            Statement::Load(_) | Statement::LoadData(_) | Statement::Insert(_) => {
                return job::execute(&with_notes(listener, |notes| self.request(statement, notes))?, self, listener)
                    .map(drop);
            }
            Statement::Select(query) | Statement::ShowLoad(query) => return self.select(query, listener),
            Statement::ExplainShape(statement) => {
                show::lines(with_notes(listener, |notes| job::explain(&self.request(statement, notes)?, self, notes))?)
            }
            Statement::ExplainAnalyze(statement) => {
                let request = with_notes(listener, |notes| self.request(statement, notes))?;
                let shape = job::explain(&request, self, &mut Vec::new())?;
                show::lines([shape, job::analysis(&job::execute(&request, self, listener)?)].concat())
            }
            Statement::ExplainSelect(query) => show::lines(self.plan(query, listener)?.lines()),
            Statement::Describe(name) => describe::table(&self.table(name)?.definition),
            Statement::DescribeFormatted(name) => describe::formatted(&self.table(name)?),
            Statement::DescribeFunction(query) => {
                describe::columns(&self.columns_of(query, listener)?, &Default::default())
            }
            Statement::ShowPartitions(name) => show::partitions(&self.table(name)?),
            Statement::ShowCatalogs => show::catalogs(&self.engine.warehouse.catalogs()?, &self.database),
            Statement::ShowDatabases { catalog, like } => {
                let database = catalog.as_deref().map_or(self.database.clone(), DatabaseName::initial);
                show::names("Database", self.catalog(&database)?.databases()?, like)
            }
            Statement::ShowTables { database, like } => {
                let database = self.database.complete(database.as_ref());
                show::names(
                    &format!("Tables_in_{}", database.name),
                    self.catalog(&database)?.tables(&database.name)?,
                    like,
                )
            }
            Statement::ShowCreateTable(name) => show::create_table(&self.table(name)?),
            Statement::ShowLoadWarnings { database, of, limit } => self.load_warnings(database.as_ref(), of, *limit),
        }?;
        listener.start_rows(&batch.schema(), self.zone())?;
        listener.rows(&batch)?;
        listener.end_rows()
    }

    fn request(&self, statement: &Statement, notes: &mut Vec<String>) -> Result<Request> {
        match statement {
            Statement::Load(load) => Request::of_load(load, self, notes),
            Statement::LoadData(load) => Request::of_load_data(load, self, notes),
            Statement::Insert(insert) => Request::of_insert(insert, self),
            _ => Err(tideload_formats::Error::internal("the statement loads nothing")),
        }
    }

    fn plan(&self, query: &Query, listener: &mut dyn Listener) -> Result<Planned> {
        let relations = with_notes(listener, |notes| {
            query.relations.iter().map(|relation| Resolved::new(relation, self, notes)).collect()
        })?;
        query::plan(query, relations, Self::clock(self.zone()), self.engine.cluster.resources())
    }

    fn select(&self, query: &Query, listener: &mut dyn Listener) -> Result<()> {
        let planned = self.plan(query, listener)?;
        listener.start_rows(&planned.schema, self.zone())?;
        planned.for_each(|batch| listener.rows(&batch))?;
        listener.end_rows()?;
        planned.notes().iter().for_each(|note| listener.warn(note));
        Ok(())
    }
}

/// Passes on the notes of `work`, even if it fails: they may be why.
fn with_notes<T>(listener: &mut dyn Listener, work: impl FnOnce(&mut Vec<String>) -> Result<T>) -> Result<T> {
    let mut notes = Vec::new();
    let outcome = work(&mut notes);
    notes.iter().for_each(|note| listener.note(note));
    outcome
}
