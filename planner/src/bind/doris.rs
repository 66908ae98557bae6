//! Checks the definition of a Doris table, and gives it the Iceberg spec that says as much of it as Iceberg can.

use std::collections::BTreeMap;

use tideload_base::{ColumnType, Error, Result};
use tideload_formats::convert::Zone;
use tideload_formats::convert::temporal::Moment;
use tideload_routing::{PartitionField, Transform};

use super::mapping::refuse_repeats;
use super::table::transformed;
use crate::ast::{DeclaredPartition, DorisClauses};
use crate::expr::Clock;
use crate::table::{encode_tuple, same_name};
use crate::*;

pub(super) fn define(
    table: &mut Table,
    clauses: &DorisClauses,
    notes: &mut Vec<String>,
) -> Result<()> {
    let mut doris = clauses.definition.clone();
    let partition_columns = doris
        .partitions
        .iter_mut()
        .flat_map(|partitions| &mut partitions.columns);
    for name in doris
        .keys
        .iter_mut()
        .chain(&mut doris.hashed_by)
        .chain(partition_columns)
    {
        *name = table.columns[transformed(
            table,
            &(name.clone(), Transform::Identity),
            "key or partition",
        )?
        .column]
            .name
            .clone();
    }
    refuse_repeats(doris.keys.iter(), "the key")?;
    check_aggregates(table, &doris)?;
    define_sequence(table, &mut doris)?;
    define_dynamic(table, &mut doris, notes)?;
    if !doris.keys.is_empty() {
        if !table.order.is_empty() {
            return Err(Error::statement(
                "a table with a key is sorted by it, and takes no ORDER BY",
            ));
        }
        table.order = doris
            .keys
            .iter()
            .map(|key| table.require(key).map(SortKey::ascending))
            .collect::<Result<_>>()?;
    }
    table.doris = Some(doris.clone());
    if doris.partitions.is_some() {
        add_partitions(table, &clauses.declared)?;
        table.partitioning = fields_of_named(table)?;
    }
    let bucket = bucket_field(table, &doris)?;
    table.partitioning.extend(bucket);
    let placed_by = table
        .partitioning
        .iter()
        .map(|field| &table.columns[field.column].name);
    let mut placed_by = placed_by.chain(&doris.hashed_by).chain(
        doris
            .partitions
            .iter()
            .flat_map(|partitions| &partitions.columns),
    );
    match placed_by.find(|name| doris.model != KeyModel::Duplicate && !doris.keys.contains(name)) {
        Some(name) => Err(Error::statement(format_args!(
            "{name} is not part of the key, so it cannot partition or distribute the table: equal keys must meet"
        ))),
        None => Ok(()),
    }
}

fn check_aggregates(table: &Table, doris: &Doris) -> Result<()> {
    for Column { name, kind, .. } in &table.columns {
        let is_value = doris.model == KeyModel::Aggregate && !doris.keys.contains(name);
        let fault = match doris.aggregates.get(name) {
            None if kind.is_float()
                && doris.model != KeyModel::Duplicate
                && doris.keys.contains(name) =>
            {
                format!("is {kind}, which cannot be a key: use DECIMAL")
            }
            None if is_value => "needs SUM, MIN, MAX, REPLACE or REPLACE_IF_NOT_NULL".to_owned(),
            Some(aggregate) if !is_value => {
                format!(
                    "has {}, which is for the other columns of an AGGREGATE KEY table",
                    aggregate.name()
                )
            }
            Some(Aggregate::Sum) if !kind.is_number() => format!("is {kind}, which has no SUM"),
            Some(Aggregate::Min | Aggregate::Max) if kind.is_nested() => {
                format!("is {kind}, which has no MIN or MAX")
            }
            _ => continue,
        };
        return Err(Error::statement(format_args!("column {name} {fault}")));
    }
    Ok(())
}

fn define_sequence(table: &mut Table, doris: &mut Doris) -> Result<()> {
    let mut given = table
        .properties
        .clone()
        .take_if(|key| key.starts_with("function_column."));
    let (column, kind) = (
        given.take("function_column.sequence_col"),
        given.take("function_column.sequence_type"),
    );
    given.refuse_rest(
        "a property of a table",
        &[
            "function_column.sequence_col",
            "function_column.sequence_type",
        ],
    )?;
    let column = match (column, kind) {
        (None, None) => return Ok(()),
        _ if doris.model != KeyModel::Unique => {
            return Err(Error::statement(
                "only a UNIQUE KEY table has a sequence column",
            ));
        }
        (Some(_), Some(_)) => {
            return Err(Error::statement(
                "give sequence_col or sequence_type, not both",
            ));
        }
        (Some(name), None) => table.require(&name)?,
        (None, Some(kind)) => {
            table
                .columns
                .push(Column::new(SEQUENCE_COLUMN.to_owned(), parse_type(&kind)?));
            table.columns.len() - 1
        }
    };
    let Column { name, kind, .. } = &table.columns[column];
    if kind.integer_range().is_none() && !kind.is_temporal() {
        return Err(Error::statement(format_args!(
            "a sequence is an integer, a DATE or a DATETIME, not {kind}"
        )));
    }
    doris.sequence = Some(name.clone());
    Ok(())
}

fn define_dynamic(table: &Table, doris: &mut Doris, notes: &mut Vec<String>) -> Result<()> {
    let mut given = table
        .properties
        .clone()
        .take_if(|key| key.starts_with("dynamic_partition."));
    let is_enabled =
        !given.0.is_empty() && given.take_flag("dynamic_partition.enable")?.unwrap_or(true);
    if is_enabled {
        let needs = |key: &str, what: &str| {
            Error::statement(format_args!("dynamic_partition.{key} must be {what}"))
        };
        let unit = given
            .take("dynamic_partition.time_unit")
            .and_then(|name| Unit::named(&name));
        let unit = unit
            .filter(|unit| *unit >= Unit::Hour && *unit != Unit::Quarter)
            .ok_or_else(|| needs("time_unit", "HOUR, DAY, WEEK, MONTH or YEAR"))?;
        let is_prefix = |prefix: &String| {
            prefix.len() <= 40
                && prefix
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let (first_day, latest) = if unit == Unit::Week {
            ("start_day_of_week", 7)
        } else {
            ("start_day_of_month", 28)
        };
        let day = matches!(unit, Unit::Week | Unit::Month)
            .then(|| given.take_number(&format!("dynamic_partition.{first_day}")))
            .transpose()?;
        let dynamic = Dynamic {
            unit,
            start: given
                .take_number::<i32>("dynamic_partition.start")?
                .unwrap_or(i32::MIN)
                .into(),
            end: given
                .take_number::<i32>("dynamic_partition.end")?
                .ok_or_else(|| needs("end", "given"))?
                .into(),
            prefix: given
                .take("dynamic_partition.prefix")
                .filter(is_prefix)
                .ok_or_else(|| needs("prefix", "up to 40 letters, digits and underscores"))?,
            first_day: Some(day.flatten().unwrap_or(1))
                .filter(|day| (1..=latest).contains(day))
                .ok_or_else(|| needs(first_day, &format!("from 1 to {latest}")))?,
            zone: given
                .take("dynamic_partition.time_zone")
                .map(|zone| zone.parse().map_err(|_| needs("time_zone", "a zone")))
                .transpose()?,
        };
        if dynamic.start > dynamic.end {
            return Err(needs("start", "no later than its end"));
        }
        let partitions = doris.partitions.as_mut().filter(|named| {
            named.is_range && named.columns.len() == 1 && named.on_demand.is_none()
        });
        partitions
            .ok_or_else(|| {
                Error::statement("dynamic partitions need PARTITION BY RANGE of one column")
            })?
            .on_demand = Some(OnDemand::Dynamic(dynamic));
    }
    notes.extend(given.0.keys().map(|key| {
        format!("the property {key} is stored with the table, and has no effect in Tideload")
    }));
    Ok(())
}

pub fn add_partitions(table: &mut Table, added: &[DeclaredPartition]) -> Result<()> {
    let mut named = table.named_partitions().cloned().ok_or_else(|| {
        Error::statement(format_args!("table {} has no named partitions", table.name))
    })?;
    let kinds = named
        .columns
        .iter()
        .map(|name| Ok(&table.columns[table.require(name)?].kind))
        .collect::<Result<Vec<_>>>()?;
    let known = std::mem::take(&mut named.declared)
        .into_iter()
        .map(|partition| (partition, false, false));
    let added = added.iter().map(|one| {
        (
            one.partition.clone(),
            one.follows_previous,
            one.if_not_exists,
        )
    });
    let mut ends = BTreeMap::<Vec<u8>, Vec<Limit>>::new();
    for (mut partition, follows_previous, if_not_exists) in known.chain(added) {
        if if_not_exists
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
            if let Some((_, previous)) = ends
                .range(..end.clone())
                .next_back()
                .filter(|_| follows_previous)
            {
                lower.clone_from(previous);
            }
            ends.insert(end, upper.clone());
        }
        named.declared.push(partition);
    }
    Locator::new(
        table,
        &named,
        Clock {
            micros: 0,
            zone: Zone::UTC,
        },
    )?;
    table.doris.get_or_insert_default().partitions = Some(named);
    Ok(())
}

/// Lists become identities, and ranges of time the finest transform that cuts none of them in two.
fn fields_of_named(table: &Table) -> Result<Vec<PartitionField>> {
    let Some(named) = table.named_partitions() else {
        return Ok(Vec::new());
    };
    let field =
        |name: &String, transform| transformed(table, &(name.clone(), transform), "partition");
    if !named.is_range {
        return named
            .columns
            .iter()
            .map(|name| field(name, Transform::Identity))
            .collect();
    }
    let (name, kind) = (
        &named.columns[0],
        &table.columns[table.require(&named.columns[0])?].kind,
    );
    let (finest, first_day) = match &named.on_demand {
        Some(OnDemand::AutoRange(unit)) => (Some(*unit), 1),
        Some(OnDemand::Dynamic(dynamic)) => (Some(dynamic.unit), dynamic.first_day),
        _ => (None, 1),
    };
    if finest
        .is_some_and(|unit| !kind.is_temporal() || (*kind == ColumnType::Date && unit < Unit::Day))
    {
        return Err(Error::statement(format_args!(
            "{name} is {kind}, which cannot be partitioned by that unit of time"
        )));
    }
    let time = |limits: &[Limit]| match limits.first()? {
        Limit::Value(text) => Some(
            chrono::DateTime::from_timestamp_micros(
                Moment::parse(text.as_bytes())?.date_time(Zone::UTC, 6)?.0,
            )?
            .naive_utc(),
        ),
        _ => None,
    };
    let bounded = named
        .declared
        .iter()
        .filter_map(|partition| match &partition.values {
            PartitionValues::Range(lower, upper) => time(lower).zip(time(upper)),
            PartitionValues::List(_) => None,
        });
    let bounded: Vec<_> = bounded.collect();
    let fits = |unit: Unit| match finest {
        // Weeks, and months that start late, cross into the next year only once a year.
        Some(finest) if finest == Unit::Week || first_day > 1 => unit == Unit::Year,
        Some(finest) => unit >= finest,
        None => {
            !bounded.is_empty()
                && bounded.iter().all(|(from, to)| {
                    unit.floor(*from, 1).and_then(|start| unit.add(start, 1)) >= Some(*to)
                })
        }
    };
    let units = [
        (Unit::Hour, Transform::Hour),
        (Unit::Day, Transform::Day),
        (Unit::Month, Transform::Month),
        (Unit::Year, Transform::Year),
    ];
    Ok(units
        .into_iter()
        .filter(|(unit, _)| fits(*unit))
        .find_map(|(_, transform)| field(name, transform).ok())
        .into_iter()
        .collect())
}

/// Iceberg buckets one column: the one that a property names, or else the likeliest to have many values.
fn bucket_field(table: &mut Table, doris: &Doris) -> Result<Option<PartitionField>> {
    let variety = |name: &&String| match table
        .position(name)
        .map(|column| &table.columns[column].kind)
    {
        Some(ColumnType::BigInt | ColumnType::LargeInt | ColumnType::Uuid) => 7,
        Some(ColumnType::Int) => 6,
        Some(
            ColumnType::String
            | ColumnType::Binary
            | ColumnType::Varchar(9..)
            | ColumnType::Char(9..),
        ) => 5,
        Some(ColumnType::DateTime(_) | ColumnType::TimestampTz | ColumnType::Decimal(..)) => 4,
        Some(ColumnType::TimestampTzNanos | ColumnType::Time | ColumnType::Fixed(_)) => 4,
        Some(ColumnType::SmallInt | ColumnType::Varchar(_) | ColumnType::Char(_)) => 3,
        Some(ColumnType::Date) => 2,
        Some(ColumnType::TinyInt) => 1,
        _ => 0,
    };
    let likeliest = doris.hashed_by.iter().rev().max_by_key(variety).cloned();
    let named = table.properties.take("distribution_column");
    if let Some(name) = named
        .as_ref()
        .filter(|name| !doris.hashed_by.iter().any(|own| same_name(own, name)))
    {
        return Err(Error::statement(format_args!(
            "distribution_column is {name}, which is not in DISTRIBUTED BY HASH"
        )));
    }
    let bucket = Transform::Bucket(doris.buckets.unwrap_or(1));
    named
        .or(likeliest)
        .map(|name| transformed(table, &(name, bucket), "distribute"))
        .transpose()
}
