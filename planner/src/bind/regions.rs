//! Says which values of a table's partition fields some rows can have, so that a scan can pass over
//! the others.

use std::collections::BTreeSet;

use arrow::array::{ArrayRef, RecordBatch};
use tideload_formats::convert::{ColumnBuilder, Zone};
use tideload_routing::{PartitionField, PartitionKey, Partitioner, Transform, Value};

use super::Chosen;
use super::named_partitions::fields_of_named;
use crate::{Limit, NamedPartitions, PartitionValues, Table};

/// Every file is held against each region, so more than this are not worth listing.
const MAX_REGIONS: usize = 256;

/// The values of one partition field from `least` to `greatest`, both included. NULL is below all
/// other values, and an end that is `None` is open.
#[derive(Clone, Debug, Default)]
pub struct Interval {
    /// No value is below this one.
    pub least: Option<Value>,
    /// No value is above this one.
    pub greatest: Option<Value>,
}

impl Interval {
    /// Makes the interval of one value. With `None`, it holds all values.
    pub fn only(value: Option<Value>) -> Self {
        Self {
            least: value.clone(),
            greatest: value,
        }
    }

    /// Returns whether any value from `least` to `greatest` lies in the interval.
    pub fn overlaps(&self, least: &Value, greatest: &Value) -> bool {
        self.least.as_ref().is_none_or(|own| own <= greatest)
            && self.greatest.as_ref().is_none_or(|own| own >= least)
    }
}

/// An interval for each of the first fields of a partition spec.
pub type Region = Vec<Interval>;

/// Some of the partitions of one partition spec.
#[derive(Clone, Debug)]
pub enum Partitions {
    /// Any partition may be meant.
    All,
    /// The partitions that lie in one of these regions are meant.
    Within(Vec<Region>),
    /// The partitions whose first values are one of these lists are meant. All have one length.
    Listed(BTreeSet<Vec<Value>>),
}

/// Returns what a partition field makes of the one value in an array.
pub fn field_value(table: &Table, field: &PartitionField, value: ArrayRef) -> Option<Value> {
    let batch = RecordBatch::try_from_iter_with_nullable([("", value, true)]).ok()?;
    let mut partitioner = Partitioner::new(&[PartitionField {
        column: 0,
        transform: table.as_run(field).transform,
    }]);
    let partition = partitioner.assign(&batch).ok()?[0];
    let key = &partitioner.keys()[partition as usize];
    Some(key.0[0].clone())
}

impl Partitions {
    /// Returns the partitions of the table's spec that files with these keys are in.
    pub fn of_keys<'a>(table: &Table, keys: impl Iterator<Item = &'a PartitionKey>) -> Self {
        let mut listed = BTreeSet::new();
        for key in keys {
            // The key of a named partition ends with its name, which no spec has.
            let values = key.0.iter().take(table.partitioning.len());
            listed.insert(values.cloned().collect());
        }
        Self::Listed(listed)
    }

    /// Returns where the table's spec has the partitions, as a user sees them, that files with
    /// these keys are in.
    pub fn around_keys(table: &Table, keys: &[&PartitionKey]) -> Self {
        let Some(named) = table.named_partitions() else {
            let partitions = keys.iter().map(|key| table.partition_of(key).to_vec());
            return Self::Listed(partitions.collect());
        };
        let names: BTreeSet<String> = keys.iter().map(|key| table.partition_name(key)).collect();
        of_names(table, named, &Vec::from_iter(names), keys)
    }

    /// Returns where the table's spec has the partitions that a clause chooses. `keys` are those of
    /// some files in them.
    pub fn of_chosen(table: &Table, chosen: &Chosen, keys: &[&PartitionKey]) -> Self {
        if let Some(named) = table.named_partitions()
            && !chosen.names.is_empty()
        {
            return of_names(table, named, &chosen.names, keys);
        }
        let mut region = vec![Interval::default(); table.partitioning.len()];
        for (place, value) in &chosen.parts {
            region[*place] = Interval::only(Some(value.clone()));
        }
        Self::Within(vec![region])
    }
}

fn of_names(
    table: &Table,
    named: &NamedPartitions,
    names: &[String],
    keys: &[&PartitionKey],
) -> Partitions {
    if names.len() > MAX_REGIONS {
        return Partitions::All;
    }
    let mut regions = Vec::new();
    for name in names {
        let declared = named.declared.iter().find(|own| own.name == *name);
        match declared.map(|partition| &partition.values) {
            Some(PartitionValues::Range(lower, upper)) => {
                regions.push(of_range(table, named, lower, upper));
            }
            // The default partition lists nothing, and may hold anything.
            Some(PartitionValues::List(tuples)) if tuples.is_empty() => return Partitions::All,
            Some(PartitionValues::List(tuples)) => {
                regions.extend(tuples.iter().map(|tuple| of_tuple(table, named, tuple)));
            }
            None => match keys.iter().find(|key| table.partition_name(key) == *name) {
                Some(key) => regions.push(made_on_demand(table, named, key)),
                None => return Partitions::All,
            },
        }
    }
    if regions.len() > MAX_REGIONS {
        return Partitions::All;
    }
    Partitions::Within(regions)
}

/// Returns a field's value for one limit of a partition, or `None` if that tells nothing.
fn value_at(table: &Table, field: &PartitionField, limit: Option<&Limit>) -> Option<Value> {
    let Limit::Value(text) = limit? else {
        return None;
    };
    let kind = &table.columns[field.column].kind;
    let converted = ColumnBuilder::single(kind, Zone::UTC, Some(text));
    if !converted.issues.is_empty() {
        return None;
    }
    field_value(table, field, converted.array)
}

/// Returns the place of a field's column among the columns that decide a named partition.
fn place_of(table: &Table, named: &NamedPartitions, field: &PartitionField) -> Option<usize> {
    let is_its_column = |name: &String| table.position(name) == Some(field.column);
    named.columns.iter().position(is_its_column)
}

fn of_range(table: &Table, named: &NamedPartitions, lower: &[Limit], upper: &[Limit]) -> Region {
    let mut region = Vec::new();
    for field in &table.partitioning {
        let keeps_order = field.transform == Transform::Identity || field.transform.is_of_time();
        // A range of tuples bounds only its first column.
        if keeps_order && place_of(table, named, field) == Some(0) {
            region.push(Interval {
                least: value_at(table, field, lower.first()),
                greatest: value_at(table, field, upper.first()),
            });
        } else {
            region.push(Interval::default());
        }
    }
    region
}

fn of_tuple(table: &Table, named: &NamedPartitions, tuple: &[Limit]) -> Region {
    let mut region = Vec::new();
    for field in &table.partitioning {
        let limit = place_of(table, named, field).and_then(|place| tuple.get(place));
        region.push(Interval::only(value_at(table, field, limit)));
    }
    region
}

/// Returns the region of a partition that was never declared, from the key of one of its files.
fn made_on_demand(table: &Table, named: &NamedPartitions, key: &PartitionKey) -> Region {
    let fields = fields_of_named(table).unwrap_or_default();
    if !table.partitioning.starts_with(&fields) {
        return Region::new();
    }
    let mut region = Vec::new();
    for value in key.0.iter().take(fields.len()) {
        region.push(match value {
            // A week can reach into the year before, or the year after.
            Value::Int(unit) if named.is_range => Interval {
                least: Some(Value::Int(unit - 1)),
                greatest: Some(Value::Int(unit + 1)),
            },
            _ => Interval::only(Some(value.clone())),
        });
    }
    region
}
