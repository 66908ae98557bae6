//! The tables of MySQL and MariaDB as sources.
//!
//! Each part of a scan is a range of the primary key. Connections cannot share a snapshot there, so
//! each part sees a moment of its own.

mod connection;
mod types;

use std::mem::ManuallyDrop;
use std::ops::ControlFlow;

use ::mysql::Value;
use ::mysql::prelude::Queryable;
use tideload_base::{Error, Properties, Result, TableName};
use tideload_planner::ast::CreateTable;
use tideload_planner::bind::define_table;
use tideload_planner::{Column, Table};

use self::connection::Address;
use self::types::{ServerColumn, quoted_name};
use super::Server;
use super::scans::{Batch, MAX_PARTS, UNKNOWN_ROWS, USUAL_ROW_BYTES};
use crate::catalogs::differ_only_in_case;
use crate::source::{SourcePart, SourcePlan, SourceRows, SourceScan, SourceTable};

const TABLE: &str =
    "SELECT table_schema, table_name, CAST(table_rows AS CHAR), CAST(avg_row_length AS CHAR)
    FROM information_schema.tables WHERE lower(table_schema) = ? AND lower(table_name) = ?";
const COLUMNS: &str =
    "SELECT column_name, lower(column_type), column_key FROM information_schema.columns
    WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position";
/// A range of fewer keys is not worth a connection.
const MIN_PART_KEYS: i128 = 20_000;
/// A parsed value may take this much more room than its text.
const VALUE_BYTES: usize = 16;

pub(super) struct MysqlServer {
    address: Address,
}

struct MysqlTable {
    address: Address,
    /// This is its name in the server's SQL.
    relation: String,
    columns: Vec<ServerColumn>,
    definition: Table,
    rows: u64,
    row_bytes: u64,
}

struct Part {
    address: Address,
    table: TableName,
    select: String,
    columns: Vec<Column>,
    batch_bytes: usize,
}

impl MysqlServer {
    pub(super) fn new(properties: &Properties) -> Result<Self> {
        Ok(Self {
            address: Address::new(properties)?,
        })
    }

    fn names(&self, select: &str, parameters: &[&str]) -> Result<Vec<String>> {
        let mut names = self.address.query(select, parameters)?.concat();
        names.sort();
        Ok(names)
    }
}

impl Server for MysqlServer {
    fn databases(&self) -> Result<Vec<String>> {
        self.names(
            "SELECT lower(schema_name) FROM information_schema.schemata",
            &[],
        )
    }

    fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.names(
            "SELECT lower(table_name) FROM information_schema.tables WHERE lower(table_schema) = ?",
            &[database],
        )
    }

    fn table(&self, name: &TableName) -> Result<Option<Box<dyn SourceTable>>> {
        let found = self
            .address
            .query(TABLE, &[&name.database().name, &name.table])?
            .concat();
        let [database, table, rows, row_bytes] = &found[..] else {
            return if found.is_empty() {
                Ok(None)
            } else {
                Err(differ_only_in_case(&name.table))
            };
        };
        let mut columns = Vec::new();
        for row in self.address.query(COLUMNS, &[database, table])? {
            if let [name, full_type, key] = &row[..] {
                columns.push(ServerColumn::new(name.clone(), full_type, key == "PRI"));
            }
        }
        let own = columns.iter().map(|column| column.column.clone()).collect();
        Ok(Some(Box::new(MysqlTable {
            address: self.address.clone(),
            relation: format!("{}.{}", quoted_name(database), quoted_name(table)),
            definition: define_table(&CreateTable::default(), name.clone(), own, &mut Vec::new())?,
            columns,
            rows: rows.parse().unwrap_or(UNKNOWN_ROWS),
            row_bytes: row_bytes.parse().unwrap_or(USUAL_ROW_BYTES),
        })))
    }
}

impl MysqlTable {
    /// Returns conditions that every row meets exactly one of.
    fn ranges(&self, threads: usize) -> Result<Vec<String>> {
        let whole = vec![String::new()];
        let first_of_key = self.columns.iter().find(|column| column.is_in_primary_key);
        let Some(key) = first_of_key.filter(|key| key.is_integer() && threads > 1) else {
            return Ok(whole);
        };
        let key = quoted_name(&key.column.name);
        let select = format!(
            "SELECT CAST(min({key}) AS CHAR), CAST(max({key}) AS CHAR) FROM {}",
            self.relation
        );
        let ends = self.address.query(&select, &[])?.concat();
        let ends: Vec<i128> = ends.iter().filter_map(|end| end.parse().ok()).collect();
        let [least, greatest] = ends[..] else {
            return Ok(whole);
        };
        let span = greatest - least;
        let count = (span / MIN_PART_KEYS).clamp(1, threads.min(MAX_PARTS) as i128);
        let mut ranges = Vec::new();
        for index in 0..count {
            let mut range = String::new();
            if index > 0 {
                range += &format!(" AND {key} >= {}", least + span * index / count);
            }
            if index + 1 < count {
                range += &format!(" AND {key} < {}", least + span * (index + 1) / count);
            }
            ranges.push(range);
        }
        Ok(ranges)
    }
}

impl SourceTable for MysqlTable {
    fn definition(&self) -> &Table {
        &self.definition
    }

    fn plan(&self, scan: &SourceScan) -> Result<SourcePlan> {
        let wanted: Vec<&ServerColumn> = scan
            .columns
            .iter()
            .map(|index| &self.columns[*index])
            .collect();
        let mut items: Vec<String> = wanted.iter().map(|column| column.selected()).collect();
        if items.is_empty() {
            items.push("1".to_owned());
        }
        let mut statement = format!(
            "SELECT {} FROM {} WHERE true",
            items.join(", "),
            self.relation
        );
        for condition in scan
            .filters
            .iter()
            .filter_map(|filter| self.columns[filter.field].condition(filter))
        {
            statement += &format!(" AND {condition}");
        }
        let mut parts: Vec<Box<dyn SourcePart>> = Vec::new();
        for range in self.ranges(scan.threads)? {
            parts.push(Box::new(Part {
                address: self.address.clone(),
                table: self.definition.name.clone(),
                select: format!("{statement}{range}"),
                columns: wanted.iter().map(|column| column.column.clone()).collect(),
                batch_bytes: scan.limit.rows(1),
            }));
        }
        Ok(SourcePlan {
            parts,
            statement,
            rows: self.rows as usize,
            row_bytes: self.row_bytes as usize,
        })
    }
}

impl SourcePart for Part {
    fn read(&self, take: &dyn Fn(SourceRows) -> Result<ControlFlow<()>>) -> Result<()> {
        let in_table = |error: Error| error.at(format_args!("table {}", self.table));
        let explain = |error| in_table(self.address.explain(error));
        let mut connection = self.address.connect()?;
        // Dropping a result would read it to its end. Closing the connection stops the server instead.
        let mut result = ManuallyDrop::new(connection.query_iter(&self.select).map_err(explain)?);
        let mut batch = Batch::new(&self.columns);
        let mut bytes = 0;
        for row in result.by_ref() {
            for (builder, value) in batch
                .builders
                .iter_mut()
                .zip(row.map_err(explain)?.unwrap())
            {
                if let Value::Bytes(text) = value {
                    builder.push(&text);
                    bytes += text.len();
                } else {
                    builder.push_option(None);
                }
            }
            batch.count += 1;
            bytes += VALUE_BYTES * self.columns.len().max(1);
            if bytes >= self.batch_bytes {
                bytes = 0;
                let full = std::mem::replace(&mut batch, Batch::new(&self.columns));
                if take(full.finish().map_err(in_table)?)?.is_break() {
                    return Ok(());
                }
            }
        }
        drop(ManuallyDrop::into_inner(result));
        take(batch.finish().map_err(in_table)?).map(drop)
    }
}
