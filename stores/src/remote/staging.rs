//! Collects the pieces of a remote file on the local disk, and cuts them into parts.
//!
//! S3 takes no part under 5 MiB, and holding that much in memory for each of thousands of
//! partitions would break any budget.

use std::collections::VecDeque;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use tempfile::TempPath;
use tideload_base::Result;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::upload::{PART_BYTES, unreadable};

/// S3 takes 10,000 parts, so after this many they grow.
const PARTS_OF_FIRST_SIZE: u64 = 5000;
/// A writer has at most this many parts in memory.
const PARTS_IN_MEMORY: usize = 4;

/// Bytes that wait in a local file.
pub(super) struct Staged {
    path: TempPath,
    pub length: u64,
}

impl Staged {
    pub(super) fn read(self) -> Result<Bytes> {
        let bytes = std::fs::read(&self.path).map_err(|error| unreadable(&self.path, error))?;
        Ok(bytes.into())
    }
}

/// Limits the parts that one writer has in memory, over all its files.
#[derive(Clone)]
pub(super) struct PartMemory(Arc<Semaphore>);

impl Default for PartMemory {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(PARTS_IN_MEMORY)))
    }
}

impl PartMemory {
    /// Waits for room for one part, which is taken until the permit is dropped.
    pub(super) async fn reserve(&self) -> OwnedSemaphorePermit {
        self.0
            .clone()
            .acquire_owned()
            .await
            .expect("it is never closed")
    }
}

/// The bytes of one file that have not been sent.
#[derive(Default)]
pub(super) struct Staging {
    /// They have one size, since some stores take no others. More bytes follow them.
    pub full_parts: VecDeque<Staged>,
    pub rest: Option<Staged>,
    parts_cut: u64,
}

impl Staging {
    fn part_bytes(&self) -> u64 {
        PART_BYTES
            << self
                .parts_cut
                .saturating_sub(PARTS_OF_FIRST_SIZE)
                .div_ceil(1000)
    }

    pub(super) fn add(&mut self, pieces: Vec<Bytes>, scratch: &Path) -> io::Result<()> {
        let mut pieces: VecDeque<Bytes> = pieces.into();
        pieces.retain(|piece| !piece.is_empty());
        while !pieces.is_empty() {
            let part_bytes = self.part_bytes();
            if let Some(full) = self.rest.take_if(|rest| rest.length == part_bytes) {
                self.full_parts.push_back(full);
                self.parts_cut += 1;
                continue;
            }
            let rest = match &mut self.rest {
                Some(rest) => rest,
                None => {
                    let file = tempfile::Builder::new()
                        .prefix("tideload-upload-")
                        .tempfile_in(scratch)?;
                    let path = file.into_temp_path();
                    self.rest.insert(Staged { path, length: 0 })
                }
            };
            let mut file = OpenOptions::new().append(true).open(&rest.path)?;
            while rest.length < part_bytes
                && let Some(piece) = pieces.front_mut()
            {
                let taken = piece.split_to(piece.len().min((part_bytes - rest.length) as usize));
                file.write_all(&taken)?;
                rest.length += taken.len() as u64;
                pieces.pop_front_if(|piece| piece.is_empty());
            }
        }
        Ok(())
    }
}
