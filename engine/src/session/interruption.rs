//! A request that the statement in hand stop in good order.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use tideload_base::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(crate) struct Interruption {
    is_raised: Arc<AtomicBool>,
    is_fatal: Arc<AtomicBool>,
    /// Who raises it.
    cause: &'static str,
}

/// While it lives, a signal is caught.
pub(crate) struct Guard<'a>(&'a Interruption);

impl Interruption {
    /// One that no signal raises.
    pub(crate) fn by(cause: &'static str) -> Self {
        Self {
            is_raised: Arc::default(),
            is_fatal: Arc::new(AtomicBool::new(true)),
            cause,
        }
    }

    /// Under a [`Guard`] the first Ctrl-C or SIGTERM raises it. At any other time, or a second time, the signal does
    /// what it always does.
    pub(crate) fn on_signals() -> Result<Self> {
        let this = Self::by("a signal");
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, this.is_fatal.clone())
                .and_then(|_| flag::register(signal, this.is_fatal.clone()))
                .and_then(|_| flag::register(signal, this.is_raised.clone()))
                .map_err(Error::internal)?;
        }
        Ok(this)
    }

    /// Ctrl-C raises it, and never ends the process.
    pub(crate) fn on_ctrl_c() -> Result<Self> {
        let this = Self::by("Ctrl-C");
        flag::register(SIGINT, this.is_raised.clone())
            .map(|_| this)
            .map_err(Error::internal)
    }

    pub(crate) fn guard(&self) -> Guard<'_> {
        self.is_fatal.store(false, Ordering::SeqCst);
        Guard(self)
    }

    pub(crate) fn set(&self, is_raised: bool) {
        self.is_raised.store(is_raised, Ordering::SeqCst);
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self.is_raised.load(Ordering::SeqCst) {
            true => Err(Error::new(
                ErrorKind::Interrupted,
                format_args!("it was interrupted by {}", self.cause),
            )),
            false => Ok(()),
        }
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.0.is_fatal.store(true, Ordering::SeqCst);
    }
}
