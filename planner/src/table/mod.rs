//! A table as the planner sees it.

mod doris;
mod hive;
mod locate;
mod partition_name;
mod print;
mod unit;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use tideload_base::{ColumnType, Error, ErrorKind, Properties, Result, TableName, suggestion};
use tideload_routing::{PartitionField, PartitionKey, Transform, Value};

pub use self::doris::*;
pub use self::hive::*;
pub use self::locate::Locator;
pub(crate) use self::locate::encode_tuple;
pub(crate) use self::partition_name::value_text;
pub use self::print::Spelling;
pub use self::unit::Unit;

/// Defines a table: its columns, and how its rows are laid out in files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    /// This is the table's name.
    pub name: TableName,
    /// These are all its columns, in order, hidden ones included.
    pub columns: Vec<Column>,
    /// These fields decide the partition of a row.
    pub partitioning: Vec<PartitionField>,
    /// This is the text of the COMMENT clause.
    pub comment: Option<String>,
    /// These properties are stored with the table.
    pub properties: Properties,
    /// The rows in each file are sorted by these keys.
    #[serde(default)]
    pub order: Vec<SortKey>,
    /// A table defined with Doris's clauses has this too.
    #[serde(default)]
    pub doris: Option<Doris>,
    /// A Hive table has this too. Any other table is an Iceberg table.
    #[serde(default)]
    pub hive: Option<Hive>,
    /// These name the columns that were added after the table was made, which older files lack.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub added_columns: Vec<String>,
}

/// Describes one key that the rows of a file are sorted by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SortKey {
    /// Rows are compared by this column, after its transform.
    pub field: PartitionField,
    /// Whether greater values come first.
    pub is_descending: bool,
    /// Whether NULLs come before all values.
    pub are_nulls_first: bool,
}

impl SortKey {
    /// Makes a key that sorts a column upwards, with NULLs first.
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

/// Describes one column of a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// This is the column's name. Names are compared without regard to case.
    pub name: String,
    /// This is the type of its values.
    pub kind: ColumnType,
    /// Whether it may hold NULL.
    pub is_nullable: bool,
    /// The column gets this value if a load gives it none.
    pub default: Option<ColumnDefault>,
    /// This is the text of the COMMENT clause.
    pub comment: Option<String>,
}

/// Says what a column gets if a load gives it no value. The serialised form is part of the
/// warehouse format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnDefault {
    /// The column gets this text, converted to its type.
    Value(String),
    /// The column gets the date on which the statement began.
    CurrentDate,
    /// The column gets the time at which the statement began.
    CurrentTimestamp,
}

impl Column {
    /// Makes a nullable column without a default or a comment.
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

/// Whether two names are equal without regard to case.
pub(crate) fn same_name(one: &str, other: &str) -> bool {
    if one.is_ascii() && other.is_ascii() {
        return one.eq_ignore_ascii_case(other);
    }
    one.to_lowercase() == other.to_lowercase()
}

impl Table {
    /// Returns the index of the column with this name, in any case.
    pub fn position(&self, column: &str) -> Option<usize> {
        self.columns
            .iter()
            .position(|own| same_name(&own.name, column))
    }

    /// Returns the index of each column, by its name in lower case. It saves a search for each of
    /// many names.
    pub(crate) fn positions(&self) -> HashMap<String, usize> {
        let mut positions = HashMap::new();
        for (index, column) in self.columns.iter().enumerate() {
            positions.entry(column.name.to_lowercase()).or_insert(index);
        }
        positions
    }

    /// Returns the index of the column with this name, or an error that suggests a similar name.
    pub fn require(&self, column: &str) -> Result<usize> {
        if let Some(position) = self.position(column) {
            return Ok(position);
        }
        let hint = suggestion(column, self.columns.iter().map(|own| own.name.as_str()));
        Err(Error::new(
            ErrorKind::MissingColumn,
            format_args!("table {} has no column {column}{hint}", self.name),
        ))
    }

    /// Returns the indexes of the columns that `*` and a load without a field list stand for.
    pub fn visible(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(|column| self.columns[*column].name != SEQUENCE_COLUMN)
    }

    /// Returns the named partitions, if this is a Doris table that has them.
    pub fn named_partitions(&self) -> Option<&NamedPartitions> {
        self.doris.as_ref()?.partitions.as_ref()
    }

    /// Returns the bucketing, if this is a Hive table with CLUSTERED BY.
    pub fn bucketing(&self) -> Option<&Bucketing> {
        self.hive.as_ref()?.bucketing.as_ref()
    }

    /// Returns the Doris definition, if rows with equal keys are merged.
    pub fn keyed(&self) -> Option<&Doris> {
        self.doris
            .as_ref()
            .filter(|doris| doris.model != KeyModel::Duplicate)
    }

    /// Returns the fields that decide the file of a row. A named partition or a Hive bucket is no
    /// transform of one column, so a batch carries it as one more column after the table's, and it
    /// is the last part of a key.
    pub fn key_fields(&self) -> Vec<PartitionField> {
        let mut fields = Vec::new();
        for field in &self.partitioning {
            fields.push(self.as_run(field));
        }
        if self.named_partitions().is_some() || self.bucketing().is_some() {
            fields.push(PartitionField {
                column: self.columns.len(),
                transform: Transform::Identity,
            });
        }
        fields
    }

    /// Returns the field with the transform that computes it from a batch's column. Only the bucket
    /// of a UUID differs from what the table declares.
    pub fn as_run(&self, field: &PartitionField) -> PartitionField {
        let mut transform = field.transform;
        if let Transform::Bucket(buckets) = transform
            && self.columns[field.column].kind == ColumnType::Uuid
        {
            transform = Transform::BucketOfUuid(buckets);
        }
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

    /// Returns the part of a file's key that a user calls its partition, which leaves out Hive's or
    /// Doris's bucket.
    pub fn partition_of<'a>(&self, key: &'a PartitionKey) -> &'a [Value] {
        let parts = &key.0;
        if self.named_partitions().is_some() {
            let last = parts.len().saturating_sub(1);
            return &parts[last..];
        }
        let count = self.fields_before_bucket().len();
        &parts[..count.min(parts.len())]
    }

    /// Returns the partition fields without the last, if that is the bucket of a Doris table.
    fn fields_before_bucket(&self) -> &[PartitionField] {
        if let Some(doris) = &self.doris
            && !doris.hashed_by.is_empty()
            && let Some((_bucket, others)) = self.partitioning.split_last()
        {
            return others;
        }
        &self.partitioning
    }

    /// Whether the table has partitions. Hive's and Doris's buckets do not count.
    pub fn is_partitioned(&self) -> bool {
        let any_key = PartitionKey(vec![Value::Null; self.key_fields().len()].into());
        !self.partition_of(&any_key).is_empty()
    }
}
