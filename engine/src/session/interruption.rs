//! Ctrl-C and SIGTERM. During a load the first one stops it in good order; at any other time, or a second time,
//! the signal does what it always does.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use tideload_formats::{Error, ErrorKind, Result};

pub(crate) struct Interruption {
    is_raised: Arc<AtomicBool>,
    is_fatal: Arc<AtomicBool>,
}

/// While it lives, a signal is caught.
pub(crate) struct Guard<'a>(&'a Interruption);

impl Interruption {
    /// One that no signal raises.
    pub(crate) fn new() -> Self {
        Self { is_raised: Arc::default(), is_fatal: Arc::new(AtomicBool::new(true)) }
    }

    pub(crate) fn on_signals() -> Result<Self> {
        let this = Self::new();
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, this.is_fatal.clone())
                .and_then(|_| flag::register(signal, this.is_fatal.clone()))
                .and_then(|_| flag::register(signal, this.is_raised.clone()))
                .map_err(Error::internal)?;
        }
        Ok(this)
    }

    pub(crate) fn guard(&self) -> Guard<'_> {
        self.is_fatal.store(false, Ordering::SeqCst);
        Guard(self)
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self.is_raised.load(Ordering::SeqCst) {
            true => Err(Error::new(ErrorKind::Interrupted, "it was interrupted by a signal")),
            false => Ok(()),
        }
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.0.is_fatal.store(true, Ordering::SeqCst);
    }
}
