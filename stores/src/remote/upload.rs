//! Sends one whole file to a remote store, in parts if it is large.

use std::fs::File;
use std::io::{self, Read};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use object_store::path::Path;
use object_store::{Attribute, Attributes, MultipartUpload, PutPayload};
use tideload_base::{Error, ErrorKind, Result};

use super::Remote;

/// The size of a part, unless the file would then have too many.
pub(super) const PART_BYTES: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;
pub(super) const PARTS_IN_FLIGHT: usize = 3;

impl Remote {
    /// Returns the attribute that holds the name under which a file was uploaded.
    pub(super) fn origin_key(&self) -> Attribute {
        Attribute::Metadata(self.client.origin_attribute.into())
    }

    /// Returns the attributes of a file that is uploaded to this path.
    pub(super) fn origin_of(&self, path: &Path) -> Attributes {
        let name = path.filename().unwrap_or_default().to_owned();
        Attributes::from_iter([(self.origin_key(), name)])
    }
}

/// Uploads a file from memory, in one request.
pub(super) async fn put(
    remote: &Remote,
    path: &Path,
    payload: PutPayload,
    attributes: Attributes,
) -> Result<()> {
    let store = &remote.client.store;
    store
        .put_opts(path, payload, attributes.into())
        .await
        .map_err(|error| remote.explain(error))?;
    Ok(())
}

/// Uploads the local file `staged`.
pub(super) async fn upload_file(
    remote: &Remote,
    path: &Path,
    staged: &std::path::Path,
    attributes: Attributes,
) -> Result<()> {
    let parts = Parts::open(staged)?;
    if parts.count() <= 1 {
        return put(remote, path, parts.read_next()?, attributes).await;
    }
    let store = &remote.client.store;
    let mut upload = store
        .put_multipart_opts(path, attributes.into())
        .await
        .map_err(|error| remote.explain(error))?;
    let outcome = send_parts(remote, &parts, upload.as_mut()).await;
    if outcome.is_err()
        && let Err(error) = upload.abort().await
    {
        let error = remote.explain(error);
        tracing::debug!("cannot abort the upload of {path}: {error}");
    }
    outcome
}

async fn send_parts(
    remote: &Remote,
    parts: &Parts<'_>,
    upload: &mut dyn MultipartUpload,
) -> Result<()> {
    let explain = |error| remote.explain(error);
    let mut in_flight = FuturesUnordered::new();
    for _ in 0..parts.count() {
        in_flight.push(upload.put_part(parts.read_next()?));
        if in_flight.len() >= PARTS_IN_FLIGHT
            && let Some(outcome) = in_flight.next().await
        {
            outcome.map_err(explain)?;
        }
    }
    while let Some(outcome) = in_flight.next().await {
        outcome.map_err(explain)?;
    }
    upload.complete().await.map_err(explain)?;
    Ok(())
}

/// A local file that is read one part at a time.
struct Parts<'a> {
    path: &'a std::path::Path,
    file: File,
    size: u64,
    part_bytes: u64,
}

impl<'a> Parts<'a> {
    fn open(path: &'a std::path::Path) -> Result<Self> {
        let file = File::open(path).map_err(|error| unreadable(path, error))?;
        let metadata = file.metadata().map_err(|error| unreadable(path, error))?;
        let size = metadata.len();
        Ok(Self {
            path,
            file,
            size,
            part_bytes: PART_BYTES.max(size.div_ceil(MAX_PARTS)),
        })
    }

    fn count(&self) -> u64 {
        self.size.div_ceil(self.part_bytes)
    }

    /// Reads the next part, or as much as is left.
    fn read_next(&self) -> Result<PutPayload> {
        let length = self.part_bytes;
        let mut part = Vec::with_capacity(length.min(self.size) as usize);
        (&self.file)
            .take(length)
            .read_to_end(&mut part)
            .map_err(|error| unreadable(self.path, error))?;
        Ok(part.into())
    }
}

pub(super) fn unreadable(path: &std::path::Path, error: io::Error) -> Error {
    Error::new(
        ErrorKind::Storage,
        format_args!("{}: {error}", path.display()),
    )
}
