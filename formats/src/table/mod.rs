//! What an Iceberg table adds to the reading of a data file: which of the file's columns each field is, what stands
//! in for those that it lacks, and which rows are deleted. Loads, queries, upserts and OPTIMIZE all read through
//! [`crate::Decoder::open_in_table`], which applies it.

mod equality;
pub mod positions;
mod project;
mod required;
mod single_value;
pub mod vector;

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tideload_base::{ColumnType, FileVersion, Result, SourceFile};

pub(crate) use self::equality::{EqualityDeletes, KeyCache};
pub(crate) use self::project::{Projection, Source};
pub use self::required::{MissingValue, missing_values};
pub use self::single_value::single_value;
use crate::Format;

/// The field ids that format version 3 reserves for the lineage of a row.
pub const ROW_ID: i32 = 2_147_483_540;
pub const LAST_UPDATED_SEQUENCE_NUMBER: i32 = 2_147_483_539;

/// A field of a table's schema, at any depth.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableField {
    pub id: i32,
    pub name: String,
    /// The type as Iceberg has it, with no length or range that only Tideload knows.
    pub kind: ColumnType,
    pub is_required: bool,
    pub naming: Naming,
    /// The value in files that are older than the field, in the form that [`single_value`] reads.
    pub initial_default: Option<Vec<u8>>,
    /// A struct's members, a list's element, or a map's key and value.
    pub children: Vec<TableField>,
}

/// How a field is found in a file that has no field ids.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Naming {
    /// By any of the names that the table's name mapping gives it.
    Mapped(Vec<String>),
    /// By its name. The table has no mapping, but this name has only ever meant this field.
    Unchanged,
    /// In no safe way: the table has no mapping, and the field was renamed or took the name of another.
    Ambiguous,
}

impl TableField {
    /// A field that the specification defines, outside any schema.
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

/// What the table says about one data file. It is empty for a file that is in no Iceberg table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    pub deletes: Vec<DeleteFile>,
    /// The columns that its equality deletes compare.
    pub keys: Vec<EqualityKey>,
    pub constants: Vec<Constant>,
    pub lineage: Option<Lineage>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeleteFile {
    pub file: FileVersion,
    pub kind: DeleteKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DeleteKind {
    Positions(Format),
    /// A deletion vector, in these bytes of a Puffin file.
    Vector(Range<u64>),
    Equality {
        format: Format,
        field_ids: Vec<i32>,
    },
}

impl DeleteFile {
    /// Differs between the deletion vectors that share one file.
    pub fn identity(&self) -> String {
        match &self.kind {
            DeleteKind::Vector(range) => format!("{}#{}", self.file.location, range.start),
            _ => self.file.location.clone(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EqualityKey {
    pub field_id: i32,
    /// The column that holds the field. A struct is cut down to the members that lead to it.
    pub column: TableField,
}

/// The value of a field in every row of a file, which an identity partition gives.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Constant {
    pub field_id: i32,
    /// In the form that [`single_value`] reads.
    pub value: Option<Vec<u8>>,
}

/// What rows inherit in format version 3, unless they have their own.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Lineage {
    pub first_row_id: i64,
    pub sequence_number: i64,
}

pub type OpenFile<'a> = &'a dyn Fn(&FileVersion) -> Result<Arc<dyn SourceFile>>;

/// A data file with its table's entry, and the means to open its files of deletes.
#[derive(Clone, Copy)]
pub struct InTable<'a> {
    pub location: &'a str,
    pub entry: &'a Entry,
    pub open: OpenFile<'a>,
}
