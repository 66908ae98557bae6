//! What a statement runs in: the engine, the current database and the settings.
//!
//! Jobs and queries take a [`Context`]. A session owns one, and changes it between statements.

mod admission;
mod engine;
mod interruption;
mod password;
mod rights;

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use tideload_base::{DatabaseName, FileVersion, INTERNAL, Properties, Result, TableName};
use tideload_catalog::{Catalog, SourceTable, StoredTable};
use tideload_formats::convert::Zone;
use tideload_planner::Settings;
use tideload_planner::Table;
use tideload_planner::ast::WrittenLabel;
use tideload_planner::expr::Clock;
use tideload_stores::{Pipe, Piped};

pub(crate) use self::admission::{Admission, Place};
pub(crate) use self::engine::Engine;
pub(crate) use self::interruption::Interruption;
pub(crate) use self::password::{Proof, verifier_of};
pub(crate) use self::rights::{ROOT, Rights};

/// Everything that a job or a query needs in order to look up names and to run.
pub(crate) struct Context {
    /// The warehouse and the workers, which the whole process shares.
    pub engine: Arc<Engine>,
    /// The current database, which completes a name that has none.
    pub database: DatabaseName,
    /// The settings, as `SET` has left them.
    pub settings: Settings,
    /// Tells the running statement when to stop.
    pub interruption: Interruption,
    /// Who sends the statements.
    pub rights: Rights,
    /// The store properties that earlier statements gave, oldest first.
    lent: RefCell<Vec<Properties>>,
    /// The external catalogs that are connected, by name.
    connected: RefCell<HashMap<String, Arc<Catalog>>>,
    /// The running statement's place, once it has one.
    place: RefCell<Option<Place>>,
    /// What the running statement has read from pipes. It may be planned more than once.
    piped: RefCell<HashMap<Pipe, Piped>>,
}

impl Context {
    /// Creates a context in the first database of the internal catalog.
    pub(crate) fn new(engine: Arc<Engine>, settings: Settings, interruption: Interruption) -> Self {
        Self {
            engine,
            database: DatabaseName::initial(INTERNAL),
            settings,
            interruption,
            rights: Rights::Root,
            lent: RefCell::default(),
            connected: RefCell::default(),
            place: RefCell::default(),
            piped: RefCell::default(),
        }
    }

    /// Waits until the statement may load or query, unless it may already. The wait ends if the
    /// statement is interrupted, or `may_wait` fails.
    pub(crate) fn take_place(&self, may_wait: impl Fn() -> Result<()>) -> Result<()> {
        if self.has_place() {
            return Ok(());
        }
        let place = self.engine.admission.enter(|| {
            self.interruption.check()?;
            may_wait()
        })?;
        self.place.replace(Some(place));
        Ok(())
    }

    /// Returns whether the running statement has a place.
    pub(crate) fn has_place(&self) -> bool {
        self.place.borrow().is_some()
    }

    /// Takes out the statement's place, if it has one. Dropping that lets another statement run.
    pub(crate) fn leave_place(&self) -> Option<Place> {
        self.place.take()
    }

    /// Has the path `-` stand for a file that a client has sent, until the statement ends.
    pub(crate) fn supply_input(&self, content: Piped) {
        self.piped.borrow_mut().insert(Pipe::StandardInput, content);
    }

    /// Returns the pipe that a path names, if it names one.
    pub(crate) fn pipe_at(&self, path: &str) -> Result<Option<Pipe>> {
        if path == "-" && self.piped.borrow().contains_key(&Pipe::StandardInput) {
            return Ok(Some(Pipe::StandardInput));
        }
        Pipe::at(path)
    }

    /// Returns the file that stands for what came through a pipe, which a statement reads once.
    pub(crate) fn drain(&self, pipe: Pipe) -> Result<FileVersion> {
        let mut piped = self.piped.borrow_mut();
        let content = match piped.entry(pipe) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let scratch = self.engine.cluster().resources().scratch.clone();
                let content = new.key().drain(&scratch, &|| self.interruption.check())?;
                new.insert(content)
            }
        };
        Ok(content.file.clone())
    }

    /// Frees what the statement that has ended read from pipes.
    pub(crate) fn forget_pipes(&self) {
        self.piped.take();
    }

    /// Returns the time zone in which times are read and shown.
    pub(crate) fn zone(&self) -> Zone {
        self.settings.timezone
    }

    /// Returns the present moment, as a statement in `zone` sees it.
    pub(crate) fn clock(zone: Zone) -> Clock {
        Clock {
            micros: chrono::Utc::now().timestamp_micros(),
            zone,
        }
    }

    /// Remembers a statement's store properties for later statements. The catalog keeps no
    /// secret, so a table has to borrow its keys from these.
    pub(crate) fn lend(&self, store: &Properties) {
        let mut lent = self.lent.borrow_mut();
        lent.retain(|known| known != store);
        lent.push(store.clone());
    }

    /// Returns the store properties that were given to [`Context::lend`], oldest first.
    pub(crate) fn lent(&self) -> Vec<Properties> {
        self.lent.borrow().clone()
    }

    /// Looks up a table. A name without a database is looked up in the current one.
    pub(crate) fn table(&self, name: &TableName) -> Result<StoredTable> {
        let name = name.in_database(&self.database);
        self.rights.require_sight(name.database())?;
        self.catalog(name.database())?.table(&name)
    }

    /// Looks a table of a database server up. Returns `None` in a catalog of any other kind.
    pub(crate) fn source_table(&self, name: &TableName) -> Result<Option<Box<dyn SourceTable>>> {
        let name = name.in_database(&self.database);
        self.rights.require_sight(name.database())?;
        self.catalog(name.database())?.source_table(&name)
    }

    /// Looks up the definition of a table of any kind.
    pub(crate) fn definition(&self, name: &TableName) -> Result<Table> {
        match self.source_table(name)? {
            Some(source) => Ok(source.definition().clone()),
            None => Ok(self.table(name)?.definition),
        }
    }

    /// Returns the database of a label, and the label itself.
    pub(crate) fn label(&self, written: &WrittenLabel) -> Result<(DatabaseName, String)> {
        let database = self.database.complete(written.database.as_ref());
        if let Some(whole) = &written.undivided
            && !self.has_database(&database)?
        {
            return Ok((self.database.clone(), whole.clone()));
        }
        Ok((database, written.name.clone()))
    }

    fn has_database(&self, database: &DatabaseName) -> Result<bool> {
        if let Some(name) = database.external()
            && !self
                .engine
                .warehouse
                .catalogs()?
                .iter()
                .any(|(known, _)| known == name)
        {
            return Ok(false);
        }
        Ok(self
            .catalog(database)?
            .databases()?
            .contains(&database.name))
    }

    /// Returns the catalog of a database, whose name must be complete. The connection to an
    /// external catalog is kept for later statements.
    pub(crate) fn catalog(&self, database: &DatabaseName) -> Result<Arc<Catalog>> {
        let Some(name) = database.external() else {
            return self.connect(database);
        };
        if let Some(catalog) = self.connected.borrow().get(name) {
            return Ok(catalog.clone());
        }
        let catalog = self.connect(database)?;
        self.connected
            .borrow_mut()
            .insert(name.to_owned(), catalog.clone());
        Ok(catalog)
    }

    /// Forgets the connection to an external catalog, so that its next use connects afresh.
    pub(crate) fn disconnect(&self, catalog: &str) {
        self.connected.borrow_mut().remove(catalog);
    }

    fn connect(&self, database: &DatabaseName) -> Result<Arc<Catalog>> {
        let lent = self.lent.borrow();
        let catalog = self.engine.warehouse.catalog(database.external(), &lent)?;
        Ok(Arc::new(catalog))
    }
}
