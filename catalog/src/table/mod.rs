//! What all table formats share, and the traits that each implements.

mod change;
mod file;
mod format;
mod marks;
mod relocation;
mod selection;

pub use self::change::{Edit, Replace};
pub(crate) use self::change::{Landing, Signature, TableChange, check_replaceable};
pub use self::file::TableFile;
pub(crate) use self::file::{directory_of, file_name, is_below};
pub(crate) use self::format::{
    DropPlan, Leftovers, LoadedTable, Lookup, PreparedChange, RelocatedTable, StagedChange,
    TableFormat, TablePlace, TableRecords,
};
pub(crate) use self::marks::{Writer, find_mark, marked_files};
pub use self::relocation::OutsideTables;
pub(crate) use self::relocation::Relocation;
pub(crate) use self::selection::{PartitionsOf, in_current_spec};
pub use self::selection::{Seen, Selected, Selection};
