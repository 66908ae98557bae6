//! Reads one split of a file as batches of typed columns, whatever its format.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use tideload_base::{ColumnType, Error, Result, SourceFile, catch_panic};

use crate::columnar::{self, ColumnarReader};
use crate::convert::{ColumnBuilder, Converted};
use crate::json::JsonSyntax;
use crate::records::RecordReader;
use crate::table::{Entry, InTable, KeyCache};
use crate::text::TextSyntax;
use crate::{Format, ReadSpec};

/// The part of a file that a reader owns: the records, row groups or stripes that start within `range`.
#[derive(Clone, Debug)]
pub struct Span {
    pub range: Range<u64>,
    /// Whether a record is known to start at the start of the range. If not, a reader of text guesses.
    pub starts_on_record: bool,
}

impl Span {
    pub fn whole(size: u64) -> Self {
        Self {
            range: 0..size,
            starts_on_record: true,
        }
    }
}

/// Where the records of a split of text turned out to lie. The split was read rightly if `start` is the `end`
/// of the split before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct SplitBounds {
    pub start: u64,
    pub end: u64,
    pub lines: u64,
}

/// One batch of rows.
pub struct Decoded {
    pub rows: usize,
    /// One for each of [`ReadSpec::wanted`].
    pub columns: Vec<Converted>,
    /// Records that could not be made into a row.
    pub broken: Vec<BrokenRecord>,
    /// Rows that a [`crate::FieldFilter`] ruled out unread.
    pub skipped_rows: u64,
    /// Things about the file that the user should hear of.
    pub notes: Vec<String>,
    /// How many of the file's bytes the batch accounts for.
    pub input_bytes: u64,
    pub origin: Origin,
}

impl Decoded {
    /// Converts rows that come from no file. Their columns are the fields of `spec`, by position.
    pub fn from_batch(batch: &RecordBatch, spec: &ReadSpec, rows_before: u64) -> Result<Self> {
        let columns = spec
            .wanted
            .iter()
            .map(|wanted| wanted.convert(batch.column(wanted.field), spec.zone));
        Ok(Self {
            rows: batch.num_rows(),
            columns: columns.collect::<Result<_>>()?,
            broken: Vec::new(),
            skipped_rows: 0,
            notes: Vec::new(),
            input_bytes: 0,
            origin: Origin::Rows(RowPositions {
                rows_before,
                live: None,
            }),
        })
    }

    /// Fails if a value was changed to fit the type that it was wanted in.
    pub fn require_exact(&self, spec: &ReadSpec) -> Result<()> {
        for (wanted, converted) in spec.wanted.iter().zip(&self.columns) {
            if let (Some(issue), Some(kind)) = (converted.issues.first(), &wanted.kind) {
                let field = &spec.fields[wanted.field].name;
                return Err(Error::source(format_args!(
                    "column {field} holds {:?}, which is no {kind}",
                    issue.value
                )));
            }
        }
        Ok(())
    }
}

pub struct BrokenRecord {
    /// Where the record lies in its [`Origin`].
    pub span: Range<u32>,
    pub reason: String,
}

/// What is needed to name the place of a row, and to show it.
pub enum Origin {
    Text {
        bytes: Vec<u8>,
        rows: Vec<Range<u32>>,
        /// Lines before `bytes`: in the split at first, and in the file once the split is confirmed.
        lines_before: u64,
        terminator: Vec<u8>,
    },
    Rows(RowPositions),
}

/// Where the rows of a batch lie in a columnar file.
pub struct RowPositions {
    pub rows_before: u64,
    /// If deleted rows were left out: how far each of the others lies past `rows_before`.
    pub(crate) live: Option<Vec<u32>>,
}

impl RowPositions {
    /// The position in the file, from 0, of a row of the batch.
    pub fn of(&self, row: usize) -> u64 {
        match &self.live {
            Some(live) => self.rows_before + u64::from(live[row]),
            None => self.rows_before + row as u64,
        }
    }
}

/// A worker's reader of one source. It keeps its dictionaries and buffer sizes from split to split.
pub struct Decoder {
    spec: Arc<ReadSpec>,
    builders: Vec<ColumnBuilder>,
    deleted_keys: KeyCache,
}

pub struct SplitReader(Reader);

enum Reader {
    Records(Box<RecordReader>),
    Columnar(Box<ColumnarReader>),
}

impl Decoder {
    pub fn new(spec: Arc<ReadSpec>) -> Self {
        let kinds = spec
            .wanted
            .iter()
            .map(|wanted| wanted.kind.as_ref().unwrap_or(&ColumnType::String));
        let builders = kinds
            .map(|kind| ColumnBuilder::with_dictionary(kind, spec.zone))
            .collect();
        Self {
            spec,
            builders,
            deleted_keys: KeyCache::default(),
        }
    }

    /// Opens a data file of a table. Its reader leaves out the deleted rows, and supplies the columns that it lacks.
    pub fn open_in_table(
        &mut self,
        file: Arc<dyn SourceFile>,
        span: Span,
        table: InTable,
    ) -> Result<SplitReader> {
        if !self.spec.is_columnar() {
            return self.open(file, span);
        }
        guarded(|| {
            let mut reader =
                ColumnarReader::open(file, self.spec.clone(), span.range, table.entry)?;
            reader.load_deletes(table, &mut self.deleted_keys)?;
            Ok(SplitReader(Reader::Columnar(Box::new(reader))))
        })
    }

    pub fn open(&self, file: Arc<dyn SourceFile>, span: Span) -> Result<SplitReader> {
        let spec = self.spec.clone();
        guarded(|| {
            let syntax: Box<dyn crate::records::Syntax> = match &spec.format {
                Format::Text { dialect, .. } => Box::new(TextSyntax::new(spec.clone(), dialect)),
                Format::Json(options) => Box::new(JsonSyntax::new(spec.clone(), options)),
                Format::Parquet | Format::Orc => {
                    let reader = ColumnarReader::open(file, spec, span.range, &Entry::default())?;
                    return Ok(SplitReader(Reader::Columnar(Box::new(reader))));
                }
            };
            Ok(SplitReader(Reader::Records(Box::new(RecordReader::open(
                file, &spec, syntax, span,
            )?))))
        })
    }

    /// The next batch of a split. Read one split to its end, or to an error, before another.
    pub fn next(&mut self, reader: &mut SplitReader) -> Result<Option<Decoded>> {
        let outcome = guarded(|| match &mut reader.0 {
            Reader::Records(records) => records.next(&mut self.builders),
            Reader::Columnar(columnar) => columnar.next(),
        });
        if outcome.is_err() {
            // The builders may hold part of a batch.
            *self = Self::new(self.spec.clone());
        }
        outcome
    }
}

impl SplitReader {
    /// For text: `start` holds once the split is open, and the rest once it is read.
    pub fn bounds(&self) -> SplitBounds {
        match &self.0 {
            Reader::Records(records) => records.bounds(),
            Reader::Columnar(_) => SplitBounds::default(),
        }
    }
}

/// The names and types of a file's fields, as a table function shows them. The fields of `spec` are ignored.
pub fn infer_fields(
    file: Arc<dyn SourceFile>,
    spec: &ReadSpec,
) -> Result<Vec<(String, ColumnType)>> {
    guarded(|| match &spec.format {
        Format::Text { .. } => crate::text::infer_fields(&*file, spec),
        Format::Json(options) => crate::json::infer_fields(&*file, spec, options),
        Format::Parquet | Format::Orc => columnar::infer_fields(file, spec),
    })
}

fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_panic(read)
        .unwrap_or_else(|cause| Err(Error::source(format_args!("the file is corrupt ({cause})"))))
}
