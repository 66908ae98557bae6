//! What a Hive table has beyond its columns. The serialised form is part of the warehouse format.

use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};
use tideload_base::{ColumnType, Result};
use tideload_formats::convert::widen;
use tideload_formats::encode::DelimitedText;
use tideload_formats::text::Dialect;
use tideload_formats::{Format, Header};
use tideload_routing::{HashedAs, hive_hashes};

use super::Table;

/// Hive writes this for NULL in the name of a partition.
pub const HIVE_NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// Says how a Hive table is stored. Its partition columns are its last, and its files do not hold
/// them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hive {
    /// This is the format of its files.
    pub stored_as: StoredAs,
    /// This is the layout of its files if they are text, and else of text that LOAD DATA reads.
    pub text: DelimitedText,
    /// Says how rows are divided into buckets, if the table has CLUSTERED BY.
    pub bucketing: Option<Bucketing>,
    /// Whether the table is EXTERNAL, so that its files outlive it.
    pub is_external: bool,
    /// Whether other engines alter the table, so that a text file may lack columns that came later.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_shared: bool,
}

/// Names the format of a Hive table's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum StoredAs {
    /// The files are delimited text.
    #[default]
    TextFile,
    /// The files are Parquet.
    Parquet,
    /// The files are ORC.
    Orc,
}

/// Says how a Hive table divides the rows of a partition into buckets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bucketing {
    /// The columns with these indexes are hashed.
    pub columns: Vec<usize>,
    /// This is the number of buckets.
    pub buckets: u32,
    /// This is Hive's `bucketing_version`, 1 or 2, which picks the hash function.
    pub version: u8,
}

impl Bucketing {
    /// Returns the bucket of each row. `values` has an array for each of the bucket columns.
    pub fn assign(&self, table: &Table, values: &[ArrayRef]) -> Result<Vec<u32>> {
        let mut columns = Vec::new();
        for (column, array) in self.columns.iter().zip(values) {
            let hashed_as = match table.columns[*column].kind {
                ColumnType::TinyInt => HashedAs::TinyInt,
                ColumnType::SmallInt => HashedAs::SmallInt,
                ColumnType::Char(_) => HashedAs::Char,
                ColumnType::Varchar(_) => HashedAs::Varchar,
                _ => HashedAs::Plain,
            };
            columns.push((widen(array)?, hashed_as));
        }
        let hashes = hive_hashes(&columns, self.version)?;
        let bucket_of = |hash: i32| (hash & i32::MAX) as u32 % self.buckets;
        Ok(hashes.into_iter().map(bucket_of).collect())
    }
}

impl Table {
    /// Returns how many of the columns, from the first, the table's files hold.
    pub fn stored_columns(&self) -> usize {
        if self.hive.is_some() {
            self.columns.len() - self.partitioning.len()
        } else {
            self.columns.len()
        }
    }

    /// Whether it is an EXTERNAL Hive table, whose files are not ours to delete.
    pub fn is_external(&self) -> bool {
        self.hive.as_ref().is_some_and(|hive| hive.is_external)
    }

    /// Returns how many lines are skipped at the start of each text file.
    pub fn header_lines(&self) -> usize {
        self.properties
            .get("skip.header.line.count")
            .and_then(|count| count.trim().parse().ok())
            .unwrap_or(0)
    }

    /// Returns the format in which the files are read, if this is a Hive table.
    pub fn hive_format(&self) -> Option<Format> {
        let hive = self.hive.as_ref()?;
        Some(match hive.stored_as {
            StoredAs::TextFile => Format::Text {
                dialect: Dialect {
                    fills_missing_fields: hive.is_shared || !self.added_columns.is_empty(),
                    ..hive.text.dialect()
                },
                header: Header::None,
                skip_lines: self.header_lines(),
            },
            StoredAs::Parquet => Format::Parquet,
            StoredAs::Orc => Format::Orc,
        })
    }
}
