//! Lets a test or a simulation serve some locations from a store of its own.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, RwLock};

use crate::store::Store;

/// The mounts of this process, oldest first.
static MOUNTS: RwLock<Vec<MountedStore>> = RwLock::new(Vec::new());
static NEXT_ID: AtomicU64 = AtomicU64::new(0);

struct MountedStore {
    id: u64,
    /// The root has no slash at its end.
    root: String,
    store: Arc<dyn Store>,
}

impl MountedStore {
    fn serves(&self, location: &str) -> bool {
        match location.strip_prefix(&self.root) {
            Some(rest) => rest.is_empty() || rest.starts_with('/'),
            None => false,
        }
    }
}

/// A guard that keeps a store mounted until it is dropped. [`mount`] returns it.
#[must_use = "the store is unmounted when this guard is dropped"]
pub struct Mount {
    id: u64,
}

/// Makes every [`Stores`](crate::Stores) of this process serve the locations below `root`, such as
/// `memory://name`, from `store`, until the guard is dropped.
///
/// The store is given whole locations, with their root. It needs no properties, and using it starts
/// no runtime. Where the roots of several mounts hold a location, the newest mount serves it.
pub fn mount(root: &str, store: Arc<dyn Store>) -> Mount {
    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    let root = root.trim_end_matches('/').to_owned();
    let mut mounts = MOUNTS.write().expect("no holder panics");
    mounts.push(MountedStore { id, root, store });
    Mount { id }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let mut mounts = MOUNTS.write().expect("no holder panics");
        let Some(index) = mounts.iter().position(|mounted| mounted.id == self.id) else {
            return;
        };
        let unmounted = mounts.remove(index);
        // Dropping a store runs its owner's code, which must not find the lock held.
        drop(mounts);
        drop(unmounted);
    }
}

/// Returns the mounted store that serves a location, if there is one.
pub(crate) fn mounted_at(location: &str) -> Option<Arc<dyn Store>> {
    let mounts = MOUNTS.read().expect("no holder panics");
    let mounted = mounts.iter().rfind(|mounted| mounted.serves(location))?;
    Some(mounted.store.clone())
}
