//! A Hive Metastore, with its Hive tables and its Iceberg tables.

mod client;
mod entries;
mod iceberg;
mod numbers;
mod partitions;
mod wire;

use std::sync::Arc;

use tideload_base::{Properties, Result, TableName};
use tideload_planner::Table;
use tideload_stores::Stores;

use self::client::Client;
use self::entries::{definition_of, hive_entry};
pub(super) use self::entries::{hive_type, iceberg_parameters, is_stale_after_commit};
use self::iceberg::{IcebergEntries, pointer_of};
use self::numbers::table;
use self::partitions::{RegisteredTable, id_of, location_of};
use self::wire::{Fields, Parameters};
use super::kinds::CatalogKind;
use super::registry::RegistryCatalog;
use super::{CommitProtocol, FollowUp, StoredTable, TableCatalog, check_no_store};
use crate::hive::{self, Registered};
use crate::table::LoadedTable;
use crate::warehouse::Warehouse;
use crate::warehouse::names::name_is_taken;

pub(super) const KIND: CatalogKind = CatalogKind {
    names: &["hms", "hive"],
    properties: &[&["uri", "hive.metastore.uris"], &["warehouse"]],
    complete,
    connect,
};

struct Metastore {
    client: Arc<Client>,
    /// This serves the databases and the Iceberg tables.
    iceberg: RegistryCatalog<IcebergEntries>,
    /// This records the labels and the unfinished moves of the Hive tables.
    warehouse: Warehouse,
}

fn complete(mut properties: Properties) -> Result<Properties> {
    Client::new(&properties)?;
    KIND.make_warehouse_absolute(&mut properties)?;
    Ok(properties)
}

fn connect(
    _name: &str,
    properties: Properties,
    warehouse: &Warehouse,
) -> Result<Arc<dyn TableCatalog>> {
    let client = Arc::new(Client::new(&properties)?);
    let root = properties
        .get("warehouse")
        .map(|root| root.trim_end_matches('/').to_owned());
    let iceberg = RegistryCatalog {
        registry: IcebergEntries {
            client: client.clone(),
            root,
        },
        stores: Arc::new(Stores::new(KIND.store_properties(&properties))),
    };
    Ok(Arc::new(Metastore {
        client,
        iceberg,
        warehouse: warehouse.clone(),
    }))
}

fn renamed(entry: Fields, new: &TableName) -> Fields {
    entry
        .with(table::DATABASE, new.database().name.as_str())
        .with(table::NAME, new.table.as_str())
}

impl Metastore {
    fn load_hive(&self, name: &TableName, entry: Fields) -> Result<LoadedTable> {
        let stores = self.iceberg.stores.clone();
        let definition = definition_of(name, &entry)?;
        let location = location_of(&entry.part(table::STORAGE), &stores)?;
        let id = id_of(&entry, &location);
        let registration = RegisteredTable {
            client: self.client.clone(),
            stores: stores.clone(),
            definition: definition.clone(),
            location: location.clone(),
            entry,
        };
        hive::load_registered(Registered {
            definition,
            location,
            id,
            stores,
            warehouse: self.warehouse.clone(),
            registration: Arc::new(registration),
        })
    }

    /// Returns the entry of a Hive table, unless another table has taken its name.
    fn entry_of(&self, table: &StoredTable) -> Result<Option<Fields>> {
        let name = &table.definition.name;
        let Some(entry) = self
            .client
            .table(name)?
            .filter(|entry| pointer_of(entry).is_none())
        else {
            return Ok(None);
        };
        let is_same = self.load_hive(name, entry.clone())?.format.id() == table.id();
        Ok(is_same.then_some(entry))
    }
}

impl TableCatalog for Metastore {
    fn databases(&self) -> Result<Vec<String>> {
        self.iceberg.databases()
    }

    fn create_database(&self, name: &str) -> Result<bool> {
        self.iceberg.create_database(name)
    }

    fn drop_database(&self, name: &str, follow_up: FollowUp) -> Result<()> {
        self.iceberg.drop_database(name, follow_up)
    }

    fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.iceberg.tables(database)
    }

    fn load(&self, name: &TableName) -> Result<Option<LoadedTable>> {
        match self.client.table(name)? {
            None => Ok(None),
            Some(entry) if pointer_of(&entry).is_some() => self.iceberg.load(name),
            Some(entry) => self.load_hive(name, entry).map(Some),
        }
    }

    fn create_table(
        &self,
        table: &Table,
        location: Option<&str>,
        store: Properties,
    ) -> Result<bool> {
        let Some(hive) = &table.hive else {
            return self.iceberg.create_table(table, location, store);
        };
        check_no_store(&store)?;
        let stores = &self.iceberg.stores;
        let location = location
            .map(|location| stores.absolute(location))
            .transpose()?;
        if let Some(location) = &location {
            // This fails for a place that we may not use.
            stores.at(location)?;
        }
        self.client
            .create_table(hive_entry(table, hive, location.as_deref())?)
    }

    fn drop_table(&self, table: &StoredTable, follow_up: FollowUp) -> Result<bool> {
        if table.definition.hive.is_none() {
            return self.iceberg.drop_table(table, follow_up);
        }
        // An EXTERNAL table's files stay, so its last load must arrive whole.
        if table.definition.is_external() {
            table.format.files_in_use()?;
        }
        let name = &table.definition.name;
        if self.entry_of(table)?.is_none() || !self.client.drop_table(name, true)? {
            return Ok(false);
        }
        self.warehouse
            .db
            .write(|sql| table.format.remove(sql, name))?;
        follow_up.run()?;
        Ok(true)
    }

    fn rename_table(&self, table: &StoredTable, new: &TableName) -> Result<bool> {
        if table.definition.hive.is_none() {
            return self.iceberg.rename_table(table, new);
        }
        if self.client.table(new)?.is_some() {
            return Err(name_is_taken(new));
        }
        // The metastore may move the directory, so no move of ours may be due in it.
        table.format.files_in_use()?;
        let Some(entry) = self.entry_of(table)? else {
            return Ok(false);
        };
        self.client.alter_table(
            &table.definition.name,
            renamed(entry, new),
            Parameters::new(),
        )?;
        Ok(true)
    }

    fn deletes_files(&self, table: &StoredTable) -> bool {
        table.definition.hive.is_some()
    }

    fn commit_protocol(&self) -> CommitProtocol<'_> {
        self.iceberg.commit_protocol()
    }
}
