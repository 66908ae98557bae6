//! Checks the changes that ALTER TABLE makes to columns and partition keys. No change rewrites a
//! file, so each must leave the table's files readable as they are.

use tideload_base::{ColumnType, Error, Result};
use tideload_routing::{PartitionField, Transform};

use super::doris::{check_aggregates, check_equal_keys_meet};
use super::hive::check_types;
use super::table::{check_default, transformed};
use crate::ast::{ColumnPlace, DeclaredColumn, ShapeChange, TransformedColumn};
use crate::{Column, SEQUENCE_COLUMN, Table};

/// Holds a table after some changes, and says what became of its columns.
#[derive(Clone)]
pub struct Reshaped {
    /// This is the table as it is to be.
    pub table: Table,
    /// For each of its columns, this is the index that it had, unless it is new.
    pub origins: Vec<Option<usize>>,
}

/// Applies changes to a table, in order. `notes` gets a line for each that may surprise.
pub fn reshape(
    table: &Table,
    changes: &[ShapeChange],
    notes: &mut Vec<String>,
) -> Result<Reshaped> {
    let mut reshaped = Reshaped {
        table: table.clone(),
        origins: (0..table.columns.len()).map(Some).collect(),
    };
    for change in changes {
        reshaped.apply(change, notes)?;
    }
    let new = &reshaped.table;
    if let Some(hive) = &new.hive {
        check_types(new, hive)?;
    }
    if let Some(doris) = &new.doris {
        check_aggregates(new, doris)?;
    }
    if let Some(doris) = new.keyed()
        && new.partitioning != table.partitioning
    {
        check_equal_keys_meet(new, doris)?;
    }
    if new.hive.is_none()
        && new.has_nanoseconds()
        && new.properties.get("format-version") != Some("3")
    {
        return Err(Error::statement(
            "a column in nanoseconds needs format-version 3",
        ));
    }
    Ok(reshaped)
}

/// Whether every value of the old type is the same value of the new, in the files that hold it.
fn is_widening(old: &ColumnType, new: &ColumnType) -> bool {
    use ColumnType::*;
    match (old, new) {
        _ if old == new => true,
        (TinyInt, SmallInt | Int | BigInt) | (SmallInt, Int | BigInt) | (Int, BigInt) => true,
        (Float, Double) => true,
        (Decimal(digits, scale), Decimal(more, same)) => more >= digits && same == scale,
        (Char(length) | Varchar(length), Char(more) | Varchar(more)) => more >= length,
        (Char(_) | Varchar(_) | Json, String) => true,
        (DateTime(digits), DateTime(more)) => more >= digits && (*more <= 6 || *digits > 6),
        _ => false,
    }
}

impl Reshaped {
    fn apply(&mut self, change: &ShapeChange, notes: &mut Vec<String>) -> Result<()> {
        match change {
            ShapeChange::AddColumn {
                declared,
                if_not_exists,
            } => {
                if *if_not_exists && self.table.position(&declared.column.name).is_some() {
                    return Ok(());
                }
                self.add(declared, notes)
            }
            ShapeChange::DropColumn { name, if_exists } => {
                if *if_exists && self.table.position(name).is_none() {
                    return Ok(());
                }
                self.drop_column(name)
            }
            ShapeChange::RenameColumn(old, new) => self.rename(old, new),
            ShapeChange::ModifyColumn(declared) => self.modify(declared),
            ShapeChange::SetType(name, kind) => {
                let mut column = self.table.columns[self.table.require(name)?].clone();
                column.kind = kind.clone();
                self.modify(&DeclaredColumn {
                    column,
                    aggregate: None,
                    place: None,
                })
            }
            ShapeChange::SetComment(name, comment) => {
                let index = self.table.require(name)?;
                self.table.columns[index].comment = Some(comment.clone());
                Ok(())
            }
            ShapeChange::AddPartitionKey(key) => self.add_partition_key(key),
            ShapeChange::DropPartitionKey(key) => self.drop_partition_key(key),
        }
    }

    fn refuse_for_hive(&self, what: &str) -> Result<()> {
        if self.table.hive.is_none() {
            return Ok(());
        }
        Err(Error::statement(format_args!(
            "{} is a Hive table, whose files know a column only by its name or its place, so it cannot {what}. \
             Copy it with CREATE TABLE ... AS SELECT",
            self.table.name
        )))
    }

    fn check_free(&self, name: &str) -> Result<()> {
        if self.table.position(name).is_some() || name.eq_ignore_ascii_case(SEQUENCE_COLUMN) {
            return Err(Error::statement(format_args!(
                "table {} has a column {name} already",
                self.table.name
            )));
        }
        Ok(())
    }

    /// Puts the columns in a new order, given by their present indexes. One that is left out is gone.
    fn arrange(&mut self, order: &[usize]) {
        let table = &mut self.table;
        table.columns = order
            .iter()
            .map(|index| table.columns[*index].clone())
            .collect();
        self.origins = order.iter().map(|index| self.origins[*index]).collect();
        let follow = |column: &mut usize| {
            *column = order.iter().position(|index| index == column).unwrap_or(0);
        };
        let sorted = table.order.iter_mut().map(|key| &mut key.field);
        for field in table.partitioning.iter_mut().chain(sorted) {
            if field.transform != Transform::Void {
                follow(&mut field.column);
            }
        }
        if let Some(hive) = &mut table.hive
            && let Some(bucketing) = &mut hive.bucketing
        {
            bucketing.columns.iter_mut().for_each(follow);
        }
    }

    /// Moves a column before the one that has the index `before` now.
    fn move_column(&mut self, column: usize, before: usize) {
        let mut order: Vec<usize> = (0..self.table.columns.len()).collect();
        order.remove(column);
        order.insert(before - usize::from(before > column), column);
        self.arrange(&order);
    }

    fn index_of(&self, place: &ColumnPlace) -> Result<usize> {
        self.refuse_for_hive("put a column anywhere but last")?;
        match place {
            ColumnPlace::First => Ok(0),
            ColumnPlace::After(name) => Ok(self.visible(name)? + 1),
        }
    }

    /// Finds a column that a user may change.
    fn visible(&self, name: &str) -> Result<usize> {
        let index = self.table.require(name)?;
        if self.table.columns[index].name == SEQUENCE_COLUMN {
            return Err(Error::statement(
                "the hidden sequence column cannot be changed",
            ));
        }
        Ok(index)
    }

    fn add(&mut self, declared: &DeclaredColumn, notes: &mut Vec<String>) -> Result<()> {
        let mut column = declared.column.clone();
        if self.table.hive.is_some() {
            column.name = column.name.to_lowercase();
        }
        let name = &column.name;
        self.check_free(name)?;
        check_default(&column)?;
        if !column.is_nullable {
            return Err(Error::statement(format_args!(
                "the new column {name} cannot be NOT NULL, since the rows that are there have no value for it"
            )));
        }
        if column.default.is_some() {
            notes.push(format!(
                "the default of {name} is for later loads. The rows that are there have NULL"
            ));
        }
        // Hive's partition columns and Doris's hidden sequence stay last.
        let index = match &declared.place {
            Some(place) => self.index_of(place)?,
            None => self
                .table
                .stored_columns()
                .min(self.table.visible().count()),
        };
        if let Some(aggregate) = declared.aggregate {
            let doris = self.table.doris.get_or_insert_default();
            doris.aggregates.insert(name.clone(), aggregate);
        }
        self.table.added_columns.push(name.clone());
        self.table.columns.push(column.clone());
        self.origins.push(None);
        self.move_column(self.origins.len() - 1, index);
        Ok(())
    }

    /// Says what a column decides besides its own values, if anything.
    fn role_of(&self, index: usize) -> Option<&'static str> {
        let table = &self.table;
        let name = &table.columns[index].name;
        let doris = table.doris.clone().unwrap_or_default();
        let is_of =
            |field: &PartitionField| field.column == index && field.transform != Transform::Void;
        let places_rows = table.partitioning.iter().any(is_of)
            || doris.hashed_by.contains(name)
            || table
                .named_partitions()
                .is_some_and(|named| named.columns.contains(name))
            || table
                .bucketing()
                .is_some_and(|bucketing| bucketing.columns.contains(&index));
        if doris.keys.contains(name) {
            Some("is part of the key")
        } else if doris.sequence.as_ref() == Some(name) {
            Some("is the sequence column")
        } else if places_rows {
            Some("partitions or buckets the table")
        } else if table.order.iter().any(|key| is_of(&key.field)) {
            Some("sorts the table")
        } else {
            None
        }
    }

    fn drop_column(&mut self, name: &str) -> Result<()> {
        let index = self.visible(name)?;
        self.refuse_for_hive("drop one")?;
        let is_only = self.table.visible().count() == 1;
        if let Some(role) = self.role_of(index).or(is_only.then_some("is the only one")) {
            return Err(Error::statement(format_args!(
                "column {name} cannot be dropped: it {role}"
            )));
        }
        if let Some(doris) = &mut self.table.doris {
            doris.aggregates.remove(&self.table.columns[index].name);
        }
        let mut order: Vec<usize> = (0..self.table.columns.len()).collect();
        order.remove(index);
        self.arrange(&order);
        Ok(())
    }

    fn rename(&mut self, old: &str, new: &str) -> Result<()> {
        let index = self.visible(old)?;
        let old = self.table.columns[index].name.clone();
        if old == new {
            return Ok(());
        }
        self.refuse_for_hive("rename one")?;
        if self.table.position(new) != Some(index) {
            self.check_free(new)?;
        }
        self.table.columns[index].name = new.to_owned();
        let Some(doris) = &mut self.table.doris else {
            return Ok(());
        };
        if doris.sequence.as_ref() == Some(&old) {
            let properties = &mut self.table.properties.0;
            properties.insert("function_column.sequence_col".to_owned(), new.to_owned());
        }
        doris.rename_columns(|name| {
            if name == old {
                new.to_owned()
            } else {
                name.to_owned()
            }
        });
        Ok(())
    }

    fn modify(&mut self, declared: &DeclaredColumn) -> Result<()> {
        let new = &declared.column;
        let index = self.visible(&new.name)?;
        let old = self.table.columns[index].clone();
        let name = &old.name;
        check_default(new)?;
        if !is_widening(&old.kind, &new.kind) {
            return Err(Error::statement(format_args!(
                "column {name} cannot go from {} to {}: a type can only be widened, as INT to BIGINT, FLOAT to DOUBLE, \
                 a DECIMAL to more digits before the point, or text to a greater length. For any other change, add a column",
                old.kind, new.kind
            )));
        }
        if old.is_nullable && !new.is_nullable {
            return Err(Error::statement(format_args!(
                "column {name} cannot become NOT NULL, since the rows that are there may have NULL"
            )));
        }
        // Hive hashes a value by its type.
        let is_hashed = self
            .table
            .bucketing()
            .is_some_and(|bucketing| bucketing.columns.contains(&index));
        if is_hashed && old.kind != new.kind {
            return Err(Error::statement(format_args!(
                "the type of column {name} cannot change: it buckets the table"
            )));
        }
        let aggregate = self
            .table
            .doris
            .as_ref()
            .and_then(|doris| doris.aggregates.get(name));
        if declared.aggregate.is_some() && declared.aggregate.as_ref() != aggregate {
            return Err(Error::statement(format_args!(
                "the aggregate of column {name} cannot change"
            )));
        }
        self.table.columns[index] = Column {
            name: old.name,
            ..new.clone()
        };
        if let Some(place) = &declared.place {
            self.move_column(index, self.index_of(place)?);
        }
        Ok(())
    }

    fn partition_key(&self, key: &TransformedColumn) -> Result<PartitionField> {
        let table = &self.table;
        if table.hive.is_some() {
            return Err(Error::statement(format_args!(
                "{} is a Hive table, whose directories fix its partition keys",
                table.name
            )));
        }
        let is_hashed = table
            .doris
            .as_ref()
            .is_some_and(|doris| !doris.hashed_by.is_empty());
        if is_hashed || table.named_partitions().is_some() {
            return Err(Error::statement(format_args!(
                "{} has Doris's partitions or DISTRIBUTED BY HASH, which fix its partition keys",
                table.name
            )));
        }
        transformed(table, &key.column, key.transform, "partition")
    }

    fn add_partition_key(&mut self, key: &TransformedColumn) -> Result<()> {
        let field = self.partition_key(key)?;
        for present in &self.table.partitioning {
            let are_of_time = present.transform.is_of_time() && field.transform.is_of_time();
            if *present == field || (present.column == field.column && are_of_time) {
                return Err(Error::statement(format_args!(
                    "table {} is partitioned by {} already. To change that, use REPLACE PARTITION KEY ... WITH ...",
                    self.table.name,
                    self.table.describe_field(present)
                )));
            }
        }
        self.table.partitioning.push(field);
        Ok(())
    }

    fn drop_partition_key(&mut self, key: &TransformedColumn) -> Result<()> {
        let field = self.partition_key(key)?;
        let Some(index) = self.table.partitioning.iter().position(|own| *own == field) else {
            return Err(Error::statement(format_args!(
                "table {} is not partitioned by {}",
                self.table.name,
                self.table.describe_field(&field)
            )));
        };
        self.table.partitioning.remove(index);
        Ok(())
    }
}
