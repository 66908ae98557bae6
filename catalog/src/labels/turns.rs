//! Lets the jobs that merge rows into one table go one after another.
//!
//! A turn only saves work. Every commit still checks what it was planned against, so two jobs that
//! both think that it is their turn lose nothing but time.

use tideload_base::Result;

use super::{Lease, State};
use crate::catalogs::StoredTable;
use crate::warehouse::Warehouse;
use crate::warehouse::locks::{Lock, Sharing};
use crate::warehouse::pointers::Pointers;

/// One job's turn at a table. It ends when it is dropped or its process dies.
pub struct Turn(Lock);

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.remove();
    }
}

fn lock_name(table: &StoredTable) -> String {
    format!("turn-{}", table.id())
}

impl Warehouse {
    /// Takes the turn at a table, unless another job has it.
    pub fn try_turn(&self, table: &StoredTable, lease: &Lease) -> Result<Option<Turn>> {
        let lock = self.locks.open(&lock_name(table))?;
        if !lock.try_take(Sharing::Exclusive)? || !lock.is_current() {
            return Ok(None);
        }
        let turn = Turn(lock);
        turn.0.sign(lease.record.id)?;
        Ok(Some(turn))
    }

    /// Returns the running job that has the turn at a table. If the holder has been cancelled, or
    /// has frozen and lost its label, this takes the turn from it.
    pub fn holder_of_turn(&self, table: &StoredTable) -> Result<Option<i64>> {
        let name = lock_name(table);
        let job = self.locks.signature(&name)?;
        if let Some(job) = job
            && self
                .load(job)?
                .is_some_and(|job| job.state == State::Loading)
        {
            return Ok(Some(job));
        }
        self.locks.take_away(&name, job)?;
        Ok(None)
    }

    /// Returns true if it is cheap to tell that a table is still as it was looked up.
    pub fn is_unchanged(&self, table: &StoredTable) -> Result<bool> {
        let Some(pointer) = table.metadata_location() else {
            return Ok(false);
        };
        if table.external_catalog().is_some() {
            return Ok(false);
        }
        let name = &table.definition.name;
        self.db
            .read(|sql| Pointers::own(sql).points_at(name, pointer))
    }
}
