//! How many buffered rows make a row group.

use super::{Amount, Piece};
use crate::Job;

const MAX_GROUP_BYTES: usize = 64 << 20;

/// The least that is encoded before a row group is full. Below it, dictionaries and footers weigh too much.
pub(crate) const EARLY_GROUP: Amount = Amount {
    rows: 32 << 10,
    bytes: 8 << 20,
};

pub(crate) struct GroupSize {
    most: Amount,
    target_file_bytes: u64,
    /// Bytes in memory for each byte in a file, in the last row group.
    shrinkage: f64,
}

impl GroupSize {
    pub(crate) fn new(job: &Job, table: usize) -> Self {
        let plan = &job.plan.tables[table];
        let most = Amount {
            rows: plan.row_group_rows,
            bytes: MAX_GROUP_BYTES.min(job.resources.memory() / 8),
        };
        Self {
            most,
            target_file_bytes: plan.target_file_bytes,
            shrinkage: 1.0,
        }
    }

    /// The bytes in memory that fill a file.
    pub(crate) fn file_bytes(&self) -> u64 {
        (self.target_file_bytes as f64 * self.shrinkage) as u64
    }

    pub(crate) fn full(&self) -> Amount {
        // A file ends with a row group, so a small target needs small ones.
        Amount {
            bytes: self
                .most
                .bytes
                .min(self.file_bytes() as usize / 2)
                .max(16 << 10),
            ..self.most
        }
    }

    pub(crate) fn learn(&mut self, pieces: &[Piece], encoded_bytes: u64) {
        self.shrinkage =
            pieces.iter().map(Piece::bytes).sum::<usize>() as f64 / encoded_bytes as f64;
    }
}
