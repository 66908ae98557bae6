//! A keyed load of several epochs writes its rows twice. They are staged as they come, so that epochs can be sealed.
//! A second plan then merges them against the snapshot that is current at that time.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField, Schema};
use tideload_base::{ColumnType, Error, ErrorKind, FileVersion, Result};
use tideload_catalog::{Replace, StoredTable};
use tideload_formats::convert::Zone;
use tideload_formats::{Field, Format, ReadSpec, Wanted};
use tideload_planner::{
    self as planner, Input, InputKind, LoadPlan, Mapping, SourcePlan, TablePlan, WrittenFile,
};

use super::sources::{Feed, Sources};
use super::{Draft, merged_with};
use crate::context::Context;

/// A keyed load above this size is worth writing twice, so that it can be resumed.
const STAGED_FROM_BYTES: u64 = 16 << 30;
/// The columns that follow the table's own in a staged file.
const STAGED_COLUMNS: [(&str, ColumnType); 2] = [
    ("#place", ColumnType::BigInt),
    ("#retraction", ColumnType::Boolean),
];

impl Draft {
    /// Whether it has keyed tables, and more than one split to cut epochs between. To tell, it lists all inputs.
    fn merges_several_splits(&mut self, context: &Context) -> Result<bool> {
        if !self.tables.iter().any(TablePlan::merges) {
            return Ok(false);
        }
        self.sources.finish_listing()?;
        Ok(self.scan(Default::default(), context)?.splits > Some(1))
    }

    fn asks_for_epochs(&self) -> bool {
        self.settings.epoch_bytes.is_some() || self.settings.epoch_seconds.is_some()
    }

    /// Whether a load that can be resumed should stage its rows.
    pub(in crate::job) fn needs_staging(&mut self, context: &Context) -> Result<bool> {
        if !self.merges_several_splits(context)? {
            return Ok(false);
        }
        let bytes: u64 = self.sources.listed.iter().map(Input::bytes).sum();
        Ok(self.asks_for_epochs()
            || self.settings.publishes_each_epoch
            || bytes > STAGED_FROM_BYTES)
    }

    /// Says so, if a load that does not stage cannot have the epochs that it asks for.
    pub(in crate::job) fn note_one_epoch(
        &mut self,
        context: &Context,
        notes: &mut Vec<String>,
    ) -> Result<()> {
        if self.asks_for_epochs() && self.merges_several_splits(context)? {
            notes.push("without a label, a load into a keyed table is one epoch".into());
        }
        Ok(())
    }

    /// Has the keyed tables write their rows as they come.
    pub(in crate::job) fn stage(&mut self) {
        for (table, existing) in self.tables.iter_mut().zip(&mut self.existing) {
            if table.merges() {
                *existing = None;
                stage_table(table);
            }
        }
    }
}

fn stage_table(plan: &mut TablePlan) {
    let own = plan.write.schema.fields().iter();
    let mut fields: Vec<ArrowField> = own
        .map(|field| field.as_ref().clone().with_nullable(true))
        .collect();
    if plan.table.named_partitions().is_some() {
        fields.push(ArrowField::new("#partition", DataType::Utf8, true));
    }
    for (name, kind) in STAGED_COLUMNS {
        fields.push(ArrowField::new(name, kind.arrow_type(), true));
    }
    plan.write.schema = Schema::new(fields).into();
    plan.data_location += "/.staged";
    plan.table.order.clear();
    plan.manifests = None;
}

/// The source that reads the staged files of a table back.
fn staged_source(table: usize, plan: &TablePlan, zone: Zone) -> SourcePlan {
    let mut spec = ReadSpec::new(Format::Parquet, zone);
    spec.fields = plan.fields.clone();
    let mut kinds: Vec<ColumnType> = plan
        .table
        .columns
        .iter()
        .map(|column| column.kind.clone())
        .collect();
    for (name, kind) in STAGED_COLUMNS {
        spec.fields.push(Field::named(name));
        kinds.push(kind);
    }
    for (field, kind) in kinds.into_iter().enumerate() {
        spec.wanted.push(Wanted {
            field,
            kind: Some(kind),
        });
    }
    let feeds = (0..plan.table.columns.len())
        .map(planner::Feed::Decoded)
        .collect();
    let mapping = Mapping {
        feeds,
        is_staged: true,
        ..Mapping::default()
    };
    SourcePlan {
        table,
        store: plan.store.clone(),
        specs: vec![Arc::new(spec)],
        mapping,
    }
}

/// Has the merge leave the same columns alone as the load that staged the rows.
fn keep_partial_update(merge: &mut TablePlan, staging: &TablePlan) -> Result<()> {
    if staging.partial.kept.is_empty() {
        return Ok(());
    }
    if layout_of(merge) != layout_of(staging) {
        return Err(Error::new(
            ErrorKind::Conflict,
            format_args!(
                "another writer changed the columns of {} meanwhile",
                merge.table.name
            ),
        ));
    }
    merge.partial = staging.partial.clone();
    for &column in &merge.partial.kept {
        merge.table.columns[column].is_nullable = true;
    }
    Ok(())
}

fn layout_of(plan: &TablePlan) -> Vec<Option<i32>> {
    plan.fields
        .iter()
        .map(|field| Some(field.in_table.as_ref()?.id))
        .collect()
}

/// The draft that merges the files which `load` has staged with what `tables` hold, unless it replaces that.
pub(in crate::job) fn draft_merge(
    load: &LoadPlan,
    tables: &[StoredTable],
    replace: &[Replace],
    staged: &[WrittenFile],
) -> Result<Draft> {
    let mut settings = load.settings.clone();
    settings.epoch_bytes = None;
    settings.max_bytes_per_broker_scanner = None;
    settings.split_bytes = None;
    let mut plans = load.tables.clone();
    let mut existing = vec![None; plans.len()];
    let mut sources = Sources::new("", Feed::Nothing);
    for (index, plan) in plans.iter_mut().enumerate() {
        if !plan.is_staging() {
            continue;
        }
        let staging = std::mem::replace(plan, tables[index].plan()?);
        keep_partial_update(plan, &staging)?;
        existing[index] = merged_with(&tables[index], &replace[index])?;
        for file in staged.iter().filter(|file| file.table == index) {
            let file = FileVersion {
                location: file.location.clone(),
                size: file.metrics.bytes,
                version: String::new(),
            };
            sources
                .listed
                .push(Input::plain(sources.plans.len(), InputKind::File(file)));
        }
        sources
            .plans
            .push(staged_source(index, plan, load.clock.zone));
    }
    Ok(Draft {
        clock: load.clock,
        settings,
        tables: plans,
        seen: Vec::new(),
        existing,
        sources,
        rejects: None,
    })
}
