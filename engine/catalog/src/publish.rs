//! Makes a load visible: its label and the pointers of all its tables change in one transaction.

use std::time::{Duration, Instant};

use tideload_formats::{Error, ErrorKind, Result};
use tideload_planner::WrittenFile;

use crate::iceberg::{IcebergTable, Staged};
use crate::pointers::Pointers;
use crate::{Lease, State, StoredTable, Warehouse, loads};

const RETRY_FOR: Duration = Duration::from_secs(120);

/// What a load does to one table.
pub struct Change<'a> {
    /// As the load was planned against it.
    pub table: &'a StoredTable,
    /// They are durable.
    pub files: Vec<&'a WrittenFile>,
}

impl Warehouse {
    /// If this fails, nothing is visible, and the metadata files that it wrote are gone.
    pub fn publish(&self, lease: &mut Lease, changes: &[Change]) -> Result<()> {
        let changes: Vec<&Change> = changes.iter().filter(|change| !change.files.is_empty()).collect();
        let stage = |change: &&Change| change.table.iceberg.stage(&change.files, &lease.record.label);
        let staged = changes.iter().map(stage).collect::<Result<Vec<_>>>()?;
        let finished = loads::LoadRecord { state: State::Finished, ..lease.record.clone() };
        let (start, mut pause) = (Instant::now(), 4);
        while !self.try_publish(&finished, &changes, &staged)? {
            if start.elapsed() > RETRY_FOR {
                return Err(Error::new(ErrorKind::Conflict, "other writers kept changing the table first"));
            }
            std::thread::sleep(Duration::from_millis(fastrand::u64(..pause)));
            pause = (pause * 2).min(1000);
        }
        staged.into_iter().for_each(Staged::keep);
        lease.record = finished;
        Ok(())
    }

    /// Returns false if another writer was first.
    fn try_publish(&self, finished: &loads::LoadRecord, changes: &[&Change], staged: &[Staged]) -> Result<bool> {
        let mut commits = Vec::new();
        for (change, staged) in changes.iter().zip(staged) {
            let (name, planned) = (&change.table.definition.name, &change.table.iceberg);
            let current = match self.read(|sql| Pointers::own(sql).get(name))? {
                Some(pointer) if pointer == planned.pointer => Some(planned.clone()),
                Some(pointer) => Some(IcebergTable::read(pointer, planned.stores.clone())?),
                None => None,
            };
            let dropped = || Error::statement(format_args!("table {name} was dropped during the load"));
            let current =
                current.filter(|current| current.metadata.uuid() == planned.metadata.uuid()).ok_or_else(dropped)?;
            commits.push((name, current.prepare_commit(staged)?, current));
        }
        let is_done = self.write(|sql| {
            for (name, _, current) in &commits {
                if Pointers::own(sql).get(name)?.as_ref() != Some(&current.pointer) {
                    return Ok(false);
                }
            }
            loads::save_if_owner(sql, finished)?;
            for (name, commit, current) in &commits {
                Pointers::own(sql).swap(name, &current.pointer, &commit.pointer)?;
            }
            Ok(true)
        })?;
        if is_done {
            commits.into_iter().for_each(|(_, commit, _)| commit.files.keep());
        }
        Ok(is_done)
    }
}
