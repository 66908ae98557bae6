//! The error of a statement, as a value that can cross processes.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// A result whose error is an [`Error`], unless another type is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of an error. Errors are classed by what the user does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The command line is wrong.
    Usage,
    /// The statement's text does not parse.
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
    /// Another writer changed the table first.
    Conflict,
    /// A process of the cluster is missing or was lost.
    Cluster,
    /// The statement ran out of time.
    Timeout,
    /// A signal stopped the run.
    Interrupted,
    /// A user cancelled the load.
    Cancelled,
    /// Tideload has a bug.
    Internal,

    // The rest are finer cases of `Statement`, for which MySQL has codes of its own. A program, a
    // report and the catalog see only `Statement`.
    /// A table does not exist.
    #[doc(hidden)]
    MissingTable,
    /// A database does not exist.
    #[doc(hidden)]
    MissingDatabase,
    /// A column does not exist.
    #[doc(hidden)]
    MissingColumn,
    /// A connection does not exist.
    #[doc(hidden)]
    MissingConnection,
    /// A setting does not exist.
    #[doc(hidden)]
    MissingSetting,
    /// A table's name is taken.
    #[doc(hidden)]
    TableExists,
    /// A database's name is taken.
    #[doc(hidden)]
    DatabaseExists,
    /// A ROLLBACK came after a commit.
    #[doc(hidden)]
    NotUndone,
    /// A flag of the server forbids it.
    #[doc(hidden)]
    Confined,
    /// The user lacks a privilege.
    #[doc(hidden)]
    Denied,
    /// The transaction is read-only.
    #[doc(hidden)]
    ReadOnly,
}

impl ErrorKind {
    /// Returns the kind as a program sees it.
    #[doc(hidden)]
    pub fn general(self) -> Self {
        match self {
            Self::MissingTable
            | Self::MissingDatabase
            | Self::MissingColumn
            | Self::MissingConnection
            | Self::MissingSetting
            | Self::TableExists
            | Self::DatabaseExists
            | Self::NotUndone
            | Self::Confined
            | Self::Denied
            | Self::ReadOnly => Self::Statement,
            other => other,
        }
    }

    fn serialize_general<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.general().serialize(out)
    }
}

/// Why a statement failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    /// The class of the error, which says what to do next.
    #[serde(serialize_with = "ErrorKind::serialize_general")]
    pub kind: ErrorKind,
    /// The text that is shown to the user.
    pub message: String,
}

impl Error {
    /// Makes an error of the given kind.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
        }
    }

    /// Makes an error of the kind [`ErrorKind::Statement`].
    pub fn statement(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Statement, message)
    }

    /// Makes an error of the kind [`ErrorKind::Source`].
    pub fn source(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Source, message)
    }

    /// Makes an error of the kind [`ErrorKind::Internal`].
    pub fn internal(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// Puts the place where the error happened in front of its message.
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self::new(self.kind, format_args!("{place}: {}", self.message))
    }

    /// Returns whether the same statement may succeed if it is run again.
    pub fn is_retryable(&self) -> bool {
        matches!(
            self.kind,
            ErrorKind::Unavailable
                | ErrorKind::Conflict
                | ErrorKind::Cluster
                | ErrorKind::Timeout
                | ErrorKind::Interrupted
        )
    }

    /// Finds the error of ours that a library wrapped on its way through, if there is one.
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

    /// Converts the failure of a file reader. An error from the store is passed on as it is, and
    /// any other is blamed on the file.
    pub fn reading(error: impl std::error::Error + 'static) -> Self {
        match Self::find_in(&error) {
            Some(ours) => ours,
            None => Self::source(format_args!("the file is corrupt or cut short ({error})")),
        }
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

/// Runs `work`, and returns the message of its panic as an error. Third-party readers panic on some
/// corrupt files.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    let was_catching = CATCHING.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(was_catching);
    outcome.map_err(panic_message)
}

fn panic_message(payload: Box<dyn Any + Send>) -> String {
    if let Some(message) = payload.downcast_ref::<String>() {
        message.clone()
    } else if let Some(message) = payload.downcast_ref::<&str>() {
        message.to_string()
    } else {
        "no message".to_owned()
    }
}

/// Tells a panic hook that this thread's panic will be reported as an error, and need not be
/// printed.
pub fn panic_is_caught() -> bool {
    CATCHING.get()
}
