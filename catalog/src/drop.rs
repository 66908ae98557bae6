//! DROP TABLE. It first decides which files the table owns, and then lists those for deletion in the transaction
//! that takes the table out of the catalog.

use rusqlite::Connection;
use tideload_base::{Error, ErrorKind, FileVersion, Result, failpoint};
use tideload_stores::{Stores, local_path};

use crate::deletions::{Deletion, any_version};
use crate::external::Dropped;
use crate::hive::{self, HiveTable, Step};
use crate::iceberg::IcebergTable;
use crate::pointers::Pointers;
use crate::sqlite::Attempt;
use crate::table::Body;
use crate::vacuum::marked_files;
use crate::writers::Writer;
use crate::{Catalog, StoredTable, home, loads};

/// How often the files are listed again because another writer committed meanwhile.
const TRIES: u32 = 20;

/// Engines spell one local path in several ways.
fn is_below(location: &str, directory: &str) -> bool {
    match (local_path(location), local_path(directory)) {
        (Some(path), Some(directory)) => path
            .strip_prefix(directory)
            .is_ok_and(|rest| !rest.iter().any(|part| part == "..")),
        _ => location
            .strip_prefix(directory.trim_end_matches('/'))
            .is_some_and(|rest| rest.starts_with('/')),
    }
}

impl Catalog {
    /// Deletes the table's files, unless it is EXTERNAL, and frees the labels that loaded this table alone.
    pub fn drop_table(&self, table: &StoredTable) -> Result<()> {
        let name = &table.definition.name;
        self.warehouse.make_room()?;
        let mut current = table.clone();
        for _ in 0..TRIES {
            if let Some(deletions) = self.take_out(&current)? {
                let stores_for = |_: &_| Stores::new(table.stores().properties().clone());
                let delete = |id| self.warehouse.finish_deletion(id, stores_for);
                let deleted = failpoint("drop.after")
                    .and_then(|()| deletions.into_iter().try_for_each(delete));
                return deleted.map_err(|error| error.at(format_args!("{name} is dropped")));
            }
            match self.find_table(name)? {
                Some(now) if now.id() == table.id() => current = now,
                // Someone else has dropped it. A new table of that name is not the one that was meant.
                _ => return Ok(()),
            }
        }
        Err(Error::new(
            ErrorKind::Conflict,
            format_args!("other writers kept changing {name}, so it is not dropped"),
        ))
    }

    /// Returns the ids of its deletions, or `None` if the catalog no longer has the table as it was read.
    fn take_out(&self, table: &StoredTable) -> Result<Option<Vec<i64>>> {
        let mut _lock = None;
        let mut deletions = match &table.body {
            _ if table.is_borrowed => Vec::new(),
            Body::Iceberg(_)
                if self
                    .external
                    .as_ref()
                    .is_some_and(|other| other.deletes_files()) =>
            {
                Vec::new()
            }
            Body::Iceberg(iceberg) => self.files_of_iceberg(iceberg, &table.id())?,
            Body::Hive(hive) => {
                let locked = _lock.insert(hive.lock_as_it_is()?);
                // An EXTERNAL table's files stay, so its last load must arrive whole.
                if table.definition.is_external() {
                    locked.finish_moves()?;
                }
                vec![self.files_of_hive(hive, table)?]
            }
        };
        deletions.retain(|deletion| !deletion.files.is_empty());
        failpoint("drop.before")?;
        if let Some(other) = &self.external
            && other.drop_table(&table.definition.name, table.iceberg()?)? == Dropped::No
        {
            return Ok(None);
        }
        self.warehouse.sqlite.write(|sql| {
            if self.external.is_none() && !remove_own(sql, table)? {
                return Ok(None);
            }
            loads::forget_table(sql, &table.id())?;
            deletions
                .iter()
                .map(|deletion| deletion.record(sql))
                .collect::<Attempt<_>>()
                .map(Some)
        })
    }

    /// The files that attempts at the table left below a directory without publishing them.
    fn leftovers(
        &self,
        stores: &Stores,
        directory: &str,
        table_id: &str,
    ) -> Result<Vec<FileVersion>> {
        let warehouse = &self.warehouse;
        let ended = warehouse.sqlite.note(|sql| {
            warehouse
                .reap(sql)
                .and_then(|()| Writer::ended_marks(sql, table_id))
        })?;
        Ok(marked_files(stores, directory, &ended)?
            .into_iter()
            .map(|file| any_version(file.location))
            .collect())
    }

    /// A file that was added from outside the table's directories is not the table's to delete.
    fn files_of_iceberg(&self, table: &IcebergTable, table_id: &str) -> Result<Vec<Deletion>> {
        if !table.owns_its_files() {
            return Ok(Vec::new());
        }
        // A table whose manifests are lost can still be dropped.
        let mut files = table.all_files(|error| {
            if error.is_retryable() {
                Err(error)
            } else {
                Ok(())
            }
        })?;
        for directory in table.directories() {
            files.extend(
                self.leftovers(&table.stores, &directory, table_id)?
                    .into_iter()
                    .map(|file| file.location),
            );
        }
        let mut deletions = Vec::new();
        for root in table.roots() {
            let below = files
                .extract_if(.., |location| is_below(location, &root))
                .map(any_version)
                .collect();
            deletions.push(Deletion {
                root,
                store: table.stores.properties().clone(),
                files: below,
            });
        }
        Ok(deletions)
    }

    fn files_of_hive(&self, hive: &HiveTable, table: &StoredTable) -> Result<Deletion> {
        let mut files = Vec::new();
        if !table.definition.is_external() {
            let others = self
                .warehouse
                .sqlite
                .read(|sql| places_of_others(sql, hive, table))?;
            let catalog_file = self
                .warehouse
                .directory()
                .join("catalog.db")
                .display()
                .to_string();
            files = hive.list()?;
            files.retain(|file| !others.iter().any(|other| is_below(&file.location, other)));
            // A table can be laid over the warehouse itself.
            files.retain(|file| !file.name().starts_with(&catalog_file));
        }
        files.extend(self.leftovers(&hive.stores, &hive.staging(), &hive.id)?);
        let unmoved = self
            .warehouse
            .sqlite
            .read(|sql| Step::select(sql, &hive.id))?;
        files.extend(
            unmoved
                .into_iter()
                .filter_map(|step| step.source)
                .map(any_version),
        );
        Ok(Deletion {
            root: hive.location.clone(),
            store: hive.stores.properties().clone(),
            files,
        })
    }
}

/// The directories of the other tables that lie in a Hive table's own, whose files it would otherwise take for its own.
fn places_of_others(
    sql: &Connection,
    hive: &HiveTable,
    table: &StoredTable,
) -> Attempt<Vec<String>> {
    let mut places = Vec::new();
    for (location, other) in hive::all(sql)? {
        // An EXTERNAL table only looks at the files of this one.
        if other.name != table.definition.name && !other.is_external() {
            places.push(location);
        }
    }
    for (_, pointer) in Pointers::own(sql).all()? {
        let metadata = pointer.rsplit_once('/').unwrap_or_default().0;
        places.push(
            metadata
                .strip_suffix("/metadata")
                .unwrap_or(metadata)
                .to_owned(),
        );
    }
    places.retain(|place| *place == hive.location || is_below(place, &hive.location));
    Ok(places)
}

/// Returns false, and changes nothing, if the table is not as it was read.
fn remove_own(sql: &Connection, table: &StoredTable) -> Attempt<bool> {
    let name = &table.definition.name;
    let is_removed = match &table.body {
        Body::Iceberg(iceberg) => Pointers::own(sql).remove(name, &iceberg.pointer)?,
        Body::Hive(hive) => hive::remove(sql, &hive.id)?,
    };
    if is_removed {
        sql.execute(
            "DELETE FROM tideload_stores WHERE database = ? AND name = ?",
            (&name.database().name, &name.table),
        )?;
        home::set_lender(sql, name, None)?;
    }
    Ok(is_removed)
}
