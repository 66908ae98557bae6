//! The buffered rows and open files of one worker, over all epochs and tables, within one memory budget.
//!
//! As the budget fills, the larger partitions are first encoded early, and then all rows are spilled. No file is
//! ever closed to make room.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tideload_base::Result;
use tideload_formats::encode::TableEncoder;
use tideload_planner::WrittenFile;

use super::files::Place;
use super::table::TableWriter;
use crate::Epoch;
use crate::buffers::{COMFORTABLE_BYTES, Meter};
use crate::counts::{Counts, SoleWrite};
use crate::gather::whole;
use crate::job::Job;
use crate::messages::Grant;
use crate::parcel::{Contents, Item, Parcel};
use crate::shell::Cancel;
use crate::tally::Tally;

/// Other jobs on this worker get a turn this often while an epoch's last rows are encoded.
const TURN: Duration = Duration::from_millis(50);

pub(super) struct Sink {
    job: Arc<Job>,
    worker: usize,
    /// By table.
    encoders: BTreeMap<usize, TableEncoder>,
    /// By epoch and table.
    writers: BTreeMap<(Epoch, usize), TableWriter>,
    tallies: BTreeMap<Epoch, Tally>,
    meter: Meter,
    /// When the meter passes this, room is made.
    threshold: usize,
}

/// What closing an epoch gave. If a table failed, the files of the tables before it are still here.
pub(super) struct Closed {
    /// They are durable.
    pub files: Vec<WrittenFile>,
    pub counts: Counts,
    pub outcome: Result<()>,
}

fn encoder_of(encoders: &mut BTreeMap<usize, TableEncoder>, table: usize) -> &mut TableEncoder {
    encoders.get_mut(&table).expect("a writer has its encoder")
}

impl Sink {
    pub(super) fn new(job: Arc<Job>, worker: usize) -> Self {
        Self {
            job,
            worker,
            encoders: BTreeMap::new(),
            writers: BTreeMap::new(),
            tallies: BTreeMap::new(),
            meter: Meter::default(),
            threshold: 0,
        }
    }

    fn budget(&self) -> usize {
        self.job.resources.memory() / 2
    }

    /// Returns the answers to the requests for room among the parcels, each with the worker that asked.
    pub(super) fn add_all(
        &mut self,
        parcels: VecDeque<(Epoch, Parcel)>,
    ) -> Result<Vec<(usize, Grant)>> {
        let mut grants = Vec::new();
        for (epoch, parcel) in parcels {
            for item in parcel.open()? {
                if self.job.plan.settings.discards {
                    self.count_discarded(epoch, item)?;
                } else {
                    self.add(epoch, item, &mut grants)?;
                }
            }
            if self.meter.get() > self.threshold.max(COMFORTABLE_BYTES).min(self.budget()) {
                self.make_room()?;
            }
        }
        Ok(grants)
    }

    /// The rows of a row group were counted where it was encoded.
    fn count_discarded(&mut self, epoch: Epoch, item: Item) -> Result<()> {
        let Contents::Rows(rows) = item.contents else {
            return Ok(());
        };
        let tally = self.tallies.entry(epoch).or_default();
        *tally.rows_encoded.entry(self.worker).or_default() += rows.batch.num_rows() as u64;
        tally.add_to_checksum(whole(&rows.batch), &self.job.plan.tables[item.table].table)
    }

    fn add(&mut self, epoch: Epoch, item: Item, grants: &mut Vec<(usize, Grant)>) -> Result<()> {
        let table = item.table;
        let encoder = match self.encoders.entry(table) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(TableEncoder::new(&self.job.plan.tables[table].write)?)
            }
        };
        let writer = match self.writers.entry((epoch, table)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let place = Place {
                    epoch,
                    worker: self.worker,
                    table,
                };
                new.insert(TableWriter::new(&self.job, place, &self.meter)?)
            }
        };
        writer.add(item.contents, encoder, grants)
    }

    fn make_room(&mut self) -> Result<()> {
        for ((_, table), writer) in &mut self.writers {
            writer.encode_early(encoder_of(&mut self.encoders, *table))?;
        }
        if self.meter.get() > self.budget() / 4 * 3 {
            for ((epoch, _), writer) in &mut self.writers {
                self.tallies.entry(*epoch).or_default().spilled_bytes += writer.spill()?;
            }
        }
        self.threshold = self.meter.get() / 4 * 5;
        Ok(())
    }

    /// Encodes, for one turn, the rows of an epoch that has all its rows. Returns whether more are left for that.
    pub(super) fn encode_some(&mut self, epoch: Epoch) -> Result<bool> {
        let deadline = self.job.host.now() + TURN;
        for ((_, table), writer) in self.writers.range_mut((epoch, 0)..(epoch + 1, 0)) {
            if writer.encode_until(deadline, encoder_of(&mut self.encoders, *table))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Writes all that is left of an epoch, and makes its files durable.
    pub(super) fn close(&mut self, epoch: Epoch, cancel: &Cancel) -> Closed {
        let mut closed = Closed {
            files: Vec::new(),
            counts: Counts::default(),
            outcome: Ok(()),
        };
        closed.counts.tally = self.tallies.remove(&epoch).unwrap_or_default();
        for ((_, table), writer) in self
            .writers
            .extract_if((epoch, 0)..(epoch + 1, 0), |_, _| true)
        {
            if closed.outcome.is_err() {
                continue;
            }
            match writer.close(encoder_of(&mut self.encoders, table), cancel) {
                Ok(synced) => {
                    closed.files.extend(synced.files);
                    *closed
                        .counts
                        .tally
                        .rows_encoded
                        .entry(self.worker)
                        .or_default() += synced.rows_encoded;
                }
                Err(error) => closed.outcome = Err(error),
            }
        }
        let mut sole_writes = HashSet::new();
        for file in &closed.files {
            if self.job.plan.tables[file.table]
                .obstacle_to_splitting()
                .is_some()
            {
                sole_writes.insert(SoleWrite {
                    table: file.table,
                    partition: file.partition.clone(),
                });
            }
        }
        closed.counts.sole_writes.extend(sole_writes);
        closed
    }

    /// Drops all rows, and deletes the files that are not durable.
    pub(super) fn discard(&mut self) {
        self.writers.clear();
    }
}
