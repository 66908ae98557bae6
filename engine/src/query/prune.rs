//! Rules out a table's files by their partitions, their buckets and their column bounds.

use std::collections::BTreeSet;

use arrow::array::{Array, ArrayRef};
use tideload_base::{ColumnType, Result};
use tideload_catalog::{Selected, Selection, StoredTable, TableFile};
use tideload_formats::convert::{ColumnBuilder, Zone};
use tideload_formats::{Comparison, FieldFilter, rules_out};
use tideload_planner::bind::{Interval, Partitions, field_value};
use tideload_planner::{Bucketing, Table};
use tideload_routing::{PartitionField, Transform, Value};

use super::file_set::Sample;

/// Decides which files of a table may hold rows that a scan wants.
pub(super) struct Pruner<'a> {
    table: &'a Table,
    filters: &'a [FieldFilter],
    zone: Zone,
    hive_buckets: Vec<HiveBucket>,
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
        }
    }

    /// Returns the files that may hold a wanted row, with the bounds of some columns. Those must
    /// include the ones that the filters are about.
    pub(super) fn select(&self, table: &StoredTable, bounded: BTreeSet<usize>) -> Result<Selected> {
        let mut selected = table.select(Selection {
            partitions: Some(&|fields| self.partitions(fields)),
            bounded: &Vec::from_iter(bounded),
            enough_files: None,
        })?;
        for file in selected.files.extract_if(.., |file| !self.admits(file)) {
            selected.skipped_files += 1;
            selected.skipped_rows += file.rows;
        }
        Ok(selected)
    }

    /// Whether the bounds of a file show that every row meets all the filters.
    pub(super) fn covers(&self, file: &TableFile) -> bool {
        self.filters.iter().all(|filter| {
            let opposites: &[Comparison] = match filter.comparison {
                Comparison::Less => &[Comparison::GreaterOrEqual],
                Comparison::LessOrEqual => &[Comparison::Greater],
                Comparison::Equal => &[Comparison::Less, Comparison::Greater],
                Comparison::GreaterOrEqual => &[Comparison::Less],
                Comparison::Greater => &[Comparison::LessOrEqual],
            };
            let is_ruled_out = |&comparison: &Comparison| {
                let opposite = FieldFilter {
                    comparison,
                    ..filter.clone()
                };
                self.is_ruled_out(file, &opposite)
            };
            let has_no_nulls = file
                .bounds
                .iter()
                .any(|bounds| bounds.column == filter.field && bounds.has_no_nulls);
            has_no_nulls && opposites.iter().all(is_ruled_out)
        })
    }

    /// Returns the partitions that may hold a wanted row, of an Iceberg spec with these fields.
    fn partitions(&self, fields: &[PartitionField]) -> Partitions {
        let mut region = Vec::new();
        for field in fields {
            let mut interval = Interval::default();
            for filter in self.filters {
                if filter.field == field.column {
                    self.narrow(&mut interval, field, filter);
                }
            }
            region.push(interval);
        }
        Partitions::Within(vec![region])
    }

    /// Narrows the values that a partition field may have to those that a filter allows.
    fn narrow(&self, interval: &mut Interval, field: &PartitionField, filter: &FieldFilter) {
        let transform = field.transform;
        let keeps_order = transform == Transform::Identity || transform.is_of_time();
        if transform == Transform::Void || !(keeps_order || filter.comparison == Comparison::Equal)
        {
            return;
        }
        let Some(literal) = exact_literal(self.table, filter, self.zone) else {
            return;
        };
        let Some(value) = field_value(self.table, field, literal) else {
            return;
        };
        if !matches!(
            filter.comparison,
            Comparison::Less | Comparison::LessOrEqual
        ) && interval.least.as_ref().is_none_or(|least| *least < value)
        {
            interval.least = Some(value.clone());
        }
        if !matches!(
            filter.comparison,
            Comparison::Greater | Comparison::GreaterOrEqual
        ) && interval
            .greatest
            .as_ref()
            .is_none_or(|greatest| *greatest > value)
        {
            interval.greatest = Some(value);
        }
    }

    /// Whether a file of those partitions may hold a wanted row. The answer is yes whenever there
    /// is doubt.
    fn admits(&self, file: &TableFile) -> bool {
        let mut filters = self.filters.iter();
        self.is_in_hive_buckets(file) && !filters.any(|filter| self.is_ruled_out(file, filter))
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
        let mut all_bounds = file.bounds.iter();
        match all_bounds.find(|bounds| bounds.column == filter.field) {
            Some(bounds) => rules_out(filter, &bounds.least, &bounds.greatest, self.zone),
            None => false,
        }
    }
}

/// Pairs each field that a file was partitioned by with the file's value for it.
fn partition_values(file: &TableFile) -> impl Iterator<Item = (&PartitionField, &Value)> {
    let fields = file.partitioning.as_deref().unwrap_or_default();
    fields.iter().zip(file.partition.0.iter())
}

/// Returns a filter's literal as a value of its column, if it is exactly one and compares as one.
fn exact_literal(table: &Table, filter: &FieldFilter, zone: Zone) -> Option<ArrayRef> {
    let kind = &table.columns[filter.field].kind;
    // Times of day are written in several ways, and a UUID compares as its text.
    let orders_as_written = !matches!(
        kind,
        ColumnType::Time | ColumnType::Uuid | ColumnType::Boolean
    );
    if kind.is_float() || kind.is_binary() || filter.is_number != kind.is_number() {
        return None;
    }
    if !orders_as_written && filter.comparison != Comparison::Equal {
        return None;
    }
    let value = ColumnBuilder::single(kind, zone, Some(&filter.literal));
    if !value.issues.is_empty() || value.array.is_null(0) {
        return None;
    }
    Some(value.array)
}

/// Returns the one value of a column that the filters allow, if an equality fixes it exactly.
fn required_value(
    table: &Table,
    column: usize,
    filters: &[FieldFilter],
    zone: Zone,
) -> Option<ArrayRef> {
    let is_equality =
        |filter: &&FieldFilter| filter.field == column && filter.comparison == Comparison::Equal;
    filters
        .iter()
        .filter(is_equality)
        .find_map(|filter| exact_literal(table, filter, zone))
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
