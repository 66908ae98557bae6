//! Rules out a table's files by their partitions, their buckets and their column bounds.

use std::collections::HashMap;

use arrow::array::{ArrayRef, RecordBatch};
use tideload_base::ColumnType;
use tideload_catalog::TableFile;
use tideload_formats::convert::{ColumnBuilder, Zone};
use tideload_formats::{Comparison, FieldFilter, rules_out};
use tideload_planner::{Bucketing, Table};
use tideload_routing::{PartitionField, Partitioner, Transform, Value};

use super::file_set::Sample;

/// Decides which files of a table may hold rows that a scan wants.
pub(super) struct Pruner<'a> {
    table: &'a Table,
    filters: &'a [FieldFilter],
    zone: Zone,
    hive_buckets: Vec<HiveBucket>,
    /// For each column and bucket transform met so far, the one bucket that the filters allow, or
    /// `None` if they allow several.
    iceberg_buckets: HashMap<(usize, Transform), Option<Value>>,
}

/// Says that every wanted row is in a Hive bucket whose number, divided by `modulus`, leaves
/// `remainder`.
struct HiveBucket {
    remainder: u32,
    modulus: u32,
}

impl<'a> Pruner<'a> {
    /// Prepares to prune for a scan that has these filters and this TABLESAMPLE clause.
    pub(super) fn new(
        table: &'a Table,
        filters: &'a [FieldFilter],
        sample: Option<&Sample>,
        zone: Zone,
    ) -> Self {
        let mut hive_buckets = Vec::new();
        if let Some(bucketing) = table.bucketing() {
            if let Some(bucket) = filtered_hive_bucket(table, bucketing, filters, zone) {
                hive_buckets.push(bucket);
            }
            if let Some(sample) = sample
                && sample.bucketing.columns == bucketing.columns
            {
                hive_buckets.push(sampled_hive_bucket(bucketing, sample));
            }
        }
        Self {
            table,
            filters,
            zone,
            hive_buckets,
            iceberg_buckets: HashMap::new(),
        }
    }

    /// Whether the file may hold a wanted row. The answer is yes whenever there is doubt.
    pub(super) fn admits(&mut self, file: &TableFile) -> bool {
        self.is_in_iceberg_buckets(file)
            && self.is_in_hive_buckets(file)
            && !self
                .filters
                .iter()
                .any(|filter| self.is_ruled_out(file, filter))
    }

    fn is_in_iceberg_buckets(&mut self, file: &TableFile) -> bool {
        for (field, value) in partition_values(file) {
            if !matches!(field.transform, Transform::Bucket(_)) {
                continue;
            }
            let wanted = self
                .iceberg_buckets
                .entry((field.column, field.transform))
                .or_insert_with(|| filtered_partition(self.table, field, self.filters, self.zone));
            if let Some(wanted) = wanted
                && *wanted != *value
            {
                return false;
            }
        }
        true
    }

    fn is_in_hive_buckets(&self, file: &TableFile) -> bool {
        let Some(bucket) = file.bucket else {
            return true;
        };
        self.hive_buckets
            .iter()
            .all(|wanted| bucket % wanted.modulus == wanted.remainder)
    }

    fn is_ruled_out(&self, file: &TableFile, filter: &FieldFilter) -> bool {
        // No comparison holds for NULL.
        for (field, value) in partition_values(file) {
            if field.column == filter.field
                && field.transform != Transform::Void
                && *value == Value::Null
            {
                return true;
            }
        }
        // Engines do not agree on the order of UUIDs, so their bounds say nothing.
        if self.table.columns[filter.field].kind == ColumnType::Uuid {
            return false;
        }
        match &file.bounds[filter.field] {
            Some((least, greatest)) => rules_out(filter, least, greatest, self.zone),
            None => false,
        }
    }
}

/// Pairs each field that a file was partitioned by with the file's value for it.
fn partition_values(file: &TableFile) -> impl Iterator<Item = (&PartitionField, &Value)> {
    let fields = file.partitioning.as_deref().unwrap_or_default();
    fields.iter().zip(file.partition.0.iter())
}

/// Returns the one value of a column that the filters allow, if an equality fixes it exactly.
fn required_value(
    table: &Table,
    column: usize,
    filters: &[FieldFilter],
    zone: Zone,
) -> Option<ArrayRef> {
    let kind = &table.columns[column].kind;
    if kind.is_float() || kind.is_binary() {
        return None;
    }
    let equality = filters.iter().find(|filter| {
        filter.field == column
            && filter.comparison == Comparison::Equal
            && filter.is_number == kind.is_number()
    })?;
    let value = ColumnBuilder::single(kind, zone, Some(&equality.literal));
    if !value.issues.is_empty() {
        return None;
    }
    Some(value.array)
}

/// Returns the one value of a partition field that the filters allow, if they fix its column.
fn filtered_partition(
    table: &Table,
    field: &PartitionField,
    filters: &[FieldFilter],
    zone: Zone,
) -> Option<Value> {
    let value = required_value(table, field.column, filters, zone)?;
    let batch = RecordBatch::try_from_iter([("", value)]).ok()?;
    let mut partitioner = Partitioner::new(&[PartitionField {
        column: 0,
        transform: table.as_run(field).transform,
    }]);
    let partition = partitioner.assign(&batch).ok()?[0];
    let key = &partitioner.keys()[partition as usize];
    Some(key.0[0].clone())
}

/// Returns the one Hive bucket that the filters allow, if they fix every bucket column.
fn filtered_hive_bucket(
    table: &Table,
    bucketing: &Bucketing,
    filters: &[FieldFilter],
    zone: Zone,
) -> Option<HiveBucket> {
    let mut values = Vec::new();
    for &column in &bucketing.columns {
        values.push(required_value(table, column, filters, zone)?);
    }
    let buckets = bucketing.assign(table, &values).ok()?;
    Some(HiveBucket {
        remainder: buckets[0],
        modulus: bucketing.buckets,
    })
}

/// Returns the buckets that a sample of the table's own bucket columns can draw from. A row's two
/// buckets come from one hash, so they agree modulo any common divisor of the two bucket counts.
fn sampled_hive_bucket(bucketing: &Bucketing, sample: &Sample) -> HiveBucket {
    let divides_both = |divisor: &u32| {
        bucketing.buckets.is_multiple_of(*divisor)
            && sample.bucketing.buckets.is_multiple_of(*divisor)
    };
    let modulus = (1..=bucketing.buckets).rfind(divides_both).unwrap_or(1);
    HiveBucket {
        remainder: sample.bucket % modulus,
        modulus,
    }
}
