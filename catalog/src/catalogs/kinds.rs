//! The kinds of catalog that CREATE CATALOG can name, and their properties.

use std::sync::Arc;

use tideload_base::{Error, Properties, Result};
use tideload_stores::{STORE_PROPERTIES, Stores, take_store_properties};

use super::{TableCatalog, glue, jdbc, metastore, postgres, rest, sql};
use crate::warehouse::Warehouse;

/// Every kind of catalog is registered here.
const KINDS: &[CatalogKind] = &[
    rest::KIND,
    metastore::KIND,
    glue::KIND,
    postgres::KIND,
    sql::KIND,
    jdbc::KIND,
];

/// A kind of catalog that others own.
pub(super) struct CatalogKind {
    /// A user may give any of these as the type. The first is stored.
    pub names: &'static [&'static str],
    /// Each entry holds our name of a property, and then its other spellings.
    pub properties: &'static [&'static [&'static str]],
    /// This checks the properties of CREATE CATALOG, and returns those to store.
    pub complete: fn(Properties) -> Result<Properties>,
    /// This opens the catalog of a name, with its stored properties.
    pub connect: fn(&str, Properties, &Warehouse) -> Result<Arc<dyn TableCatalog>>,
}

impl CatalogKind {
    fn has_property(&self, key: &str) -> bool {
        matches!(key, "type" | "name") || self.properties.iter().any(|names| names[0] == key)
    }

    /// Returns the properties of such a catalog that reach the catalog itself.
    pub(super) fn own_properties(&self, catalog: &Properties) -> Properties {
        catalog.clone().take_if(|key| self.has_property(key))
    }

    /// Returns the properties of such a catalog that reach the files of its tables.
    pub(super) fn store_properties(&self, catalog: &Properties) -> Properties {
        catalog
            .clone()
            .take_if(|key| !self.has_property(key) && !is_of_any_kind(key))
    }

    /// Makes the property `warehouse` mean the same from any directory.
    pub(super) fn make_warehouse_absolute(&self, catalog: &mut Properties) -> Result<()> {
        if let Some(root) = catalog.take("warehouse") {
            let root = Stores::new(self.store_properties(catalog)).absolute(&root)?;
            catalog.0.insert("warehouse".to_owned(), root);
        }
        Ok(())
    }
}

/// Every kind takes these, whether or not it has a use for them.
const COMMON: &[&[&str]] = &[
    &["uri", "iceberg.rest.uri"],
    &["warehouse"],
    &["prefix", "iceberg.rest.prefix"],
    &["token", "iceberg.rest.oauth2.token"],
    &["credential", "iceberg.rest.oauth2.credential"],
    &["oauth2-server-uri", "iceberg.rest.oauth2.server-uri"],
    &["scope", "iceberg.rest.oauth2.scope"],
    &["catalog_name", "iceberg.jdbc.catalog_name"],
];

fn is_of_any_kind(key: &str) -> bool {
    COMMON.iter().any(|names| names[0] == key)
}

fn find_kind(name: &str) -> Result<&'static CatalogKind> {
    match KINDS.iter().find(|kind| kind.names.contains(&name)) {
        Some(kind) => Ok(kind),
        None => Err(Error::statement(format_args!(
            r#"the catalog type {name:?} is unknown: "type" is "hms", "jdbc" or "iceberg", and "iceberg.catalog.type" is "rest", "hms", "glue", "jdbc" or "sqlite""#
        ))),
    }
}

/// Returns the uri of a catalog that needs one.
pub(super) fn required_uri(properties: &Properties) -> Result<&str> {
    properties
        .get("uri")
        .ok_or_else(|| Error::statement("a catalog needs a uri"))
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
    let kind = match family.as_str() {
        "iceberg" => find_kind(&iceberg_kind.to_lowercase())?,
        // As an `iceberg.catalog.type`, the same word means a catalog of Iceberg tables.
        "jdbc" => &jdbc::KIND,
        other => find_kind(other)?,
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
    for names in kind.properties.iter().chain(COMMON) {
        known.push(names[0]);
        for name in *names {
            if let Some(value) = given.take(name) {
                if !kind.has_property(names[0]) {
                    notes.push(format!("{name} has no effect in a catalog of this type"));
                }
                properties.0.insert(names[0].to_owned(), value);
            }
        }
    }
    properties.fill_from(&take_store_properties(&mut given, notes)?);
    given.refuse_rest("a property of a catalog", &known)?;
    properties.0.insert("type".into(), kind.names[0].into());
    (kind.complete)(properties)
}

/// Opens a catalog, with properties that [`check_properties`] has returned.
pub(crate) fn connect(
    name: &str,
    properties: Properties,
    warehouse: &Warehouse,
) -> Result<Arc<dyn TableCatalog>> {
    let kind = find_kind(properties.get("type").unwrap_or_default())?;
    (kind.connect)(name, properties, warehouse)
}

/// Copies those of a group of properties that are there, from under one prefix to under another.
fn copy_group(group: &[&str], from: (&Properties, &str), to: (&mut Properties, &str)) {
    let (source, source_prefix) = from;
    let (target, target_prefix) = to;
    if group
        .iter()
        .any(|key| target.get(&format!("{target_prefix}{key}")).is_some())
    {
        return;
    }
    for key in group {
        if let Some(value) = source.get(&format!("{source_prefix}{key}")) {
            target
                .0
                .insert(format!("{target_prefix}{key}"), value.to_owned());
        }
    }
}

/// Where only one of a catalog and its store was given keys or a region, the other takes them too.
pub(super) fn share_keys(catalog: &mut Properties, store: &mut Properties) {
    if catalog.get("signing.name").is_none() {
        return;
    }
    let keys = [
        "access_key",
        "secret_key",
        "session_token",
        "credentials_provider_type",
    ];
    for group in [&keys[..], &["region"]] {
        copy_group(group, (store, "s3."), (catalog, "signing."));
        copy_group(group, (catalog, "signing."), (store, "s3."));
    }
}
