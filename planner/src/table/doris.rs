//! What a Doris table has beyond its Iceberg schema and spec. The serialised form is part of the warehouse format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tideload_formats::convert::Zone;

/// Holds the sequence of a table that declares only its type. `*` leaves it out.
pub const SEQUENCE_COLUMN: &str = "__doris_sequence_col__";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Doris {
    pub model: KeyModel,
    pub keys: Vec<String>,
    /// By column.
    pub aggregates: BTreeMap<String, Aggregate>,
    /// Among rows with equal keys, the greatest value in this column wins.
    pub sequence: Option<String>,
    pub partitions: Option<NamedPartitions>,
    /// If there are any, the last partition field is a bucket of one of them.
    pub hashed_by: Vec<String>,
    pub buckets: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum KeyModel {
    #[default]
    Duplicate,
    Unique,
    Aggregate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Aggregate {
    Sum,
    Min,
    Max,
    Replace,
    ReplaceIfNotNull,
}

impl Aggregate {
    pub const NAMES: [(&str, Self); 5] = [
        ("SUM", Self::Sum),
        ("MIN", Self::Min),
        ("MAX", Self::Max),
        ("REPLACE", Self::Replace),
        ("REPLACE_IF_NOT_NULL", Self::ReplaceIfNotNull),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NamedPartitions {
    pub columns: Vec<String>,
    pub is_range: bool,
    pub declared: Vec<NamedPartition>,
    /// How a row outside the declared partitions gets one.
    pub on_demand: Option<OnDemand>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedPartition {
    pub name: String,
    pub values: PartitionValues,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PartitionValues {
    /// From the first tuple, up to but not including the second. A tuple that is cut short is below all that start so.
    Range(Vec<Limit>, Vec<Limit>),
    /// No tuples: every row that no other partition lists.
    List(Vec<Vec<Limit>>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Null,
    Value(String),
    Max,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnDemand {
    AutoList,
    AutoRange(Unit),
    Dynamic(Dynamic),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dynamic {
    pub unit: Unit,
    /// In units from the one that a load starts in.
    pub start: i64,
    pub end: i64,
    pub prefix: String,
    /// Of a week or a month, from 1.
    pub first_day: u32,
    pub zone: Option<Zone>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

impl Unit {
    pub fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.to_lowercase().into()).ok()
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}
