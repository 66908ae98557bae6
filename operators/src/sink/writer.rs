//! Decides when the buffered rows of a table are encoded. Those of a sorted or keyed table wait for the epoch's end.

use std::sync::Arc;
use std::time::Instant;

use tideload_base::{Error, Result};
use tideload_formats::encode::TableEncoder;
use tideload_planner::{TablePlan, WrittenFile};

use super::files::Files;
use super::keyed::Merger;
use super::sorter::Sorter;
use crate::buffers::{Buffers, EARLY_GROUP, Held, Meter, Partition, Piece};
use crate::parcel::Cargo;
use crate::{Epoch, Job};

pub(super) struct TableWriter {
    job: Arc<Job>,
    table: usize,
    buffers: Buffers,
    files: Files,
    /// How many of the first partitions have their files.
    finished: usize,
}

impl TableWriter {
    pub(super) fn new(job: &Arc<Job>, place: (Epoch, usize, usize), meter: &Meter) -> Result<Self> {
        Ok(Self {
            job: job.clone(),
            table: place.2,
            buffers: Buffers::new(meter),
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

    pub(super) fn add(&mut self, cargo: Cargo, encoder: &mut TableEncoder) -> Result<()> {
        let filled = match cargo {
            Cargo::Rows(rows) => self.buffers.add(rows, self.files.full_group()),
            Cargo::Group(key, group) => {
                self.files.stitch(&key, group, encoder)?;
                // Numbering the partition has its file closed with the others.
                vec![self.buffers.number(&key)]
            }
        };
        if let Some(limit) = self
            .job
            .plan
            .settings
            .max_open_partitions
            .filter(|limit| self.buffers.partitions.len() > *limit)
        {
            return Err(Error::statement(format_args!(
                "Too many open partitions {limit}: one writer of {} has more. Raise max_open_partitions, or add workers",
                self.plan().table.name
            )));
        }
        for number in filled
            .into_iter()
            .filter(|_| self.job.plan.tables[self.table].table.order.is_empty())
        {
            write_full_groups(
                &mut self.buffers.partitions[number],
                &mut self.files,
                encoder,
            )?;
        }
        Ok(())
    }

    /// Frees what memory it can without making small row groups.
    pub(super) fn encode_early(&mut self, encoder: &mut TableEncoder) -> Result<()> {
        if self.is_sorted() {
            return Ok(());
        }
        for partition in self
            .buffers
            .partitions
            .iter_mut()
            .filter(|partition| partition.in_memory.reaches(EARLY_GROUP))
        {
            let pieces = partition.take(self.files.full_group());
            self.files.write(&partition.key, pieces, false, encoder)?;
        }
        self.buffers.compact()
    }

    pub(super) fn spill(&mut self) -> Result<u64> {
        self.buffers.spill(
            &self.job.resources.scratch,
            self.job.resources.spill_batch_bytes(),
        )
    }

    /// Finishes partitions of an epoch that has all its rows, until the deadline. Returns whether any are left for that.
    pub(super) fn finish_until(
        &mut self,
        deadline: Instant,
        encoder: &mut TableEncoder,
    ) -> Result<bool> {
        while !self.is_sorted() && self.finished < self.buffers.partitions.len() {
            if Instant::now() > deadline {
                return Ok(true);
            }
            let mut partition = std::mem::take(&mut self.buffers.partitions[self.finished]);
            self.finished += 1;
            partition.recall();
            self.write_rest(&mut partition, encoder)?;
        }
        Ok(false)
    }

    fn write_rest(&mut self, partition: &mut Partition, encoder: &mut TableEncoder) -> Result<()> {
        let mut is_last = false;
        while !is_last && !self.job.is_stopped() {
            let pieces = partition.take(self.files.full_group());
            is_last = partition.is_empty();
            self.files.write(&partition.key, pieces, is_last, encoder)?;
        }
        Ok(())
    }

    /// Returns the files, which are durable, and the rows that were encoded here; or nothing if the job has stopped.
    pub(super) fn close(mut self, encoder: &mut TableEncoder) -> Result<(Vec<WrittenFile>, u64)> {
        let (job, is_sorted) = (self.job.clone(), self.is_sorted());
        let mut merger = Merger::new(&job, self.table)?;
        for mut partition in self.buffers.partitions.split_off(self.finished) {
            partition.recall();
            if is_sorted {
                let mut sorter = Sorter::new(&job, self.table, &mut partition)?;
                while let Some(batch) = sorter.next()?.filter(|_| !job.is_stopped()) {
                    let batch = merger.as_mut().map_or(Ok(batch.clone()), |merger| {
                        merger.merge(&partition.key, &batch)
                    })?;
                    let held = Held::in_memory(batch, &Meter::default());
                    if held.rows > 0 {
                        partition.push(Piece::new(&held, 0, held.rows));
                    }
                    write_full_groups(&mut partition, &mut self.files, encoder)?;
                }
            }
            self.write_rest(&mut partition, encoder)?;
            if job.is_stopped() {
                return Ok(Default::default());
            }
            for replaced in merger.iter_mut().flat_map(Merger::take_deletes) {
                self.files.write_deletes(&partition.key, &replaced)?;
            }
        }
        if job.is_stopped() {
            Ok(Default::default())
        } else {
            self.files.sync()
        }
    }
}

fn write_full_groups(
    partition: &mut Partition,
    files: &mut Files,
    encoder: &mut TableEncoder,
) -> Result<()> {
    while partition.in_memory.reaches(files.full_group()) {
        let pieces = partition.take(files.full_group());
        files.write(&partition.key, pieces, false, encoder)?;
    }
    Ok(())
}
