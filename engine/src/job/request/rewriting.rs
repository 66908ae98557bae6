//! Chooses the files that a rewrite replaces.

use std::collections::{BTreeMap, HashSet};

use tideload_base::Result;
use tideload_catalog::{Replace, StoredTable, TableFile};
use tideload_planner::bind::{HistoryOptions, Partitions};
use tideload_planner::{Settings, WrittenFile};
use tideload_routing::PartitionKey;

/// An upsert joins no file of this size, so that it never has much more to write than its own rows.
const SMALL_AFTER_UPSERT: u64 = 1 << 20;
/// A load that polls joins no file of this size, so that the next poll is not kept waiting for long.
const SMALL_AFTER_POLL: u64 = 8 << 20;
/// Files with fewer rows than this count as being of one size.
const TINY_FILE_ROWS: u64 = 256;
/// Each further class of sizes has files with this many times the rows.
const SIZE_RATIO: u64 = 16;

/// What a rewrite is for.
#[derive(Clone)]
pub(in crate::job) enum Rewriting {
    /// OPTIMIZE TABLE.
    WholeTable,
    /// Upserts or polls have left small files, each of which a later statement may have to open.
    SmallFiles(SmallFiles),
}

/// The files of some partitions that are below some size.
#[derive(Clone)]
pub(in crate::job) struct SmallFiles {
    partitions: Partitions,
    below_bytes: u64,
}

/// Whatever the session allows a load, no row may be lost in a rewrite, and each partition is written once.
pub(in crate::job) fn rewrite_settings(table: &StoredTable, of_session: &Settings) -> Settings {
    let mut settings = Settings::default();
    settings.timeout = of_session.timeout;
    settings.wire = of_session.wire;
    settings.dry_run = of_session.dry_run;
    settings.min_bytes_per_broker_scanner = of_session.min_bytes_per_broker_scanner;
    // `auto` would leave a large sorted partition as one file for each reader, to be joined again every time.
    if !table.definition.order.is_empty() {
        "hash".clone_into(&mut settings.exchange);
    }
    settings
}

impl Rewriting {
    /// Returns what is to be replaced in the table as it stands.
    pub(in crate::job) fn choose(&self, table: &StoredTable) -> Result<Replace> {
        Ok(match self {
            Self::WholeTable => Replace::Files {
                locations: worth_rewriting(table)?,
                within: Partitions::All,
                keeps_rows: true,
            },
            Self::SmallFiles(small) => Replace::Files {
                locations: small.worth_joining(table, 0)?,
                within: small.partitions.clone(),
                keeps_rows: true,
            },
        })
    }
}

/// The files that OPTIMIZE rewrites: those with deletes or of an older layout, and small ones that have something to
/// join.
fn worth_rewriting(table: &StoredTable) -> Result<HashSet<String>> {
    let files = table.files()?;
    let small_bytes = table.plan()?.target_file_bytes / 4 * 3;
    let has_older = files.iter().any(|file| !file.is_current);
    // A Hive partition has a file for each bucket at the least.
    let fewest = table
        .definition
        .bucketing()
        .map_or(1, |bucketing| bucketing.buckets as usize);
    let is_due = |file: &TableFile| !file.entry.deletes.is_empty() || !file.is_current;

    let mut candidates: BTreeMap<&PartitionKey, Vec<&TableFile>> = BTreeMap::new();
    for file in &files {
        if is_due(file) || file.file.size < small_bytes {
            candidates.entry(&file.partition).or_default().push(file);
        }
    }
    let mut chosen = HashSet::new();
    for files in candidates.into_values() {
        if has_older || files.len() > fewest || files.iter().any(|file| is_due(file)) {
            chosen.extend(files.iter().map(|file| file.file.location.clone()));
        }
    }
    Ok(chosen)
}

impl SmallFiles {
    /// Those beside the small files that a load has just written to a table.
    pub(in crate::job) fn beside<'a>(
        written: impl Iterator<Item = &'a WrittenFile>,
        table: &StoredTable,
        settings: &Settings,
    ) -> Self {
        let below_bytes = if settings.poll_seconds.is_some() {
            SMALL_AFTER_POLL
        } else {
            SMALL_AFTER_UPSERT
        };
        let small =
            written.filter(|file| file.deletes_from.is_none() && file.metrics.bytes < below_bytes);
        let keys: Vec<&PartitionKey> = small.map(|file| &file.partition).collect();
        Self {
            partitions: Partitions::of_keys(&table.definition, keys.into_iter()),
            below_bytes,
        }
    }

    /// Returns those that are due to be joined, or would be with `more`
    /// files of each size. A file is joined only with others of its size or less, so a row is rewritten
    /// a few times in all, however many loads follow.
    pub(in crate::job) fn worth_joining(
        &self,
        table: &StoredTable,
        more: usize,
    ) -> Result<HashSet<String>> {
        let mut chosen = HashSet::new();
        let enough =
            HistoryOptions::take(&mut table.definition.properties.clone())?.small_files_to_join;
        if enough == 0 {
            return Ok(chosen);
        }
        // A table whose target size is small has small files on purpose.
        let small_bytes = self.below_bytes.min(table.plan()?.target_file_bytes / 2);
        let files = table.files_in(&self.partitions)?;
        let mut by_partition: BTreeMap<&PartitionKey, BTreeMap<u32, Vec<&TableFile>>> =
            BTreeMap::new();
        for file in &files {
            if file.is_current && file.file.size < small_bytes {
                let class = (file.rows * SIZE_RATIO / TINY_FILE_ROWS)
                    .max(1)
                    .ilog(SIZE_RATIO);
                let classes = by_partition.entry(&file.partition).or_default();
                classes.entry(class).or_default().push(file);
            }
        }
        for classes in by_partition.values() {
            let largest_first = classes.values().rev();
            for class in largest_first.skip_while(|class| class.len() + more < enough) {
                chosen.extend(class.iter().map(|file| file.file.location.clone()));
            }
        }
        Ok(chosen)
    }
}
