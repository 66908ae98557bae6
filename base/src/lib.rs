//! The types that every other crate shares: errors, column types, names, paths, files, and the
//! processor's vector instructions.

mod error;
mod failpoint;
mod file;
mod instructions;
mod names;
pub mod paths;
mod properties;
mod types;

pub use error::{Error, ErrorKind, Result, catch_panic, panic_is_caught};
pub use failpoint::{check_failpoint, failpoint};
pub use file::{FileVersion, Output, Receipt, Slot, SourceFile};
pub use instructions::{InstructionSet, Instructions, vectorised};
pub use names::{DatabaseName, INTERNAL, TableName};
pub use properties::{Properties, is_secret, parse_flag, suggestion};
pub use types::{ColumnType, Member};

/// The stack size of threads that plan or evaluate SQL. Both recurse as deep as an expression is
/// long.
pub const STACK_BYTES: usize = 64 << 20;
