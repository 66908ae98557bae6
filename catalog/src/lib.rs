//! What lasts: tables, labels, and the commit that changes tables and a label together.

mod adopt;
mod catalog;
mod change;
mod deletions;
mod disk;
mod drop;
mod epochs;
mod external;
mod format;
mod hive;
mod home;
mod iceberg;
mod lease;
mod loads;
mod pointers;
mod publish;
mod queue;
mod relocation;
mod reserve;
mod sqlite;
mod table;
mod vacuum;
mod warehouse;
mod writers;

pub use adopt::{Adopted, OutsideTables};
pub use catalog::Catalog;
pub use change::{Change, Edit, Replace};
pub use epochs::Sealed;
pub use lease::{Claim, Label, Lease};
pub use loads::{Details, LoadRecord, State};
pub use publish::{Earlier, Publishing};
pub use queue::Submission;
pub use table::{Bounds, StoredTable, TableFile};
pub use vacuum::Vacuumed;
pub use warehouse::Warehouse;

pub(crate) fn now_millis() -> i64 {
    chrono::Utc::now().timestamp_millis()
}
