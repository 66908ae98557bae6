//! Counts a table's rows from its metadata and its position deletes.

use tideload_base::{FileVersion, Result};
use tideload_formats::table::{InTable, positions};
use tideload_planner::Table;
use tideload_planner::bind::Partitions;

use super::IcebergTable;
use super::manifest::Content;
use super::scan::in_parallel;
use crate::table::TableFile;

impl IcebergTable {
    /// Returns `None` if there are equality deletes, which only the rows themselves can be held
    /// against.
    pub(crate) fn count_rows(&self, table: &Table) -> Result<Option<u64>> {
        let deletes = self.delete_files(&self.layouts(None)?)?;
        let is_equality = |content| content == Content::EqualityDeletes;
        if deletes
            .iter()
            .any(|file| is_equality(file.entry.file.content))
        {
            return Ok(None);
        }
        if deletes.is_empty() {
            let manifests = self.live_manifests()?;
            let rows = manifests.iter().map(|manifest| manifest.live().rows as u64);
            return Ok(Some(rows.sum()));
        }

        // Only the partitions that have deletes need a look at their files.
        let partitions = if self.has_deletes_of_other_specs()? {
            Partitions::All
        } else {
            Partitions::of_keys(table, deletes.iter().map(|file| &file.entry.file.partition))
        };
        let selected = self.select_in(table, &partitions)?;
        let live_rows = in_parallel(&selected.files, |file| self.live_rows(file))?;
        Ok(Some(selected.skipped_rows + live_rows.iter().sum::<u64>()))
    }

    /// The deletes are read, since a position may be in several of them, or twice in one.
    fn live_rows(&self, data: &TableFile) -> Result<u64> {
        let open = |file: &FileVersion| self.stores.at(&file.location)?.open(file, 0..0);
        let in_table = InTable {
            location: &data.file.location,
            entry: &data.entry,
            open: &open,
        };
        let mut deleted =
            positions::deleted(in_table).map_err(|error| error.at(data.file.name()))?;
        deleted.remove_range(data.rows..);
        Ok(data.rows - deleted.len())
    }
}
