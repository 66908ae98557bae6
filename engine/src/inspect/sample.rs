//! Reads the start or the end of a file, with the decoder that a load uses.

use std::ops::Range;
use std::sync::Arc;

use tideload_base::{Error, Properties, Result, SourceFile};
use tideload_formats::convert::{Zone, to_text};
use tideload_formats::{
    BatchLimit, Decoded, Decoder, Field, Origin, ReadSpec, Span, Wanted, abridge, count_lines,
    infer_fields,
};
use tideload_planner::bind::FormatOptions;

/// How much of a file its types are first found from.
pub(super) const SAMPLE_BYTES: u64 = 1 << 20;
const SAMPLE_ROWS: usize = 20_000;
/// How much of the end of a file is searched for a footer, and how many records of that.
const END_BYTES: u64 = 64 << 10;
const END_RECORDS: usize = 30;
/// A larger file that can only be read from its start is not searched for a footer.
const MAX_UNSPLIT_BYTES: u64 = 32 << 20;

/// The first rows of a file, as one set of options reads them.
pub(super) struct Sample {
    /// The format options that the file was read with.
    pub options: Properties,
    /// The names of the columns, of which there is at least one.
    pub names: Vec<String>,
    /// The values of each column, as text.
    pub columns: Vec<Vec<Option<String>>>,
    /// The text that was read.
    pub text: Vec<u8>,
    /// The number of records that could not be made into a row.
    pub broken: usize,
    /// The number of those that a row follows.
    pub broken_inside: usize,
    /// What is wrong with the first of those records.
    pub first_fault: Option<String>,
}

impl Sample {
    /// Returns the number of whole rows.
    pub(super) fn rows(&self) -> usize {
        self.columns[0].len()
    }
}

/// One of the last records of a file.
pub(super) struct Record {
    /// The record as a message shows it.
    pub text: String,
    /// Its values, unless it could not be made into a row.
    pub values: Option<Vec<Option<String>>>,
    /// Whether it is one line, in which no separator comes without a space after it.
    pub is_prose: bool,
    /// How many lines there are from its start to the end of the file.
    pub lines_to_end: u64,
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

    /// Reads the first batch from the first `bytes` of the file.
    pub(super) fn read(&self, options: Properties, bytes: u64) -> Result<Sample> {
        let spec = self.spec(&options)?;
        let fields = infer_fields(self.file.clone(), &spec)?;
        let names: Vec<String> = fields.into_iter().map(|(name, _)| name).collect();
        let no_rows = || Error::source("the file holds no rows");
        if names.is_empty() {
            return Err(no_rows());
        }
        let mut spec = with_text_fields(spec, &names);
        // A file that cannot be split is read a batch at a time.
        spec.limit = BatchLimit::within(64 * bytes as usize);
        let mut decoder = Decoder::new(Arc::new(spec));
        let mut reader =
            decoder.open(self.file.clone(), Span::whole(bytes.min(self.file.size())))?;
        let decoded = decoder.next(&mut reader)?.ok_or_else(no_rows)?;
        let columns = texts_of(&decoded, 0..decoded.rows.min(SAMPLE_ROWS))?;
        let Origin::Text {
            bytes: text, rows, ..
        } = decoded.origin
        else {
            return Err(Error::internal("a sample is text"));
        };
        let last_row = rows.last().map_or(u32::MAX, |row| row.start);
        Ok(Sample {
            options,
            names,
            columns,
            text,
            broken: decoded.broken.len(),
            broken_inside: decoded
                .broken
                .iter()
                .filter(|record| record.span.start < last_row)
                .count(),
            first_fault: decoded.broken.first().map(|record| record.reason.clone()),
        })
    }

    /// Reads the last records of delimited text, in the way that a sample was read.
    pub(super) fn last_records(&self, sample: &Sample) -> Result<Vec<Record>> {
        let spec = with_text_fields(self.spec(&sample.options)?, &sample.names);
        let separator = spec
            .dialect()
            .map(|dialect| dialect.separator.clone())
            .unwrap_or_default();
        let size = self.file.size();
        let mut span = Span::whole(size);
        if spec.is_splittable() && size > END_BYTES {
            span.range.start = size - END_BYTES;
            span.starts_on_record = false;
        } else if size > MAX_UNSPLIT_BYTES {
            return Ok(Vec::new());
        }
        let mut decoder = Decoder::new(Arc::new(spec));
        let mut reader = decoder.open(self.file.clone(), span)?;
        let mut records = Vec::new();
        while let Some(batch) = decoder.next(&mut reader)? {
            records = last_records_of(&batch, &separator)?;
        }
        Ok(records)
    }
}

fn with_text_fields(mut spec: ReadSpec, names: &[String]) -> ReadSpec {
    spec.fields = names.iter().map(Field::named).collect();
    spec.wanted = (0..names.len())
        .map(|field| Wanted { field, kind: None })
        .collect();
    spec
}

fn texts_of(batch: &Decoded, rows: Range<usize>) -> Result<Vec<Vec<Option<String>>>> {
    let columns = batch.columns.iter();
    columns
        .map(|column| to_text(&column.array.slice(rows.start, rows.len()), Zone::UTC))
        .collect()
}

fn last_records_of(batch: &Decoded, separator: &[u8]) -> Result<Vec<Record>> {
    let Origin::Text {
        bytes,
        rows,
        terminator,
        ..
    } = &batch.origin
    else {
        return Ok(Vec::new());
    };
    let mut spans: Vec<(&Range<u32>, Option<usize>)> = rows.iter().zip((0..).map(Some)).collect();
    spans.extend(batch.broken.iter().map(|record| (&record.span, None)));
    spans.sort_by_key(|(span, _)| span.start);
    let mut records = Vec::new();
    for (span, row) in &spans[spans.len().saturating_sub(END_RECORDS)..] {
        let text = &bytes[span.start as usize..span.end as usize];
        let mut values = None;
        if let Some(row) = *row {
            values = Some(texts_of(batch, row..row + 1)?.concat());
        }
        let spaced = [separator, b" "].concat();
        let inner = text.trim_ascii_end();
        records.push(Record {
            text: abridge(inner),
            values,
            is_prose: count_lines(inner, terminator) == 0
                && count_lines(inner, separator) == count_lines(inner, &spaced),
            lines_to_end: count_lines(&bytes[span.start as usize..], terminator)
                + u64::from(!bytes.ends_with(terminator)),
        });
    }
    Ok(records)
}

/// Returns a copy of the options in which `key` has this value.
pub(super) fn with_option(options: &Properties, key: &str, value: &str) -> Properties {
    let mut options = options.clone();
    options.0.insert(key.to_owned(), value.to_owned());
    options
}
