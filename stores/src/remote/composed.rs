//! A remote file whose parts several workers may send, in one multipart upload.
//!
//! The owner numbers the parts in the order of their bytes. Nothing can be read under the file's
//! name until the owner completes the upload.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use futures::executor::block_on;
use futures::future::RemoteHandle;
use object_store::PutPayload;
use object_store::multipart::{MultipartStore, PartId};
use tideload_base::{Error, ErrorKind, Receipt, Result, Slot};

use super::Remote;
use super::staging::{PartMemory, Staged};
use super::upload::PARTS_IN_FLIGHT;
use crate::runtime::{start, wait};

/// S3 takes no smaller part, unless it is the last.
pub(super) const LEAST_PART_BYTES: u64 = 5 << 20;

/// The owner's record of an upload.
pub(super) struct Composed {
    remote: Remote,
    location: String,
    upload: String,
    /// The store's name for each part, once it has been sent.
    tags: Vec<Option<String>>,
    /// The bytes of all those parts.
    length: u64,
    /// The owner's parts that are on their way, oldest first.
    in_flight: VecDeque<RemoteHandle<Result<Receipt>>>,
    memory: PartMemory,
}

impl Remote {
    fn parts(&self) -> Result<Arc<dyn MultipartStore>> {
        self.client
            .parts
            .clone()
            .ok_or_else(|| self.takes_one_writer())
    }

    pub(super) fn takes_one_writer(&self) -> Error {
        Error::statement(format_args!(
            "exchange = compose cannot write to {}: it takes one writer for each file",
            self.root
        ))
    }

    /// Sends the part of a slot.
    pub(super) async fn fill(self, slot: Slot, pieces: Vec<Bytes>) -> Result<Receipt> {
        let path = self.path(&slot.location)?;
        let payload = PutPayload::from_iter([slot.prefix].into_iter().chain(pieces));
        let _connection = self.client.connections.acquire().await;
        let sent = self
            .parts()?
            .put_part(&path, &slot.upload, slot.part, payload)
            .await;
        let sent = sent.map_err(|error| self.explain(error).at(format_args!("writing {path}")))?;
        Ok(Receipt {
            location: slot.location,
            part: slot.part,
            tag: sent.content_id,
        })
    }
}

impl Composed {
    pub(super) fn begin(remote: &Remote, location: &str, memory: &PartMemory) -> Result<Self> {
        let path = remote.path(location)?;
        let own = remote.clone();
        let upload = wait(async move {
            let begun = own.parts()?.create_multipart(&path).await;
            begun.map_err(|error| own.explain(error).at(format_args!("writing {path}")))
        })?;
        Ok(Self {
            remote: remote.clone(),
            location: location.to_owned(),
            upload,
            tags: Vec::new(),
            length: 0,
            in_flight: VecDeque::new(),
            memory: memory.clone(),
        })
    }

    fn next_slot(&mut self, prefix: Bytes, length: u64) -> Slot {
        let offset = self.length + prefix.len() as u64;
        self.length = offset + length;
        self.tags.push(None);
        Slot {
            location: self.location.clone(),
            offset,
            end: self.length,
            upload: self.upload.clone(),
            part: self.tags.len() - 1,
            prefix,
        }
    }

    /// Starts to send the owner's next bytes. Only the last may be fewer than S3 allows.
    pub(super) fn send(&mut self, staged: Staged) -> Result<()> {
        if self.in_flight.len() == PARTS_IN_FLIGHT
            && let Some(oldest) = self.in_flight.pop_front()
        {
            self.acknowledge(block_on(oldest)?);
        }
        let slot = self.next_slot(Bytes::new(), staged.length);
        let remote = self.remote.clone();
        let memory = self.memory.clone();
        self.in_flight.push_back(start(async move {
            let _room = memory.reserve().await;
            remote.fill(slot, vec![staged.read()?]).await
        }));
        Ok(())
    }

    /// Sets aside the next part, after the owner's bytes in `staged`.
    pub(super) fn reserve(&mut self, staged: Option<Staged>, length: u64) -> Result<Slot> {
        let mut prefix = Bytes::new();
        match staged {
            Some(staged) if staged.length < LEAST_PART_BYTES => prefix = staged.read()?,
            Some(staged) => self.send(staged)?,
            None => {}
        }
        Ok(self.next_slot(prefix, length))
    }

    pub(super) fn acknowledge(&mut self, receipt: Receipt) {
        self.tags[receipt.part] = Some(receipt.tag);
    }

    /// Makes the file appear, once the owner's parts have been sent. If that fails for any reason but
    /// the store's absence, the store drops the parts.
    pub(super) async fn complete(mut self) -> Result<()> {
        let outcome = self.join_parts().await;
        if let Err(error) = &outcome
            && error.kind != ErrorKind::Unavailable
            && let Err(error) = self.abort().await
        {
            tracing::debug!("cannot abort an upload: {error}");
        }
        outcome
    }

    async fn join_parts(&mut self) -> Result<()> {
        while let Some(sending) = self.in_flight.pop_front() {
            let receipt = sending.await?;
            self.acknowledge(receipt);
        }
        let location = &self.location;
        let mut parts = Vec::new();
        for tag in &self.tags {
            let Some(content_id) = tag.clone() else {
                return Err(Error::internal(format_args!(
                    "a worker has not sent its part of {location}"
                )));
            };
            parts.push(PartId { content_id });
        }
        let remote = &self.remote;
        let path = remote.path(location)?;
        let completed = remote
            .parts()?
            .complete_multipart(&path, &self.upload, parts)
            .await;
        completed.map_err(|error| remote.explain(error).at(format_args!("writing {path}")))?;
        Ok(())
    }

    /// Has the store drop the parts.
    pub(super) async fn abort(mut self) -> Result<()> {
        // A part that lands after the abort would be kept.
        for sending in std::mem::take(&mut self.in_flight) {
            if let Err(error) = sending.await {
                tracing::debug!("a part that is no longer needed failed: {error}");
            }
        }
        let remote = &self.remote;
        let path = remote.path(&self.location)?;
        let aborted = remote.parts()?.abort_multipart(&path, &self.upload).await;
        aborted.map_err(|error| remote.explain(error))
    }
}
