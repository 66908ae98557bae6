//! Finds the files of deletes that apply to a data file, by the rules of Iceberg's scan planning.

use std::collections::{BTreeSet, HashMap};

use tideload_base::Result;
use tideload_formats::table::positions::PATH_FIELD_ID;
use tideload_formats::table::{DeleteFile, DeleteKind, EqualityKey};
use tideload_routing::PartitionKey;

use super::manifest::{Content, ContentFile};
use super::scan::{LiveFile, format_of, version};
use super::{IcebergTable, invalid};

#[derive(Default)]
pub(super) struct DeleteIndex<'a> {
    /// Deletion vectors, and position deletes that are of one data file.
    by_path: HashMap<&'a str, Vec<&'a LiveFile>>,
    /// By spec and partition.
    by_partition: HashMap<(i32, &'a PartitionKey), Vec<&'a LiveFile>>,
    /// Equality deletes of an unpartitioned spec, which apply in every partition.
    global: Vec<&'a LiveFile>,
    keys: HashMap<i32, EqualityKey>,
}

/// Whether a file of position deletes may name rows of this data file.
fn may_name(deletes: &ContentFile, path: &str) -> bool {
    deletes
        .bounds(PATH_FIELD_ID)
        .is_none_or(|(lower, upper)| (lower..=upper).contains(&path.as_bytes()))
}

fn applies(deletes: &LiveFile, data: &LiveFile) -> bool {
    match deletes.entry.file.content {
        Content::EqualityDeletes => deletes.entry.sequence_number > data.entry.sequence_number,
        _ => {
            deletes.entry.sequence_number >= data.entry.sequence_number
                && may_name(&deletes.entry.file, &data.entry.file.path)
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
    pub(super) fn new(table: &IcebergTable, live: &'a [LiveFile]) -> Result<Self> {
        let mut index = Self::default();
        for deletes in live
            .iter()
            .filter(|file| file.entry.file.content != Content::Data)
        {
            let file = &deletes.entry.file;
            let is_equality = file.content == Content::EqualityDeletes;
            if is_equality && file.equality_ids.is_empty() {
                return Err(invalid(format_args!(
                    "the equality deletes in {} name no column",
                    file.path
                )));
            }
            for field_id in &file.equality_ids {
                if is_equality && !index.keys.contains_key(field_id) {
                    index.keys.insert(*field_id, table.equality_key(*field_id)?);
                }
            }
            if is_equality && table.spec(deletes.spec_id)?.is_unpartitioned() {
                index.global.push(deletes);
            } else if let (false, Some(path)) = (is_equality, file.only_data_file()) {
                index.by_path.entry(path).or_default().push(deletes);
            } else {
                index
                    .by_partition
                    .entry((deletes.spec_id, &file.partition))
                    .or_default()
                    .push(deletes);
            }
        }
        Ok(index)
    }

    pub(super) fn of(&self, data: &'a LiveFile) -> Result<Vec<DeleteFile>> {
        let by_path = self
            .by_path
            .get(data.entry.file.path.as_str())
            .into_iter()
            .flatten();
        let by_partition = self
            .by_partition
            .get(&(data.spec_id, &data.entry.file.partition))
            .into_iter()
            .flatten();
        let candidates = by_path.chain(by_partition).chain(&self.global);
        let mut files: Vec<&ContentFile> = candidates
            .filter(|deletes| applies(deletes, data))
            .map(|deletes| &deletes.entry.file)
            .collect();
        // A deletion vector holds every position that was deleted before it.
        if files.iter().any(|file| file.vector.is_some()) {
            files.retain(|file| file.vector.is_some() || file.content == Content::EqualityDeletes);
        }
        files.into_iter().map(describe).collect()
    }

    /// The columns that some of these deletes compare.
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
