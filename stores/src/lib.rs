//! Local disks, S3, Azure, GCS and HDFS behind one blocking interface, the [`Store`] trait.
//!
//! A location is a URI whose path is taken literally. [`Stores`] finds the store of a location.
//! To add a store, write a module with a `connect` function and list it in `schemes.rs`.
//!
//! The clients of HTTP services and of PostgreSQL are here too, since they share the runtime and the rules for secrets.

mod azure;
mod confinement;
mod errors;
mod gcs;
mod hdfs;
mod local;
mod location;
mod merge;
mod mount;
mod options;
mod postgres;
mod provisional;
mod remote;
mod runtime;
mod s3;
mod schemes;
mod service;
mod store;
mod stores;
#[cfg(test)]
mod tests;

pub use self::azure::note_azure_account;
pub use self::confinement::{Endpoints, Folders, check_allowed, check_path, resolved};
pub use self::errors::write_error;
pub use self::local::piped::{Pipe, Piped};
pub use self::location::{is_remote, local_path};
pub use self::merge::merge_sorted;
pub use self::mount::{Mount, mount};
pub use self::options::{
    STORE_PROPERTIES, holds_secret, resolve, restore_secrets, take_store_properties,
    without_secrets,
};
pub use self::postgres::{Postgres, PostgresAddress, SqlOutcome, SqlValue};
pub use self::provisional::Provisional;
pub use self::runtime::{runtime, wait};
pub use self::s3::{Vendor, aws_host, region, served_properties, table_config};
pub use self::schemes::needs_own_identity;
pub use self::service::{DELEGATION, Reply, Request, Service, check_uri};
pub use self::store::{FileStream, Move, Replaces, Store};
pub use self::stores::Stores;
