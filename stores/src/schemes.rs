//! The table that says which module serves which scheme. A new store is one line in it.

use std::sync::Arc;

use tideload_base::{Error, Properties, Result};

use crate::location::Root;
use crate::store::Store;
use crate::{hdfs, s3};

/// A kind of remote store.
struct Backend {
    /// The schemes that it serves, in lower case.
    schemes: &'static [&'static str],
    connect: Connect,
}

/// Builds the store of one root, from properties whose `env:` values have been read.
type Connect = fn(&Root, &Properties) -> Result<Arc<dyn Store>>;

impl Backend {
    const fn new(schemes: &'static [&'static str], connect: Connect) -> Self {
        Self { schemes, connect }
    }
}

const BACKENDS: &[Backend] = &[
    Backend::new(hdfs::SCHEMES, hdfs::connect),
    Backend::new(s3::SCHEMES, s3::connect),
];

/// Builds the store that serves the locations below `root`.
pub(crate) fn connect(root: &Root, properties: &Properties) -> Result<Arc<dyn Store>> {
    let scheme = root.scheme.to_lowercase();
    for backend in BACKENDS {
        if backend.schemes.contains(&scheme.as_str()) {
            return (backend.connect)(root, properties);
        }
    }
    Err(Error::statement(format_args!(
        "{}:// is not supported: a path is local, s3://bucket/key or hdfs://namenode/path",
        root.scheme
    )))
}
