//! Writes new files to a remote store, several at a time.
//!
//! A file that arrives in several pieces waits on the local disk until it is whole. S3 takes no
//! part under 5 MiB, and holding that much for each of thousands of partitions would break any
//! memory budget.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures::executor::block_on;
use futures::future::RemoteHandle;
use object_store::PutPayload;
use tempfile::TempPath;
use tideload_base::{ErrorKind, Output, Receipt, Result, Slot, failpoint};

use super::Remote;
use super::composed::{Composed, LEAST_PART_BYTES};
use super::upload::{PART_BYTES, origin_of, put, upload_file};
use crate::errors::write_error;
use crate::runtime::start;
use crate::store::Store;

const MAX_UPLOADS: usize = 16;
const MAX_BYTES_IN_FLIGHT: u64 = 32 << 20;

/// An upload that has been started.
struct Upload {
    outcome: RemoteHandle<Result<()>>,
    /// The bytes of memory that the upload holds.
    memory: u64,
}

/// Where the bytes of a whole file are.
enum Content {
    InMemory(Vec<Bytes>),
    OnDisk(TempPath),
}

/// A writer of remote files. Dropping it deletes those that were not synced.
pub(super) struct RemoteOutput {
    remote: Remote,
    scratch: PathBuf,
    /// The local file that collects the pieces of each location.
    unfinished: HashMap<String, TempPath>,
    /// The files that other workers send parts of, by location. They are completed at the sync.
    composed: HashMap<String, Composed>,
    /// The uploads in flight, oldest first.
    uploads: VecDeque<Upload>,
    unsynced: Vec<String>,
    /// Once the store is out of reach, cleaning up would only wait for more timeouts.
    is_unreachable: bool,
}

impl RemoteOutput {
    pub(super) fn new(remote: Remote, scratch: &Path) -> Self {
        Self {
            remote,
            scratch: scratch.to_owned(),
            unfinished: HashMap::new(),
            composed: HashMap::new(),
            uploads: VecDeque::new(),
            unsynced: Vec::new(),
            is_unreachable: false,
        }
    }

    fn stage(&mut self, location: &str, pieces: &[Bytes]) -> std::io::Result<()> {
        if !self.unfinished.contains_key(location) {
            let file = tempfile::Builder::new()
                .prefix("tideload-upload-")
                .tempfile_in(&self.scratch)?;
            self.unfinished
                .insert(location.to_owned(), file.into_temp_path());
        }
        let mut file = OpenOptions::new()
            .append(true)
            .open(&self.unfinished[location])?;
        for piece in pieces {
            file.write_all(piece)?;
        }
        Ok(())
    }

    fn has_room_for(&self, memory: u64) -> bool {
        let held: u64 = self.uploads.iter().map(|upload| upload.memory).sum();
        self.uploads.len() < MAX_UPLOADS && held + memory <= MAX_BYTES_IN_FLIGHT
    }

    fn complete(&mut self, location: &str) -> Result<()> {
        // The file may appear even if the reply is lost.
        self.unsynced.push(location.to_owned());
        let composed = self.composed.get_mut(location).expect("it was just listed");
        if let Err(error) = composed.complete(&self.unfinished[location]) {
            self.is_unreachable = error.kind == ErrorKind::Unavailable;
            return Err(error);
        }
        self.composed.remove(location);
        self.unfinished.remove(location);
        Ok(())
    }

    fn finish_oldest(&mut self) -> Result<()> {
        let Some(upload) = self.uploads.pop_front() else {
            return Ok(());
        };
        let outcome = block_on(upload.outcome);
        if let Err(error) = &outcome
            && error.kind == ErrorKind::Unavailable
        {
            self.is_unreachable = true;
        }
        outcome
    }
}

impl Output for RemoteOutput {
    fn append(&mut self, location: &str, pieces: Vec<Bytes>, is_last: bool) -> Result<()> {
        let bytes = pieces.iter().map(|piece| piece.len() as u64).sum();
        let is_last = is_last && !self.composed.contains_key(location);
        if !is_last || bytes > PART_BYTES || self.unfinished.contains_key(location) {
            self.stage(location, &pieces)
                .map_err(|error| write_error(&self.scratch, error))?;
        }
        if !is_last {
            return Ok(());
        }
        let content = match self.unfinished.remove(location) {
            Some(staged) => Content::OnDisk(staged),
            None => Content::InMemory(pieces),
        };
        let memory = match content {
            Content::OnDisk(_) => PART_BYTES,
            Content::InMemory(_) => bytes,
        };
        while !self.has_room_for(memory) {
            self.finish_oldest()?;
        }
        let path = self.remote.path(location)?;
        self.unsynced.push(location.to_owned());
        let outcome = start(upload(self.remote.clone(), path, content));
        self.uploads.push_back(Upload { outcome, memory });
        Ok(())
    }

    fn least_slot_bytes(&self) -> u64 {
        LEAST_PART_BYTES
    }

    fn reserve(&mut self, location: &str, length: u64) -> Result<Slot> {
        let composed = match self.composed.entry(location.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Composed::begin(&self.remote, location)?),
        };
        composed.reserve(self.unfinished.remove(location).as_deref(), length)
    }

    fn fill(&mut self, slot: Slot, pieces: Vec<Bytes>) -> Result<Receipt> {
        self.remote.fill(slot, pieces)
    }

    fn acknowledge(&mut self, receipt: Receipt) {
        if let Some(composed) = self.composed.get_mut(&receipt.location) {
            composed.acknowledge(receipt);
        }
    }

    fn sync(&mut self) -> Result<()> {
        failpoint("sync.before")?;
        let locations: Vec<String> = self.composed.keys().cloned().collect();
        for location in locations {
            self.complete(&location)?;
        }
        while !self.uploads.is_empty() {
            self.finish_oldest()?;
        }
        failpoint("sync.after")?;
        self.unsynced.clear();
        Ok(())
    }
}

impl Drop for RemoteOutput {
    fn drop(&mut self) {
        // An upload must land before it can be deleted.
        while !self.uploads.is_empty() && !self.is_unreachable {
            if let Err(error) = self.finish_oldest() {
                tracing::debug!("an upload that is no longer needed failed: {error}");
            }
        }
        for (location, composed) in self.composed.drain() {
            if !self.is_unreachable
                && let Err(error) = composed.abort()
            {
                self.is_unreachable = error.kind == ErrorKind::Unavailable;
                tracing::debug!("cannot abort the upload of {location}: {error}");
            }
        }
        if self.unsynced.is_empty() || self.is_unreachable {
            return;
        }
        if let Err(error) = self.remote.delete(&self.unsynced, "") {
            tracing::debug!("cannot delete the files that were not synced: {error}");
        }
    }
}

async fn upload(remote: Remote, path: object_store::path::Path, content: Content) -> Result<()> {
    let _connection = remote.client.connections.acquire().await;
    let attributes = origin_of(&path);
    let outcome = match content {
        Content::OnDisk(staged) => upload_file(&remote, &path, &staged, attributes).await,
        Content::InMemory(pieces) => {
            put(&remote, &path, PutPayload::from_iter(pieces), attributes).await
        }
    };
    outcome.map_err(|error| error.at(format_args!("writing {path}")))
}
