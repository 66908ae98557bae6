//! Finds a file's format and its columns.

use std::sync::Arc;

use tideload_base::{Error, FileVersion, Properties, Result, SourceFile};
use tideload_formats::{Format, infer_fields};

use super::columns::Guess;
use super::sample::{Sample, Sampler, with_option};
use super::{header, json, text};

/// The length of the longest byte order mark.
const MAX_MARK_BYTES: u64 = 3;

/// How a file seems to be laid out.
pub(super) struct Layout {
    /// The format options with which a load should read the file.
    pub options: Properties,
    /// What each column seems to be.
    pub columns: Vec<Guess>,
    /// Whether the file names the types itself.
    pub is_typed: bool,
    /// Sentences for the user about the guesses that concern the whole file.
    pub doubts: Vec<String>,
}

impl Layout {
    /// Tries the file in the typed formats, as JSON and as delimited text, in that order.
    pub(super) fn of(version: &FileVersion, file: Arc<dyn SourceFile>) -> Result<Self> {
        let sampler = Sampler {
            location: &version.location,
            file,
        };
        if version.size == 0 {
            return Err(Error::source("the file holds no rows"));
        }
        if let Some(layout) = Self::of_typed(&sampler)? {
            return Ok(layout);
        }
        let options = encoding_options(version, sampler.file.as_ref())?;
        let mut doubts = Vec::new();
        let sample = match json::best_sample(&sampler, &options, &mut doubts)? {
            Some(sample) => sample,
            None if matches!(
                sampler.spec(&Properties::default())?.format,
                Format::Json(_)
            ) =>
            {
                return Err(Error::source(
                    "the file is named as JSON, but does not start with valid JSON records. A load names the first bad line",
                ));
            }
            None => {
                let mut sample = text::best_sample(&sampler, &options, &mut doubts)?;
                header::take(&mut sample, &mut doubts);
                sample
            }
        };
        Ok(Self::of_sample(sample, doubts))
    }

    /// Reads the schema of a file that has one.
    fn of_typed(sampler: &Sampler) -> Result<Option<Self>> {
        let by_name = sampler.spec(&Properties::default())?;
        for format in ["parquet", "orc", "avro", "arrow"] {
            let options = with_option(&Properties::default(), "format", format);
            let spec = sampler.spec(&options)?;
            let fields = match infer_fields(sampler.file.clone(), &spec) {
                Ok(fields) if !fields.is_empty() => fields,
                // A file that is named for this format is damaged, and not in some other format.
                Err(error) if spec.format == by_name.format => return Err(error),
                _ => continue,
            };
            return Ok(Some(Self {
                options,
                columns: fields
                    .into_iter()
                    .map(|(name, kind)| Guess::certain(name, kind))
                    .collect(),
                is_typed: true,
                doubts: Vec::new(),
            }));
        }
        Ok(None)
    }

    /// Guesses at each column of a sample that holds only data.
    fn of_sample(sample: Sample, doubts: Vec<String>) -> Self {
        let mut columns = Vec::new();
        for (name, values) in sample.names.into_iter().zip(&sample.columns) {
            columns.push(Guess::of(name, values));
        }
        Self {
            options: sample.options,
            columns,
            is_typed: false,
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
