//! Results go to standard output; progress, notes and each load's closing line to standard error.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};
use tideload_base::Result;
use tideload_formats::convert::Zone;

use super::results::{Format, Printer};
use crate::job::{Listener, Report, ReportFile, Status};

pub(super) struct Terminal {
    format: Format,
    printer: Option<Printer>,
    bar: Option<ProgressBar>,
    reports: ReportFile,
}

/// Messages quote the user's data, which must not steer the terminal.
pub(super) fn printable(text: &str) -> String {
    let escape = |letter: char| match letter {
        '\n' => letter.to_string(),
        _ if letter.is_control() => letter.escape_default().to_string(),
        _ => letter.to_string(),
    };
    text.chars().map(escape).collect()
}

impl Terminal {
    pub(super) fn new(format: Format, reports: ReportFile) -> Self {
        Self {
            format,
            printer: None,
            bar: None,
            reports,
        }
    }

    fn say(&self, text: &str) {
        let say = || _ = writeln!(std::io::stderr(), "{}", printable(text));
        self.bar.as_ref().map_or_else(say, |bar| bar.suspend(say));
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        HumanCount(count),
        if count == 1 { "" } else { "s" }
    )
}

fn closing_line(report: &Report) -> String {
    let (label, rows) = (&report.label, counted(report.rows.loaded, "row"));
    if report.replayed {
        return format!(
            "{label}: job {} has already loaded {rows} under this label. Nothing was loaded now",
            report.job_id
        );
    }
    let others = [
        (report.rows.filtered, "filtered"),
        (report.rows.unselected, "unselected"),
    ];
    let others: String = others
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, how)| format!(", {} {how}", HumanCount(*count)))
        .collect();
    let per_second = |amount: u64| (amount as f64 / report.seconds) as u64;
    let bytes = Some(report.input_bytes)
        .filter(|bytes| *bytes > 0)
        .map(|bytes| format!(", {}/s", HumanBytes(per_second(bytes))));
    format!(
        "{label}: loaded {rows}{others}; {} ({}) in {}; {:.2} s, {} rows/s{}",
        counted(report.files, "file"),
        HumanBytes(report.output_bytes),
        counted(report.partitions, "partition"),
        report.seconds,
        HumanCount(per_second(report.rows.loaded)),
        bytes.unwrap_or_default(),
    )
}

impl Listener for Terminal {
    fn note(&mut self, text: &str) {
        self.say(&format!("note: {text}"));
    }

    fn warn(&mut self, text: &str) {
        self.say(&format!("warning: {text}"));
    }

    fn progress(&mut self, status: Option<Status>) {
        let Some(Status {
            label,
            total_bytes,
            progress,
        }) = status
        else {
            return self
                .bar
                .take()
                .iter()
                .for_each(ProgressBar::finish_and_clear);
        };
        // It draws nothing unless standard error is a terminal.
        let bar = self.bar.get_or_insert_with(|| {
            let template = match total_bytes {
                0 => "{prefix} {spinner} {msg} {elapsed}",
                _ => "{prefix} {wide_bar} {percent}% {binary_bytes_per_sec} {msg} eta {eta}",
            };
            let style = ProgressStyle::with_template(template).expect("the template is valid");
            ProgressBar::new(total_bytes)
                .with_style(style)
                .with_prefix(label.to_owned())
        });
        bar.set_position(progress.bytes);
        bar.set_message(counted(progress.rows, "row"));
    }

    fn report(&mut self, report: &Report) -> Result<()> {
        if report.error.is_none() {
            self.say(&closing_line(report));
        }
        self.reports.append(report)
    }

    fn start_rows(&mut self, schema: &SchemaRef, zone: Zone) -> Result<()> {
        self.printer = Some(Printer::new(self.format, schema, zone));
        Ok(())
    }

    fn rows(&mut self, batch: &RecordBatch) -> Result<()> {
        self.printer
            .as_mut()
            .map_or(Ok(()), |printer| printer.print(batch))
    }

    fn end_rows(&mut self) -> Result<()> {
        self.printer.take().map_or(Ok(()), Printer::finish)
    }
}
