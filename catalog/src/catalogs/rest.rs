//! An Iceberg REST catalog.

use std::sync::Arc;

use iceberg::TableRequirement;
use iceberg::spec::MAIN_BRANCH;
use reqwest::Method;
use serde_json::{Value, json};
use tideload_base::{Error, ErrorKind, Properties, Result, TableName};
use tideload_planner::Table;
use tideload_stores::{Stores, take_store_properties};
use url::Url;

use super::http::{Http, check_uri};
use super::kinds::{CatalogKind, store_properties};
use super::{
    Answer, CommitProtocol, ExternalCommits, FollowUp, StoredTable, TableCatalog,
    check_external_table, load_external,
};
use crate::iceberg::{
    Commit, IcebergTable, NewTable, format_version, invalid, parse_metadata, to_iceberg,
};
use crate::table::LoadedTable;
use crate::warehouse::names::name_is_taken;

pub(super) const KIND: CatalogKind = CatalogKind {
    names: &["rest"],
    complete,
    connect,
};

/// A connection to an Iceberg REST catalog.
struct RestCatalog {
    http: Http,
    prefix: String,
    store: Properties,
    has_transactions: bool,
}

/// Returns the items of a JSON array. Anything else has none.
fn items(array: &Value) -> &[Value] {
    match array {
        Value::Array(items) => items,
        _ => &[],
    }
}

/// Returns the S3 properties in a server's `config` that are safe to use.
fn served_properties(config: &Value) -> Properties {
    let mut served = Properties::default();
    let Some(config) = config.as_object() else {
        return served;
    };
    for (key, value) in config {
        let Some(value) = value.as_str() else {
            continue;
        };
        // A server must not make us read our environment, or ask the cloud for credentials.
        let is_unsafe =
            value.starts_with("env:") || key.contains("provider") || key.contains("role");
        if key.starts_with("s3.") && !is_unsafe {
            served.0.insert(key.clone(), value.to_owned());
        }
    }
    take_store_properties(&mut served, &mut Vec::new()).unwrap_or_default()
}

/// Adds the store properties in a server's `config` that the user has not given.
fn with_served(store: &Properties, config: &Value) -> Properties {
    let mut served = served_properties(config);
    // Keys come as a set, or not at all.
    if store.get("s3.access_key").is_some() {
        served.take_if(tideload_base::is_secret);
    }
    let mut store = store.clone();
    store.fill_from(&served);
    store
}

fn complete(properties: Properties, uri: &str) -> Result<Properties> {
    check_uri(uri)?;
    Ok(properties)
}

fn connect(_name: &str, properties: Properties) -> Result<Arc<dyn TableCatalog>> {
    let http = Http::new(&properties)?;
    let mut url = http.url(&["config"]);
    if let Some(warehouse) = properties.get("warehouse") {
        url.query_pairs_mut().append_pair("warehouse", warehouse);
    }
    let Some(config) = http.get(url)?.filter(Value::is_object) else {
        return Err(Error::new(
            ErrorKind::Storage,
            "its uri has no /v1/config, or it has no such warehouse",
        ));
    };
    let prefix = config["overrides"]["prefix"]
        .as_str()
        .or(properties.get("prefix"))
        .or(config["defaults"]["prefix"].as_str());
    let prefix = percent_encoding::percent_decode_str(prefix.unwrap_or_default());
    let mut endpoints = items(&config["endpoints"]).iter().filter_map(Value::as_str);
    Ok(Arc::new(RestCatalog {
        http,
        prefix: prefix.decode_utf8_lossy().into_owned(),
        store: with_served(&store_properties(&properties), &config["defaults"]),
        has_transactions: endpoints.any(|endpoint| endpoint.ends_with("/transactions/commit")),
    }))
}

/// Returns the request that makes a commit, unless the table has moved on.
fn commit_request(commit: &Commit) -> Value {
    let base = &commit.base.metadata;
    let mut requirements = vec![
        TableRequirement::UuidMatch { uuid: base.uuid() },
        TableRequirement::RefSnapshotIdMatch {
            r#ref: MAIN_BRANCH.to_owned(),
            snapshot_id: base.current_snapshot_id(),
        },
    ];
    let is_reshaped = commit.metadata.current_schema_id() != base.current_schema_id()
        || commit.metadata.default_partition_spec_id() != base.default_partition_spec_id();
    if is_reshaped {
        requirements.extend([
            TableRequirement::CurrentSchemaIdMatch {
                current_schema_id: base.current_schema_id(),
            },
            TableRequirement::LastAssignedFieldIdMatch {
                last_assigned_field_id: base.last_column_id(),
            },
            TableRequirement::DefaultSpecIdMatch {
                default_spec_id: base.default_partition_spec_id(),
            },
            TableRequirement::LastAssignedPartitionIdMatch {
                last_assigned_partition_id: base.last_partition_id(),
            },
        ]);
    }
    json!({
        "identifier": identifier(&commit.name),
        "requirements": requirements,
        "updates": commit.updates,
    })
}

fn identifier(name: &TableName) -> Value {
    json!({"namespace": [name.database().name], "name": name.table})
}

impl RestCatalog {
    fn url(&self, segments: &[&str]) -> Url {
        let mut path: Vec<&str> = self.prefix.split('/').collect();
        path.retain(|part| !part.is_empty());
        path.extend(segments);
        self.http.url(&path)
    }

    fn table_url(&self, name: &TableName) -> Url {
        self.url(&["namespaces", &name.database().name, "tables", &name.table])
    }

    /// Returns the names of the items under `key`, through all the pages of a listing.
    fn list(&self, url: Url, key: &str, name_of: fn(&Value) -> &Value) -> Result<Vec<String>> {
        let mut names = Vec::new();
        let mut page = url.clone();
        while let Some(reply) = self.http.get(page.clone())? {
            for item in items(&reply[key]) {
                if let Some(name) = name_of(item).as_str() {
                    names.push(name.to_owned());
                }
            }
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
        names.sort();
        Ok(names)
    }

    /// Sends a change. Returns false if it conflicts with what is there.
    fn change(&self, method: Method, url: Url, body: Option<Value>) -> Result<bool> {
        let reply = self.http.send(method, url, body.as_ref())?;
        if matches!(reply.status, 200..300 | 409) {
            Ok(reply.status != 409)
        } else {
            Err(self.http.refusal(&reply))
        }
    }
}

impl TableCatalog for RestCatalog {
    fn databases(&self) -> Result<Vec<String>> {
        self.list(self.url(&["namespaces"]), "namespaces", |namespace| {
            &namespace[0]
        })
    }

    fn create_database(&self, name: &str) -> Result<bool> {
        self.change(
            Method::POST,
            self.url(&["namespaces"]),
            Some(json!({"namespace": [name], "properties": {}})),
        )
    }

    fn drop_database(&self, name: &str, follow_up: FollowUp) -> Result<()> {
        if !self.change(Method::DELETE, self.url(&["namespaces", name]), None)? {
            return Err(Error::statement(format_args!(
                "database {name} is not empty"
            )));
        }
        follow_up.run()
    }

    fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.list(
            self.url(&["namespaces", database, "tables"]),
            "identifiers",
            |identifier| &identifier["name"],
        )
    }

    fn load(&self, name: &TableName) -> Result<Option<LoadedTable>> {
        load_external(self, name)
    }

    fn create_table(
        &self,
        table: &Table,
        location: Option<&str>,
        store: Properties,
    ) -> Result<bool> {
        check_external_table(table, &store)?;
        let NewTable {
            schema,
            spec,
            order,
            mut properties,
        } = to_iceberg(table)?;
        properties.insert(
            "format-version".into(),
            (format_version(table) as u8).to_string(),
        );
        let spec = spec
            .bind(schema.clone())
            .map_err(|error| Error::statement(error.message()))?;
        let mut request = json!({
            "name": table.name.table,
            "schema": schema,
            "partition-spec": spec,
            "write-order": order,
            "properties": properties,
        });
        if let Some(location) = location {
            request["location"] = json!(location);
        }
        self.change(
            Method::POST,
            self.url(&["namespaces", &table.name.database().name, "tables"]),
            Some(request),
        )
    }

    fn drop_table(&self, table: &StoredTable, follow_up: FollowUp) -> Result<bool> {
        let name = &table.definition.name;
        let table = table.iceberg()?;
        // The protocol cannot say which table is meant, so the name is looked up once more.
        let now = self.load_iceberg(name)?;
        if now.is_none_or(|now| now.metadata.uuid() != table.metadata.uuid()) {
            return Ok(false);
        }
        let mut url = self.table_url(name);
        url.set_query(Some(&format!("purgeRequested={}", table.owns_its_files())));
        self.change(Method::DELETE, url, None)?;
        follow_up.run()?;
        Ok(true)
    }

    fn rename_table(&self, table: &StoredTable, new: &TableName) -> Result<bool> {
        let request =
            json!({"source": identifier(&table.definition.name), "destination": identifier(new)});
        if !self.change(Method::POST, self.url(&["tables", "rename"]), Some(request))? {
            return Err(name_is_taken(new));
        }
        Ok(true)
    }

    fn deletes_files(&self) -> bool {
        true
    }

    fn commit_protocol(&self) -> CommitProtocol<'_> {
        CommitProtocol::External(self)
    }
}

impl ExternalCommits for RestCatalog {
    fn load_iceberg(&self, name: &TableName) -> Result<Option<IcebergTable>> {
        let Some(mut reply) = self.http.get(self.table_url(name))? else {
            return Ok(None);
        };
        let metadata = parse_metadata(reply["metadata"].take())?;
        let stores = Stores::new(with_served(&self.store, &reply["config"]));
        Ok(Some(IcebergTable::new(
            reply["metadata-location"]
                .as_str()
                .unwrap_or_default()
                .to_owned(),
            metadata,
            stores.into(),
        )))
    }

    fn commits_together(&self) -> bool {
        self.has_transactions
    }

    fn commit(&self, commits: &[Commit]) -> Result<Answer> {
        let mut written = Vec::new();
        for commit in commits {
            written.push(commit.write()?);
        }
        let sent = if let [only] = commits {
            let url = self.table_url(&only.name);
            self.change(Method::POST, url, Some(commit_request(only)))
        } else {
            let url = self.url(&["transactions", "commit"]);
            let changes: Vec<Value> = commits.iter().map(commit_request).collect();
            self.change(Method::POST, url, Some(json!({"table-changes": changes})))
        };
        let answer = match sent {
            Ok(true) => Answer::Committed,
            // Its files stay even so: a gateway that sent it twice reports the conflict of the
            // second copy.
            Ok(false) => Answer::Refused,
            Err(error) if error.is_retryable() => Answer::Unknown(error),
            Err(error) => return Err(error),
        };
        for files in &mut written {
            files.keep();
        }
        Ok(answer)
    }
}
