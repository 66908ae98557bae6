//! Makes changes visible, by trying a commit until it goes through or cannot.
//!
//! This module holds the retry loop. One try follows the protocol of the tables' catalog, in
//! `own.rs` or `external.rs`. What each table format adds to that is in the `publish.rs` of its own
//! folder.

mod change;
mod external;
mod own;

use std::time::{Duration, Instant};

use tideload_base::{Error, ErrorKind, Result, failpoint};

pub use self::change::Change;
pub use self::external::Earlier;
use self::external::ExternalProtocol;
use self::own::OwnProtocol;
use crate::catalogs::Answer;
use crate::iceberg::{LABEL_KEY, STATEMENT_KEY};
use crate::labels::{Lease, LoadRecord, Sealed, State, loads, seals, writers};
use crate::table::{Edit, Replace, Signature, Writer};
use crate::warehouse::Warehouse;
use crate::warehouse::db::{Attempt, CatalogDb, Connection};

const RETRY_FOR: Duration = Duration::from_secs(120);
/// A commit is sent to another catalog this often without an answer before it is left in doubt.
const UNANSWERED_TRIES: u32 = 4;

/// Says on whose behalf changes are published.
pub enum Publishing<'a> {
    /// They are those of a statement that has no label.
    Statement,
    /// They are the sealed epochs of a load that goes on.
    Epochs(&'a mut Lease),
    /// They are all that a load has left, and it finishes with them.
    Load(&'a mut Lease),
}

/// One way to commit changes that have been staged. Dropping it deletes the files that staging
/// wrote, unless they are kept.
trait Protocol {
    /// Tries the commit once. `record` is the load's record as it is to be after the commit, which
    /// adds its snapshots to that if it goes through.
    fn attempt(&mut self, record: Option<&mut LoadRecord>) -> Result<Progress>;

    /// Keeps the files that staging wrote, since a commit may name them.
    fn keep_files(&mut self);

    /// Returns whether the last try was refused in a way that may hide its success.
    fn has_unchecked_refusal(&self) -> bool {
        false
    }

    /// Returns whether [`Self::finish`] has files to move.
    fn moves_files(&self) -> bool {
        false
    }

    /// Does what is left after the commit.
    fn finish(&self) -> Result<()> {
        Ok(())
    }
}

/// What came of one try.
enum Progress {
    Answered(Answer),
    /// A table changed while it was read.
    Outdated,
    /// Another run has committed the label.
    Overtaken(Earlier),
}

/// What came of all the tries.
struct Tries {
    /// This is `Ok(None)` if the changes are committed.
    outcome: Result<Option<Earlier>>,
    /// This is true if a try may have gone through without our knowing.
    may_have_landed: bool,
}

/// A change that is about to be staged.
struct SignedChange<'a> {
    change: &'a Change<'a>,
    signature: Signature,
}

/// Returns the changes that have an effect, each with the writer that names its files.
fn sign<'a>(changes: &'a [Change<'a>], lease: Option<&Lease>) -> Result<Vec<SignedChange<'a>>> {
    let mut signed = Vec::new();
    for change in changes {
        if !change.has_effect() {
            continue;
        }
        change.table.check_owned()?;
        let mut signature = Signature {
            writer: Writer::new(),
            marks: Vec::new(),
            is_rewrite: matches!(
                change.replace,
                Replace::Files {
                    keeps_rows: true,
                    ..
                }
            ),
        };
        if let Some(lease) = lease {
            signature.writer = lease.writer(change.table);
            signature.marks = vec![
                (LABEL_KEY.into(), lease.record.label.clone()),
                (STATEMENT_KEY.into(), lease.record.details.statement.clone()),
            ];
        }
        if let Edit::Undo { label, .. } = &change.edit {
            signature
                .marks
                .push(("tideload.undoes".into(), label.clone()));
        }
        signed.push(SignedChange { change, signature });
    }
    // Staging may lock a table, so everyone stages in the same order.
    signed.sort_by_key(|signed| signed.change.table.id());
    Ok(signed)
}

/// Stages changes for the protocol of their catalog.
fn stage<'a>(db: &'a CatalogDb, changes: Vec<SignedChange<'a>>) -> Result<Box<dyn Protocol + 'a>> {
    let first_table = changes.first().map(|first| first.change.table);
    match first_table.and_then(|table| table.external_catalog()) {
        Some(catalog) => Ok(Box::new(ExternalProtocol::stage(db, catalog, changes)?)),
        None => Ok(Box::new(OwnProtocol::stage(db, changes)?)),
    }
}

/// Tries a commit until it goes through, fails, or has had no answer `most_unanswered` times.
fn retry(
    protocol: &mut dyn Protocol,
    mut record: Option<&mut LoadRecord>,
    most_unanswered: u32,
) -> Tries {
    let start = Instant::now();
    let mut pause_millis = 4;
    let mut unanswered = 0;
    let outcome = loop {
        match protocol.attempt(record.as_deref_mut()) {
            Ok(Progress::Answered(Answer::Committed)) => break Ok(None),
            Ok(Progress::Overtaken(earlier)) => break Ok(Some(earlier)),
            Ok(Progress::Answered(Answer::Unknown(error))) => {
                unanswered += 1;
                if unanswered == most_unanswered {
                    break Err(error
                        .at("the fate of the commit is unknown, and running it again will tell"));
                }
            }
            Ok(Progress::Answered(Answer::Refused) | Progress::Outdated) => {
                if start.elapsed() > RETRY_FOR {
                    break Err(Error::new(
                        ErrorKind::Conflict,
                        "other writers kept changing the table first",
                    ));
                }
            }
            Err(error) => break Err(error),
        }
        std::thread::sleep(Duration::from_millis(fastrand::u64(..pause_millis)));
        pause_millis = (pause_millis * 2).min(1000);
    };
    Tries {
        outcome,
        may_have_landed: unanswered > 0 || protocol.has_unchecked_refusal(),
    }
}

/// Records that a load's changes are committed, unless it has lost its label.
fn save_committed(sql: &Connection, record: Option<&LoadRecord>) -> Attempt<()> {
    let Some(load) = record else {
        return Ok(());
    };
    loads::save_if_owner(sql, load)?;
    writers::close_commits(sql, load.id)?;
    seals::mark_published(sql, load)
}

impl Warehouse {
    /// Makes changes visible, all of them or none.
    ///
    /// If this fails, nothing is visible and the files that it wrote are gone, unless the lease is
    /// left in doubt. If a snapshot has the label already, it publishes nothing and returns that.
    pub fn publish(&self, publishing: Publishing, changes: &[Change]) -> Result<Option<Earlier>> {
        let next_state = match publishing {
            Publishing::Epochs(_) => State::Loading,
            Publishing::Statement | Publishing::Load(_) => State::Finished,
        };
        let lease = match publishing {
            Publishing::Statement => None,
            Publishing::Epochs(lease) | Publishing::Load(lease) => Some(lease),
        };
        self.check_at_home()?;
        let mut protocol = stage(&self.db, sign(changes, lease.as_deref())?)?;
        let mut record = None;
        let mut ending_epochs = Vec::new();
        if let Some(lease) = &lease {
            let mut next = lease.record.clone();
            next.state = next_state;
            next.details.moves_files = protocol.moves_files();
            record = Some(next);
            if next_state == State::Finished {
                ending_epochs = self.sealed(lease)?;
            }
        }

        // Only a commit to another catalog can be looked for afterwards, and so sent again.
        let is_external = changes
            .iter()
            .any(|change| change.table.external_catalog().is_some());
        let most_unanswered = if is_external { UNANSWERED_TRIES } else { 1 };
        let tries = retry(&mut *protocol, record.as_mut(), most_unanswered);
        let is_committed = matches!(tries.outcome, Ok(None));
        if is_committed || tries.may_have_landed {
            protocol.keep_files();
        }
        if let Some(lease) = lease {
            lease.is_in_doubt = tries.may_have_landed && tries.outcome.is_err();
            if is_committed && let Some(record) = &record {
                lease.record.details.landings = record.details.landings.clone();
                lease.commits += 1;
                lease.record.state = next_state;
            }
        }
        if !is_committed {
            return tries.outcome;
        }

        // Nothing may undo a commit, so only a crash is heeded here.
        if let Err(error) = failpoint("commit.after") {
            tracing::debug!("the commit stands: {error}");
        }
        self.delete_lists(&ending_epochs, changes);
        protocol.finish()?;
        if let Some(load) = record
            && load.details.moves_files
            && let Err(error) = self.db.note(|sql| loads::clear_moves_files(sql, load.id))
        {
            tracing::debug!("job {} is still recorded as moving files: {error}", load.id);
        }
        Ok(None)
    }

    /// Deletes the lists of a finished load's epochs.
    fn delete_lists(&self, epochs: &[Sealed], changes: &[Change]) {
        for epoch in epochs {
            // Another catalog's commit stands even if our record of it failed, and left the seals.
            let exists = self.db.read(|sql| seals::exists(sql, epoch.id));
            if !matches!(exists, Ok(false)) {
                continue;
            }
            for change in changes {
                epoch.delete_lists(change.table);
            }
        }
    }
}
