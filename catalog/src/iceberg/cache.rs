//! Keeps the manifests that a statement has read of one snapshot, since its plan, its workers and
//! its commit need the same ones.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use tideload_base::Result;

use super::IcebergTable;
use super::manifest::{ManifestEntry, ManifestFile};

/// Manifests are kept up to this size in their files. In memory they take some five times as much.
const MAX_KEPT_BYTES: u64 = 4 << 20;

/// Whoever comes first fills it, and the others wait for that.
type Slot<T> = OnceLock<Result<Arc<[T]>>>;

#[derive(Default)]
pub(super) struct ManifestCache {
    list: Slot<ManifestFile>,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    by_path: HashMap<String, Arc<Slot<ManifestEntry>>>,
    bytes: u64,
}

impl ManifestCache {
    /// Returns the place for a manifest's entries. Past the limit, only the caller has it.
    fn slot(&self, manifest: &ManifestFile) -> Arc<Slot<ManifestEntry>> {
        let mut kept = self.kept.lock().expect("no holder panics");
        if let Some(slot) = kept.by_path.get(&manifest.path) {
            return slot.clone();
        }
        let slot = Arc::new(Slot::new());
        if kept.bytes + manifest.length <= MAX_KEPT_BYTES {
            kept.bytes += manifest.length;
            kept.by_path.insert(manifest.path.clone(), slot.clone());
        }
        slot
    }
}

impl IcebergTable {
    /// Returns the manifests that have live files, in the snapshot that a scan sees.
    pub(super) fn live_manifests(&self) -> Result<Arc<[ManifestFile]>> {
        let read = || {
            let mut manifests = self.manifests(self.snapshot.as_ref())?;
            manifests.retain(|manifest| manifest.live().files > 0);
            Ok(manifests.into())
        };
        self.cache.list.get_or_init(read).clone()
    }

    /// Returns the live entries of one of [`Self::live_manifests`].
    pub(super) fn cached_entries(&self, manifest: &ManifestFile) -> Result<Arc<[ManifestEntry]>> {
        let read = || Ok(self.live_entries(manifest)?.into());
        self.cache.slot(manifest).get_or_init(read).clone()
    }
}
