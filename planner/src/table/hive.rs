//! What a Hive table has beyond its columns. The serialised form is part of the warehouse format.

use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};
use tideload_base::{ColumnType, Result};
use tideload_formats::convert::widen;
use tideload_formats::encode::DelimitedText;
use tideload_formats::{Format, Header};
use tideload_routing::{HashedAs, hive_hashes};

use super::Table;

pub const HIVE_NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// Its partition columns are its last, and its files do not hold them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hive {
    pub stored_as: StoredAs,
    /// Of its files if they are text, and else of text that LOAD DATA reads.
    pub text: DelimitedText,
    pub bucketing: Option<Bucketing>,
    /// Its files outlive it.
    pub is_external: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum StoredAs {
    #[default]
    TextFile,
    Parquet,
    Orc,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bucketing {
    pub columns: Vec<usize>,
    pub buckets: u32,
    pub version: u8,
}

impl Bucketing {
    /// `values` has an array for each of the columns.
    pub fn assign(&self, table: &Table, values: &[ArrayRef]) -> Result<Vec<u32>> {
        let column = |(column, array): (&usize, &ArrayRef)| {
            let hashed_as = match table.columns[*column].kind {
                ColumnType::TinyInt => HashedAs::TinyInt,
                ColumnType::SmallInt => HashedAs::SmallInt,
                ColumnType::Char(_) => HashedAs::Char,
                ColumnType::Varchar(_) => HashedAs::Varchar,
                _ => HashedAs::Plain,
            };
            Ok((widen(array)?, hashed_as))
        };
        let columns = self
            .columns
            .iter()
            .zip(values)
            .map(column)
            .collect::<Result<Vec<_>>>()?;
        Ok(hive_hashes(&columns, self.version)?
            .into_iter()
            .map(|hash| (hash & i32::MAX) as u32 % self.buckets)
            .collect())
    }
}

impl Table {
    /// How many of the columns its files hold.
    pub fn stored_columns(&self) -> usize {
        self.columns.len()
            - if self.hive.is_some() {
                self.partitioning.len()
            } else {
                0
            }
    }

    /// Whether it is an EXTERNAL Hive table, whose files are not ours to delete.
    pub fn is_external(&self) -> bool {
        self.hive.as_ref().is_some_and(|hive| hive.is_external)
    }

    pub fn header_lines(&self) -> usize {
        self.properties
            .get("skip.header.line.count")
            .and_then(|count| count.trim().parse().ok())
            .unwrap_or(0)
    }

    /// How the files of a Hive table are read.
    pub fn hive_format(&self) -> Option<Format> {
        let hive = self.hive.as_ref()?;
        Some(match hive.stored_as {
            StoredAs::TextFile => Format::Text {
                dialect: hive.text.dialect(),
                header: Header::None,
                skip_lines: self.header_lines(),
            },
            StoredAs::Parquet => Format::Parquet,
            StoredAs::Orc => Format::Orc,
        })
    }
}
