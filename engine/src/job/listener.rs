//! How a statement's notes, progress, reports and rows reach whoever ran it.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use tideload_base::Result;
use tideload_formats::convert::Zone;
use tideload_operators::{Progress, Trace};

use super::Report;

/// How far a running load has come.
pub(crate) struct Status<'a> {
    /// The label of the load.
    pub label: &'a str,
    /// The size of the load's whole input.
    pub total_bytes: u64,
    /// What the workers have done so far.
    pub progress: Progress,
}

/// Receives the output of a statement, for a terminal, a client or a program.
pub(crate) trait Listener {
    /// Receives a remark that needs no action.
    fn note(&mut self, text: &str);

    /// Receives a warning: something happened to the data that the user may not have meant.
    fn warn(&mut self, text: &str);

    /// Receives the status of a running load, or `None` once the load has stopped.
    fn progress(&mut self, _status: Option<Status>) {}

    /// Receives some of what the workers of a load did, if its settings ask for that.
    fn trace(&mut self, _traces: Vec<Trace>) {}

    /// Receives the report of a load that has ended.
    fn report(&mut self, report: &Report) -> Result<()>;

    /// Returns whether it may stop taking rows while other statements wait for the memory.
    fn may_stall(&self) -> bool {
        false
    }

    /// Begins a result that has these columns, and whose instants are shown in this zone.
    fn start_rows(&mut self, _schema: &SchemaRef, _zone: Zone) -> Result<()> {
        Ok(())
    }

    /// Receives the next rows of the result.
    fn rows(&mut self, _batch: &RecordBatch) -> Result<()> {
        Ok(())
    }

    /// Ends the result.
    fn end_rows(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Runs `work` and gives the listener its notes, even if it fails: they may explain the failure.
pub(crate) fn with_notes<T>(
    listener: &mut dyn Listener,
    work: impl FnOnce(&mut Vec<String>) -> Result<T>,
) -> Result<T> {
    let mut notes = Vec::new();
    let outcome = work(&mut notes);
    for note in &notes {
        listener.note(note);
    }
    outcome
}
