//! Local disks, S3 and HDFS behind one blocking interface, the [`Store`] trait.
//!
//! A location is a URI whose path is taken literally. [`Stores`] finds the store of a location.
//! To add a store, write a module with a `connect` function and list it in `schemes.rs`.

mod confinement;
mod errors;
mod hdfs;
mod local;
mod location;
mod merge;
mod mount;
mod options;
mod provisional;
mod remote;
mod runtime;
mod s3;
mod schemes;
mod store;
mod stores;
#[cfg(test)]
mod tests;

pub use self::confinement::{Confinement, check_path};
pub use self::errors::write_error;
pub use self::local::piped::{Pipe, Piped};
pub use self::location::{is_remote, local_path};
pub use self::merge::merge_sorted;
pub use self::mount::{Mount, mount};
pub use self::options::{
    STORE_PROPERTIES, holds_secret, resolve, restore_secrets, take_store_properties,
    without_secrets,
};
pub use self::provisional::Provisional;
pub use self::runtime::{runtime, wait};
pub use self::store::{FileStream, Move, Replaces, Store};
pub use self::stores::Stores;
