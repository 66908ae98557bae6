//! A field of an Iceberg table, with what is needed to find it in a data file.

use serde::{Deserialize, Serialize};
use tideload_base::ColumnType;

/// A field of a table's schema, at any depth.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableField {
    /// The Iceberg field id, which stays the same when the field is renamed.
    pub id: i32,
    /// The name that the field has now.
    pub name: String,
    /// The type as Iceberg has it, with no length or range that only Tideload knows.
    pub kind: ColumnType,
    /// Whether the schema forbids NULL.
    pub is_required: bool,
    /// How the field is found in a file that has no field ids.
    pub naming: Naming,
    /// The value in files that are older than the field, in the form that
    /// [`crate::table::single_value`] reads.
    pub initial_default: Option<Vec<u8>>,
    /// A struct's members, a list's element, or a map's key and value.
    pub children: Vec<TableField>,
}

/// How a field is found in a file that has no field ids.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Naming {
    /// It is found by any of the names that the table's name mapping gives it.
    Mapped(Vec<String>),
    /// It is found by its name. The table has no mapping, but the name has only ever meant this
    /// field.
    Unchanged,
    /// It cannot be found safely: the table has no mapping, and the field was renamed or took the
    /// name of another.
    Ambiguous,
}

impl TableField {
    /// Makes a field that the specification defines, outside any schema.
    pub fn reserved(id: i32, name: &str, kind: ColumnType) -> Self {
        Self {
            id,
            name: name.to_owned(),
            kind,
            is_required: false,
            naming: Naming::Unchanged,
            initial_default: None,
            children: Vec::new(),
        }
    }
}
