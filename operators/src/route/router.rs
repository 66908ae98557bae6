//! The state of the route operator: each table's strategy, and the rows that have not left.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tideload_base::{Error, Result, catch_panic};
use tideload_formats::narrow::{Coder, narrow};
use tideload_routing::exchange::{Driver, Facts, Letter, Placement, Topology};
use tideload_routing::{PartitionKey, Partitioner, Tallied};
use timely::dataflow::operators::Capability;

use super::kept::{Fate, Kept, Stitcher};
use super::outboxes::Outboxes;
use super::pending::Pending;
use crate::buffers::Meter;
use crate::gather::size_of_batch;
use crate::parcel::{Cargo, Parcel};
use crate::transform::Shaped;
use crate::{Epoch, Flow};

/// Enough for a few partitions to fill row groups.
const MAX_KEPT_BYTES: usize = 96 << 20;
const MAX_PENDING_BYTES: usize = 16 << 20;
/// A strategy that releases nothing for so long after pressure never will.
const PATIENCE: Duration = Duration::from_secs(120);
/// With more pairs of worker and partition, worker 0 could not afford to work out the bounds.
const MAX_READ_COUNTS: usize = 1 << 24;

pub(super) struct Router {
    flow: Rc<Flow>,
    /// Made when a table first needs one.
    tables: BTreeMap<usize, TableRouter>,
    epochs: BTreeMap<Epoch, OpenEpoch>,
    pub outboxes: Outboxes,
    /// Each with its table.
    pub letters: Vec<(usize, Letter)>,
    /// Of the kept rows.
    meter: Meter,
    /// Since when held rows have been due, with none released.
    pressed_at: Option<Instant>,
}

struct TableRouter {
    partitioner: Partitioner,
    driver: Driver,
    /// By column.
    coders: BTreeMap<usize, Coder>,
    stitcher: Stitcher,
    input_bytes: u64,
}

struct OpenEpoch {
    capability: Capability<Epoch>,
    /// By table.
    pending: BTreeMap<usize, Pending>,
    kept: BTreeMap<usize, Kept>,
    /// By table: the bytes read of each partition, by its number.
    reads: BTreeMap<usize, Vec<u64>>,
}

/// A strategy may be anyone's code: its mistakes and its panics fail the load, and nothing else.
fn ask<T>(flow: &Flow, question: impl FnOnce() -> Result<T, String>) -> Result<T> {
    let panicked = |panic| {
        Err(format!(
            "exchange {} panicked: {panic}",
            flow.job.plan.settings.exchange
        ))
    };
    catch_panic(question)
        .unwrap_or_else(panicked)
        .map_err(Error::statement)
}

impl TableRouter {
    fn of<'a>(
        tables: &'a mut BTreeMap<usize, Self>,
        table: usize,
        flow: &Rc<Flow>,
    ) -> Result<&'a mut Self> {
        let new = match tables.entry(table) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(new) => new,
        };
        let (plan, threads) = (&flow.job.plan, flow.job.resources.threads);
        let readers = plan.splits.len().min(plan.scanners * threads);
        let shape = Topology {
            worker: flow.worker,
            workers: threads * flow.job.resources.processes,
            threads,
            scanners: plan.scanners,
            readers,
        };
        let definition = plan.settings.strategy()?;
        let inputs = plan
            .inputs
            .iter()
            .filter(|input| plan.sources[input.source].table == table);
        Ok(new.insert(Self {
            partitioner: Partitioner::new(&plan.tables[table].table.key_fields()),
            driver: ask(flow, || {
                Ok(Driver::new(definition, &plan.settings.of_strategies, shape))
            })?,
            coders: BTreeMap::new(),
            stitcher: Stitcher::new(flow, table),
            input_bytes: inputs.map(|input| input.bytes()).sum(),
        }))
    }
}

impl Router {
    pub(super) fn new(flow: &Rc<Flow>) -> Self {
        let (tables, epochs, letters, meter, pressed_at) = Default::default();
        Self {
            flow: flow.clone(),
            outboxes: Outboxes::new(flow),
            tables,
            epochs,
            letters,
            meter,
            pressed_at,
        }
    }

    fn budget(&self) -> usize {
        (self.flow.job.resources.memory() / 8).min(MAX_KEPT_BYTES)
    }

    pub(super) fn is_congested(&self) -> bool {
        self.outboxes.is_full() || self.meter.get() > self.budget()
    }

    pub(super) fn clear(&mut self) {
        self.epochs.clear();
        self.outboxes.clear();
    }

    pub(super) fn add(
        &mut self,
        Shaped {
            table,
            batch,
            input_bytes,
        }: Shaped,
        capability: Capability<Epoch>,
    ) -> Result<()> {
        let (
            TableRouter {
                partitioner,
                coders,
                ..
            },
            epoch,
        ) = (
            TableRouter::of(&mut self.tables, table, &self.flow)?,
            *capability.time(),
        );
        let numbers = (partitioner.assign(&batch)?, partitioner.keys().len());
        let (pending, kept, reads) = Default::default();
        let pending = self
            .epochs
            .entry(epoch)
            .or_insert(OpenEpoch {
                capability,
                pending,
                kept,
                reads,
            })
            .pending
            .entry(table)
            .or_default();
        let plan = &self.flow.job.plan.tables[table];
        pending.push(
            if plan.goes_straight_to_parquet() {
                narrow(&batch, coders)?
            } else {
                batch
            },
            numbers,
            input_bytes,
        );
        let max_bytes = (self.flow.job.resources.memory() / 32).min(MAX_PENDING_BYTES)
            / self.flow.job.plan.tables.len();
        if pending.is_ripe(max_bytes) {
            self.place(epoch, table)
        } else {
            Ok(())
        }
    }

    /// Scatters what is pending.
    fn place(&mut self, epoch: Epoch, table: usize) -> Result<()> {
        let (flow, open) = (
            &self.flow,
            self.epochs.get_mut(&epoch).expect("it has rows"),
        );
        let (batch, numbers, input_bytes) = open.pending.entry(table).or_default().take()?;
        let router = TableRouter::of(&mut self.tables, table, flow)?;
        let tallied = Tallied::new(numbers, router.partitioner.keys());
        let bytes = size_of_batch(&batch) as u64;
        let total_bytes = (input_bytes > 0)
            .then(|| bytes as f64 * router.input_bytes as f64 / input_bytes as f64);
        let readers = (flow.job.plan.scanners * flow.job.resources.threads) as f64;
        let facts = Facts {
            bytes,
            total_bytes: total_bytes.map(|total| total as u64),
            unread_bytes: total_bytes
                .map(|total| (total * flow.job.unread_share() / readers) as u64),
            file_bytes: router.stitcher.file_bytes(),
            backed_up: &self.outboxes.backed_up(),
        };
        let runs = tallied.runs();
        let placements = ask(flow, || router.driver.place(&runs, facts))?;

        let reads = open.reads.entry(table).or_default();
        reads.resize(router.partitioner.keys().len(), 0);
        tallied.present().for_each(|(number, rows)| {
            reads[number] += bytes * u64::from(rows) / batch.num_rows() as u64
        });
        let kept = open
            .kept
            .entry(table)
            .or_insert_with(|| Kept::new((epoch, table), &self.meter));
        let plan = &flow.job.plan.tables[table];
        let (may_stitch, may_split) = (
            plan.obstacle_to_stitching().is_none(),
            plan.obstacle_to_splitting().is_none(),
        );
        let destination = |(placement, (key, _)): (Placement, &(&PartitionKey, u32))| {
            let fate = match placement {
                Placement::Stitch(owner) | Placement::Fill(owner)
                    if may_stitch && owner != flow.worker =>
                {
                    Fate::Stitched {
                        owner,
                        fills: may_split && placement == Placement::Fill(owner),
                    }
                }
                Placement::To(worker) | Placement::Stitch(worker) | Placement::Fill(worker) => {
                    return Some(worker);
                }
                _ => Fate::Held,
            };
            kept.set_fate(key, fate);
            None
        };
        let destinations: Vec<Option<usize>> =
            placements.into_iter().zip(&runs).map(destination).collect();
        for (destination, rows) in tallied.scatter(&batch, &destinations)? {
            match destination {
                Some(worker) => self
                    .outboxes
                    .push((epoch, worker), table, Cargo::Rows(rows)),
                None => kept.add(rows, &mut router.stitcher, &mut self.outboxes)?,
            }
        }
        self.follow(table)
    }

    pub(super) fn deliver(&mut self, from: usize, table: usize, message: &[u8]) -> Result<()> {
        let driver = &mut TableRouter::of(&mut self.tables, table, &self.flow)?.driver;
        ask(&self.flow, || {
            driver.deliver(from, message);
            Ok(())
        })?;
        self.follow(table)
    }

    /// Does what a strategy has asked for.
    fn follow(&mut self, table: usize) -> Result<()> {
        let driver = &mut TableRouter::of(&mut self.tables, table, &self.flow)?.driver;
        let letters = driver.take_letters().map_err(Error::statement)?;
        self.letters
            .extend(letters.into_iter().map(|letter| (table, letter)));
        driver
            .take_counts(&mut self.flow.measures.borrow_mut().counters)
            .map_err(Error::statement)?;
        let releases = driver.take_releases().map_err(Error::statement)?;
        if !releases.is_empty() {
            self.pressed_at = None;
            let mut kept = self
                .epochs
                .values_mut()
                .filter_map(|open| open.kept.get_mut(&table));
            kept.try_for_each(|kept| kept.release(&releases, &mut self.outboxes))?;
        }
        Ok(())
    }

    /// Empties the epochs that have been read, and frees memory if it is short. Returns the tables that still hold
    /// rows which should have gone.
    fn make_room(&mut self, is_read: &impl Fn(Epoch) -> bool) -> Result<Vec<usize>> {
        let read = self.epochs.iter().filter(|(epoch, _)| is_read(**epoch));
        let due = read.flat_map(|(epoch, open)| {
            open.pending
                .iter()
                .filter(|(_, own)| !own.is_empty())
                .map(|(table, _)| (*epoch, *table))
        });
        due.collect::<Vec<_>>()
            .into_iter()
            .try_for_each(|(epoch, table)| self.place(epoch, table))?;
        let (budget, mut holding) = (self.budget(), Vec::new());
        for (&epoch, open) in &mut self.epochs {
            for (&table, kept) in &mut open.kept {
                let stitcher = &mut self
                    .tables
                    .get_mut(&table)
                    .expect("its rows were placed")
                    .stitcher;
                if is_read(epoch) {
                    kept.finish(&mut self.outboxes)?;
                } else if self.meter.get() > budget {
                    kept.shed(
                        || self.meter.get() > budget / 4 * 3,
                        stitcher,
                        &mut self.outboxes,
                    )?;
                }
                holding.extend(
                    ((is_read(epoch) || self.meter.get() > budget) && kept.has_rows())
                        .then_some(table),
                );
            }
        }
        Ok(holding)
    }

    /// Returns how soon it must be called again, if no message will see to that.
    pub(super) fn send(
        &mut self,
        is_read: impl Fn(Epoch) -> bool,
        mut give: impl FnMut(&Capability<Epoch>, Parcel),
    ) -> Result<Option<Duration>> {
        let (holding, mut alarm) = (self.make_room(&is_read)?, None);
        match self.pressed_at {
            _ if holding.is_empty() => self.pressed_at = None,
            None => {
                (self.pressed_at, alarm) = (Some(Instant::now()), Some(PATIENCE));
                for table in holding {
                    let driver = &mut TableRouter::of(&mut self.tables, table, &self.flow)?.driver;
                    ask(&self.flow, || {
                        driver.press();
                        Ok(())
                    })?;
                    self.follow(table)?;
                }
                alarm = self.pressed_at.and(alarm).or(Some(Duration::ZERO));
            }
            Some(since) if since.elapsed() >= PATIENCE => {
                let name = &self.flow.job.plan.settings.exchange;
                return Err(Error::statement(format_args!(
                    "exchange {name} does not release its rows under pressure"
                )));
            }
            Some(_) => {}
        }
        for kept in self
            .epochs
            .values_mut()
            .flat_map(|open| open.kept.values_mut())
        {
            kept.unpark(&mut self.outboxes)?;
        }
        let wait = self.outboxes.send(&is_read, |epoch, parcel| {
            give(&self.epochs[&epoch].capability, parcel)
        })?;
        let is_done = |epoch: &Epoch, open: &mut OpenEpoch| {
            is_read(*epoch) && !self.outboxes.has(*epoch) && open.kept.values().all(Kept::is_empty)
        };
        let workers = self.flow.job.resources.threads * self.flow.job.resources.processes;
        for (epoch, open) in self.epochs.extract_if(.., is_done) {
            for (table, reads) in open.reads {
                let keys = self.tables[&table]
                    .partitioner
                    .keys()
                    .iter()
                    .map(|key| key.digest(table as u64));
                let mut tally = self.flow.tally(epoch);
                tally.lacks_bounds |= reads.len() * workers > MAX_READ_COUNTS;
                if !tally.lacks_bounds {
                    tally
                        .reads
                        .extend(keys.zip(reads).filter(|(_, bytes)| *bytes > 0));
                }
            }
        }
        Ok(wait.into_iter().chain(alarm).min())
    }
}
