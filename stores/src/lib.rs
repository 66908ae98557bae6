//! Local disks, S3 and HDFS behind one blocking interface. A location is a URI whose path is taken literally.

mod confinement;
mod hdfs;
mod local;
mod local_output;
mod options;
mod provisional;
mod remote;
mod remote_file;
mod remote_move;
mod remote_output;
mod s3;

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use tideload_base::paths::Pattern;
use tideload_base::{Error, FileVersion, Output, Properties, Result, SourceFile};

pub use self::confinement::{Confinement, check_path};
pub use self::local::{local_path, write_error};
pub use self::options::{
    STORE_PROPERTIES, holds_secret, resolve, restore_secrets, take_store_properties,
    without_secrets,
};
pub use self::provisional::Provisional;

/// Which file a move may find at its target, and replace.
#[derive(Clone, Debug, PartialEq)]
pub enum Replaces {
    Nothing,
    Version(String),
    Anything,
}

impl Replaces {
    pub fn admits(&self, version: &str) -> bool {
        match self {
            Self::Nothing => false,
            Self::Version(listed) => listed == version,
            Self::Anything => true,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Move {
    pub from: String,
    pub to: String,
    pub replaces: Replaces,
}

pub trait Store: Send + Sync {
    /// The files that match. A base that does not exist has none.
    fn list(&self, pattern: &Pattern) -> Result<Vec<FileVersion>>;

    /// A remote store starts to fetch `ahead` at once.
    fn open(&self, file: &FileVersion, ahead: Range<u64>) -> Result<Arc<dyn SourceFile>>;

    fn read(&self, location: &str) -> Result<Bytes>;

    /// A remote store keeps unfinished files under `scratch`.
    fn output(&self, scratch: &Path) -> Box<dyn Output>;

    /// Moves each file to its target, durably. One that is gone, and whose target is there, has been moved before.
    /// Returns the moves that it did not make, since someone else's file has the name.
    fn rename(&self, moves: &[Move]) -> Result<Vec<Move>>;

    /// Deletes files, and the directories below `root` that this leaves empty. A missing file is no error.
    fn delete(&self, locations: &[String], root: &str) -> Result<()>;
}

/// The stores that one set of properties gives access to.
pub struct Stores {
    properties: Properties,
    by_root: Mutex<HashMap<String, Arc<dyn Store>>>,
}

const S3_SCHEMES: &[&str] = &["s3", "s3a", "s3n", "oss", "cos", "cosn", "obs", "bos", "gs"];

impl Stores {
    /// `properties` come from [`take_store_properties`].
    pub fn new(properties: Properties) -> Self {
        Self {
            properties,
            by_root: Mutex::default(),
        }
    }

    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    pub fn at(&self, location: &str) -> Result<Arc<dyn Store>> {
        let Some((scheme, authority)) = remote_root(location) else {
            return check_path(local::path_of(location)).map(|()| Arc::new(local::Local) as _);
        };
        let root = format!("{scheme}://{authority}");
        let mut known = self.by_root.lock().expect("no holder panics");
        if let Some(store) = known.get(&root) {
            return Ok(store.clone());
        }
        let properties = options::resolve(&self.properties)?;
        let client = match scheme.to_lowercase().as_str() {
            "hdfs" | "viewfs" => hdfs::connect(&root, &properties)?,
            scheme if S3_SCHEMES.contains(&scheme) => s3::connect(authority, &properties)?,
            _ => {
                return Err(Error::statement(format_args!(
                    "{scheme}:// is not supported: a path is local, s3://bucket/key or hdfs://namenode/path"
                )));
            }
        };
        let store = Arc::new(remote::Remote::new(root.clone(), client));
        known.insert(root, store.clone());
        Ok(store)
    }

    /// A path as a user wrote it, made independent of the working directory and of `fs.defaultFS`.
    pub fn absolute(&self, path: &str) -> Result<String> {
        let default_fs = self
            .properties
            .get("fs.defaultFS")
            .map(|root| root.trim_end_matches('/'));
        let rooted = path.strip_prefix("hdfs://").unwrap_or(path);
        match default_fs {
            Some(root) if rooted.starts_with('/') => Ok(format!("{root}{rooted}")),
            _ if remote_root(path).is_some() => Ok(path.to_owned()),
            _ => {
                let absolute = std::path::absolute(local::path_of(path));
                let absolute = absolute
                    .map_err(|error| Error::statement(format_args!("path {path:?}: {error}")))?;
                local::location_of(&absolute)
            }
        }
    }

    /// The patterns of a glob, each in a store that may be used. It asks no store anything.
    pub fn patterns(&self, glob: &str) -> Result<Vec<Pattern>> {
        let mut patterns = Pattern::parse(glob)?;
        for pattern in &mut patterns {
            pattern.base = self.absolute(&pattern.base)?;
            self.at(&pattern.base)?;
        }
        Ok(patterns)
    }

    /// The files that a glob matches, sorted by name.
    pub fn glob(&self, glob: &str) -> Result<Vec<FileVersion>> {
        let mut files = Vec::new();
        for pattern in self.patterns(glob)? {
            files.extend(self.at(&pattern.base)?.list(&pattern)?);
        }
        files.sort_by(|one, other| one.location.cmp(&other.location));
        files.dedup_by(|one, other| one.location == other.location);
        Ok(files)
    }

    /// Writes whole files, all in one store, and makes them durable.
    pub fn write(&self, files: Vec<(String, Bytes)>) -> Result<()> {
        let Some((first, _)) = files.first() else {
            return Ok(());
        };
        let mut output = self.at(first)?.output(&std::env::temp_dir());
        files
            .into_iter()
            .try_for_each(|(location, bytes)| output.append(&location, vec![bytes], true))?;
        output.sync()
    }
}

/// The scheme and the authority of a location that is not local.
fn remote_root(location: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = location.split_once("://")?;
    let is_remote = scheme.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && !scheme.eq_ignore_ascii_case("file");
    is_remote.then(|| (scheme, rest.split('/').next().unwrap_or_default()))
}

pub fn is_remote(location: &str) -> bool {
    remote_root(location).is_some()
}

fn changed() -> Error {
    Error::source("the file changed after it was listed. Load it when its writer has finished")
}

/// The threads that talk to remote stores and run queries. A load between local files never starts them.
pub fn runtime() -> &'static tokio::runtime::Runtime {
    static RUNTIME: OnceLock<tokio::runtime::Runtime> = OnceLock::new();
    RUNTIME.get_or_init(|| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder
            .enable_all()
            .thread_name("tideload-io")
            .thread_stack_size(tideload_base::STACK_BYTES);
        builder.build().expect("threads can be started")
    })
}

/// Starts `work` on the runtime. Dropping the future stops it.
fn start<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> futures::future::RemoteHandle<Result<T>> {
    let (task, handle) = futures::FutureExt::remote_handle(work);
    runtime().spawn(task);
    handle
}

/// Runs `work` on the runtime, from any thread but the runtime's own.
pub fn wait<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    futures::executor::block_on(start(work))
}
