//! PostgreSQL's tables as sources. Its schemas are our databases.
//!
//! Each part of a scan is a range of the table's pages, so a table needs no key, and no part needs
//! an index or a sort. All parts, and all tables of one statement, read one exported snapshot.

mod rows;
mod types;

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tideload_base::{Error, ErrorKind, Properties, Result, TableName};
use tideload_planner::ast::CreateTable;
use tideload_planner::bind::define_table;
use tideload_planner::{Column, Table};
use tideload_stores::{Postgres, PostgresAddress};

use self::types::{ServerColumn, quoted_name};
use super::Server;
use super::scans::{MAX_PARTS, UNKNOWN_ROWS, USUAL_ROW_BYTES};
use crate::catalogs::differ_only_in_case;
use crate::source::{SourcePart, SourcePlan, SourceRows, SourceScan, SourceTable};

/// The settings fix how values are printed, whatever the database's own are.
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL DateStyle = ISO; SET LOCAL TimeZone = UTC; SET LOCAL extra_float_digits = 3;
    SET LOCAL standard_conforming_strings = on; SET LOCAL lock_timeout = '40s';
    SET LOCAL idle_in_transaction_session_timeout = 0";
const RELATIONS: &str = "pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND lower(n.nspname) = $1";
const COLUMNS: &str =
    "SELECT a.attname::text, b.typname::text, greatest(a.atttypmod, t.typtypmod)::text
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
    JOIN pg_type b ON b.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
    WHERE a.attrelid = $1::regclass AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum";
/// A table that got a new file after the snapshot was taken would look empty in it. Locking a view
/// locks its tables, so the locks tell which are read.
const REWRITTEN: &str =
    "SELECT relname::text FROM pg_class WHERE relkind IN ('r', 'm') AND relfilenode <> 0
    AND relfilenode <> pg_relation_filenode(oid)
    AND (oid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid())
        OR oid IN (SELECT relid FROM pg_partition_tree($1::regclass)))";
/// Before version 14 the server would read the whole table for each range of pages.
const SIZES: &str = "SELECT sum(greatest(reltuples, 0))::bigint::text, sum(pg_relation_size(oid))::text,
        CASE WHEN current_setting('server_version_num')::int >= 140000
            THEN max(pg_relation_size(oid)) / current_setting('block_size')::int END::text,
        bool_and(relkind IN ('r', 'm', 'p'))::int::text
    FROM pg_class WHERE oid = $1::regclass OR oid IN (SELECT relid FROM pg_partition_tree($1::regclass))";
/// A part of fewer pages is not worth a connection.
const MIN_PART_PAGES: u64 = 128;

pub(super) struct PostgresServer {
    address: PostgresAddress,
    statement: Mutex<Weak<Statement>>,
}

/// The tables that one statement has looked up hold this. The parts of its scans do not, since their
/// threads may linger into the next statement, which must see later rows.
struct Statement {
    snapshot: Arc<Snapshot>,
}

/// A transaction that stays open, so that other connections can see what it sees.
struct Snapshot {
    address: PostgresAddress,
    sql: Postgres,
    id: String,
}

struct PostgresTable {
    statement: Arc<Statement>,
    /// This is its name in the server's SQL.
    relation: String,
    columns: Vec<ServerColumn>,
    definition: Table,
}

struct Part {
    snapshot: Arc<Snapshot>,
    table: TableName,
    select: String,
    columns: Vec<Column>,
    piece_bytes: usize,
}

impl PostgresServer {
    pub(super) fn new(properties: &Properties) -> Result<Self> {
        Ok(Self {
            address: PostgresAddress::new(properties)?,
            statement: Mutex::default(),
        })
    }

    fn names(&self, select: &str, parameters: &[&str]) -> Result<Vec<String>> {
        let mut names = self.address.connect()?.column(select, parameters)?;
        names.sort();
        Ok(names)
    }

    fn statement(&self) -> Result<Arc<Statement>> {
        let mut shared = self
            .statement
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(statement) = shared.upgrade() {
            return Ok(statement);
        }
        let sql = self.address.connect()?;
        sql.run(BEGIN)?;
        let id = sql.column("SELECT pg_export_snapshot()", &[])?.concat();
        let snapshot = Arc::new(Snapshot {
            address: self.address.clone(),
            sql,
            id,
        });
        let statement = Arc::new(Statement { snapshot });
        *shared = Arc::downgrade(&statement);
        Ok(statement)
    }
}

impl Server for PostgresServer {
    fn databases(&self) -> Result<Vec<String>> {
        self.names(
            "SELECT lower(nspname) FROM pg_namespace WHERE nspname !~ '^pg_(toast|temp)'",
            &[],
        )
    }

    fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.names(
            &format!("SELECT lower(c.relname) FROM {RELATIONS}"),
            &[database],
        )
    }

    fn table(&self, name: &TableName) -> Result<Option<Box<dyn SourceTable>>> {
        let statement = self.statement()?;
        let snapshot = &statement.snapshot;
        let select = format!(
            "SELECT n.nspname::text, c.relname::text FROM {RELATIONS} AND lower(c.relname) = $2"
        );
        let mut found = snapshot
            .sql
            .query(&select, &[&name.database().name, &name.table])?;
        if found.len() > 1 {
            return Err(differ_only_in_case(&name.table));
        }
        let Some(names) = found.pop() else {
            return Ok(None);
        };
        let names: Vec<String> = names
            .iter()
            .flatten()
            .map(|name| quoted_name(name))
            .collect();
        let relation = names.join(".");
        // This locks the table against a rewrite, which would move rows from one part to another.
        snapshot
            .sql
            .run(&format!("SELECT FROM {relation} LIMIT 0"))?;
        if !snapshot.sql.column(REWRITTEN, &[&relation])?.is_empty() {
            return Err(Error::new(
                ErrorKind::Unavailable,
                "it was emptied or rewritten while the statement began",
            ));
        }
        let mut columns = Vec::new();
        for row in snapshot.sql.query(COLUMNS, &[&relation])? {
            let Ok([Some(name), Some(type_name), Some(modifier)]) = <[_; 3]>::try_from(row) else {
                return Err(Error::internal("a column is not described"));
            };
            columns.push(ServerColumn::new(
                name,
                type_name,
                modifier.parse().unwrap_or(-1),
            ));
        }
        let own = columns.iter().map(|column| column.column.clone()).collect();
        let definition = define_table(&CreateTable::default(), name.clone(), own, &mut Vec::new())?;
        Ok(Some(Box::new(PostgresTable {
            statement,
            relation,
            columns,
            definition,
        })))
    }
}

/// What the server knows of how large a table is.
struct Size {
    rows: u64,
    row_bytes: u64,
    /// These are the pages of its largest partition, or 0 if it cannot be read by pages.
    pages: u64,
}

impl PostgresTable {
    fn size(&self) -> Result<Size> {
        let row = self
            .statement
            .snapshot
            .sql
            .query(SIZES, &[&self.relation])?
            .concat();
        let numbers: Vec<u64> = row
            .iter()
            .map(|text| {
                text.as_deref()
                    .and_then(|text| text.parse().ok())
                    .unwrap_or(0)
            })
            .collect();
        let [counted_rows, bytes, pages, is_stored] = numbers[..] else {
            return Err(Error::internal("a table has no size"));
        };
        if is_stored == 0 {
            return Ok(Size {
                rows: UNKNOWN_ROWS,
                row_bytes: USUAL_ROW_BYTES,
                pages: 0,
            });
        }
        let row_bytes = bytes
            .checked_div(counted_rows)
            .unwrap_or(USUAL_ROW_BYTES)
            .max(1);
        Ok(Size {
            rows: bytes / row_bytes,
            row_bytes,
            pages,
        })
    }
}

impl SourceTable for PostgresTable {
    fn definition(&self) -> &Table {
        &self.definition
    }

    fn plan(&self, scan: &SourceScan) -> Result<SourcePlan> {
        let size = self.size()?;
        let pages = size.pages;
        let count = (pages / MIN_PART_PAGES).clamp(1, scan.threads.clamp(1, MAX_PARTS) as u64);

        let wanted: Vec<&ServerColumn> = scan
            .columns
            .iter()
            .map(|index| &self.columns[*index])
            .collect();
        let items: Vec<String> = wanted.iter().map(|column| column.selected()).collect();
        let mut statement = format!(
            "SELECT {} FROM {} WHERE true",
            items.join(", "),
            self.relation
        );
        for filter in scan.filters {
            if let Some(condition) = self.columns[filter.field].condition(filter) {
                statement += &format!(" AND {condition}");
            }
        }
        let mut parts: Vec<Box<dyn SourcePart>> = Vec::new();
        for index in 0..count {
            let mut select = statement.clone();
            if index > 0 {
                select += &format!(" AND ctid >= '({},0)'", pages * index / count);
            }
            if index + 1 < count {
                select += &format!(" AND ctid < '({},0)'", pages * (index + 1) / count);
            }
            parts.push(Box::new(Part {
                snapshot: self.statement.snapshot.clone(),
                table: self.definition.name.clone(),
                select,
                columns: wanted.iter().map(|column| column.column.clone()).collect(),
                // Two bytes of text can become a value of sixteen.
                piece_bytes: scan.limit.rows(8),
            }));
        }
        Ok(SourcePlan {
            parts,
            statement,
            rows: size.rows as usize,
            row_bytes: size.row_bytes as usize,
        })
    }
}

impl SourcePart for Part {
    fn read(&self, take: &dyn Fn(SourceRows) -> Result<ControlFlow<()>>) -> Result<()> {
        let sql = self.snapshot.address.connect()?;
        sql.run(&format!(
            "{BEGIN}; SET TRANSACTION SNAPSHOT '{}'",
            self.snapshot.id.replace('\'', "''")
        ))?;
        let pieces = sql.copy_out(
            format!("COPY ({}) TO STDOUT", self.select),
            self.piece_bytes,
        );
        for piece in pieces {
            let rows = piece.and_then(|text| rows::parse(&text, &self.columns));
            if take(rows.map_err(|error| error.at(format_args!("table {}", self.table)))?)?
                .is_break()
            {
                break;
            }
        }
        Ok(())
    }
}
