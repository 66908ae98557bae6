//! Plans INSERT. A scan with a filter and a projection runs in the dataflow, on all processes. Any other query runs
//! in process 0, and its output enters the dataflow as batches.

use tideload_base::{ColumnType, Properties, Result};
use tideload_catalog::Replace;
use tideload_formats::{Field, Format, ReadSpec};
use tideload_planner::ast::{Insert, InsertRows};
use tideload_planner::bind::{
    Bound, Chosen, Targets, bind_positional, bind_select, check_mapping, choose_partitions,
    field_filters, insert_targets, values_batch,
};
use tideload_planner::{Input, InputKind, Relation, SimpleSelect, Table, WriteMode};

use super::request::{Prepared, Request, Rows, replacement};
use crate::context::Context;
use crate::query::{self, Resolved};

/// A PARTITION clause that leaves nothing to the rows is replaced even if it gets none.
pub(super) fn overwritten(
    is_overwrite: bool,
    table: &Table,
    chosen: Chosen,
    context: &Context,
) -> Replace {
    let mode = if chosen.is_complete(table) {
        WriteMode::Overwrite
    } else {
        context.settings.overwrite_scope
    };
    replacement(
        if is_overwrite {
            mode
        } else {
            WriteMode::Append
        },
        table,
        chosen,
    )
}

impl Request {
    pub(crate) fn of_insert(insert: &Insert, context: &Context) -> Result<Self> {
        let mut insert = insert.clone();
        if let InsertRows::Query(query) = &mut insert.rows {
            for relation in &mut query.relations {
                match relation {
                    Relation::Table { name, .. } => *name = name.in_database(&context.database),
                    // The target may need the same keys.
                    Relation::Function { arguments, .. } => {
                        context.lend(&tideload_stores::take_store_properties(
                            &mut arguments.clone(),
                            &mut Vec::new(),
                        )?);
                    }
                    Relation::Listing(_) => {}
                }
            }
        }
        let table = context.table(&insert.table)?;
        let chosen = choose_partitions(&table.definition, &insert.partitions)?;
        let replace = if insert.is_overwrite && insert.detects_partitions {
            replacement(WriteMode::OverwritePartitions, &table.definition, chosen)
        } else {
            overwritten(insert.is_overwrite, &table.definition, chosen, context)
        };
        Ok(Self {
            database: table.definition.name.database().clone(),
            replace: vec![replace],
            label: insert
                .label
                .clone()
                .unwrap_or_else(|| format!("insert_{}", uuid::Uuid::new_v4().simple())),
            comment: None,
            settings: context.settings.clone(),
            clock: Context::clock(context.zone()),
            tables: vec![table],
            rows: Rows::Insert(insert),
        })
    }
}

pub(super) fn prepare(
    insert: &Insert,
    context: &Context,
    prepared: &mut Prepared,
    notes: &mut Vec<String>,
) -> Result<()> {
    let (table, clock) = (prepared.plan.tables[0].table.clone(), prepared.plan.clock);
    let chosen = choose_partitions(&table, &insert.partitions)?;
    let listed = (insert.columns.as_deref(), &chosen);
    let targets = match &insert.rows {
        InsertRows::Values(rows) => {
            let targets = insert_targets(&table, listed, rows[0].len())?;
            (prepared.values, prepared.relation) = (
                Some(values_batch(rows, &table, &targets, clock)?),
                "PhysicalUnion",
            );
            targets
        }
        InsertRows::Query(query) => {
            let relations = query
                .relations
                .iter()
                .map(|relation| Resolved::new(relation, context, notes))
                .collect::<Result<Vec<_>>>()?;
            if let Some(select) = query.as_simple()
                && prepare_scan(&select, &relations[0], listed, prepared)?
            {
                return Ok(());
            }
            let planned = query::plan(
                query,
                relations,
                clock,
                context.engine.cluster().resources(),
            )?;
            insert_targets(
                &table,
                listed,
                prepared.query.insert(planned).schema.fields().len(),
            )?
        }
    };
    add_generated(
        InputKind::Batches,
        bind_positional(&table, &targets, &chosen, clock)?,
        prepared,
    )
}

pub(super) fn add_generated(kind: InputKind, bound: Bound, prepared: &mut Prepared) -> Result<()> {
    // Rows that come from no file need only the fields of a spec.
    prepared.add_source(
        0,
        &Properties::default(),
        &[ReadSpec::new(Format::Parquet, prepared.plan.clock.zone)],
        bound,
    )?;
    prepared.plan.inputs.push(Input {
        source: 0,
        spec: 0,
        path_values: Vec::new(),
        kind,
        entry: Default::default(),
    });
    Ok(())
}

/// Returns false if the dataflow cannot run the select by itself: it aggregates, say. If the select is wrong,
/// DataFusion will say how.
fn prepare_scan(
    select: &SimpleSelect,
    relation: &Resolved,
    listed: Targets,
    prepared: &mut Prepared,
) -> Result<bool> {
    let (table, clock, columns) = (
        &prepared.plan.tables[0].table,
        prepared.plan.clock,
        relation.columns(),
    );
    let bind = |fields: &[Field], kinds: &[ColumnType], path_keys: &[(String, ColumnType)]| {
        let kind_of = |field: &Field| {
            columns
                .iter()
                .find(|(name, _)| *name == field.name)
                .map_or(ColumnType::String, |(_, kind)| kind.clone())
        };
        let bound = bind_select(select, (fields, kinds, path_keys), table, listed, clock).ok()?;
        check_mapping(&bound, table, clock, kind_of)
            .ok()
            .map(|()| bound)
    };
    match relation {
        &Resolved::Numbers { count, constant } => {
            let Some(bound) = bind(&[Field::named("number")], &[ColumnType::BigInt], &[]) else {
                return Ok(false);
            };
            add_generated(InputKind::Numbers { count, constant }, bound, prepared)?;
            prepared.relation = "PhysicalTVFRelation";
        }
        Resolved::Files(set) => {
            let Some(bound) = bind(
                &set.fields,
                if set.is_declared { &set.kinds } else { &[] },
                &set.path_keys,
            ) else {
                return Ok(false);
            };
            let place = |name: &str| {
                columns
                    .iter()
                    .position(|(own, _)| own.to_lowercase() == name.to_lowercase())
                    .map(|column| (column, None))
            };
            let filters = select
                .filter
                .as_ref()
                .map(|filter| field_filters(filter, place))
                .transpose()?;
            let selected = set.files(&filters.unwrap_or_default(), clock.zone)?;
            if set.sample.is_some() {
                return Ok(false);
            }
            prepared.add_source(0, set.stores.properties(), &set.specs, bound)?;
            prepared.add_files(selected.files);
            prepared.unselected = selected.skipped_rows;
            prepared.relation = if set.table().is_some() {
                "PhysicalFileScan"
            } else {
                "PhysicalTVFRelation"
            };
        }
        Resolved::Memory(_) => return Ok(false),
    }
    Ok(true)
}
