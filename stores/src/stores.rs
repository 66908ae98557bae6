//! Finds the store of a location, and the files of a glob.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use tideload_base::paths::Pattern;
use tideload_base::{Error, FileVersion, Properties, Result};

use crate::confinement::check_path;
use crate::local::Local;
use crate::location::{Root, is_remote, location_of, path_of};
use crate::merge::merge_sorted;
use crate::mount::mounted_at;
use crate::store::{FileStream, Store};
use crate::{options, schemes};

/// The stores that one set of properties gives access to.
pub struct Stores {
    properties: Properties,
    by_root: Mutex<HashMap<String, Arc<dyn Store>>>,
}

/// Resolves each `..` of a local path, so that a file has one name from whichever directory it is loaded.
fn without_parents(location: &str) -> Result<String> {
    if is_remote(location) {
        return Ok(location.to_owned());
    }
    let path = path_of(location);
    for ancestor in path.ancestors() {
        // Only the file system knows the parent of a link. A listing reports a path that leads nowhere.
        if ancestor.ends_with("..")
            && let Ok(resolved) = ancestor.canonicalize()
            && let Ok(rest) = path.strip_prefix(ancestor)
        {
            let whole: PathBuf = resolved.components().chain(rest.components()).collect();
            return location_of(&whole);
        }
    }
    Ok(location.to_owned())
}

impl Stores {
    /// Takes the properties that [`take_store_properties`](crate::take_store_properties) returned.
    /// No store is built until it is needed.
    pub fn new(properties: Properties) -> Self {
        Self {
            properties,
            by_root: Mutex::default(),
        }
    }

    /// Returns the properties as they were given, with any secrets in them.
    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    /// Returns the store that serves a location.
    pub fn at(&self, location: &str) -> Result<Arc<dyn Store>> {
        if let Some(store) = mounted_at(location) {
            return Ok(store);
        }
        let Some(root) = Root::of(location) else {
            if location != crate::local::piped::STANDARD_INPUT {
                check_path(path_of(location))?;
            }
            return Ok(Arc::new(Local));
        };
        let key = root.to_string();
        let mut known = self.by_root.lock().expect("no holder panics");
        if let Some(store) = known.get(&key) {
            return Ok(store.clone());
        }
        let properties = options::resolve(&self.properties)?;
        let store = schemes::connect(&root, &properties)?;
        known.insert(key, store.clone());
        Ok(store)
    }

    /// Turns a path as a user wrote it into a location that depends neither on the working
    /// directory nor on `fs.defaultFS`.
    pub fn absolute(&self, path: &str) -> Result<String> {
        let without_scheme = path.strip_prefix("hdfs://").unwrap_or(path);
        if let Some(default_fs) = self.properties.get("fs.defaultFS")
            && without_scheme.starts_with('/')
        {
            let root = default_fs.trim_end_matches('/');
            return Ok(format!("{root}{without_scheme}"));
        }
        if is_remote(path) {
            return Ok(path.to_owned());
        }
        let absolute = std::path::absolute(path_of(path))
            .map_err(|error| Error::statement(format_args!("path {path:?}: {error}")))?;
        location_of(&absolute)
    }

    /// Returns the patterns of a glob, and checks that each is in a store that may be used. It
    /// sends no request to any store.
    pub fn patterns(&self, glob: &str) -> Result<Vec<Pattern>> {
        let mut patterns = Pattern::parse(glob)?;
        for pattern in &mut patterns {
            pattern.base = self.absolute(&pattern.base)?;
            self.at(&pattern.base)?;
            pattern.base = without_parents(&pattern.base)?;
        }
        Ok(patterns)
    }

    /// Yields the files that a glob matches, sorted by location, and lists directories only as it
    /// reaches them.
    ///
    /// A bad glob or a store that may not be used fails here. A failed listing is the stream's
    /// last item.
    pub fn walk(&self, glob: &str) -> Result<FileStream> {
        let mut streams = Vec::new();
        for pattern in self.patterns(glob)? {
            let store = self.at(&pattern.base)?;
            streams.push(store.walk(pattern));
        }
        Ok(merge_sorted(streams))
    }

    /// Returns all files that a glob matches, sorted by location.
    pub fn glob(&self, glob: &str) -> Result<Vec<FileVersion>> {
        self.walk(glob)?.collect()
    }

    /// Writes whole files, each a location and its content, and makes them durable. All must be in
    /// one store.
    pub fn write(&self, files: Vec<(String, Bytes)>) -> Result<()> {
        let Some((first, _)) = files.first() else {
            return Ok(());
        };
        let mut output = self.at(first)?.output(&std::env::temp_dir());
        for (location, bytes) in files {
            output.append(&location, vec![bytes], true)?;
        }
        output.sync()
    }
}
