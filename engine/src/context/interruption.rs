//! A request that the running statement stop in good order.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use tideload_base::{Error, ErrorKind, Result};

/// A flag that asks a statement to stop. Its clones share the flag, so that another thread or a
/// signal handler can raise it.
#[derive(Clone)]
pub(crate) struct Interruption {
    is_raised: Arc<AtomicBool>,
    /// Whether the next signal ends the process.
    is_fatal: Arc<AtomicBool>,
    /// Who raises the flag, as the error message names them.
    cause: &'static str,
}

/// While a guard lives, the first signal raises the interruption and does not end the process.
pub(crate) struct Guard<'a> {
    interruption: &'a Interruption,
}

impl Interruption {
    /// Creates an interruption that only [`Interruption::set`] raises.
    pub(crate) fn by(cause: &'static str) -> Self {
        Self {
            is_raised: Arc::default(),
            is_fatal: Arc::new(AtomicBool::new(true)),
            cause,
        }
    }

    /// Creates an interruption that the first Ctrl-C or SIGTERM under a [`Guard`] raises. At any
    /// other time, or a second time, the signal ends the process as usual.
    pub(crate) fn on_signals() -> Result<Self> {
        let this = Self::by("a signal");
        for signal in [SIGINT, SIGTERM] {
            // Handlers run in this order, so a signal makes only the next one fatal.
            flag::register_conditional_default(signal, this.is_fatal.clone())
                .map_err(Error::internal)?;
            flag::register(signal, this.is_fatal.clone()).map_err(Error::internal)?;
            flag::register(signal, this.is_raised.clone()).map_err(Error::internal)?;
        }
        Ok(this)
    }

    /// Creates an interruption that Ctrl-C raises, without ever ending the process.
    pub(crate) fn on_ctrl_c() -> Result<Self> {
        let this = Self::by("Ctrl-C");
        flag::register(SIGINT, this.is_raised.clone()).map_err(Error::internal)?;
        Ok(this)
    }

    /// Catches the next signal, for as long as the guard lives.
    pub(crate) fn guard(&self) -> Guard<'_> {
        self.is_fatal.store(false, Ordering::SeqCst);
        Guard { interruption: self }
    }

    /// Raises or clears the flag.
    pub(crate) fn set(&self, is_raised: bool) {
        self.is_raised.store(is_raised, Ordering::SeqCst);
    }

    /// Fails with [`ErrorKind::Interrupted`] if the flag is raised.
    pub(crate) fn check(&self) -> Result<()> {
        if self.is_raised.load(Ordering::SeqCst) {
            return Err(Error::new(
                ErrorKind::Interrupted,
                format_args!("it was interrupted by {}", self.cause),
            ));
        }
        Ok(())
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.interruption.is_fatal.store(true, Ordering::SeqCst);
    }
}
