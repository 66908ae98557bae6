//! A table as the planner sees it.

mod directories;
mod doris;
mod hive;
mod locate;
mod print;

use serde::{Deserialize, Serialize};
use tideload_base::{ColumnType, Error, Properties, Result, TableName, suggestion};
use tideload_routing::{PartitionField, PartitionKey, Transform, Value};

pub use self::directories::NAMED_PARTITION_DIRECTORY;
pub use self::doris::*;
pub use self::hive::*;
pub use self::locate::Locator;
pub(crate) use self::locate::encode_tuple;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    pub name: TableName,
    pub columns: Vec<Column>,
    pub partitioning: Vec<PartitionField>,
    pub comment: Option<String>,
    pub properties: Properties,
    /// Of the rows in each file.
    #[serde(default)]
    pub order: Vec<SortKey>,
    #[serde(default)]
    pub doris: Option<Doris>,
    #[serde(default)]
    pub hive: Option<Hive>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SortKey {
    pub field: PartitionField,
    pub is_descending: bool,
    pub are_nulls_first: bool,
}

impl SortKey {
    pub fn ascending(column: usize) -> Self {
        Self {
            field: PartitionField {
                column,
                transform: Transform::Identity,
            },
            is_descending: false,
            are_nulls_first: true,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: ColumnType,
    pub is_nullable: bool,
    pub default: Option<ColumnDefault>,
    pub comment: Option<String>,
}

/// The serialised form is part of the warehouse format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnDefault {
    Value(String),
    CurrentDate,
    CurrentTimestamp,
}

impl Column {
    pub fn new(name: String, kind: ColumnType) -> Self {
        Self {
            name,
            kind,
            is_nullable: true,
            default: None,
            comment: None,
        }
    }
}

pub(crate) fn same_name(one: &str, other: &str) -> bool {
    one.to_lowercase() == other.to_lowercase()
}

pub fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub fn quote_text(text: &str) -> String {
    format!(
        "\"{}\"",
        text.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n")
    )
}

impl Table {
    pub fn position(&self, column: &str) -> Option<usize> {
        self.columns
            .iter()
            .position(|own| same_name(&own.name, column))
    }

    pub fn require(&self, column: &str) -> Result<usize> {
        self.position(column).ok_or_else(|| {
            let hint = suggestion(column, self.columns.iter().map(|own| own.name.as_str()));
            Error::statement(format_args!(
                "table {} has no column {column}{hint}",
                self.name
            ))
        })
    }

    /// The columns that `*` and a load without a field list stand for.
    pub fn visible(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(|column| self.columns[*column].name != SEQUENCE_COLUMN)
    }

    pub fn named_partitions(&self) -> Option<&NamedPartitions> {
        self.doris.as_ref()?.partitions.as_ref()
    }

    pub fn bucketing(&self) -> Option<&Bucketing> {
        self.hive.as_ref()?.bucketing.as_ref()
    }

    /// The definition, if rows with equal keys are merged.
    pub fn keyed(&self) -> Option<&Doris> {
        self.doris
            .as_ref()
            .filter(|doris| doris.model != KeyModel::Duplicate)
    }

    /// What decides the file of a row. A named partition or a Hive bucket is no transform of one column, so a batch
    /// carries it as one more column after the table's, and it is the last part of a key.
    pub fn key_fields(&self) -> Vec<PartitionField> {
        let extra = PartitionField {
            column: self.columns.len(),
            transform: Transform::Identity,
        };
        let has_extra = self.named_partitions().is_some() || self.bucketing().is_some();
        self.partitioning
            .iter()
            .map(|field| self.as_run(field))
            .chain(has_extra.then_some(extra))
            .collect()
    }

    /// The field with the transform that computes it from a batch's column.
    pub fn as_run(&self, field: &PartitionField) -> PartitionField {
        let transform = match (field.transform, &self.columns[field.column].kind) {
            (Transform::Bucket(buckets), ColumnType::Uuid) => Transform::BucketOfUuid(buckets),
            (transform, _) => transform,
        };
        PartitionField {
            column: field.column,
            transform,
        }
    }

    /// Whether a column has a type that Iceberg has only from format version 3.
    pub fn has_nanoseconds(&self) -> bool {
        self.columns
            .iter()
            .any(|column| column.kind.has_leaf(&ColumnType::is_in_nanoseconds))
    }

    /// The part of a file's key that a user calls its partition: without Hive's or Doris's bucket.
    pub fn partition_of<'a>(&self, key: &'a PartitionKey) -> &'a [Value] {
        let is_hashed = self
            .doris
            .as_ref()
            .is_some_and(|doris| !doris.hashed_by.is_empty());
        match self.named_partitions() {
            Some(_) => &key.0[key.0.len().saturating_sub(1)..],
            None => {
                &key.0[..self
                    .partitioning
                    .len()
                    .saturating_sub(is_hashed.into())
                    .min(key.0.len())]
            }
        }
    }

    pub fn is_partitioned(&self) -> bool {
        !self
            .partition_of(&PartitionKey(
                vec![Value::Null; self.key_fields().len()].into(),
            ))
            .is_empty()
    }
}
