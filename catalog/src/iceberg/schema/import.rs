//! Turns the metadata of an Iceberg table into our definition of it.

use std::collections::BTreeMap;

use iceberg::spec::{
    NestedField, NullOrder, PartitionSpec, PrimitiveLiteral, Schema, SortDirection, SortOrder,
    Transform as IcebergTransform,
};
use serde::de::DeserializeOwned;
use tideload_base::{Error, Properties, Result, TableName, parse_flag};
use tideload_planner::bind::NEW_TABLE_PROPERTIES;
use tideload_planner::{Column, ColumnDefault, Doris, KeyModel, SortKey, Table};
use tideload_routing::{PartitionField, Transform};

use super::types::{column_type, plain_type};
use super::{COLUMNS_PROPERTY, DORIS_PROPERTY, Declared};
use crate::iceberg::format::check_keyed;
use crate::iceberg::{IcebergTable, invalid};
use crate::ledger::is_ledger_property;

/// Converts a field of a partition spec or a sort order. The error says why it cannot be done.
fn our_field(
    source_id: i32,
    transform: IcebergTransform,
    schema: &Schema,
) -> Result<PartitionField, &'static str> {
    let transform = match transform {
        IcebergTransform::Identity => Transform::Identity,
        IcebergTransform::Bucket(buckets @ 1..) => Transform::Bucket(buckets),
        IcebergTransform::Truncate(width @ 1..) => Transform::Truncate(width),
        IcebergTransform::Year => Transform::Year,
        IcebergTransform::Month => Transform::Month,
        IcebergTransform::Day => Transform::Day,
        IcebergTransform::Hour => Transform::Hour,
        IcebergTransform::Void => {
            return Ok(PartitionField {
                column: 0,
                transform: Transform::Void,
            });
        }
        _ => return Err("has an unknown transform"),
    };
    let columns = schema.as_struct().fields();
    let Some(column) = columns.iter().position(|column| column.id == source_id) else {
        return Err("is not of a top-level column");
    };
    Ok(PartitionField { column, transform })
}

/// Converts a partition spec. It fails if we cannot compute one of the fields.
pub(crate) fn partitioning(spec: &PartitionSpec, schema: &Schema) -> Result<Vec<PartitionField>> {
    let mut fields = Vec::new();
    for field in spec.fields() {
        match our_field(field.source_id, field.transform, schema) {
            Ok(ours) => fields.push(ours),
            Err(cause) => {
                return Err(Error::statement(format_args!(
                    "partition field {} {cause}",
                    field.name
                )));
            }
        }
    }
    Ok(fields)
}

/// Converts a sort order, or returns `None` if we cannot sort that way. Files are then written
/// unsorted, and do not claim otherwise.
pub(crate) fn sort_keys(order: &SortOrder, schema: &Schema) -> Option<Vec<SortKey>> {
    let mut keys = Vec::new();
    for field in &order.fields {
        keys.push(SortKey {
            field: our_field(field.source_id, field.transform, schema).ok()?,
            is_descending: field.direction == SortDirection::Descending,
            are_nulls_first: field.null_order == NullOrder::First,
        });
    }
    Some(keys)
}

/// Returns, as text, the default that another engine has set for writers to use. It is `None` if
/// there is no default, or if no text can spell it.
pub(crate) fn write_default(field: &NestedField) -> Option<String> {
    let literal = field.write_default.clone()?;
    if let PrimitiveLiteral::Binary(bytes) = literal.as_primitive_literal()? {
        return String::from_utf8(bytes).ok();
    }
    match literal.try_into_json(&field.field_type).ok()? {
        serde_json::Value::String(text) => Some(text),
        other => Some(other.to_string()),
    }
}

/// Removes a property that holds JSON, and parses it.
fn take_json<T: DeserializeOwned>(properties: &mut Properties, key: &str) -> Result<Option<T>> {
    let Some(json) = properties.take(key) else {
        return Ok(None);
    };
    serde_json::from_str(&json).map(Some).map_err(invalid)
}

fn our_column(field: &NestedField, declared: Option<Declared>) -> Result<Column> {
    let mut kind = column_type(&field.field_type)
        .map_err(|error| error.at(format_args!("column {}", field.name)))?;
    let mut default = None;
    if let Some(declared) = declared {
        // The declared type no longer holds if another engine has widened the column.
        if plain_type(&declared.kind)? == kind {
            kind = declared.kind;
        }
        default = declared.default;
    }
    if default.is_none() {
        default = write_default(field).map(ColumnDefault::Value);
    }
    Ok(Column {
        name: field.name.clone(),
        kind,
        is_nullable: !field.required,
        default,
        comment: field.doc.clone(),
    })
}

/// The order of a table's key, if it merges rows by one and has all of its columns.
fn key_order(table: &Table) -> Option<Vec<SortKey>> {
    let mut order = Vec::new();
    for key in &table.keyed()?.keys {
        order.push(SortKey::ascending(table.position(key)?));
    }
    Some(order)
}

impl IcebergTable {
    /// Finds the column that has this name, or else the one that had it in another schema.
    fn column_once_named(&self, name: &str) -> Option<&NestedField> {
        if let Some(field) = self.schema.as_struct().field_by_name(name) {
            return Some(field);
        }
        let mut schemas = self.metadata.schemas_iter();
        let earlier = schemas.find_map(|schema| schema.as_struct().field_by_name(name))?;
        let current = self.schema.field_by_id(earlier.id)?;
        Some(current)
    }

    /// Follows the renames that another engine has made of the columns that the clauses name.
    fn update_names(&self, doris: &mut Doris) {
        doris.rename_columns(|name| match self.column_once_named(name) {
            Some(field) => field.name.clone(),
            None => name.to_owned(),
        });
    }

    /// Returns the names of the columns that some earlier schema lacks.
    fn added_columns(&self) -> Vec<String> {
        let mut names = Vec::new();
        for field in self.schema.as_struct().fields() {
            if !field.required
                && self
                    .metadata
                    .schemas_iter()
                    .any(|schema| schema.field_by_id(field.id).is_none())
            {
                names.push(field.name.clone());
            }
        }
        names
    }

    /// Returns the key that the table's identifier fields make, if it has any and wants upserts.
    /// It is an error if rows cannot be merged by them.
    pub(crate) fn implied_key(&self, table: &Table) -> Option<Result<Doris>> {
        let ids: Vec<i32> = self.schema.identifier_field_ids().collect();
        let wants_upserts = table
            .properties
            .get("write.upsert.enabled")
            .and_then(parse_flag)
            != Some(false);
        if ids.is_empty() || !wants_upserts || table.doris.is_some() {
            return None;
        }
        let mut doris = Doris {
            model: KeyModel::Unique,
            is_implied: true,
            ..Doris::default()
        };
        for field in self.schema.as_struct().fields() {
            if ids.contains(&field.id) {
                doris.keys.push(field.name.clone());
            }
        }
        if doris.keys.len() < ids.len() {
            return Some(Err(Error::statement("one of them is a member of a struct")));
        }
        Some(check_keyed(table, &doris).map(|()| doris))
    }

    /// Returns our definition of the table, under the given name.
    pub(crate) fn definition(&self, name: &TableName) -> Result<Table> {
        let mut properties = Properties(self.metadata.properties().clone().into_iter().collect());
        let mut declared: BTreeMap<i32, Declared> =
            take_json(&mut properties, COLUMNS_PROPERTY)?.unwrap_or_default();
        // A definition leaves out what CREATE TABLE would add by itself.
        for (key, value) in NEW_TABLE_PROPERTIES {
            if properties.get(key) == Some(value) {
                properties.take(key);
            }
        }
        if self.format_version() >= 3 {
            let version = self.format_version().to_string();
            properties.0.insert("format-version".to_owned(), version);
        }
        let schema = &self.schema;
        let mut columns = Vec::new();
        for field in schema.as_struct().fields() {
            columns.push(our_column(field, declared.remove(&field.id))?);
        }
        // A table that we cannot partition can still be read.
        let partitioning =
            partitioning(self.metadata.default_partition_spec(), schema).unwrap_or_default();
        let mut doris: Option<Doris> = take_json(&mut properties, DORIS_PROPERTY)?;
        if let Some(doris) = &mut doris {
            self.update_names(doris);
        }
        properties.take_if(|key| key == "tideload.history" || is_ledger_property(key));
        let comment = properties.take("comment");
        let order = sort_keys(self.metadata.default_sort_order(), schema).unwrap_or_default();
        let mut table = Table {
            name: name.clone(),
            columns,
            partitioning,
            comment,
            properties,
            order,
            doris,
            hive: None,
            added_columns: self.added_columns(),
        };
        if let Some(Ok(doris)) = self.implied_key(&table) {
            table.doris = Some(doris);
        }
        // Merging needs the order of the key, whatever another engine has set.
        if let Some(order) = key_order(&table) {
            table.order = order;
        }
        Ok(table)
    }
}
