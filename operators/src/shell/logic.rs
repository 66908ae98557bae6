//! What an operator implements.

use tideload_base::Result;

use super::turn::Turn;
use crate::Epoch;
use crate::stop::Stop;

/// The state and the rules of one operator on one thread.
///
/// In each activation the shell passes on a stop if there is one, calls [`Self::accept`] for each message that has
/// come, and then calls [`Self::work`]. An error stops the job. No call may wait for the network or run for long:
/// use an `Offload` for that.
///
/// An operator between `read` and `send` must pass on every batch, even one that has no rows left. `read` gives its
/// next batch only when the last has reached `send`.
pub(crate) trait Logic: 'static {
    type Input: 'static;
    type Output: 'static;

    /// Takes one message of an epoch.
    fn accept(
        &mut self,
        epoch: Epoch,
        input: Self::Input,
        turn: &mut Turn<Self::Output>,
    ) -> Result<()>;

    /// Does what the frontier, the operator's mail or the passing of time allow.
    fn work(&mut self, _turn: &mut Turn<Self::Output>) -> Result<()> {
        Ok(())
    }

    /// Whether the operator may still emit something of this epoch. The shell holds its capability for so long.
    fn holds(&self, _epoch: Epoch) -> bool {
        false
    }

    /// The bytes that wait in the operator, for a trace.
    fn queued_bytes(&self) -> usize {
        0
    }

    /// Hears that the job has failed. It may hear so several times.
    fn stop(&mut self, _stop: &Stop) -> AfterStop {
        AfterStop::Discard
    }
}

/// The logic of the operator that has no input, and so decides which epochs there are.
pub(crate) trait SourceLogic: Logic<Input = ()> {
    /// The first epoch of which it may still emit something, if there is one. This never goes back.
    fn first_open_epoch(&self) -> Option<Epoch>;
}

/// What becomes of an operator when its job has failed.
#[derive(Debug, PartialEq)]
pub(crate) enum AfterStop {
    /// It is dropped with all that it holds, and so is every message that comes for it.
    Discard,
    /// It goes on, because it has files to hand over or to delete, or a bad row to find.
    Continue,
}
