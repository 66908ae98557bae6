//! One worker's files for one table and epoch: one for each partition, and more only past the target size.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use tideload_base::{FileVersion, Output, Receipt, Result, Slot};
use tideload_formats::encode::{
    EncodedGroup, FileFormat, FileMetrics, GroupOutline, OpenFile, TableEncoder,
};
use tideload_formats::table::{InTable, positions, vector};
use tideload_planner::{TablePlan, WrittenFile};
use tideload_routing::PartitionKey;

use super::keyed::Replaced;
use crate::Epoch;
use crate::buffers::{Amount, GroupSize, Piece};
use crate::job::{Job, StoreOf};

/// Whose files they are.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub epoch: Epoch,
    pub worker: usize,
    pub table: usize,
}

/// Files that are durable.
#[derive(Default)]
pub(super) struct Synced {
    pub files: Vec<WrittenFile>,
    /// The rows that this worker encoded. Other workers encoded the stitched row groups.
    pub rows_encoded: u64,
}

struct Unfinished {
    location: String,
    file: OpenFile,
}

pub(super) struct Files {
    job: Arc<Job>,
    table: usize,
    /// The start of each file's name.
    stem: String,
    open: HashMap<PartitionKey, Unfinished>,
    output: Box<dyn Output>,
    written: Vec<WrittenFile>,
    rows_encoded: u64,
    size: GroupSize,
}

impl Files {
    pub(super) fn new(job: &Arc<Job>, place: Place) -> Result<Self> {
        let Place {
            epoch,
            worker,
            table,
        } = place;
        let mut output = job.host.output(table)?;
        if job.plan.tables[table].obstacle_to_composing().is_none() {
            output.allow_slots();
        }
        Ok(Self {
            job: job.clone(),
            table,
            stem: format!("{}-{epoch}-{worker}", job.plan.tables[table].stem),
            open: HashMap::default(),
            output,
            written: Vec::new(),
            rows_encoded: 0,
            size: GroupSize::new(job, table),
        })
    }

    fn plan(&self) -> &TablePlan {
        &self.job.plan.tables[self.table]
    }

    /// How many buffered rows make a row group.
    pub(super) fn full_group(&self) -> Amount {
        self.size.full()
    }

    fn new_location(&self, key: &PartitionKey, ending: &str) -> String {
        let number = self.written.len() + self.open.len();
        format!(
            "{}/{}-{number}{ending}",
            self.plan().directory(key),
            self.stem
        )
    }

    /// Adds a row group to the partition's file.
    pub(super) fn add_group(
        &mut self,
        key: &PartitionKey,
        pieces: Vec<Piece>,
        encoder: &mut TableEncoder,
    ) -> Result<()> {
        let bytes = self.encode(key, pieces, encoder)?;
        self.append(key, bytes)
    }

    /// Adds a row group if there are any pieces, and closes the partition's file if it has one.
    pub(super) fn add_last_group(
        &mut self,
        key: &PartitionKey,
        pieces: Vec<Piece>,
        encoder: &mut TableEncoder,
    ) -> Result<()> {
        let bytes = self.encode(key, pieces, encoder)?;
        self.finish(key, bytes)
    }

    /// Adds a row group that `stitch` has encoded, on this worker or another.
    pub(super) fn stitch(
        &mut self,
        key: &PartitionKey,
        group: EncodedGroup,
        encoder: &TableEncoder,
    ) -> Result<()> {
        let bytes = self.file(key, encoder)?.append_group(group)?;
        self.append(key, bytes)
    }

    /// Sets aside room in the partition's file for row groups that another worker writes.
    pub(super) fn reserve(
        &mut self,
        key: &PartitionKey,
        outlines: Vec<GroupOutline>,
        encoder: &TableEncoder,
    ) -> Result<Slot> {
        self.file(key, encoder)?;
        let Unfinished { location, file } = self.open.get_mut(key).expect("it is open");
        let file = file.as_parquet()?;
        let first_bytes = file.begin();
        if !first_bytes.is_empty() {
            self.output.append(location, first_bytes, false)?;
        }
        let length = outlines.iter().map(GroupOutline::bytes).sum();
        let slot = self.output.reserve(location, length)?;
        file.append_elsewhere(outlines, &slot)?;
        if file.length() >= self.plan().target_file_bytes {
            self.finish(key, Vec::new())?;
        }
        Ok(slot)
    }

    pub(super) fn acknowledge(&mut self, receipt: Receipt) {
        self.output.acknowledge(receipt);
    }

    fn encode(
        &mut self,
        key: &PartitionKey,
        pieces: Vec<Piece>,
        encoder: &mut TableEncoder,
    ) -> Result<Vec<Bytes>> {
        if pieces.is_empty() {
            return Ok(Vec::new());
        }
        let file = self.file(key, encoder)?;
        let bytes = encoder.append(file, &Piece::slices(&pieces)?)?;
        self.rows_encoded += pieces
            .iter()
            .map(|piece| u64::from(piece.rows))
            .sum::<u64>();
        self.size
            .learn(&pieces, bytes.iter().map(|part| part.len() as u64).sum());
        Ok(bytes)
    }

    fn file(&mut self, key: &PartitionKey, encoder: &TableEncoder) -> Result<&mut OpenFile> {
        if !self.open.contains_key(key) {
            let ending = if matches!(self.plan().write.format, FileFormat::Parquet) {
                ".parquet"
            } else {
                ""
            };
            let unfinished = Unfinished {
                location: self.new_location(key, ending),
                file: encoder.new_file()?,
            };
            self.open.insert(key.clone(), unfinished);
        }
        Ok(&mut self.open.get_mut(key).expect("it is open").file)
    }

    /// Writes the bytes of a row group, and closes the file if it has reached the target size.
    fn append(&mut self, key: &PartitionKey, bytes: Vec<Bytes>) -> Result<()> {
        let Some(unfinished) = self.open.get(key) else {
            return Ok(());
        };
        if unfinished.file.length() < self.plan().target_file_bytes {
            return self.output.append(&unfinished.location, bytes, false);
        }
        self.finish(key, bytes)
    }

    fn finish(&mut self, key: &PartitionKey, mut bytes: Vec<Bytes>) -> Result<()> {
        let Some(unfinished) = self.open.remove(key) else {
            return Ok(());
        };
        let (footer, metrics) = unfinished.file.finish()?;
        bytes.push(footer);
        self.close(bytes, self.describe(key, unfinished.location, metrics))
    }

    /// Writes the file that deletes the replaced rows of one old file. It takes in that file's earlier deletes by
    /// position, so that a reader has only one to open.
    pub(super) fn write_deletes(&mut self, key: &PartitionKey, replaced: Replaced) -> Result<()> {
        let data_file = &replaced.file.file.location;
        let open = |file: &FileVersion| self.job.host.open(StoreOf::Table(self.table), file, 0..0);
        let earlier = positions::deleted(InTable {
            location: data_file,
            entry: &replaced.file.entry,
            open: &open,
        })?;
        let rows = earlier | replaced.rows;
        if self.plan().writes_vectors {
            return self.write_vector(key, data_file, &rows);
        }
        let (bytes, metrics) = positions::write(&[(data_file, &rows)])?;
        let mut written = self.describe(key, self.new_location(key, "-deletes.parquet"), metrics);
        written.deletes_from = Some(data_file.clone());
        self.close(bytes, written)
    }

    fn write_vector(
        &mut self,
        key: &PartitionKey,
        data_file: &str,
        rows: &vector::Rows,
    ) -> Result<()> {
        let file = vector::write(data_file, rows)?;
        let metrics = FileMetrics {
            rows: rows.len(),
            bytes: file.bytes.len() as u64,
            ..FileMetrics::default()
        };
        let mut written = self.describe(key, self.new_location(key, "-deletes.puffin"), metrics);
        written.deletes_from = Some(data_file.to_owned());
        written.vector = Some(file.blob);
        self.close(vec![file.bytes], written)
    }

    fn describe(&self, key: &PartitionKey, location: String, metrics: FileMetrics) -> WrittenFile {
        WrittenFile {
            table: self.table,
            location,
            partition: key.clone(),
            metrics,
            deletes_from: None,
            vector: None,
            is_in_manifest: false,
        }
    }

    fn close(&mut self, last_bytes: Vec<Bytes>, file: WrittenFile) -> Result<()> {
        self.output.append(&file.location, last_bytes, true)?;
        self.written.push(file);
        Ok(())
    }

    pub(super) fn sync(mut self) -> Result<Synced> {
        self.output.sync()?;
        Ok(Synced {
            files: self.written,
            rows_encoded: self.rows_encoded,
        })
    }
}
