//! The parameters of a statement, and the rows of its result.

use std::sync::Arc;

use rusqlite::ToSql;
use rusqlite::types::{FromSql, ToSqlOutput, ValueRef};
use tideload_base::Error;
use tideload_stores::{SqlOutcome, SqlValue};

use super::{Attempt, damaged};

/// The catalog has no column of floats.
pub(super) fn from_sqlite(value: ValueRef) -> SqlValue {
    match value {
        ValueRef::Null => SqlValue::Null,
        ValueRef::Integer(number) => SqlValue::Integer(number),
        ValueRef::Real(number) => SqlValue::Text(number.to_string()),
        ValueRef::Text(text) => SqlValue::Text(String::from_utf8_lossy(text).into_owned()),
        ValueRef::Blob(bytes) => SqlValue::Bytes(bytes.to_vec()),
    }
}

pub(super) fn to_sqlite(value: &SqlValue) -> ValueRef<'_> {
    match value {
        SqlValue::Null => ValueRef::Null,
        SqlValue::Integer(number) => ValueRef::Integer(*number),
        SqlValue::Text(text) => ValueRef::Text(text.as_bytes()),
        SqlValue::Bytes(bytes) => ValueRef::Blob(bytes),
    }
}

/// An array or a tuple of parameters.
pub(crate) trait Parameters {
    fn values(self) -> Attempt<Vec<SqlValue>>;
}

impl Parameters for &[&dyn ToSql] {
    fn values(self) -> Attempt<Vec<SqlValue>> {
        let mut values = Vec::new();
        for parameter in self {
            values.push(match parameter.to_sql().map_err(Error::internal)? {
                ToSqlOutput::Borrowed(value) => from_sqlite(value),
                ToSqlOutput::Owned(value) => from_sqlite((&value).into()),
                _ => return Err(Error::internal("a parameter is no plain value").into()),
            });
        }
        Ok(values)
    }
}

impl<T: ToSql, const N: usize> Parameters for [T; N] {
    fn values(self) -> Attempt<Vec<SqlValue>> {
        self.each_ref()
            .map(|value| value as &dyn ToSql)
            .as_slice()
            .values()
    }
}

macro_rules! parameters_of_tuple {
    ($($kind:ident $index:tt),*) => {
        impl<$($kind: ToSql),*> Parameters for ($($kind,)*) {
            fn values(self) -> Attempt<Vec<SqlValue>> {
                let all: &[&dyn ToSql] = &[$(&self.$index),*];
                all.values()
            }
        }
    };
}

parameters_of_tuple!();
parameters_of_tuple!(A 0, B 1);
parameters_of_tuple!(A 0, B 1, C 2);
parameters_of_tuple!(A 0, B 1, C 2, D 3);
parameters_of_tuple!(A 0, B 1, C 2, D 3, E 4);

/// A row of a result.
pub(crate) struct Row {
    columns: Arc<[String]>,
    values: Vec<SqlValue>,
}

/// The name or the position of a column.
pub(crate) trait ColumnKey {
    fn position(&self, columns: &[String]) -> Option<usize>;
}

impl ColumnKey for usize {
    fn position(&self, _: &[String]) -> Option<usize> {
        Some(*self)
    }
}

impl ColumnKey for &str {
    fn position(&self, columns: &[String]) -> Option<usize> {
        columns.iter().position(|name| name == self)
    }
}

impl Row {
    pub(super) fn all_of(outcome: SqlOutcome) -> Vec<Self> {
        let columns: Arc<[String]> = outcome.columns.into();
        let rows = outcome.rows.into_iter();
        rows.map(|values| Self {
            columns: columns.clone(),
            values,
        })
        .collect()
    }

    pub(crate) fn get<T: FromSql>(&self, column: impl ColumnKey) -> Attempt<T> {
        let value = column
            .position(&self.columns)
            .and_then(|index| self.values.get(index));
        let value = value.ok_or_else(|| damaged("a column is missing"))?;
        T::column_result(to_sqlite(value)).map_err(damaged)
    }
}
