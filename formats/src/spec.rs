//! What to read from a file, and how: a plain value that travels in the plan.

use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};
use tideload_base::{ColumnType, Result};

use crate::JsonPath;
use crate::convert::{Converted, Zone, convert_array};
use crate::table::TableField;
use crate::text::Dialect;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadSpec {
    pub format: Format,
    /// For text and JSON.
    pub compression: Compression,
    /// For text and JSON: the WHATWG label of an encoding other than UTF-8.
    pub encoding: Option<String>,
    /// Delimited text has these by position; the other formats have them by name.
    pub fields: Vec<Field>,
    /// The columns to produce. A field that none of them names is skipped.
    pub wanted: Vec<Wanted>,
    /// Conditions that every selected row meets. A reader may skip rows that fail one, and need not.
    pub filters: Vec<FieldFilter>,
    pub zone: Zone,
}

impl ReadSpec {
    /// A spec for uncompressed UTF-8 that wants nothing yet.
    pub fn new(format: Format, zone: Zone) -> Self {
        Self {
            format,
            compression: Compression::None,
            encoding: None,
            fields: Vec::new(),
            wanted: Vec::new(),
            filters: Vec::new(),
            zone,
        }
    }

    /// Whether a reader can start in the middle of a file.
    pub fn is_splittable(&self) -> bool {
        let is_plain = self.compression == Compression::None && self.encoding.is_none();
        match &self.format {
            Format::Text { .. } => is_plain,
            Format::Json(options) => is_plain && options.by_line,
            Format::Parquet | Format::Orc => true,
        }
    }

    pub fn is_columnar(&self) -> bool {
        matches!(self.format, Format::Parquet | Format::Orc)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Format {
    Text {
        dialect: Dialect,
        header: Header,
        skip_lines: usize,
    },
    Json(JsonOptions),
    Parquet,
    Orc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Header {
    None,
    Names,
    NamesAndTypes,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JsonOptions {
    /// One document a line. Otherwise documents are framed by their brackets, and the file is one split.
    pub by_line: bool,
    pub root: Option<JsonPath>,
    pub strip_outer_array: bool,
    /// One for each field, by position. Without them fields are the keys of an object.
    pub paths: Vec<JsonPath>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    None,
    Gzip,
    Bzip2,
    Zstd,
    Lz4,
    Deflate,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    /// For a column of an Iceberg table. It decides how the column is found, in place of everything else here.
    pub in_table: Option<TableField>,
    /// Whether a file may lack the field.
    pub optional: bool,
    /// The value, as text, that stands in where a file or a JSON object lacks the field.
    pub default: Option<String>,
}

impl Field {
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wanted {
    /// An index into [`ReadSpec::fields`].
    pub field: usize,
    /// The type to convert to. Without one the column comes as the file has it: text from text and JSON.
    pub kind: Option<ColumnType>,
}

impl Wanted {
    pub(crate) fn convert(&self, array: &ArrayRef, zone: Zone) -> Result<Converted> {
        convert_array(
            array,
            &self
                .kind
                .clone()
                .unwrap_or_else(|| ColumnType::holding(array.data_type())),
            zone,
        )
    }
}

/// `field <comparison> literal`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldFilter {
    pub field: usize,
    pub comparison: Comparison,
    pub literal: String,
    /// Whether the literal was a number, which does not compare as text does.
    pub is_number: bool,
    /// The type that the field has in the comparison, if it is converted first.
    pub converted_to: Option<ColumnType>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparison {
    Less,
    LessOrEqual,
    Equal,
    GreaterOrEqual,
    Greater,
}
