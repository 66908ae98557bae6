//! Finds the files of deletes that apply to a data file, by the rules of Iceberg's scan planning.

use std::collections::{BTreeSet, HashMap};

use tideload_base::Result;
use tideload_formats::table::positions::PATH_FIELD_ID;
use tideload_formats::table::{DeleteFile, DeleteKind, EqualityKey};

use super::manifest::{Content, ContentFile, ManifestEntry};
use super::scan::{LiveFile, Partition, format_of, version};
use super::{IcebergTable, invalid};

/// The delete files of a snapshot, arranged by the data files that they may apply to.
#[derive(Default)]
pub(super) struct DeleteIndex<'a> {
    /// Deletion vectors, and position deletes that name one data file, by the path of that file.
    by_path: HashMap<&'a str, Vec<&'a LiveFile>>,
    /// The deletes that apply within one partition.
    by_partition: HashMap<Partition<'a>, Vec<&'a LiveFile>>,
    /// Equality deletes of an unpartitioned spec, which apply in every partition.
    global: Vec<&'a LiveFile>,
    /// The fields that equality deletes compare, by id.
    keys: HashMap<i32, EqualityKey>,
}

/// Whether a file of position deletes may name rows of this data file.
fn may_name(deletes: &ContentFile, path: &str) -> bool {
    match deletes.bounds(PATH_FIELD_ID) {
        Some((lower, upper)) => (lower..=upper).contains(&path.as_bytes()),
        None => true,
    }
}

/// Equality deletes apply only to older data. Position deletes apply to data of their own commit
/// too.
fn applies(deletes: &LiveFile, data: &ManifestEntry) -> bool {
    match deletes.entry.file.content {
        Content::EqualityDeletes => deletes.entry.sequence_number > data.sequence_number,
        _ => {
            deletes.entry.sequence_number >= data.sequence_number
                && may_name(&deletes.entry.file, &data.file.path)
        }
    }
}

fn describe(file: &ContentFile) -> Result<DeleteFile> {
    let kind = match (file.content, &file.vector) {
        (Content::EqualityDeletes, _) => DeleteKind::Equality {
            format: format_of(file)?,
            field_ids: file.equality_ids.clone(),
        },
        (_, Some(range)) => DeleteKind::Vector(range.clone()),
        (_, None) => DeleteKind::Positions(format_of(file)?),
    };
    Ok(DeleteFile {
        file: version(file)?,
        kind,
    })
}

impl<'a> DeleteIndex<'a> {
    /// Indexes the delete files among the live files of a snapshot.
    pub(super) fn new(table: &IcebergTable, live: &'a [LiveFile]) -> Result<Self> {
        let mut index = Self::default();
        for file in live {
            match file.entry.file.content {
                Content::Data => {}
                Content::PositionDeletes => index.add_position_deletes(file),
                Content::EqualityDeletes => index.add_equality_deletes(table, file)?,
            }
        }
        Ok(index)
    }

    fn add_position_deletes(&mut self, deletes: &'a LiveFile) {
        match deletes.entry.file.only_data_file() {
            Some(path) => self.by_path.entry(path).or_default().push(deletes),
            None => self.add_to_partition(deletes),
        }
    }

    fn add_equality_deletes(&mut self, table: &IcebergTable, deletes: &'a LiveFile) -> Result<()> {
        let file = &deletes.entry.file;
        if file.equality_ids.is_empty() {
            return Err(invalid(format_args!(
                "the equality deletes in {} name no column",
                file.path
            )));
        }
        for field_id in &file.equality_ids {
            if !self.keys.contains_key(field_id) {
                self.keys.insert(*field_id, table.equality_key(*field_id)?);
            }
        }
        if table.spec(deletes.spec_id)?.is_unpartitioned() {
            self.global.push(deletes);
        } else {
            self.add_to_partition(deletes);
        }
        Ok(())
    }

    fn add_to_partition(&mut self, deletes: &'a LiveFile) {
        let in_partition = self.by_partition.entry(deletes.partition()).or_default();
        in_partition.push(deletes);
    }

    /// Returns the delete files that apply to a data file.
    pub(super) fn of(&self, data: &ManifestEntry, spec_id: i32) -> Result<Vec<DeleteFile>> {
        let key = &data.file.partition;
        let candidates = [
            self.by_path.get(data.file.path.as_str()),
            self.by_partition.get(&Partition { spec_id, key }),
            Some(&self.global),
        ];
        let mut files: Vec<&ContentFile> = Vec::new();
        for group in candidates.into_iter().flatten() {
            for deletes in group {
                if applies(deletes, data) {
                    files.push(&deletes.entry.file);
                }
            }
        }
        // A deletion vector holds every position that was deleted before it.
        if files.iter().any(|file| file.vector.is_some()) {
            files.retain(|file| file.vector.is_some() || file.content == Content::EqualityDeletes);
        }
        files.into_iter().map(describe).collect()
    }

    /// Returns the columns that any of these deletes compare.
    pub(super) fn keys(&self, deletes: &[DeleteFile]) -> Vec<EqualityKey> {
        let mut ids = BTreeSet::new();
        for file in deletes {
            if let DeleteKind::Equality { field_ids, .. } = &file.kind {
                ids.extend(field_ids);
            }
        }
        ids.into_iter()
            .map(|id: &i32| self.keys[id].clone())
            .collect()
    }
}
