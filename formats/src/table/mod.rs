//! What an Iceberg table adds to the reading of a data file: which of the file's columns each field
//! is, what stands in for those that it lacks, and which rows are deleted. Loads, queries, upserts
//! and OPTIMIZE all read through [`crate::Decoder::open_in_table`], which applies it.

mod equality;
pub mod positions;
mod required;
pub mod vector;

use std::sync::Arc;

use tideload_base::{Error, FileVersion, Result, SourceFile};

pub(crate) use self::equality::KeyCache;
pub use self::required::{MissingValue, missing_values};
use crate::data_file::Deletes;
pub use crate::data_file::{
    Constant, DeleteFile, DeleteKind, Entry, EqualityKey, LAST_UPDATED_SEQUENCE_NUMBER, Lineage,
    ROW_ID, single_value,
};
use crate::decoded::Decoded;
use crate::reader::{Span, column_builders, guarded};
use crate::registry::source_format;
use crate::spec::ReadSpec;
pub use crate::spec::{Naming, TableField};

/// A function that opens a file of a table.
pub type OpenFile<'a> = &'a dyn Fn(&FileVersion) -> Result<Arc<dyn SourceFile>>;

/// A data file with its table's entry, and the means to open its files of deletes.
#[derive(Clone, Copy)]
pub struct InTable<'a> {
    /// The location of the data file, as position deletes name it.
    pub location: &'a str,
    /// What the table says about the data file.
    pub entry: &'a Entry,
    /// The function that opens the files of deletes.
    pub open: OpenFile<'a>,
}

/// Reads all the deletes of a data file.
pub(crate) fn read_deletes(data: InTable, cache: &mut KeyCache) -> Result<Deletes> {
    Ok(Deletes {
        positions: positions::deleted(data)?,
        equality: equality::read_all(data, cache)?,
    })
}

/// Calls `take` with each batch of a file of deletes.
fn read_batches(
    file: Arc<dyn SourceFile>,
    span: Span,
    spec: ReadSpec,
    mut take: impl FnMut(Decoded) -> Result<()>,
) -> Result<()> {
    let spec = Arc::new(spec);
    let mut builders = column_builders(&spec);
    let mut split = guarded(|| source_format(&spec).open(file, spec.clone(), span))?;
    while let Some(batch) = guarded(|| split.next(&mut builders))? {
        take(batch)?;
    }
    Ok(())
}

/// Says that an error about a data file really lies in one of its files of deletes.
fn in_deletes(error: Error, deletes: &DeleteFile) -> Error {
    error.at(format_args!("its deletes in {}", deletes.file.name()))
}
