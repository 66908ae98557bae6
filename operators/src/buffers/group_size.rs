//! How many buffered rows make a row group.

use super::partition::Amount;
use super::stored::Piece;
use crate::job::Job;

const MAX_GROUP_BYTES: usize = 64 << 20;
const MIN_GROUP_BYTES: usize = 16 << 10;

/// The least that is encoded before a row group is full. Below it, dictionaries and footers weigh too much.
pub(crate) const EARLY_GROUP: Amount = Amount {
    rows: 32 << 10,
    bytes: 8 << 20,
};

pub(crate) struct GroupSize {
    most: Amount,
    target_file_bytes: u64,
    /// The bytes in memory for each byte in a file, as in the last row group.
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

    /// The rows of a full row group. A file ends with a row group, so a small target size needs small ones.
    pub(crate) fn full(&self) -> Amount {
        let bytes = self
            .most
            .bytes
            .min(self.file_bytes() as usize / 2)
            .max(MIN_GROUP_BYTES);
        Amount {
            rows: self.most.rows,
            bytes,
        }
    }

    /// Takes in that these pieces were encoded to so many bytes.
    pub(crate) fn learn(&mut self, pieces: &[Piece], encoded_bytes: u64) {
        let bytes_in_memory: usize = pieces.iter().map(Piece::bytes).sum();
        self.shrinkage = bytes_in_memory as f64 / encoded_bytes as f64;
    }
}
