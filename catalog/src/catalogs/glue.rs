//! The Iceberg tables of AWS Glue. A commit names the version of the entry that it has read, and
//! Glue refuses it if there is a later one.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use tideload_base::{Error, ErrorKind, Properties, Result, TableName};
use tideload_stores::{Reply, Request, Service, Stores, aws_host, check_uri, region};

use super::kinds::{CatalogKind, share_keys};
use super::metastore::{hive_type, iceberg_parameters, is_stale_after_commit};
use super::registry::{NewEntry, Registry, RegistryCatalog, Swap, answer_after, unique_location};
use super::{Answer, TableCatalog};
use crate::warehouse::Warehouse;
use crate::warehouse::names::name_is_taken;

pub(super) const KIND: CatalogKind = CatalogKind {
    names: &["glue"],
    properties: &[
        &["uri", "glue.endpoint"],
        &["warehouse"],
        &["glue.catalog_id", "glue.id"],
        &["signing.region", "glue.region"],
        &[
            "signing.access_key",
            "glue.access_key",
            "glue.access-key-id",
        ],
        &[
            "signing.secret_key",
            "glue.secret_key",
            "glue.secret-access-key",
        ],
        &[
            "signing.session_token",
            "glue.session_token",
            "glue.session-token",
        ],
    ],
    complete,
    connect,
};

/// These parts of an entry go back to Glue when it is changed. Glue sets the others itself.
const INPUT_KEYS: [&str; 7] = [
    "Name",
    "Description",
    "Owner",
    "StorageDescriptor",
    "PartitionKeys",
    "TableType",
    "Parameters",
];
const NOT_FOUND: &str = "EntityNotFoundException";
const ALREADY_THERE: &str = "AlreadyExistsException";

struct Glue {
    service: Service,
    /// This is the account whose catalog it is, if not the caller's.
    catalog_id: Option<String>,
    root: Option<String>,
}

fn complete(mut properties: Properties) -> Result<Properties> {
    if let Some(uri) = properties.take("uri") {
        let uri = if uri.contains("://") {
            uri
        } else {
            format!("https://{uri}")
        };
        check_uri(&uri)?;
        properties.0.insert("uri".to_owned(), uri);
    }
    KIND.make_warehouse_absolute(&mut properties)?;
    Ok(properties)
}

fn connect(_name: &str, properties: Properties, _: &Warehouse) -> Result<Arc<dyn TableCatalog>> {
    let mut own = KIND.own_properties(&properties);
    let mut store = KIND.store_properties(&properties);
    own.0.insert("signing.name".to_owned(), "glue".to_owned());
    share_keys(&mut own, &mut store);
    if own.get("uri").is_none() {
        let given = own
            .get("signing.region")
            .map(|region| ("s3.region".to_owned(), region.to_owned()));
        let region = region(&Properties(given.into_iter().collect()), None)?;
        own.0.insert(
            "uri".to_owned(),
            format!("https://{}", aws_host("glue", &region)),
        );
    }
    let registry = Glue {
        service: Service::new(&own)?,
        catalog_id: own.take("glue.catalog_id"),
        root: own.take("warehouse"),
    };
    Ok(Arc::new(RegistryCatalog {
        registry,
        stores: Arc::new(Stores::new(store)),
    }))
}

fn pointer_of(entry: &Value) -> Option<&str> {
    let parameters = &entry["Parameters"];
    let is_iceberg = parameters["table_type"]
        .as_str()?
        .eq_ignore_ascii_case("iceberg");
    parameters["metadata_location"]
        .as_str()
        .filter(|_| is_iceberg)
}

/// Returns what makes an entry like this one.
fn input_like(entry: &Value) -> Value {
    let mut input = Map::new();
    for key in INPUT_KEYS {
        if !entry[key].is_null() {
            input.insert(key.to_owned(), entry[key].clone());
        }
    }
    Value::Object(input)
}

impl Glue {
    fn send(&self, action: &str, mut body: Value) -> Result<Reply> {
        if let Some(id) = &self.catalog_id {
            body["CatalogId"] = json!(id);
        }
        let target = format!("AWSGlue.{action}");
        let request = Request {
            headers: &[
                ("content-type", "application/x-amz-json-1.1"),
                ("x-amz-target", &target),
            ],
            ..Request::post(self.service.base().clone(), &body)
        };
        if action.starts_with("Get") {
            self.service.ask(&request)
        } else {
            self.service.send(&request)
        }
    }

    /// Returns Glue's answer, or `None` if that is the `expected` exception.
    fn call(&self, action: &str, body: Value, expected: &str) -> Result<Option<Value>> {
        let reply = self.send(action, body)?;
        if reply.status == 200 && (reply.body.is_object() || !action.starts_with("Get")) {
            Ok(Some(reply.body))
        } else if reply.exception() == expected {
            Ok(None)
        } else {
            Err(self.service.refusal(&reply))
        }
    }

    /// Returns the names of the items under `key`, through all the pages of a listing.
    fn list(&self, action: &str, mut body: Value, key: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        while let Some(page) = self.call(action, body.clone(), NOT_FOUND)? {
            for item in page[key].as_array().into_iter().flatten() {
                names.extend(item["Name"].as_str().map(str::to_lowercase));
            }
            let token = &page["NextToken"];
            if token.as_str().is_none_or(str::is_empty) {
                break;
            }
            if *token == body["NextToken"] {
                return Err(Error::new(
                    ErrorKind::Storage,
                    "Glue gives the same page again and again",
                ));
            }
            body["NextToken"] = token.clone();
        }
        names.sort();
        Ok(names)
    }

    fn entry(&self, name: &TableName) -> Result<Option<Value>> {
        let key = json!({"DatabaseName": name.database().name, "Name": name.table});
        Ok(self
            .call("GetTable", key, NOT_FOUND)?
            .map(|mut reply| reply["Table"].take()))
    }

    /// Returns a table's entry, if it points at this metadata file.
    fn entry_at(&self, name: &TableName, pointer: &str) -> Result<Option<Value>> {
        Ok(self
            .entry(name)?
            .filter(|entry| pointer_of(entry) == Some(pointer)))
    }

    fn create(&self, name: &TableName, mut input: Value) -> Result<bool> {
        input["Name"] = json!(name.table);
        let body = json!({"DatabaseName": name.database().name, "TableInput": input});
        Ok(self.call("CreateTable", body, ALREADY_THERE)?.is_some())
    }

    fn delete(&self, name: &TableName) -> Result<bool> {
        let key = json!({"DatabaseName": name.database().name, "Name": name.table});
        Ok(self.call("DeleteTable", key, NOT_FOUND)?.is_some())
    }
}

impl Registry for Glue {
    fn databases(&self) -> Result<Vec<String>> {
        self.list("GetDatabases", json!({}), "DatabaseList")
    }

    fn create_database(&self, name: &str) -> Result<bool> {
        let body = json!({"DatabaseInput": {"Name": name}});
        Ok(self.call("CreateDatabase", body, ALREADY_THERE)?.is_some())
    }

    fn drop_database(&self, name: &str) -> Result<()> {
        self.call("DeleteDatabase", json!({"Name": name}), NOT_FOUND)
            .map(drop)
    }

    fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.list("GetTables", json!({"DatabaseName": database}), "TableList")
    }

    fn pointer(&self, name: &TableName) -> Result<Option<String>> {
        let Some(entry) = self.entry(name)? else {
            return Ok(None);
        };
        match pointer_of(&entry) {
            Some(pointer) => Ok(Some(pointer.to_owned())),
            None => Err(Error::statement(
                "it is no Iceberg table, and only those are supported in Glue",
            )),
        }
    }

    fn new_location(&self, name: &TableName) -> Result<Option<String>> {
        let database = self
            .call(
                "GetDatabase",
                json!({"Name": name.database().name}),
                NOT_FOUND,
            )?
            .unwrap_or_default();
        let directory = database["Database"]["LocationUri"]
            .as_str()
            .filter(|uri| !uri.is_empty());
        Ok(unique_location(directory, self.root.as_deref(), name))
    }

    fn insert(&self, entry: &NewEntry) -> Result<bool> {
        let mut columns = Vec::new();
        for column in &entry.table.columns {
            columns
                .push(json!({"Name": column.name.to_lowercase(), "Type": hive_type(&column.kind)}));
        }
        let input = json!({
            "TableType": "EXTERNAL_TABLE",
            "Parameters": iceberg_parameters(entry.pointer),
            "StorageDescriptor": {"Location": entry.location, "Columns": columns},
        });
        self.create(&entry.table.name, input)
    }

    fn remove(&self, name: &TableName, pointer: &str) -> Result<bool> {
        Ok(self.entry_at(name, pointer)?.is_some() && self.delete(name)?)
    }

    /// Glue cannot rename, so the table gets a second entry and then loses the first.
    fn rename(&self, old: &TableName, new: &TableName, pointer: &str) -> Result<bool> {
        let Some(entry) = self.entry_at(old, pointer)? else {
            return Ok(false);
        };
        if !self.create(new, input_like(&entry))? {
            return Err(name_is_taken(new));
        }
        if self.remove(old, pointer)? {
            return Ok(true);
        }
        self.delete(new)?;
        Ok(false)
    }

    fn swaps_together(&self) -> bool {
        false
    }

    fn swap(&self, swaps: &[Swap]) -> Result<Answer> {
        let [swap] = swaps else {
            return Err(Error::internal("Glue commits one table at a time"));
        };
        let Some(entry) = self.entry_at(swap.name, swap.old)? else {
            return Ok(Answer::Refused);
        };
        let mut input = input_like(&entry);
        if let Some(parameters) = input["Parameters"].as_object_mut() {
            parameters.retain(|key, _| !is_stale_after_commit(key));
        }
        input["Parameters"]["metadata_location"] = json!(swap.new);
        input["Parameters"]["previous_metadata_location"] = json!(swap.old);
        let body = json!({
            "DatabaseName": swap.name.database().name,
            "TableInput": input,
            "VersionId": entry["VersionId"],
            "SkipArchive": true,
        });
        match self.send("UpdateTable", body) {
            Ok(reply) if reply.status == 200 => Ok(Answer::Committed),
            Ok(reply) if reply.exception() == "ConcurrentModificationException" => {
                Ok(Answer::Refused)
            }
            Ok(reply) if reply.is_throttled() => Err(self.service.refusal(&reply)),
            Ok(reply) if reply.exception() == "OperationTimeoutException" => {
                Ok(Answer::Unknown(self.service.refusal(&reply)))
            }
            Ok(reply) => answer_after(self.service.refusal(&reply)),
            Err(error) => answer_after(error),
        }
    }
}
