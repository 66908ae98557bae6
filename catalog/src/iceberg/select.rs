//! Finds the data files of a snapshot that a statement asks for, each with its deletes. It reads
//! only the manifests that may list them.

use tideload_base::{ColumnType, Result};
use tideload_formats::table::{Constant, Entry, Lineage, single_value};
use tideload_planner::bind::Partitions;
use tideload_planner::{ColumnBounds, Table};
use tideload_routing::{PartitionKey, Value};

use super::deletes::DeleteIndex;
use super::manifest::{Content, ContentFile, ManifestEntry, ManifestFile, value_bytes};
use super::prune::{Layout, Layouts};
use super::scan::{LiveFile, format_of, in_parallel, named_partition, version};
use super::{IcebergTable, schema};
use crate::table::{Selected, Selection, TableFile, in_current_spec};

/// A column whose bounds are wanted.
struct BoundedColumn {
    column: usize,
    field_id: i32,
    kind: ColumnType,
}

/// Makes a [`TableFile`] of each entry of a data file.
struct Describer<'a> {
    table: &'a Table,
    deletes: DeleteIndex<'a>,
    bounded: Vec<BoundedColumn>,
}

/// The columns that have one value throughout a file, because it is partitioned by them.
fn constants(file: &ContentFile, layout: &Layout) -> Vec<Constant> {
    let mut constants = Vec::new();
    for (column, value) in layout.columns.iter().zip(file.partition.0.iter()) {
        if let Some(field_id) = column.identity_of {
            constants.push(Constant {
                field_id,
                value: value_bytes(value, &column.kind),
            });
        }
    }
    constants
}

impl BoundedColumn {
    fn bounds_in(&self, file: &ContentFile) -> Option<ColumnBounds> {
        let (lower, upper) = file.bounds(self.field_id)?;
        Some(ColumnBounds {
            column: self.column,
            least: single_value(lower, &self.kind)?,
            greatest: single_value(upper, &self.kind)?,
            has_no_nulls: file.null_counts.contains(&(self.field_id, 0)),
        })
    }
}

impl Describer<'_> {
    fn describe(&self, data: &ManifestEntry, spec_id: i32, layout: &Layout) -> Result<TableFile> {
        let file = &data.file;
        let deletes = self.deletes.of(data, spec_id)?;
        let sequence_number = data.sequence_number.unwrap_or_default();
        let entry = Entry {
            keys: self.deletes.keys(&deletes),
            deletes,
            constants: constants(file, layout),
            lineage: file.first_row_id.map(|first_row_id| Lineage {
                first_row_id,
                sequence_number,
            }),
        };
        let name = if self.table.named_partitions().is_some() {
            Some(named_partition(&file.path))
        } else {
            None
        };
        let has_current_fields = layout.fields.as_deref() == Some(&self.table.partitioning);
        let is_current = has_current_fields && name != Some(Value::Null);
        let key = file.partition.0.iter().cloned().chain(name).collect();
        let bounded = self.bounded.iter();
        Ok(TableFile {
            sequence_number,
            file: version(file)?,
            format: format_of(file)?,
            rows: file.rows,
            is_current,
            partitioning: layout.fields.clone(),
            partition: PartitionKey(key),
            spec_id,
            bounds: bounded
                .filter_map(|column| column.bounds_in(file))
                .collect(),
            entry,
            bucket: None,
            path_values: Vec::new(),
        })
    }
}

impl IcebergTable {
    fn bounded_columns(&self, columns: &[usize]) -> Vec<BoundedColumn> {
        let mut bounded = Vec::new();
        for &column in columns {
            if let Some(field) = self.schema.as_struct().fields().get(column)
                && let Ok(kind) = schema::column_type(&field.field_type)
            {
                bounded.push(BoundedColumn {
                    column,
                    field_id: field.id,
                    kind,
                });
            }
        }
        bounded
    }

    /// Returns the delete files of the wanted partitions, oldest first.
    pub(super) fn delete_files(&self, layouts: &Layouts) -> Result<Vec<LiveFile>> {
        let manifests = self.live_manifests()?;
        let mut wanted = Vec::new();
        for manifest in manifests.iter() {
            if manifest.holds_deletes && layouts.admits(manifest)? {
                wanted.push(manifest);
            }
        }
        let read = |manifest: &&ManifestFile| {
            let layout = layouts.of(manifest)?;
            let mut files = Vec::new();
            for entry in self.cached_entries(manifest)?.iter() {
                if layout.admits(&entry.file.partition) {
                    files.push(LiveFile::new(entry, manifest));
                }
            }
            Ok(files)
        };
        let mut files: Vec<LiveFile> = in_parallel(&wanted, read)?.into_iter().flatten().collect();
        files.sort_by_key(|file| file.entry.sequence_number);
        Ok(files)
    }

    /// Returns the live data files that are asked for, with their deletes.
    pub(crate) fn select(&self, table: &Table, selection: Selection) -> Result<Selected> {
        let layouts = self.layouts(selection.partitions)?;
        let delete_files = self.delete_files(&layouts)?;
        let describer = Describer {
            table,
            deletes: DeleteIndex::new(self, &delete_files)?,
            bounded: self.bounded_columns(selection.bounded),
        };

        // All files count as skipped until they are found.
        let mut selected = Selected::default();
        let manifests = self.live_manifests()?;
        let mut wanted = Vec::new();
        let mut wanted_files = 0;
        for manifest in manifests.iter().filter(|manifest| !manifest.holds_deletes) {
            let live = manifest.live();
            selected.skipped_files += live.files as usize;
            selected.skipped_rows += live.rows as u64;
            let has_enough = selection
                .enough_files
                .is_some_and(|enough| wanted_files >= enough);
            if !has_enough && layouts.admits(manifest)? {
                wanted_files += live.files as usize;
                wanted.push(manifest);
            }
        }

        let read = |manifest: &&ManifestFile| {
            let layout = layouts.of(manifest)?;
            let mut files = Vec::new();
            for entry in self.cached_entries(manifest)?.iter() {
                if entry.file.content == Content::Data && layout.admits(&entry.file.partition) {
                    files.push(describer.describe(entry, manifest.spec_id, layout)?);
                }
            }
            Ok(files)
        };
        selected.files = in_parallel(&wanted, read)?.into_iter().flatten().collect();
        selected.files.sort_by_key(|file| file.sequence_number);
        let rows = selected.files.iter().map(|file| file.rows).sum();
        selected.skipped_files = selected.skipped_files.saturating_sub(selected.files.len());
        selected.skipped_rows = selected.skipped_rows.saturating_sub(rows);
        Ok(selected)
    }

    /// Finds the files of some partitions of the table's spec, and all the files of other specs.
    pub(super) fn select_in(&self, table: &Table, partitions: &Partitions) -> Result<Selected> {
        let selection = Selection {
            partitions: Some(&in_current_spec(table, partitions)),
            ..Selection::default()
        };
        self.select(table, selection)
    }

    /// Returns whether some delete files may apply beyond any one partition of the table's spec.
    pub(super) fn has_deletes_of_other_specs(&self) -> Result<bool> {
        let current = self.metadata.default_partition_spec_id();
        let manifests = self.live_manifests()?;
        let mut deletes = manifests.iter().filter(|manifest| manifest.holds_deletes);
        Ok(deletes.any(|manifest| manifest.spec_id != current))
    }
}
