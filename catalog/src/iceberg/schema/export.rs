//! Turns our definition of a table into Iceberg's schema, partition spec, sort order and
//! properties.

use std::collections::{BTreeMap, HashMap};

use iceberg::spec::{
    FormatVersion, Literal, NestedField, NullOrder, PrimitiveType, Schema, SortDirection,
    SortField, SortOrder, Transform as IcebergTransform, UnboundPartitionSpec,
};
use serde_json::Value;
use tideload_base::{Error, Result, parse_flag};
use tideload_formats::convert::{ColumnBuilder, Zone, to_text, widen};
use tideload_planner::bind::NEW_TABLE_PROPERTIES;
use tideload_planner::{Column, ColumnDefault, SortKey, Table};
use tideload_routing::{PartitionField, Transform};

use super::types::{iceberg_type, plain_type};
use super::{COLUMNS_PROPERTY, DORIS_PROPERTY, Declared};
use crate::iceberg::manifest::avro_name;

/// The parts of a new Iceberg table's metadata.
pub(crate) struct NewTable {
    pub schema: Schema,
    pub spec: UnboundPartitionSpec,
    pub order: SortOrder,
    pub properties: HashMap<String, String>,
}

/// Turns our definition of a table into Iceberg's.
pub(crate) fn to_iceberg(table: &Table) -> Result<NewTable> {
    let spec = partition_spec(table)?;
    let properties = properties(table)?;
    Ok(NewTable {
        schema: schema(table)?,
        spec,
        order: sort_order(table),
        properties,
    })
}

/// Returns the format version that a new table gets.
pub(crate) fn format_version(table: &Table) -> FormatVersion {
    match table.properties.get("format-version").map(str::trim) {
        Some("3") => FormatVersion::V3,
        _ => FormatVersion::V2,
    }
}

/// Returns the property that holds the table's Doris clauses. The map is empty if it has none.
pub(crate) fn doris_property(table: &Table) -> HashMap<String, String> {
    let mut properties = HashMap::new();
    if let Some(doris) = &table.doris
        && !doris.is_implied
    {
        properties.insert(
            DORIS_PROPERTY.to_owned(),
            serde_json::json!(doris).to_string(),
        );
    }
    properties
}

pub(crate) fn refused(error: iceberg::Error) -> Error {
    Error::statement(error.message())
}

/// The field id of the column at a position in a new table.
fn field_id(column: usize) -> i32 {
    column as i32 + 1
}

/// Returns a column's default as version 3 tells it to other writers. One that depends on the clock
/// or on a time zone, or that is nested or bytes, stays our own. So does a decimal, because Spark's
/// vectorized reader fails on a decimal column that has a default.
pub(super) fn shared_default(table: &Table, column: &Column) -> Option<Literal> {
    let (Some(ColumnDefault::Value(text)), FormatVersion::V3) =
        (&column.default, format_version(table))
    else {
        return None;
    };
    let value = widen(&ColumnBuilder::single(&column.kind, Zone::UTC, Some(text)).array).ok()?;
    let printed = to_text(&value, Zone::UTC).ok()?.pop()??;
    let kind = iceberg_type(&column.kind, &mut 0);
    let json = match kind.as_primitive_type()? {
        PrimitiveType::Boolean => Value::Bool(parse_flag(&printed)?),
        PrimitiveType::Int | PrimitiveType::Long | PrimitiveType::Float | PrimitiveType::Double => {
            printed.parse().ok()?
        }
        PrimitiveType::String | PrimitiveType::Date => Value::String(printed),
        PrimitiveType::Timestamp => Value::String(printed.replace(' ', "T")),
        _ => return None,
    };
    Literal::try_from_json(json, &kind).ok()?
}

fn schema(table: &Table) -> Result<Schema> {
    // Iceberg numbers the columns first, and then what is inside them.
    let mut last_id = table.columns.len() as i32;
    let mut fields = Vec::new();
    for (position, column) in table.columns.iter().enumerate() {
        let kind = iceberg_type(&column.kind, &mut last_id);
        let mut field =
            NestedField::new(field_id(position), &column.name, kind, !column.is_nullable);
        field.doc = column.comment.clone();
        field.write_default = shared_default(table, column);
        fields.push(field.into());
    }
    Schema::builder()
        .with_fields(fields)
        .build()
        .map_err(refused)
}

pub(super) fn iceberg_transform(transform: Transform) -> IcebergTransform {
    match transform {
        Transform::Identity => IcebergTransform::Identity,
        Transform::Bucket(buckets) | Transform::BucketOfUuid(buckets) => {
            IcebergTransform::Bucket(buckets)
        }
        Transform::Truncate(width) => IcebergTransform::Truncate(width),
        Transform::Year => IcebergTransform::Year,
        Transform::Month => IcebergTransform::Month,
        Transform::Day => IcebergTransform::Day,
        Transform::Hour => IcebergTransform::Hour,
        Transform::Void => IcebergTransform::Void,
    }
}

/// Names a partition field after its column and its transform, and unlike any other column.
pub(super) fn partition_field_name(table: &Table, field: &PartitionField) -> String {
    let suffix = match field.transform {
        Transform::Identity => "",
        Transform::Bucket(_) | Transform::BucketOfUuid(_) => "_bucket",
        Transform::Truncate(_) => "_trunc",
        Transform::Year => "_year",
        Transform::Month => "_month",
        Transform::Day => "_day",
        Transform::Hour => "_hour",
        Transform::Void => "_null",
    };
    let source = &table.columns[field.column].name;
    let mut name = avro_name(source) + suffix;
    while name != *source && table.columns.iter().any(|column| column.name == name) {
        name.push('_');
    }
    name
}

fn partition_spec(table: &Table) -> Result<UnboundPartitionSpec> {
    let mut spec = UnboundPartitionSpec::builder();
    for field in &table.partitioning {
        let name = partition_field_name(table, field);
        let transform = iceberg_transform(field.transform);
        spec = spec
            .add_partition_field(field_id(field.column), name, transform)
            .map_err(refused)?;
    }
    Ok(spec.build())
}

fn sort_field(key: &SortKey) -> SortField {
    SortField {
        source_id: field_id(key.field.column),
        transform: iceberg_transform(key.field.transform),
        direction: if key.is_descending {
            SortDirection::Descending
        } else {
            SortDirection::Ascending
        },
        null_order: if key.are_nulls_first {
            NullOrder::First
        } else {
            NullOrder::Last
        },
    }
}

fn sort_order(table: &Table) -> SortOrder {
    SortOrder {
        // Iceberg reserves the id 0 for a table that is not sorted.
        order_id: if table.order.is_empty() { 0 } else { 1 },
        fields: table.order.iter().map(sort_field).collect(),
    }
}

/// The declarations that Iceberg's schema would lose, by field id.
pub(super) fn declared_columns(
    table: &Table,
    ids: impl Iterator<Item = i32>,
) -> Result<BTreeMap<i32, Declared>> {
    let mut by_id = BTreeMap::new();
    for (id, column) in ids.zip(&table.columns) {
        if column.default.is_some() || plain_type(&column.kind)? != column.kind {
            let declared = Declared {
                kind: column.kind.clone(),
                default: column.default.clone(),
            };
            by_id.insert(id, declared);
        }
    }
    Ok(by_id)
}

fn properties(table: &Table) -> Result<HashMap<String, String>> {
    let mut properties: HashMap<_, _> = table.properties.0.clone().into_iter().collect();
    for (key, value) in NEW_TABLE_PROPERTIES {
        if table.properties.get(key).is_none() {
            properties.insert(key.to_owned(), value.to_owned());
        }
    }
    properties.retain(|key, _| !key.eq_ignore_ascii_case("format-version"));
    if let Some(comment) = &table.comment {
        properties.insert("comment".to_owned(), comment.clone());
    }
    let declared = declared_columns(table, (0..).map(field_id))?;
    if !declared.is_empty() {
        let json = serde_json::to_string(&declared).map_err(Error::internal)?;
        properties.insert(COLUMNS_PROPERTY.to_owned(), json);
    }
    properties.extend(doris_property(table));
    Ok(properties)
}
