//! The store for everything that is reached through the object_store crate, such as S3 and HDFS.

mod composed;
mod errors;
mod file;
mod output;
mod rename;
mod staging;
mod streamed;
mod upload;
mod walk;

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use futures::{StreamExt, stream};
use object_store::aws::AmazonS3;
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tideload_base::paths::Pattern;
use tideload_base::{Error, FileVersion, Output, Properties, Result, SourceFile};
use tokio::sync::Semaphore;

use self::file::RemoteFile;
use self::output::RemoteOutput;
use self::walk::Walk;
use crate::options::secrets_in;
use crate::runtime::wait;
use crate::s3::{Transport, most_connections};
use crate::store::{FileStream, Move, Store};

/// How many directories are listed, or files moved, at a time.
const REQUESTS_IN_FLIGHT: usize = 16;

/// How a store moves a file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Moving {
    /// The store renames a file in one step.
    ByRename,
    /// The file is copied, and the original is then deleted.
    ByCopy,
}

/// An object store, with what we must know to use it.
pub(crate) struct Client {
    store: Arc<dyn ObjectStore>,
    /// The same store, if it lets several processes send the parts of one file.
    parts: Option<Arc<dyn MultipartStore>>,
    /// The same store, if it can list the names that start with a text.
    pages: Option<Arc<dyn PaginatedListStore>>,
    /// The way to the store, if it is a bucket.
    transport: Option<Transport>,
    moving: Moving,
    /// The attribute of this name holds the name under which a file was uploaded.
    origin_attribute: &'static str,
    /// These texts are hidden in messages, because servers echo keys in their errors.
    secrets: Vec<String>,
    /// The keys run out at this time, if they tell it.
    expiry: Option<SystemTime>,
    /// Each transfer in flight holds one permit.
    connections: Semaphore,
}

impl Client {
    /// Wraps an object store, and allows it `connections` transfers at a time.
    pub(crate) fn new(
        store: Arc<dyn ObjectStore>,
        moving: Moving,
        secrets: Vec<String>,
        connections: u16,
    ) -> Self {
        Self {
            store,
            parts: None,
            pages: None,
            transport: None,
            moving,
            origin_attribute: "tideload-origin",
            secrets,
            expiry: None,
            connections: Semaphore::new(connections.max(1).into()),
        }
    }

    /// Wraps a store that lists names by their start, moves by copying, and takes one writer for each file.
    pub(crate) fn of_blobs<S: ObjectStore + PaginatedListStore>(
        store: S,
        properties: &Properties,
    ) -> Result<Self> {
        if properties.0.keys().any(|key| key.starts_with("s3.sse.")) {
            return Err(Error::statement(
                "s3.sse.type and s3.sse.key are only for S3, and would not encrypt these files",
            ));
        }
        let connections = most_connections(&mut properties.clone())?;
        let store = Arc::new(store);
        Ok(Self {
            pages: Some(store.clone()),
            // Azure takes no hyphen in the name.
            origin_attribute: "tideload_origin",
            ..Self::new(store, Moving::ByCopy, secrets_in(properties), connections)
        })
    }

    /// Says when the keys run out, so that a denial after that time is put down to it.
    pub(crate) fn expiring_at(mut self, expiry: Option<SystemTime>) -> Self {
        self.expiry = expiry;
        self
    }

    /// Adds what only a bucket can do.
    pub(crate) fn of_bucket(mut self, bucket: Arc<AmazonS3>, transport: Transport) -> Self {
        self.parts = Some(bucket.clone());
        self.pages = Some(bucket);
        self.transport = Some(transport);
        self
    }
}

/// One bucket or cluster. Its clones share a client.
#[derive(Clone)]
pub(crate) struct Remote {
    root: Arc<str>,
    client: Arc<Client>,
}

/// Returns the version of an object: its entity tag, or else the time of its last change.
fn version_of(meta: &ObjectMeta) -> String {
    match &meta.e_tag {
        // A listing and a GET may quote the same tag differently.
        Some(tag) => tag.replace('"', ""),
        None => meta.last_modified.timestamp().to_string(),
    }
}

/// Returns what follows `scheme://authority/` in a location.
fn path_below_root(location: &str) -> Option<&str> {
    let (_scheme, rest) = location.split_once("://")?;
    let (_authority, path) = rest.split_once('/')?;
    Some(path)
}

impl Remote {
    /// Serves the locations below `root`, such as `s3://bucket`, through `client`.
    pub(crate) fn new(root: String, client: Client) -> Self {
        Self {
            root: root.into(),
            client: Arc::new(client),
        }
    }

    fn path(&self, location: &str) -> Result<Path> {
        let path = path_below_root(location).unwrap_or_default();
        Path::parse(path).map_err(|error| {
            Error::statement(format_args!("{location} is not a valid path: {error}"))
        })
    }

    fn explain(&self, error: object_store::Error) -> Error {
        errors::explain(&error, &self.root, &self.client)
    }

    fn file_version(&self, meta: &ObjectMeta) -> FileVersion {
        FileVersion {
            location: format!("{}/{}", self.root, meta.location),
            size: meta.size,
            version: version_of(meta),
        }
    }

    async fn read_whole(self, path: Path) -> Result<Bytes> {
        let explain = |error| self.explain(error);
        let reply = self.client.store.get(&path).await.map_err(explain)?;
        reply.bytes().await.map_err(explain)
    }

    /// Returns the moves whose target's name was taken.
    async fn move_files(self, moves: Vec<Move>) -> Result<Vec<Move>> {
        let mut attempts = stream::iter(moves)
            .map(|step| self.move_or_return(step))
            .buffer_unordered(REQUESTS_IN_FLIGHT);
        let mut blocked = Vec::new();
        while let Some(outcome) = attempts.next().await {
            if let Some(step) = outcome? {
                blocked.push(step);
            }
        }
        Ok(blocked)
    }

    /// Makes a move, or gives it back if its target's name is taken.
    async fn move_or_return(&self, step: Move) -> Result<Option<Move>> {
        let is_moved = self.move_file(&step).await?;
        if is_moved { Ok(None) } else { Ok(Some(step)) }
    }

    async fn delete_files(self, paths: Vec<Path>) -> Result<()> {
        let all = stream::iter(paths.clone()).map(Ok).boxed();
        let mut outcomes = self.client.store.delete_stream(all);
        while let Some(outcome) = outcomes.next().await {
            match (outcome, &self.client.transport) {
                (Ok(_) | Err(object_store::Error::NotFound { .. }), _) => {}
                (Err(error), Some(transport)) if errors::is_unknown_request(&error) => {
                    return self.delete_each(transport, paths).await;
                }
                (Err(error), _) => return Err(self.explain(error)),
            }
        }
        Ok(())
    }

    /// Some stores that speak S3 have no request that deletes many files.
    async fn delete_each(&self, transport: &Transport, paths: Vec<Path>) -> Result<()> {
        let mut outcomes = stream::iter(paths)
            .map(|path| async move { transport.delete(&path).await })
            .buffer_unordered(REQUESTS_IN_FLIGHT);
        while let Some(outcome) = outcomes.next().await {
            outcome.map_err(|error| self.explain(error))?;
        }
        Ok(())
    }
}

impl Store for Remote {
    fn list(&self, pattern: &Pattern) -> Result<Vec<FileVersion>> {
        Walk::new(self.clone(), pattern).collect()
    }

    fn walk(&self, pattern: Pattern) -> FileStream {
        Box::new(Walk::new(self.clone(), pattern))
    }

    fn open(&self, file: &FileVersion, ahead: Range<u64>) -> Result<Arc<dyn SourceFile>> {
        Ok(Arc::new(RemoteFile::open(self.clone(), file, ahead)?))
    }

    fn read(&self, location: &str) -> Result<Bytes> {
        let path = self.path(location)?;
        wait(self.clone().read_whole(path)).map_err(|error| error.at(location))
    }

    fn output(&self, scratch: &std::path::Path) -> Box<dyn Output> {
        Box::new(RemoteOutput::new(self.clone(), scratch))
    }

    fn rename(&self, moves: &[Move]) -> Result<Vec<Move>> {
        wait(self.clone().move_files(moves.to_vec()))
    }

    fn delete(&self, locations: &[String], _root: &str) -> Result<()> {
        let mut paths = Vec::with_capacity(locations.len());
        for location in locations {
            paths.push(self.path(location)?);
        }
        wait(self.clone().delete_files(paths))
    }

    fn abort_uploads(&self, is_abandoned: &dyn Fn(&str) -> bool) -> Result<()> {
        let (Some(transport), Some(parts)) = (self.client.transport.clone(), &self.client.parts)
        else {
            return Ok(());
        };
        let listed = wait(async move { Ok(transport.unfinished_uploads().await) })?;
        for upload in listed.map_err(|error| self.explain(error))? {
            let location = format!("{}/{}", self.root, upload.key);
            if !is_abandoned(&location) {
                continue;
            }
            let path = self.path(&location)?;
            let parts = parts.clone();
            let aborted =
                wait(async move { Ok(parts.abort_multipart(&path, &upload.upload_id).await) })?;
            aborted.map_err(|error| self.explain(error))?;
        }
        Ok(())
    }
}
