//! The kinds of catalog that CREATE CATALOG can name, and their properties.

use std::sync::Arc;

use tideload_base::{Error, Properties, Result};
use tideload_stores::{STORE_PROPERTIES, take_store_properties};

use super::{TableCatalog, rest, sql};

/// Every kind of catalog is registered here.
const KINDS: &[CatalogKind] = &[rest::KIND, sql::KIND];

/// A kind of catalog that others own.
pub(super) struct CatalogKind {
    /// A user may give any of these as the type. The first is stored.
    pub names: &'static [&'static str],
    /// This checks the properties and the uri of CREATE CATALOG, and returns those to store.
    pub complete: fn(Properties, &str) -> Result<Properties>,
    /// This opens the catalog of a name, with its stored properties.
    pub connect: fn(&str, Properties) -> Result<Arc<dyn TableCatalog>>,
}

/// Each entry holds our name of a property, and then Doris's.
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

fn find_kind(name: &str) -> Result<&'static CatalogKind> {
    if let Some(kind) = KINDS.iter().find(|kind| kind.names.contains(&name)) {
        return Ok(kind);
    }
    let fault = match name {
        "hms" | "hive" => "Hive Metastore catalogs are not supported".to_owned(),
        "jdbc" => "JDBC catalogs are not supported".to_owned(),
        _ => format!("the catalog type {name:?} is unknown"),
    };
    Err(Error::statement(format_args!(
        r#"{fault}: "type" is "iceberg", and "iceberg.catalog.type" is "rest" or "sqlite""#
    )))
}

/// Checks the properties of CREATE CATALOG, and gives each its one name.
pub(crate) fn check_properties(
    mut given: Properties,
    notes: &mut Vec<String>,
) -> Result<Properties> {
    let family = given
        .take("type")
        .unwrap_or("iceberg".into())
        .to_lowercase();
    let iceberg_kind = given.take("iceberg.catalog.type").unwrap_or_default();
    let kind = if family == "iceberg" {
        find_kind(&iceberg_kind.to_lowercase())?
    } else {
        find_kind(&family)?
    };
    if let Some(security) = given.take("iceberg.rest.security.type")
        && !matches!(security.to_lowercase().as_str(), "none" | "oauth2")
    {
        return Err(Error::statement(
            "iceberg.rest.security.type is none or oauth2",
        ));
    }
    let mut properties = Properties::default();
    let mut known = STORE_PROPERTIES.to_vec();
    for names in ALIASES {
        known.push(names[0]);
        for name in *names {
            if let Some(value) = given.take(name) {
                properties.0.insert(names[0].to_owned(), value);
            }
        }
    }
    properties.fill_from(&take_store_properties(&mut given, notes)?);
    given.refuse_rest("a property of a catalog", &known)?;
    let Some(uri) = properties.get("uri").map(str::to_owned) else {
        return Err(Error::statement("a catalog needs a uri"));
    };
    properties.0.insert("type".into(), kind.names[0].into());
    (kind.complete)(properties, &uri)
}

/// Opens a catalog, with properties that [`check_properties`] has returned.
pub(crate) fn connect(name: &str, properties: Properties) -> Result<Arc<dyn TableCatalog>> {
    let kind = find_kind(properties.get("type").unwrap_or_default())?;
    (kind.connect)(name, properties)
}

/// Returns the properties of a catalog that reach the files of its tables.
pub(super) fn store_properties(catalog: &Properties) -> Properties {
    let is_of_store = |key: &str| key != "type" && ALIASES.iter().all(|names| names[0] != key);
    catalog.clone().take_if(is_of_store)
}
