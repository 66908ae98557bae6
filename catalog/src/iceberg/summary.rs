//! The summary of a snapshot: what it added and removed, and the table's totals.

use std::collections::HashMap;

use iceberg::spec::{Operation, Summary};

use super::manifest::{Content, ContentFile};
use super::stage::Signature;

#[derive(Clone, Default)]
pub(super) struct Counts(HashMap<&'static str, u64>);

/// Of a deletion vector, only its own part of the file.
fn size_of(file: &ContentFile) -> u64 {
    file.vector
        .as_ref()
        .map_or(file.bytes, |range| range.end - range.start)
}

impl Counts {
    pub(super) fn add(&mut self, key: &'static str, amount: u64) {
        *self.0.entry(key).or_default() += amount;
    }

    pub(super) fn merge(&mut self, others: Self) {
        others
            .0
            .into_iter()
            .for_each(|(key, amount)| self.add(key, amount));
    }

    pub(super) fn count_added(&mut self, file: &ContentFile) {
        let [files, rows] = match file.content {
            Content::Data => ["added-data-files", "added-records"],
            Content::PositionDeletes => ["added-delete-files", "added-position-deletes"],
            Content::EqualityDeletes => ["added-delete-files", "added-equality-deletes"],
        };
        self.add(files, 1);
        self.add(rows, file.rows);
        self.add("added-files-size", size_of(file));
    }

    pub(super) fn count_removed(&mut self, file: &ContentFile) {
        let [files, rows] = match file.content {
            Content::Data => ["deleted-data-files", "deleted-records"],
            Content::PositionDeletes => ["removed-delete-files", "removed-position-deletes"],
            Content::EqualityDeletes => ["removed-delete-files", "removed-equality-deletes"],
        };
        self.add(files, 1);
        self.add(rows, file.rows);
        self.add("removed-files-size", size_of(file));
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
            let total = format!("total-{what}");
            // A total that the parent did not keep stays unknown.
            let before = parent.map_or(Some(0), |parent| {
                parent
                    .additional_properties
                    .get(&total)?
                    .parse::<u64>()
                    .ok()
            });
            let gone = self.get("deleted", what) + self.get("removed", what);
            if let Some(after) =
                before.and_then(|before| (before + self.get("added", what)).checked_sub(gone))
            {
                properties.insert(total, after.to_string());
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
