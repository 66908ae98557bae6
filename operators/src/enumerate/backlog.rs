//! The inputs that have been listed and not yet cut into splits. Listing runs ahead of the load, so most of a long
//! backlog waits on the disk.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use tideload_base::{Error, Result};
use tideload_planner::Input;

use crate::buffers::SpillFile;

/// Inputs that come when this many are in memory go to the disk.
const MAX_IN_MEMORY: usize = 16 << 10;

pub(super) struct Backlog {
    scratch: PathBuf,
    first: VecDeque<Input>,
    /// The later inputs, in chunks, each with where it lies in the file.
    spilled: VecDeque<Range<u64>>,
    file: Option<Arc<SpillFile>>,
}

impl Backlog {
    pub(super) fn new(scratch: PathBuf) -> Self {
        Self {
            scratch,
            first: VecDeque::new(),
            spilled: VecDeque::new(),
            file: None,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.first.is_empty() && self.spilled.is_empty()
    }

    pub(super) fn push(&mut self, inputs: Vec<Input>) -> Result<()> {
        if self.spilled.is_empty() && self.first.len() < MAX_IN_MEMORY {
            self.first.extend(inputs);
            return Ok(());
        }
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(SpillFile::create(&self.scratch)?),
        };
        let bytes = bincode::serialize(&inputs).map_err(Error::internal)?;
        self.spilled.push_back(file.append(&bytes)?);
        Ok(())
    }

    pub(super) fn pop(&mut self) -> Result<Option<Input>> {
        while self.first.is_empty()
            && let Some(file) = &self.file
            && let Some(range) = self.spilled.pop_front()
        {
            self.first = bincode::deserialize(&file.read(range)?).map_err(Error::internal)?;
        }
        Ok(self.first.pop_front())
    }
}
