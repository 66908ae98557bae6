//! Finds the files that a writer's keyed rows are merged with, once it knows its partitions.

use std::sync::Arc;

use serde_json::{Value as Json, json};
use tideload_base::Result;
use tideload_planner::bind::Partitions;
use tideload_planner::{ExistingFile, Table, TablePlan};
use tideload_routing::PartitionKey;
use tideload_stores::Stores;

use super::{IcebergTable, invalid, parse_metadata};
use crate::table::{Selection, in_current_spec};

/// The files of a keyed table, in the snapshot that a load was planned against.
#[derive(Clone)]
pub struct ExistingFiles {
    table: IcebergTable,
    definition: Table,
}

impl ExistingFiles {
    pub(crate) fn new(table: &IcebergTable, definition: &Table) -> Self {
        Self {
            table: table.clone(),
            definition: definition.clone(),
        }
    }

    /// Returns the table's metadata without its history, for [`TablePlan::existing`]. Another
    /// process cannot rely on the metadata file, which later commits may delete.
    pub fn to_json(&self) -> Result<String> {
        let mut metadata = self.table.json()?;
        let current = metadata["current-snapshot-id"].clone();
        if let Some(Json::Array(snapshots)) = metadata.get_mut("snapshots") {
            snapshots.retain(|snapshot| snapshot["snapshot-id"] == current);
        }
        // A load may add columns, which the metadata gets only in its commit.
        if self.table.adds_columns()
            && let Some(Json::Array(schemas)) = metadata.get_mut("schemas")
        {
            schemas.push(json!(*self.table.schema));
            metadata["current-schema-id"] = self.table.schema.schema_id().into();
        }
        metadata["refs"] = json!({});
        for key in [
            "snapshot-log",
            "metadata-log",
            "statistics",
            "partition-statistics",
        ] {
            metadata[key] = json!([]);
        }
        if current.is_i64() && current != -1 {
            metadata["refs"]["main"] = json!({"snapshot-id": current, "type": "branch"});
        }
        Ok(metadata.to_string())
    }

    /// Returns the files that a plan's rows are merged with, if it has any.
    pub fn of_plan(plan: &TablePlan) -> Result<Option<Self>> {
        let Some(json) = &plan.existing else {
            return Ok(None);
        };
        let metadata = parse_metadata(serde_json::from_str(json).map_err(invalid)?)?;
        let stores = Arc::new(Stores::new(plan.store.clone()));
        let table = IcebergTable::new(String::new(), metadata, stores);
        Ok(Some(Self::new(&table, &plan.table)))
    }

    /// Returns the files that may hold rows of these partitions, with the bounds of their keys.
    pub fn find(&self, partitions: &[PartitionKey]) -> Result<Vec<ExistingFile>> {
        let table = &self.definition;
        let partitions = Partitions::of_keys(table, partitions.iter());
        let keys: Vec<usize> = table.order.iter().map(|key| key.field.column).collect();
        let selection = Selection {
            partitions: Some(&in_current_spec(table, &partitions)),
            bounded: &keys,
            enough_files: None,
        };
        let selected = self.table.select(table, selection);
        let selected = selected.map_err(|error| error.at(format_args!("table {}", table.name)))?;
        let mut existing = Vec::new();
        for file in selected.files {
            existing.push(ExistingFile {
                partition: file.is_current.then_some(file.partition),
                file: file.file,
                format: file.format,
                entry: file.entry,
                bounds: file.bounds,
            });
        }
        Ok(existing)
    }
}
