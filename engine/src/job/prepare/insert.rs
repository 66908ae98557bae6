//! The source of an INSERT. A scan with a filter and a projection runs in the dataflow, on all processes. Any other
//! query runs in process 0, and its output enters the dataflow as batches, as a program's own batches do.

use std::sync::Arc;

use tideload_base::{ColumnType, Properties, Result};
use tideload_formats::{Field, Format, ReadSpec};
use tideload_planner::ast::{Insert, InsertRows};
use tideload_planner::bind::{
    Bound, Targets, bind_positional, bind_select, check_mapping, choose_partitions, field_filters,
    insert_targets, values_batch,
};
use tideload_planner::expr::Clock;
use tideload_planner::{Input, InputKind, Relation, SimpleSelect, Table};

use super::sources::{Feed, Sources};
use crate::context::Context;
use crate::job::request::{Request, Supplied};
use crate::query::{self, FileSet, Resolved};

pub(super) fn of_statement(
    request: &Request,
    insert: &Insert,
    table: &Table,
    context: &Context,
    notes: &mut Vec<String>,
) -> Result<Sources> {
    let clock = request.clock;
    let losses = request.settings.losses();
    let chosen = choose_partitions(table, &insert.partitions)?;
    let listed = (insert.columns.as_deref(), &chosen);
    let targets;
    let sources = match &insert.rows {
        InsertRows::Values(rows) => {
            targets = insert_targets(table, listed, rows[0].len())?;
            Sources::new(
                "PhysicalUnion",
                Feed::Values(values_batch(rows, table, &targets, clock, losses)?),
            )
        }
        InsertRows::Query(query) => {
            let mut relations = Vec::new();
            for relation in &query.relations {
                relations.push(resolve(relation, request, context, notes)?);
            }
            if let Some(select) = query.as_simple() {
                let columns = relations[0].columns();
                let scan = SimpleScan {
                    select,
                    columns,
                    table,
                    listed,
                    clock,
                };
                if let Some(sources) = scan.sources(&relations[0])? {
                    return Ok(sources);
                }
            }
            let planned = query::plan(query, relations, clock, losses, &context.engine)?;
            targets = insert_targets(table, listed, planned.schema.fields().len())?;
            Sources::new("", Feed::Query(planned))
        }
    };
    let bound = bind_positional(table, &targets, &chosen, clock)?;
    with_generated(sources, InputKind::Batches, &bound, clock)
}

/// Looks a relation up. Under `new_files_only`, the one that reads files has only those that are new.
fn resolve(
    relation: &Relation,
    request: &Request,
    context: &Context,
    notes: &mut Vec<String>,
) -> Result<Resolved> {
    if let Some(lists) = &request.chosen_files
        && let Relation::Function { name, arguments } = relation
        && relation.reads_files()
    {
        let files = Box::new(lists[0].files()?);
        let set = query::file_set(name, arguments.clone(), Some(files), context, notes)?;
        return Ok(Resolved::Files(Box::new(set)));
    }
    Resolved::new(relation, context, notes)
}

pub(super) fn of_supplied(
    supplied: &Arc<Supplied>,
    table: &Table,
    clock: Clock,
) -> Result<Sources> {
    let chosen = choose_partitions(table, &Vec::new())?;
    let targets = insert_targets(
        table,
        (Some(&supplied.columns), &chosen),
        supplied.columns.len(),
    )?;
    let bound = bind_positional(table, &targets, &chosen, clock)?;
    with_generated(
        Sources::new("", Feed::Supplied(supplied.clone())),
        InputKind::Batches,
        &bound,
        clock,
    )
}

/// Adds a source whose one input is no file. Such rows need only the fields of a spec.
fn with_generated(
    mut sources: Sources,
    kind: InputKind,
    bound: &Bound,
    clock: Clock,
) -> Result<Sources> {
    let spec = ReadSpec::new(Format::Parquet, clock.zone);
    let source = sources.add(0, &Properties::default(), &[spec], bound)?;
    sources.listed.push(Input::plain(source, kind));
    Ok(sources)
}

/// A select from one relation that the dataflow may be able to run by itself.
struct SimpleScan<'a> {
    select: SimpleSelect,
    /// The columns of the relation.
    columns: Vec<(String, ColumnType)>,
    table: &'a Table,
    listed: Targets<'a>,
    clock: Clock,
}

impl SimpleScan<'_> {
    /// `None` if the dataflow cannot run it: it aggregates, say. If the select is wrong, DataFusion will say how.
    fn sources(&self, relation: &Resolved) -> Result<Option<Sources>> {
        match relation {
            &Resolved::Numbers { count, constant } => {
                let Some(bound) = self.bind(&[Field::named("number")], &[ColumnType::BigInt], &[])
                else {
                    return Ok(None);
                };
                let sources = Sources::new("PhysicalTVFRelation", Feed::Nothing);
                with_generated(
                    sources,
                    InputKind::Numbers { count, constant },
                    &bound,
                    self.clock,
                )
                .map(Some)
            }
            Resolved::Files(set) if set.sample.is_none() => self.of_files(set),
            _ => Ok(None),
        }
    }

    fn of_files(&self, set: &FileSet) -> Result<Option<Sources>> {
        let declared: &[ColumnType] = if set.is_declared { &set.kinds } else { &[] };
        let Some(bound) = self.bind(&set.fields, declared, &set.path_keys) else {
            return Ok(None);
        };
        // Only the rows of a table function have a file and a line that a user would know.
        if set.table().is_some()
            && (bound.mapping.reads_file_name || bound.mapping.reads_line_number)
        {
            return Ok(None);
        }
        let place_of = |name: &str| {
            let column = self
                .columns
                .iter()
                .position(|(own, _)| own.to_lowercase() == name.to_lowercase())?;
            Some((column, None))
        };
        let filters = match &self.select.filter {
            Some(filter) => field_filters(filter, place_of)?,
            None => Vec::new(),
        };
        let chosen = set.files(&filters, self.clock.zone)?;
        let relation = if set.table().is_some() {
            "PhysicalFileScan"
        } else {
            "PhysicalTVFRelation"
        };
        let mut sources = Sources::new(relation, Feed::Nothing);
        let source = sources.add(0, set.stores.properties(), &set.specs, &bound)?;
        sources.add_files(source, chosen.files);
        sources.skipped_rows = chosen.skipped_rows;
        Ok(Some(sources))
    }

    fn bind(
        &self,
        fields: &[Field],
        kinds: &[ColumnType],
        path_keys: &[(String, ColumnType)],
    ) -> Option<Bound> {
        let kind_of = |field: &Field| {
            let column = self.columns.iter().find(|(name, _)| *name == field.name);
            column.map_or(ColumnType::String, |(_, kind)| kind.clone())
        };
        let bound = bind_select(
            &self.select,
            (fields, kinds, path_keys),
            self.table,
            self.listed,
            self.clock,
        )
        .ok()?;
        check_mapping(&bound, self.table, self.clock, kind_of).ok()?;
        Some(bound)
    }
}
