//! The timely operators of a load, in the order that a batch meets them: [`source`], [`parse`], [`transform`],
//! [`route`], [`sink`] and [`commit`]. A timestamp is an epoch.
//!
//! No operator panics or returns on an error. It gives the error to its [`Flow`], which stops the job on every
//! worker; the operators then drain, and the sink sends the error to the commit operator.

mod abomonated;
mod buffers;
mod checksum;
mod commit;
mod flow;
mod gather;
mod ipc;
mod job;
mod mapping;
mod measures;
mod parcel;
mod parse;
mod route;
mod sink;
mod source;
mod tally;
mod transform;

pub use commit::{Event, commit};
pub use flow::Flow;
pub use job::{Host, Job, Notice, Progress, Resources, StoreOf};
pub use measures::{Distribution, Measures, Stage};
pub use parse::parse;
pub use route::route;
pub use sink::sink;
pub use source::source;
pub use tally::{MAX_REJECTS, Reject, Tally};
pub use transform::transform;

pub type Epoch = u64;
