//! Has the jobs that merge rows into one table go one after another, so that none has to do its
//! work again.

use std::time::{Duration, Instant};

use tideload_base::{Result, failpoint};
use tideload_catalog::{Replace, Turn};

use super::claimed::Claimed;
use super::watch::{check_may_go_on, save_progress};
use crate::job::request::Request;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// How often a waiting job looks whether it, or the job before it, has been cancelled.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Returns the indexes of the tables whose present rows go into the request's new files. All jobs
/// take their turns in this order, so that no two wait for each other.
fn merged_tables(request: &Request) -> Vec<usize> {
    let mut indexes = Vec::new();
    for (index, table) in request.tables.iter().enumerate() {
        let keeps_rows = matches!(
            request.replace[index],
            Replace::Nothing | Replace::Files { .. }
        );
        if keeps_rows && table.definition.keyed().is_some() {
            indexes.push(index);
        }
    }
    indexes.sort_by_key(|index| request.tables[*index].id());
    indexes
}

/// Waits for the job's turn at each of its keyed tables, and brings those up to date.
pub(super) fn take(job: &mut Claimed) -> Result<()> {
    let indexes = merged_tables(&job.request);
    if indexes.is_empty() {
        return Ok(());
    }
    // A program may take any time over its batches, or load the same table while it makes them.
    let takes_turns = !job.request.is_supplied();
    if takes_turns && job.turns.is_empty() {
        let had_place = job.context.has_place();
        for &index in &indexes {
            let turn = wait_for_turn(job, index)?;
            job.turns.push(turn);
        }
        if had_place {
            job.context.take_place(|| check_may_go_on(job))?;
        }
    }
    for index in indexes {
        if job
            .context
            .engine
            .warehouse
            .is_unchanged(&job.request.tables[index])?
        {
            continue;
        }
        job.request.refresh(index, job.context)?;
    }
    failpoint("turn.after")
}

fn wait_for_turn(job: &mut Claimed, index: usize) -> Result<Turn> {
    let warehouse = &job.context.engine.warehouse;
    let table = &job.request.tables[index];
    let mut pause = FIRST_PAUSE;
    let mut looked_at = Instant::now();
    let mut has_said_so = false;
    loop {
        if let Some(turn) = warehouse.try_turn(table, &job.lease)? {
            return Ok(turn);
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
        check_may_go_on(job)?;
        if looked_at.elapsed() < LOOK_EVERY {
            continue;
        }
        looked_at = Instant::now();
        // The wait may be long, and other statements can use the memory meanwhile.
        job.context.leave_place();
        save_progress(job)?;
        if let Some(holder) = warehouse.holder_of_turn(table)?
            && !has_said_so
        {
            has_said_so = true;
            let name = &table.definition.name;
            job.listener.note(&format!(
                "job {holder} is merging rows into {name}: waiting for it"
            ));
        }
    }
}
