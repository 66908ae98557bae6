//! Files that a commit is about to name.

use std::sync::Arc;

use bytes::Bytes;
use tideload_base::Result;

use crate::stores::Stores;

/// Files that are deleted again unless a commit keeps them.
pub struct Provisional {
    stores: Arc<Stores>,
    locations: Vec<String>,
}

impl Provisional {
    /// Writes whole files durably, each a location and its content. All must be in one store.
    pub fn write(stores: &Arc<Stores>, files: Vec<(String, Bytes)>) -> Result<Self> {
        let locations = files.iter().map(|(location, _)| location.clone()).collect();
        stores.write(files)?;
        Ok(Self {
            stores: stores.clone(),
            locations,
        })
    }

    /// Keeps the files, because a commit names them or may do so.
    pub fn keep(&mut self) {
        self.locations.clear();
    }

    fn delete(&self) -> Result<()> {
        let Some(first) = self.locations.first() else {
            return Ok(());
        };
        // With a file as the root, no directory is removed.
        self.stores.at(first)?.delete(&self.locations, first)
    }
}

impl Drop for Provisional {
    fn drop(&mut self) {
        if let Err(error) = self.delete() {
            tracing::debug!("cannot delete the files of a commit that was not made: {error}");
        }
    }
}
