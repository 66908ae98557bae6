//! Lets the jobs that merge rows into one table go one after another.
//!
//! A turn only saves work. Every commit still checks what it was planned against, so two jobs that
//! both think that it is their turn lose nothing but time.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use tideload_base::Result;
use tideload_stores::write_error;

use super::{Lease, State};
use crate::catalogs::StoredTable;
use crate::warehouse::pointers::Pointers;
use crate::warehouse::{Warehouse, remove_spare_file};

/// One job's turn at a table. It is a lock on a file that holds the job's number, and ends when it
/// is dropped or its process dies.
pub struct Turn {
    file: File,
    path: PathBuf,
}

impl Turn {
    /// Returns whether the file still has its name. It loses that when a turn ends.
    fn is_current(&self) -> bool {
        match (self.file.metadata(), self.path.metadata()) {
            (Ok(own), Ok(named)) => own.ino() == named.ino(),
            _ => false,
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if self.is_current() {
            remove_spare_file(&self.path);
        }
    }
}

fn lock_name(table: &StoredTable) -> String {
    format!("turn-{}", table.id())
}

impl Warehouse {
    /// Takes the turn at a table, unless another job has it.
    pub fn try_turn(&self, table: &StoredTable, lease: &Lease) -> Result<Option<Turn>> {
        let path = self.lock_path(lock_name(table));
        let file = self.lock_file(lock_name(table))?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(write_error(&path, error)),
        }
        let mut turn = Turn { file, path };
        if !turn.is_current() {
            return Ok(None);
        }
        let emptied = turn.file.set_len(0);
        emptied
            .and_then(|()| write!(turn.file, "{}", lease.record.id))
            .map_err(|error| write_error(&turn.path, error))?;
        Ok(Some(turn))
    }

    /// Returns the running job that has the turn at a table. If the holder has been cancelled, or
    /// has frozen and lost its label, this takes the turn from it.
    pub fn holder_of_turn(&self, table: &StoredTable) -> Result<Option<i64>> {
        let path = self.lock_path(lock_name(table));
        let holder = || fs::read_to_string(&path).ok()?.parse::<i64>().ok();
        let job = holder();
        if let Some(job) = job
            && self
                .load(job)?
                .is_some_and(|job| job.state == State::Loading)
        {
            return Ok(Some(job));
        }
        if path.exists() && holder() == job {
            remove_spare_file(&path);
        }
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
        self.sqlite
            .read(|sql| Pointers::own(sql).points_at(name, pointer))
    }
}
