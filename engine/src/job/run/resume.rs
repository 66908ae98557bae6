//! Plans an attempt, so that it goes on after the epochs that an earlier one has sealed if those still hold.

use tideload_base::{Error, Result};
use tideload_catalog::{Sealed, StoredTable};
use tideload_planner::{Position, Written};

use super::basis::{Basis, SealRecord, discard_sealed, layout_digest};
use super::claimed::Claimed;
use super::ledger::{Epoch, EpochState, Ledger, Setup};
use crate::context::Context;
use crate::job::listener::with_notes;
use crate::job::prepare::{Draft, Prepared};
use crate::job::request::Request;

/// Makes the attempt's plan. The ledger gets its setup, and the epochs that it resumes after.
pub(super) fn plan(job: &mut Claimed, ledger: &mut Ledger) -> Result<Prepared> {
    let warehouse = &job.context.engine.warehouse;
    let sealed = warehouse.sealed(&job.lease)?;
    // The published epochs must be in the report even if planning fails.
    let earlier = enter_sealed(job, &sealed, ledger)?;
    let statement = job.lease.record.details.statement.clone();
    let same = earlier
        .as_ref()
        .filter(|earlier| earlier.statement == statement);
    let (mut draft, mut basis) = with_notes(job.listener, |notes| {
        make_draft(&job.request, job.context, &statement, same, notes)
    })?;

    let label = job.request.label.clone();
    let mut start = Position::default();
    match earlier.map(|earlier| basis.difference(&earlier)) {
        None => {}
        Some(None) => {
            read_unpublished(job, &sealed, ledger)?;
            // The seals of format version 1 number the inputs that they are about, and do not name them.
            for (number, input) in draft.sources.listed.iter().enumerate() {
                ledger.tally.name_input(number, input.name());
            }
            ledger.resumed = ledger.epochs.len() as u64;
            start = ledger.tally.end;
            job.listener.note(&format!(
                "{label} goes on after {} sealed epoch(s)",
                ledger.resumed
            ));
        }
        Some(Some(cause)) if ledger.count(EpochState::Published) > 0 => {
            return Err(Error::statement(format_args!(
                "it cannot go on, since {cause}, nor start again, since rows are published. Undo the change, or use CLEAN LABEL"
            )));
        }
        Some(Some(cause)) => {
            job.warn(format!(
                "{label} starts again without its sealed epochs, since {cause}"
            ));
            *ledger = Ledger::default();
            discard_sealed(job.context, warehouse.unseal(&job.lease)?)?;
            (draft, basis) =
                make_draft(&job.request, job.context, &statement, None, &mut Vec::new())?;
        }
    }

    let seen = std::mem::take(&mut draft.seen);
    let skipped_rows = draft.sources.skipped_rows;
    let prepared = draft.complete(&job.new_stems(), start, job.context)?;
    let plan = prepared.plan.clone();
    ledger.setup = Some(Setup {
        plan,
        basis,
        totals: prepared.totals.clone(),
        seen,
        skipped_rows,
    });
    Ok(prepared)
}

/// Enters the counts of the sealed epochs, and the files of those that are published. Returns their basis.
fn enter_sealed(job: &Claimed, sealed: &[Sealed], ledger: &mut Ledger) -> Result<Option<Basis>> {
    let mut earlier = None;
    for epoch in sealed {
        let SealRecord { basis, tally } = SealRecord::of(epoch)?;
        let mut state = EpochState::Sealed;
        if epoch.is_published {
            state = EpochState::Published;
            for (index, (table, (_, id))) in
                job.request.tables.iter().zip(&basis.tables).enumerate()
            {
                // What became of staged rows is not recorded.
                let was_staged = basis.is_staged && table.definition.keyed().is_some();
                if table.id() == *id && !was_staged {
                    ledger.published.extend(epoch.read(index, table)?.files);
                }
            }
        }
        ledger.push(Epoch {
            written: Written::default(),
            tally,
            state,
        });
        earlier.get_or_insert(basis);
    }
    Ok(earlier)
}

fn read_unpublished(job: &Claimed, sealed: &[Sealed], ledger: &mut Ledger) -> Result<()> {
    for (seal, epoch) in sealed.iter().zip(&mut ledger.epochs) {
        if seal.is_published {
            continue;
        }
        for (index, table) in job.request.tables.iter().enumerate() {
            epoch.written.extend(seal.read(index, table)?);
        }
    }
    Ok(())
}

/// With `earlier`, the draft has that attempt's clock, splits and staging, and all its sources are listed.
fn make_draft(
    request: &Request,
    context: &Context,
    statement: &str,
    earlier: Option<&Basis>,
    notes: &mut Vec<String>,
) -> Result<(Draft, Basis)> {
    let mut request = request.clone();
    if let Some(earlier) = earlier {
        request.clock = earlier.clock;
        request.settings.split_bytes = Some(earlier.split_bytes);
    }
    let mut draft = Draft::new(&request, context, notes)?;
    let mut sources = String::new();
    let is_staged = match earlier {
        Some(earlier) => {
            draft.sources.finish_listing()?;
            sources = draft.sources.listed_digest();
            earlier.is_staged
        }
        // Staged rows are read back, and by columns that the table must already have.
        None if request.settings.dry_run
            || request.tables.iter().any(StoredTable::adds_columns) =>
        {
            false
        }
        None => request.is_resumable() && draft.needs_staging(context)?,
    };
    if !is_staged && !request.is_resumable() {
        draft.note_one_epoch(context, notes)?;
    }
    let basis = Basis {
        statement: statement.to_owned(),
        sources,
        tables: request
            .tables
            .iter()
            .map(|table| (table.definition.name.clone(), table.id()))
            .collect(),
        layout: layout_digest(&draft.tables),
        clock: request.clock,
        split_bytes: draft.scan(Position::default(), context)?.split_bytes,
        is_staged,
    };
    if is_staged {
        draft.stage();
    }
    Ok((draft, basis))
}
