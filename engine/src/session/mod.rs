//! Runs statements, one after another, with a current database and settings.

mod alter;
mod define;
mod describe;
mod interruption;
mod loads;
mod show;
mod upkeep;
mod variables;

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use tideload_base::{DatabaseName, Error, INTERNAL, Properties, Result, TableName, catch_panic};
use tideload_catalog::{Catalog, StoredTable, Warehouse};
use tideload_formats::convert::Zone;
use tideload_operators::Progress;
use tideload_planner::ast::Statement;
use tideload_planner::expr::Clock;
use tideload_planner::{Query, Settings};

pub(crate) use self::interruption::Interruption;
pub(crate) use self::show::texts;
pub(crate) use self::variables::SERVER_VERSION;
use crate::cluster::Cluster;
use crate::job::{self, Report, Request};
use crate::query::{self, Planned, Resolved};

/// What all the sessions of a process share.
pub(crate) struct Engine {
    pub warehouse: Warehouse,
    cluster: Mutex<Arc<Cluster>>,
}

impl Engine {
    pub(crate) fn new(warehouse: Warehouse, cluster: Arc<Cluster>) -> Arc<Self> {
        Arc::new(Self {
            warehouse,
            cluster: Mutex::new(cluster),
        })
    }

    /// A broken one stays until the server has formed another.
    pub(crate) fn cluster(&self) -> Arc<Cluster> {
        self.cluster.lock().expect("no holder panics").clone()
    }

    pub(crate) fn replace_cluster(&self, cluster: Cluster) {
        *self.cluster.lock().expect("no holder panics") = Arc::new(cluster);
    }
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
    fn progress(&mut self, _status: Option<Status>) {}

    fn report(&mut self, report: &Report) -> Result<()>;

    fn start_rows(&mut self, _schema: &SchemaRef, _zone: Zone) -> Result<()> {
        Ok(())
    }

    fn rows(&mut self, _batch: &RecordBatch) -> Result<()> {
        Ok(())
    }

    fn end_rows(&mut self) -> Result<()> {
        Ok(())
    }
}

pub(crate) struct Session {
    pub engine: Arc<Engine>,
    pub database: DatabaseName,
    pub settings: Settings,
    pub interruption: Interruption,
    /// Variables that only a connection to the server has.
    pub of_connection: Vec<(&'static str, String)>,
    unit: variables::Unit,
    has_begun: bool,
    /// The store properties of earlier statements. The catalog keeps no secret, so a table borrows them.
    lent: RefCell<Vec<Properties>>,
    /// The other catalogs that it has connected to.
    connected: RefCell<HashMap<String, Arc<Catalog>>>,
}

impl Session {
    pub(crate) fn new(engine: Arc<Engine>, settings: Settings, interruption: Interruption) -> Self {
        Self {
            engine,
            database: DatabaseName::initial(INTERNAL),
            settings,
            interruption,
            of_connection: Vec::new(),
            unit: Default::default(),
            has_begun: false,
            lent: RefCell::default(),
            connected: RefCell::default(),
        }
    }

    pub(crate) fn zone(&self) -> Zone {
        self.settings.timezone
    }

    pub(crate) fn clock(zone: Zone) -> Clock {
        Clock {
            micros: chrono::Utc::now().timestamp_micros(),
            zone,
        }
    }

    pub(crate) fn lend(&self, store: &Properties) {
        let mut lent = self.lent.borrow_mut();
        lent.retain(|known| known != store);
        lent.push(store.clone());
    }

    pub(crate) fn lent(&self) -> Vec<Properties> {
        self.lent.borrow().clone()
    }

    pub(crate) fn table(&self, name: &TableName) -> Result<StoredTable> {
        let name = name.in_database(&self.database);
        self.catalog(name.database())?.table(&name)
    }

    /// The catalog of a database whose name is complete.
    pub(crate) fn catalog(&self, database: &DatabaseName) -> Result<Arc<Catalog>> {
        let connect = || {
            self.engine
                .warehouse
                .catalog(database.external(), &self.lent.borrow())
                .map(Arc::new)
        };
        let Some(name) = database.external() else {
            return connect();
        };
        match self.connected.borrow_mut().entry(name.to_owned()) {
            Entry::Occupied(known) => Ok(known.get().clone()),
            Entry::Vacant(new) => Ok(new.insert(connect()?).clone()),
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
                return job::execute(&request, self, listener).map(|_| self.note_write());
            }
            Statement::Select(query) | Statement::ShowLoad(query) => {
                return self.select(query, listener);
            }
            Statement::ExplainShape(statement) => show::lines(with_notes(listener, |notes| {
                job::explain(&self.request(statement, notes)?, self, notes)
            })?),
            Statement::ExplainAnalyze(statement) => {
                let request = with_notes(listener, |notes| self.request(statement, notes))?;
                let shape = job::explain(&request, self, &mut Vec::new())?;
                show::lines(
                    [
                        shape,
                        job::analysis(&job::execute(&request, self, listener)?),
                    ]
                    .concat(),
                )
            }
            Statement::ExplainSelect(query) => show::lines(self.plan(query, listener)?.lines()),
            Statement::Describe(name) => describe::table(&self.table(name)?.definition),
            Statement::DescribeFormatted(name) => describe::formatted(&self.table(name)?),
            Statement::DescribeFunction(query) => {
                describe::columns(&self.columns_of(query, listener)?, &Default::default())
            }
            Statement::ShowPartitions(name) => show::partitions(&self.table(name)?),
            Statement::ShowCatalogs => {
                show::catalogs(&self.engine.warehouse.catalogs()?, &self.database)
            }
            Statement::ShowDatabases { catalog, like } => {
                let database = catalog
                    .as_deref()
                    .map_or(self.database.clone(), DatabaseName::initial);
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
            Statement::ShowLoadWarnings {
                database,
                of,
                limit,
            } => self.load_warnings(database.as_ref(), of, *limit),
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
            _ => Err(Error::internal("the statement loads nothing")),
        }
    }

    fn plan(&self, query: &Query, listener: &mut dyn Listener) -> Result<Planned> {
        let relations = with_notes(listener, |notes| {
            query
                .relations
                .iter()
                .map(|relation| Resolved::new(relation, self, notes))
                .collect()
        })?;
        let query = query.with_session_values(|name| self.value_of(name))?;
        query::plan(
            &query,
            relations,
            Self::clock(self.zone()),
            self.engine.cluster().resources(),
        )
    }

    fn select(&self, query: &Query, listener: &mut dyn Listener) -> Result<()> {
        let planned = self.plan(query, listener)?;
        listener.start_rows(&planned.schema, self.zone())?;
        planned.for_each(&self.interruption, |batch| listener.rows(&batch))?;
        listener.end_rows()?;
        planned.notes().iter().for_each(|note| listener.warn(note));
        Ok(())
    }
}

/// Passes on the notes of `work`, even if it fails: they may be why.
pub(crate) fn with_notes<T>(
    listener: &mut dyn Listener,
    work: impl FnOnce(&mut Vec<String>) -> Result<T>,
) -> Result<T> {
    let mut notes = Vec::new();
    let outcome = work(&mut notes);
    notes.iter().for_each(|note| listener.note(note));
    outcome
}

/// A panic fails the statement, and not the process.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_panic(work).unwrap_or_else(|panic| Err(Error::internal(panic)))
}
