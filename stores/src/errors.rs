//! The errors that several stores report in the same words.

use std::io;
use std::path::Path;

use tideload_base::{Error, ErrorKind};

/// Reports that a file is no longer the version that was listed.
pub(crate) fn changed() -> Error {
    Error::source("the file changed after it was listed. Load it when its writer has finished")
}

/// Explains a failure to write a local path. A full disk is an error that is worth a retry.
pub fn write_error(path: &Path, error: io::Error) -> Error {
    let path = path.display();
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Error::new(
            ErrorKind::Unavailable,
            format_args!("cannot write {path}: the disk is full ({error})"),
        ),
        _ => Error::new(
            ErrorKind::Storage,
            format_args!("cannot write {path}: {error}"),
        ),
    }
}
