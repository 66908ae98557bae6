//! From a request to a plan: reads what the tables hold, lists the first source files, and checks the statement
//! against both.

mod files;
mod insert;
mod new_columns;
mod rewrite;
mod sources;
mod staging;
mod totals;

use std::sync::Arc;

use tideload_base::{Error, Result};
use tideload_catalog::{ExistingFiles, Replace, Seen, StoredTable};
use tideload_formats::BatchLimit;
use tideload_operators::Inputs;
use tideload_planner::bind::{ignored_by_writer, loosen_for_partial_update, partial_update};
use tideload_planner::expr::Clock;
use tideload_planner::{LoadPlan, Position, Rejects, Scan, Settings, TablePlan};

pub(crate) use self::files::bind_clause;
pub(super) use self::new_columns::add_new_columns;
pub(super) use self::rewrite::draft_retraction;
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
    /// What is known of each table's files, if the load replaces some of them or merges with them.
    pub seen: Vec<Option<Seen>>,
    /// For each table, the files that its rows are merged with, if they are.
    pub existing: Vec<Option<ExistingFiles>>,
    pub sources: Sources,
    pub rejects: Option<Rejects>,
}

/// A plan, with all that process 0 feeds into it.
pub(super) struct Prepared {
    pub plan: Arc<LoadPlan>,
    pub inputs: Inputs,
    pub existing: Vec<Option<ExistingFiles>>,
    pub totals: Totals,
    pub feed: Feed,
}

/// Returns the files that a table's new rows are merged with, if they are.
fn merged_with(table: &StoredTable, replace: &Replace) -> Result<Option<ExistingFiles>> {
    if table.definition.keyed().is_none() || !matches!(replace, Replace::Nothing) {
        return Ok(None);
    }
    table.existing_files().map(Some)
}

/// Checks that a table can be written, and returns what its commit must know of its files.
fn inspect_table(
    table: &StoredTable,
    replace: &Replace,
    plan: &TablePlan,
    notes: &mut Vec<String>,
) -> Result<Option<Seen>> {
    // A server refuses a place outside its roots here, before any process writes.
    table.stores().at(table.location())?;
    table.stores().at(&plan.data_location)?;
    notes.extend(ignored_by_writer(&plan.table)?);
    notes.extend(table.note_on_history());
    notes.extend(table.note_on_identifier());
    if matches!(replace, Replace::Nothing) && plan.table.keyed().is_none() {
        return Ok(None);
    }
    table.seen(replace).map(Some)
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
        let targets = request.targets().len();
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
        let mut existing = Vec::new();
        for (index, plan) in tables.iter().enumerate() {
            let table = &request.tables[index];
            let replace = &request.replace[index];
            seen.push(inspect_table(table, replace, plan, notes)?);
            existing.push(merged_with(table, replace)?);
        }
        let mut bound_to = Vec::new();
        for plan in &tables[..targets] {
            if settings.partial_columns {
                bound_to.push(loosen_for_partial_update(&plan.table)?);
            } else {
                bound_to.push(plan.table.clone());
            }
        }
        let first = &bound_to[0];
        let sources = match &request.rows {
            RowSource::Files { clauses, store } => {
                files::of_clauses(request, clauses, store, &bound_to, context, notes)?
            }
            RowSource::LikeTable { infile, store } => {
                files::like_table(request, infile, store, context, notes)?
            }
            RowSource::Insert(statement) => {
                insert::of_statement(request, statement, first, context, notes)?
            }
            RowSource::Supplied(supplied) => insert::of_supplied(supplied, first, clock)?,
            RowSource::Rewrite(_) => rewrite::of_replaced(
                &request.tables[0],
                &request.replace[0],
                &mut tables[0],
                clock,
            )?,
            RowSource::Delete(_) => return Err(Error::internal("a DELETE has no source")),
        };
        if settings.partial_columns {
            for (index, plan) in tables[..targets].iter_mut().enumerate() {
                let own = sources.plans.iter().filter(|source| source.table == index);
                let mappings: Vec<_> = own.map(|source| &source.mapping).collect();
                plan.partial = partial_update(&mut plan.table, &mappings)?;
            }
        }
        for source in &sources.plans {
            let limit = BatchLimit {
                memory: context.engine.cluster().resources().worker_memory,
                growth: source.mapping.growth,
            };
            limit.check_fits(1, "the values that are computed for one row")?;
        }
        Ok(Self {
            clock,
            settings: settings.clone(),
            tables,
            seen,
            existing,
            sources,
            rejects: request.rejects.map(|table| Rejects {
                table,
                label: request.label.clone(),
            }),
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
        let processes = context.engine.cluster().resources().processes;
        for (table, existing) in self.tables.iter_mut().zip(&self.existing) {
            if let Some(existing) = existing
                && processes > 1
            {
                table.existing = Some(existing.to_json()?);
            }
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
            rejects: self.rejects,
        };
        let plan = Arc::new(plan);
        let (inputs, totals) = totals::count(&plan, processes, listed, unlisted);
        Ok(Prepared {
            plan,
            inputs,
            existing: self.existing,
            totals,
            feed,
        })
    }
}
