//! Finds a file's format by reading its start in each likely way, with the decoder that a load uses.

use std::collections::HashSet;
use std::sync::Arc;

use tideload_base::{ColumnType, Error, FileVersion, Properties, Result, SourceFile};
use tideload_formats::convert::{Zone, to_text};
use tideload_formats::{Decoder, Field, ReadSpec, Span, Wanted, infer_fields};
use tideload_planner::bind::FormatOptions;

use super::columns::Guess;

const SAMPLE_BYTES: u64 = 1 << 20;
const SAMPLE_ROWS: usize = 20_000;
const MAX_TITLE_LINES: usize = 8;

pub(super) struct Layout {
    pub options: Properties,
    pub columns: Vec<Guess>,
    pub doubts: Vec<String>,
}

struct Sample {
    options: Properties,
    names: Vec<String>,
    /// By column.
    values: Vec<Vec<Option<String>>>,
    broken: usize,
    first_fault: Option<String>,
}

struct Sampler<'a> {
    location: &'a str,
    file: Arc<dyn SourceFile>,
}

fn with(options: &Properties, pairs: &[(&str, &str)]) -> Properties {
    Properties(
        options
            .0
            .clone()
            .into_iter()
            .chain(
                pairs
                    .iter()
                    .map(|(key, value)| (key.to_string(), value.to_string())),
            )
            .collect(),
    )
}

impl Sampler<'_> {
    fn spec(&self, options: &Properties) -> Result<ReadSpec> {
        FormatOptions::take(&mut options.clone())?.spec(self.location, Zone::UTC, &mut Vec::new())
    }

    fn read(&self, options: Properties, bytes: u64) -> Result<Sample> {
        let mut spec = self.spec(&options)?;
        let names: Vec<String> = infer_fields(self.file.clone(), &spec)?
            .into_iter()
            .map(|(name, _)| name)
            .collect();
        if names.is_empty() {
            return Err(Error::source("the file holds no rows"));
        }
        spec.fields = names.iter().map(Field::named).collect();
        spec.wanted = (0..names.len())
            .map(|field| Wanted { field, kind: None })
            .collect();
        let mut decoder = Decoder::new(Arc::new(spec));
        let mut reader = decoder.open(
            self.file.clone(),
            Span {
                range: 0..bytes.min(self.file.size()),
                starts_on_record: true,
            },
        )?;
        let decoded = decoder
            .next(&mut reader)?
            .ok_or_else(|| Error::source("the file holds no rows"))?;
        let values = decoded.columns.iter().map(|column| {
            to_text(
                &column.array.slice(0, decoded.rows.min(SAMPLE_ROWS)),
                Zone::UTC,
            )
        });
        let first_fault = decoded.broken.first().map(|record| record.reason.clone());
        Ok(Sample {
            options,
            names,
            values: values.collect::<Result<_>>()?,
            broken: decoded.broken.len(),
            first_fault,
        })
    }

    /// The way that gives the most cells in whole rows, and that skips the fewest lines for it.
    fn best_text(&self, base: &Properties) -> Result<Sample> {
        let read = |pairs: &[(&str, &str)]| {
            self.read(
                with(&with(base, &[("format", "csv"), ("enclose", "\"")]), pairs),
                64 << 10,
            )
        };
        let mut best = read(&[("column_separator", ",")])?;
        let rank = |sample: &Sample| {
            let (rows, columns) = (sample.values[0].len(), sample.names.len());
            let filled = sample.values.iter().filter(|column| {
                column
                    .first()
                    .is_some_and(|first| first.as_deref().is_some_and(|text| !text.is_empty()))
            });
            let starts_with_title = columns > 2 && filled.count() == 1;
            (
                columns > 1 && rows > sample.broken && rows > 1,
                !starts_with_title,
                rows * 10 / (rows + sample.broken).max(1),
                columns,
            )
        };
        let has_only_returns = best.values[0].len() + best.broken == 1
            && best
                .values
                .iter()
                .flatten()
                .flatten()
                .any(|text| text.contains('\r'));
        let terminator = if has_only_returns {
            &[("line_delimiter", "\r")][..]
        } else {
            &[]
        };
        for separator in [",", "\t", ";", "|", "\\x01"] {
            for skip in (0..=MAX_TITLE_LINES).map(|lines| lines.to_string()) {
                let skipping = if skip == "0" {
                    &[][..]
                } else {
                    &[("skip_lines", skip.as_str())]
                };
                let Ok(sample) =
                    read(&[&[("column_separator", separator)], terminator, skipping].concat())
                else {
                    break;
                };
                let (new, old, is_settled) = (rank(&sample), rank(&best), sample.broken == 0);
                if new > old && (new.0 || skip == "0") {
                    best = sample;
                }
                if is_settled && new.1 {
                    break;
                }
            }
        }
        self.read(best.options, SAMPLE_BYTES)
    }
}

impl Layout {
    pub(super) fn of(version: &FileVersion, file: Arc<dyn SourceFile>) -> Result<Self> {
        let (sampler, none) = (
            Sampler {
                location: &version.location,
                file,
            },
            Properties::default(),
        );
        let is_named_columnar = sampler.spec(&none)?.is_columnar();
        for format in ["parquet", "orc"].into_iter().filter(|_| version.size > 0) {
            let options = with(&none, &[("format", format)]);
            match infer_fields(sampler.file.clone(), &sampler.spec(&options)?) {
                Ok(fields) if !fields.is_empty() => {
                    let columns = fields
                        .into_iter()
                        .map(|(name, kind)| Guess::certain(name, kind))
                        .collect();
                    return Ok(Self {
                        options,
                        columns,
                        doubts: Vec::new(),
                    });
                }
                Err(error)
                    if is_named_columnar && version.location.to_lowercase().ends_with(format) =>
                {
                    return Err(error);
                }
                _ => {}
            }
        }
        let head = sampler
            .file
            .ranges(std::slice::from_ref(&(0..version.size.min(3))))?
            .remove(0);
        let marked = encoding_rs::Encoding::for_bom(&head)
            .filter(|(encoding, _)| *encoding != encoding_rs::UTF_8);
        let base = marked.map_or(none.clone(), |(encoding, _)| {
            with(&none, &[("encoding", encoding.name())])
        });
        let json_forms: [&[_]; 3] = [
            &[],
            &[("read_json_by_line", "false")],
            &[("strip_outer_array", "true")],
        ];
        let json = json_forms.into_iter().filter_map(|form| {
            sampler
                .read(
                    with(&with(&base, &[("format", "json")]), form),
                    SAMPLE_BYTES,
                )
                .ok()
        });
        match json
            .filter(|sample| sample.values[0].len() > sample.broken)
            .min_by_key(|sample| sample.broken)
        {
            Some(sample) => Ok(Self::of_sample(sample, Vec::new())),
            None => Self::of_text(sampler.best_text(&base)?),
        }
    }

    fn of_text(mut sample: Sample) -> Result<Self> {
        let mut doubts = Vec::new();
        if sample.values[0].is_empty() {
            return Err(Error::source(
                sample
                    .first_fault
                    .unwrap_or("the file holds no rows".into()),
            ));
        }
        let skipped: usize = sample
            .options
            .get("skip_lines")
            .and_then(|lines| lines.parse().ok())
            .unwrap_or(0);
        if skipped > 0 {
            doubts.push(format!(
                "The first {skipped} line(s) look like a title, and are skipped."
            ));
        }
        let is_text =
            |values: &[Option<String>]| Guess::of(String::new(), values).kind == ColumnType::String;
        let first: Vec<String> = sample
            .values
            .iter()
            .map(|column| column[0].clone().unwrap_or_default().trim().to_owned())
            .collect();
        let typed: Vec<_> = sample
            .values
            .iter()
            .filter(|column| !is_text(&column[1..]))
            .collect();
        let stands_out = !typed.is_empty()
            && typed.iter().filter(|column| is_text(column)).count() * 2 > typed.len();
        let is_wordy = sample
            .values
            .iter()
            .all(|column| is_text(&column[..1]) && !column[1..].contains(&column[0]));
        if !stands_out {
            let (verdict, mend) = if is_wordy {
                ("names", "use FORMAT AS \"csv\"")
            } else {
                ("data", "use FORMAT AS \"csv_with_names\"")
            };
            doubts.push(format!(
                "The first row is taken as {verdict}. If it is not, {mend}."
            ));
        }
        if stands_out || is_wordy {
            let mut seen = HashSet::new();
            let are_usable: Vec<bool> = first
                .iter()
                .map(|name| !name.is_empty() && seen.insert(name.to_lowercase()))
                .collect();
            for ((name, found), is_usable) in sample.names.iter_mut().zip(first).zip(&are_usable) {
                *name = if *is_usable {
                    found
                } else {
                    format!("{found}_{name}")
                };
            }
            sample
                .values
                .iter_mut()
                .for_each(|column| _ = column.remove(0));
            sample.options = match are_usable.contains(&false) {
                true => with(
                    &sample.options,
                    &[("skip_lines", &(skipped + 1).to_string())],
                ),
                false => with(&sample.options, &[("format", "csv_with_names")]),
            };
        }
        Ok(Self::of_sample(sample, doubts))
    }

    fn of_sample(sample: Sample, mut doubts: Vec<String>) -> Self {
        doubts.insert(
            0,
            format!(
                "The types come from the first {} rows. A later value that does not fit is a bad row.",
                sample.values[0].len()
            ),
        );
        if let Some(fault) = sample.first_fault {
            doubts.push(format!(
                "{} sampled row(s) are bad, and cancel the load unless max_filter_ratio is set: {fault}",
                sample.broken
            ));
        }
        let columns = sample
            .names
            .into_iter()
            .zip(&sample.values)
            .map(|(name, values)| Guess::of(name, values))
            .collect();
        Self {
            options: sample.options,
            columns,
            doubts,
        }
    }
}
