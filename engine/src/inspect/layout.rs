//! Finds a file's format, its header and its columns.

use std::collections::HashSet;
use std::sync::Arc;

use tideload_base::{ColumnType, Error, FileVersion, Properties, Result, SourceFile};
use tideload_formats::infer_fields;

use super::columns::Guess;
use super::sample::{Sample, Sampler, with_option};

/// The length of the longest byte order mark.
const MAX_MARK_BYTES: u64 = 3;

/// How a file seems to be laid out.
pub(super) struct Layout {
    /// The format options with which a load should read the file.
    pub options: Properties,
    /// What each column seems to be.
    pub columns: Vec<Guess>,
    /// Sentences for the user about the guesses that concern the whole file.
    pub doubts: Vec<String>,
}

impl Layout {
    /// Tries the file as Parquet, ORC, JSON and delimited text, in that order.
    pub(super) fn of(version: &FileVersion, file: Arc<dyn SourceFile>) -> Result<Self> {
        let sampler = Sampler {
            location: &version.location,
            file,
        };
        if let Some(layout) = Self::of_columnar(version, &sampler)? {
            return Ok(layout);
        }
        let options = encoding_options(version, sampler.file.as_ref())?;
        if let Some(sample) = sampler.best_json(&options) {
            return Ok(Self::of_sample(sample, Vec::new()));
        }
        Self::of_text(sampler.best_text(&options)?)
    }

    /// Reads the schema of a Parquet or ORC file. Any other file gives `None`.
    fn of_columnar(version: &FileVersion, sampler: &Sampler) -> Result<Option<Self>> {
        let is_named_columnar = sampler.spec(&Properties::default())?.is_columnar();
        if version.size == 0 {
            return Ok(None);
        }
        for format in ["parquet", "orc"] {
            let options = with_option(&Properties::default(), "format", format);
            let is_named_so =
                is_named_columnar && version.location.to_lowercase().ends_with(format);
            let fields = match infer_fields(sampler.file.clone(), &sampler.spec(&options)?) {
                Ok(fields) => fields,
                // A file that is named for this format is damaged, and not in some other format.
                Err(error) if is_named_so => return Err(error),
                Err(_) => continue,
            };
            if fields.is_empty() {
                continue;
            }
            let columns = fields
                .into_iter()
                .map(|(name, kind)| Guess::certain(name, kind))
                .collect();
            return Ok(Some(Self {
                options,
                columns,
                doubts: Vec::new(),
            }));
        }
        Ok(None)
    }

    /// Decides whether the first row of delimited text names the columns.
    fn of_text(mut sample: Sample) -> Result<Self> {
        if sample.rows() == 0 {
            let fault = sample.first_fault.as_deref();
            return Err(Error::source(fault.unwrap_or("the file holds no rows")));
        }
        let mut doubts = Vec::new();
        let skipped_lines: usize = match sample.options.get("skip_lines") {
            Some(lines) => lines.parse().unwrap_or(0),
            None => 0,
        };
        if skipped_lines > 0 {
            doubts.push(format!(
                "The first {skipped_lines} line(s) look like a title, and are skipped."
            ));
        }
        if first_row_stands_out(&sample) {
            take_header(&mut sample, skipped_lines);
        } else if first_row_could_be_names(&sample) {
            take_header(&mut sample, skipped_lines);
            let doubt = "The first row is taken as names. If it is not, use FORMAT AS \"csv\".";
            doubts.push(doubt.to_owned());
        } else {
            let doubt =
                "The first row is taken as data. If it is not, use FORMAT AS \"csv_with_names\".";
            doubts.push(doubt.to_owned());
        }
        Ok(Self::of_sample(sample, doubts))
    }

    /// Guesses at each column of a sample that holds only data.
    fn of_sample(sample: Sample, mut earlier_doubts: Vec<String>) -> Self {
        let mut doubts = vec![format!(
            "The types come from the first {} rows. A later value that does not fit is a bad row.",
            sample.rows()
        )];
        doubts.append(&mut earlier_doubts);
        if let Some(fault) = sample.first_fault {
            doubts.push(format!(
                "{} sampled row(s) are bad, \
                 and cancel the load unless max_filter_ratio is set: {fault}",
                sample.broken
            ));
        }
        let mut columns = Vec::new();
        for (name, values) in sample.names.into_iter().zip(&sample.columns) {
            columns.push(Guess::of(name, values));
        }
        Self {
            options: sample.options,
            columns,
            doubts,
        }
    }
}

/// Returns options that name the file's encoding, if a byte order mark shows that it is not UTF-8.
fn encoding_options(version: &FileVersion, file: &dyn SourceFile) -> Result<Properties> {
    let start = 0..version.size.min(MAX_MARK_BYTES);
    let head = file.ranges(std::slice::from_ref(&start))?.remove(0);
    let options = Properties::default();
    if let Some((encoding, _)) = encoding_rs::Encoding::for_bom(&head)
        && encoding != encoding_rs::UTF_8
    {
        return Ok(with_option(&options, "encoding", encoding.name()));
    }
    Ok(options)
}

fn is_text(values: &[Option<String>]) -> bool {
    Guess::of(String::new(), values).kind == ColumnType::String
}

/// Whether most columns that have a type below the first row would lose it with that row.
fn first_row_stands_out(sample: &Sample) -> bool {
    let mut typed = 0;
    let mut typed_only_below = 0;
    for column in &sample.columns {
        if !is_text(&column[1..]) {
            typed += 1;
            if is_text(column) {
                typed_only_below += 1;
            }
        }
    }
    typed_only_below * 2 > typed
}

/// Whether every value of the first row is text that does not appear again below it.
fn first_row_could_be_names(sample: &Sample) -> bool {
    sample
        .columns
        .iter()
        .all(|column| is_text(&column[..1]) && !column[1..].contains(&column[0]))
}

/// Takes the first row out of the sample as the names of its columns, and changes the options so
/// that a load does not read that row as data.
fn take_header(sample: &mut Sample, skipped_lines: usize) {
    let mut seen = HashSet::new();
    let mut are_all_usable = true;
    for (name, column) in sample.names.iter_mut().zip(&mut sample.columns) {
        let header = column.remove(0).unwrap_or_default();
        let header = header.trim();
        if !header.is_empty() && seen.insert(header.to_lowercase()) {
            *name = header.to_owned();
        } else {
            *name = format!("{header}_{name}");
            are_all_usable = false;
        }
    }
    // A header with an empty or repeated name cannot name the fields, so the load skips it.
    sample.options = if are_all_usable {
        with_option(&sample.options, "format", "csv_with_names")
    } else {
        with_option(
            &sample.options,
            "skip_lines",
            &(skipped_lines + 1).to_string(),
        )
    };
}
