//! Between our definition of a table and Iceberg's. What Iceberg cannot say is kept in a table property.

use std::collections::{BTreeMap, HashMap};

use iceberg::spec::{
    FormatVersion, ListType, MapType, NestedField, NullOrder, PartitionSpec, PrimitiveLiteral,
    PrimitiveType, Schema, SortDirection, SortField, SortOrder, StructType, Transform as Theirs,
    Type, UnboundPartitionSpec,
};
use serde::{Deserialize, Serialize};
use tideload_base::{ColumnType, Error, Member, Properties, Result, TableName};
use tideload_planner::{Column, ColumnDefault, Doris, SortKey, Table};
use tideload_routing::{PartitionField, Transform};

use super::manifest::avro_name;
use super::{IcebergTable, invalid};

/// JSON: a [`Declared`] for each field id that needs one.
const COLUMNS_PROPERTY: &str = "tideload.columns";

/// JSON: a [`tideload_planner::Doris`].
const DORIS_PROPERTY: &str = "tideload.doris";

#[derive(Serialize, Deserialize)]
struct Declared {
    #[serde(rename = "type")]
    kind: ColumnType,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    default: Option<ColumnDefault>,
}

fn iceberg_type(kind: &ColumnType, last_id: &mut i32) -> Type {
    use ColumnType::*;
    let mut field = |name: &str, kind: &ColumnType, is_required: bool| {
        *last_id += 1;
        NestedField::new(*last_id, name, iceberg_type(kind, last_id), is_required).into()
    };
    Type::Primitive(match kind {
        Boolean => PrimitiveType::Boolean,
        TinyInt | SmallInt | Int => PrimitiveType::Int,
        BigInt => PrimitiveType::Long,
        LargeInt => PrimitiveType::Decimal {
            precision: 38,
            scale: 0,
        },
        Float => PrimitiveType::Float,
        Double => PrimitiveType::Double,
        Decimal(precision, scale) => PrimitiveType::Decimal {
            precision: (*precision).into(),
            scale: (*scale).into(),
        },
        Date => PrimitiveType::Date,
        DateTime(..=6) => PrimitiveType::Timestamp,
        DateTime(_) => PrimitiveType::TimestampNs,
        TimestampTzNanos => PrimitiveType::TimestamptzNs,
        Time => PrimitiveType::Time,
        Uuid => PrimitiveType::Uuid,
        Fixed(bytes) => PrimitiveType::Fixed((*bytes).into()),
        TimestampTz => PrimitiveType::Timestamptz,
        Char(_) | Varchar(_) | String => PrimitiveType::String,
        Binary => PrimitiveType::Binary,
        Array(element) => return Type::List(ListType::new(field("element", element, false))),
        Map(key, value) => {
            return Type::Map(MapType::new(
                field("key", key, true),
                field("value", value, false),
            ));
        }
        Struct(members) => {
            return Type::Struct(StructType::new(
                members
                    .iter()
                    .map(|one| field(&one.name, &one.kind, false))
                    .collect(),
            ));
        }
    })
}

pub(super) fn column_type(theirs: &Type) -> Result<ColumnType> {
    let inner = |field: &NestedField| column_type(&field.field_type).map(Box::new);
    Ok(match theirs {
        Type::Primitive(PrimitiveType::Boolean) => ColumnType::Boolean,
        Type::Primitive(PrimitiveType::Int) => ColumnType::Int,
        Type::Primitive(PrimitiveType::Long) => ColumnType::BigInt,
        Type::Primitive(PrimitiveType::Float) => ColumnType::Float,
        Type::Primitive(PrimitiveType::Double) => ColumnType::Double,
        Type::Primitive(PrimitiveType::Decimal { precision, scale }) => {
            ColumnType::Decimal(*precision as u8, *scale as u8)
        }
        Type::Primitive(PrimitiveType::Date) => ColumnType::Date,
        Type::Primitive(PrimitiveType::Timestamp) => ColumnType::DateTime(6),
        Type::Primitive(PrimitiveType::Timestamptz) => ColumnType::TimestampTz,
        Type::Primitive(PrimitiveType::TimestampNs) => ColumnType::DateTime(9),
        Type::Primitive(PrimitiveType::TimestamptzNs) => ColumnType::TimestampTzNanos,
        Type::Primitive(PrimitiveType::Time) => ColumnType::Time,
        Type::Primitive(PrimitiveType::Uuid) => ColumnType::Uuid,
        Type::Primitive(PrimitiveType::Fixed(bytes)) => {
            ColumnType::Fixed(u32::try_from(*bytes).map_err(invalid)?)
        }
        Type::Primitive(PrimitiveType::String) => ColumnType::String,
        Type::Primitive(PrimitiveType::Binary) => ColumnType::Binary,
        Type::Variant(_) => return Err(Error::statement("Tideload cannot read the type variant")),
        Type::List(list) => ColumnType::Array(inner(&list.element_field)?),
        Type::Map(map) => ColumnType::Map(inner(&map.key_field)?, inner(&map.value_field)?),
        Type::Struct(fields) => {
            let members = fields.fields().iter().map(|field| {
                Ok(Member {
                    name: field.name.clone(),
                    kind: *inner(field)?,
                })
            });
            ColumnType::Struct(members.collect::<Result<_>>()?)
        }
    })
}

/// The type that a column of this type reads back as, without our property.
fn plain_type(kind: &ColumnType) -> Result<ColumnType> {
    column_type(&iceberg_type(kind, &mut 0))
}

/// With the ending that it gives a partition field's name.
fn their_transform(transform: Transform) -> (Theirs, &'static str) {
    match transform {
        Transform::Identity => (Theirs::Identity, ""),
        Transform::Bucket(buckets) | Transform::BucketOfUuid(buckets) => {
            (Theirs::Bucket(buckets), "_bucket")
        }
        Transform::Truncate(width) => (Theirs::Truncate(width), "_trunc"),
        Transform::Year => (Theirs::Year, "_year"),
        Transform::Month => (Theirs::Month, "_month"),
        Transform::Day => (Theirs::Day, "_day"),
        Transform::Hour => (Theirs::Hour, "_hour"),
        Transform::Void => (Theirs::Void, "_null"),
    }
}

pub(crate) fn doris_property(table: &Table) -> HashMap<String, String> {
    table
        .doris
        .iter()
        .map(|doris| {
            (
                DORIS_PROPERTY.to_owned(),
                serde_json::json!(doris).to_string(),
            )
        })
        .collect()
}

pub(crate) fn to_iceberg(
    table: &Table,
) -> Result<(
    Schema,
    UnboundPartitionSpec,
    SortOrder,
    HashMap<String, String>,
)> {
    let refused = |error: iceberg::Error| Error::statement(error.message());
    // Iceberg numbers the columns first, and then what is inside them.
    let (mut last_id, mut declared, mut fields) =
        (table.columns.len() as i32, BTreeMap::new(), Vec::new());
    for (id, column) in (1..).zip(&table.columns) {
        let field = NestedField::new(
            id,
            &column.name,
            iceberg_type(&column.kind, &mut last_id),
            !column.is_nullable,
        );
        fields.push(
            NestedField {
                doc: column.comment.clone(),
                ..field
            }
            .into(),
        );
        if column.default.is_some() || plain_type(&column.kind)? != column.kind {
            declared.insert(
                id,
                Declared {
                    kind: column.kind.clone(),
                    default: column.default.clone(),
                },
            );
        }
    }
    let mut spec = UnboundPartitionSpec::builder();
    for PartitionField { column, transform } in &table.partitioning {
        let (theirs, suffix) = their_transform(*transform);
        let own = &table.columns[*column].name;
        let mut name = avro_name(own) + suffix;
        while table
            .columns
            .iter()
            .any(|other| other.name == name && other.name != *own)
        {
            name.push('_');
        }
        spec = spec
            .add_partition_field(*column as i32 + 1, name, theirs)
            .map_err(refused)?;
    }
    let mut properties: HashMap<_, _> = table.properties.0.clone().into_iter().collect();
    properties.retain(|key, _| !key.eq_ignore_ascii_case("format-version"));
    properties.extend(
        table
            .comment
            .clone()
            .map(|comment| ("comment".to_owned(), comment)),
    );
    if !declared.is_empty() {
        properties.insert(
            COLUMNS_PROPERTY.into(),
            serde_json::to_string(&declared).map_err(Error::internal)?,
        );
    }
    properties.extend(doris_property(table));
    let sort_field = |key: &SortKey| SortField {
        source_id: key.field.column as i32 + 1,
        transform: their_transform(key.field.transform).0,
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
    };
    let order = SortOrder {
        order_id: i64::from(!table.order.is_empty()),
        fields: table.order.iter().map(sort_field).collect(),
    };
    Ok((
        Schema::builder()
            .with_fields(fields)
            .build()
            .map_err(refused)?,
        spec.build(),
        order,
        properties,
    ))
}

fn our_field(
    source_id: i32,
    transform: Theirs,
    schema: &Schema,
) -> Result<PartitionField, &'static str> {
    let transform = match transform {
        Theirs::Identity => Transform::Identity,
        Theirs::Bucket(buckets @ 1..) => Transform::Bucket(buckets),
        Theirs::Truncate(width @ 1..) => Transform::Truncate(width),
        Theirs::Year => Transform::Year,
        Theirs::Month => Transform::Month,
        Theirs::Day => Transform::Day,
        Theirs::Hour => Transform::Hour,
        Theirs::Void => {
            return Ok(PartitionField {
                column: 0,
                transform: Transform::Void,
            });
        }
        _ => return Err("has an unknown transform"),
    };
    let column = schema
        .as_struct()
        .fields()
        .iter()
        .position(|column| column.id == source_id);
    Ok(PartitionField {
        column: column.ok_or("is not of a top-level column")?,
        transform,
    })
}

pub(super) fn partitioning(spec: &PartitionSpec, schema: &Schema) -> Result<Vec<PartitionField>> {
    let field = |field: &iceberg::spec::PartitionField| {
        our_field(field.source_id, field.transform, schema).map_err(|cause| {
            Error::statement(format_args!("partition field {} {cause}", field.name))
        })
    };
    spec.fields().iter().map(field).collect()
}

/// `None` if we cannot sort so. Files are then written unsorted, and do not claim otherwise.
pub(super) fn sort_keys(order: &SortOrder, schema: &Schema) -> Option<Vec<SortKey>> {
    let key = |field: &SortField| {
        let (is_descending, are_nulls_first) = (
            field.direction == SortDirection::Descending,
            field.null_order == NullOrder::First,
        );
        Some(SortKey {
            field: our_field(field.source_id, field.transform, schema).ok()?,
            is_descending,
            are_nulls_first,
        })
    };
    order.fields.iter().map(key).collect()
}

/// The text of the value that another engine has set for writers to use. `None` also if no text can spell it.
pub(super) fn write_default(field: &NestedField) -> Option<String> {
    let literal = field.write_default.clone()?;
    if let PrimitiveLiteral::Binary(bytes) = literal.as_primitive_literal()? {
        return String::from_utf8(bytes).ok();
    }
    let json = literal.try_into_json(&field.field_type).ok()?;
    Some(
        json.as_str()
            .map_or_else(|| json.to_string(), str::to_owned),
    )
}

/// The version that a new table gets.
pub(crate) fn format_version(table: &Table) -> FormatVersion {
    match table.properties.get("format-version").map(str::trim) {
        Some("3") => FormatVersion::V3,
        _ => FormatVersion::V2,
    }
}

impl IcebergTable {
    /// Another engine may have renamed a column that the definition names.
    fn with_current_names(&self, mut doris: Doris) -> Doris {
        let rename = |name: &mut String| {
            let earlier = self
                .metadata
                .schemas_iter()
                .find_map(|schema| schema.as_struct().field_by_name(name));
            let now = self
                .schema
                .as_struct()
                .field_by_name(name)
                .or(earlier.and_then(|field| self.schema.field_by_id(field.id)));
            now.map(|field| field.name.clone())
                .into_iter()
                .for_each(|now| *name = now);
        };
        let partitioned_by = doris
            .partitions
            .iter_mut()
            .flat_map(|partitions| &mut partitions.columns);
        doris
            .keys
            .iter_mut()
            .chain(&mut doris.sequence)
            .chain(&mut doris.hashed_by)
            .chain(partitioned_by)
            .for_each(rename);
        let mut aggregates: Vec<_> = std::mem::take(&mut doris.aggregates).into_iter().collect();
        aggregates.iter_mut().for_each(|(name, _)| rename(name));
        Doris {
            aggregates: aggregates.into_iter().collect(),
            ..doris
        }
    }

    pub(crate) fn definition(&self, name: &TableName) -> Result<Table> {
        let mut properties = Properties(self.metadata.properties().clone().into_iter().collect());
        let declared = properties
            .take(COLUMNS_PROPERTY)
            .map(|json| serde_json::from_str(&json))
            .transpose();
        let mut declared: BTreeMap<i32, Declared> = declared.map_err(invalid)?.unwrap_or_default();
        if self.format_version() >= 3 {
            properties.0.insert(
                "format-version".to_owned(),
                self.format_version().to_string(),
            );
        }
        let schema = &self.schema;
        let mut columns = Vec::new();
        for field in schema.as_struct().fields() {
            let plain = column_type(&field.field_type)
                .map_err(|error| error.at(format_args!("column {}", field.name)))?;
            let (kind, default) = match declared.remove(&field.id) {
                Some(ours) if plain_type(&ours.kind)? == plain => (ours.kind, ours.default),
                // Another engine has widened it, or we had nothing to add.
                ours => (plain, ours.and_then(|ours| ours.default)),
            };
            let default = default.or_else(|| write_default(field).map(ColumnDefault::Value));
            let (name, comment) = (field.name.clone(), field.doc.clone());
            columns.push(Column {
                name,
                kind,
                is_nullable: !field.required,
                default,
                comment,
            });
        }
        // A table that we cannot partition can still be read.
        let partitioning =
            partitioning(self.metadata.default_partition_spec(), schema).unwrap_or_default();
        let doris = properties
            .take(DORIS_PROPERTY)
            .map(|json| serde_json::from_str(&json))
            .transpose()
            .map_err(invalid)?;
        let doris = Option::map(doris, |doris| self.with_current_names(doris));
        let (comment, order) = (
            properties.take("comment"),
            sort_keys(self.metadata.default_sort_order(), schema).unwrap_or_default(),
        );
        let mut table = Table {
            name: name.clone(),
            columns,
            partitioning,
            comment,
            properties,
            order,
            doris,
            hive: None,
        };
        // Merging needs the order of the key, whatever another engine has set.
        if let Some(keys) = table.keyed().and_then(|doris| {
            doris
                .keys
                .iter()
                .map(|key| table.position(key))
                .collect::<Option<Vec<_>>>()
        }) {
            table.order = keys.into_iter().map(SortKey::ascending).collect();
        }
        Ok(table)
    }
}
