//! A remote file whose parts several workers send, in one multipart upload.
//!
//! The owner numbers the parts in the order of their bytes. Nothing can be read under the file's
//! name until the owner completes the upload.

use std::sync::Arc;

use bytes::Bytes;
use object_store::PutPayload;
use object_store::multipart::{MultipartStore, PartId};
use tideload_base::{Error, Receipt, Result, Slot};

use super::Remote;
use super::upload::{PART_BYTES, Parts};
use crate::runtime::wait;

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
}

impl Remote {
    fn parts(&self) -> Result<Arc<dyn MultipartStore>> {
        self.client.parts.clone().ok_or_else(|| {
            Error::statement(format_args!(
                "exchange = compose cannot write to {}: it takes one writer for each file",
                self.root
            ))
        })
    }

    /// Sends the part of a slot.
    pub(super) fn fill(&self, slot: Slot, pieces: Vec<Bytes>) -> Result<Receipt> {
        let remote = self.clone();
        let path = self.path(&slot.location)?;
        let payload = PutPayload::from_iter([slot.prefix].into_iter().chain(pieces));
        let sent = wait(async move {
            let _connection = remote.client.connections.acquire().await;
            let parts = remote.parts()?;
            let sent = parts
                .put_part(&path, &slot.upload, slot.part, payload)
                .await;
            sent.map_err(|error| remote.explain(error).at(format_args!("writing {path}")))
        })?;
        Ok(Receipt {
            location: slot.location,
            part: slot.part,
            tag: sent.content_id,
        })
    }
}

impl Composed {
    pub(super) fn begin(remote: &Remote, location: &str) -> Result<Self> {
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

    /// Sends all the owner's own bytes that wait in a local file. No part is smaller than S3 allows,
    /// unless the whole file is.
    fn send_own(&mut self, staged: &Parts) -> Result<()> {
        let mut left = staged.size;
        while left > 0 {
            let length = if left < 2 * PART_BYTES {
                left
            } else {
                PART_BYTES
            };
            let slot = self.next_slot(Bytes::new(), length);
            let receipt = self.remote.fill(slot, vec![staged.read(length)?.into()])?;
            self.acknowledge(receipt);
            left -= length;
        }
        Ok(())
    }

    /// Sets aside the next part, after the owner's bytes in `staged`.
    pub(super) fn reserve(
        &mut self,
        staged: Option<&std::path::Path>,
        length: u64,
    ) -> Result<Slot> {
        let mut prefix = Bytes::new();
        if let Some(staged) = staged {
            let staged = Parts::open(staged)?;
            if staged.size < LEAST_PART_BYTES {
                prefix = staged.read(staged.size)?.into();
            } else {
                self.send_own(&staged)?;
            }
        }
        Ok(self.next_slot(prefix, length))
    }

    pub(super) fn acknowledge(&mut self, receipt: Receipt) {
        self.tags[receipt.part] = Some(receipt.tag);
    }

    /// Sends the owner's last bytes, which end with the footer, and makes the file appear.
    pub(super) fn complete(&mut self, staged: &std::path::Path) -> Result<()> {
        let location = self.location.clone();
        self.send_own(&Parts::open(staged)?)?;
        let mut parts = Vec::new();
        for tag in &self.tags {
            let Some(content_id) = tag.clone() else {
                return Err(Error::internal(format_args!(
                    "a worker has not sent its part of {location}"
                )));
            };
            parts.push(PartId { content_id });
        }
        let remote = self.remote.clone();
        let path = remote.path(&location)?;
        let upload = self.upload.clone();
        wait(async move {
            let completed = remote
                .parts()?
                .complete_multipart(&path, &upload, parts)
                .await;
            completed.map_err(|error| remote.explain(error).at(format_args!("writing {path}")))
        })?;
        Ok(())
    }

    /// Has the store drop the parts.
    pub(super) fn abort(self) -> Result<()> {
        let path = self.remote.path(&self.location)?;
        wait(async move {
            let aborted = self
                .remote
                .parts()?
                .abort_multipart(&path, &self.upload)
                .await;
            aborted.map_err(|error| self.remote.explain(error))
        })
    }
}
