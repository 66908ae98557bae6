//! Rules out a table's files by their column bounds and their buckets.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use tideload_catalog::TableFile;
use tideload_formats::convert::{ColumnBuilder, Zone};
use tideload_formats::{ColumnType, Comparison, FieldFilter, rules_out};
use tideload_routing::{PartitionField, Partitioner, Transform, Value};

/// The partition value that every row has which meets an equality.
fn required_value(filter: &FieldFilter, transform: Transform, kind: &ColumnType, zone: Zone) -> Option<Value> {
    if filter.comparison != Comparison::Equal
        || kind.is_float()
        || *kind == ColumnType::Binary
        || kind.is_number() != filter.is_number
    {
        return None;
    }
    let literal =
        Some(ColumnBuilder::single(kind, zone, Some(&filter.literal))).filter(|literal| literal.issues.is_empty())?;
    let mut partitioner = Partitioner::new(&[PartitionField { column: 0, transform }]);
    let number = partitioner.assign(&RecordBatch::try_from_iter([("", literal.array)]).ok()?).ok()?[0];
    Some(partitioner.keys()[number as usize].0[0].clone())
}

/// True whenever there is doubt.
pub(super) fn admits(filters: &[FieldFilter], kinds: &[ColumnType], zone: Zone) -> impl FnMut(&TableFile) -> bool {
    let mut required = HashMap::new();
    move |file| {
        filters.iter().enumerate().all(|(index, filter)| {
            let fields = file.partitioning.iter().flat_map(|fields| fields.iter()).zip(file.partition.0.iter());
            let mut buckets = fields
                .filter(|(field, _)| field.column == filter.field && matches!(field.transform, Transform::Bucket(_)));
            let is_in_bucket = buckets.all(|(field, value)| {
                let wanted = required.entry((index, field.transform));
                let wanted =
                    wanted.or_insert_with(|| required_value(filter, field.transform, &kinds[filter.field], zone));
                wanted.as_ref().is_none_or(|wanted| wanted == value)
            });
            is_in_bucket
                && !file.bounds[filter.field]
                    .as_ref()
                    .is_some_and(|(least, greatest)| rules_out(filter, least, greatest, zone))
        })
    }
}
