//! What to read from a file, and how: a plain value that travels in the plan.

mod dialect;
mod json_path;
mod new_fields;
mod spellings;
mod table_field;

use serde::{Deserialize, Serialize};
use tideload_base::ColumnType;

pub use self::dialect::{BlankRows, Dialect, Escapes, HeaderMatch};
pub use self::json_path::JsonPath;
pub use self::new_fields::NewFields;
pub use self::spellings::Spellings;
pub use self::table_field::{Naming, TableField};
use crate::convert::Zone;
use crate::limit::BatchLimit;

/// Describes the files of a source, and the columns to read from them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadSpec {
    /// The format of the files, with its options.
    pub format: Format,
    /// How a whole file of text or JSON is compressed.
    pub compression: Compression,
    /// The WHATWG label of the encoding of text or JSON, unless that is UTF-8.
    pub encoding: Option<String>,
    /// The glob that picks the members of a zip archive, unless all are read.
    pub zip_members: Option<String>,
    /// How values are written. It is `None` for a source that takes no properties, such as a table.
    pub spellings: Option<Spellings>,
    /// The columns that the first files had, if the fields were taken from those.
    pub inferred_columns: Option<Vec<String>>,
    /// What becomes of a file's other fields, if `fields` are just the columns of a load's table.
    pub new_fields: Option<NewFields>,
    /// The fields of a record. Delimited text has them by position, and other formats by name.
    pub fields: Vec<Field>,
    /// The columns to produce. A field that none of them names is skipped.
    pub wanted: Vec<Wanted>,
    /// Conditions that every selected row meets. A reader may skip rows that fail one, and need
    /// not.
    pub filters: Vec<FieldFilter>,
    /// The time zone in which conversions relate wall-clock times to instants.
    pub zone: Zone,
    /// How large a batch may be. Each process sets it from its own memory.
    #[serde(skip)]
    pub limit: BatchLimit,
    /// How many threads may share the work on a compressed file. Each process sets this too.
    #[serde(skip)]
    pub threads: usize,
}

impl ReadSpec {
    /// Makes a spec for uncompressed UTF-8 that wants nothing yet.
    pub fn new(format: Format, zone: Zone) -> Self {
        Self {
            format,
            compression: Compression::None,
            encoding: None,
            zip_members: None,
            spellings: None,
            inferred_columns: None,
            new_fields: None,
            fields: Vec::new(),
            wanted: Vec::new(),
            filters: Vec::new(),
            zone,
            limit: BatchLimit::default(),
            threads: 1,
        }
    }

    /// Returns whether a file's bytes are its text, with nothing to decompress, transcode or cut off.
    pub fn is_plain_utf8(&self) -> bool {
        self.compression == Compression::None && self.encoding.is_none() && self.footer_lines() == 0
    }

    /// Returns the dialect, if the format is delimited text.
    pub fn dialect(&self) -> Option<&Dialect> {
        match &self.format {
            Format::Text { dialect, .. } => Some(dialect),
            _ => None,
        }
    }

    pub(crate) fn footer_lines(&self) -> usize {
        self.dialect().map_or(0, |dialect| dialect.footer_lines)
    }
}

/// The format of a source file, with the options that only that format has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Format {
    /// The file is delimited text, such as CSV.
    Text {
        /// How fields and lines are delimited and quoted.
        dialect: Dialect,
        /// The lines that describe the fields, before the first record.
        header: Header,
        /// The number of lines to skip at the top of each file.
        skip_lines: usize,
    },
    /// The file holds JSON documents.
    Json(JsonOptions),
    /// The file is Apache Parquet.
    Parquet,
    /// The file is Apache ORC.
    Orc,
    /// The file is an Avro container.
    Avro,
    /// The file is Arrow IPC, as a file or as a stream.
    Arrow,
}

/// The lines at the top of delimited text that describe its fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Header {
    /// The first line is a record.
    None,
    /// The first line names the fields.
    Names,
    /// The first line names the fields. The second gives their types, and is ignored.
    NamesAndTypes,
}

impl Header {
    /// Returns the number of lines that the header takes.
    pub(crate) fn line_count(self) -> usize {
        match self {
            Self::None => 0,
            Self::Names => 1,
            Self::NamesAndTypes => 2,
        }
    }
}

/// Says how the rows and the fields of a JSON file are found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JsonOptions {
    /// Whether each line is one document. Otherwise documents are framed by their brackets, and the
    /// file is one split.
    pub by_line: bool,
    /// The part of each document that holds its rows, if that is not the whole document.
    pub root: Option<JsonPath>,
    /// Whether the document, or its `root`, is an array whose elements are the rows.
    pub strip_outer_array: bool,
    /// The path of each field, by position. Without paths, fields are the keys of an object.
    pub paths: Vec<JsonPath>,
}

/// How a whole file of text or JSON is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    /// The file is not compressed.
    None,
    /// The file is one or more gzip members.
    Gzip,
    /// The file is one or more bzip2 streams.
    Bzip2,
    /// The file is one or more Zstandard frames.
    Zstd,
    /// The file is LZ4 frames, or Hadoop's blocks of LZ4.
    Lz4,
    /// The file is Snappy's frames, or Hadoop's blocks of Snappy.
    Snappy,
    /// The file is one or more zlib streams.
    Deflate,
    /// The file is a zip archive, whose members are each read as a file.
    Zip,
}

/// A field that the records of a source have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// The name that is looked for in a header, an object or a file's schema.
    pub name: String,
    /// The column of an Iceberg table that this field is. If it is set, it alone decides how the
    /// column is found in a file.
    pub in_table: Option<TableField>,
    /// Whether a file may lack the field.
    pub optional: bool,
    /// Whether its column was added to the table later, so that a header may lack it.
    pub is_late: bool,
    /// The value, as text, that stands in where a file or a JSON object lacks the field.
    pub default: Option<String>,
}

impl Field {
    /// Makes a field that every file must have.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }
}

/// A column that a decoder produces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wanted {
    /// The field that the column is read from, as an index into [`ReadSpec::fields`].
    pub field: usize,
    /// The type to convert to. Without one the column comes as the file has it, which for text and
    /// JSON is as text.
    pub kind: Option<ColumnType>,
}

/// A condition of the form `field <comparison> literal`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldFilter {
    /// The field on the left, as an index into [`ReadSpec::fields`].
    pub field: usize,
    /// How the field must compare with the literal.
    pub comparison: Comparison,
    /// The value on the right, as text.
    pub literal: String,
    /// Whether the literal was a number, which does not compare as text does.
    pub is_number: bool,
    /// The type that the field has in the comparison, if it is converted first.
    pub converted_to: Option<ColumnType>,
}

/// The operator of a [`FieldFilter`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparison {
    /// The field is less than the literal.
    Less,
    /// The field is at most the literal.
    LessOrEqual,
    /// The field equals the literal.
    Equal,
    /// The field is at least the literal.
    GreaterOrEqual,
    /// The field is greater than the literal.
    Greater,
}
