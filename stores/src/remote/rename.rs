//! Moves a file in a remote store, without replacing a file that someone else made.
//!
//! S3 has no move. It copies and then deletes, and a process may die between the two. So each
//! upload carries its own name as an attribute. A copy keeps that attribute, which tells our copy
//! from another writer's file.

use std::io::Write;

use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{Attributes, Error as StoreError, GetOptions, ObjectMeta, ObjectStoreExt};
use tideload_base::{ErrorKind, Result};

use super::errors::has_status;
use super::upload::upload_file;
use super::{Moving, Remote, version_of};
use crate::errors::write_error;
use crate::store::Move;

/// The most that S3 copies in one request.
const MAX_COPY_BYTES: u64 = 5 << 30;

/// What the store says about a file that exists.
struct Found {
    meta: ObjectMeta,
    attributes: Attributes,
}

impl Remote {
    fn is_copy_of(&self, target: &Found, source: &Found) -> bool {
        match source.attributes.get(&self.origin_key()) {
            Some(origin) => target.attributes.get(&self.origin_key()) == Some(origin),
            // Some stores keep no attributes.
            None => version_of(&target.meta) == version_of(&source.meta),
        }
    }

    async fn look(&self, path: &Path) -> Result<Option<Found>> {
        let options = GetOptions {
            head: true,
            ..GetOptions::default()
        };
        match self.client.store.get_opts(path, options).await {
            Ok(found) => Ok(Some(Found {
                meta: found.meta,
                attributes: found.attributes,
            })),
            Err(StoreError::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.explain(error)),
        }
    }

    /// Moves one file. Returns false if someone else's file has the name.
    pub(super) async fn move_file(&self, step: &Move) -> Result<bool> {
        let store = &self.client.store;
        let from = self.path(&step.from)?;
        let to = self.path(&step.to)?;
        let Some(source) = self.look(&from).await? else {
            // The file was moved before, unless its target is missing too.
            store.head(&to).await.map_err(|error| self.explain(error))?;
            return Ok(true);
        };
        let target = self.look(&to).await?;
        let may_replace = match &target {
            Some(target) => step.replaces.admits(&version_of(&target.meta)),
            None => false,
        };
        if self.client.moving == Moving::ByRename {
            return self.rename_file(&from, &to, may_replace).await;
        }
        let is_in_place = match &target {
            Some(target) if !may_replace => self.is_copy_of(target, &source),
            _ => self.copy(&source, &to, may_replace).await?,
        };
        if is_in_place {
            self.clone().delete_files(vec![from]).await?;
        }
        Ok(is_in_place)
    }

    /// Renames a file in one step. Returns false if someone else's file has the name.
    async fn rename_file(&self, from: &Path, to: &Path, may_replace: bool) -> Result<bool> {
        let store = &self.client.store;
        let renamed = if may_replace {
            store.rename(from, to).await
        } else {
            store.rename_if_not_exists(from, to).await
        };
        let Err(error) = renamed else {
            return Ok(true);
        };
        if !may_replace && self.look(to).await?.is_some() {
            // If the source is gone, the rename took place and only its reply was lost.
            return Ok(self.look(from).await?.is_none());
        }
        Err(self.explain(error))
    }

    /// Copies a file. Returns whether the target is now a copy of the source.
    async fn copy(&self, source: &Found, to: &Path, may_replace: bool) -> Result<bool> {
        let store = &self.client.store;
        let from = &source.meta.location;
        if source.meta.size <= MAX_COPY_BYTES {
            let copied = if may_replace {
                store.copy(from, to).await
            } else {
                store.copy_if_not_exists(from, to).await
            };
            match copied {
                Ok(()) => return Ok(true),
                Err(StoreError::AlreadyExists { .. } | StoreError::Precondition { .. }) => {}
                Err(error) => {
                    // A store may have a lower limit than S3's, or no conditional copy.
                    let is_unsupported = has_status(&error, 501);
                    let error = self.explain(error);
                    if error.kind == ErrorKind::Unavailable && !is_unsupported {
                        return Err(error);
                    }
                }
            }
        }
        // A request that was sent twice meets its own first copy.
        if !may_replace && let Some(target) = self.look(to).await? {
            return Ok(self.is_copy_of(&target, source));
        }
        self.copy_through_disk(from, to).await?;
        Ok(true)
    }

    async fn copy_through_disk(&self, from: &Path, to: &Path) -> Result<()> {
        let _connection = self.client.connections.acquire().await;
        let unwritable = |error| write_error(&std::env::temp_dir(), error);
        let mut file = tempfile::Builder::new()
            .prefix("tideload-upload-")
            .tempfile()
            .map_err(unwritable)?;
        let explain = |error| self.explain(error);
        let reply = self.client.store.get(from).await.map_err(explain)?;
        let mut pieces = reply.into_stream();
        while let Some(piece) = pieces.try_next().await.map_err(explain)? {
            file.write_all(&piece).map_err(unwritable)?;
        }
        upload_file(self, to, file.path(), self.origin_of(from)).await
    }
}
