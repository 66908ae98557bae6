//! Writes new files to a remote store, several at a time.
//!
//! A large file is sent part by part as it grows. A small one is sent whole when it ends.

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures::executor::block_on;
use futures::future::RemoteHandle;
use object_store::PutPayload;
use tideload_base::{ErrorKind, Output, Receipt, Result, Slot, failpoint};

use super::Remote;
use super::composed::{Composed, LEAST_PART_BYTES};
use super::staging::{PartMemory, Staged, Staging};
use super::streamed::Streamed;
use super::upload::{PART_BYTES, put};
use crate::errors::write_error;
use crate::runtime::{start, wait};
use crate::store::Store;

const MAX_UPLOADS: usize = 16;
const MAX_BYTES_IN_FLIGHT: u64 = 32 << 20;
/// A stream to HDFS holds a connection until its file ends. Further files wait on the local disk.
const MAX_STREAMS: usize = 16;

/// An upload that needs nothing more from the writer.
struct Upload {
    outcome: RemoteHandle<Result<()>>,
    /// The bytes of memory that the upload holds.
    memory: u64,
}

/// A file whose upload is not yet left to itself.
#[derive(Default)]
struct OpenFile {
    staging: Staging,
    parts: Option<InParts>,
    /// Such a file is completed at the sync, when the other workers have sent their parts.
    has_slots: bool,
}

enum InParts {
    Streamed(Streamed),
    Composed(Composed),
}

impl InParts {
    fn send(&mut self, part: Staged) -> Result<()> {
        match self {
            Self::Streamed(streamed) => streamed.send(part),
            Self::Composed(composed) => composed.send(part)?,
        }
        Ok(())
    }

    fn complete(self) -> RemoteHandle<Result<()>> {
        match self {
            Self::Streamed(streamed) => streamed.complete(),
            Self::Composed(composed) => start(composed.complete()),
        }
    }

    fn abort(self) -> Result<()> {
        match self {
            Self::Streamed(streamed) => block_on(streamed.abort()),
            Self::Composed(composed) => wait(composed.abort()),
        }
    }
}

/// A writer of remote files. Dropping it deletes those that were not synced.
pub(super) struct RemoteOutput {
    remote: Remote,
    scratch: PathBuf,
    allows_slots: bool,
    /// By location.
    open: HashMap<String, OpenFile>,
    /// How many of the open files are streamed.
    streams: usize,
    part_memory: PartMemory,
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
            allows_slots: false,
            open: HashMap::new(),
            streams: 0,
            part_memory: PartMemory::default(),
            uploads: VecDeque::new(),
            unsynced: Vec::new(),
            is_unreachable: false,
        }
    }

    /// Passes on an outcome, and notes whether it shows that the store is out of reach.
    fn watch<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if let Err(error) = &outcome {
            self.is_unreachable |= error.kind == ErrorKind::Unavailable;
        }
        outcome
    }

    /// Sends the parts of a file that are full. `must_begin` has its upload begin in any case.
    fn send_full_parts(&mut self, location: &str, must_begin: bool) -> Result<()> {
        let file = self.open.entry(location.to_owned()).or_default();
        let has_part = !file.staging.full_parts.is_empty();
        if file.parts.is_none() && (must_begin || has_part) {
            if self.allows_slots {
                let composed = Composed::begin(&self.remote, location, &self.part_memory)?;
                file.parts = Some(InParts::Composed(composed));
            } else if must_begin || self.streams < MAX_STREAMS {
                let streamed = Streamed::begin(&self.remote, location, &self.part_memory)?;
                file.parts = Some(InParts::Streamed(streamed));
                self.streams += 1;
            }
        }
        while let Some(parts) = &mut file.parts
            && let Some(part) = file.staging.full_parts.pop_front()
        {
            parts.send(part)?;
        }
        let has_failed =
            |parts: &mut InParts| matches!(parts, InParts::Streamed(own) if own.has_failed());
        match file.parts.take_if(has_failed) {
            Some(failed) => failed.abort(),
            None => Ok(()),
        }
    }

    /// Sends the rest of a file that has all its bytes.
    fn close(&mut self, location: &str) -> Result<()> {
        let has_part = !self.open[location].staging.full_parts.is_empty();
        self.send_full_parts(location, has_part)?;
        self.make_room(0)?;
        let file = self.open.get_mut(location).expect("it is open");
        let rest = file.staging.rest.take();
        let Some(parts) = &mut file.parts else {
            self.open.remove(location);
            let memory = rest.as_ref().map_or(0, |rest| rest.length);
            return self.put_whole(location, memory, || {
                rest.map(Staged::read).into_iter().collect()
            });
        };
        if let Some(rest) = rest {
            parts.send(rest)?;
        }
        if let Some(parts) = self.open.remove(location).and_then(|file| file.parts) {
            self.streams -= usize::from(matches!(parts, InParts::Streamed(_)));
            self.follow(location, parts.complete(), 0);
        }
        Ok(())
    }

    /// Sends a file in one request. `pieces` is called once there is memory for them.
    fn put_whole(
        &mut self,
        location: &str,
        memory: u64,
        pieces: impl FnOnce() -> Result<Vec<Bytes>>,
    ) -> Result<()> {
        self.make_room(memory)?;
        let remote = self.remote.clone();
        let path = remote.path(location)?;
        let payload = PutPayload::from_iter(pieces()?);
        let outcome = start(async move {
            let _connection = remote.client.connections.acquire().await;
            let outcome = put(&remote, &path, payload, remote.origin_of(&path)).await;
            outcome.map_err(|error| error.at(format_args!("writing {path}")))
        });
        self.follow(location, outcome, memory);
        Ok(())
    }

    fn follow(&mut self, location: &str, outcome: RemoteHandle<Result<()>>, memory: u64) {
        // The file may appear even if the reply is lost.
        self.unsynced.push(location.to_owned());
        self.uploads.push_back(Upload { outcome, memory });
    }

    /// Waits until one more upload, which holds so much memory, may start.
    fn make_room(&mut self, memory: u64) -> Result<()> {
        loop {
            let held: u64 = self.uploads.iter().map(|upload| upload.memory).sum();
            if self.uploads.len() < MAX_UPLOADS && held + memory <= MAX_BYTES_IN_FLIGHT {
                return Ok(());
            }
            self.finish_oldest()?;
        }
    }

    fn finish_oldest(&mut self) -> Result<()> {
        match self.uploads.pop_front() {
            Some(upload) => self.watch(block_on(upload.outcome)),
            None => Ok(()),
        }
    }
}

impl Output for RemoteOutput {
    fn append(&mut self, location: &str, pieces: Vec<Bytes>, is_last: bool) -> Result<()> {
        let bytes = pieces.iter().map(|piece| piece.len() as u64).sum();
        if is_last && bytes <= PART_BYTES && !self.open.contains_key(location) {
            return self.put_whole(location, bytes, || Ok(pieces));
        }
        let file = self.open.entry(location.to_owned()).or_default();
        let staged = file.staging.add(pieces, &self.scratch);
        staged.map_err(|error| write_error(&self.scratch, error))?;
        let outcome = if is_last && !file.has_slots {
            self.close(location)
        } else {
            self.send_full_parts(location, false)
        };
        self.watch(outcome)
    }

    fn allow_slots(&mut self) {
        self.allows_slots = self.remote.client.parts.is_some();
    }

    fn least_slot_bytes(&self) -> u64 {
        LEAST_PART_BYTES
    }

    fn reserve(&mut self, location: &str, length: u64) -> Result<Slot> {
        self.send_full_parts(location, self.allows_slots)?;
        let file = self.open.get_mut(location).expect("it is open");
        let Some(InParts::Composed(composed)) = &mut file.parts else {
            return Err(self.remote.takes_one_writer());
        };
        file.has_slots = true;
        composed.reserve(file.staging.rest.take(), length)
    }

    fn fill(&mut self, slot: Slot, pieces: Vec<Bytes>) -> Result<Receipt> {
        wait(self.remote.clone().fill(slot, pieces))
    }

    fn acknowledge(&mut self, receipt: Receipt) {
        if let Some(file) = self.open.get_mut(&receipt.location)
            && let Some(InParts::Composed(composed)) = &mut file.parts
        {
            composed.acknowledge(receipt);
        }
    }

    fn sync(&mut self) -> Result<()> {
        failpoint("sync.before")?;
        let locations: Vec<String> = self.open.keys().cloned().collect();
        for location in locations {
            let outcome = self.close(&location);
            self.watch(outcome)?;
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
        for (location, file) in std::mem::take(&mut self.open) {
            if !self.is_unreachable
                && let Some(parts) = file.parts
                && let Err(error) = self.watch(parts.abort())
            {
                tracing::debug!("the upload of {location} has ended: {error}");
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
