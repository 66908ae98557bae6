//! Adds named partitions to a Doris table, and finds the Iceberg fields that come closest to them.

use std::collections::BTreeMap;
use std::ops::Range;

use chrono::{DateTime, NaiveDateTime};
use tideload_base::{ColumnType, Error, Result};
use tideload_formats::convert::Zone;
use tideload_formats::convert::temporal::Moment;
use tideload_routing::{PartitionField, Transform};

use super::table::transformed;
use crate::ast::DeclaredPartition;
use crate::expr::Clock;
use crate::table::{encode_tuple, same_name};
use crate::{Limit, Locator, NamedPartitions, OnDemand, PartitionValues, Table, Unit};

/// Iceberg's transforms of time, finest first.
const TIME_TRANSFORMS: [(Unit, Transform); 4] = [
    (Unit::Hour, Transform::Hour),
    (Unit::Day, Transform::Day),
    (Unit::Month, Transform::Month),
    (Unit::Year, Transform::Year),
];

/// Adds named partitions to a table. Fails if they do not fit the table, or each other.
pub fn add_partitions(table: &mut Table, added: &[DeclaredPartition]) -> Result<()> {
    let Some(mut named) = table.named_partitions().cloned() else {
        return Err(Error::statement(format_args!(
            "table {} has no named partitions",
            table.name
        )));
    };
    let mut kinds = Vec::new();
    for name in &named.columns {
        kinds.push(&table.columns[table.require(name)?].kind);
    }
    // The old partitions are declared again, so that a new one can start where one of them ends.
    let mut declarations = Vec::new();
    for partition in std::mem::take(&mut named.declared) {
        declarations.push(DeclaredPartition {
            partition,
            follows_previous: false,
            if_not_exists: false,
        });
    }
    declarations.extend_from_slice(added);

    // This holds the upper bound of each range so far, by its encoding.
    let mut ends: BTreeMap<Vec<u8>, Vec<Limit>> = BTreeMap::new();
    for declaration in declarations {
        let mut partition = declaration.partition;
        if declaration.if_not_exists
            && named
                .declared
                .iter()
                .any(|known| same_name(&known.name, &partition.name))
        {
            continue;
        }
        if let PartitionValues::Range(lower, upper) = &mut partition.values {
            let end = encode_tuple(upper, &kinds)
                .map_err(|error| error.at(format_args!("partition {}", partition.name)))?;
            if declaration.follows_previous
                && let Some((_, previous)) = ends.range(..end.clone()).next_back()
            {
                lower.clone_from(previous);
            }
            ends.insert(end, upper.clone());
        }
        named.declared.push(partition);
    }
    // Making a locator checks the partitions. The time does not matter for that.
    let any_time = Clock {
        micros: 0,
        zone: Zone::UTC,
    };
    Locator::new(table, &named, any_time)?;
    table.doris.get_or_insert_default().partitions = Some(named);
    Ok(())
}

/// Returns Iceberg's fields for the table's named partitions. Lists become identities, and ranges
/// of time become the finest transform that cuts none of them in two.
pub(super) fn fields_of_named(table: &Table) -> Result<Vec<PartitionField>> {
    let Some(named) = table.named_partitions() else {
        return Ok(Vec::new());
    };
    if !named.is_range {
        let mut fields = Vec::new();
        for name in &named.columns {
            fields.push(transformed(table, name, Transform::Identity, "partition")?);
        }
        return Ok(fields);
    }
    let name = &named.columns[0];
    let kind = &table.columns[table.require(name)?].kind;
    if let Some(unit) = named.unit_on_demand()
        && (!kind.is_temporal() || (*kind == ColumnType::Date && unit < Unit::Day))
    {
        return Err(Error::statement(format_args!(
            "{name} is {kind}, which cannot be partitioned by that unit of time"
        )));
    }
    for (unit, transform) in TIME_TRANSFORMS {
        if keeps_partitions_whole(named, unit)
            && let Ok(field) = transformed(table, name, transform, "partition")
        {
            return Ok(vec![field]);
        }
    }
    Ok(Vec::new())
}

/// Whether cutting time into this unit leaves each of the ranges in one piece.
fn keeps_partitions_whole(named: &NamedPartitions, unit: Unit) -> bool {
    let Some(own_unit) = named.unit_on_demand() else {
        let ranges = time_ranges(named);
        return !ranges.is_empty() && ranges.iter().all(|range| is_within_one(unit, range));
    };
    let starts_late =
        matches!(&named.on_demand, Some(OnDemand::Dynamic(dynamic)) if dynamic.first_day > 1);
    if own_unit == Unit::Week || starts_late {
        // Weeks, and months that start late, cross into the next year only once a year.
        return unit == Unit::Year;
    }
    unit >= own_unit
}

fn is_within_one(unit: Unit, range: &Range<NaiveDateTime>) -> bool {
    let Some(start) = unit.floor(range.start, 1) else {
        return false;
    };
    unit.add(start, 1).is_some_and(|end| range.end <= end)
}

/// Returns the declared ranges that have a time at both ends.
fn time_ranges(named: &NamedPartitions) -> Vec<Range<NaiveDateTime>> {
    let mut ranges = Vec::new();
    for partition in &named.declared {
        if let PartitionValues::Range(lower, upper) = &partition.values
            && let Some(start) = first_time(lower)
            && let Some(end) = first_time(upper)
        {
            ranges.push(start..end);
        }
    }
    ranges
}

fn first_time(tuple: &[Limit]) -> Option<NaiveDateTime> {
    let Limit::Value(text) = tuple.first()? else {
        return None;
    };
    let (micros, _) = Moment::parse(text.as_bytes())?.date_time(Zone::UTC, 6)?;
    Some(DateTime::from_timestamp_micros(micros)?.naive_utc())
}
