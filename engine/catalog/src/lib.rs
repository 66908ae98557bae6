//! What lasts: stores, tables, labels, and the commit that changes tables and a label together.

mod catalog;
mod change;
mod epochs;
mod external;
mod failpoint;
mod hive;
mod iceberg;
mod lease;
mod loads;
mod pointers;
mod publish;
mod queue;
mod sqlite;
pub mod store;
mod table;
mod vacuum;
mod warehouse;

pub use catalog::Catalog;
pub use change::{Change, Edit, Replace};
pub use epochs::Sealed;
pub use failpoint::failpoint;
pub use lease::{Claim, Label, Lease};
pub use loads::{Details, LoadRecord, State};
pub use publish::{Earlier, Publishing};
pub use queue::Submission;
pub use table::{Bounds, StoredTable, TableFile};
pub use vacuum::Vacuumed;
pub use warehouse::Warehouse;

/// For threads that plan or evaluate SQL: both recurse as deep as an expression is long.
pub const STACK_BYTES: usize = 64 << 20;

pub(crate) fn now_millis() -> i64 {
    chrono::Utc::now().timestamp_millis()
}
