//! The PARTITION clause of a load, an insert, a TRUNCATE or a DROP PARTITION.

use arrow::array::RecordBatch;
use tideload_base::{Error, Result, suggestion};
use tideload_formats::convert::{ColumnBuilder, Zone};
use tideload_routing::{PartitionField, Partitioner, Transform, Value};

use crate::ast::PartitionChoice;
use crate::table::same_name;
use crate::{HIVE_NULL_PARTITION, Table};

#[derive(Clone, Debug, Default)]
pub struct Chosen {
    /// Of named partitions.
    pub names: Vec<String>,
    /// Columns that the clause gives a value.
    pub values: Vec<(usize, Option<String>)>,
    /// The same, as places in a partition key.
    parts: Vec<(usize, Value)>,
}

pub fn choose_partitions(table: &Table, choice: &PartitionChoice) -> Result<Chosen> {
    let mut chosen = Chosen::default();
    super::mapping::refuse_repeats(choice.iter().map(|(name, _)| name), "the PARTITION clause")?;
    for (name, value) in choice {
        if let (Some(partitions), None) = (table.named_partitions(), value) {
            let known = || {
                partitions
                    .declared
                    .iter()
                    .map(|partition| partition.name.as_str())
            };
            let found = known()
                .find(|known| same_name(known, name))
                .or(partitions.on_demand.as_ref().map(|_| name.as_str()));
            let unknown = || {
                Error::statement(format_args!(
                    "table {} has no partition {name}{}",
                    table.name,
                    suggestion(name, known())
                ))
            };
            chosen.names.push(found.ok_or_else(unknown)?.to_owned());
            continue;
        }
        let field = table.position(name).map(|column| PartitionField {
            column,
            transform: Transform::Identity,
        });
        let place = table
            .partitioning
            .iter()
            .position(|own| Some(own) == field.as_ref());
        let Some((place, field)) = place
            .zip(field)
            .filter(|_| table.named_partitions().is_none())
        else {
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
        let (kind, text) = (
            &table.columns[field.column].kind,
            Some(value.clone()).filter(|value| value != HIVE_NULL_PARTITION),
        );
        let converted = ColumnBuilder::single(kind, Zone::UTC, text.as_deref());
        if !converted.issues.is_empty() || value.is_empty() {
            return Err(Error::statement(format_args!(
                "{value:?} is not a valid {kind} for partition column {name}"
            )));
        }
        chosen.parts.push((place, identity_value(converted.array)?));
        chosen.values.push((field.column, text));
    }
    Ok(chosen)
}

/// The one value of an array, as part of a partition key.
pub fn identity_value(array: arrow::array::ArrayRef) -> Result<Value> {
    let mut partitioner = Partitioner::new(&[PartitionField {
        column: 0,
        transform: Transform::Identity,
    }]);
    let number = partitioner.assign(&RecordBatch::try_from_iter_with_nullable([(
        "", array, true,
    )])?)?[0];
    Ok(partitioner.keys()[number as usize].0[0].clone())
}

impl Chosen {
    /// The columns that rows give values for.
    pub fn open_columns<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = usize> + 'a {
        table
            .visible()
            .filter(|column| self.values.iter().all(|(fixed, _)| fixed != column))
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.values.is_empty()
    }

    /// Whether it leaves no part of the partition to the rows.
    pub fn is_complete(&self, table: &Table) -> bool {
        !self.names.is_empty()
            || (!self.values.is_empty() && self.values.len() == table.partitioning.len())
    }

    /// `partition` comes from [`Table::partition_of`].
    pub fn includes(&self, partition: &[Value]) -> bool {
        let is_named =
            |name: &String| matches!(partition, [Value::Bytes(own)] if own == name.as_bytes());
        (self.names.is_empty() || self.names.iter().any(is_named))
            && self
                .parts
                .iter()
                .all(|(place, value)| partition.get(*place) == Some(value))
    }
}
