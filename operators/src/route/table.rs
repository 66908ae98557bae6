//! What `route` keeps for one table through all epochs: its partitions and its exchange strategy.

use std::collections::BTreeMap;

use tideload_base::{Error, Result, catch_panic};
use tideload_formats::narrow::Coder;
use tideload_routing::Partitioner;
use tideload_routing::exchange::{Driver, Topology};

use crate::buffers::GroupSize;
use crate::job::Job;
use crate::messages::Outlook;

pub(super) struct TableRouter {
    pub partitioner: Partitioner,
    pub driver: Driver,
    /// The dictionaries that make text columns small for the exchange, by column.
    pub coders: BTreeMap<usize, Coder>,
    /// The bytes in memory that fill a file, as far as `stitch` has learnt.
    pub file_bytes: u64,
    /// How the load stood at the table's latest batch.
    pub outlook: Outlook,
}

impl TableRouter {
    pub(super) fn new(job: &Job, worker: usize, table: usize) -> Result<Self> {
        let plan = &job.plan;
        let threads = job.resources.threads;
        let scanners = plan.scan.scanners;
        let topology = Topology {
            worker,
            workers: job.resources.workers(),
            threads,
            scanners,
            readers: plan
                .scan
                .splits
                .unwrap_or(usize::MAX)
                .min(scanners * threads),
            table: plan.tables[table].allowed(),
        };
        let definition = plan.settings.strategy()?;
        Ok(Self {
            partitioner: Partitioner::new(&plan.tables[table].table.key_fields()),
            driver: ask(job, || {
                Ok(Driver::new(
                    definition,
                    &plan.settings.of_strategies,
                    topology,
                ))
            })?,
            coders: BTreeMap::new(),
            file_bytes: GroupSize::new(job, table).file_bytes(),
            outlook: Outlook::default(),
        })
    }
}

/// Calls a strategy. It may be anyone's code, so its mistakes and its panics fail the load and nothing else.
pub(super) fn ask<T>(job: &Job, question: impl FnOnce() -> Result<T, String>) -> Result<T> {
    match catch_panic(question) {
        Ok(answer) => answer.map_err(Error::statement),
        Err(panic) => Err(Error::statement(format_args!(
            "exchange {} panicked: {panic}",
            job.plan.settings.exchange
        ))),
    }
}
