//! Files that a commit is about to name.

use std::sync::Arc;

use bytes::Bytes;
use tideload_base::Result;

use super::Stores;

/// Files that are deleted again unless a commit keeps them.
pub struct Provisional {
    stores: Arc<Stores>,
    locations: Vec<String>,
}

impl Provisional {
    pub fn write(stores: &Arc<Stores>, files: Vec<(String, Bytes)>) -> Result<Self> {
        let locations = files.iter().map(|(location, _)| location.clone()).collect();
        stores.write(files).map(|()| Self {
            stores: stores.clone(),
            locations,
        })
    }

    pub fn keep(&mut self) {
        self.locations.clear();
    }
}

impl Drop for Provisional {
    fn drop(&mut self) {
        if let Some(first) = self.locations.first() {
            _ = self
                .stores
                .at(first)
                .and_then(|store| store.delete(&self.locations, first));
        }
    }
}
