//! Which of a table's files a statement asks for, and what it gets.

use tideload_planner::Table;
use tideload_planner::bind::Partitions;
use tideload_routing::PartitionField;

use super::TableFile;

/// Says which partitions are wanted of a spec that has these fields.
pub type PartitionsOf<'a> = &'a dyn Fn(&[PartitionField]) -> Partitions;

/// Says which files are wanted. A table may give others too. The default asks for all.
#[derive(Clone, Copy, Default)]
pub struct Selection<'a> {
    /// If this is given, only the files of some partitions are wanted.
    pub partitions: Option<PartitionsOf<'a>>,
    /// The files are wanted with the bounds of the columns that have these indexes.
    pub bounded: &'a [usize],
    /// If this is given, any so many of the files will do.
    pub enough_files: Option<usize>,
}

/// The live data files that a [`Selection`] has found.
#[derive(Default)]
pub struct Selected {
    /// These are the files, oldest first.
    pub files: Vec<TableFile>,
    /// This many data files were passed over.
    pub skipped_files: usize,
    /// Those have this many rows, deleted ones included.
    pub skipped_rows: u64,
}

/// What a statement knew of a table's files when it was planned.
pub enum Seen {
    /// It was planned against a snapshot, whose files can be found again.
    Snapshot,
    /// The table keeps no history, and had these files.
    Files(Vec<TableFile>),
}

/// Asks for these partitions of the table's current spec, and for all of any other spec, whose
/// files may hold rows of any partition.
pub(crate) fn in_current_spec<'a>(
    table: &'a Table,
    partitions: &'a Partitions,
) -> impl Fn(&[PartitionField]) -> Partitions + 'a {
    move |fields| {
        if fields == table.partitioning {
            partitions.clone()
        } else {
            Partitions::All
        }
    }
}
