//! Doris's `jdbc` catalog: the tables of a database server, as sources. No Java is involved.

mod mysql;
mod postgres;
mod scans;

use std::sync::Arc;

use tideload_base::{Error, Properties, Result, TableName};
use tideload_planner::Table;

use super::kinds::CatalogKind;
use super::{CommitProtocol, FollowUp, StoredTable, TableCatalog};
use crate::source::SourceTable;
use crate::table::LoadedTable;
use crate::warehouse::Warehouse;

pub(super) const KIND: CatalogKind = CatalogKind {
    names: &["jdbc-source"],
    properties: &[
        &["uri", "jdbc_url"],
        &["user"],
        &["password"],
        &["driver_url"],
        &["driver_class"],
    ],
    complete,
    connect,
};

/// What a kind of server must do. Names are in lower case, whatever the server's own are.
trait Server: Send + Sync {
    fn databases(&self) -> Result<Vec<String>>;

    fn tables(&self, database: &str) -> Result<Vec<String>>;

    fn table(&self, name: &TableName) -> Result<Option<Box<dyn SourceTable>>>;
}

struct JdbcCatalog(Box<dyn Server>);

/// It sends nothing.
fn server_of(properties: &Properties) -> Result<Box<dyn Server>> {
    let uri = properties.get("uri").unwrap_or_default();
    if uri.trim_start_matches("jdbc:").starts_with("postgres") {
        return Ok(Box::new(postgres::PostgresServer::new(properties)?));
    }
    if uri.contains("mysql://") || uri.contains("mariadb://") {
        return Ok(Box::new(mysql::MysqlServer::new(properties)?));
    }
    Err(Error::statement(
        "jdbc_url is jdbc:postgresql://host:5432/database or jdbc:mysql://host:3306. No other server is supported",
    ))
}

fn complete(mut properties: Properties) -> Result<Properties> {
    // These say which Java driver Doris loads. The URL tells us as much.
    properties.take_if(|key| key.starts_with("driver_"));
    server_of(&properties)?;
    Ok(properties)
}

fn connect(_name: &str, properties: Properties, _: &Warehouse) -> Result<Arc<dyn TableCatalog>> {
    Ok(Arc::new(JdbcCatalog(server_of(&properties)?)))
}

fn only_read<T>() -> Result<T> {
    Err(Error::statement(
        "a jdbc catalog can only be read, by a query or by DESC",
    ))
}

impl TableCatalog for JdbcCatalog {
    fn databases(&self) -> Result<Vec<String>> {
        self.0.databases()
    }

    fn create_database(&self, _: &str) -> Result<bool> {
        only_read()
    }

    fn drop_database(&self, _: &str, _: FollowUp) -> Result<()> {
        only_read()
    }

    fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.0.tables(database)
    }

    fn load(&self, _: &TableName) -> Result<Option<LoadedTable>> {
        only_read()
    }

    fn source(&self, name: &TableName) -> Option<Result<Option<Box<dyn SourceTable>>>> {
        Some(self.0.table(name))
    }

    fn create_table(&self, _: &Table, _: Option<&str>, _: Properties) -> Result<bool> {
        only_read()
    }

    fn drop_table(&self, _: &StoredTable, _: FollowUp) -> Result<bool> {
        only_read()
    }

    fn rename_table(&self, _: &StoredTable, _: &TableName) -> Result<bool> {
        only_read()
    }

    fn commit_protocol(&self) -> CommitProtocol<'_> {
        CommitProtocol::WithLabel
    }
}
