//! Uploads files. One that arrives in several pieces waits on the local disk until it is whole: S3 takes no part
//! under 5 MiB, and holding that much for each of thousands of partitions would break any memory budget.

use std::collections::{HashMap, VecDeque};
use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures::executor::block_on;
use futures::future::RemoteHandle;
use object_store::{Attributes, MultipartUpload, PutPayload};
use tempfile::TempPath;
use tideload_base::{Error, ErrorKind, Output, Result, failpoint};

use super::local::write_error;
use super::remote::Remote;
use super::remote_move::origin_of;
use super::{Store, start};

const PART_BYTES: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;
const PARTS_IN_FLIGHT: usize = 3;
const MAX_UPLOADS: usize = 16;
const MAX_BYTES_IN_FLIGHT: u64 = 32 << 20;

pub(super) struct RemoteOutput {
    remote: Remote,
    scratch: PathBuf,
    unfinished: HashMap<String, TempPath>,
    /// Each with the memory that it holds.
    uploads: VecDeque<(RemoteHandle<Result<()>>, u64)>,
    unsynced: Vec<String>,
    is_unreachable: bool,
}

impl RemoteOutput {
    pub(super) fn new(remote: Remote, scratch: &Path) -> Self {
        let (unfinished, uploads, unsynced) = Default::default();
        Self {
            remote,
            scratch: scratch.to_owned(),
            unfinished,
            uploads,
            unsynced,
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
        pieces.iter().try_for_each(|piece| file.write_all(piece))
    }

    fn finish_oldest(&mut self) -> Result<()> {
        let outcome = self
            .uploads
            .pop_front()
            .map_or(Ok(()), |(upload, _)| block_on(upload));
        outcome.inspect_err(|error| self.is_unreachable |= error.kind == ErrorKind::Unavailable)
    }
}

impl Output for RemoteOutput {
    fn append(&mut self, location: &str, pieces: Vec<Bytes>, is_last: bool) -> Result<()> {
        let bytes = pieces.iter().map(|piece| piece.len() as u64).sum();
        if !is_last || bytes > PART_BYTES || self.unfinished.contains_key(location) {
            self.stage(location, &pieces)
                .map_err(|error| write_error(&self.scratch, error))?;
        }
        if !is_last {
            return Ok(());
        }
        let staged = self.unfinished.remove(location);
        let memory = if staged.is_some() { PART_BYTES } else { bytes };
        while self.uploads.len() >= MAX_UPLOADS
            || self.uploads.iter().map(|(_, memory)| memory).sum::<u64>() + memory
                > MAX_BYTES_IN_FLIGHT
        {
            self.finish_oldest()?;
        }
        let (remote, path) = (self.remote.clone(), self.remote.path(location)?);
        self.unsynced.push(location.to_owned());
        let upload = start(async move {
            let _connection = remote.client.connections.acquire().await;
            let outcome = match staged {
                Some(staged) => upload_file(&remote, &path, &staged, origin_of(&path)).await,
                None => {
                    put(
                        &remote,
                        &path,
                        PutPayload::from_iter(pieces),
                        origin_of(&path),
                    )
                    .await
                }
            };
            outcome.map_err(|error| error.at(format_args!("writing {path}")))
        });
        self.uploads.push_back((upload, memory));
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        failpoint("sync.before")?;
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
            _ = self.finish_oldest();
        }
        if !self.unsynced.is_empty() && !self.is_unreachable {
            _ = self.remote.delete(&self.unsynced, "");
        }
    }
}

async fn put(
    remote: &Remote,
    path: &object_store::path::Path,
    payload: PutPayload,
    attributes: Attributes,
) -> Result<()> {
    remote
        .client
        .store
        .put_opts(path, payload, attributes.into())
        .await
        .map(drop)
        .map_err(|error| remote.explain(error))
}

pub(super) async fn upload_file(
    remote: &Remote,
    path: &object_store::path::Path,
    staged: &Path,
    attributes: Attributes,
) -> Result<()> {
    let unreadable = |error| {
        Error::new(
            ErrorKind::Storage,
            format_args!("{}: {error}", staged.display()),
        )
    };
    let file = File::open(staged).map_err(unreadable)?;
    let size = file.metadata().map_err(unreadable)?.len();
    let part_bytes = PART_BYTES.max(size.div_ceil(MAX_PARTS));
    let next_part = || {
        let mut part = Vec::with_capacity(part_bytes.min(size) as usize);
        (&file)
            .take(part_bytes)
            .read_to_end(&mut part)
            .map(|_| PutPayload::from(part))
            .map_err(unreadable)
    };
    if size <= part_bytes {
        return put(remote, path, next_part()?, attributes).await;
    }
    let explain = |error| remote.explain(error);
    let mut upload = remote
        .client
        .store
        .put_multipart_opts(path, attributes.into())
        .await
        .map_err(explain)?;
    let send = async |upload: &mut Box<dyn MultipartUpload>| {
        let mut parts = futures::stream::FuturesUnordered::new();
        for left in (0..size.div_ceil(part_bytes)).rev() {
            parts.push(upload.put_part(next_part()?));
            while parts.len() >= if left == 0 { 1 } else { PARTS_IN_FLIGHT } {
                futures::StreamExt::next(&mut parts)
                    .await
                    .transpose()
                    .map_err(explain)?;
            }
        }
        upload.complete().await.map(drop).map_err(explain)
    };
    let outcome = send(&mut upload).await;
    if outcome.is_err() {
        _ = upload.abort().await;
    }
    outcome
}
