//! The PARTITION clause of a load, an insert, a TRUNCATE or a DROP PARTITION.

use arrow::array::{ArrayRef, RecordBatch};
use tideload_base::{Error, Result, suggestion};
use tideload_formats::convert::{ColumnBuilder, Zone};
use tideload_routing::{PartitionField, Partitioner, Transform, Value};

use super::mapping::refuse_repeats;
use crate::ast::PartitionChoice;
use crate::table::same_name;
use crate::{HIVE_NULL_PARTITION, NamedPartitions, Table};

/// Holds a PARTITION clause that has been checked against its table. An empty one chooses all
/// partitions.
#[derive(Clone, Debug, Default)]
pub struct Chosen {
    /// These are the named partitions that the clause lists.
    pub names: Vec<String>,
    /// These are the columns that the clause gives a value, each as its index and the value's text.
    pub values: Vec<(usize, Option<String>)>,
    /// The same values, each with its place in a partition key.
    pub(super) parts: Vec<(usize, Value)>,
}

/// Checks a PARTITION clause against the table that it is for.
pub fn choose_partitions(table: &Table, choice: &PartitionChoice) -> Result<Chosen> {
    refuse_repeats(choice.iter().map(|(name, _)| name), "the PARTITION clause")?;
    let mut chosen = Chosen::default();
    for (name, value) in choice {
        if value.is_none()
            && let Some(partitions) = table.named_partitions()
        {
            chosen.names.push(find_named(table, partitions, name)?);
            continue;
        }
        let Some(place) = place_of_identity(table, name) else {
            let what = if value.is_some() {
                "column that it is partitioned by as it is"
            } else {
                "named partition or partition column"
            };
            return Err(Error::statement(format_args!(
                "table {} has no {what} called {name}",
                table.name
            )));
        };
        let Some(value) = value else { continue };
        let column = table.partitioning[place].column;
        let kind = &table.columns[column].kind;
        let text = if value == HIVE_NULL_PARTITION {
            None
        } else {
            Some(value.clone())
        };
        let converted = ColumnBuilder::single(kind, Zone::UTC, text.as_deref());
        if !converted.issues.is_empty() || value.is_empty() {
            return Err(Error::statement(format_args!(
                "{value:?} is not a valid {kind} for partition column {name}"
            )));
        }
        chosen.parts.push((place, identity_value(converted.array)?));
        chosen.values.push((column, text));
    }
    Ok(chosen)
}

/// Returns a partition's name as it was declared. Any name may be that of one made on demand.
fn find_named(table: &Table, partitions: &NamedPartitions, name: &str) -> Result<String> {
    for partition in &partitions.declared {
        if same_name(&partition.name, name) {
            return Ok(partition.name.clone());
        }
    }
    if partitions.on_demand.is_some() {
        return Ok(name.to_owned());
    }
    let known = partitions.declared.iter().map(|own| own.name.as_str());
    let hint = suggestion(name, known);
    Err(Error::statement(format_args!(
        "table {} has no partition {name}{hint}",
        table.name
    )))
}

/// Returns the index of the partition field that is this column without a transform. The fields of
/// a table with named partitions cannot be chosen by.
fn place_of_identity(table: &Table, column: &str) -> Option<usize> {
    if table.named_partitions().is_some() {
        return None;
    }
    let field = PartitionField {
        column: table.position(column)?,
        transform: Transform::Identity,
    };
    table.partitioning.iter().position(|own| *own == field)
}

/// Returns the one value of an array, as part of a partition key.
pub fn identity_value(array: ArrayRef) -> Result<Value> {
    let field = PartitionField {
        column: 0,
        transform: Transform::Identity,
    };
    let mut partitioner = Partitioner::new(&[field]);
    let batch = RecordBatch::try_from_iter_with_nullable([("", array, true)])?;
    let number = partitioner.assign(&batch)?[0];
    let key = &partitioner.keys()[number as usize];
    Ok(key.0[0].clone())
}

impl Chosen {
    /// Returns the columns that the clause leaves for the rows to give values for.
    pub fn open_columns<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = usize> + 'a {
        table
            .visible()
            .filter(|column| self.values.iter().all(|(fixed, _)| fixed != column))
    }

    /// Whether the clause names no partition and fixes no value.
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.values.is_empty()
    }

    /// Whether the clause leaves no part of the partition to the rows.
    pub fn is_complete(&self, table: &Table) -> bool {
        !self.names.is_empty()
            || (!self.values.is_empty() && self.values.len() == table.partitioning.len())
    }

    /// Whether the clause chooses this partition, which comes from [`Table::partition_of`].
    pub fn includes(&self, partition: &[Value]) -> bool {
        if !self.names.is_empty() {
            let [Value::Bytes(own)] = partition else {
                return false;
            };
            if !self.names.iter().any(|name| own == name.as_bytes()) {
                return false;
            }
        }
        self.parts
            .iter()
            .all(|(place, value)| partition.get(*place) == Some(value))
    }
}
