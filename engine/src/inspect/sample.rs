//! Reads the start of a file in each likely way, with the decoder that a load uses.

use std::sync::Arc;

use tideload_base::{Error, Properties, Result, SourceFile};
use tideload_formats::convert::{Zone, to_text};
use tideload_formats::{Decoder, Field, ReadSpec, Span, Wanted, infer_fields};
use tideload_planner::bind::FormatOptions;

/// How much of a file its types are found from.
const SAMPLE_BYTES: u64 = 1 << 20;
const SAMPLE_ROWS: usize = 20_000;
/// How much of a file is read for each separator and title that is tried.
const TRIAL_BYTES: u64 = 64 << 10;
const MAX_TITLE_LINES: usize = 8;
const SEPARATORS: [&str; 5] = [",", "\t", ";", "|", "\\x01"];

/// The first rows of a file, as one set of options reads them.
pub(super) struct Sample {
    /// The format options that the file was read with.
    pub options: Properties,
    /// The names of the columns, of which there is at least one.
    pub names: Vec<String>,
    /// The values of each column, as text.
    pub columns: Vec<Vec<Option<String>>>,
    /// The number of records that could not be made into a row.
    pub broken: usize,
    /// What is wrong with the first of those records.
    pub first_fault: Option<String>,
}

/// How well a way of reading text fits a file. Fits are compared field by field, from the first.
#[derive(PartialEq, PartialOrd)]
struct Fit {
    /// Whether there are several columns, and several rows of which most are whole.
    is_table: bool,
    /// Whether the first row looks like the others, and not like a title.
    is_past_title: bool,
    /// The part of the records that are whole, in tenths.
    whole_tenths: usize,
    columns: usize,
}

impl Sample {
    /// Returns the number of whole rows.
    pub(super) fn rows(&self) -> usize {
        self.columns[0].len()
    }

    fn fit(&self) -> Fit {
        let rows = self.rows();
        let columns = self.names.len();
        let mut filled_in_first_row = 0;
        for column in &self.columns {
            if let Some(Some(text)) = column.first()
                && !text.is_empty()
            {
                filled_in_first_row += 1;
            }
        }
        let starts_with_title = columns > 2 && filled_in_first_row == 1;
        Fit {
            is_table: columns > 1 && rows > self.broken && rows > 1,
            is_past_title: !starts_with_title,
            whole_tenths: rows * 10 / (rows + self.broken).max(1),
            columns,
        }
    }

    /// Whether the file was read as one record because its lines end in a bare carriage return.
    fn has_only_returns(&self) -> bool {
        let mut texts = self.columns.iter().flatten().flatten();
        self.rows() + self.broken == 1 && texts.any(|text| text.contains('\r'))
    }
}

/// Takes samples of one file.
pub(super) struct Sampler<'a> {
    /// The location of the file, whose extension suggests its format and compression.
    pub location: &'a str,
    /// The open file.
    pub file: Arc<dyn SourceFile>,
}

impl Sampler<'_> {
    /// Returns how a load with these format options would read the file.
    pub(super) fn spec(&self, options: &Properties) -> Result<ReadSpec> {
        let options = FormatOptions::take(&mut options.clone())?;
        options.spec(self.location, Zone::UTC, &mut Vec::new())
    }

    /// Samples the file as JSON, in the form that breaks the fewest records. Returns `None` if no
    /// form makes most of the records into rows.
    pub(super) fn best_json(&self, base: &Properties) -> Option<Sample> {
        let by_line = with_option(base, "format", "json");
        let across_lines = with_option(&by_line, "read_json_by_line", "false");
        let in_array = with_option(&by_line, "strip_outer_array", "true");
        let mut samples = Vec::new();
        for options in [by_line, across_lines, in_array] {
            if let Ok(sample) = self.read(options, SAMPLE_BYTES)
                && sample.rows() > sample.broken
            {
                samples.push(sample);
            }
        }
        samples.into_iter().min_by_key(|sample| sample.broken)
    }

    /// Samples the file as delimited text, with the separator that fits best, and skipping as few
    /// lines as that needs.
    pub(super) fn best_text(&self, base: &Properties) -> Result<Sample> {
        let mut text = with_option(base, "format", "csv");
        text = with_option(&text, "enclose", "\"");
        let mut best = self.read(with_option(&text, "column_separator", ","), TRIAL_BYTES)?;
        if best.has_only_returns() {
            text = with_option(&text, "line_delimiter", "\r");
        }
        for separator in SEPARATORS {
            for skipped_lines in 0..=MAX_TITLE_LINES {
                let mut options = with_option(&text, "column_separator", separator);
                if skipped_lines > 0 {
                    options = with_option(&options, "skip_lines", &skipped_lines.to_string());
                }
                let Ok(sample) = self.read(options, TRIAL_BYTES) else {
                    break;
                };
                let fit = sample.fit();
                let has_skipped_enough = sample.broken == 0 && fit.is_past_title;
                // Lines are worth skipping only if a table follows them.
                if fit > best.fit() && (fit.is_table || skipped_lines == 0) {
                    best = sample;
                }
                if has_skipped_enough {
                    break;
                }
            }
        }
        self.read(best.options, SAMPLE_BYTES)
    }

    /// Reads the first batch from the first `bytes` of the file.
    fn read(&self, options: Properties, bytes: u64) -> Result<Sample> {
        let mut spec = self.spec(&options)?;
        let fields = infer_fields(self.file.clone(), &spec)?;
        let names: Vec<String> = fields.into_iter().map(|(name, _)| name).collect();
        if names.is_empty() {
            return Err(Error::source("the file holds no rows"));
        }
        spec.fields = names.iter().map(Field::named).collect();
        spec.wanted = (0..names.len())
            .map(|field| Wanted { field, kind: None })
            .collect();

        let mut decoder = Decoder::new(Arc::new(spec));
        let span = Span {
            range: 0..bytes.min(self.file.size()),
            starts_on_record: true,
        };
        let mut reader = decoder.open(self.file.clone(), span)?;
        let Some(decoded) = decoder.next(&mut reader)? else {
            return Err(Error::source("the file holds no rows"));
        };
        let rows = decoded.rows.min(SAMPLE_ROWS);
        let mut columns = Vec::new();
        for column in &decoded.columns {
            columns.push(to_text(&column.array.slice(0, rows), Zone::UTC)?);
        }
        Ok(Sample {
            options,
            names,
            columns,
            broken: decoded.broken.len(),
            first_fault: decoded.broken.first().map(|record| record.reason.clone()),
        })
    }
}

/// Returns a copy of the options in which `key` has this value.
pub(super) fn with_option(options: &Properties, key: &str, value: &str) -> Properties {
    let mut options = options.clone();
    options.0.insert(key.to_owned(), value.to_owned());
    options
}
