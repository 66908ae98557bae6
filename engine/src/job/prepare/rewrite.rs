//! The source of OPTIMIZE and of DELETE: the files of the table that they replace.

use std::collections::HashMap;

use arrow::datatypes::{Field as ArrowField, Schema};
use tideload_base::{ColumnType, Error, Result};
use tideload_catalog::{Replace, StoredTable, TableFile};
use tideload_planner::bind::{Chosen, bind_select};
use tideload_planner::expr::{Clock, Expression};
use tideload_planner::{Column, OnDemand, Settings, SimpleSelect, TablePlan};

use super::Draft;
use super::sources::{Feed, Sources};
use crate::job::request::rewrite_settings;
use crate::query::{FileSet, Search};

/// Changes a plan so that it changes no value and drops no row.
fn keep_every_value(stored: &StoredTable, plan: &mut TablePlan) {
    // Another engine need not have kept to a length or a precision that only Tideload knows of.
    for (column, field) in plan.table.columns.iter_mut().zip(&plan.fields) {
        if let Some(field) = &field.in_table
            && field.kind.arrow_type() == column.kind.arrow_type()
        {
            column.kind = field.kind.clone();
        }
    }

    // Each row keeps its lineage.
    let mut written = plan.write.schema.fields().to_vec();
    for field in stored.lineage_fields() {
        let Some(reserved) = &field.in_table else {
            continue;
        };
        let id = HashMap::from([("PARQUET:field_id".to_owned(), reserved.id.to_string())]);
        written.push(
            ArrowField::new(&field.name, reserved.kind.arrow_type(), true)
                .with_metadata(id)
                .into(),
        );
        plan.table
            .columns
            .push(Column::new(field.name.clone(), reserved.kind.clone()));
        plan.fields.push(field);
    }
    plan.write.schema = Schema::new(written).into();

    // Another engine may have left several rows with one identifier.
    plan.table.doris.take_if(|doris| doris.is_implied);

    // A row stays even if the clock has moved past its dynamic partition.
    if let Some(doris) = &mut plan.table.doris
        && let Some(partitions) = &mut doris.partitions
        && let Some(OnDemand::Dynamic(dynamic)) = &mut partitions.on_demand
    {
        dynamic.start = i32::MIN.into();
        dynamic.end = i32::MAX.into();
    }
}

pub(super) fn of_replaced(
    stored: &StoredTable,
    replace: &Replace,
    plan: &mut TablePlan,
    clock: Clock,
) -> Result<Sources> {
    let Replace::Files {
        locations, within, ..
    } = replace
    else {
        return Err(Error::internal("a rewrite has no files"));
    };
    let mut files = stored.files_in(within)?;
    files.retain(|file| locations.contains(&file.file.location));
    sources(stored, files, None, plan, clock)
}

/// The draft that writes those rows of some files again that a search does not find.
pub(in crate::job) fn draft_retraction(
    stored: &StoredTable,
    files: Vec<TableFile>,
    search: &Search,
    of_load: &Settings,
) -> Result<Draft> {
    let mut plan = stored.plan()?;
    let filter = search.condition.fails()?;
    let sources = sources(stored, files, Some(&filter), &mut plan, search.clock)?;
    let mut settings = rewrite_settings(stored, of_load);
    settings.strict_expressions = true;
    Ok(Draft {
        clock: search.clock,
        settings,
        tables: vec![plan],
        seen: Vec::new(),
        existing: vec![None],
        sources,
        rejects: None,
    })
}

fn sources(
    stored: &StoredTable,
    files: Vec<TableFile>,
    filter: Option<&Expression>,
    plan: &mut TablePlan,
    clock: Clock,
) -> Result<Sources> {
    keep_every_value(stored, plan);
    let table = &plan.table;
    let set = FileSet::of_table(stored.clone(), None, clock.zone)?;
    let names: Vec<String> = table
        .columns
        .iter()
        .map(|column| column.name.clone())
        .collect();
    let items = names
        .iter()
        .map(|name| Some(Expression::column(name)))
        .collect();
    let select = SimpleSelect {
        items,
        filter: None,
    };
    let fields = if table.hive.is_some() {
        &set.fields
    } else {
        &plan.fields
    };
    let undeclared: &[ColumnType] = &[];
    let relation = (&fields[..], undeclared, &set.path_keys[..]);
    let mut bound = bind_select(
        &select,
        relation,
        table,
        (Some(&names), &Chosen::default()),
        clock,
    )?;
    if let Some(filter) = filter {
        bound.set_preceding_filter(filter, &set.kinds)?;
    }

    let files = files.into_iter().map(|file| set.scan_file(file)).collect();
    let mut sources = Sources::new("", Feed::Nothing);
    let source = sources.add(0, set.stores.properties(), &set.specs, &bound)?;
    sources.add_files(source, files);
    Ok(sources)
}
