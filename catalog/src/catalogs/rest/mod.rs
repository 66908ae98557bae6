//! An Iceberg REST catalog.

mod access;
mod names;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use iceberg::TableRequirement;
use iceberg::spec::MAIN_BRANCH;
use reqwest::Method;
use serde_json::{Value, json};
use tideload_base::{Error, ErrorKind, Properties, Result, TableName};
use tideload_planner::Table;
use tideload_stores::{Reply, Request, Service, Stores, check_uri};
use url::Url;

use self::access::Access;
use self::names::{Identifier, Names};
use super::kinds::{CatalogKind, required_uri, share_keys};
use super::registry::answer_after;
use super::{
    Answer, CommitProtocol, ExternalCommits, FollowUp, StoredTable, TableCatalog,
    check_external_table, load_external,
};
use crate::iceberg::{Commit, IcebergTable, NewTable, format_version, parse_metadata, to_iceberg};
use crate::table::LoadedTable;
use crate::warehouse::Warehouse;
use crate::warehouse::names::name_is_taken;

pub(super) const KIND: CatalogKind = CatalogKind {
    names: &["rest"],
    properties: &[
        &["uri"],
        &["warehouse"],
        &["prefix"],
        &["token"],
        &["credential"],
        &["oauth2-server-uri"],
        &["scope"],
        &["delegation", "iceberg.rest.vended-credentials-enabled"],
        &[
            "sigv4-enabled",
            "iceberg.rest.sigv4-enabled",
            "rest.sigv4-enabled",
        ],
        &[
            "signing.name",
            "iceberg.rest.signing-name",
            "rest.signing-name",
        ],
        &[
            "signing.region",
            "iceberg.rest.signing-region",
            "rest.signing-region",
        ],
        &[
            "signing.access_key",
            "iceberg.rest.access-key-id",
            "rest.access-key-id",
        ],
        &[
            "signing.secret_key",
            "iceberg.rest.secret-access-key",
            "rest.secret-access-key",
        ],
        &[
            "signing.session_token",
            "iceberg.rest.session-token",
            "rest.session-token",
        ],
    ],
    complete,
    connect,
};

/// A connection to an Iceberg REST catalog.
struct RestCatalog {
    service: Service,
    prefix: String,
    access: Access,
    names: Names,
    /// The server has given these tokens for the commits of single tables.
    table_tokens: Mutex<HashMap<Url, String>>,
    has_transactions: bool,
}

/// Returns the items of a JSON array. Anything else has none.
fn items(array: &Value) -> &[Value] {
    match array {
        Value::Array(items) => items,
        _ => &[],
    }
}

fn complete(mut properties: Properties) -> Result<Properties> {
    check_uri(required_uri(&properties)?)?;
    properties.clone().take_flag("delegation")?;
    match properties.take_flag("sigv4-enabled")? {
        Some(true) => drop(
            properties
                .0
                .entry("signing.name".to_owned())
                .or_insert("execute-api".to_owned()),
        ),
        Some(false) => drop(properties.take_if(|key| key.starts_with("signing."))),
        None => {}
    }
    let has_signing = properties.0.keys().any(|key| key.starts_with("signing."));
    if has_signing && properties.get("signing.name").is_none() {
        return Err(Error::statement(
            "keys or a region for signing need iceberg.rest.signing-name, such as glue or s3tables",
        ));
    }
    if has_signing
        && properties
            .get("token")
            .or(properties.get("credential"))
            .is_some()
    {
        return Err(Error::statement(
            "a request has either AWS's signature or a token, so a catalog cannot be given both",
        ));
    }
    Ok(properties)
}

fn connect(_name: &str, properties: Properties, _: &Warehouse) -> Result<Arc<dyn TableCatalog>> {
    let mut own = KIND.own_properties(&properties);
    let mut store = KIND.store_properties(&properties);
    share_keys(&mut own, &mut store);
    let service = Service::new(&own)?;
    let mut url = service.url("", &["config"]);
    if let Some(warehouse) = own.get("warehouse") {
        url.query_pairs_mut().append_pair("warehouse", warehouse);
    }
    let Some(config) = service.get(url, &[])?.filter(Value::is_object) else {
        return Err(Error::new(
            ErrorKind::Storage,
            "its uri has no /v1/config, or it has no such warehouse",
        ));
    };
    let setting = |key: &str| {
        config["overrides"][key]
            .as_str()
            .or(own.get(key))
            .or(config["defaults"][key].as_str())
    };
    let mut endpoints = items(&config["endpoints"]).iter().filter_map(Value::as_str);
    Ok(Arc::new(RestCatalog {
        service,
        prefix: setting("prefix").unwrap_or_default().to_owned(),
        names: Names::new(setting("namespace-separator")),
        has_transactions: endpoints.any(|endpoint| endpoint.ends_with("/transactions/commit")),
        table_tokens: Mutex::default(),
        access: Access::new(own, store, &config)?,
    }))
}

/// Returns the request that makes a commit, unless the table has moved on.
fn commit_request(commit: &Commit, identifier: &Identifier) -> Value {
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
        "identifier": identifier,
        "requirements": requirements,
        "updates": commit.updates,
    })
}

impl RestCatalog {
    fn url(&self, segments: &[&str]) -> Url {
        self.service.url(&self.prefix, segments)
    }

    /// Returns false if a change conflicts with what is there.
    fn is_made(&self, reply: &Reply) -> Result<bool> {
        match reply.status {
            200..300 => Ok(true),
            409 => Ok(false),
            _ => Err(self.service.refusal(reply)),
        }
    }

    fn change(&self, request: &Request) -> Result<bool> {
        self.is_made(&self.service.send(request)?)
    }

    fn send_commits(&self, commits: &[Commit]) -> Result<Reply> {
        let mut changes = Vec::new();
        for commit in commits {
            changes.push(commit_request(commit, &self.identifier(&commit.name)));
        }
        let [only] = commits else {
            let url = self.url(&["transactions", "commit"]);
            return self
                .service
                .send(&Request::post(url, &json!({"table-changes": changes})));
        };
        let url = self.table_url(&self.identifier(&only.name));
        let token = self
            .table_tokens
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(&url)
            .cloned();
        self.service.send(&Request {
            token: token.as_deref(),
            ..Request::post(url, &changes[0])
        })
    }
}

impl TableCatalog for RestCatalog {
    fn databases(&self) -> Result<Vec<String>> {
        self.all_databases()
    }

    fn has_database(&self, name: &str) -> Result<bool> {
        Ok(self.find_namespace(name)?.is_some())
    }

    fn nests_databases(&self) -> bool {
        true
    }

    fn create_database(&self, name: &str) -> Result<bool> {
        if self.has_database(name)? {
            return Ok(false);
        }
        let request = json!({"namespace": self.namespace(name), "properties": {}});
        self.change(&Request::post(self.url(&["namespaces"]), &request))
    }

    fn drop_database(&self, name: &str, follow_up: FollowUp) -> Result<()> {
        let url = self.namespace_url(&self.namespace(name), &[]);
        if !self.change(&Request::new(Method::DELETE, url))? {
            return Err(Error::statement(format_args!(
                "database {name} is not empty"
            )));
        }
        follow_up.run()
    }

    fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.list_tables(database)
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
        let database = &table.name.database().name;
        // The server would take a name that differs from another only in its case.
        if self.list_tables(database)?.contains(&table.name.table) {
            return Ok(false);
        }
        let url = self.namespace_url(&self.namespace(database), &["tables"]);
        self.change(&Request::post(url, &request))
    }

    fn drop_table(&self, table: &StoredTable, follow_up: FollowUp) -> Result<bool> {
        let name = &table.definition.name;
        let table = table.iceberg()?;
        // The protocol cannot say which table is meant, so the name is looked up once more.
        let now = self.load_iceberg(name)?;
        if now.is_none_or(|now| now.metadata.uuid() != table.metadata.uuid()) {
            return Ok(false);
        }
        let drop_with = |purges: bool| {
            let mut url = self.table_url(&self.identifier(name));
            url.set_query(Some(&format!("purgeRequested={purges}")));
            self.service.send(&Request::new(Method::DELETE, url))
        };
        let mut reply = drop_with(table.owns_its_files())?;
        // Polaris forbids a purge unless it is set up to allow one.
        if reply.status == 403 && table.owns_its_files() {
            reply = drop_with(false)?;
            if reply.status < 300 {
                follow_up.notes.push(format!(
                    "the catalog would not delete the files of {name}, so they stay in {}",
                    table.metadata.location()
                ));
            }
        }
        self.is_made(&reply)?;
        follow_up.run()?;
        Ok(true)
    }

    fn rename_table(&self, table: &StoredTable, new: &TableName) -> Result<bool> {
        let is_taken = self.list_tables(&new.database().name)?.contains(&new.table);
        let request = json!({"source": self.identifier(&table.definition.name), "destination": self.identifier(new)});
        if is_taken || !self.change(&Request::post(self.url(&["tables", "rename"]), &request))? {
            return Err(name_is_taken(new));
        }
        Ok(true)
    }

    fn deletes_files(&self, _: &StoredTable) -> bool {
        true
    }

    fn commit_protocol(&self) -> CommitProtocol<'_> {
        CommitProtocol::External(self)
    }
}

impl ExternalCommits for RestCatalog {
    fn load_iceberg(&self, name: &TableName) -> Result<Option<IcebergTable>> {
        let mut url = self.table_url(&self.identifier(name));
        let mut found = self.access.load(&self.service, &url)?;
        if found.is_none()
            && let Some(identifier) = self.find_table(name)?
        {
            url = self.table_url(&identifier);
            found = self.access.load(&self.service, &url)?;
        }
        let Some(mut reply) = found else {
            return Ok(None);
        };
        let stores = Stores::new(self.access.store_of(&reply, &url));
        if let Some(token) = reply["config"]["token"].as_str() {
            self.table_tokens
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(url, token.to_owned());
        }
        let metadata = parse_metadata(reply["metadata"].take())?;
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
        let answer = match self.send_commits(commits) {
            // A server that is too busy has not looked at the commit.
            Ok(reply) if reply.is_throttled() => return Err(self.service.refusal(&reply)),
            Ok(reply) => match self.is_made(&reply) {
                Ok(true) => Answer::Committed,
                // Its files stay even so: a gateway that sent it twice reports the conflict of the
                // second copy.
                Ok(false) => Answer::Refused,
                Err(error) => answer_after(error)?,
            },
            Err(error) => answer_after(error)?,
        };
        for files in &mut written {
            files.keep();
        }
        Ok(answer)
    }
}
