//! What lasts: tables, labels, and the commit that changes tables and a label together.
//!
//! Each module imports only from those above it in this list.
//!
//! | Module | Job |
//! |---|---|
//! | `warehouse` | the directory, its SQLite file and its locks |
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
mod publish;
mod table;
#[cfg(test)]
mod tests;
mod upkeep;
mod warehouse;

pub use self::catalog::Catalog;
pub use self::catalogs::StoredTable;
pub use self::iceberg::{ExistingFiles, write_manifests};
pub use self::labels::{Claim, Details, Label, Lease, LoadRecord, Sealed, State, Submission, Turn};
pub use self::publish::{Change, Earlier, Publishing};
pub use self::table::{Edit, OutsideTables, Replace, Seen, Selected, Selection, TableFile};
pub use self::upkeep::{Adopted, Vacuumed};
pub use self::warehouse::Warehouse;
