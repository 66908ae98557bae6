//! Lists the files of a glob, and reads files for a query. A query has no filter ratio: a bad row fails it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, BooleanArray, UInt32Array};
use arrow::compute::filter;
use tideload_base::paths::path_values;
use tideload_base::{ColumnType, Error, FileVersion, Result};
use tideload_formats::convert::{Change, ColumnBuilder, Zone, widen};
use tideload_formats::table::{Entry, InTable};
use tideload_formats::{Decoded, Decoder, Origin, ReadSpec, Span, count_lines, explain_value};
use tideload_planner::bind::FormatOptions;
use tideload_stores::Stores;

use super::relation::Sample;
pub(crate) use super::relation::ScanFile;

/// The files that the globs match, in order of name, and the different ways in which they are read.
pub(crate) fn list_files(
    stores: &Stores,
    globs: &[String],
    options: &FormatOptions,
    path_keys: &[String],
    zone: Zone,
    notes: &mut Vec<String>,
) -> Result<(Vec<ReadSpec>, Vec<ScanFile>)> {
    let mut listed = Vec::new();
    let mut unmatched = Vec::new();
    for glob in globs {
        let found = stores.glob(glob)?;
        unmatched.extend(found.is_empty().then(|| format!("{glob} matches no file")));
        listed.extend(found);
    }
    if listed.is_empty() {
        return Err(Error::source(format_args!(
            "No source files found in the specified paths: [{}]",
            globs.join(", ")
        )));
    }
    notes.append(&mut unmatched);
    listed.sort_by(|one, other| one.location.cmp(&other.location));
    listed.dedup_by(|one, other| one.location == other.location);
    let (mut specs, mut files) = (Vec::<ReadSpec>::new(), Vec::new());
    for file in listed {
        let mut remarks = Vec::new();
        let own = options.spec(&file.location, zone, &mut remarks)?;
        let spec = specs
            .iter()
            .position(|known| (&known.format, known.compression) == (&own.format, own.compression));
        let spec = spec.unwrap_or_else(|| {
            notes.append(&mut remarks);
            specs.push(own);
            specs.len() - 1
        });
        files.push(ScanFile {
            path_values: path_values(file.name(), path_keys)?,
            file,
            spec,
            entry: Entry::default(),
        });
    }
    Ok((specs, files))
}

/// Where a column of a scan comes from.
pub(super) enum Column {
    Wanted(usize),
    PathKey(usize, ColumnType),
}

pub(super) struct Reader {
    pub stores: Arc<Stores>,
    pub specs: Vec<Arc<ReadSpec>>,
    pub columns: Vec<Column>,
    /// With the columns that it hashes.
    pub sample: Option<(Vec<Column>, Sample)>,
    pub notes: Arc<Mutex<BTreeSet<String>>>,
}

impl Reader {
    /// Gives `take` the columns and the number of rows of each batch, until it returns false.
    pub(super) fn read(
        &self,
        file: &ScanFile,
        range: Range<u64>,
        mut take: impl FnMut(Vec<ArrayRef>, usize) -> Result<bool>,
    ) -> Result<bool> {
        let spec = &self.specs[file.spec];
        decode(&self.stores, file, spec, range, |decoded| {
            check(&decoded, spec)?;
            let notes = decoded
                .notes
                .iter()
                .map(|note| format!("{}: {note}", file.file.name()));
            self.notes
                .lock()
                .into_iter()
                .for_each(|mut known| known.extend(notes.clone()));
            let column = |column: &Column| match column {
                Column::Wanted(wanted) => widen(&decoded.columns[*wanted].array),
                Column::PathKey(key, kind) => {
                    let value = widen(
                        &ColumnBuilder::single(kind, spec.zone, file.path_values[*key].as_deref())
                            .array,
                    )?;
                    Ok(arrow::compute::take(
                        &value,
                        &UInt32Array::from_value(0, decoded.rows),
                        None,
                    )?)
                }
            };
            let columns = self
                .columns
                .iter()
                .map(column)
                .collect::<Result<Vec<_>>>()?;
            let Some((hashed, sample)) = &self.sample else {
                return take(columns, decoded.rows);
            };
            let hashed = hashed.iter().map(column).collect::<Result<Vec<_>>>()?;
            let buckets = sample.bucketing.assign(&sample.table, &hashed)?;
            let is_kept: BooleanArray = buckets
                .into_iter()
                .map(|bucket| Some(bucket == sample.bucket))
                .collect();
            take(
                columns
                    .iter()
                    .map(|column| filter(column, &is_kept))
                    .collect::<Result<_, _>>()?,
                is_kept.true_count(),
            )
        })
    }
}

/// Returns whether `take` wanted all of it.
fn decode(
    stores: &Stores,
    ScanFile { file, entry, .. }: &ScanFile,
    spec: &Arc<ReadSpec>,
    range: Range<u64>,
    mut take: impl FnMut(Decoded) -> Result<bool>,
) -> Result<bool> {
    let read = || {
        let mut decoder = Decoder::new(spec.clone());
        let opened = stores.at(&file.location)?.open(
            file,
            if file.size < 1 << 20 {
                0..file.size
            } else {
                0..0
            },
        )?;
        let open = |deletes: &FileVersion| stores.at(&deletes.location)?.open(deletes, 0..0);
        let table = InTable {
            location: &file.location,
            entry,
            open: &open,
        };
        let mut reader = decoder.open_in_table(
            opened,
            Span {
                range,
                starts_on_record: true,
            },
            table,
        )?;
        while let Some(decoded) = decoder.next(&mut reader)? {
            if !take(decoded)? {
                return Ok(false);
            }
        }
        Ok(true)
    };
    read().map_err(|error: Error| error.at(file.name()))
}

fn check(decoded: &Decoded, spec: &ReadSpec) -> Result<()> {
    let line_at = |start: u32| match &decoded.origin {
        Origin::Text {
            bytes,
            lines_before,
            terminator,
            ..
        } => {
            format!(
                "line {}",
                lines_before + count_lines(&bytes[..start as usize], terminator) + 1
            )
        }
        Origin::Rows(_) => String::new(),
    };
    if let Some(record) = decoded.broken.first() {
        return Err(Error::source(format_args!(
            "{}: {}",
            line_at(record.span.start),
            record.reason
        )));
    }
    for (wanted, converted) in spec.wanted.iter().zip(&decoded.columns) {
        // A source's nanoseconds are shown as microseconds, unless its column is declared with more digits.
        let is_forced = |change| {
            change == Change::Rounded
                && matches!(
                    wanted.kind,
                    Some(ColumnType::DateTime(6) | ColumnType::TimestampTz)
                )
        };
        let Some((issue, kind)) = converted
            .issues
            .iter()
            .find(|issue| !is_forced(issue.change))
            .zip(wanted.kind.as_ref())
        else {
            continue;
        };
        let place = match &decoded.origin {
            Origin::Text { rows, .. } => line_at(rows[issue.row].start),
            Origin::Rows(positions) => format!("row {}", positions.of(issue.row) + 1),
        };
        let name = &spec.fields[wanted.field].name;
        let cause = match issue.change.is_fault() {
            true => explain_value(&issue.value, issue.change, kind, name),
            false => format!(
                "{:?} would be changed to fit {kind}: give a wider type in csv_schema",
                issue.value
            ),
        };
        return Err(Error::source(format_args!(
            "{place}, column {name}: {cause}"
        )));
    }
    Ok(())
}
