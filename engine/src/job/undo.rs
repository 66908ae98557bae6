//! UNDO LOAD, and what a rollback does to labels.
//!
//! The tables are the truth about whether a label's rows are there, since any engine can roll them back. A label's
//! record is brought into line with them whenever the label is used.

use tideload_base::{DatabaseName, Error, ErrorKind, Result, TableName, failpoint};
use tideload_catalog::{Change, LabelUse, LoadRecord, Publishing, Standing, StoredTable};
use tideload_planner::ast::Privilege;

use super::request::{Request, is_rejects_table};
use super::run::discard_sealed;
use crate::context::Context;

/// Looks up all the tables of a database that can be read.
fn tables_in(database: &DatabaseName, context: &Context) -> Result<Vec<StoredTable>> {
    let catalog = context.catalog(database)?;
    let mut tables = Vec::new();
    for table in catalog.tables(&database.name)? {
        let name = TableName {
            database: Some(database.clone()),
            table,
        };
        match catalog.table(&name) {
            Ok(table) => tables.push(table),
            Err(error) if error.is_retryable() => return Err(error),
            Err(error) => tracing::debug!(%error, "a table is passed over"),
        }
    }
    Ok(tables)
}

/// The tables that have been looked up for some loads of one database.
struct Tables<'a> {
    database: &'a DatabaseName,
    context: &'a Context,
    known: Vec<StoredTable>,
    has_searched: bool,
}

impl<'a> Tables<'a> {
    fn new(database: &'a DatabaseName, known: &[StoredTable], context: &'a Context) -> Self {
        Self {
            database,
            context,
            known: known.to_vec(),
            has_searched: false,
        }
    }

    fn has_all(&self, load: &LoadRecord) -> bool {
        load.details
            .tables
            .iter()
            .all(|id| self.known.iter().any(|table| table.id() == *id))
    }

    fn add(&mut self, table: StoredTable) {
        if !self.known.iter().any(|known| known.id() == table.id()) {
            self.known.push(table);
        }
    }

    fn search_database(&mut self) -> Result<()> {
        if !self.has_searched {
            self.has_searched = true;
            for table in tables_in(self.database, self.context)? {
                self.add(table);
            }
        }
        Ok(())
    }

    /// Looks up those of a load's tables that are still there, even if they have been renamed.
    fn look_up(&mut self, load: &LoadRecord) -> Result<()> {
        for name in load.table_names() {
            if !self.has_all(load)
                && let Ok(table) = self.context.table(&name)
            {
                self.add(table);
            }
        }
        if !self.has_all(load) {
            self.search_database()?;
        }
        Ok(())
    }

    /// Looks for a load's tables in the other databases of the catalog too. They may have been moved.
    fn look_everywhere(&mut self, load: &LoadRecord) -> Result<()> {
        self.look_up(load)?;
        if self.has_all(load) || !load.has_published() {
            return Ok(());
        }
        for name in self.context.catalog(self.database)?.databases()? {
            let database = DatabaseName {
                name,
                ..self.database.clone()
            };
            for table in tables_in(&database, self.context)? {
                if load.details.tables.contains(&table.id()) {
                    self.add(table);
                }
            }
        }
        Ok(())
    }

    /// Returns `None` if nothing shows that the load has changed any table.
    fn standing(&mut self, load: &LoadRecord) -> Result<Option<Standing>> {
        self.look_up(load)?;
        let mut of_all = None;
        for id in load.details.targets() {
            // A table that cannot be found may have been moved to another database, with its rows.
            let of_table = match self.known.iter().find(|table| table.id() == *id) {
                Some(table) => table.standing_of(load)?,
                None => Some(Standing::Whole),
            };
            of_all = match (of_all, of_table) {
                (Some(one), Some(other)) if one != other => Some(Standing::Partly),
                _ => of_all.or(of_table),
            };
        }
        Ok(of_all)
    }

    /// Frees the label of each of its loads whose rows are gone, and gives it back to one whose rows have returned.
    /// Returns a load that has lost only some of its rows, if there is one.
    fn reconcile(&mut self, loads: &[LoadRecord]) -> Result<Option<i64>> {
        let warehouse = &self.context.engine.warehouse;
        let mut is_held = loads.iter().any(|load| load.state.is_unfinished());
        let mut partly_gone = None;
        for load in loads.iter().filter(|load| load.has_published()) {
            match self.standing(load)? {
                Some(Standing::Gone) => {
                    discard_sealed(self.context, warehouse.take_back(load.id)?)?
                }
                Some(Standing::Partly) => {
                    is_held = true;
                    partly_gone = Some(load.id);
                }
                Some(Standing::Whole) | None => is_held = true,
            }
        }
        for load in loads.iter().rev().filter(|load| load.details.is_taken_back) {
            if !is_held && self.standing(load)? == Some(Standing::Whole) {
                warehouse.reinstate(load.id)?;
                is_held = true;
            }
        }
        Ok(partly_gone)
    }
}

/// Brings the records of a request's label into line with its tables. Fails if only some of its rows are gone, since
/// it could neither be loaded again nor be called loaded.
pub(super) fn reconcile_label(request: &Request, context: &Context) -> Result<()> {
    if !request.is_resumable() && !request.is_supplied() {
        return Ok(());
    }
    let database = request.database.to_string();
    let mut loads = context
        .engine
        .warehouse
        .loads(Some(&database), Some(&request.label))?;
    // A ledger follows a rollback by itself.
    if request.label_use() == LabelUse::NewFiles {
        loads.retain(|load| load.details.label_use == LabelUse::Once);
    }
    match Tables::new(&request.database, &request.tables, context).reconcile(&loads)? {
        None => Ok(()),
        Some(job) => Err(Error::statement(format_args!(
            "a rollback has taken out some of the rows that job {job} loaded under the label {0}, and left others. \
             Take those out with UNDO LOAD WHERE LABEL = '{0}', and load it again",
            request.label
        ))),
    }
}

/// Brings the records of the labels that have loaded a table into line with it, after a rollback.
pub(crate) fn reconcile_table(table: &StoredTable, context: &Context) -> Result<()> {
    let database = table.definition.name.database();
    let mut loads = context
        .engine
        .warehouse
        .loads(Some(&database.to_string()), None)?;
    loads.sort_by(|one, other| one.label.cmp(&other.label));
    let mut tables = Tables::new(database, std::slice::from_ref(table), context);
    let id = table.id();
    for of_label in loads.chunk_by(|one, other| one.label == other.label) {
        if of_label
            .iter()
            .any(|load| load.details.tables.contains(&id))
        {
            tables.reconcile(of_label)?;
        }
    }
    Ok(())
}

/// A later load whose rows all lost by their sequence has left no snapshot, so only its record tells of it.
fn check_nothing_lost_to(table: &StoredTable, own: &[LoadRecord], context: &Context) -> Result<()> {
    let has_sequence = table
        .definition
        .keyed()
        .is_some_and(|keyed| keyed.sequence.is_some());
    let Some(first) = own.iter().find(|load| has_sequence && load.has_published()) else {
        return Ok(());
    };
    for load in context
        .engine
        .warehouse
        .loads(Some(&first.database), None)?
    {
        let report = &load.details.report;
        let has_lost_all = report["files"] == 0 && report["rows"]["loaded"] != 0;
        let is_later = load.id > first.id && load.label != first.label && load.has_published();
        if is_later && has_lost_all && load.details.tables.contains(&table.id()) {
            return Err(Error::statement(format_args!(
                "{} cannot be undone in {}: later work has merged with its rows. Undo {} first, and load it again afterwards",
                first.label, table.definition.name, load.label
            )));
        }
    }
    Ok(())
}

/// What UNDO LOAD has done.
pub(crate) struct Undone {
    /// The names of the tables that it has changed.
    pub changed: Vec<String>,
    /// The names of the tables of bad rows that keep the label's, since they have been edited.
    pub passed_over: Vec<String>,
}

/// Makes one try at UNDO LOAD.
pub(crate) fn undo(database: &DatabaseName, label: &str, context: &Context) -> Result<Undone> {
    let warehouse = &context.engine.warehouse;
    warehouse.make_room()?;
    context
        .catalog(database)?
        .require_database(&database.name)?;
    let mut loads = warehouse.loads(Some(&database.to_string()), Some(label))?;
    loads.retain(|load| load.details.label_use != LabelUse::Trial);
    if let Some(running) = loads.iter().find(|load| load.state.is_unfinished()) {
        return Err(Error::statement(format_args!(
            "{label} is running as job {}: wait for it, or use CANCEL LOAD",
            running.id
        )));
    }
    let mut tables = Tables::new(database, &[], context);
    for load in &loads {
        tables.look_everywhere(load)?;
    }
    // A label that another warehouse loaded, or that has a ledger, is known to its tables alone.
    let is_known_to_records = loads
        .iter()
        .any(|load| load.has_published() && load.details.label_use == LabelUse::Once);
    if is_known_to_records {
        tables.known.retain(|table| {
            loads
                .iter()
                .any(|load| load.details.tables.contains(&table.id()))
        });
    } else {
        tables.search_database()?;
    }

    let mut planned = Vec::new();
    let mut passed_over = Vec::new();
    for table in &tables.known {
        context
            .rights
            .require(Privilege::Load, table.definition.name.database())?;
        match table.plan_undo(label, &loads) {
            Ok(Some(undoing)) => {
                table.plan()?;
                check_nothing_lost_to(table, &loads, context)?;
                let seen = table.seen(&undoing.replace)?;
                planned.push((table, undoing.replace, undoing.edit, seen));
            }
            Ok(None) => {}
            Err(error)
                if error.kind.general() == ErrorKind::Statement
                    && is_rejects_table(&table.definition) =>
            {
                passed_over.push(table.definition.name.to_string());
            }
            Err(error) => return Err(error),
        }
    }
    if planned.is_empty() && !loads.iter().any(LoadRecord::has_published) {
        return Err(Error::statement(format_args!(
            "there is nothing to undo: no table of {database} has rows of the label {label}. See SHOW LOAD"
        )));
    }
    let mut changes = Vec::new();
    for (table, replace, edit, seen) in &mut planned {
        changes.push(Change {
            table,
            files: Vec::new(),
            manifests: Vec::new(),
            replace,
            seen: Some(seen),
            edit: std::mem::take(edit),
        });
    }
    warehouse.publish(Publishing::Statement, &changes)?;
    failpoint("undo.after")?;
    for load in loads.iter().filter(|load| load.has_published()) {
        discard_sealed(context, warehouse.take_back(load.id)?)?;
    }
    let changed = changes
        .iter()
        .map(|change| change.table.definition.name.to_string());
    Ok(Undone {
        changed: changed.collect(),
        passed_over,
    })
}
