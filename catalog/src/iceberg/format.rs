//! Iceberg as a table format: how its tables are read, written and dropped.

use std::collections::BTreeSet;
use std::sync::Arc;

use tideload_base::{Error, Result, TableName};
use tideload_formats::Field;
use tideload_formats::encode::{FileFormat, WriteSpec};
use tideload_planner::bind::WriteOptions;
use tideload_planner::{Doris, Table, TablePlan};
use tideload_routing::Transform;
use tideload_stores::Stores;

use super::{IcebergChange, IcebergTable, directory, invalid, schema};
use crate::ledger::{Ledgers, is_ledger_property};
use crate::table::{
    DropPlan, Leftovers, Selected, Selection, Signature, StagedChange, TableChange, TableFormat,
    is_below,
};
use crate::warehouse::db::{Attempt, Connection};
use crate::warehouse::deletions::{Deletion, any_version};
use crate::warehouse::pointers::Pointers;

impl TableFormat for IcebergTable {
    fn id(&self) -> String {
        self.metadata.uuid().to_string()
    }

    fn stores(&self) -> &Arc<Stores> {
        &self.stores
    }

    fn location(&self) -> &str {
        self.metadata.location()
    }

    fn data_directory(&self) -> String {
        directory(&self.metadata, "data")
    }

    fn written_directories(&self) -> Vec<String> {
        vec![self.data_directory(), self.metadata_directory()]
    }

    fn read_fields(&self, _: &Table) -> Result<Vec<Field>> {
        self.fields()
    }

    fn data_files(&self, definition: &Table, selection: Selection) -> Result<Selected> {
        self.select(definition, selection)
    }

    fn plan(&self, definition: &Table) -> Result<TablePlan> {
        self.check_writable(definition)?;
        let options = WriteOptions::take(&mut definition.properties.clone())?;
        let schema = iceberg::arrow::schema_to_arrow_schema(&self.schema).map_err(invalid)?;
        let partition_fields = self.metadata.default_partition_spec().fields();
        Ok(TablePlan {
            table: definition.clone(),
            stem: String::new(),
            data_location: self.data_directory(),
            store: self.stores.properties().clone(),
            partition_names: partition_fields
                .iter()
                .map(|field| field.name.clone())
                .collect(),
            write: WriteSpec {
                schema: schema.into(),
                codec: options.codec,
                allows_delta: options.allows_delta,
                format: FileFormat::Parquet,
                uuid_fields: self.uuid_fields(),
            },
            row_group_rows: options.row_group_rows,
            target_file_bytes: options.target_file_bytes,
            fields: self.fields()?,
            existing: None,
            partial: Default::default(),
            writes_vectors: self.format_version() >= 3,
            manifests: Some(self.manifest_plan(definition)?),
        })
    }

    fn stage<'a>(
        &'a self,
        change: TableChange<'a>,
        signature: Signature,
    ) -> Result<Box<dyn StagedChange + 'a>> {
        Ok(Box::new(IcebergChange::stage(self, change, signature)?))
    }

    fn ledgers(&self) -> Result<Ledgers> {
        let properties = self.metadata.properties().iter();
        let own = properties.filter(|(key, _)| is_ledger_property(key));
        Ok(Ledgers {
            stores: self.stores.clone(),
            // Spark's removal of orphan files passes over a name that starts with an underscore.
            // Table buckets admit no directory below that of the metadata.
            directory: format!("{}/_ledgers", self.data_directory()),
            properties: own
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            history: self.history()?,
        })
    }

    fn rename(&self, sql: &Connection, old: &TableName, new: &TableName) -> Attempt<bool> {
        Pointers::own(sql).rename(old, new, &self.pointer)
    }

    fn files_in_use(&self) -> Result<BTreeSet<String>> {
        self.all_files(Err)
    }

    fn plan_drop(&self, _: &Table, leftovers: Leftovers) -> Result<DropPlan> {
        let mut plan = DropPlan::default();
        if !self.owns_its_files() {
            return Ok(plan);
        }
        let mut files = self.all_files(pass_over_lost_file)?;
        for directory in self.written_directories() {
            files.extend(leftovers(&directory)?);
        }
        // A file that was added from outside these directories is not the table's to delete.
        for root in self.roots() {
            let below = files.extract_if(.., |location| is_below(location, &root));
            let below = below.map(any_version).collect();
            plan.deletions.push(Deletion {
                root,
                store: self.stores.properties().clone(),
                files: below,
            });
        }
        Ok(plan)
    }

    fn remove(&self, sql: &Connection, name: &TableName) -> Attempt<bool> {
        Pointers::own(sql).remove(name, &self.pointer)
    }
}

/// Lets a table whose manifests are lost be dropped all the same.
fn pass_over_lost_file(error: Error) -> Result<()> {
    if error.is_retryable() {
        return Err(error);
    }
    tracing::debug!("some files of a dropped table cannot be found: {error}");
    Ok(())
}

impl IcebergTable {
    /// Fails if a commit would drop a tag, a branch or its retention, as the iceberg crate does in
    /// version 1.
    pub(super) fn check_references(&self, name: &TableName) -> Result<()> {
        if self.format_version() >= 2 {
            return Ok(());
        }
        for (reference_name, reference) in self.references()? {
            let has_retention = reference.min_snapshots_to_keep.is_some()
                || reference.max_snapshot_age_ms.is_some()
                || reference.max_ref_age_ms.is_some();
            if reference_name != "main" || has_retention {
                return Err(Error::statement(format_args!(
                    "table {name} has Iceberg format v1 and tags or branches, or a retention on main, so it can \
                     only be read. Upgrade it to v2"
                )));
            }
        }
        Ok(())
    }

    /// Fails if the table uses something that our writer does not understand.
    fn check_writable(&self, definition: &Table) -> Result<()> {
        let name = &definition.name;
        self.check_references(name)?;
        if self.format_version() < 2 && definition.keyed().is_some() {
            return Err(only_appends(name));
        }
        for field in self.schema.as_struct().fields() {
            if field.write_default.is_some() && schema::write_default(field).is_none() {
                return Err(Error::statement(format_args!(
                    "table {name} cannot be written: the default of column {} is nested, or is bytes that are no text",
                    field.name
                )));
            }
        }
        let spec = self.metadata.default_partition_spec();
        if let Err(error) = schema::partitioning(spec, self.metadata.current_schema()) {
            return Err(error.at(format_args!("table {name} cannot be written")));
        }
        if let Some(doris) = definition.keyed()
            && let Err(error) = check_keyed(definition, doris)
        {
            return Err(error.at(format_args!("another engine has changed table {name}")));
        }
        Ok(())
    }
}

/// Returns the error for any change to a table of format version 1 but an append. Such a table has
/// no delete files, and no sequence numbers by which to tell what a rollback took back.
pub(super) fn only_appends(name: &TableName) -> Error {
    Error::statement(format_args!(
        "table {name} has Iceberg format v1, to which rows can only be appended, without keys or new_files_only. \
         Upgrade it to v2 with another engine"
    ))
}

/// Fails if a keyed table lacks a column of its key, or if one key can lie in several partitions.
pub(super) fn check_keyed(table: &Table, doris: &Doris) -> Result<()> {
    for name in doris.keys.iter().chain(&doris.sequence) {
        table.require(name)?;
    }
    for field in &table.partitioning {
        if field.transform == Transform::Void {
            continue;
        }
        let name = &table.columns[field.column].name;
        if !doris.keys.contains(name) {
            return Err(Error::statement(format_args!(
                "it is partitioned by {name}, which is not part of its key"
            )));
        }
    }
    Ok(())
}
