//! From a request to a plan: reads what the tables hold, lists the first source files, and checks the statement
//! against both.

mod files;
mod insert;
mod rewrite;
mod sources;
mod staging;
mod totals;

use std::sync::Arc;

use tideload_base::{Error, Result};
use tideload_catalog::{Change, Replace, StoredTable, TableFile};
use tideload_operators::Inputs;
use tideload_planner::bind::ignored_by_writer;
use tideload_planner::expr::Clock;
use tideload_planner::{ExistingFile, LoadPlan, Position, Scan, Settings, TablePlan};

pub(super) use self::files::bind_clause;
pub(super) use self::sources::{Feed, Sources};
pub(super) use self::staging::draft_merge;
pub(super) use self::totals::{InputTotals, Totals};
use super::request::{Request, RowSource};
use crate::context::Context;

/// The parts of a plan that follow from the statement. What depends on the attempt is still to be said.
pub(super) struct Draft {
    pub clock: Clock,
    pub settings: Settings,
    pub tables: Vec<TablePlan>,
    /// The files that each table has, if the load replaces some of them or merges with them.
    pub seen: Vec<Option<Vec<TableFile>>>,
    pub sources: Sources,
}

/// A plan, with all that process 0 feeds into it.
pub(super) struct Prepared {
    pub plan: Arc<LoadPlan>,
    pub inputs: Inputs,
    pub totals: Totals,
    pub feed: Feed,
}

/// The files that the rows of a keyed load are merged with.
fn existing_files(files: &[TableFile]) -> Vec<ExistingFile> {
    let mut existing = Vec::new();
    for file in files {
        existing.push(ExistingFile {
            partition: file.is_current.then(|| file.partition.clone()),
            file: file.file.clone(),
            format: file.format.clone(),
            entry: file.entry.clone(),
        });
    }
    existing
}

/// Checks that a table can be written, and returns its files if the load needs to know them.
fn inspect_table(
    table: &StoredTable,
    replace: &Replace,
    plan: &mut TablePlan,
    notes: &mut Vec<String>,
) -> Result<Option<Vec<TableFile>>> {
    // A server refuses a place outside its roots here, before any process writes.
    table.stores().at(table.location())?;
    table.stores().at(&plan.data_location)?;
    notes.extend(ignored_by_writer(&plan.table)?);
    let is_append = matches!(replace, Replace::Nothing);
    if is_append && plan.table.keyed().is_none() {
        return Ok(None);
    }
    let files = table.files(&[])?;
    Change::check_replaceable(&plan.table, replace, &files)?;
    if is_append {
        plan.existing = existing_files(&files);
    }
    Ok(Some(files))
}

impl Draft {
    pub(super) fn new(
        request: &Request,
        context: &Context,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let settings = &request.settings;
        let clock = request.clock;
        let mut tables = request
            .tables
            .iter()
            .map(StoredTable::plan)
            .collect::<Result<Vec<_>>>()?;
        for table in &tables {
            table.check_exchange(settings)?;
        }
        context.engine.cluster().check_settings(settings)?;
        if settings.discards && !request.is_append() {
            return Err(Error::statement(
                "sink = discard does not go with an overwrite, which would empty the table",
            ));
        }
        // The tables are read before the sources are listed, since one source may be the table itself.
        let mut seen = Vec::new();
        for (index, plan) in tables.iter_mut().enumerate() {
            seen.push(inspect_table(
                &request.tables[index],
                &request.replace[index],
                plan,
                notes,
            )?);
        }
        let first = &tables[0].table;
        let sources = match &request.rows {
            RowSource::Files { clauses, store } => {
                files::of_clauses(clauses, store, &tables, clock, notes)?
            }
            RowSource::LikeTable { infile, store } => {
                files::like_table(infile, store, first, clock, notes)?
            }
            RowSource::Insert(statement) => {
                insert::of_statement(statement, first, clock, context, notes)?
            }
            RowSource::Supplied(supplied) => insert::of_supplied(supplied, first, clock)?,
            RowSource::Rewrite => rewrite::sources(
                &request.tables[0],
                &request.replace[0],
                &mut tables[0],
                clock,
            )?,
        };
        Ok(Self {
            clock,
            settings: settings.clone(),
            tables,
            seen,
            sources,
        })
    }

    /// How a cluster of this context would read the sources, from `start` on.
    pub(super) fn scan(&self, start: Position, context: &Context) -> Result<Scan> {
        let processes = context.engine.cluster().resources().processes;
        Scan::choose(
            &self.settings,
            self.sources.first_inputs(),
            processes,
            start,
        )
    }

    /// Makes the plan. `stems` has the start of the names of each table's files, if any are to be written.
    pub(super) fn complete(
        mut self,
        stems: &[String],
        start: Position,
        context: &Context,
    ) -> Result<Prepared> {
        let scan = self.scan(start, context)?;
        for (table, stem) in self.tables.iter_mut().zip(stems) {
            table.stem = stem.clone();
        }
        let Sources {
            plans,
            listed,
            unlisted,
            feed,
            ..
        } = self.sources;
        let plan = LoadPlan {
            clock: self.clock,
            settings: self.settings,
            tables: self.tables,
            sources: plans,
            scan,
        };
        let plan = Arc::new(plan);
        let processes = context.engine.cluster().resources().processes;
        let (inputs, totals) = totals::count(&plan, processes, listed, unlisted);
        Ok(Prepared {
            plan,
            inputs,
            totals,
            feed,
        })
    }
}
