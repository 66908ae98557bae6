//! A store that is reached through object_store: listing, deleting, and the meaning of its errors.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tideload_base::paths::Pattern;
use tideload_base::{Error, ErrorKind, FileVersion, Output, Result, SourceFile};
use tokio::sync::Semaphore;

use super::remote_file::RemoteFile;
use super::remote_output::RemoteOutput;
use super::{Move, Store, wait};

/// How a store moves a file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Moving {
    ByRename,
    ByCopy,
}

pub(super) struct Client {
    pub store: Arc<dyn ObjectStore>,
    pub moving: Moving,
    /// Servers echo keys in their errors.
    secrets: Vec<String>,
    /// Limits the transfers in flight.
    pub connections: Semaphore,
}

impl Client {
    pub(super) fn new(
        store: Arc<dyn ObjectStore>,
        moving: Moving,
        secrets: Vec<String>,
        connections: u16,
    ) -> Self {
        Self {
            store,
            moving,
            secrets,
            connections: Semaphore::new(connections.max(1).into()),
        }
    }
}

#[derive(Clone)]
pub(super) struct Remote {
    root: Arc<str>,
    pub client: Arc<Client>,
}

pub(super) fn version_of(meta: &ObjectMeta) -> String {
    // A listing and a GET may quote the same tag differently.
    meta.e_tag.as_deref().map_or_else(
        || meta.last_modified.timestamp().to_string(),
        |tag| tag.replace('"', ""),
    )
}

impl Remote {
    pub(super) fn new(root: String, client: Client) -> Self {
        Self {
            root: root.into(),
            client: Arc::new(client),
        }
    }

    pub(super) fn path(&self, location: &str) -> Result<Path> {
        let path = location
            .split_once("://")
            .and_then(|(_, rest)| rest.split_once('/'))
            .map_or("", |(_, path)| path);
        Path::parse(path).map_err(|error| {
            Error::statement(format_args!("{location} is not a valid path: {error}"))
        })
    }

    pub(super) fn explain(&self, error: object_store::Error) -> Error {
        use object_store::Error::*;
        let mut text = error.to_string();
        let mut cause: &dyn std::error::Error = &error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        if !text.contains(&cause.to_string()) {
            text += &format!(": {cause}");
        }
        let text = self
            .client
            .secrets
            .iter()
            .fold(text, |text, secret| text.replace(secret, "***"));
        // S3 sends a page of XML, and HDFS a Java stack.
        let element = |name| text.split_once(&format!("<{name}>"))?.1.split('<').next();
        let detail = match element("Code").zip(element("Message")) {
            Some((code, message)) => format!("{code}: {message}"),
            None => text
                .split("\\n")
                .next()
                .unwrap_or_default()
                .lines()
                .next()
                .unwrap_or_default()
                .to_owned(),
        };
        let refusals = [
            "status code: 400",
            "status code: 404",
            "status code: 301",
            "redirect",
            "NotDirectory",
        ];
        let is_denied = matches!(error, PermissionDenied { .. } | Unauthenticated { .. })
            || ["status code: 403", "AccessControlException"]
                .iter()
                .any(|sign| text.contains(sign));
        let root = &self.root;
        let (kind, what) = match error {
            _ if is_denied => (
                ErrorKind::Storage,
                "denied access. Check the keys or the user",
            ),
            NotFound { .. } => (ErrorKind::Storage, "has no such bucket or file"),
            Generic { .. } if !refusals.iter().any(|sign| text.contains(sign)) => {
                (ErrorKind::Unavailable, "cannot be reached, or failed")
            }
            _ => (ErrorKind::Storage, "refused the request"),
        };
        Error::new(kind, format_args!("{root} {what} ({detail})"))
    }

    fn version(&self, meta: &ObjectMeta) -> FileVersion {
        FileVersion {
            location: format!("{}/{}", self.root, meta.location),
            size: meta.size,
            version: version_of(meta),
        }
    }

    /// The files in some directories, and the directories in them.
    fn list_level(&self, directories: Vec<Path>) -> Result<Vec<object_store::ListResult>> {
        let this = self.clone();
        wait(async move {
            let list = async |directory: Path| match this
                .client
                .store
                .list_with_delimiter(Some(&directory))
                .await
            {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                listed => listed.map(Some).map_err(|error| this.explain(error)),
            };
            let listed: Vec<_> = stream::iter(directories)
                .map(list)
                .buffer_unordered(16)
                .try_collect()
                .await?;
            Ok(listed.into_iter().flatten().collect())
        })
    }
}

impl Store for Remote {
    fn list(&self, pattern: &Pattern) -> Result<Vec<FileVersion>> {
        let base = self.path(&pattern.base)?;
        if pattern.admits("", false) && !pattern.base.ends_with('/') && !base.as_ref().is_empty() {
            let (this, path) = (self.clone(), base.clone());
            // Where this is not a file, or cannot be seen, the listing says why.
            let head = wait(async move {
                match this
                    .client
                    .store
                    .head(&path)
                    .await
                    .map_err(|error| this.explain(error))
                {
                    Err(error) if error.kind == ErrorKind::Unavailable => Err(error),
                    head => Ok(head.ok()),
                }
            })?;
            if let Some(meta) = head {
                return Ok(vec![self.version(&meta)]);
            }
        }
        let admits = |path: &Path, is_directory| {
            let relative = path
                .as_ref()
                .strip_prefix(base.as_ref())
                .filter(|relative| !relative.is_empty());
            relative.is_some_and(|relative| pattern.admits(relative, is_directory))
        };
        let (mut files, mut directories) = (Vec::new(), vec![base.clone()]);
        while !directories.is_empty() {
            let asked: std::collections::HashSet<Path> = directories.iter().cloned().collect();
            for listed in self.list_level(std::mem::take(&mut directories))? {
                // Some tools leave an empty object to mark a directory.
                let is_file = |meta: &&ObjectMeta| meta.size > 0 || !asked.contains(&meta.location);
                let matching = listed
                    .objects
                    .iter()
                    .filter(is_file)
                    .filter(|meta| admits(&meta.location, false));
                files.extend(matching.map(|meta| self.version(meta)));
                directories.extend(
                    listed
                        .common_prefixes
                        .into_iter()
                        .filter(|path| admits(path, true)),
                );
            }
        }
        Ok(files)
    }

    fn open(&self, file: &FileVersion, ahead: Range<u64>) -> Result<Arc<dyn SourceFile>> {
        Ok(Arc::new(RemoteFile::open(self.clone(), file, ahead)?))
    }

    fn read(&self, location: &str) -> Result<Bytes> {
        let (this, path) = (self.clone(), self.path(location)?);
        let read = async move {
            let bytes = async { this.client.store.get(&path).await?.bytes().await };
            bytes.await.map_err(|error| this.explain(error))
        };
        wait(read).map_err(|error| error.at(location))
    }

    fn output(&self, scratch: &std::path::Path) -> Box<dyn Output> {
        Box::new(RemoteOutput::new(self.clone(), scratch))
    }

    fn rename(&self, moves: &[Move]) -> Result<Vec<Move>> {
        let moves = moves.to_vec();
        let this = self.clone();
        wait(async move {
            let attempt = async |step: Move| {
                this.move_file(&step)
                    .await
                    .map(|is_moved| (!is_moved).then_some(step))
            };
            let outcomes: Vec<_> = stream::iter(moves)
                .map(attempt)
                .buffer_unordered(16)
                .try_collect()
                .await?;
            Ok(outcomes.into_iter().flatten().collect())
        })
    }

    fn delete(&self, locations: &[String], _root: &str) -> Result<()> {
        let paths = locations
            .iter()
            .map(|location| self.path(location))
            .collect::<Result<Vec<_>>>()?;
        let this = self.clone();
        wait(async move {
            let mut outcomes = this
                .client
                .store
                .delete_stream(stream::iter(paths).map(Ok).boxed());
            while let Some(outcome) = outcomes.next().await {
                match outcome {
                    Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                    Err(error) => return Err(this.explain(error)),
                }
            }
            Ok(())
        })
    }
}
