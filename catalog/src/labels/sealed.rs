//! What a seal holds, and how its files are found again.
//!
//! A seal does not name its data files, since there can be millions. For each table it names the
//! manifests, and one *list*: a JSON file that describes the files which are in no manifest.

use std::path::Path;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tideload_base::{Error, ErrorKind, Result};
use tideload_planner::{Written, WrittenFile, WrittenManifest};
use tideload_stores::local_path;

use super::Lease;
use crate::catalogs::StoredTable;
use crate::iceberg::check_manifests;
use crate::table::{Relocation, directory_of};

/// An epoch whose files are durable, and which a later attempt can go on from.
pub struct Sealed {
    /// This is true once the epoch's rows are visible in its tables.
    pub is_published: bool,
    /// The engine has stored here what it needs in order to resume.
    pub account: serde_json::Value,
    /// This is the id of its row in the catalog.
    pub(crate) id: i64,
    pub(super) contents: Contents,
}

/// The `files` column of a seal's row.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Contents {
    tables: Vec<SealedTable>,
    /// Format version 1 kept every file in the row itself.
    #[serde(skip)]
    inline_files: Vec<WrittenFile>,
}

/// What an epoch wrote to one table. It is stored as JSON, so a field may be added, and never
/// renamed.
#[derive(Serialize, Deserialize)]
struct SealedTable {
    /// This is the table's number in the load.
    index: usize,
    id: String,
    manifests: Vec<WrittenManifest>,
    list: Option<String>,
}

impl SealedTable {
    /// Returns the locations of the manifests and the list.
    fn index_files(&self) -> Vec<String> {
        let mut locations = Vec::new();
        for manifest in &self.manifests {
            locations.push(manifest.location.clone());
        }
        if let Some(list) = &self.list {
            locations.push(list.clone());
        }
        locations
    }
}

fn write_list(lease: &Lease, table: &StoredTable, files: &[&WrittenFile]) -> Result<String> {
    // The dot keeps other engines from reading the list, or deleting it as an orphan.
    let directory = table.format.data_directory();
    let location = format!("{directory}/.{}.files.json", lease.new_stem(table));
    let json = serde_json::to_vec(files).map_err(Error::internal)?;
    table
        .stores()
        .write(vec![(location.clone(), Bytes::from(json))])?;
    Ok(location)
}

fn read_list(table: &StoredTable, location: &str) -> Result<Vec<WrittenFile>> {
    let json = table.stores().at(location)?.read(location)?;
    serde_json::from_slice(&json).map_err(|error| {
        Error::new(
            ErrorKind::Storage,
            format_args!("a sealed epoch is damaged: {location}: {error}"),
        )
    })
}

fn read_manifest(table: &StoredTable, manifest: &WrittenManifest) -> Result<Vec<WrittenFile>> {
    table
        .iceberg()?
        .files_in_manifest(&table.definition, manifest)
}

impl Contents {
    pub(super) fn parse(json: &str) -> serde_json::Result<Self> {
        if !json.starts_with('[') {
            return serde_json::from_str(json);
        }
        Ok(Self {
            tables: Vec::new(),
            inline_files: serde_json::from_str(json)?,
        })
    }

    /// Takes in what an epoch wrote, and durably writes the lists that it needs.
    pub(super) fn fill(
        &mut self,
        lease: &Lease,
        tables: &[StoredTable],
        written: &Written,
    ) -> Result<()> {
        if written.files.iter().any(|file| file.table >= tables.len()) {
            return Err(Error::internal("an epoch has a file of an unknown table"));
        }
        for (index, table) in tables.iter().enumerate() {
            let mut files: Vec<&WrittenFile> = written.files.iter().collect();
            files.retain(|file| file.table == index);
            let mut manifests: Vec<&WrittenManifest> = written.manifests.iter().collect();
            manifests.retain(|manifest| manifest.table == index);
            check_manifests(&files, &manifests)?;
            files.retain(|file| !file.is_in_manifest);
            let mut list = None;
            if !files.is_empty() {
                list = Some(write_list(lease, table, &files)?);
            }
            self.tables.push(SealedTable {
                index,
                id: table.id(),
                manifests: manifests.into_iter().cloned().collect(),
                list,
            });
        }
        Ok(())
    }

    /// Deletes the lists that lie in a table's directory. One that stays is left for VACUUM.
    pub(super) fn delete_lists(&self, table: &StoredTable) {
        let id = table.id();
        for sealed in &self.tables {
            if sealed.id == id
                && let Some(list) = &sealed.list
                && let Err(error) = table.discard(std::slice::from_ref(list))
            {
                tracing::warn!("{list} is left for VACUUM: {error}");
            }
        }
    }

    /// Makes the seal name the manifests and lists of an adopted warehouse, and not the original's.
    /// Returns whether it names any.
    pub(super) fn relocate(&mut self, relocation: &Relocation) -> bool {
        for table in &mut self.tables {
            if let Some(list) = &mut table.list {
                *list = relocation.map(list);
            }
            for manifest in &mut table.manifests {
                // A manifest that a snapshot still names has been written again, under a new name.
                let old = &manifest.location;
                let copied = relocation.map(old);
                let new_name = relocation.new_name(old, old, "avro");
                let rewritten = format!("{}/{new_name}", directory_of(&copied));
                manifest.location = if local_path(&rewritten).is_some_and(Path::exists) {
                    rewritten
                } else {
                    copied
                };
            }
        }
        !self.tables.is_empty()
    }
}

impl Sealed {
    /// Returns what was sealed for table number `index` of the load.
    ///
    /// Nothing was, if `table` is not the table that had that number then. For a published epoch
    /// this never fails, but leaves out the files of a manifest or a list that cannot be read.
    pub fn read(&self, index: usize, table: &StoredTable) -> Result<Written> {
        let files = self.files(index, table, |_| self.is_published)?;
        let mut manifests = Vec::new();
        if let Some(sealed) = self.find(index, table) {
            manifests = sealed.manifests.clone();
        }
        Ok(Written { files, manifests })
    }

    /// Deletes the files, manifests and list of table number `index`, once the epoch has been taken
    /// out of the catalog. It deletes nothing that a snapshot or an open commit may name.
    pub fn discard(&self, index: usize, table: &StoredTable) -> Result<()> {
        if self.is_published {
            return Ok(());
        }
        // A VACUUM may be deleting the same files, and takes whatever is missed here.
        let files = self.files(index, table, |error| !error.is_retryable())?;
        let locations: Vec<String> = files.into_iter().map(|file| file.location).collect();
        table.discard(&locations)?;
        match self.find(index, table) {
            Some(sealed) => table.discard(&sealed.index_files()),
            None => Ok(()),
        }
    }

    /// Deletes a table's lists, once the catalog has forgotten the epoch.
    pub(crate) fn delete_lists(&self, table: &StoredTable) {
        self.contents.delete_lists(table);
    }

    /// Returns the locations that VACUUM must keep in a table for the sake of this epoch. Of a
    /// published one, a resumed load reads only the manifests and the list.
    pub(crate) fn files_in_use(&self, table: &StoredTable) -> Result<Vec<String>> {
        let mut locations = Vec::new();
        let mut files = Vec::new();
        if !self.is_published {
            files.extend_from_slice(&self.contents.inline_files);
        }
        let id = table.id();
        for sealed in &self.contents.tables {
            if sealed.id != id {
                continue;
            }
            locations.extend(sealed.index_files());
            if !self.is_published {
                files.extend(self.files(sealed.index, table, |_| false)?);
            }
        }
        locations.extend(files.into_iter().map(|file| file.location));
        Ok(locations)
    }

    fn find(&self, index: usize, table: &StoredTable) -> Option<&SealedTable> {
        let id = table.id();
        let mut tables = self.contents.tables.iter();
        tables.find(|sealed| sealed.index == index && sealed.id == id)
    }

    /// Returns a table's files. `may_skip` decides about a manifest or a list that cannot be read.
    fn files(
        &self,
        index: usize,
        table: &StoredTable,
        may_skip: impl Fn(&Error) -> bool,
    ) -> Result<Vec<WrittenFile>> {
        let mut files = self.contents.inline_files.clone();
        files.retain(|file| file.table == index);
        let Some(sealed) = self.find(index, table) else {
            return Ok(files);
        };
        let mut take = |read: Result<Vec<WrittenFile>>| {
            match read {
                Ok(more) => files.extend(more),
                Err(error) if may_skip(&error) => {
                    tracing::debug!("some files of a sealed epoch cannot be found: {error}");
                }
                Err(error) => return Err(error),
            }
            Ok(())
        };
        for manifest in &sealed.manifests {
            take(read_manifest(table, manifest))?;
        }
        if let Some(list) = &sealed.list {
            take(read_list(table, list))?;
        }
        Ok(files)
    }
}
