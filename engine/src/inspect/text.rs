//! Finds the separator, the quotes and the dialect of delimited text, and the lines around its table.

use tideload_base::{Error, Properties, Result};
use tideload_formats::text::dialects_with_signs;

use super::sample::{Record, SAMPLE_BYTES, Sample, Sampler, with_option};

/// How much of a file is read for each separator and title that is tried.
const TRIAL_BYTES: u64 = 64 << 10;
const MAX_TITLE_LINES: usize = 20;
const SEPARATORS: [&str; 5] = [",", "\t", ";", "|", "\\x01"];
/// A row whose first value starts with one of these sums up or explains the table.
const CLOSING_WORDS: [&str; 8] = [
    "total",
    "totals",
    "grand total",
    "sum",
    "source",
    "sources",
    "note",
    "notes",
];

/// How well a way of reading text fits a file. Fits are compared field by field, from the first.
#[derive(PartialEq, PartialOrd)]
struct Fit {
    /// Whether there are several columns, and several rows of which most are whole.
    is_table: bool,
    /// Whether the first row looks like the others, and not like a title.
    is_past_title: bool,
    /// The part of the records that are whole, in tenths. Those after the last row do not count.
    whole_tenths: usize,
    starts_at_top: bool,
    columns: usize,
}

impl Fit {
    fn of(sample: &Sample) -> Self {
        let rows = sample.rows();
        let columns = sample.names.len();
        let is_filled = |column: &&Vec<Option<String>>| {
            column
                .first()
                .is_some_and(|value| value.as_deref().is_some_and(|text| !text.trim().is_empty()))
        };
        let starts_with_title = columns > 2 && sample.columns.iter().filter(is_filled).count() == 1;
        Self {
            is_table: columns > 1
                && rows > 1
                && rows > sample.broken_inside
                && rows * 2 > sample.broken,
            is_past_title: !starts_with_title,
            whole_tenths: rows * 10 / (rows + sample.broken_inside).max(1),
            starts_at_top: sample.options.get("skip_lines").is_none(),
            columns,
        }
    }
}

/// Samples the file as delimited text, in the way that fits best.
pub(super) fn best_sample(
    sampler: &Sampler,
    base: &Properties,
    doubts: &mut Vec<String>,
) -> Result<Sample> {
    let mut sample = sampler.read(best_separator(sampler, base)?, SAMPLE_BYTES)?;
    if let Some(lines) = sample.options.get("skip_lines") {
        doubts.push(format!(
            "The first {lines} line(s) look like a title, and are skipped."
        ));
    }
    if let Some(other) = in_dialect(sampler, &sample) {
        let name = other.options.get("dialect").unwrap_or_default();
        doubts.push(format!(
            "Backslashes are taken for the escapes of the dialect {name}."
        ));
        sample = other;
    }
    let last_records = sampler.last_records(&sample)?;
    let footer = &last_records[last_records
        .iter()
        .rposition(|record| !is_closing(record))
        .map_or(last_records.len(), |row| row + 1)..];
    if let Some(first) = footer.first() {
        let lines = first.lines_to_end;
        doubts.push(format!(
            "The last {lines} line(s), from {:?}, look like totals or notes, and are skipped.",
            first.text
        ));
        sample = sampler.read(
            with_option(&sample.options, "skip_footer_lines", &lines.to_string()),
            SAMPLE_BYTES,
        )?;
    }
    for (key, value, doubt) in [
        (
            "trim_spaces",
            "true",
            "Spaces come before some quotes, so the spaces around values are dropped.",
        ),
        (
            "enclose",
            "",
            "Some quotes do not pair up, so quotes are loaded as data.",
        ),
        (
            "fill_missing_fields",
            "true",
            "Some rows lack their last fields, which are loaded as NULL.",
        ),
    ] {
        if sample.broken > 0
            && let Ok(other) = sampler.read(with_option(&sample.options, key, value), SAMPLE_BYTES)
            && other.broken == 0
            && other.names.len() == sample.names.len()
        {
            doubts.push(doubt.to_owned());
            sample = other;
        }
    }
    if sample.rows() == 0 {
        return Err(Error::source(
            sample
                .first_fault
                .as_deref()
                .unwrap_or("the file holds no rows"),
        ));
    }
    Ok(sample)
}

/// Returns the options with the separator that fits best, skipping as few lines as that needs.
fn best_separator(sampler: &Sampler, base: &Properties) -> Result<Properties> {
    let mut text = with_option(&with_option(base, "format", "csv"), "enclose", "\"");
    let mut best = sampler.read(with_option(&text, "column_separator", ","), TRIAL_BYTES)?;
    if best.text.contains(&b'\r') && !best.text.contains(&b'\n') {
        text = with_option(&text, "line_delimiter", "\r");
        best = sampler.read(with_option(&text, "column_separator", ","), TRIAL_BYTES)?;
    }
    for separator in SEPARATORS {
        for skipped_lines in 0..=MAX_TITLE_LINES {
            let mut options = with_option(&text, "column_separator", separator);
            if skipped_lines > 0 {
                options = with_option(&options, "skip_lines", &skipped_lines.to_string());
            }
            let Ok(sample) = sampler.read(options, TRIAL_BYTES) else {
                break;
            };
            let fit = Fit::of(&sample);
            let has_skipped_enough = fit.is_table && fit.is_past_title && fit.whole_tenths >= 9;
            // Lines are worth skipping only if a table follows them, and is longer than they are.
            let is_worth_it = skipped_lines == 0
                || (fit.is_table && (!Fit::of(&best).is_table || sample.rows() > skipped_lines));
            if fit > Fit::of(&best) && is_worth_it {
                best = sample;
            }
            if has_skipped_enough {
                break;
            }
        }
    }
    Ok(best.options)
}

/// Reads the file in the dialect that its backslashes point to, if that breaks no more records.
fn in_dialect(sampler: &Sampler, sample: &Sample) -> Option<Sample> {
    let separator = sample.options.get("column_separator")?;
    let name =
        dialects_with_signs(&sample.text, separator.as_bytes(), separator != "\t").first()?;
    let mut options = with_option(&sample.options, "dialect", name);
    options.take("enclose");
    let other = sampler.read(options, SAMPLE_BYTES).ok()?;
    (other.broken <= sample.broken).then_some(other)
}

/// Whether a record at the end of a file is likely no row of its table.
fn is_closing(record: &Record) -> bool {
    let Some(values) = &record.values else {
        return record.is_prose;
    };
    let filled: Vec<&str> = values
        .iter()
        .flatten()
        .map(|value| value.trim())
        .filter(|value| !value.is_empty())
        .collect();
    let first = filled.first().copied().unwrap_or_default().to_lowercase();
    let is_closing_word =
        CLOSING_WORDS.contains(&first.split(':').next().unwrap_or_default().trim());
    values.len() > 1
        && (is_closing_word
            || (values.len() > 2 && filled.len() == 1 && first.split(' ').count() > 3))
}
