//! What a metastore knows of one Hive table's partitions.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tideload_base::paths::path_values;
use tideload_base::{Error, Result};
use tideload_planner::{HIVE_NULL_PARTITION, Table};
use tideload_stores::Stores;

use super::client::Client;
use super::entries::{format_of, is_stale_after_commit};
use super::numbers::{partition, storage, table};
use super::wire::{Fields, Parameters};
use crate::hive::{Directory, Registration};

/// A Hive table in a metastore.
pub(super) struct RegisteredTable {
    pub client: Arc<Client>,
    pub stores: Arc<Stores>,
    pub definition: Table,
    pub location: String,
    /// This is its entry, as it was looked up.
    pub entry: Fields,
}

/// Returns the directory of a table or a partition, spelt as a listing does.
pub(super) fn location_of(stored: &Fields, stores: &Stores) -> Result<String> {
    Ok(stores
        .absolute(&stored.text(storage::LOCATION))?
        .trim_end_matches('/')
        .to_owned())
}

/// From its first load on, this parameter holds a table's id, which thus outlasts a new name or place.
const ID_PARAMETER: &str = "tideload.id";

/// Returns what the warehouse knows a table by. It names a lock file, so it is short and plain.
pub(super) fn id_of(entry: &Fields, location: &str) -> String {
    let start = format!("hive-{}-", entry.number(table::CREATED));
    // A table that was made like another may have copied the parameter, but was made later.
    if let Some(id) = entry.parameters(table::PARAMETERS).remove(ID_PARAMETER)
        && id
            .strip_prefix(&start)
            .is_some_and(|rest| rest.parse::<u32>().is_ok())
    {
        return id;
    }
    let mut place = flate2::Crc::new();
    place.update(
        format!(
            "{}.{} {location}",
            entry.text(table::DATABASE),
            entry.text(table::NAME)
        )
        .as_bytes(),
    );
    format!("{start}{}", place.sum())
}

/// Returns a partition's entry without its statistics, or `None` if it has none. Hive would answer
/// `count(*)` from them.
fn without_statistics(entry: &Fields) -> Option<Fields> {
    let mut parameters = entry.parameters(partition::PARAMETERS);
    let stale = parameters
        .extract_if(.., |key, _| is_stale_after_commit(key))
        .count();
    (stale > 0).then(|| entry.clone().with(partition::PARAMETERS, &parameters))
}

impl RegisteredTable {
    fn is_partitioned(&self) -> bool {
        !self.definition.partitioning.is_empty()
    }

    fn directory(&self, stored: &Fields, texts: Vec<String>) -> Result<Directory> {
        let location = location_of(stored, &self.stores)?;
        let hive = format_of(stored, &self.entry.parameters(table::PARAMETERS));
        let bucketing = |stored: &Fields| {
            (
                stored.number(storage::BUCKETS).max(0),
                stored.texts(storage::BUCKET_COLUMNS),
            )
        };
        Ok(Directory {
            hive: hive.map_err(|error| error.at(&location))?,
            location,
            values: texts
                .into_iter()
                .map(|text| Some(text).filter(|text| text != HIVE_NULL_PARTITION))
                .collect(),
            has_buckets_of_table: bucketing(stored) == bucketing(&self.entry.part(table::STORAGE)),
        })
    }

    /// Returns the entry of a new partition, whose directory tells its values.
    fn new_partition(&self, directory: &str) -> Result<Fields> {
        let columns = &self.definition.columns[self.definition.stored_columns()..];
        let keys: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        let mut values = Vec::new();
        for value in path_values(&format!("{directory}/"), &keys)? {
            values.push(value.unwrap_or(HIVE_NULL_PARTITION.to_owned()));
        }
        let name = &self.definition.name;
        Ok(Fields::default()
            .with(partition::VALUES, &values[..])
            .with(partition::DATABASE, name.database().name.as_str())
            .with(partition::TABLE, name.table.as_str())
            .with(
                partition::STORAGE,
                self.entry
                    .part(table::STORAGE)
                    .with(storage::LOCATION, directory),
            )
            .with(partition::PARAMETERS, &Parameters::new()))
    }

    fn update_partitions(
        &self,
        filled: &BTreeSet<String>,
        emptied: &BTreeSet<String>,
    ) -> Result<()> {
        let name = &self.definition.name;
        let mut known = HashMap::new();
        for entry in self.client.partitions(name)? {
            known.insert(
                location_of(&entry.part(partition::STORAGE), &self.stores)?,
                entry,
            );
        }
        let mut added = Vec::new();
        let mut altered = Vec::new();
        for directory in filled {
            match known.get(directory) {
                Some(entry) => altered.extend(without_statistics(entry)),
                None => added.push(self.new_partition(directory)?),
            }
        }
        self.client.add_partitions(name, &added)?;
        self.client.alter_partitions(name, &altered)?;
        for directory in emptied {
            if let Some(entry) = known.get(directory) {
                self.client.drop_partition(name, entry)?;
            }
        }
        Ok(())
    }
}

impl Registration for RegisteredTable {
    fn directories(&self) -> Result<Vec<Directory>> {
        if !self.is_partitioned() {
            return Ok(vec![
                self.directory(&self.entry.part(table::STORAGE), Vec::new())?,
            ]);
        }
        let mut directories = Vec::new();
        for entry in self.client.partitions(&self.definition.name)? {
            directories.push(self.directory(
                &entry.part(partition::STORAGE),
                entry.texts(partition::VALUES),
            )?);
        }
        Ok(directories)
    }

    fn check_writable(&self) -> Result<()> {
        if self
            .entry
            .parameters(table::PARAMETERS)
            .contains_key("spark.sql.sources.schema.numBuckets")
            && self.definition.bucketing().is_none()
        {
            return Err(Error::statement(
                "it has Spark's own buckets, which can be read but not written",
            ));
        }
        Ok(())
    }

    fn is_current(&self) -> Result<bool> {
        let Some(now) = self.client.table(&self.definition.name)? else {
            return Ok(false);
        };
        let has_same_place = location_of(&now.part(table::STORAGE), &self.stores)? == self.location;
        Ok(has_same_place && now.number(table::CREATED) == self.entry.number(table::CREATED))
    }

    fn update(&self, filled: &BTreeSet<String>, emptied: &BTreeSet<String>) -> Result<()> {
        if self.is_partitioned() {
            self.update_partitions(filled, emptied)?;
        }
        let name = &self.definition.name;
        let Some(now) = self.client.table(name)? else {
            return Ok(());
        };
        let before = now.parameters(table::PARAMETERS);
        let mut after = before.clone();
        after.retain(|key, _| !is_stale_after_commit(key));
        after.insert(ID_PARAMETER.to_owned(), id_of(&now, &self.location));
        if after == before {
            return Ok(());
        }
        self.client
            .alter_table(name, now.with(table::PARAMETERS, &after), Parameters::new())
    }
}
