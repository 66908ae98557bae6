//! `poll_seconds`: runs a statement whenever files have arrived. A poll that finds none only lists, and writes nothing.

use std::time::{Duration, Instant};

use tideload_base::{ErrorKind, Result};
use tideload_planner::ast::Statement;

use super::arrivals::has_arrivals;
use super::listener::Listener;
use super::request::Request;
use crate::context::Context;

/// How often a wait looks whether it has been interrupted.
const TICK: Duration = Duration::from_millis(100);
/// The pause after a failure that may pass doubles up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Polls until it is interrupted, or meets an error that trying again cannot mend. `may_load` is asked after files
/// have been found, and its error ends the polling too.
pub(crate) fn follow(
    statement: &Statement,
    context: &Context,
    listener: &mut dyn Listener,
    may_load: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let request = Request::of(statement, context, &mut Vec::new())?;
    let period = Duration::from_secs_f64(request.settings.poll_seconds.unwrap_or(1.0));
    for table in &request.tables {
        if let Some(note) = table.note_on_expiry() {
            listener.note(&note);
        }
    }
    let mut pause = period;
    loop {
        let began = Instant::now();
        match poll(statement, context, listener, may_load) {
            Ok(()) => pause = period,
            Err(error) if error.kind == ErrorKind::Interrupted => return Ok(()),
            Err(error) if matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Conflict) => {
                listener.warn(&format!("{error}. The next poll will try again"));
                pause = (pause * 2).min(LONGEST_PAUSE).max(period);
            }
            Err(error) => return Err(error),
        }
        context.leave_place();
        let _catches_signals = context.interruption.guard();
        while let Some(left) = pause.checked_sub(began.elapsed())
            && context.interruption.check().is_ok()
        {
            std::thread::sleep(left.min(TICK));
        }
        if context.interruption.check().is_err() {
            return Ok(());
        }
    }
}

fn poll(
    statement: &Statement,
    context: &Context,
    listener: &mut dyn Listener,
    may_load: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let _catches_signals = context.interruption.guard();
    // The tables are looked up for each poll, since they may have been altered.
    let request = Request::of(statement, context, &mut Vec::new())?;
    // A run says what is wrong with a listing or a ledger, and tries again if another run was in its way.
    if has_arrivals(&request, &|| context.interruption.check()) == Ok(false) {
        return Ok(());
    }
    context.interruption.check()?;
    may_load()?;
    context.take_place(|| Ok(()))?;
    super::execute(&request, context, listener).map(drop)
}
