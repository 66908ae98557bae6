//! Shows the output of statements to the user of a command.
//!
//! Results go to standard output. Progress, notes and each load's summary go to standard error.

use std::io::{IsTerminal, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};
use tideload_base::Result;
use tideload_formats::convert::Zone;
use tideload_operators::Trace;

use super::metrics::RunMetrics;
use super::results::{Format, Printer};
use super::trace::TraceFile;
use crate::job::{Listener, Report, ReportFile, Status};

/// Without a terminal, a load says how far it has come this often.
const PROGRESS_LINES: Duration = Duration::from_secs(10);

/// The listener of the commands that run statements in the foreground.
pub(super) struct Terminal {
    format: Format,
    /// The printer of the result in hand, if there is one.
    printer: Option<Printer>,
    /// The progress bar of the load in hand, if there is one.
    bar: Option<ProgressBar>,
    /// When the load in hand began, or last had a line of progress.
    progress_said_at: Option<Instant>,
    reports: ReportFile,
    pub trace: Option<TraceFile>,
    pub metrics: Option<Arc<RunMetrics>>,
}

/// Escapes all control characters but line breaks.
///
/// Messages quote the user's data, which must not steer the terminal.
pub(super) fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() && letter != '\n' {
            escaped.extend(letter.escape_default());
        } else {
            escaped.push(letter);
        }
    }
    escaped
}

/// Prints a line to standard error.
pub(super) fn print_message(text: &str) {
    // If standard error is closed, there is nowhere left to say so.
    _ = writeln!(std::io::stderr(), "{}", printable(text));
}

impl Terminal {
    /// Makes a terminal that prints results in `format`, and appends reports to `reports`.
    pub(super) fn new(format: Format, reports: ReportFile) -> Self {
        Self {
            format,
            printer: None,
            bar: None,
            progress_said_at: None,
            trace: None,
            metrics: None,
            reports,
        }
    }

    fn say(&self, text: &str) {
        match &self.bar {
            Some(bar) => bar.suspend(|| print_message(text)),
            None => print_message(text),
        }
    }
}

/// Writes a count with its noun, such as "1 row" or "1,000 rows".
fn counted(count: u64, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", HumanCount(count))
}

/// Sums up a load that has succeeded.
fn closing_line(report: &Report) -> String {
    let label = &report.label;
    let rows = counted(report.rows.loaded, "row");
    if report.replayed {
        return format!(
            "{label}: job {} has already loaded {rows} under this label. Nothing was loaded now",
            report.job_id
        );
    }

    let source_files = &report.source_files;
    let verb = if report.dry_run {
        "a dry run, which would have loaded"
    } else {
        "loaded"
    };
    let mut line = format!("{label}: {verb} {rows}");
    if let Some(deleted) = report.rows.deleted {
        line += &format!(", and deleted {}", counted(deleted, "row"));
    }
    if source_files.skipped > 0 {
        let new = counted(source_files.loaded, "new file");
        line += &format!(
            ", from {new}, with {} skipped",
            HumanCount(source_files.skipped)
        );
    }
    if report.rows.filtered > 0 {
        line += &format!(", {} filtered", HumanCount(report.rows.filtered));
    }
    if report.rows.unselected > 0 {
        line += &format!(", {} unselected", HumanCount(report.rows.unselected));
    }
    let files = counted(report.files, "file");
    let size = HumanBytes(report.output_bytes);
    let partitions = counted(report.partitions, "partition");
    line += &format!("; {files} ({size}) in {partitions}");

    let seconds = report.seconds;
    let per_second = |amount: u64| (amount as f64 / seconds) as u64;
    let row_rate = HumanCount(per_second(report.rows.loaded));
    line += &format!("; {seconds:.2} s, {row_rate} rows/s");
    if report.input_bytes > 0 {
        line += &format!(", {}/s", HumanBytes(per_second(report.input_bytes)));
    }
    line
}

/// Says how far a load has come, for a log.
fn progress_line(status: &Status) -> String {
    let rows = counted(status.progress.rows, "row");
    let mut line = format!("{}: has read {rows}", status.label);
    if status.total_bytes > 0 {
        line += &format!(
            ", {} of {}",
            HumanBytes(status.progress.bytes),
            HumanBytes(status.total_bytes)
        );
    }
    line
}

/// Makes a bar, or a spinner if the input's size is unknown. Either draws nothing unless standard
/// error is a terminal.
fn progress_bar(status: &Status) -> ProgressBar {
    let template = if status.total_bytes == 0 {
        "{prefix} {spinner} {msg} {elapsed}"
    } else {
        "{prefix} {wide_bar} {percent}% {binary_bytes_per_sec} {msg} eta {eta}"
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::new(status.total_bytes)
        .with_style(style)
        .with_prefix(status.label.to_owned())
}

impl Listener for Terminal {
    fn note(&mut self, text: &str) {
        self.say(&format!("note: {text}"));
    }

    fn warn(&mut self, text: &str) {
        self.say(&format!("warning: {text}"));
    }

    fn progress(&mut self, status: Option<Status>) {
        if let Some(metrics) = &self.metrics {
            metrics.show(status.as_ref());
        }
        let Some(status) = status else {
            self.progress_said_at = None;
            if let Some(bar) = self.bar.take() {
                bar.finish_and_clear();
            }
            return;
        };
        let said_at = self.progress_said_at.get_or_insert_with(Instant::now);
        if said_at.elapsed() >= PROGRESS_LINES && !std::io::stderr().is_terminal() {
            *said_at = Instant::now();
            print_message(&progress_line(&status));
        }
        let bar = self.bar.get_or_insert_with(|| progress_bar(&status));
        bar.set_position(status.progress.bytes);
        bar.set_message(counted(status.progress.rows, "row"));
    }

    fn trace(&mut self, traces: Vec<Trace>) {
        let Some(file) = &mut self.trace else { return };
        for trace in &traces {
            file.add(trace);
        }
    }

    fn report(&mut self, report: &Report) -> Result<()> {
        if let Some(metrics) = &self.metrics {
            metrics.totals.count(report);
        }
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
        match &mut self.printer {
            Some(printer) => printer.print(batch),
            None => Ok(()),
        }
    }

    fn end_rows(&mut self) -> Result<()> {
        match self.printer.take() {
            Some(printer) => printer.finish(),
            None => Ok(()),
        }
    }
}
