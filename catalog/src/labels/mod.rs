//! Labels: the record of each load, who owns it, and the epochs that it has sealed. All of this is
//! kept in the warehouse's SQLite file, whatever catalog and format the tables have.

mod lease;
pub(crate) mod loads;
mod queue;
mod sealed;
pub(crate) mod seals;
mod turns;
pub(crate) mod writers;

pub use self::lease::{Claim, Label, Lease};
pub use self::loads::{Details, LoadRecord, State};
pub use self::queue::Submission;
pub use self::sealed::Sealed;
pub use self::turns::Turn;
