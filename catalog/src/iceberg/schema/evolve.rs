//! Gives a table other columns or partition keys. A column keeps its field id, by which every
//! reader finds it in the files that are there.

use iceberg::spec::{
    Literal, NestedField, Schema, TableMetadataBuilder, Type, UnboundPartitionField,
    UnboundPartitionSpec,
};
use tideload_base::{Error, Result};
use tideload_planner::bind::Reshaped;
use tideload_planner::{Column, ColumnDefault};
use tideload_routing::Transform;

use super::export::{declared_columns, iceberg_transform, partition_field_name, shared_default};
use super::types::{column_type, iceberg_type, plain_type};
use super::{COLUMNS_PROPERTY, doris_property, partitioning, refused, write_default};
use crate::iceberg::{IcebergTable, invalid};

/// Returns a default as a value of a wider type.
fn widened(value: Option<Literal>, old: &Type, new: &Type) -> Result<Option<Literal>> {
    let Some(value) = value else {
        return Ok(None);
    };
    let json = value.try_into_json(old).map_err(invalid)?;
    Literal::try_from_json(json, new).map_err(invalid)
}

/// Returns the field of a column that the table has, with what has changed of it.
fn changed_field(old: &NestedField, column: &Column) -> Result<NestedField> {
    let mut field = old.clone();
    field.name = column.name.clone();
    field.required = !column.is_nullable;
    field.doc = column.comment.clone();
    if write_default(old).is_some_and(|text| column.default != Some(ColumnDefault::Value(text))) {
        field.write_default = None;
    }
    // Only a plain type is ever widened, so no nested field needs an id.
    if plain_type(&column.kind)? != column_type(&old.field_type)? {
        let kind = iceberg_type(&column.kind, &mut 0);
        field.initial_default = widened(field.initial_default, &old.field_type, &kind)?;
        field.write_default = widened(field.write_default, &old.field_type, &kind)?;
        field.field_type = Box::new(kind);
    }
    Ok(field)
}

impl IcebergTable {
    /// Returns whether a load sees columns that only its commit will add.
    pub(crate) fn adds_columns(&self) -> bool {
        self.metadata
            .schema_by_id(self.schema.schema_id())
            .is_none()
    }

    /// Returns whether no one has given `now` other columns or partition keys, even for a while.
    pub(crate) fn has_shape_of(&self, now: &Self) -> bool {
        let old = &self.metadata;
        let new = &now.metadata;
        old.current_schema_id() == new.current_schema_id()
            && old.schemas_iter().len() == new.schemas_iter().len()
            && old.default_partition_spec_id() == new.default_partition_spec_id()
            && old.properties().get(COLUMNS_PROPERTY) == new.properties().get(COLUMNS_PROPERTY)
    }

    fn reshaped_schema(&self, reshaped: &Reshaped) -> Result<Schema> {
        let old_fields = self.metadata.current_schema().as_struct().fields();
        let mut last_id = self.metadata.last_column_id();
        let mut fields = Vec::new();
        for (column, origin) in reshaped.table.columns.iter().zip(&reshaped.origins) {
            if let Some(origin) = origin {
                let mut field = changed_field(&old_fields[*origin], column)?;
                field.write_default = field
                    .write_default
                    .or(shared_default(&reshaped.table, column));
                fields.push(field.into());
                continue;
            }
            last_id += 1;
            let id = last_id;
            let mut field =
                NestedField::optional(id, &column.name, iceberg_type(&column.kind, &mut last_id));
            field.doc = column.comment.clone();
            field.write_default = shared_default(&reshaped.table, column);
            fields.push(field.into());
        }
        let last_schema_id = self
            .metadata
            .schemas_iter()
            .map(|schema| schema.schema_id())
            .max();
        Schema::builder()
            .with_schema_id(last_schema_id.unwrap_or(0) + 1)
            .with_fields(fields)
            .with_identifier_field_ids(self.schema.identifier_field_ids())
            .build()
            .map_err(refused)
    }

    /// Returns the table as a load sees it that adds some columns in its commit.
    pub(crate) fn with_new_columns(&self, reshaped: &Reshaped) -> Result<Self> {
        Ok(Self {
            schema: self.reshaped_schema(reshaped)?.into(),
            ..self.clone()
        })
    }

    pub(crate) fn is_repartitioned(&self, reshaped: &Reshaped) -> bool {
        let spec = self.metadata.default_partition_spec();
        let old = partitioning(spec, self.metadata.current_schema()).unwrap_or_default();
        let new = &reshaped.table.partitioning;
        old.len() != new.len()
            || old.iter().zip(new).any(|(old, new)| {
                let has_same_column = new.transform == Transform::Void
                    || reshaped.origins[new.column] == Some(old.column);
                old.transform != new.transform || !has_same_column
            })
    }

    /// A field that any earlier spec has keeps its id and its name.
    fn reshaped_spec(&self, reshaped: &Reshaped, schema: &Schema) -> Result<UnboundPartitionSpec> {
        let table = &reshaped.table;
        let specs = self.metadata.partition_specs_iter();
        let mut known: Vec<UnboundPartitionField> = specs
            .flat_map(|spec| spec.fields())
            .map(|field| field.clone().into_unbound())
            .collect();
        let mut last_id = self.metadata.last_partition_id();
        let mut fields = Vec::new();
        for field in table
            .partitioning
            .iter()
            .filter(|field| field.transform != Transform::Void)
        {
            let source_id = schema.as_struct().fields()[field.column].id;
            let transform = iceberg_transform(field.transform);
            if let Some(same) = known
                .iter()
                .find(|own| own.source_id == source_id && own.transform == transform)
            {
                fields.push(same.clone());
                continue;
            }
            let mut name = partition_field_name(table, field);
            while known.iter().any(|own| own.name == name) {
                name.push('_');
            }
            last_id += 1;
            let new = UnboundPartitionField {
                source_id,
                field_id: Some(last_id),
                name,
                transform,
            };
            known.push(new.clone());
            fields.push(new);
        }
        Ok(UnboundPartitionSpec::builder()
            .add_partition_fields(fields)
            .map_err(refused)?
            .build())
    }

    /// Other engines look up the source of every partition field that a table has ever had.
    fn check_sources_stay(&self, schema: &Schema) -> Result<()> {
        for field in self
            .metadata
            .partition_specs_iter()
            .flat_map(|spec| spec.fields())
        {
            if let Some(source) = self.schema.field_by_id(field.source_id)
                && schema.field_by_id(field.source_id).is_none()
            {
                return Err(Error::statement(format_args!(
                    "column {} cannot be dropped: the table was once partitioned by it, and other engines could no longer read it",
                    source.name
                )));
            }
        }
        Ok(())
    }

    /// Makes the changes in `builder`, which starts from this table.
    pub(crate) fn reshape(
        &self,
        mut builder: TableMetadataBuilder,
        reshaped: &Reshaped,
    ) -> Result<TableMetadataBuilder> {
        let schema = self.reshaped_schema(reshaped)?;
        self.check_sources_stay(&schema)?;
        if schema.as_struct() != self.schema.as_struct() {
            builder = builder
                .add_current_schema(schema.clone())
                .map_err(refused)?;
        }
        if self.is_repartitioned(reshaped) {
            let spec = self.reshaped_spec(reshaped, &schema)?;
            builder = builder.add_default_partition_spec(spec).map_err(refused)?;
        }
        let table = &reshaped.table;
        let ids = schema.as_struct().fields().iter().map(|field| field.id);
        let declared = serde_json::to_string(&declared_columns(table, ids)?).map_err(invalid)?;
        let mut properties = doris_property(table);
        properties.insert(COLUMNS_PROPERTY.to_owned(), declared);
        let sequence_key = "function_column.sequence_col";
        if let Some(name) = table.properties.get(sequence_key) {
            properties.insert(sequence_key.to_owned(), name.to_owned());
        }
        properties.retain(|key, value| {
            self.metadata
                .properties()
                .get(key)
                .map_or("{}", String::as_str)
                != value
        });
        builder.set_properties(properties).map_err(invalid)
    }
}
