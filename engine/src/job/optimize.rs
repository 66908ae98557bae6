//! Plans OPTIMIZE TABLE: a load from some of a table's files that replaces them.

use std::collections::{BTreeMap, HashMap, HashSet};

use arrow::datatypes::{Field as ArrowField, Schema};
use tideload_base::{ColumnType, Result, TableName};
use tideload_catalog::{Replace, StoredTable, TableFile};
use tideload_planner::bind::{Chosen, bind_select};
use tideload_planner::expr::Expression;
use tideload_planner::{Column, OnDemand, Settings, SimpleSelect, TablePlan};

use super::request::{Prepared, Request, Rows};
use crate::context::Context;
use crate::query::FileSet;

/// Those with deletes or of an older layout, and small ones that have something to join.
pub(super) fn worth_rewriting(table: &StoredTable) -> Result<HashSet<String>> {
    let (files, small, definition) = (
        table.files(&[])?,
        table.plan()?.target_file_bytes / 4 * 3,
        &table.definition,
    );
    let mut partitions = BTreeMap::<_, Vec<&TableFile>>::new();
    files
        .iter()
        .for_each(|file| partitions.entry(&file.partition).or_default().push(file));
    let has_older = files.iter().any(|file| !file.is_current);
    let choose = |mut files: Vec<_>| {
        let is_due = |file: &&TableFile| !file.entry.deletes.is_empty() || !file.is_current;
        files.retain(|file| is_due(file) || file.file.size < small);
        // A Hive partition has a file for each bucket at the least.
        let least = definition
            .bucketing()
            .map_or(1, |bucketing| bucketing.buckets as usize);
        if has_older || files.len() > least || files.iter().any(is_due) {
            files
        } else {
            Vec::new()
        }
    };
    Ok(partitions
        .into_values()
        .flat_map(choose)
        .map(|file| file.file.location.clone())
        .collect())
}

impl Request {
    /// `None` if there is nothing to do.
    pub(crate) fn of_optimize(name: &TableName, context: &Context) -> Result<Option<Self>> {
        context.engine.warehouse.check_at_home()?;
        let table = context.table(name)?;
        let files = worth_rewriting(&table)?;
        // Whatever the session allows a load, no row may be lost here, and each partition is written once.
        let mut settings = Settings::default();
        (settings.timeout, settings.wire) = (context.settings.timeout, context.settings.wire);
        settings.min_bytes_per_broker_scanner = context.settings.min_bytes_per_broker_scanner;
        Ok((!files.is_empty()).then(|| Self {
            database: table.definition.name.database().clone(),
            label: format!("optimize_{}", uuid::Uuid::new_v4().simple()),
            comment: None,
            clock: Context::clock(settings.timezone),
            settings,
            tables: vec![table],
            replace: vec![Replace::Files(files)],
            rows: Rows::Rewrite,
        }))
    }
}

/// A rewrite changes no value. So it applies no length or precision that only Tideload knows of and another engine
/// need not have kept to, and it carries along the lineage of each row.
fn keep_every_value(stored: &StoredTable, plan: &mut TablePlan) {
    for (column, field) in plan.table.columns.iter_mut().zip(&plan.fields) {
        if let Some(field) = field
            .in_table
            .as_ref()
            .filter(|field| field.kind.arrow_type() == column.kind.arrow_type())
        {
            column.kind = field.kind.clone();
        }
    }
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
}

pub(super) fn prepare(
    stored: &StoredTable,
    chosen: &HashSet<String>,
    prepared: &mut Prepared,
) -> Result<()> {
    let clock = prepared.plan.clock;
    keep_every_value(stored, &mut prepared.plan.tables[0]);
    let TablePlan { table, fields, .. } = &mut prepared.plan.tables[0];
    // The clock never drops data.
    if let Some(OnDemand::Dynamic(dynamic)) = table
        .doris
        .as_mut()
        .and_then(|doris| doris.partitions.as_mut()?.on_demand.as_mut())
    {
        (dynamic.start, dynamic.end) = (i32::MIN.into(), i32::MAX.into());
    }
    let set = FileSet::of_table(stored.clone(), None, clock.zone)?;
    let names: Vec<String> = table
        .columns
        .iter()
        .map(|column| column.name.clone())
        .collect();
    let select = SimpleSelect {
        items: names
            .iter()
            .map(|name| Some(Expression::column(name)))
            .collect(),
        filter: None,
    };
    let fields = if table.hive.is_some() {
        &set.fields
    } else {
        fields
    };
    let source = (&fields[..], &[] as &[ColumnType], &set.path_keys[..]);
    let bound = bind_select(
        &select,
        source,
        table,
        (Some(&names), &Chosen::default()),
        clock,
    )?;
    let mut files = set.files(&[], clock.zone)?.files;
    files.retain(|file| chosen.contains(&file.file.location));
    prepared.add_source(0, set.stores.properties(), &set.specs, bound)?;
    prepared.add_files(files);
    Ok(())
}
