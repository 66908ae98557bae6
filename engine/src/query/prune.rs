//! Rules out a table's files by their column bounds and their buckets.

use std::collections::HashMap;

use arrow::array::{ArrayRef, RecordBatch};
use tideload_base::ColumnType;
use tideload_catalog::TableFile;
use tideload_formats::convert::{ColumnBuilder, Zone};
use tideload_formats::{Comparison, FieldFilter, rules_out};
use tideload_planner::Table;
use tideload_routing::{PartitionField, Partitioner, Transform, Value};

use super::relation::Sample;

/// The one value of a column that the filters admit.
fn required(table: &Table, column: usize, filters: &[FieldFilter], zone: Zone) -> Option<ArrayRef> {
    let kind = &table.columns[column].kind;
    let is_exact = !kind.is_float() && !kind.is_binary();
    let is_equality = |filter: &&FieldFilter| {
        filter.field == column
            && filter.comparison == Comparison::Equal
            && filter.is_number == kind.is_number()
    };
    let literal =
        ColumnBuilder::single(kind, zone, Some(&filters.iter().find(is_equality)?.literal));
    (is_exact && literal.issues.is_empty()).then_some(literal.array)
}

fn transformed(value: ArrayRef, transform: Transform) -> Option<Value> {
    let mut partitioner = Partitioner::new(&[PartitionField {
        column: 0,
        transform,
    }]);
    let number = partitioner
        .assign(&RecordBatch::try_from_iter([("", value)]).ok()?)
        .ok()?[0];
    Some(partitioner.keys()[number as usize].0[0].clone())
}

/// The Hive bucket that all the rows are in, and of how many buckets that is said.
fn hive_buckets(
    table: &Table,
    filters: &[FieldFilter],
    sample: Option<&Sample>,
    zone: Zone,
) -> Vec<(u32, u32)> {
    let Some(bucketing) = table.bucketing() else {
        return Vec::new();
    };
    let values = bucketing
        .columns
        .iter()
        .map(|column| required(table, *column, filters, zone))
        .collect::<Option<Vec<_>>>();
    let by_value = values
        .and_then(|values| Some((bucketing.assign(table, &values).ok()?[0], bucketing.buckets)));
    let by_sample = sample
        .filter(|sample| sample.bucketing.columns == bucketing.columns)
        .map(|sample| {
            let common = (1..=bucketing.buckets)
                .rfind(|count| {
                    bucketing.buckets % count == 0 && sample.bucketing.buckets % count == 0
                })
                .unwrap_or(1);
            (sample.bucket % common, common)
        });
    by_value.into_iter().chain(by_sample).collect()
}

/// True whenever there is doubt.
pub(super) fn admits(
    table: &Table,
    filters: &[FieldFilter],
    sample: Option<&Sample>,
    zone: Zone,
) -> impl FnMut(&TableFile) -> bool {
    let (hive_buckets, mut wanted) = (hive_buckets(table, filters, sample, zone), HashMap::new());
    move |file| {
        let fields = file
            .partitioning
            .iter()
            .flat_map(|fields| fields.iter())
            .zip(file.partition.0.iter());
        let is_in_partition = fields
            .clone()
            .filter(|(field, _)| matches!(field.transform, Transform::Bucket(_)))
            .all(|(field, value)| {
                let wanted = wanted.entry((field.column, field.transform));
                let transform = table.as_run(field).transform;
                let wanted = wanted.or_insert_with(|| {
                    transformed(required(table, field.column, filters, zone)?, transform)
                });
                wanted.as_ref().is_none_or(|wanted| wanted == value)
            });
        let is_ruled_out = |filter: &FieldFilter| {
            // No comparison holds for NULL.
            let is_null = |(field, value): (&PartitionField, &Value)| {
                field.column == filter.field
                    && field.transform != Transform::Void
                    && *value == Value::Null
            };
            // Engines do not agree on the order of UUIDs, so their bounds say nothing.
            let is_ordered = table.columns[filter.field].kind != ColumnType::Uuid;
            let bounds = file.bounds[filter.field].as_ref();
            fields.clone().any(is_null)
                || (is_ordered
                    && bounds
                        .is_some_and(|(least, greatest)| rules_out(filter, least, greatest, zone)))
        };
        let is_in_bucket = hive_buckets
            .iter()
            .all(|(bucket, of)| file.bucket.is_none_or(|own| own % of == *bucket));
        is_in_partition && is_in_bucket && !filters.iter().any(is_ruled_out)
    }
}
