//! One worker's files for one table and epoch: one for each partition, and more only past the target size.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use tideload_base::{FileVersion, Output, Result};
use tideload_formats::encode::{EncodedGroup, FileFormat, FileMetrics, OpenFile, TableEncoder};
use tideload_formats::table::{InTable, positions, vector};
use tideload_planner::{TablePlan, WrittenFile};
use tideload_routing::PartitionKey;

use super::keyed::Replaced;
use crate::buffers::{Amount, GroupSize, Piece};
use crate::{Epoch, Job, StoreOf};

pub(super) struct Files {
    job: Arc<Job>,
    table: usize,
    /// Starts the name of each file.
    stem: String,
    open: HashMap<PartitionKey, (String, OpenFile)>,
    output: Box<dyn Output>,
    written: Vec<WrittenFile>,
    rows_encoded: u64,
    size: GroupSize,
}

impl Files {
    pub(super) fn new(
        job: &Arc<Job>,
        (epoch, worker, table): (Epoch, usize, usize),
    ) -> Result<Self> {
        Ok(Self {
            job: job.clone(),
            table,
            stem: format!("{}-{epoch}-{worker}", job.plan.tables[table].stem),
            open: HashMap::default(),
            output: job.host.output(table)?,
            written: Vec::new(),
            rows_encoded: 0,
            size: GroupSize::new(job, table),
        })
    }

    fn plan(&self) -> &TablePlan {
        &self.job.plan.tables[self.table]
    }

    pub(super) fn full_group(&self) -> Amount {
        self.size.full()
    }

    fn new_location(&self, key: &PartitionKey, ending: &str) -> String {
        format!(
            "{}/{}-{}{ending}",
            self.plan().directory(key),
            self.stem,
            self.written.len() + self.open.len()
        )
    }

    /// Adds a row group, if there are any pieces.
    pub(super) fn write(
        &mut self,
        key: &PartitionKey,
        pieces: Vec<Piece>,
        is_last: bool,
        encoder: &mut TableEncoder,
    ) -> Result<()> {
        let mut bytes = Vec::new();
        if !pieces.is_empty() {
            let file = self.file(key, encoder)?;
            bytes = encoder.append(
                file,
                &pieces
                    .iter()
                    .map(Piece::slice)
                    .collect::<Result<Vec<_>>>()?,
            )?;
            self.rows_encoded += pieces
                .iter()
                .map(|piece| u64::from(piece.rows))
                .sum::<u64>();
            self.size
                .learn(&pieces, bytes.iter().map(|part| part.len() as u64).sum());
        }
        self.append(key, bytes, is_last)
    }

    /// Adds a row group that route has encoded, on this worker or another.
    pub(super) fn stitch(
        &mut self,
        key: &PartitionKey,
        group: EncodedGroup,
        encoder: &TableEncoder,
    ) -> Result<()> {
        let bytes = self.file(key, encoder)?.append_group(group)?;
        self.append(key, bytes, false)
    }

    fn file(&mut self, key: &PartitionKey, encoder: &TableEncoder) -> Result<&mut OpenFile> {
        if !self.open.contains_key(key) {
            let ending = if let FileFormat::Parquet = self.plan().write.format {
                ".parquet"
            } else {
                ""
            };
            self.open.insert(
                key.clone(),
                (self.new_location(key, ending), encoder.new_file()?),
            );
        }
        Ok(&mut self.open.get_mut(key).expect("it is open").1)
    }

    fn append(&mut self, key: &PartitionKey, mut bytes: Vec<Bytes>, is_last: bool) -> Result<()> {
        let Some((location, file)) = self.open.get(key) else {
            return Ok(());
        };
        if !is_last && file.length() < self.plan().target_file_bytes {
            return self.output.append(location, bytes, false);
        }
        let (location, file) = self.open.remove(key).expect("it is open");
        let (end, metrics) = file.finish()?;
        bytes.push(end);
        self.close(bytes, self.describe(key, location, metrics))
    }

    pub(super) fn write_deletes(&mut self, key: &PartitionKey, replaced: &Replaced) -> Result<()> {
        if self.plan().writes_vectors {
            return self.write_vector(key, replaced);
        }
        let data_file = &replaced.file.file.location;
        let (bytes, metrics) = positions::write(&[(data_file, &replaced.rows)])?;
        let written = self.describe(key, self.new_location(key, "-deletes.parquet"), metrics);
        self.close(
            bytes,
            WrittenFile {
                deletes_from: Some(data_file.clone()),
                ..written
            },
        )
    }

    /// A data file has one deletion vector at most, so the new one takes in all earlier deletes by position.
    fn write_vector(&mut self, key: &PartitionKey, replaced: &Replaced) -> Result<()> {
        let data_file = &replaced.file.file.location;
        let open = |file: &FileVersion| self.job.host.open(StoreOf::Table(self.table), file, 0..0);
        let mut rows = positions::deleted(InTable {
            location: data_file,
            entry: &replaced.file.entry,
            open: &open,
        })?;
        rows.extend(replaced.rows.iter().copied());
        let file = vector::write(data_file, &rows)?;
        let metrics = FileMetrics {
            rows: rows.len(),
            bytes: file.bytes.len() as u64,
            ..FileMetrics::default()
        };
        let written = self.describe(key, self.new_location(key, "-deletes.puffin"), metrics);
        self.close(
            vec![file.bytes],
            WrittenFile {
                deletes_from: Some(data_file.clone()),
                vector: Some(file.blob),
                ..written
            },
        )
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

    /// Returns the files, which are durable, and the rows that were encoded here.
    pub(super) fn sync(mut self) -> Result<(Vec<WrittenFile>, u64)> {
        self.output.sync()?;
        Ok((self.written, self.rows_encoded))
    }
}
