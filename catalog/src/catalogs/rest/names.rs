//! Finds what our names mean in a REST catalog. Ours are in lower case, with dots between the levels
//! of a database. The server's are in any case, so listings tell how it spells each.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde_json::Value;
use tideload_base::{Result, TableName};
use url::Url;

use super::{RestCatalog, items};
use crate::catalogs::differ_only_in_case;
use crate::iceberg::invalid;

/// Namespaces below this depth are left out of a listing.
const MAX_DEPTH: usize = 8;

/// The levels of a namespace, as the server spells them.
type Namespace = Vec<String>;

/// A table, as the server spells it.
#[derive(Clone, Serialize)]
pub(super) struct Identifier {
    namespace: Namespace,
    name: String,
}

/// The spellings that have been looked up, by our names.
#[derive(Default)]
struct Spellings {
    namespaces: HashMap<String, Namespace>,
    tables: HashMap<TableName, Identifier>,
}

pub(super) struct Names {
    /// This stands between the levels of a namespace in a URL.
    separator: String,
    spellings: Mutex<Spellings>,
}

impl Names {
    pub(super) fn new(separator: Option<&str>) -> Self {
        let separator = percent_decode_str(separator.unwrap_or("%1F"))
            .decode_utf8_lossy()
            .into_owned();
        Self {
            separator,
            spellings: Mutex::default(),
        }
    }

    fn spellings(&self) -> MutexGuard<'_, Spellings> {
        self.spellings
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

fn our_name(namespace: &[String]) -> String {
    namespace.join(".").to_lowercase()
}

/// Chooses among the things whose names are ours but for their case. One in lower case wins.
fn choose<T>(
    mut candidates: Vec<T>,
    name: &str,
    spelling: impl Fn(&T) -> String,
) -> Result<Option<T>> {
    if candidates.len() > 1 {
        candidates.retain(|candidate| spelling(candidate) == name);
        if candidates.is_empty() {
            return Err(differ_only_in_case(name));
        }
    }
    Ok(candidates.pop())
}

impl RestCatalog {
    pub(super) fn namespace_url(&self, namespace: &[String], below: &[&str]) -> Url {
        let joined = namespace.join(&self.names.separator);
        self.url(&[&["namespaces", &joined], below].concat())
    }

    pub(super) fn table_url(&self, table: &Identifier) -> Url {
        self.namespace_url(&table.namespace, &["tables", &table.name])
    }

    /// Returns a database's levels, with the spelling of as many as have been looked up.
    pub(super) fn namespace(&self, database: &str) -> Namespace {
        if let Some(known) = self.names.spellings().namespaces.get(database) {
            return known.clone();
        }
        match database.rsplit_once('.') {
            Some((parent, last)) => [self.namespace(parent), vec![last.to_owned()]].concat(),
            None => vec![database.to_owned()],
        }
    }

    /// Returns a table's identifier, with the spelling of as much as has been looked up.
    pub(super) fn identifier(&self, name: &TableName) -> Identifier {
        let known = self.names.spellings().tables.get(name).cloned();
        known.unwrap_or_else(|| Identifier {
            namespace: self.namespace(&name.database().name),
            name: name.table.clone(),
        })
    }

    /// Returns the items under `key`, through all the pages of a listing.
    fn list(&self, url: Url, key: &str) -> Result<Vec<Value>> {
        let mut found = Vec::new();
        let mut page = url.clone();
        while let Some(reply) = self.service.get(page.clone(), &[])? {
            found.extend_from_slice(items(&reply[key]));
            let token = reply["next-page-token"].as_str().unwrap_or_default();
            if token.is_empty() {
                break;
            }
            let mut next_page = url.clone();
            next_page.query_pairs_mut().append_pair("pageToken", token);
            if next_page == page {
                return Err(invalid("the catalog gives the same page again and again"));
            }
            page = next_page;
        }
        Ok(found)
    }

    /// Lists the namespaces below one. Some servers ignore the parent, and some list every depth.
    fn namespaces_in(&self, parent: &[String]) -> Result<Vec<Namespace>> {
        let mut url = self.url(&["namespaces"]);
        if !parent.is_empty() {
            url.query_pairs_mut()
                .append_pair("parent", &parent.join(&self.names.separator));
        }
        let mut namespaces = Vec::new();
        for item in self.list(url, "namespaces")? {
            let levels: Namespace = serde_json::from_value(item).map_err(invalid)?;
            if levels.len() > parent.len() && levels.starts_with(parent) {
                namespaces.push(levels);
            }
        }
        Ok(namespaces)
    }

    pub(super) fn all_databases(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        let mut pending = self.namespaces_in(&[])?;
        while let Some(namespace) = pending.pop() {
            names.push(our_name(&namespace));
            if namespace.len() == MAX_DEPTH {
                continue;
            }
            match self.namespaces_in(&namespace) {
                Ok(below) => pending.extend(below),
                Err(error) if error.is_retryable() => return Err(error),
                // The server has only one level, or we may not look into this one.
                Err(error) => {
                    tracing::debug!("{} is not looked into: {error}", our_name(&namespace))
                }
            }
        }
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// Looks a database up, level by level.
    pub(super) fn find_namespace(&self, database: &str) -> Result<Option<Namespace>> {
        let mut parent = Namespace::new();
        if let Some((parent_name, _)) = database.rsplit_once('.') {
            // Without such a parent, the dot may be part of a name of the first level.
            parent = self.find_namespace(parent_name)?.unwrap_or_default();
        }
        let mut candidates = self.namespaces_in(&parent)?;
        candidates.retain(|namespace| our_name(namespace) == database);
        let found = choose(candidates, database, |namespace| namespace.join("."))?;
        let mut spellings = self.names.spellings();
        match &found {
            Some(namespace) => spellings
                .namespaces
                .insert(database.to_owned(), namespace.clone()),
            None => spellings.namespaces.remove(database),
        };
        Ok(found)
    }

    fn spelt_tables(&self, namespace: &[String]) -> Result<Vec<String>> {
        let listed = self.list(self.namespace_url(namespace, &["tables"]), "identifiers")?;
        Ok(listed
            .iter()
            .filter_map(|table| table["name"].as_str())
            .map(str::to_owned)
            .collect())
    }

    pub(super) fn list_tables(&self, database: &str) -> Result<Vec<String>> {
        let spelt = self.spelt_tables(&self.namespace(database))?;
        let mut names: Vec<String> = spelt.iter().map(|name| name.to_lowercase()).collect();
        names.sort();
        Ok(names)
    }

    /// Looks a table up in the listings.
    pub(super) fn find_table(&self, name: &TableName) -> Result<Option<Identifier>> {
        self.names.spellings().tables.remove(name);
        let Some(namespace) = self.find_namespace(&name.database().name)? else {
            return Ok(None);
        };
        let mut candidates = self.spelt_tables(&namespace)?;
        candidates.retain(|table| table.to_lowercase() == name.table);
        let Some(table) = choose(candidates, &name.table, String::clone)? else {
            return Ok(None);
        };
        let identifier = Identifier {
            namespace,
            name: table,
        };
        self.names
            .spellings()
            .tables
            .insert(name.clone(), identifier.clone());
        Ok(Some(identifier))
    }
}
