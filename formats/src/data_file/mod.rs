//! What an Iceberg table says about one data file, and how a reader applies it: which of the file's
//! columns each field is, what stands in for those that it lacks, and which rows are deleted.
//!
//! Nothing here opens a file. [`crate::table`] reads the files of deletes.

mod deletes;
mod project;
mod single_value;

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tideload_base::FileVersion;

pub(crate) use self::deletes::{DeletedKeys, Deletes, EqualityDeletes};
pub(crate) use self::project::{Projection, Source};
pub use self::single_value::single_value;
use crate::spec::{Format, TableField};

/// The field id that format version 3 reserves for the id of a row.
pub const ROW_ID: i32 = 2_147_483_540;
/// The field id that format version 3 reserves for the commit that last changed a row.
pub const LAST_UPDATED_SEQUENCE_NUMBER: i32 = 2_147_483_539;

/// What the table says about one data file. It is empty for a file that is in no Iceberg table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    /// The files of deletes that apply to the data file.
    pub deletes: Vec<DeleteFile>,
    /// The columns that the equality deletes compare.
    pub keys: Vec<EqualityKey>,
    /// The values of the file's identity partitions.
    pub constants: Vec<Constant>,
    /// The lineage that the file's rows inherit, if the table tracks it.
    pub lineage: Option<Lineage>,
}

/// A file that deletes rows of data files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeleteFile {
    /// Where the file is stored.
    pub file: FileVersion,
    /// How the file names the deleted rows.
    pub kind: DeleteKind,
}

/// How a file of deletes names the deleted rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DeleteKind {
    /// The file has this format, and lists the data file and the position of each row.
    Positions(Format),
    /// The file is a Puffin file, with a deletion vector in these bytes.
    Vector(Range<u64>),
    /// The file lists values, and deletes every row that has them.
    Equality {
        /// The format of the file.
        format: Format,
        /// The ids of the fields that are compared.
        field_ids: Vec<i32>,
    },
}

impl DeleteFile {
    /// Returns a name for these deletes, which differs even between deletion vectors that share one
    /// file.
    pub fn identity(&self) -> String {
        match &self.kind {
            DeleteKind::Vector(range) => format!("{}#{}", self.file.location, range.start),
            _ => self.file.location.clone(),
        }
    }
}

/// A field that equality deletes compare.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EqualityKey {
    /// The id of the field.
    pub field_id: i32,
    /// The column that holds the field. A struct is cut down to the members that lead to it.
    pub column: TableField,
}

/// The value of a field in every row of a file, which an identity partition gives.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Constant {
    /// The id of the field.
    pub field_id: i32,
    /// The value in the form that [`single_value()`] reads, or `None` for NULL.
    pub value: Option<Vec<u8>>,
}

/// What rows inherit in format version 3, unless they have their own.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Lineage {
    /// The id of the file's first row. The other rows count on from it.
    pub first_row_id: i64,
    /// The data sequence number of the file.
    pub sequence_number: i64,
}
