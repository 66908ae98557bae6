//! Asks the exchange strategy where each partition's rows go, and sorts the batch by the answers.
//!
//! Rows that the strategy holds back wait here until it names their writer. While they take too much memory, so does
//! the end of the batch, which keeps `read` from giving more.
//!
//! Frontier: it holds an epoch until every worker has read all of it, and no row of it is left here.

mod dispatch;
mod pending;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use tideload_base::{Error, Result};
use tideload_formats::narrow::narrow;
use tideload_routing::Tallied;
use tideload_routing::exchange::{Facts, PartitionRead};

use self::dispatch::Dispatch;
use self::pending::Pending;
use self::table::{TableRouter, ask};
use crate::Epoch;
use crate::buffers::{Buffers, Meter, kept_budget};
use crate::counts::Counts;
use crate::gather::size_of_batch;
use crate::job::Job;
use crate::messages::{RouteMail, Routed, Shaped};
use crate::shell::{Inbox, Logic, Mailbox, Turn};

const MAX_PENDING_BYTES: usize = 16 << 20;
/// A strategy that releases nothing for so long after it was pressed never will.
const PATIENCE: Duration = Duration::from_secs(120);
/// With more pairs of worker and partition, `commit` could not afford to work out the bounds of the exchange.
const MAX_READ_COUNTS: usize = 1 << 24;

pub(crate) struct Route {
    job: Arc<Job>,
    worker: usize,
    /// A table gets its router when it first needs one.
    tables: BTreeMap<usize, TableRouter>,
    /// By epoch and table.
    open: BTreeMap<(Epoch, usize), OpenTable>,
    /// Measures the held rows.
    meter: Meter,
    /// Since when held rows have been due to leave, with none released.
    pressed_at: Option<Duration>,
    /// The epoch of the batch whose end has not been passed on.
    unended_batch: Option<Epoch>,
    /// The workers that `send` has rows queueing for.
    backed_up: Vec<usize>,
    peers: Mailbox<RouteMail>,
    mail: Inbox<RouteMail>,
}

/// The rows of one table in one epoch that have not left.
struct OpenTable {
    pending: Option<Pending>,
    held: Buffers,
    /// What has been read of each partition, by its number.
    reads: Vec<PartitionRead>,
}

impl Route {
    pub(crate) fn new(
        job: &Arc<Job>,
        worker: usize,
        peers: Mailbox<RouteMail>,
        mail: Inbox<RouteMail>,
    ) -> Self {
        Self {
            job: job.clone(),
            worker,
            tables: BTreeMap::new(),
            open: BTreeMap::new(),
            meter: Meter::default(),
            pressed_at: None,
            unended_batch: None,
            backed_up: Vec::new(),
            peers,
            mail,
        }
    }

    fn router(&mut self, table: usize) -> Result<&mut TableRouter> {
        match self.tables.entry(table) {
            Entry::Occupied(known) => Ok(known.into_mut()),
            Entry::Vacant(new) => Ok(new.insert(TableRouter::new(&self.job, self.worker, table)?)),
        }
    }

    fn is_over_budget(&self) -> bool {
        self.meter.get() > kept_budget(&self.job.resources)
    }

    /// Scatters the pending batches of a table, if there are any.
    fn place(&mut self, epoch: Epoch, table: usize, turn: &mut Turn<Routed>) -> Result<()> {
        let job = &self.job;
        let open = self
            .open
            .get_mut(&(epoch, table))
            .expect("the table has rows in the epoch");
        let Some(mut pending) = open.pending.take() else {
            return Ok(());
        };
        let router = self
            .tables
            .get_mut(&table)
            .expect("the table has had a batch");
        let batch = pending.take_batch()?;
        let bytes = size_of_batch(&batch) as u64;
        let mut facts = Facts {
            bytes,
            total_bytes: None,
            unread_bytes: None,
            file_bytes: router.file_bytes,
            backed_up: &self.backed_up,
        };
        if pending.input_bytes > 0 {
            let total =
                bytes as f64 * router.outlook.table_bytes as f64 / pending.input_bytes as f64;
            let readers = job.plan.scan.scanners * job.resources.threads;
            facts.total_bytes = Some(total as u64);
            facts.unread_bytes =
                Some((total * router.outlook.unread_share / readers as f64) as u64);
        }
        let tallied = Tallied::new(pending.numbers, router.partitioner.keys());
        let portions = tallied.portions(&batch, bytes);
        let placements = ask(job, || router.driver.place(&portions, facts))?;

        open.reads
            .resize(router.partitioner.keys().len(), PartitionRead::default());
        for ((number, _), portion) in tallied.present().zip(&portions) {
            open.reads[number].rows += portion.rows;
            open.reads[number].bytes += portion.bytes;
        }
        let rows_read = &mut turn.counts(epoch).tally.rows_read;
        *rows_read.entry(self.worker).or_default() += batch.num_rows() as u64;

        let mut dispatch = Dispatch {
            epoch,
            table,
            held: &mut open.held,
            turn,
        };
        dispatch.scatter(&tallied, &batch, &placements)?;
        self.obey(table, turn)
    }

    /// Does what the strategy of a table has asked for: posts its letters, and releases held rows.
    fn obey(&mut self, table: usize, turn: &mut Turn<Routed>) -> Result<()> {
        let driver = &mut self
            .tables
            .get_mut(&table)
            .expect("its strategy has been called")
            .driver;
        for (worker, bytes) in driver.take_letters().map_err(Error::statement)? {
            let letter = RouteMail::Letter {
                from: self.worker,
                table,
                bytes,
            };
            self.peers.post(self.job.resources.peer_of(worker), letter);
        }
        driver
            .take_counts(&mut turn.measures.counters)
            .map_err(Error::statement)?;
        let released = driver.take_releases().map_err(Error::statement)?;
        if released.is_empty() {
            return Ok(());
        }
        self.pressed_at = None;
        for ((epoch, own_table), open) in &mut self.open {
            if *own_table != table {
                continue;
            }
            let mut dispatch = Dispatch {
                epoch: *epoch,
                table,
                held: &mut open.held,
                turn,
            };
            dispatch.release(&released)?;
        }
        Ok(())
    }

    fn read_mail(&mut self, turn: &mut Turn<Routed>) -> Result<()> {
        while let Some(mail) = self.mail.next() {
            match mail {
                RouteMail::BackedUp(workers) => self.backed_up = workers,
                RouteMail::FileBytes { table, bytes } => self.router(table)?.file_bytes = bytes,
                RouteMail::Letter { from, table, bytes } => {
                    let driver = &mut self.router(table)?.driver;
                    ask(&turn.job, || {
                        driver.deliver(from, &bytes);
                        Ok(())
                    })?;
                    self.obey(table, turn)?;
                }
            }
        }
        Ok(())
    }

    /// Presses the strategies that hold rows which should have left, and fails if they do not give way.
    fn press(&mut self, turn: &mut Turn<Routed>) -> Result<()> {
        if self.is_over_budget() {
            for open in self.open.values_mut() {
                open.held.compact()?;
            }
        }
        let mut overdue = Vec::new();
        for ((epoch, table), open) in &self.open {
            if (turn.is_complete(*epoch) || self.is_over_budget()) && open.held.has_rows() {
                overdue.push(*table);
            }
        }
        if overdue.is_empty() {
            self.pressed_at = None;
            return Ok(());
        }
        let now = self.job.host.now();
        if let Some(since) = self.pressed_at {
            if now - since < PATIENCE {
                return Ok(());
            }
            let name = &self.job.plan.settings.exchange;
            return Err(Error::statement(format_args!(
                "exchange {name} does not release its rows under pressure"
            )));
        }
        self.pressed_at = Some(now);
        for table in overdue {
            let driver = &mut self.router(table)?.driver;
            ask(&turn.job, || {
                driver.press();
                Ok(())
            })?;
            self.obey(table, turn)?;
        }
        // A strategy that has released some rows may have to be pressed for the rest.
        turn.again_after(if self.pressed_at.is_some() {
            PATIENCE
        } else {
            Duration::ZERO
        });
        Ok(())
    }

    /// Says how much this worker has read of each partition of a table.
    fn count_reads(&self, table: usize, reads: Vec<PartitionRead>, counts: &mut Counts) {
        counts.tally.lacks_bounds |= reads.len() * self.job.resources.workers() > MAX_READ_COUNTS;
        if counts.tally.lacks_bounds {
            return;
        }
        for (key, read) in self.tables[&table].partitioner.keys().iter().zip(reads) {
            if read.rows > 0 {
                let partition = key.digest(table as u64);
                counts.reads.push(PartitionRead { partition, ..read });
            }
        }
    }
}

impl Logic for Route {
    type Input = Shaped;
    type Output = Routed;

    fn accept(&mut self, epoch: Epoch, shaped: Shaped, turn: &mut Turn<Routed>) -> Result<()> {
        let Shaped {
            table,
            mut batch,
            input_bytes,
            outlook,
        } = shaped;
        self.unended_batch = Some(epoch);
        if batch.num_rows() == 0 {
            return Ok(());
        }
        self.read_mail(turn)?;
        let job = self.job.clone();
        let router = self.router(table)?;
        router.outlook = outlook;
        let numbers = router.partitioner.assign(&batch)?;
        let known_partitions = router.partitioner.keys().len();
        if job.plan.tables[table].goes_straight_to_parquet() {
            batch = narrow(&batch, &mut router.coders)?;
        }
        let open = self
            .open
            .entry((epoch, table))
            .or_insert_with(|| OpenTable {
                pending: None,
                held: Buffers::new(&self.meter),
                reads: Vec::new(),
            });
        let pending = open.pending.get_or_insert_default();
        pending.push(batch, numbers, known_partitions, input_bytes);
        let max_bytes =
            (job.resources.memory() / 32).min(MAX_PENDING_BYTES) / job.plan.tables.len();
        if pending.is_ripe(max_bytes) {
            self.place(epoch, table, turn)?;
        }
        Ok(())
    }

    fn work(&mut self, turn: &mut Turn<Routed>) -> Result<()> {
        self.read_mail(turn)?;
        let complete: Vec<(Epoch, usize)> = self
            .open
            .keys()
            .copied()
            .filter(|(epoch, _)| turn.is_complete(*epoch))
            .collect();
        for (epoch, table) in &complete {
            self.place(*epoch, *table, turn)?;
        }
        self.press(turn)?;
        for (epoch, table) in complete {
            if let Entry::Occupied(open) = self.open.entry((epoch, table))
                && !open.get().held.has_rows()
            {
                let reads = open.remove().reads;
                self.count_reads(table, reads, turn.counts(epoch));
            }
        }
        if !self.is_over_budget()
            && let Some(epoch) = self.unended_batch.take()
        {
            turn.emit(epoch, Routed::EndOfBatch);
        }
        Ok(())
    }

    fn queued_bytes(&self) -> usize {
        self.meter.get()
    }

    fn holds(&self, epoch: Epoch) -> bool {
        self.unended_batch == Some(epoch) || self.open.keys().any(|(own, _)| *own == epoch)
    }
}
