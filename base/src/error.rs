//! The error of a statement, as a value that can cross processes.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fmt, io};

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Errors are classed by what the user does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// Mend the command line.
    Usage,
    /// Mend the statement's text.
    Syntax,
    /// The statement asks for something that is missing or not allowed.
    Statement,
    /// A source file is missing, unreadable, corrupt or changing.
    Source,
    /// There were too many bad rows.
    Quality,
    /// A store or the catalog refused the request, and will again.
    Storage,
    /// A store is out of reach or out of room for now.
    Unavailable,
    /// Another writer got there first.
    Conflict,
    /// A process of the cluster is missing or was lost.
    Cluster,
    Timeout,
    /// A signal stopped the run.
    Interrupted,
    /// A user cancelled the load.
    Cancelled,
    /// A bug.
    Internal,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
        }
    }

    pub fn statement(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Statement, message)
    }

    pub fn source(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Source, message)
    }

    pub fn internal(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// Puts the place in front of the cause.
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self::new(self.kind, format_args!("{place}: {}", self.message))
    }

    /// Whether the same statement may succeed if it is run again.
    pub fn is_retryable(&self) -> bool {
        use ErrorKind::*;
        matches!(
            self.kind,
            Unavailable | Conflict | Cluster | Timeout | Interrupted
        )
    }

    /// The error of ours that a library wrapped on its way through, if there is one.
    pub fn find_in(mut outer: &(dyn std::error::Error + 'static)) -> Option<Self> {
        loop {
            if let Some(ours) = outer.downcast_ref::<Self>() {
                return Some(ours.clone());
            }
            // `io::Error::source` skips the error that it wraps.
            outer = match outer.downcast_ref::<io::Error>() {
                Some(wrapper) => wrapper.get_ref()?,
                None => outer.source()?,
            };
        }
    }

    /// A reader's failure: the store's own error if it was one, else a fault of the file.
    pub fn reading(error: impl std::error::Error + 'static) -> Self {
        Self::find_in(&error).unwrap_or_else(|| {
            Self::source(format_args!("the file is corrupt or cut short ({error})"))
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::find_in(&error).unwrap_or_else(|| Self::internal(error))
    }
}

impl From<parquet::errors::ParquetError> for Error {
    fn from(error: parquet::errors::ParquetError) -> Self {
        Self::find_in(&error).unwrap_or_else(|| Self::internal(error))
    }
}

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, and gives the message of its panic as an error. Third-party readers panic on some corrupt files.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    let outer = CATCHING.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(outer);
    outcome.map_err(|payload| match payload.downcast::<String>() {
        Ok(message) => *message,
        Err(payload) => payload
            .downcast_ref::<&str>()
            .copied()
            .unwrap_or("no message")
            .to_owned(),
    })
}

/// Tells a panic hook that this thread's panic will be reported as an error, and need not be printed.
pub fn panic_is_caught() -> bool {
    CATCHING.get()
}
