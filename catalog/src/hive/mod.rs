//! Hive tables. The catalog holds a definition and a location; the files are whatever the
//! directories hold.

mod format;
mod listing;
mod moves;
mod naming;
mod publish;
pub(crate) mod records;
pub(crate) mod registered;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tideload_base::{Error, ErrorKind, Result};
use tideload_stores::Stores;

pub(crate) use self::records::HiveRecords;
pub(crate) use self::registered::{Directory, Registered, Registration, load_registered};
use crate::warehouse::Warehouse;
use crate::warehouse::locks::{Lock, Sharing};

const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// A Hive table.
struct HiveTable {
    id: String,
    location: String,
    stores: Arc<Stores>,
    warehouse: Warehouse,
    /// The moves of a borrowed table are for the warehouse that owns it to finish.
    is_borrowed: bool,
    /// These properties name the segments of the ledgers. The definition does not show them.
    ledger_properties: BTreeMap<String, String>,
    /// It has this unless it is in the warehouse's own catalog.
    registration: Option<Arc<dyn Registration>>,
}

/// A table that no one else in this warehouse is changing.
struct Locked<'a> {
    table: &'a HiveTable,
    lock: Lock,
}

impl HiveTable {
    /// Returns the directory where files wait for their commit. Readers of Hive tables skip names
    /// that start with a dot.
    fn staging(&self) -> String {
        format!("{}/.tideload-staging", self.location)
    }

    /// Locks the table, and finishes the moves that are due.
    fn lock(&self) -> Result<Locked<'_>> {
        let locked = self.lock_as_it_is()?;
        if !self.is_borrowed && self.warehouse.check_at_home().is_ok() {
            locked.finish_moves()?;
        }
        Ok(locked)
    }

    fn lock_as_it_is(&self) -> Result<Locked<'_>> {
        let lock = self.warehouse.locks.open(&self.id)?;
        let start = Instant::now();
        while !lock.try_take(Sharing::Exclusive)? {
            if start.elapsed() > LOCK_TIMEOUT {
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    "another process has kept the table locked for a minute",
                ));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(Locked { table: self, lock })
    }
}
