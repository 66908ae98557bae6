//! One worker's files for one table and epoch: one for each partition, and more only past the target size.

use std::sync::Arc;

use foldhash::HashMap;
use tideload_formats::encode::{GroupEncoder, Output, ParquetFile};
use tideload_formats::{Error, Result};
use tideload_planner::{TablePlan, WrittenFile};
use tideload_routing::Rows;

use super::buffers::{Amount, Buffers};
use super::directories::partition_directory;
use super::held::{Meter, Piece};
use crate::{Epoch, Job};

/// The least that is encoded before a row group is full. Below it, dictionaries and footers weigh too much.
const EARLY_GROUP: Amount = Amount { rows: 32 << 10, bytes: 8 << 20 };
const MAX_GROUP_BYTES: usize = 64 << 20;

pub(super) struct TableWriter {
    job: Arc<Job>,
    table: usize,
    /// Starts the name of each file.
    stem: String,
    buffers: Buffers,
    /// By partition number.
    open: HashMap<usize, (String, ParquetFile)>,
    output: Box<dyn Output>,
    written: Vec<WrittenFile>,
    rows_encoded: u64,
    /// Bytes in memory for each byte in a file, in the last row group.
    shrinkage: f64,
}

impl TableWriter {
    pub(super) fn new(job: &Arc<Job>, (epoch, worker, table): (Epoch, usize, usize), meter: &Meter) -> Result<Self> {
        Ok(Self {
            job: job.clone(),
            table,
            stem: format!("{}-{epoch}-{worker}", job.plan.attempt),
            buffers: Buffers::new(meter),
            open: HashMap::default(),
            output: job.host.output(table)?,
            written: Vec::new(),
            rows_encoded: 0,
            shrinkage: 1.0,
        })
    }

    fn plan(&self) -> &TablePlan {
        &self.job.plan.tables[self.table]
    }

    fn full_group(&self) -> Amount {
        // A file ends with a row group, so a small target needs small ones.
        let by_target = (self.plan().target_file_bytes as f64 * self.shrinkage / 2.0) as usize;
        let bytes = MAX_GROUP_BYTES.min(self.job.resources.memory / 8).min(by_target).max(16 << 10);
        Amount { rows: self.plan().row_group_rows, bytes }
    }

    pub(super) fn add(&mut self, rows: Rows, encoder: &mut GroupEncoder) -> Result<()> {
        let filled = self.buffers.add(rows, self.full_group());
        if let Some(limit) =
            self.job.plan.settings.max_open_partitions.filter(|limit| self.buffers.partitions.len() > *limit)
        {
            return Err(Error::statement(format_args!(
                "Too many open partitions {limit}: one writer of {} has more. Raise max_open_partitions, or add workers",
                self.plan().table.name
            )));
        }
        for number in filled {
            while self.buffers.partitions[number].in_memory.reaches(self.full_group()) {
                let limit = self.full_group();
                let pieces = self.buffers.partitions[number].take(limit);
                self.encode(number, pieces, false, encoder)?;
            }
        }
        Ok(())
    }

    /// Frees what memory it can without making small row groups.
    pub(super) fn encode_early(&mut self, encoder: &mut GroupEncoder) -> Result<()> {
        for number in 0..self.buffers.partitions.len() {
            if self.buffers.partitions[number].in_memory.reaches(EARLY_GROUP) {
                let limit = self.full_group();
                let pieces = self.buffers.partitions[number].take(limit);
                self.encode(number, pieces, false, encoder)?;
            }
        }
        self.buffers.compact()
    }

    pub(super) fn spill(&mut self) -> Result<u64> {
        let resources = &self.job.resources;
        self.buffers.spill(&resources.scratch, (resources.memory / 512).clamp(64 << 10, 4 << 20))
    }

    /// Returns the files, which are durable, and the rows that were encoded here; or nothing if the job has stopped.
    pub(super) fn close(mut self, encoder: &mut GroupEncoder) -> Result<(Vec<WrittenFile>, u64)> {
        for number in 0..self.buffers.partitions.len() {
            self.buffers.partitions[number].recall();
            let limit = self.full_group();
            let mut pieces = self.buffers.partitions[number].take(limit);
            loop {
                if self.job.is_stopped() {
                    return Ok(Default::default());
                }
                let limit = self.full_group();
                let next = self.buffers.partitions[number].take(limit);
                self.encode(number, pieces, next.is_empty(), encoder)?;
                if next.is_empty() {
                    break;
                }
                pieces = next;
            }
        }
        self.output.sync()?;
        Ok((self.written, self.rows_encoded))
    }

    fn encode(&mut self, number: usize, pieces: Vec<Piece>, is_last: bool, encoder: &mut GroupEncoder) -> Result<()> {
        let (plan, key) = (&self.job.plan.tables[self.table], &self.buffers.partitions[number].key);
        let mut bytes = Vec::new();
        if !pieces.is_empty() {
            let group = encoder.encode(&pieces.iter().map(Piece::slice).collect::<Result<Vec<_>>>()?)?;
            self.rows_encoded += group.rows;
            self.shrinkage = pieces.iter().map(Piece::bytes).sum::<usize>() as f64 / group.bytes() as f64;
            let sequence = self.written.len() + self.open.len();
            let (_, file) = self.open.entry(number).or_insert_with(|| {
                (format!("{}/{}-{sequence}.parquet", partition_directory(plan, key), self.stem), encoder.new_file())
            });
            bytes = file.append(group)?;
        }
        let Some((location, file)) = self.open.get(&number) else { return Ok(()) };
        if !is_last && file.length() < plan.target_file_bytes {
            return self.output.append(location, bytes, false);
        }
        let (location, file) = self.open.remove(&number).expect("it is open");
        let (footer, metrics) = file.finish()?;
        bytes.push(footer);
        self.output.append(&location, bytes, true)?;
        self.written.push(WrittenFile { table: self.table, location, partition: key.clone(), metrics });
        Ok(())
    }
}
