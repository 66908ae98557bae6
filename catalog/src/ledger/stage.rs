//! Writes the segment that a commit adds to a ledger.

use tideload_base::{Error, ErrorKind, Result, failpoint};
use tideload_stores::Provisional;
use uuid::Uuid;

use super::{FileLedger, FileList, FileListWriter, Index, Ledgers, PROPERTY_PREFIX, Segment};

/// A new segment takes in each older one that is not this many times as long. So a ledger has few
/// segments, and each file is written again only a few times.
const GROWTH: u64 = 4;

/// A segment that is durable, and that the table does not name yet.
pub(crate) struct StagedLedger {
    /// The load compared its files with this state of the ledger.
    pub planned: FileLedger,
    /// This many of the older segments stay. The new one holds the files of the others.
    kept: usize,
    segment: Segment,
    pub file: Provisional,
}

impl FileLedger {
    /// Writes the segment that adds these lists, under a name that holds `id`.
    pub(crate) fn stage(self, lists: &[FileList], id: Uuid) -> Result<StagedLedger> {
        let segments = &self.index.segments;
        let mut files: u64 = lists.iter().map(FileList::count).sum();
        let mut kept = segments.len();
        while kept > 0 && segments[kept - 1].files < files * GROWTH {
            kept -= 1;
            files += segments[kept].files;
        }
        let mut merged = self.merged(&segments[kept..])?;
        for list in lists {
            merged.add(String::new(), list.reader()?, 0)?;
        }
        let mut writer = FileListWriter::default();
        let mut last_new = String::new();
        while let Some(loaded) = merged.next()? {
            // Two clauses of a load may read the same file.
            if loaded.sequence == 0 {
                if loaded.file.location == last_new {
                    continue;
                }
                last_new.clone_from(&loaded.file.location);
            }
            writer.push(&loaded)?;
        }
        let list = writer.finish()?;
        let segment = Segment {
            name: format!("{id}.avro"),
            bytes: list.bytes.len() as u64,
            files: list.count,
            sequence: 0,
        };
        let file =
            Provisional::write(&self.stores, vec![(self.location_of(&segment), list.bytes)])?;
        failpoint("ledger.after")?;
        Ok(StagedLedger {
            planned: self,
            kept,
            segment,
            file,
        })
    }
}

impl StagedLedger {
    /// Returns the property that a commit with this sequence number sets, and its value. Fails if
    /// the table's ledger is no longer the one that the load has seen.
    pub(crate) fn property(&self, now: &Ledgers, sequence: i64) -> Result<(String, String)> {
        let label = &self.planned.label;
        if !self.planned.is_same_as(&now.of(label)?) {
            return Err(Error::new(
                ErrorKind::Conflict,
                format_args!("another run has changed what {label} has loaded meanwhile"),
            ));
        }
        let mut segments = self.planned.index.segments[..self.kept].to_vec();
        segments.push(Segment {
            sequence,
            ..self.segment.clone()
        });
        let json = serde_json::to_string(&Index { segments }).map_err(Error::internal)?;
        Ok((format!("{PROPERTY_PREFIX}{label}"), json))
    }

    /// Deletes the segments that the new one has taken in, once its commit has gone through.
    pub(crate) fn delete_merged(&self) {
        let ledger = &self.planned;
        let merged = &ledger.index.segments[self.kept..];
        if merged.is_empty() {
            return;
        }
        let locations: Vec<String> = merged
            .iter()
            .map(|segment| ledger.location_of(segment))
            .collect();
        let store = ledger.stores.at(&ledger.directory);
        if let Err(error) = store.and_then(|store| store.delete(&locations, &ledger.directory)) {
            tracing::warn!("files are left for VACUUM: {error}");
        }
    }
}
