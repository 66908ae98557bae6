//! The summary of a snapshot: what it added and removed, and the table's totals.

use std::collections::HashMap;

use iceberg::spec::{Operation, Summary};

use super::manifest::{Content, ContentFile};
use crate::table::Signature;

/// What a snapshot adds and removes, by the keys of its summary.
#[derive(Clone, Default)]
pub(super) struct Counts(HashMap<&'static str, u64>);

/// Returns the size of a file. A deletion vector counts only for its own part of one.
fn size_of(file: &ContentFile) -> u64 {
    match &file.vector {
        Some(range) => range.end - range.start,
        None => file.bytes,
    }
}

impl Counts {
    pub(super) fn add(&mut self, key: &'static str, amount: u64) {
        *self.0.entry(key).or_default() += amount;
    }

    pub(super) fn merge(&mut self, others: Self) {
        for (key, amount) in others.0 {
            self.add(key, amount);
        }
    }

    pub(super) fn count_added_data(&mut self, files: u64, rows: u64, bytes: u64) {
        self.add("added-data-files", files);
        self.add("added-records", rows);
        self.add("added-files-size", bytes);
    }

    pub(super) fn count_added(&mut self, file: &ContentFile) {
        let rows_key = match file.content {
            Content::Data => return self.count_added_data(1, file.rows, size_of(file)),
            Content::PositionDeletes => "added-position-deletes",
            Content::EqualityDeletes => "added-equality-deletes",
        };
        self.add("added-delete-files", 1);
        self.add(rows_key, file.rows);
        self.add("added-files-size", size_of(file));
    }

    pub(super) fn count_removed(&mut self, file: &ContentFile) {
        let files_key = match file.content {
            Content::Data => "deleted-data-files",
            Content::PositionDeletes | Content::EqualityDeletes => "removed-delete-files",
        };
        let rows_key = match file.content {
            Content::Data => "deleted-records",
            Content::PositionDeletes => "removed-position-deletes",
            Content::EqualityDeletes => "removed-equality-deletes",
        };
        self.add(files_key, 1);
        self.add(rows_key, file.rows);
        self.add("removed-files-size", size_of(file));
    }

    /// Returns the table's total of `what`. A total that the parent did not keep stays unknown.
    fn total(&self, what: &str, parent: Option<&Summary>) -> Option<u64> {
        let mut before: u64 = 0;
        if let Some(parent) = parent {
            let kept = parent.additional_properties.get(&format!("total-{what}"))?;
            before = kept.parse().ok()?;
        }
        let gone = self.get("deleted", what) + self.get("removed", what);
        (before + self.get("added", what)).checked_sub(gone)
    }

    fn get(&self, verb: &str, what: &str) -> u64 {
        self.0
            .get(format!("{verb}-{what}").as_str())
            .copied()
            .unwrap_or(0)
    }

    fn operation(&self) -> Operation {
        if self.get("deleted", "data-files") + self.get("added", "delete-files") == 0 {
            Operation::Append
        } else if self.get("added", "data-files") == 0 {
            Operation::Delete
        } else {
            Operation::Overwrite
        }
    }

    pub(super) fn summary(&self, signature: &Signature, parent: Option<&Summary>) -> Summary {
        let mut properties: HashMap<String, String> = self
            .0
            .iter()
            .map(|(key, count)| (key.to_string(), count.to_string()))
            .collect();
        properties.extend(signature.marks.iter().cloned());
        for what in [
            "data-files",
            "records",
            "files-size",
            "delete-files",
            "position-deletes",
            "equality-deletes",
        ] {
            if let Some(total) = self.total(what, parent) {
                properties.insert(format!("total-{what}"), total.to_string());
            }
        }
        let operation = if signature.is_rewrite {
            Operation::Replace
        } else {
            self.operation()
        };
        Summary {
            operation,
            additional_properties: properties,
        }
    }
}
