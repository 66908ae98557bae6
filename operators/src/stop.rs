//! How an operator says that it has failed, and hears that another has.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tideload_base::Error;

use crate::measures::Measures;

/// From `commit` to every operator: the job has failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stop {
    /// These splits are still parsed, in case one holds an earlier bad row than the one that stopped the job.
    pub wanted_splits: Range<usize>,
}

impl Stop {
    /// The stop that does what both ask for.
    pub(crate) fn and(&self, earlier: Option<&Self>) -> Self {
        let Some(earlier) = earlier else {
            return self.clone();
        };
        let start = self.wanted_splits.start.max(earlier.wanted_splits.start);
        let end = self.wanted_splits.end.min(earlier.wanted_splits.end);
        Self {
            wanted_splits: start..end,
        }
    }
}

/// An operator's error, and the stop that it asks for.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub error: Error,
    pub stop: Stop,
}

/// From any operator to `account` on its thread. Neither kind belongs to an epoch.
pub(crate) enum Remark {
    Failed(Failure),
    Measured(Measures),
}
