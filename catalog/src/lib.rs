//! What lasts: tables, labels, and the commit that changes tables and a label together.
//!
//! Each module imports only from those above it in this list.
//!
//! | Module | Job |
//! |---|---|
//! | `warehouse` | the directory, its database and its locks |
//! | `users` | the server's users and their grants |
//! | `ledger` | the files that each label has loaded, which a table keeps |
//! | `table` | what all table formats share, and the traits that they implement |
//! | `iceberg`, `hive` | the table formats, which are registered in `catalogs/own.rs` |
//! | `catalogs` | the catalog trait and its implementations, registered in `catalogs/kinds.rs` |
//! | `labels` | loads, their leases and their sealed epochs |
//! | `publish` | the commit |
//! | `catalog` | the statements that create, list and drop databases and catalogs |
//! | `upkeep` | DROP TABLE, VACUUM, `adopt` and the migrations |

mod catalog;
mod catalogs;
mod clock;
mod hive;
mod iceberg;
mod labels;
mod ledger;
mod publish;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod upkeep;
mod users;
mod warehouse;

pub use self::catalog::Catalog;
pub use self::catalogs::{Standing, StoredTable};
pub use self::iceberg::{ExistingFiles, Undoing, write_manifests};
pub use self::labels::{
    Claim, Details, Label, LabelUse, Lease, LoadRecord, Sealed, State, StreamingJob, Submission,
    Turn, check_same_load,
};
pub use self::ledger::{FileLedger, FileList, FileListWriter, LedgerCursor, Loaded};
pub use self::publish::{Change, Earlier, Publishing};
pub use self::source::{SourcePart, SourcePlan, SourceRows, SourceScan, SourceTable};
pub use self::table::{Edit, OutsideTables, Replace, Seen, Selected, Selection, TableFile};
pub use self::upkeep::{Adopted, Vacuumed};
pub use self::users::{User, Verifier};
pub use self::warehouse::Warehouse;
pub use self::warehouse::locks::Lock;
