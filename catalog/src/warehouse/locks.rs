//! Named locks that end with the process that holds them: files beside a SQLite catalog, or advisory
//! locks in PostgreSQL.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tideload_base::Result;
use tideload_stores::{PostgresAddress, write_error};

use super::advisory::{AdvisoryLock, AdvisoryLocks};
use super::remove_spare_file;

/// The locks of a warehouse.
#[derive(Clone)]
pub(crate) enum Locks {
    /// Each is a file in this directory.
    Files(PathBuf),
    Advisory(Arc<AdvisoryLocks>),
}

/// A way to take one lock. Dropping it releases the lock.
pub struct Lock(Kind);

enum Kind {
    File { file: File, path: PathBuf },
    Advisory(Box<AdvisoryLock>),
}

/// Whether others may hold a lock at the same time.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sharing {
    Exclusive,
    Shared,
}

fn signature_in(path: &Path) -> Option<i64> {
    fs::read_to_string(path).ok()?.parse().ok()
}

impl Locks {
    pub(crate) fn in_postgres(address: &PostgresAddress) -> Self {
        Self::Advisory(Arc::new(AdvisoryLocks::new(address)))
    }

    /// Returns a lock, without taking it.
    pub(crate) fn open(&self, name: &str) -> Result<Lock> {
        let directory = match self {
            Self::Files(directory) => directory,
            Self::Advisory(locks) => return Ok(Lock(Kind::Advisory(locks.open(name)?.into()))),
        };
        let path = directory.join(name);
        fs::create_dir_all(directory).map_err(|error| write_error(&path, error))?;
        // NFS gives a shared lock only to a reader, and an exclusive one only to a writer.
        let opened = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(&path);
        let file = opened.map_err(|error| write_error(&path, error))?;
        Ok(Lock(Kind::File { file, path }))
    }

    /// Returns false only if it is certain that no one holds the lock alone. Asking holds it for a
    /// moment.
    pub(crate) fn may_be_held(&self, name: &str) -> bool {
        match self {
            Self::Files(directory) => match File::open(directory.join(name)) {
                Ok(file) => file.try_lock_shared().is_err(),
                Err(error) => error.kind() != io::ErrorKind::NotFound,
            },
            Self::Advisory(locks) => {
                let is_free = locks
                    .open(name)
                    .and_then(|lock| lock.try_take(Sharing::Shared));
                is_free != Ok(true)
            }
        }
    }

    /// Returns the job that has signed a lock.
    pub(crate) fn signature(&self, name: &str) -> Result<Option<i64>> {
        match self {
            Self::Files(directory) => Ok(signature_in(&directory.join(name))),
            Self::Advisory(locks) => locks.open(name)?.signature(),
        }
    }

    /// Takes a lock from its holder, if it still has this signature.
    pub(crate) fn take_away(&self, name: &str, signature: Option<i64>) -> Result<()> {
        match self {
            Self::Files(directory) => {
                let path = directory.join(name);
                if path.exists() && signature_in(&path) == signature {
                    remove_spare_file(&path);
                }
                Ok(())
            }
            Self::Advisory(locks) => match signature {
                Some(job) => locks.open(name)?.take_from(job),
                None => Ok(()),
            },
        }
    }

    /// Removes what is left of a lock that no one will ask for again.
    pub(crate) fn forget(&self, name: &str) {
        if let Self::Files(directory) = self {
            remove_spare_file(&directory.join(name));
        }
    }
}

impl Lock {
    /// Takes the lock, unless another holder is in the way.
    pub(crate) fn try_take(&self, sharing: Sharing) -> Result<bool> {
        let (file, path) = match &self.0 {
            Kind::File { file, path } => (file, path),
            Kind::Advisory(lock) => return lock.try_take(sharing),
        };
        let outcome = match sharing {
            Sharing::Exclusive => file.try_lock(),
            Sharing::Shared => file.try_lock_shared(),
        };
        match outcome {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(write_error(path, error)),
        }
    }

    /// Waits for the lock, and takes it alone.
    pub(crate) fn take(&self) -> Result<()> {
        match &self.0 {
            Kind::File { file, path } => file.lock().map_err(|error| write_error(path, error)),
            Kind::Advisory(lock) => lock.take(),
        }
    }

    pub(crate) fn release(&self) -> Result<()> {
        match &self.0 {
            Kind::File { file, path } => file.unlock().map_err(|error| write_error(path, error)),
            Kind::Advisory(lock) => lock.release(),
        }
    }

    /// Tells those who wait which job holds the lock.
    pub(crate) fn sign(&self, job: i64) -> Result<()> {
        match &self.0 {
            Kind::File { file, path } => {
                let signed = file.set_len(0).and_then(|()| write!(&*file, "{job}"));
                signed.map_err(|error| write_error(path, error))
            }
            Kind::Advisory(lock) => lock.sign(job),
        }
    }

    /// Fails if the lock has ended although this process lives, as it does with a broken connection.
    /// Inside a transaction, this shows that no later holder has committed anything.
    pub(crate) fn check_held(&self) -> Result<()> {
        match &self.0 {
            Kind::File { .. } => Ok(()),
            Kind::Advisory(lock) => lock
                .check_session()
                .map_err(|error| error.at("a lock was lost")),
        }
    }

    /// Returns whether the lock still has its name. A file loses that when it is removed.
    pub(crate) fn is_current(&self) -> bool {
        let Kind::File { file, path } = &self.0 else {
            return true;
        };
        match (file.metadata(), path.metadata()) {
            (Ok(own), Ok(named)) => own.ino() == named.ino(),
            _ => false,
        }
    }

    /// Removes the lock's file, unless another has taken its name.
    pub(crate) fn remove(&self) {
        if let Kind::File { path, .. } = &self.0
            && self.is_current()
        {
            remove_spare_file(path);
        }
    }
}
