//! What a Doris table has beyond its Iceberg schema and spec. The serialised form is part of the
//! warehouse format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tideload_formats::convert::Zone;

use super::Unit;

/// This hidden column holds the sequence of a table that declares only the sequence's type. `*`
/// leaves it out.
pub const SEQUENCE_COLUMN: &str = "__doris_sequence_col__";

/// Holds the keys, named partitions and distribution of a Doris table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Doris {
    /// Says what happens to rows with equal keys.
    pub model: KeyModel,
    /// These are the names of the key columns.
    pub keys: Vec<String>,
    /// Says how each other column of an AGGREGATE KEY table is combined, by its name.
    pub aggregates: BTreeMap<String, Aggregate>,
    /// Among rows with equal keys, the greatest value in this column wins.
    pub sequence: Option<String>,
    /// These are the named partitions, if the table has any.
    pub partitions: Option<NamedPartitions>,
    /// These are the columns of DISTRIBUTED BY HASH. If there are any, the last partition field is
    /// a bucket of one of them.
    pub hashed_by: Vec<String>,
    /// This is the number of buckets, if the table has DISTRIBUTED BY.
    pub buckets: Option<u32>,
    /// Whether all this only stands for the identifier fields of an Iceberg table. Other engines do
    /// not keep those unique, so the table may have rows with equal keys.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_implied: bool,
}

impl Doris {
    /// Gives each column that the clauses name the name that `new_name` returns for it.
    pub fn rename_columns(&mut self, new_name: impl Fn(&str) -> String) {
        let mut names: Vec<&mut String> = self.keys.iter_mut().collect();
        names.extend(&mut self.sequence);
        names.extend(&mut self.hashed_by);
        if let Some(partitions) = &mut self.partitions {
            names.extend(&mut partitions.columns);
        }
        for name in names {
            *name = new_name(name);
        }
        for (name, aggregate) in std::mem::take(&mut self.aggregates) {
            self.aggregates.insert(new_name(&name), aggregate);
        }
    }
}

/// Says what a Doris table does with rows whose keys are equal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum KeyModel {
    /// All the rows are kept.
    #[default]
    Duplicate,
    /// One row replaces the others.
    Unique,
    /// The rows are combined, with an [`Aggregate`] for each column outside the key.
    Aggregate,
}

/// Says how the values of a column are combined among rows with equal keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Aggregate {
    /// The values are added up.
    Sum,
    /// The least value is kept.
    Min,
    /// The greatest value is kept.
    Max,
    /// The last value is kept.
    Replace,
    /// The last value that is not NULL is kept.
    ReplaceIfNotNull,
}

impl Aggregate {
    /// Pairs every aggregate with its name in SQL, in the order of the variants.
    pub const NAMES: [(&str, Self); 5] = [
        ("SUM", Self::Sum),
        ("MIN", Self::Min),
        ("MAX", Self::Max),
        ("REPLACE", Self::Replace),
        ("REPLACE_IF_NOT_NULL", Self::ReplaceIfNotNull),
    ];

    /// Returns the aggregate's name in SQL.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

/// Describes Doris's partitions, which have names and hold ranges or lists of values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NamedPartitions {
    /// The values of the columns with these names decide a row's partition.
    pub columns: Vec<String>,
    /// Whether the partitions hold ranges, as opposed to lists.
    pub is_range: bool,
    /// These partitions were declared by CREATE TABLE or ALTER TABLE.
    pub declared: Vec<NamedPartition>,
    /// Says how a row outside the declared partitions gets one, if it does.
    pub on_demand: Option<OnDemand>,
}

impl NamedPartitions {
    /// Returns the unit of time that each partition made on demand spans, if they are ranges.
    pub(crate) fn unit_on_demand(&self) -> Option<Unit> {
        self.on_demand.as_ref()?.unit()
    }
}

/// Describes one declared partition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedPartition {
    /// This is the partition's name, as it was written.
    pub name: String,
    /// Rows with these values belong to it.
    pub values: PartitionValues,
}

/// Says which rows a named partition holds. A tuple has a [`Limit`] for each partition column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PartitionValues {
    /// The partition holds the rows from the first tuple, up to but not including the second. A
    /// tuple that is cut short is below all that start with it.
    Range(Vec<Limit>, Vec<Limit>),
    /// The partition holds these tuples. With none, it holds every row that no other partition
    /// lists.
    List(Vec<Vec<Limit>>),
}

/// Stands for one value in the definition of a partition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    /// The value is NULL.
    Null,
    /// The value is this text, converted to the column's type.
    Value(String),
    /// The value is MAXVALUE, which is above all others.
    Max,
}

/// Says how partitions come to be without being declared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnDemand {
    /// Each distinct tuple of values gets a partition.
    AutoList,
    /// Each unit of time gets a partition.
    AutoRange(Unit),
    /// Each unit of time in a window around the present gets a partition.
    Dynamic(Dynamic),
}

impl OnDemand {
    /// Returns the unit of time that each partition spans, if the partitions are ranges.
    pub(super) fn unit(&self) -> Option<Unit> {
        match self {
            Self::AutoRange(unit) => Some(*unit),
            Self::Dynamic(dynamic) => Some(dynamic.unit),
            Self::AutoList => None,
        }
    }
}

/// Holds Doris's `dynamic_partition` properties.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dynamic {
    /// Each partition spans one of this unit.
    pub unit: Unit,
    /// This is the first partition, counted in units from the one that a load starts in.
    pub start: i64,
    /// This is the last partition, counted like `start`.
    pub end: i64,
    /// The name of every partition starts with this.
    pub prefix: String,
    /// A week or a month starts on this day, which counts from 1.
    pub first_day: u32,
    /// The present is taken in this zone, or with `None` in that of the load.
    pub zone: Option<Zone>,
}
