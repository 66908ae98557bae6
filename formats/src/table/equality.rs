//! Rows that are deleted by the values of some of their columns.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::row::{RowConverter, Rows, SortField};
use foldhash::{HashMap, HashSet};
use tideload_base::{Error, Result};

use super::{DeleteFile, DeleteKind, InTable, TableField};
use crate::convert::{Converted, Zone, widen};
use crate::{Decoder, Field, Format, ReadSpec, Span, Wanted};

/// The keys of one file of deletes, in Arrow's row format.
type Keys = Arc<HashSet<Box<[u8]>>>;

/// The keys that the last data file needed, by the location of their file. The next one usually needs the same.
#[derive(Default)]
pub(crate) struct KeyCache(HashMap<String, Keys>);

/// The deletes of a data file that compare the same columns.
pub(crate) struct EqualityDeletes {
    pub columns: Vec<TableField>,
    field_ids: Vec<i32>,
    converter: RowConverter,
    files: Vec<Keys>,
}

impl EqualityDeletes {
    pub(crate) fn read_all(data: InTable, cache: &mut KeyCache) -> Result<Vec<Self>> {
        let mut groups: Vec<Self> = Vec::new();
        let mut used = KeyCache::default();
        for deletes in &data.entry.deletes {
            let DeleteKind::Equality { format, field_ids } = &deletes.kind else {
                continue;
            };
            let index = match groups
                .iter()
                .position(|group| group.field_ids == *field_ids)
            {
                Some(index) => index,
                None => {
                    groups.push(Self::new(field_ids, data)?);
                    groups.len() - 1
                }
            };
            let group = &mut groups[index];
            let keys = match cache.0.get(&deletes.file.location) {
                Some(keys) => keys.clone(),
                None => group.read_keys(deletes, format, data).map_err(|error| {
                    error.at(format_args!("its deletes in {}", deletes.file.name()))
                })?,
            };
            used.0.insert(deletes.file.location.clone(), keys.clone());
            group.files.push(keys);
        }
        if !groups.is_empty() {
            *cache = used;
        }
        Ok(groups)
    }

    fn new(field_ids: &[i32], data: InTable) -> Result<Self> {
        let mut columns = Vec::new();
        for id in field_ids {
            let key = data.entry.keys.iter().find(|key| key.field_id == *id);
            columns.push(
                key.ok_or_else(|| Error::internal("an equality delete has no column"))?
                    .column
                    .clone(),
            );
        }
        let converter = RowConverter::new(
            columns
                .iter()
                .map(|key| SortField::new(key.kind.arrow_type()))
                .collect(),
        )?;
        Ok(Self {
            columns,
            field_ids: field_ids.to_vec(),
            converter,
            files: Vec::new(),
        })
    }

    fn read_keys(&self, deletes: &DeleteFile, format: &Format, data: InTable) -> Result<Keys> {
        let mut spec = ReadSpec::new(format.clone(), Zone::UTC);
        for (index, column) in self.columns.iter().enumerate() {
            spec.fields.push(Field {
                in_table: Some(column.clone()),
                ..Field::named(&column.name)
            });
            spec.wanted.push(Wanted {
                field: index,
                kind: None,
            });
        }
        let mut decoder = Decoder::new(Arc::new(spec));
        let mut reader =
            decoder.open((data.open)(&deletes.file)?, Span::whole(deletes.file.size))?;
        let mut keys = HashSet::default();
        while let Some(decoded) = decoder.next(&mut reader)? {
            for key in &self.encode(&decoded.columns)? {
                keys.insert(key.data().into());
            }
        }
        Ok(Arc::new(keys))
    }

    fn encode(&self, values: &[Converted]) -> Result<Rows> {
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

    /// Clears `is_live` for each row that is deleted. `values` has one array for each of [`Self::columns`].
    pub(crate) fn apply(&self, values: &[Converted], is_live: &mut [bool]) -> Result<()> {
        for (key, is_live) in self.encode(values)?.iter().zip(is_live) {
            if self.files.iter().any(|keys| keys.contains(key.data())) {
                *is_live = false;
            }
        }
        Ok(())
    }
}
