//! Decides when the buffered rows of a table are encoded. Those of a sorted or keyed table wait for the epoch's end.

use std::sync::Arc;
use std::time::Duration;

use tideload_base::{Error, Result};
use tideload_formats::encode::TableEncoder;
use tideload_planner::TablePlan;

use super::files::{Files, Place, Synced};
use super::keyed::{Merger, consolidate, has_hot_keys};
use super::sorter::{Sorter, sorted_bytes, take_sorted};
use crate::buffers::{Buffers, EARLY_GROUP, Meter, Partition, Piece, StoredBatch};
use crate::job::Job;
use crate::messages::Grant;
use crate::parcel::{Contents, Encoded};
use crate::shell::Cancel;

/// One worker's rows and files of one table in one epoch.
pub(super) struct TableWriter {
    job: Arc<Job>,
    table: usize,
    buffers: Buffers,
    meter: Meter,
    files: Files,
    /// How many of the first partitions have their last file closed.
    finished: usize,
}

impl TableWriter {
    pub(super) fn new(job: &Arc<Job>, place: Place, meter: &Meter) -> Result<Self> {
        Ok(Self {
            job: job.clone(),
            table: place.table,
            buffers: Buffers::new(meter),
            meter: meter.clone(),
            files: Files::new(job, place)?,
            finished: 0,
        })
    }

    fn plan(&self) -> &TablePlan {
        &self.job.plan.tables[self.table]
    }

    fn is_sorted(&self) -> bool {
        !self.plan().table.order.is_empty()
    }

    /// Takes in one item. A request for room adds its answer to `grants`, with the worker that asked.
    pub(super) fn add(
        &mut self,
        contents: Contents,
        encoder: &mut TableEncoder,
        grants: &mut Vec<(usize, Grant)>,
    ) -> Result<()> {
        // Numbering a partition has its file closed with the others.
        let filled = match contents {
            Contents::Rows(rows) => self.buffers.add(rows, self.files.full_group()),
            Contents::Relayed(..) => unreachable!("`merge` comes before `write`"),
            Contents::Encoded(Encoded::Group(key, group)) => {
                self.files.stitch(&key, group, encoder)?;
                vec![self.buffers.number(&key)]
            }
            Contents::Encoded(Encoded::Request(request)) => {
                let slot = self
                    .files
                    .reserve(&request.key, request.outlines, encoder)?;
                grants.push((
                    request.encoder,
                    Grant {
                        number: request.number,
                        slot,
                    },
                ));
                vec![self.buffers.number(&request.key)]
            }
            Contents::Encoded(Encoded::Receipt(receipt)) => {
                self.files.acknowledge(receipt);
                Vec::new()
            }
        };
        if let Some(limit) = self.job.plan.settings.max_open_partitions
            && self.buffers.partitions.len() > limit
        {
            return Err(Error::statement(format_args!(
                "Too many open partitions {limit}: one writer of {} has more. Raise max_open_partitions, or add workers",
                self.plan().table.name
            )));
        }
        if !self.is_sorted() {
            for number in filled {
                write_full_groups(
                    &mut self.buffers.partitions[number],
                    &mut self.files,
                    encoder,
                )?;
            }
        }
        Ok(())
    }

    /// Frees what memory it can without making small row groups.
    pub(super) fn encode_early(&mut self, encoder: &mut TableEncoder) -> Result<()> {
        if self.plan().merges() {
            return self.consolidate();
        }
        if self.is_sorted() {
            return Ok(());
        }
        for partition in &mut self.buffers.partitions {
            if partition.in_memory.reaches(EARLY_GROUP) {
                let pieces = partition.take(self.files.full_group());
                self.files.add_group(&partition.key, pieces, encoder)?;
            }
        }
        self.buffers.compact()
    }

    /// Folds the rows in memory of each partition whose keys repeat.
    fn consolidate(&mut self) -> Result<()> {
        let table = &self.job.plan.tables[self.table].table;
        let limit = sorted_bytes(&self.job.resources);
        let mut has_folded = false;
        for partition in &mut self.buffers.partitions {
            if !has_hot_keys(table, partition)? {
                continue;
            }
            let mut folded = Vec::new();
            while !partition.is_empty() {
                folded.push(consolidate(table, take_sorted(table, partition, limit)?)?);
            }
            for batch in folded {
                let stored = StoredBatch::in_memory(batch, &self.meter);
                partition.push(Piece::new(&stored, 0, stored.rows));
            }
            has_folded = true;
        }
        if has_folded {
            self.buffers.compact()?;
        }
        Ok(())
    }

    /// Moves all rows to the disk, and returns the bytes that this wrote.
    pub(super) fn spill(&mut self) -> Result<u64> {
        let resources = &self.job.resources;
        self.buffers
            .spill(&resources.scratch, resources.spill_batch_bytes())
    }

    /// Encodes the last rows of an unsorted table, a row group at a time. Returns whether the deadline cut it short.
    pub(super) fn encode_until(
        &mut self,
        deadline: Duration,
        encoder: &mut TableEncoder,
    ) -> Result<bool> {
        while !self.is_sorted() && self.finished < self.buffers.partitions.len() {
            if self.job.host.now() > deadline {
                return Ok(true);
            }
            let partition = &mut self.buffers.partitions[self.finished];
            partition.recall();
            if write_next_group(partition, &mut self.files, encoder)? == Left::Nothing {
                self.finished += 1;
            }
        }
        Ok(false)
    }

    /// Writes all that is left, and makes the files durable. If it is cancelled, it deletes them and returns none.
    pub(super) fn close(mut self, encoder: &mut TableEncoder, cancel: &Cancel) -> Result<Synced> {
        let job = self.job.clone();
        let mut existing = Vec::new();
        if self.plan().merges() {
            let partitions = self.buffers.partitions.iter();
            let keys: Vec<_> = partitions.map(|partition| partition.key.clone()).collect();
            existing = job.host.existing_files(self.table, &keys)?;
        }
        let mut merger = Merger::new(&job, self.table, &existing, cancel)?;
        for mut partition in self.buffers.partitions.split_off(self.finished) {
            partition.recall();
            if self.is_sorted() {
                self.write_sorted(&mut partition, merger.as_mut(), encoder, cancel)?;
            }
            let mut left = Left::Rows;
            while left == Left::Rows && !cancel.is_raised() {
                left = write_next_group(&mut partition, &mut self.files, encoder)?;
            }
            if cancel.is_raised() {
                break;
            }
            if let Some(merger) = &mut merger {
                for replaced in merger.take_deletes() {
                    self.files.write_deletes(&partition.key, replaced)?;
                }
            }
        }
        if cancel.is_raised() {
            return Ok(Synced::default());
        }
        self.files.sync()
    }

    /// Sorts and merges a partition, and writes its full row groups. The rest goes back into the partition.
    fn write_sorted(
        &mut self,
        partition: &mut Partition,
        mut merger: Option<&mut Merger>,
        encoder: &mut TableEncoder,
        cancel: &Cancel,
    ) -> Result<()> {
        let mut sorter = Sorter::new(&self.job, self.table, partition, cancel)?;
        while !cancel.is_raised()
            && let Some(mut batch) = sorter.next()?
        {
            if let Some(merger) = &mut merger {
                batch = merger.merge(&partition.key, &batch)?;
            }
            if batch.num_rows() > 0 {
                let stored = StoredBatch::in_memory(batch, &Meter::default());
                partition.push(Piece::new(&stored, 0, stored.rows));
            }
            write_full_groups(partition, &mut self.files, encoder)?;
        }
        Ok(())
    }
}

/// What a partition has left after a row group.
#[derive(PartialEq)]
enum Left {
    Rows,
    Nothing,
}

/// Writes one row group of a partition that gets no more rows. The last one closes its file.
fn write_next_group(
    partition: &mut Partition,
    files: &mut Files,
    encoder: &mut TableEncoder,
) -> Result<Left> {
    let pieces = partition.take(files.full_group());
    if partition.is_empty() {
        files.add_last_group(&partition.key, pieces, encoder)?;
        return Ok(Left::Nothing);
    }
    files.add_group(&partition.key, pieces, encoder)?;
    Ok(Left::Rows)
}

fn write_full_groups(
    partition: &mut Partition,
    files: &mut Files,
    encoder: &mut TableEncoder,
) -> Result<()> {
    while partition.in_memory.reaches(files.full_group()) {
        let pieces = partition.take(files.full_group());
        files.add_group(&partition.key, pieces, encoder)?;
    }
    Ok(())
}
