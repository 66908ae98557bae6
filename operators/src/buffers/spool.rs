//! A queue of batches on the disk.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use tideload_base::Result;

use super::spill::SpillFile;
use crate::ipc;

/// Keeps batches in a scratch file, compressed, and gives them back in the same order.
pub struct Spool {
    directory: PathBuf,
    /// There is a file only while there are batches.
    file: Option<Arc<SpillFile>>,
    batches: VecDeque<Range<u64>>,
}

impl Spool {
    /// Makes an empty spool, whose file will be in this directory.
    pub fn new(directory: PathBuf) -> Self {
        Self {
            directory,
            file: None,
            batches: VecDeque::new(),
        }
    }

    /// Returns the room that it takes on the disk. It is 0 only if it is empty.
    pub fn bytes(&self) -> u64 {
        self.file.as_ref().map_or(0, |file| file.length())
    }

    /// Returns how many batches it holds.
    pub fn count(&self) -> usize {
        self.batches.len()
    }

    /// Adds a batch at the end.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut encoded = Vec::new();
        ipc::encode(batch, true, &mut encoded)?;
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(SpillFile::create(&self.directory)?),
        };
        self.batches.push_back(file.append(&encoded)?);
        Ok(())
    }

    /// Takes out the oldest batch, if there is one.
    pub fn pop(&mut self) -> Result<Option<RecordBatch>> {
        let (Some(file), Some(range)) = (&self.file, self.batches.pop_front()) else {
            return Ok(None);
        };
        let batch = ipc::decode(&file.read(range)?)?;
        if self.batches.is_empty() {
            self.file = None;
        }
        Ok(Some(batch))
    }
}
