//! Iceberg catalogs that others own. A label cannot share their transactions, so it is written into the snapshot.

mod http;
mod rest;
mod sql;

use std::sync::Arc;

use tideload_base::{Error, Properties, Result, TableName};
use tideload_planner::Table;
use tideload_stores::{STORE_PROPERTIES, take_store_properties};

use crate::iceberg::{Commit, IcebergTable};

pub(crate) enum Answer {
    Committed,
    /// Another writer was first.
    Refused,
    /// It may have happened, or may yet.
    Unknown(Error),
}

#[derive(PartialEq)]
pub(crate) enum Dropped {
    Yes,
    No,
}

pub(crate) trait External: Send + Sync {
    fn databases(&self) -> Result<Vec<String>>;

    /// Returns whether it is new.
    fn create_database(&self, name: &str) -> Result<bool>;

    fn drop_database(&self, name: &str) -> Result<()>;

    fn tables(&self, database: &str) -> Result<Vec<String>>;

    fn load(&self, name: &TableName) -> Result<Option<IcebergTable>>;

    /// Returns whether it is new.
    fn create(&self, table: &Table, location: Option<&str>) -> Result<bool>;

    /// Drops the table unless it has changed since it was read.
    fn drop_table(&self, name: &TableName, table: &IcebergTable) -> Result<Dropped>;

    /// Whether the catalog itself deletes the files of a table that it drops.
    fn deletes_files(&self) -> bool;

    /// Whether [`Self::commit`] takes more than one table.
    fn commits_together(&self) -> bool;

    fn commit(&self, commits: &[(&TableName, Commit)]) -> Result<Answer>;
}

/// Each of our names, then Doris's.
const ALIASES: &[&[&str]] = &[
    &["uri", "iceberg.rest.uri"],
    &["warehouse"],
    &["prefix", "iceberg.rest.prefix"],
    &["token", "iceberg.rest.oauth2.token"],
    &["credential", "iceberg.rest.oauth2.credential"],
    &["oauth2-server-uri", "iceberg.rest.oauth2.server-uri"],
    &["scope", "iceberg.rest.oauth2.scope"],
    &["catalog_name", "iceberg.jdbc.catalog_name"],
];

pub(crate) fn check_properties(
    mut given: Properties,
    notes: &mut Vec<String>,
) -> Result<Properties> {
    let (family, kind) = (
        given
            .take("type")
            .unwrap_or("iceberg".into())
            .to_lowercase(),
        given.take("iceberg.catalog.type"),
    );
    let kind = if family == "iceberg" {
        kind.unwrap_or_default().to_lowercase()
    } else {
        family
    };
    let kind = match kind.as_str() {
        "rest" => "rest",
        "sql" | "sqlite" => "sqlite",
        other => {
            let name = [
                ("hms", "Hive Metastore"),
                ("hive", "Hive Metastore"),
                ("jdbc", "JDBC"),
            ]
            .into_iter()
            .find(|(short, _)| *short == other);
            let fault = name.map_or(
                format!("the catalog type {other:?} is unknown"),
                |(_, name)| format!("{name} catalogs are not supported"),
            );
            return Err(Error::statement(format_args!(
                r#"{fault}: "type" is "iceberg", and "iceberg.catalog.type" is "rest" or "sqlite""#
            )));
        }
    };
    if given
        .take("iceberg.rest.security.type")
        .is_some_and(|security| !["none", "oauth2"].contains(&security.to_lowercase().as_str()))
    {
        return Err(Error::statement(
            "iceberg.rest.security.type is none or oauth2",
        ));
    }
    let mut properties = Properties::default();
    for names in ALIASES {
        properties.0.extend(
            names
                .iter()
                .filter_map(|name| given.take(name))
                .map(|value| (names[0].to_owned(), value)),
        );
    }
    properties.fill_from(&take_store_properties(&mut given, notes)?);
    given.refuse_rest(
        "a property of a catalog",
        &[
            STORE_PROPERTIES,
            &ALIASES.iter().map(|names| names[0]).collect::<Vec<_>>(),
        ]
        .concat(),
    )?;
    let uri = properties
        .get("uri")
        .ok_or_else(|| Error::statement("a catalog needs a uri"))?
        .to_owned();
    properties.0.insert("type".into(), kind.into());
    if kind == "sqlite" {
        sql::complete(properties, &uri)
    } else {
        http::check_uri(&uri).map(|_| properties)
    }
}

pub(crate) fn connect(name: &str, properties: Properties) -> Result<Arc<dyn External>> {
    Ok(match properties.get("type") {
        Some("sqlite") => Arc::new(sql::SqlCatalog::open(name, properties)?),
        _ => Arc::new(rest::RestCatalog::connect(properties)?),
    })
}

/// Those that reach the files of its tables.
fn store_properties(catalog: &Properties) -> Properties {
    catalog
        .clone()
        .take_if(|key| key != "type" && ALIASES.iter().all(|names| names[0] != key))
}
