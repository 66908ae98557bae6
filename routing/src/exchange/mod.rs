//! Exchange strategies: the rules that say which worker writes which rows.
//!
//! Implement [`Strategy`], describe it in a [`Definition`], and [`register`] that before a
//! statement runs, in every process of the cluster. `SET exchange = name` then chooses it. A
//! strategy does no I/O and sees no rows, only their partitions and sizes, so [`simulate`] can
//! replay it for many workers.

mod bounds;
mod definition;
mod driver;
mod simulate;
mod strategies;
mod strategy;

pub use self::bounds::Bounds;
#[doc(hidden)]
pub use self::bounds::{PartitionRead, Reads};
pub use self::definition::{Allowed, Definition, Setting, Setup, definitions, register};
#[doc(hidden)]
pub use self::driver::{Driver, Facts, Letter, Portion, SMALLEST_GROUP_ROWS, Topology};
pub use self::simulate::{Simulated, SimulatedWorker, Simulation, simulate, simulate_sized};
pub use self::strategy::{Arrival, Batch, Event, Message, Placement, Post, Strategy};
pub use crate::{PartitionKey, Value};
