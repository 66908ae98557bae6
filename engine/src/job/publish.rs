//! Publishes the epochs of a load.
//!
//! A keyed load of several epochs stages its rows as they come. They are merged here, by a second plan, against the
//! snapshot that is current then; and again if another writer changes that first.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField, Schema};
use tideload_base::{ColumnType, Error, FileVersion, Result};
use tideload_catalog::{Change, Earlier, Edit, Publishing, Replace};
use tideload_formats::{Field, Format, ReadSpec, Wanted};
use tideload_operators::Tally;
use tideload_planner::{
    Feed, Input, InputKind, LoadPlan, Mapping, SourcePlan, TablePlan, WrittenFile,
};

use super::outcome::describe_reject;
use super::request::{Request, existing_files};
use super::run::{RERUNS, Run, pause_before};
use super::watch::Phase;

/// A keyed load above this size is worth writing twice, so that it can be resumed.
const STAGED_FROM_BYTES: u64 = 16 << 30;
/// What follows the table's columns in a staged file.
const STAGED_COLUMNS: [(&str, ColumnType); 2] = [
    ("#place", ColumnType::BigInt),
    ("#retraction", ColumnType::Boolean),
];

impl Request {
    pub(super) fn needs_staging(&self, plan: &LoadPlan) -> bool {
        let settings = &self.settings;
        let wants_epochs = settings.publishes_each_epoch
            || settings.epoch_bytes.is_some()
            || settings.epoch_seconds.is_some();
        plan.is_one_epoch()
            && plan.splits.len() > 1
            && self.is_resumable()
            && (wants_epochs || plan.input_bytes() > STAGED_FROM_BYTES)
    }

    /// Makes a plan with keyed tables stage their rows, or be one epoch.
    pub(super) fn settle_epochs(
        &self,
        plan: &mut LoadPlan,
        is_staged: bool,
        notes: &mut Vec<String>,
    ) {
        if is_staged {
            plan.tables
                .iter_mut()
                .filter(|table| table.merges())
                .for_each(stage);
        } else if plan.is_one_epoch()
            && (plan.settings.epoch_bytes.take().is_some() || plan.settings.epoch_seconds.is_some())
            && plan.splits.len() > 1
        {
            notes.push("without a label, a load into a keyed table is one epoch".into());
        }
    }
}

fn stage(plan: &mut TablePlan) {
    let own = plan
        .write
        .schema
        .fields()
        .iter()
        .map(|field| field.as_ref().clone().with_nullable(true));
    let name = plan
        .table
        .named_partitions()
        .map(|_| ArrowField::new("#partition", DataType::Utf8, true));
    let extra = STAGED_COLUMNS.map(|(name, kind)| ArrowField::new(name, kind.arrow_type(), true));
    plan.write.schema = Schema::new(own.chain(name).chain(extra).collect::<Vec<_>>()).into();
    plan.data_location += "/.staged";
    (plan.table.order, plan.existing) = Default::default();
}

/// The source that reads staged files back.
fn staged_source(index: usize, plan: &TablePlan, load: &LoadPlan) -> SourcePlan {
    let mut spec = ReadSpec::new(Format::Parquet, load.clock.zone);
    spec.fields = plan
        .fields
        .iter()
        .cloned()
        .chain(STAGED_COLUMNS.map(|(name, _)| Field::named(name)))
        .collect();
    let kinds = plan
        .table
        .columns
        .iter()
        .map(|column| column.kind.clone())
        .chain(STAGED_COLUMNS.map(|(_, kind)| kind));
    spec.wanted = kinds
        .enumerate()
        .map(|(field, kind)| Wanted {
            field,
            kind: Some(kind),
        })
        .collect();
    let mapping = Mapping {
        feeds: (0..plan.table.columns.len()).map(Feed::Decoded).collect(),
        is_staged: true,
        ..Mapping::default()
    };
    SourcePlan {
        table: index,
        store: plan.store.clone(),
        specs: vec![Arc::new(spec)],
        mapping,
    }
}

impl Run<'_> {
    /// All that is not published yet. Returns the snapshot of another run that has the label, if a table has one.
    pub(super) fn publish(&mut self, is_last: bool) -> Result<Option<Earlier>> {
        let load = self
            .work
            .plan
            .clone()
            .ok_or_else(|| Error::internal("a load is published before it has run"))?;
        let pending = self
            .work
            .epochs
            .iter()
            .filter(|epoch| !epoch.is_published)
            .flat_map(|epoch| &epoch.files);
        let staged: Vec<WrittenFile> = pending
            .filter(|file| load.tables[file.table].is_staging())
            .cloned()
            .collect();
        let (commits, mut rerun) = (self.lease.commits, 0);
        let outcome = loop {
            if !staged.is_empty() {
                self.merge(&load, &staged)?;
            }
            match self.commit(&load, is_last) {
                Err(error) if !staged.is_empty() && self.may_rerun(&error) && rerun < RERUNS => {
                    self.listener.note(&format!("{error}: merging again"))
                }
                outcome => break outcome,
            }
            let merged = std::mem::take(&mut self.work.merged);
            self.delete(&merged)?;
            pause_before(rerun);
            rerun += 1;
        };
        if self.lease.commits > commits {
            for epoch in self
                .work
                .epochs
                .iter_mut()
                .filter(|epoch| !epoch.is_published)
            {
                self.work.published.extend(
                    std::mem::take(&mut epoch.files)
                        .into_iter()
                        .filter(|file| !load.tables[file.table].is_staging()),
                );
                epoch.is_published = true;
            }
            self.work.published.append(&mut self.work.merged);
            self.delete(&staged).unwrap_or_else(|error| {
                self.listener
                    .warn(&format!("staged files are left for VACUUM: {error}"))
            });
        }
        outcome
    }

    fn commit(&mut self, load: &LoadPlan, is_last: bool) -> Result<Option<Earlier>> {
        self.context.interruption.check()?;
        if is_last {
            self.record(None);
        }
        let mut changes = Vec::new();
        for (index, (table, replace)) in self
            .request
            .tables
            .iter()
            .zip(&self.request.replace)
            .enumerate()
        {
            let files: Vec<_> = self
                .work
                .pending(load)
                .filter(|file| file.table == index)
                .collect();
            if files.is_empty()
                && !self.request.is_insert()
                && matches!(replace, Replace::Chosen(chosen) if chosen.is_empty())
            {
                let name = &table.definition.name;
                return Err(Error::statement(format_args!(
                    "there is no row to overwrite {name} with. To empty it, use TRUNCATE TABLE"
                )));
            }
            changes.push(Change {
                table,
                files,
                manifests: Vec::new(),
                replace,
                seen: self.work.seen[index].as_deref(),
                edit: Edit::Nothing,
            });
        }
        let publishing = if is_last {
            Publishing::Load(&mut self.lease)
        } else {
            Publishing::Epochs(&mut self.lease)
        };
        self.context.engine.warehouse.publish(publishing, &changes)
    }

    fn merge(&mut self, load: &LoadPlan, staged: &[WrittenFile]) -> Result<()> {
        let mut plan = LoadPlan {
            sources: Vec::new(),
            inputs: Vec::new(),
            start: Default::default(),
            ..load.clone()
        };
        (
            plan.settings.epoch_bytes,
            plan.settings.max_bytes_per_broker_scanner,
            plan.settings.split_bytes,
        ) = (None, None, None);
        for index in (0..load.tables.len()).filter(|index| load.tables[*index].is_staging()) {
            let is_append = matches!(self.request.replace[index], Replace::Nothing);
            if is_append {
                self.refresh(index)?;
                self.work.seen[index] = Some(self.request.tables[index].files(&[])?);
            }
            plan.tables[index] = self.request.tables[index].plan()?;
            plan.tables[index].existing =
                existing_files(self.work.seen[index].as_deref().filter(|_| is_append));
            let input = |file: &WrittenFile| Input {
                source: plan.sources.len(),
                spec: 0,
                path_values: Vec::new(),
                kind: InputKind::File(FileVersion {
                    location: file.location.clone(),
                    size: file.metrics.bytes,
                    version: String::new(),
                }),
                entry: Default::default(),
            };
            plan.inputs.extend(
                staged
                    .iter()
                    .filter(|file| file.table == index)
                    .map(input)
                    .collect::<Vec<_>>(),
            );
            plan.sources
                .push(staged_source(index, &plan.tables[index], load));
        }
        plan.cut_splits(self.context.engine.cluster().resources().processes)?;
        self.name_files(&mut plan);
        self.run(plan, Default::default(), Phase::Merge)
    }

    pub(super) fn take_merged(
        &mut self,
        files: Vec<WrittenFile>,
        tally: Tally,
        plan: &LoadPlan,
    ) -> Result<()> {
        self.work.merged.extend(files);
        let changed = |reject| {
            Error::statement(format_args!(
                "the table has changed, and a staged row no longer fits: {}",
                describe_reject(plan, reject)
            ))
        };
        tally
            .rejects
            .first()
            .map_or(Ok(()), |reject| Err(changed(reject)))
    }
}

impl super::run::Work {
    /// The files that the next commit adds.
    pub(super) fn pending<'a>(
        &'a self,
        load: &'a LoadPlan,
    ) -> impl Iterator<Item = &'a WrittenFile> {
        let written = self
            .epochs
            .iter()
            .filter(|epoch| !epoch.is_published)
            .flat_map(|epoch| &epoch.files);
        written
            .filter(|file| !load.tables[file.table].is_staging())
            .chain(&self.merged)
    }
}
