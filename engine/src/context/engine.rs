//! The warehouse and the workers of a process.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use tideload_catalog::Warehouse;

use super::admission::Admission;
use crate::cluster::{Cluster, Runner};

/// What all the statements of a process share.
pub(crate) struct Engine {
    /// The warehouse, which holds the internal catalog and the record of loads.
    pub warehouse: Warehouse,
    /// Decides which statements may load or query now.
    pub admission: Arc<Admission>,
    /// The bytes that all queries hold in steps that cannot spill.
    pub unspillable_bytes: Arc<AtomicUsize>,
    cluster: Mutex<Arc<dyn Runner>>,
}

impl Engine {
    /// Joins an open warehouse to the workers that will load into it.
    pub(crate) fn new(warehouse: Warehouse, cluster: Arc<dyn Runner>) -> Arc<Self> {
        Arc::new(Self {
            warehouse,
            admission: Admission::new(cluster.resources().worker_memory),
            unspillable_bytes: Arc::default(),
            cluster: Mutex::new(cluster),
        })
    }

    /// Returns the current cluster. A broken cluster stays until the server has formed another.
    pub(crate) fn cluster(&self) -> Arc<dyn Runner> {
        self.cluster.lock().expect("no holder panics").clone()
    }

    /// Makes `cluster` the one that later jobs run on.
    pub(crate) fn replace_cluster(&self, cluster: Cluster) {
        *self.cluster.lock().expect("no holder panics") = Arc::new(cluster);
    }
}
