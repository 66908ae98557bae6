//! Reads files for a query. A query has no filter ratio, so one bad row fails it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, BooleanArray, UInt32Array};
use arrow::compute::{filter, take};
use tideload_base::{ColumnType, Error, FileVersion, Result};
use tideload_formats::convert::{Change, ColumnBuilder, Zone, widen};
use tideload_formats::table::InTable;
use tideload_formats::{
    BatchLimit, Decoded, Decoder, FieldFilter, Misfit, Origin, ReadSpec, Span, Wanted, count_lines,
};
use tideload_planner::bind::PATH_VALUE_BYTES;
use tideload_stores::Stores;

use super::file_set::{FileSet, Files, Sample, ScanFile};
use super::warnings::{EmptyFiles, describe_blank_rows, describe_dropped_member};

/// A file that is smaller than this is fetched whole as it is opened.
const SMALL_FILE_BYTES: u64 = 1 << 20;

/// Some rows of a scan.
pub(super) struct ScannedRows {
    /// The columns that the scan was asked for.
    pub columns: Vec<ArrayRef>,
    /// The number of rows, which is needed because `count(*)` asks for no column.
    pub count: usize,
}

/// Whether a query wants more rows. It stops wanting them at its LIMIT, or when it fails.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Demand {
    /// The scan should go on.
    More,
    /// The scan should stop.
    Enough,
}

/// Where a column of a scan comes from.
enum ColumnSource {
    /// The column is decoded from the file, and has this index among the decoded columns.
    Decoded(usize),
    /// The column repeats one of the file's path values.
    PathKey { index: usize, kind: ColumnType },
    /// The column repeats the file's name.
    FileName,
    /// The column has the line of each row.
    LineNumber,
}

/// A TABLESAMPLE clause, with the columns that it hashes.
struct Sampling {
    sample: Sample,
    hashed: Vec<ColumnSource>,
}

/// Reads the files of one scan. All the scan's threads share it.
pub(super) struct Reader {
    stores: Arc<Stores>,
    specs: Vec<Arc<ReadSpec>>,
    columns: Vec<ColumnSource>,
    sampling: Option<Sampling>,
    notes: Arc<Mutex<BTreeSet<String>>>,
}

impl Reader {
    /// Prepares to read the columns that `projection` numbers. What the decoders have to say about
    /// the files is added to `notes`.
    pub(super) fn new(
        set: &FileSet,
        projection: &[usize],
        mut filters: Vec<FieldFilter>,
        mut limit: BatchLimit,
        notes: Arc<Mutex<BTreeSet<String>>>,
    ) -> Self {
        // A decoder knows nothing of path keys.
        filters.retain(|filter| filter.field < set.fields.len());
        let mut wanted = Vec::new();
        let columns = column_sources(set, projection, &mut wanted);
        let mut sampling = None;
        if let Some(sample) = &set.sample {
            sampling = Some(Sampling {
                sample: sample.clone(),
                hashed: column_sources(set, &sample.bucketing.columns, &mut wanted),
            });
        }
        let is_path_key = |source: &&ColumnSource| {
            matches!(
                source,
                ColumnSource::PathKey { .. } | ColumnSource::FileName
            )
        };
        limit = limit.with_added(columns.iter().filter(is_path_key).count() * PATH_VALUE_BYTES);
        let mut specs = Vec::new();
        for spec in &set.specs {
            specs.push(Arc::new(ReadSpec {
                fields: set.fields.clone(),
                wanted: wanted.clone(),
                filters: filters.clone(),
                limit,
                ..spec.clone()
            }));
        }
        if let Ok(mut notes) = notes.lock() {
            notes.extend(warnings_about(set, &wanted));
        }
        Self {
            stores: set.stores.clone(),
            specs,
            columns,
            sampling,
            notes,
        }
    }

    /// Reads a range of a file's bytes, and sends its rows for as long as more are wanted.
    pub(super) fn read(
        &self,
        file: &ScanFile,
        range: Range<u64>,
        send: &impl Fn(ScannedRows) -> Result<Demand>,
    ) -> Result<Demand> {
        let version = &file.file;
        let spec = &self.specs[file.spec];
        let mut decoder = Decoder::new(spec.clone());
        let prefetched = if version.size < SMALL_FILE_BYTES {
            0..version.size
        } else {
            0..0
        };
        let opened = self
            .stores
            .at(&version.location)?
            .open(version, prefetched)?;
        let open_deletes =
            |deletes: &FileVersion| self.stores.at(&deletes.location)?.open(deletes, 0..0);
        let table = InTable {
            location: &version.location,
            entry: &file.entry,
            open: &open_deletes,
        };
        let span = Span {
            range,
            starts_on_record: true,
        };
        let mut input = decoder.open_in_table(opened, span, table)?;
        let mut blank_rows = 0;
        while let Some(decoded) = decoder.next(&mut input)? {
            refuse_bad_rows(&decoded, spec).map_err(|error| match &decoded.member {
                Some(member) => error.at(member),
                None => error,
            })?;
            blank_rows += decoded.blank_rows;
            for note in decoded
                .notes
                .iter()
                .cloned()
                .chain(notes_on_values(&decoded, spec))
            {
                self.note(version, &note);
            }
            if send(self.rows_of(&decoded, file, spec.zone)?)? == Demand::Enough {
                return Ok(Demand::Enough);
            }
        }
        if blank_rows > 0 {
            self.note(version, &describe_blank_rows(blank_rows));
        }
        Ok(Demand::More)
    }

    fn note(&self, file: &FileVersion, text: &str) {
        if let Ok(mut notes) = self.notes.lock() {
            notes.insert(format!("{}: {text}", file.name()));
        }
    }

    /// Makes the scan's columns from a decoded batch, and leaves out rows that are not sampled.
    fn rows_of(&self, decoded: &Decoded, file: &ScanFile, zone: Zone) -> Result<ScannedRows> {
        let columns = build_columns(&self.columns, decoded, file, zone)?;
        let Some(Sampling { sample, hashed }) = &self.sampling else {
            return Ok(ScannedRows {
                columns,
                count: decoded.rows,
            });
        };
        let hashed = build_columns(hashed, decoded, file, zone)?;
        let buckets = sample.bucketing.assign(&sample.table, &hashed)?;
        let is_kept: BooleanArray = buckets
            .into_iter()
            .map(|bucket| Some(bucket == sample.bucket))
            .collect();
        let mut kept = Vec::new();
        for column in &columns {
            kept.push(filter(column, &is_kept)?);
        }
        Ok(ScannedRows {
            columns: kept,
            count: is_kept.true_count(),
        })
    }
}

/// Finds where each of `columns` comes from, and adds those that must be decoded to `wanted`.
fn column_sources(set: &FileSet, columns: &[usize], wanted: &mut Vec<Wanted>) -> Vec<ColumnSource> {
    let mut sources = Vec::new();
    for &column in columns {
        if let Some(kind) = set.kinds.get(column) {
            sources.push(ColumnSource::Decoded(wanted.len()));
            wanted.push(Wanted {
                field: column,
                kind: Some(kind.clone()),
            });
            continue;
        }
        let index = column - set.fields.len();
        sources.push(match set.path_keys.get(index) {
            Some((_, kind)) => ColumnSource::PathKey {
                index,
                kind: kind.clone(),
            },
            None if index == set.path_keys.len() => ColumnSource::FileName,
            None => ColumnSource::LineNumber,
        });
    }
    sources
}

fn build_columns(
    sources: &[ColumnSource],
    decoded: &Decoded,
    file: &ScanFile,
    zone: Zone,
) -> Result<Vec<ArrayRef>> {
    let repeated = |kind: &ColumnType, text: Option<&str>| -> Result<ArrayRef> {
        let value = widen(&ColumnBuilder::single(kind, zone, text).array)?;
        // Taking row 0 again and again repeats the value for every row.
        Ok(take(
            &value,
            &UInt32Array::from_value(0, decoded.rows),
            None,
        )?)
    };
    let mut columns = Vec::new();
    for source in sources {
        let column = match source {
            ColumnSource::Decoded(index) => widen(&decoded.columns[*index].array)?,
            ColumnSource::PathKey { index, kind } => {
                repeated(kind, file.path_values[*index].as_deref())?
            }
            ColumnSource::FileName => repeated(&ColumnType::String, Some(file.file.name()))?,
            ColumnSource::LineNumber => Arc::new(decoded.line_numbers()),
        };
        columns.push(column);
    }
    Ok(columns)
}

/// Fails if a record of the batch is broken, or if a value had to be changed to fit its type.
fn refuse_bad_rows(decoded: &Decoded, spec: &ReadSpec) -> Result<()> {
    if let Some(record) = decoded.broken.first() {
        let line = line_at(&decoded.origin, record.span.start);
        return Err(Error::source(format_args!("{line}: {}", record.reason)));
    }
    for (wanted, converted) in spec.wanted.iter().zip(&decoded.columns) {
        let Some(kind) = &wanted.kind else {
            continue;
        };
        let mut issues = converted.issues.iter();
        let Some(issue) = issues.find(|issue| !is_allowed(issue.change, kind)) else {
            continue;
        };
        let place = match &decoded.origin {
            Origin::Text { rows, .. } => line_at(&decoded.origin, rows[issue.row].start),
            Origin::Rows(positions) => format!("row {}", positions.of(issue.row) + 1),
        };
        let name = &spec.fields[wanted.field].name;
        let cause = if issue.change.is_fault() {
            let misfit = Misfit {
                column: name,
                kind,
                read_as: Some((spec, wanted.field)),
            };
            misfit.explain(issue)
        } else {
            format!(
                "{:?} would be changed to fit {kind}: give a wider type in csv_schema",
                issue.value
            )
        };
        return Err(Error::source(format_args!(
            "{place}, column {name}: {cause}"
        )));
    }
    Ok(())
}

/// Names the members of structs that a batch has left out.
fn notes_on_values(decoded: &Decoded, spec: &ReadSpec) -> Vec<String> {
    let mut notes = Vec::new();
    for (wanted, converted) in spec.wanted.iter().zip(&decoded.columns) {
        if let Some(issue) = converted
            .issues
            .iter()
            .find(|issue| issue.change == Change::MemberDropped)
        {
            notes.push(describe_dropped_member(
                &spec.fields[wanted.field].name,
                &issue.value,
            ));
        }
    }
    notes
}

/// Returns the warnings that are known before any file is read.
fn warnings_about(set: &FileSet, wanted: &[Wanted]) -> Vec<String> {
    let Files::Listed(files) = &set.files else {
        return Vec::new();
    };
    let mut empty_files = EmptyFiles::default();
    for file in files {
        empty_files.add(&file.file, &set.specs[file.spec]);
    }
    let mut as_text = Vec::new();
    for wanted in wanted {
        if !set.is_declared && wanted.kind == Some(ColumnType::String) {
            as_text.push(set.fields[wanted.field].name.as_str());
        }
    }
    let of_spellings = set.specs[0]
        .spellings
        .as_ref()
        .and_then(|spellings| spellings.warning_for_text(&as_text));
    empty_files
        .warning()
        .into_iter()
        .chain(of_spellings)
        .collect()
}

/// Whether a query may change a value in this way. A source's nanoseconds are shown as
/// microseconds, unless its column is declared with more digits.
fn is_allowed(change: Change, kind: &ColumnType) -> bool {
    match change {
        Change::Rounded => matches!(kind, ColumnType::DateTime(6) | ColumnType::TimestampTz),
        Change::MemberDropped => true,
        _ => false,
    }
}

/// Names the line that holds the byte at `offset` of a batch. A columnar file has no lines.
fn line_at(origin: &Origin, offset: u32) -> String {
    let Origin::Text {
        bytes,
        lines_before,
        terminator,
        ..
    } = origin
    else {
        return String::new();
    };
    let lines_in_batch = count_lines(&bytes[..offset as usize], terminator);
    format!("line {}", lines_before + lines_in_batch + 1)
}
