//! The Iceberg tables of a Hive Metastore.

use std::sync::Arc;

use tideload_base::{Error, Result, TableName};

use super::client::{Client, Lock};
use super::entries::{iceberg_entry, is_stale_after_commit};
use super::numbers::table;
use super::wire::{Fields, Parameters};
use crate::catalogs::Answer;
use crate::catalogs::registry::{NewEntry, Registry, Swap, unique_location};
use crate::warehouse::names::directory_name;

const POINTER: &str = "metadata_location";

/// A metastore, seen as a registry of Iceberg tables.
pub(super) struct IcebergEntries {
    pub client: Arc<Client>,
    /// New databases get a directory below this one. Without it, the metastore chooses.
    pub root: Option<String>,
}

/// Returns the location of the metadata file, if the entry is an Iceberg table's.
pub(super) fn pointer_of(entry: &Fields) -> Option<String> {
    let mut parameters = entry.parameters(table::PARAMETERS);
    let is_iceberg = parameters
        .get("table_type")?
        .eq_ignore_ascii_case("iceberg");
    parameters.remove(POINTER).filter(|_| is_iceberg)
}

/// An entry that points at the expected file, and that no other writer may change.
struct Held<'a> {
    entry: Fields,
    /// A table may ask its writers to rely on the metastore's own check instead.
    lock: Option<Lock<'a>>,
}

impl IcebergEntries {
    fn hold(&self, name: &TableName, pointer: &str) -> Result<Option<Held<'_>>> {
        let current = || -> Result<Option<Fields>> {
            Ok(self
                .client
                .table(name)?
                .filter(|entry| pointer_of(entry).as_deref() == Some(pointer)))
        };
        let Some(entry) = current()? else {
            return Ok(None);
        };
        let parameters = entry.parameters(table::PARAMETERS);
        if parameters
            .get("engine.hive.lock-enabled")
            .is_some_and(|value| value.eq_ignore_ascii_case("false"))
        {
            return Ok(Some(Held { entry, lock: None }));
        }
        let lock = Some(self.client.lock(name)?);
        Ok(current()?.map(|entry| Held { entry, lock }))
    }

    /// A metastore of version 2.3.10 or later also checks that the pointer is still the expected one.
    fn replace(&self, name: &TableName, entry: Fields, expected: &str) -> Result<()> {
        let conditions = Parameters::from([
            ("expected_parameter_key".to_owned(), POINTER.to_owned()),
            ("expected_parameter_value".to_owned(), expected.to_owned()),
        ]);
        self.client.alter_table(name, entry, conditions)
    }
}

impl Registry for IcebergEntries {
    fn databases(&self) -> Result<Vec<String>> {
        self.client.databases()
    }

    fn create_database(&self, name: &str) -> Result<bool> {
        let location = self
            .root
            .as_ref()
            .map(|root| format!("{root}/{}.db", directory_name(name)));
        self.client.create_database(name, location.as_deref())
    }

    fn drop_database(&self, name: &str) -> Result<()> {
        self.client.drop_database(name)
    }

    fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.client.tables(database)
    }

    fn pointer(&self, name: &TableName) -> Result<Option<String>> {
        Ok(self.client.table(name)?.as_ref().and_then(pointer_of))
    }

    fn new_location(&self, name: &TableName) -> Result<Option<String>> {
        let directory = self.client.database_location(&name.database().name)?;
        Ok(unique_location(Some(&directory), None, name))
    }

    fn insert(&self, entry: &NewEntry) -> Result<bool> {
        self.client
            .create_table(iceberg_entry(entry.table, entry.location, entry.pointer))
    }

    fn remove(&self, name: &TableName, pointer: &str) -> Result<bool> {
        match self.hold(name, pointer)? {
            Some(_held) => self.client.drop_table(name, false),
            None => Ok(false),
        }
    }

    fn rename(&self, old: &TableName, new: &TableName, pointer: &str) -> Result<bool> {
        let Some(held) = self.hold(old, pointer)? else {
            return Ok(false);
        };
        self.replace(old, super::renamed(held.entry, new), pointer)?;
        Ok(true)
    }

    fn swaps_together(&self) -> bool {
        false
    }

    fn swap(&self, swaps: &[Swap]) -> Result<Answer> {
        let [swap] = swaps else {
            return Err(Error::internal("a metastore commits one table at a time"));
        };
        let Some(held) = self.hold(swap.name, swap.old)? else {
            return Ok(Answer::Refused);
        };
        let mut parameters = held.entry.parameters(table::PARAMETERS);
        parameters.retain(|key, _| !is_stale_after_commit(key));
        parameters.insert(POINTER.to_owned(), swap.new.to_owned());
        parameters.insert("previous_metadata_location".to_owned(), swap.old.to_owned());
        if let Some(lock) = &held.lock {
            lock.renew()?;
        }
        let Err(error) = self.replace(
            swap.name,
            held.entry.with(table::PARAMETERS, &parameters),
            swap.old,
        ) else {
            return Ok(Answer::Committed);
        };
        if error.is_retryable() {
            return Ok(Answer::Unknown(error));
        }
        // The metastore can report an error after it has made the change, so only the entry can tell.
        match self.pointer(swap.name) {
            Ok(Some(now)) if now == swap.new => Ok(Answer::Committed),
            Ok(Some(now)) if now == swap.old => Err(error),
            _ => Ok(Answer::Unknown(error)),
        }
    }
}
