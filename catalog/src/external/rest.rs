//! An Iceberg REST catalog.

use iceberg::TableRequirement;
use iceberg::spec::MAIN_BRANCH;
use reqwest::Method;
use serde_json::{Value, json};
use tideload_base::{Error, ErrorKind, Properties, Result, TableName};
use tideload_planner::Table;
use tideload_stores::{Stores, take_store_properties};
use url::Url;

use super::http::Http;
use super::{Answer, Dropped, External, store_properties};
use crate::iceberg::{Commit, IcebergTable, format_version, invalid, parse_metadata, to_iceberg};

pub(super) struct RestCatalog {
    http: Http,
    prefix: String,
    store: Properties,
    has_transactions: bool,
}

/// Adds the store properties in a server's `config` that the user has not given. Keys come as a set, or not at all.
fn with_served(store: &Properties, config: &Value) -> Properties {
    let pairs = config
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| key.starts_with("s3."));
    // A server must not make us read our environment, or ask the cloud for credentials.
    let pairs = pairs.filter_map(|(key, value)| {
        Some((
            key.clone(),
            value
                .as_str()
                .filter(|value| !value.starts_with("env:"))?
                .to_owned(),
        ))
    });
    let mut served = Properties(
        pairs
            .filter(|(key, _)| !key.contains("provider") && !key.contains("role"))
            .collect(),
    );
    let (mut served, mut store) = (
        take_store_properties(&mut served, &mut Vec::new()).unwrap_or_default(),
        store.clone(),
    );
    if store.get("s3.access_key").is_some() {
        served.take_if(tideload_base::is_secret);
    }
    store.fill_from(&served);
    store
}

impl RestCatalog {
    pub(super) fn connect(properties: Properties) -> Result<Self> {
        let http = Http::new(&properties)?;
        let mut url = http.url(&["config"]);
        properties
            .get("warehouse")
            .iter()
            .for_each(|warehouse| _ = url.query_pairs_mut().append_pair("warehouse", warehouse));
        let missing = || {
            Error::new(
                ErrorKind::Storage,
                "its uri has no /v1/config, or it has no such warehouse",
            )
        };
        let config = http
            .get(url)?
            .filter(Value::is_object)
            .ok_or_else(missing)?;
        let prefix = config["overrides"]["prefix"]
            .as_str()
            .or(properties.get("prefix"))
            .or(config["defaults"]["prefix"].as_str());
        let mut endpoints = config["endpoints"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        Ok(Self {
            prefix: percent_encoding::percent_decode_str(prefix.unwrap_or_default())
                .decode_utf8_lossy()
                .into_owned(),
            store: with_served(&store_properties(&properties), &config["defaults"]),
            has_transactions: endpoints.any(|endpoint| endpoint.ends_with("/transactions/commit")),
            http,
        })
    }

    fn url(&self, segments: &[&str]) -> Url {
        self.http.url(
            &self
                .prefix
                .split('/')
                .filter(|part| !part.is_empty())
                .chain(segments.iter().copied())
                .collect::<Vec<_>>(),
        )
    }

    fn table_url(&self, name: &TableName) -> Url {
        self.url(&["namespaces", &name.database().name, "tables", &name.table])
    }

    /// Through all its pages.
    fn list(&self, url: Url, key: &str, name_of: fn(&Value) -> &Value) -> Result<Vec<String>> {
        let (mut names, mut page) = (Vec::new(), url.clone());
        while let Some(reply) = self.http.get(page.clone())? {
            names.extend(
                reply[key]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|item| name_of(item).as_str().map(str::to_owned)),
            );
            let Some(token) = reply["next-page-token"]
                .as_str()
                .filter(|token| !token.is_empty())
            else {
                break;
            };
            let last = std::mem::replace(&mut page, url.clone());
            page.query_pairs_mut().append_pair("pageToken", token);
            if page == last {
                return Err(invalid("the catalog gives the same page again and again"));
            }
        }
        names.sort();
        Ok(names)
    }

    /// Returns false if it conflicts with what is there.
    fn change(&self, method: Method, url: Url, body: Option<Value>) -> Result<bool> {
        let reply = self.http.send(method, url, body.as_ref())?;
        if matches!(reply.status, 200..300 | 409) {
            Ok(reply.status != 409)
        } else {
            Err(self.http.refusal(&reply))
        }
    }
}

impl External for RestCatalog {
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

    fn drop_database(&self, name: &str) -> Result<()> {
        match self.change(Method::DELETE, self.url(&["namespaces", name]), None)? {
            true => Ok(()),
            false => Err(Error::statement(format_args!(
                "database {name} is not empty"
            ))),
        }
    }

    fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.list(
            self.url(&["namespaces", database, "tables"]),
            "identifiers",
            |identifier| &identifier["name"],
        )
    }

    fn load(&self, name: &TableName) -> Result<Option<IcebergTable>> {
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

    fn create(&self, table: &Table, location: Option<&str>) -> Result<bool> {
        let (schema, spec, order, mut properties) = to_iceberg(table)?;
        properties.insert(
            "format-version".into(),
            (format_version(table) as u8).to_string(),
        );
        let spec = spec
            .bind(schema.clone())
            .map_err(|error| Error::statement(error.message()))?;
        let mut request = json!({"name": table.name.table, "schema": schema, "partition-spec": spec, "write-order": order, "properties": properties});
        location
            .iter()
            .for_each(|location| request["location"] = json!(location));
        self.change(
            Method::POST,
            self.url(&["namespaces", &table.name.database().name, "tables"]),
            Some(request),
        )
    }

    fn drop_table(&self, name: &TableName, table: &IcebergTable) -> Result<Dropped> {
        // The protocol cannot say which table is meant, so the name is looked at once more just before.
        if self
            .load(name)?
            .is_none_or(|now| now.metadata.uuid() != table.metadata.uuid())
        {
            return Ok(Dropped::No);
        }
        let mut url = self.table_url(name);
        url.set_query(Some(&format!("purgeRequested={}", table.owns_its_files())));
        self.change(Method::DELETE, url, None).map(|_| Dropped::Yes)
    }

    fn deletes_files(&self) -> bool {
        true
    }

    fn commits_together(&self) -> bool {
        self.has_transactions
    }

    fn commit(&self, commits: &[(&TableName, Commit)]) -> Result<Answer> {
        let mut written = commits
            .iter()
            .map(|(_, commit)| commit.write())
            .collect::<Result<Vec<_>>>()?;
        let request = |(name, commit): &(&TableName, Commit)| {
            let base = &commit.base.metadata;
            let requirements = [
                TableRequirement::UuidMatch { uuid: base.uuid() },
                TableRequirement::RefSnapshotIdMatch {
                    r#ref: MAIN_BRANCH.to_owned(),
                    snapshot_id: base.current_snapshot_id(),
                },
            ];
            json!({"identifier": {"namespace": [name.database().name], "name": name.table}, "requirements": requirements, "updates": commit.updates})
        };
        let (url, body) = match commits {
            [only] => (self.table_url(only.0), request(only)),
            _ => (
                self.url(&["transactions", "commit"]),
                json!({"table-changes": commits.iter().map(request).collect::<Vec<_>>()}),
            ),
        };
        let answer = match self.change(Method::POST, url, Some(body)) {
            Ok(true) => Answer::Committed,
            // Its files stay even so: a gateway that sent it twice reports the conflict of the second copy.
            Ok(false) => Answer::Refused,
            Err(error) if error.is_retryable() => Answer::Unknown(error),
            Err(error) => return Err(error),
        };
        written.iter_mut().for_each(|files| files.keep());
        Ok(answer)
    }
}
