//! Chooses the files that a rewrite replaces.

use std::collections::{BTreeMap, HashSet};

use tideload_base::Result;
use tideload_catalog::{Replace, StoredTable, TableFile};
use tideload_planner::bind::{HistoryOptions, Partitions};
use tideload_routing::PartitionKey;

/// An upsert joins no file of this size, so that it never has much more to write than its own rows.
pub(in crate::job) const SMALL_FILE_BYTES: u64 = 1 << 20;
/// Files with fewer rows than this count as being of one size.
const TINY_FILE_ROWS: u64 = 256;
/// Each further class of sizes has files with this many times the rows.
const SIZE_RATIO: u64 = 16;

/// What a rewrite is for.
#[derive(Clone)]
pub(in crate::job) enum Rewriting {
    /// OPTIMIZE TABLE.
    WholeTable,
    /// Upserts have left small files in these partitions, each of which a later one may have to open.
    SmallFiles(Partitions),
}

impl Rewriting {
    /// Returns what is to be replaced in the table as it stands.
    pub(in crate::job) fn choose(&self, table: &StoredTable) -> Result<Replace> {
        Ok(match self {
            Self::WholeTable => Replace::Files {
                locations: worth_rewriting(table)?,
                within: Partitions::All,
            },
            Self::SmallFiles(partitions) => Replace::Files {
                locations: worth_joining(table, partitions, 0)?,
                within: partitions.clone(),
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

/// Returns the small files of some partitions that are due to be joined, or would be with `more`
/// files of each size. A file is joined only with others of its size or less, so a row is rewritten
/// a few times in all, however many upserts follow.
pub(in crate::job) fn worth_joining(
    table: &StoredTable,
    partitions: &Partitions,
    more: usize,
) -> Result<HashSet<String>> {
    let mut chosen = HashSet::new();
    let enough =
        HistoryOptions::take(&mut table.definition.properties.clone())?.small_files_to_join;
    if enough == 0 {
        return Ok(chosen);
    }
    // A table whose target size is small has small files on purpose.
    let small_bytes = SMALL_FILE_BYTES.min(table.plan()?.target_file_bytes / 2);
    let files = table.files_in(partitions)?;
    let mut by_partition: BTreeMap<&PartitionKey, BTreeMap<u32, Vec<&TableFile>>> = BTreeMap::new();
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
