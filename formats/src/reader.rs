//! The trait that every source format implements, and the terms in which it speaks of a split.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tideload_base::{ColumnType, Error, Result, SourceFile, catch_panic};

use crate::convert::ColumnBuilder;
use crate::convert::strings::MAX_CODED_COLUMNS;
use crate::data_file::{Deletes, Entry};
use crate::decoded::Decoded;
use crate::spec::ReadSpec;

/// A format that sources can be read in. `registry.rs` lists them all.
pub(crate) trait SourceFormat {
    /// Returns whether a file stores typed columns. If not, it holds records of text, and its
    /// splits must be checked against each other by their [`SplitBounds`].
    fn is_columnar(&self) -> bool;

    /// Returns whether a reader can start in the middle of a file.
    fn is_splittable(&self, spec: &ReadSpec) -> bool;

    /// Returns the name and the type of each field of a file. The fields of `spec` are ignored.
    fn infer_fields(
        &self,
        file: Arc<dyn SourceFile>,
        spec: &ReadSpec,
    ) -> Result<Vec<(String, ColumnType)>>;

    /// Opens one split of a file.
    fn open(
        &self,
        file: Arc<dyn SourceFile>,
        spec: Arc<ReadSpec>,
        span: Span,
    ) -> Result<Box<dyn OpenSplit>>;

    /// Opens one split of a table's data file. A format that Iceberg tables use must override
    /// this, to apply the entry and the deletes. The files of any other have neither.
    fn open_in_table(
        &self,
        file: Arc<dyn SourceFile>,
        spec: Arc<ReadSpec>,
        span: Span,
        _entry: &Entry,
        _read_deletes: &mut dyn FnMut() -> Result<Deletes>,
    ) -> Result<Box<dyn OpenSplit>> {
        self.open(file, spec, span)
    }
}

/// A split that a [`SourceFormat`] has opened.
pub(crate) trait OpenSplit: Send {
    /// Returns the next batch, or `None` after the last one. There is one builder for each wanted
    /// column, for formats that parse text. They must be left empty unless the call fails.
    fn next(&mut self, builders: &mut [ColumnBuilder]) -> Result<Option<Decoded>>;

    /// Returns true only if `next` would return `None` and `bounds` is final.
    fn is_done(&self) -> bool;

    /// Returns where the split's records lie. A format that never guesses has nothing to report.
    fn bounds(&self) -> SplitBounds {
        SplitBounds::default()
    }
}

/// The part of a file that a reader owns.
#[derive(Clone, Debug)]
pub struct Span {
    /// The reader owns the records, row groups or stripes that start within these bytes.
    pub range: Range<u64>,
    /// Whether a record is known to start at the start of the range. If not, a reader of text
    /// guesses where the first one does.
    pub starts_on_record: bool,
}

impl Span {
    /// Returns the span that covers a whole file of `size` bytes.
    pub fn whole(size: u64) -> Self {
        Self {
            range: 0..size,
            starts_on_record: true,
        }
    }
}

/// Where the records of a split of text turned out to lie. The split was read correctly if its
/// `start` is the `end` of the split before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SplitBounds {
    /// The offset of the split's first record, or `u64::MAX` if it found no line to start on.
    pub start: u64,
    /// The offset just after the split's last record.
    pub end: u64,
    /// The number of line terminators from `start` to `end`.
    pub lines: u64,
}

/// Makes the builders that [`OpenSplit::next`] needs.
pub(crate) fn column_builders(spec: &ReadSpec) -> Vec<ColumnBuilder> {
    let mut builders = Vec::with_capacity(spec.wanted.len());
    let mut text_columns = 0;
    for wanted in &spec.wanted {
        let kind = spec.kind_of(wanted).unwrap_or(ColumnType::String);
        let spelling = spec.spelling_of(wanted.field);
        let mut builder = ColumnBuilder::spelled(&kind, spec.zone, &spelling);
        text_columns += usize::from(kind.is_text());
        if text_columns <= MAX_CODED_COLUMNS && !spec.is_columnar() {
            builder = builder.with_dictionary();
        }
        builders.push(builder);
    }
    builders
}

/// Turns a panic into an error, because third-party readers panic on some corrupt files.
pub(crate) fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    match catch_panic(read) {
        Ok(outcome) => outcome,
        Err(cause) => Err(Error::source(format_args!("the file is corrupt ({cause})"))),
    }
}
