//! Checks the definition of a Doris table, and gives it the Iceberg spec that says as much of it as
//! Iceberg can.

use tideload_base::{ColumnType, Error, Properties, Result};
use tideload_routing::{PartitionField, Transform};

use super::mapping::refuse_repeats;
use super::named_partitions::{add_partitions, fields_of_named};
use super::table::transformed;
use crate::ast::DorisClauses;
use crate::syntax::parse_type;
use crate::table::same_name;
use crate::{
    Aggregate, Column, Doris, Dynamic, KeyModel, OnDemand, SEQUENCE_COLUMN, SortKey, Table, Unit,
};

/// Makes `table` into the Doris table that the clauses and its properties describe.
pub(super) fn define(
    table: &mut Table,
    clauses: &DorisClauses,
    notes: &mut Vec<String>,
) -> Result<()> {
    let mut doris = clauses.definition.clone();
    respell(table, &mut doris.keys)?;
    respell(table, &mut doris.hashed_by)?;
    if let Some(partitions) = &mut doris.partitions {
        respell(table, &mut partitions.columns)?;
    }
    refuse_repeats(doris.keys.iter(), "the key")?;
    check_aggregates(table, &doris)?;
    define_sequence(table, &mut doris)?;
    define_dynamic(table, &mut doris, notes)?;
    if !doris.keys.is_empty() && !table.order.is_empty() {
        return Err(Error::statement(
            "a table with a key is sorted by it, and takes no ORDER BY",
        ));
    }
    for key in &doris.keys {
        let column = table.require(key)?;
        table.order.push(SortKey::ascending(column));
    }
    table.doris = Some(doris.clone());
    if doris.partitions.is_some() {
        add_partitions(table, &clauses.declared)?;
        table.partitioning = fields_of_named(table)?;
    }
    if let Some(bucket) = bucket_field(table, &doris)? {
        table.partitioning.push(bucket);
    }
    if doris.model != KeyModel::Duplicate {
        check_equal_keys_meet(table, &doris)?;
    }
    Ok(())
}

/// Checks that each name is a column that rows can be placed by, and spells it as the column does.
fn respell(table: &Table, names: &mut [String]) -> Result<()> {
    for name in names {
        let field = transformed(table, name, Transform::Identity, "key or partition")?;
        *name = table.columns[field.column].name.clone();
    }
    Ok(())
}

/// Rows are merged within a partition and a bucket, so only the key may decide those.
pub(super) fn check_equal_keys_meet(table: &Table, doris: &Doris) -> Result<()> {
    let mut placed_by = Vec::new();
    for field in &table.partitioning {
        placed_by.push(&table.columns[field.column].name);
    }
    placed_by.extend(&doris.hashed_by);
    if let Some(partitions) = &doris.partitions {
        placed_by.extend(&partitions.columns);
    }
    for name in placed_by {
        if !doris.keys.contains(name) {
            return Err(Error::statement(format_args!(
                "{name} is not part of the key, so it cannot partition or distribute the table: equal keys must meet"
            )));
        }
    }
    Ok(())
}

pub(super) fn check_aggregates(table: &Table, doris: &Doris) -> Result<()> {
    for Column { name, kind, .. } in &table.columns {
        let is_key = doris.keys.contains(name);
        let is_merged_by = is_key && doris.model != KeyModel::Duplicate;
        let needs_aggregate = !is_key && doris.model == KeyModel::Aggregate;
        let fault = match doris.aggregates.get(name) {
            None if is_merged_by && kind.is_float() => {
                format!("is {kind}, which cannot be a key: use DECIMAL")
            }
            None if needs_aggregate => {
                "needs SUM, MIN, MAX, REPLACE or REPLACE_IF_NOT_NULL".to_owned()
            }
            Some(aggregate) if !needs_aggregate => {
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

/// Returns a copy of the table's properties whose names start with `prefix`.
fn properties_under(table: &Table, prefix: &str) -> Properties {
    let mut properties = table.properties.clone();
    properties.take_if(|key| key.starts_with(prefix))
}

/// Reads the `function_column` properties, which name a sequence column or ask for a hidden one.
fn define_sequence(table: &mut Table, doris: &mut Doris) -> Result<()> {
    const COLUMN_KEY: &str = "function_column.sequence_col";
    const TYPE_KEY: &str = "function_column.sequence_type";
    let mut given = properties_under(table, "function_column.");
    let named_column = given.take(COLUMN_KEY);
    let named_type = given.take(TYPE_KEY);
    given.refuse_rest("a property of a table", &[COLUMN_KEY, TYPE_KEY])?;
    let column = match (named_column, named_type) {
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
            let hidden = Column::new(SEQUENCE_COLUMN.to_owned(), parse_type(&kind)?);
            table.columns.push(hidden);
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

/// Reads the `dynamic_partition` properties, if there are any.
fn define_dynamic(table: &Table, doris: &mut Doris, notes: &mut Vec<String>) -> Result<()> {
    let mut given = properties_under(table, "dynamic_partition.");
    if given.0.is_empty() {
        return Ok(());
    }
    if given.take_flag("dynamic_partition.enable")?.unwrap_or(true) {
        let dynamic = take_dynamic(&mut given)?;
        if let Some(named) = &mut doris.partitions
            && named.is_range
            && named.columns.len() == 1
            && named.on_demand.is_none()
        {
            named.on_demand = Some(OnDemand::Dynamic(dynamic));
        } else {
            return Err(Error::statement(
                "dynamic partitions need PARTITION BY RANGE of one column",
            ));
        }
    }
    for key in given.0.keys() {
        notes.push(format!(
            "the property {key} is stored with the table, and has no effect in Tideload"
        ));
    }
    Ok(())
}

fn must_be(key: &str, what: &str) -> Error {
    Error::statement(format_args!("dynamic_partition.{key} must be {what}"))
}

fn take_dynamic(given: &mut Properties) -> Result<Dynamic> {
    let unit_name = given
        .take("dynamic_partition.time_unit")
        .unwrap_or_default();
    let unit = match Unit::named(&unit_name) {
        Some(unit) if unit >= Unit::Hour && unit != Unit::Quarter => unit,
        _ => return Err(must_be("time_unit", "HOUR, DAY, WEEK, MONTH or YEAR")),
    };
    let day_key = if unit == Unit::Week {
        "start_day_of_week"
    } else {
        "start_day_of_month"
    };
    let mut first_day = 1;
    if matches!(unit, Unit::Week | Unit::Month) {
        let key = format!("dynamic_partition.{day_key}");
        first_day = given.take_number(&key)?.unwrap_or(1);
    }
    let start: i32 = given
        .take_number("dynamic_partition.start")?
        .unwrap_or(i32::MIN);
    let Some(end) = given.take_number::<i32>("dynamic_partition.end")? else {
        return Err(must_be("end", "given"));
    };
    let prefix = match given.take("dynamic_partition.prefix") {
        Some(prefix) if is_valid_prefix(&prefix) => prefix,
        _ => {
            return Err(must_be(
                "prefix",
                "up to 40 letters, digits and underscores",
            ));
        }
    };
    let latest_day = if unit == Unit::Week { 7 } else { 28 };
    if !(1..=latest_day).contains(&first_day) {
        return Err(must_be(day_key, &format!("from 1 to {latest_day}")));
    }
    let mut zone = None;
    if let Some(name) = given.take("dynamic_partition.time_zone") {
        zone = Some(name.parse().map_err(|_| must_be("time_zone", "a zone"))?);
    }
    if start > end {
        return Err(must_be("start", "no later than its end"));
    }
    Ok(Dynamic {
        unit,
        start: start.into(),
        end: end.into(),
        prefix,
        first_day,
        zone,
    })
}

fn is_valid_prefix(prefix: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    prefix.len() <= 40 && prefix.bytes().all(is_allowed)
}

/// Returns the field for DISTRIBUTED BY HASH. Iceberg buckets only one column: the one that a
/// property names, or else the likeliest to have many values.
fn bucket_field(table: &mut Table, doris: &Doris) -> Result<Option<PartitionField>> {
    let name = if let Some(name) = table.properties.take("distribution_column") {
        if !doris.hashed_by.iter().any(|own| same_name(own, &name)) {
            return Err(Error::statement(format_args!(
                "distribution_column is {name}, which is not in DISTRIBUTED BY HASH"
            )));
        }
        name
    } else {
        // `max_by_key` takes the last of equals, so going backwards takes the first.
        let candidates = doris.hashed_by.iter().rev();
        let Some(likeliest) = candidates.max_by_key(|name| variety(table, name)) else {
            return Ok(None);
        };
        likeliest.clone()
    };
    let bucket = Transform::Bucket(doris.buckets.unwrap_or(1));
    Ok(Some(transformed(table, &name, bucket, "distribute")?))
}

/// Ranks a column by how many distinct values one of its type is likely to have.
fn variety(table: &Table, name: &str) -> u8 {
    let Some(column) = table.position(name) else {
        return 0;
    };
    match table.columns[column].kind {
        ColumnType::BigInt | ColumnType::LargeInt | ColumnType::Uuid => 7,
        ColumnType::Int => 6,
        ColumnType::String | ColumnType::Binary => 5,
        ColumnType::Varchar(9..) | ColumnType::Char(9..) => 5,
        ColumnType::DateTime(_) | ColumnType::TimestampTz | ColumnType::Decimal(..) => 4,
        ColumnType::TimestampTzNanos | ColumnType::Time | ColumnType::Fixed(_) => 4,
        ColumnType::SmallInt | ColumnType::Varchar(_) | ColumnType::Char(_) => 3,
        ColumnType::Date => 2,
        ColumnType::TinyInt => 1,
        _ => 0,
    }
}
