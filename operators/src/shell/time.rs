//! How epochs map to timely's timestamps.
//!
//! Each epoch has two. Its messages travel at the second, while `enumerate` holds its capability at the first. A
//! message that is behind a capability cannot move any frontier, so timely does not tell every thread of it. With one
//! timestamp for both, each message would wake the whole cluster.

use timely::progress::frontier::MutableAntichain;

use crate::Epoch;

/// The timestamp of the dataflow.
pub(crate) type Time = u64;

/// The time at which `enumerate` keeps an epoch open.
pub(crate) fn opening_of(epoch: Epoch) -> Time {
    2 * epoch
}

/// The time of an epoch's messages.
pub(crate) fn time_of(epoch: Epoch) -> Time {
    2 * epoch + 1
}

/// The epoch that a time belongs to.
pub(crate) fn epoch_at(time: Time) -> Epoch {
    time / 2
}

/// The first epoch of which an input may still bring messages, if there is one.
pub(crate) fn first_open_epoch(frontier: &MutableAntichain<Time>) -> Option<Epoch> {
    frontier.frontier().first().map(|time| epoch_at(*time))
}
