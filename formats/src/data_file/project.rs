//! The column projection of the Iceberg specification, at every depth.
//!
//! A field is the file's column that has its id. Failing that, it is the file's value of an
//! identity partition; then the column that the name mapping gives it; then its initial default;
//! and then NULL.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt32Array, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Fields, Int64Type};
use foldhash::HashMap;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use tideload_base::{ColumnType, Error, Result};

use super::{Constant, Entry, LAST_UPDATED_SEQUENCE_NUMBER, Lineage, ROW_ID, single_value};
use crate::convert::{Converted, Zone, assemble, convert_array, widen};
use crate::spec::{Naming, TableField};

/// Where the values of a field come from, in one file.
pub(crate) enum Source {
    /// The field is the column or struct member that has this place among its siblings.
    Stored { index: usize, children: Vec<Source> },
    /// Every row has the one value of this array.
    Constant(ArrayRef),
}

impl Source {
    /// Returns the place of a stored field among its siblings.
    pub(crate) fn index(&self) -> Option<usize> {
        match self {
            Self::Stored { index, .. } => Some(*index),
            Self::Constant(_) => None,
        }
    }
}

/// Finds and reads the fields of a table in one file.
pub(crate) struct Projection {
    constants: Vec<Constant>,
    lineage: Option<Lineage>,
}

fn id_of(column: &arrow::datatypes::Field) -> Option<i32> {
    let id = column.metadata().get(PARQUET_FIELD_ID_META_KEY)?;
    id.parse().ok()
}

fn position_by_name(field: &TableField, siblings: &Fields) -> Result<Option<usize>> {
    let mut stored_names = siblings.iter().map(|column| column.name());
    match &field.naming {
        Naming::Mapped(names) => Ok(stored_names.position(|stored| names.contains(stored))),
        Naming::Unchanged => {
            if let Some((index, _)) = siblings.find(&field.name) {
                return Ok(Some(index));
            }
            let name = field.name.to_lowercase();
            Ok(stored_names.position(|stored| stored.to_lowercase() == name))
        }
        Naming::Ambiguous => Err(Error::source(format_args!(
            "the file has no field ids, and the name {} has not always meant the same column. \
             Give the table a name mapping, in the property schema.name-mapping.default",
            field.name
        ))),
    }
}

fn constant(field: &TableField, value: Option<&[u8]>) -> Result<Source> {
    let Some(bytes) = value else {
        let null = new_null_array(&field.kind.arrow_type(), 1);
        return Ok(Source::Constant(null));
    };
    match single_value(bytes, &field.kind) {
        Some(array) => Ok(Source::Constant(array)),
        None => Err(Error::source(format_args!(
            "the file lacks {}, and the value that the table gives for it cannot be read as {}",
            field.name, field.kind
        ))),
    }
}

impl Projection {
    /// Makes the projection for the data file that `entry` describes.
    pub(crate) fn new(entry: &Entry) -> Self {
        Self {
            constants: entry.constants.clone(),
            lineage: entry.lineage,
        }
    }

    /// Does as [`Self::find`] for many fields, without a search of the columns for each.
    pub(crate) fn find_all(&self, fields: &[&TableField], columns: &Fields) -> Result<Vec<Source>> {
        let mut by_id = HashMap::default();
        for (index, column) in columns.iter().enumerate() {
            by_id.entry(id_of(column)).or_insert(index);
        }
        let mut sources = Vec::with_capacity(fields.len());
        for field in fields {
            sources.push(match by_id.get(&Some(field.id)) {
                Some(&index) => self.stored(field, index, columns[index].data_type())?,
                None => self.find(field, columns)?,
            });
        }
        Ok(sources)
    }

    /// Looks for a field among the columns of the file, or among the members of one of its structs.
    pub(crate) fn find(&self, field: &TableField, siblings: &Fields) -> Result<Source> {
        for (index, column) in siblings.iter().enumerate() {
            if id_of(column) == Some(field.id) {
                return self.stored(field, index, column.data_type());
            }
        }
        for known in &self.constants {
            if known.field_id == field.id {
                return constant(field, known.value.as_deref());
            }
        }
        let has_ids = siblings.iter().any(|column| id_of(column).is_some());
        if !has_ids && let Some(index) = position_by_name(field, siblings)? {
            return self.stored(field, index, siblings[index].data_type());
        }
        constant(field, field.initial_default.as_deref())
    }

    /// Finds the children of a field that the file has, and checks that the two have one shape.
    fn stored(&self, field: &TableField, index: usize, stored_type: &DataType) -> Result<Source> {
        let mut children = Vec::new();
        match (&field.kind, stored_type) {
            (ColumnType::Struct(_), DataType::Struct(members)) => {
                for child in &field.children {
                    children.push(self.find(child, members)?);
                }
            }
            (ColumnType::Array(_), DataType::List(element)) => {
                children.push(self.stored(&field.children[0], 0, element.data_type())?);
            }
            (ColumnType::Map(..), DataType::Map(entries, _)) => {
                let DataType::Struct(pair) = entries.data_type() else {
                    unreachable!("a map's entries are a struct")
                };
                children.push(self.stored(&field.children[0], 0, pair[0].data_type())?);
                children.push(self.stored(&field.children[1], 1, pair[1].data_type())?);
            }
            (kind, _) if kind.is_nested() || stored_type.is_nested() => {
                return Err(Error::source(format_args!(
                    "{} is {kind} in the table, but {} in the file",
                    field.name,
                    ColumnType::exactly(stored_type)
                )));
            }
            _ => {}
        }
        Ok(Source::Stored { index, children })
    }

    /// Returns `rows` values of a field, in the table's shape and type. `siblings` gives the array
    /// for an index of `source`.
    pub(crate) fn read(
        field: &TableField,
        source: &Source,
        siblings: &dyn Fn(usize) -> ArrayRef,
        rows: usize,
    ) -> Result<Converted> {
        match source {
            Source::Constant(value) => {
                let repeated = take(value, &UInt32Array::from_value(0, rows), None)?;
                convert_array(&repeated, &field.kind, Zone::UTC)
            }
            Source::Stored { index, children } if field.kind.is_nested() => {
                read_nested(field, children, &siblings(*index))
            }
            Source::Stored { index, .. } => {
                let mut array = siblings(*index);
                // ORC has no type for a time of day, and holds its microseconds in an integer.
                if field.kind == ColumnType::Time && *array.data_type() == DataType::Int64 {
                    array = cast(&array, &field.kind.arrow_type())?;
                }
                // The table says whether a time is an instant, so no zone may shift it.
                convert_array(&array, &field.kind, Zone::UTC)
            }
        }
    }

    /// Fills in the lineage of the rows that have none of their own. Any other field stays as it is.
    pub(crate) fn inherit(
        &self,
        field: &TableField,
        column: &mut Converted,
        position: &dyn Fn(usize) -> u64,
    ) -> Result<()> {
        let Some(lineage) = self.lineage else {
            return Ok(());
        };
        if field.id != ROW_ID && field.id != LAST_UPDATED_SEQUENCE_NUMBER {
            return Ok(());
        }
        let own = widen(&column.array)?;
        let mut values = Vec::with_capacity(own.len());
        for (row, value) in own.as_primitive::<Int64Type>().iter().enumerate() {
            values.push(match value {
                Some(value) => value,
                None if field.id == ROW_ID => lineage.first_row_id + position(row) as i64,
                None => lineage.sequence_number,
            });
        }
        column.array = Arc::new(Int64Array::from(values));
        Ok(())
    }
}

fn read_nested(field: &TableField, sources: &[Source], array: &ArrayRef) -> Result<Converted> {
    let offsets = match array.data_type() {
        DataType::List(_) => array.as_list::<i32>().offsets().clone(),
        DataType::Map(..) => array.as_map().offsets().clone(),
        _ => OffsetBuffer::from_repeated_length(1, array.len()),
    };
    let stored_children = match array.data_type() {
        DataType::List(_) => std::slice::from_ref(array.as_list::<i32>().values()),
        DataType::Map(..) => array.as_map().entries().columns(),
        _ => array.as_struct().columns(),
    };
    // A slice of a list shares all the children of the whole list.
    let first = offsets[0] as usize;
    let child_rows = offsets[offsets.len() - 1] as usize - first;
    let siblings = |index: usize| stored_children[index].slice(first, child_rows);
    let mut children = Vec::new();
    for (child, source) in field.children.iter().zip(sources) {
        children.push(Projection::read(child, source, &siblings, child_rows)?);
    }
    let mut issues = Vec::new();
    let offsets = OffsetBuffer::from_lengths(offsets.lengths());
    let array = assemble(
        &field.kind,
        offsets,
        children,
        array.logical_nulls(),
        &mut issues,
    )?;
    Ok(Converted { array, issues })
}
