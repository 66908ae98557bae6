//! The deletes of one data file, once they are in memory.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::row::{RowConverter, Rows, SortField};
use foldhash::HashSet;
use roaring::RoaringTreemap;
use tideload_base::{Error, Result};

use super::Entry;
use crate::convert::{Converted, widen};
use crate::spec::TableField;

/// Everything that deletes rows of one data file.
pub(crate) struct Deletes {
    /// The positions of the rows that position deletes and deletion vectors remove.
    pub positions: RoaringTreemap,
    /// The equality deletes, grouped by the columns that they compare.
    pub equality: Vec<EqualityDeletes>,
}

/// The keys of one file of equality deletes, in Arrow's row format.
pub(crate) type DeletedKeys = Arc<HashSet<Box<[u8]>>>;

/// The equality deletes of a data file that compare the same columns.
pub(crate) struct EqualityDeletes {
    /// The ids of the fields that are compared.
    pub field_ids: Vec<i32>,
    /// The column that holds each of those fields.
    pub columns: Vec<TableField>,
    /// The keys of each file of deletes.
    pub files: Vec<DeletedKeys>,
    converter: RowConverter,
}

impl EqualityDeletes {
    /// Makes a group that compares these fields, and has no keys yet.
    pub(crate) fn new(field_ids: &[i32], entry: &Entry) -> Result<Self> {
        let mut columns = Vec::new();
        let mut sort_fields = Vec::new();
        for id in field_ids {
            let Some(key) = entry.keys.iter().find(|key| key.field_id == *id) else {
                return Err(Error::internal("an equality delete has no column"));
            };
            columns.push(key.column.clone());
            sort_fields.push(SortField::new(key.column.kind.arrow_type()));
        }
        Ok(Self {
            field_ids: field_ids.to_vec(),
            columns,
            files: Vec::new(),
            converter: RowConverter::new(sort_fields)?,
        })
    }

    /// Makes a key of each row. `values` has one array for each of [`Self::columns`].
    pub(crate) fn encode(&self, values: &[Converted]) -> Result<Rows> {
        let mut arrays: Vec<ArrayRef> = Vec::new();
        for (column, converted) in self.columns.iter().zip(values) {
            // A changed value could match the wrong rows.
            if let Some(issue) = converted.issues.first() {
                return Err(Error::source(format_args!(
                    "deletes compare column {}, whose value {:?} cannot be read exactly as {}",
                    column.name, issue.value, column.kind
                )));
            }
            arrays.push(widen(&converted.array)?);
        }
        Ok(self.converter.convert_columns(&arrays)?)
    }

    /// Clears `is_live` for each row that is deleted. `values` has one array for each of
    /// [`Self::columns`].
    pub(crate) fn apply(&self, values: &[Converted], is_live: &mut [bool]) -> Result<()> {
        for (key, is_live) in self.encode(values)?.iter().zip(is_live) {
            if self.files.iter().any(|keys| keys.contains(key.data())) {
                *is_live = false;
            }
        }
        Ok(())
    }
}
