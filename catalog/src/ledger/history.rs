//! Which of a table's commits still count. It is stored in a property of the table, because the
//! snapshots that tell may expire.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The commits whose rows have been taken back, by their sequence numbers. It is stored as JSON, so
/// a field may be added, and never renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct History {
    /// These commits are no ancestors of the current snapshot, as after a rollback.
    pub rolled_back: Vec<Range<i64>>,
    pub undone: Vec<Undone>,
}

/// One UNDO LOAD.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Undone {
    pub label: String,
    /// It took back those of these commits that have the label. Its own number is their end.
    pub commits: Range<i64>,
}

impl History {
    pub(crate) fn is_rolled_back(&self, sequence: i64) -> bool {
        self.rolled_back
            .iter()
            .any(|range| range.contains(&sequence))
    }

    /// Returns whether a commit under this label still counts.
    pub(crate) fn keeps(&self, label: &str, sequence: i64) -> bool {
        let takes_it_back = |undone: &Undone| {
            undone.commits.contains(&sequence)
                && undone.label == label
                && !self.is_rolled_back(undone.commits.end)
        };
        !self.is_rolled_back(sequence) && !self.undone.iter().any(takes_it_back)
    }
}
