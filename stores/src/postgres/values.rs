//! Statements whose parameters and results have the types that SQLite has too.

use futures::TryStreamExt;
use tideload_base::Result;
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use super::{Postgres, STATEMENT_TIMEOUT};

/// A parameter, or a value of a result.
#[derive(Clone, Debug, PartialEq)]
pub enum SqlValue {
    /// As a parameter, it is a text that is NULL.
    Null,
    /// A boolean result is 0 or 1.
    Integer(i64),
    /// This is a TEXT or a VARCHAR.
    Text(String),
    /// This is a BYTEA.
    Bytes(Vec<u8>),
}

/// What a statement gave.
#[derive(Default)]
pub struct SqlOutcome {
    /// These are the names of the columns, if there is a row.
    pub columns: Vec<String>,
    /// Each row has a value for each column.
    pub rows: Vec<Vec<SqlValue>>,
    /// The statement changed this many rows.
    pub changed: u64,
}

impl SqlValue {
    fn into_parameter(self) -> (Box<dyn ToSql + Send + Sync>, Type) {
        match self {
            Self::Null => (Box::new(None::<String>), Type::TEXT),
            Self::Integer(number) => (Box::new(number), Type::INT8),
            Self::Text(text) => (Box::new(text), Type::TEXT),
            Self::Bytes(bytes) => (Box::new(bytes), Type::BYTEA),
        }
    }

    fn of(row: &Row, index: usize) -> Result<Self, tokio_postgres::Error> {
        let value = match *row.columns()[index].type_() {
            Type::BOOL => row
                .try_get::<_, Option<bool>>(index)?
                .map(|flag| Self::Integer(flag.into())),
            Type::INT4 => row
                .try_get::<_, Option<i32>>(index)?
                .map(|number| Self::Integer(number.into())),
            Type::INT8 => row.try_get::<_, Option<i64>>(index)?.map(Self::Integer),
            Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(index)?.map(Self::Bytes),
            _ => row.try_get::<_, Option<String>>(index)?.map(Self::Text),
        };
        Ok(value.unwrap_or(Self::Null))
    }
}

impl Postgres {
    /// Runs a statement with typed parameters.
    pub fn exchange(&self, sql: &str, parameters: Vec<SqlValue>) -> Result<SqlOutcome> {
        let client = self.client.clone();
        let sql = sql.to_owned();
        let parameters: Vec<_> = parameters
            .into_iter()
            .map(SqlValue::into_parameter)
            .collect();
        self.address.wait_for(STATEMENT_TIMEOUT, async move {
            let mut rows = std::pin::pin!(client.query_typed_raw(&sql, parameters).await?);
            let mut outcome = SqlOutcome::default();
            while let Some(row) = rows.try_next().await? {
                if outcome.columns.is_empty() {
                    outcome.columns = row
                        .columns()
                        .iter()
                        .map(|column| column.name().to_owned())
                        .collect();
                }
                let values = (0..row.len()).map(|index| SqlValue::of(&row, index));
                outcome.rows.push(values.collect::<Result<_, _>>()?);
            }
            outcome.changed = rows.rows_affected().unwrap_or(0);
            Ok(outcome)
        })
    }
}
