//! What lasts: stores, tables, labels, and the commit that changes tables and a label together.

mod catalog;
mod change;
mod external;
mod hive;
mod iceberg;
mod loads;
mod pointers;
mod publish;
mod sqlite;
pub mod store;
mod table;
mod warehouse;

pub use catalog::Catalog;
pub use change::{Change, Replace};
pub use loads::{Claim, Details, Lease, LoadRecord, State};
pub use publish::Earlier;
pub use table::{Bounds, StoredTable, TableFile};
pub use warehouse::Warehouse;

/// For threads that plan or evaluate SQL: both recurse as deep as an expression is long.
pub const STACK_BYTES: usize = 64 << 20;

pub(crate) fn now_millis() -> i64 {
    chrono::Utc::now().timestamp_millis()
}
