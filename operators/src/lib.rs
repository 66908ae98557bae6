//! The timely dataflow of a load. `dataflow.rs` wires it, and each operator has a module of its name:
//! `enumerate`, `read`, `transform`, `route`, `stitch`, `compose`, `send`, `echo`, `throttle`, `relay`, `merge`, `write`,
//! `manifests`, `account` and `commit`.
//!
//! Every operator but the last two is a plain value that implements `shell::Logic`. The shell connects it to timely, and holds its
//! capabilities, counts and errors. Operators share no state: all that one knows of another comes as a message.

mod abomonated;
mod account;
mod buffers;
mod checksum;
mod commit;
mod compose;
mod counts;
mod dataflow;
mod echo;
mod enumerate;
mod gather;
mod ipc;
mod job;
mod launch;
mod manifests;
mod mapping;
mod measures;
mod merge;
mod messages;
mod parcel;
mod read;
mod relay;
mod route;
mod send;
mod shell;
mod stitch;
mod stop;
mod tally;
#[cfg(test)]
mod testing;
mod throttle;
mod trace;
mod transform;
mod usage;
mod write;

pub use buffers::Spool;
pub use dataflow::{Seat, follow, lead};
pub use job::{Host, Job, MemoryShare, Resources, StoreOf, Task};
pub use launch::{BatchStream, Controls, EndedEpoch, Event, InputStream, Inputs, Progress};
pub use measures::{Distribution, Measures, ProcessUse, Stage};
pub use tally::{Changed, MAX_REJECTS, Reject, Tally, traffic_group};
pub use trace::{Activity, Trace};

/// The number of a run of consecutive splits, whose rows become durable together.
pub type Epoch = u64;
