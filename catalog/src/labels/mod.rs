//! Labels: the record of each load, who owns it, and the epochs that it has sealed. All of this is
//! kept in the warehouse's own database, whatever catalog and format the tables have.

mod lease;
pub(crate) mod loads;
mod queue;
mod sealed;
pub(crate) mod seals;
pub(crate) mod streaming;
mod turns;
pub(crate) mod writers;

pub use self::lease::{Claim, Label, Lease, check_same_load};
pub use self::loads::{Details, LabelUse, LoadRecord, State};
pub use self::queue::Submission;
pub use self::sealed::Sealed;
pub use self::streaming::StreamingJob;
pub use self::turns::Turn;
