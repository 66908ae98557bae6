//! What became of the rows of an epoch.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tideload_base::Result;
use tideload_formats::convert::Change;
use tideload_formats::encode::Slice;
use tideload_planner::{Position, Table};
use tideload_routing::exchange::Bounds;

use crate::checksum::checksum;
use crate::job::Resources;
use crate::measures::Measures;

/// A load keeps this many of its rejected rows: the first, in source order.
pub const MAX_REJECTS: usize = 1000;
const MAX_NOTES: usize = 50;
/// Every seal and every report holds a traffic matrix, so it must stay small.
const MAX_TRAFFIC_ROWS: usize = 64;

/// How many neighbouring workers share a row and a column of the traffic matrix.
pub fn traffic_group(workers: usize) -> usize {
    workers.div_ceil(MAX_TRAFFIC_ROWS)
}

fn add_counts(sums: &mut BTreeMap<usize, u64>, counts: BTreeMap<usize, u64>) {
    for (index, count) in counts {
        *sums.entry(index).or_default() += count;
    }
}

/// A bad row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reject {
    /// The number of its input, in source order.
    pub input: usize,
    /// The member that it is in, if its input is an archive.
    #[serde(default)]
    pub member: Option<String>,
    /// Its line in a file of text, or else its row. Both count from 1.
    pub line: u64,
    /// Whether its input is a file of text.
    pub is_text: bool,
    /// The column that is at fault, if one is.
    pub column: Option<String>,
    /// Why the row is bad.
    pub reason: String,
    /// The start of the row, as the source has it.
    pub raw: String,
}

/// The values of one column that were changed in one way.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Changed {
    /// How many there were.
    pub count: u64,
    /// One of them, as the source has it.
    pub example: String,
}

/// The counts of an epoch, or of several. A seal stores it as JSON, so a field may be added and never renamed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// The rows that were loaded.
    pub loaded: u64,
    /// The bad rows.
    pub filtered: u64,
    /// The rows that a filter left out.
    pub unselected: u64,
    /// The lines that were skipped because all their fields are empty.
    pub blank_rows: u64,
    /// The first bad rows, in source order.
    pub rejects: Vec<Reject>,
    /// The values of loaded rows that are not as the source had them, by column.
    pub changes: BTreeMap<String, BTreeMap<Change, Changed>>,
    /// What the readers had to say, each with the number of the first input that it is about.
    pub notes: BTreeMap<String, usize>,
    /// The name of each input that a reject or a note is about, by its number.
    pub input_names: BTreeMap<usize, String>,
    /// The end of the last split.
    pub end: Position,
    /// The bytes in memory of all that one worker sent to another.
    pub bytes_between_workers: u64,
    /// The bytes on the wire of all that one process sent to another.
    pub bytes_between_processes: u64,
    /// The bytes in memory of all that one process sent to another.
    pub memory_bytes_between_processes: u64,
    /// The bytes in memory that each group of workers sent to each. See [`traffic_group`].
    pub traffic: BTreeMap<usize, BTreeMap<usize, u64>>,
    /// The bytes on the wire that each process sent.
    pub bytes_sent: BTreeMap<usize, u64>,
    /// The bytes on the wire that each process received.
    pub bytes_received: BTreeMap<usize, u64>,
    /// The rows that each worker read and routed.
    pub rows_read: BTreeMap<usize, u64>,
    /// The bytes that had to wait on the disk.
    pub spilled_bytes: u64,
    /// The rows that each worker encoded.
    pub rows_encoded: BTreeMap<usize, u64>,
    /// The checksum of the rows that `sink = discard` dropped.
    pub checksum: u64,
    /// The time from when the epoch's first split was dealt until its files were durable.
    pub micros: u64,
    /// Where the time and the memory went.
    pub measures: Measures,
    /// The best that any exchange could have done in one epoch. Merging does not add it up.
    pub bounds: Bounds,
    /// Whether there were too many partitions to work the bounds out.
    pub lacks_bounds: bool,
}

impl Tally {
    pub(crate) fn note(&mut self, note: String, input: usize) {
        if self.notes.len() < MAX_NOTES || self.notes.contains_key(&note) {
            let first = self.notes.entry(note).or_insert(input);
            *first = input.min(*first);
        }
    }

    pub(crate) fn count_change(&mut self, column: &str, change: Change, count: u64, example: &str) {
        let changes = self.changes.entry(column.to_owned()).or_default();
        let changed = changes.entry(change).or_default();
        changed.count += count;
        // A decoder keeps the text of only its first few harmless changes.
        if changed.example.is_empty() {
            example.clone_into(&mut changed.example);
        }
    }

    pub(crate) fn add_rejects(&mut self, rejects: Vec<Reject>) {
        if !rejects.is_empty() {
            self.rejects.extend(rejects);
            self.rejects.sort();
            self.rejects.truncate(MAX_REJECTS);
        }
    }

    /// Keeps the name of an input, if a reject or a note is about it.
    pub fn name_input(&mut self, input: usize, name: &str) {
        let has_reject = self
            .rejects
            .binary_search_by_key(&input, |reject| reject.input)
            .is_ok();
        if has_reject || self.notes.values().any(|first| *first == input) {
            self.input_names
                .entry(input)
                .or_insert_with(|| name.to_owned());
        }
    }

    /// The name of an input that a reject or a note is about.
    pub fn input_name(&self, input: usize) -> &str {
        self.input_names
            .get(&input)
            .map_or("an earlier file", String::as_str)
    }

    pub(crate) fn add_to_checksum(&mut self, rows: Slice, table: &Table) -> Result<()> {
        self.checksum = self
            .checksum
            .wrapping_add(checksum(rows, table.columns.len())?);
        Ok(())
    }

    /// Counts something that one worker sends to another, by its size in memory and on the wire.
    pub(crate) fn count_traffic(
        &mut self,
        resources: &Resources,
        from: usize,
        to: usize,
        memory_bytes: u64,
        wire_bytes: u64,
    ) {
        let group = traffic_group(resources.workers());
        let row = self.traffic.entry(from / group).or_default();
        *row.entry(to / group).or_default() += memory_bytes;
        if from != to {
            self.bytes_between_workers += memory_bytes;
        }
        let sender = resources.process_of(from);
        let receiver = resources.process_of(to);
        if sender != receiver {
            self.memory_bytes_between_processes += memory_bytes;
            self.bytes_between_processes += wire_bytes;
            *self.bytes_sent.entry(sender).or_default() += wire_bytes;
            *self.bytes_received.entry(receiver).or_default() += wire_bytes;
        }
    }

    /// Adds another's counts to these.
    pub fn merge(&mut self, other: Self) {
        self.loaded += other.loaded;
        self.filtered += other.filtered;
        self.unselected += other.unselected;
        self.blank_rows += other.blank_rows;
        self.add_rejects(other.rejects);
        for (column, changes) in other.changes {
            for (change, changed) in changes {
                self.count_change(&column, change, changed.count, &changed.example);
            }
        }
        for (note, input) in other.notes {
            self.note(note, input);
        }
        if !other.input_names.is_empty() {
            self.input_names.extend(other.input_names);
            let mut needed: BTreeSet<usize> =
                self.rejects.iter().map(|reject| reject.input).collect();
            needed.extend(self.notes.values());
            self.input_names.retain(|input, _| needed.contains(input));
        }
        self.end = self.end.max(other.end);
        self.bytes_between_workers += other.bytes_between_workers;
        self.bytes_between_processes += other.bytes_between_processes;
        self.spilled_bytes += other.spilled_bytes;
        self.checksum = self.checksum.wrapping_add(other.checksum);
        self.micros = self.micros.max(other.micros);
        self.measures.merge(other.measures);
        self.lacks_bounds |= other.lacks_bounds;
        self.memory_bytes_between_processes += other.memory_bytes_between_processes;
        for (sender, row) in other.traffic {
            add_counts(self.traffic.entry(sender).or_default(), row);
        }
        add_counts(&mut self.bytes_sent, other.bytes_sent);
        add_counts(&mut self.bytes_received, other.bytes_received);
        add_counts(&mut self.rows_read, other.rows_read);
        add_counts(&mut self.rows_encoded, other.rows_encoded);
    }
}
