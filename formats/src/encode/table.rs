//! Encodes the files of a table, in whichever format it has.

use bytes::Bytes;
use tideload_base::{Error, Result};

use super::orc::OrcFile;
use super::{EncodedGroup, FileFormat, FileMetrics, GroupEncoder, ParquetFile, Slice, WriteSpec};

/// Encodes rows for the files of one table. Keep one for each worker, because it reuses its
/// buffers.
pub struct TableEncoder {
    spec: WriteSpec,
    parquet: GroupEncoder,
}

/// A file in the making. It does no I/O: each step returns the bytes to append.
pub struct OpenFile {
    body: Body,
    /// The totals of a text or ORC file. A Parquet file keeps its own.
    metrics: FileMetrics,
}

enum Body {
    Parquet(ParquetFile),
    Text,
    Orc(Box<OrcFile>),
}

// Encoders and open files are handed between threads, so losing `Send` must fail to compile.
const _: () = {
    const fn assert_send<T: Send>() {}
    assert_send::<TableEncoder>();
    assert_send::<GroupEncoder>();
    assert_send::<OpenFile>();
};

impl TableEncoder {
    /// Makes an encoder for the table that `spec` describes.
    pub fn new(spec: &WriteSpec) -> Result<Self> {
        Ok(Self {
            spec: spec.clone(),
            parquet: GroupEncoder::new(spec)?,
        })
    }

    /// Starts an empty file in the table's format.
    pub fn new_file(&self) -> Result<OpenFile> {
        let body = match self.spec.format {
            FileFormat::Parquet => Body::Parquet(self.parquet.new_file()),
            FileFormat::Text(..) => Body::Text,
            FileFormat::Orc(codec) => Body::Orc(Box::new(OrcFile::new(&self.spec.schema, codec)?)),
        };
        Ok(OpenFile {
            body,
            metrics: FileMetrics::default(),
        })
    }

    /// Adds the slices to a file as one row group or stripe, and returns the bytes to append.
    pub fn append(&mut self, file: &mut OpenFile, slices: &[Slice]) -> Result<Vec<Bytes>> {
        let bytes = match (&mut file.body, &self.spec.format) {
            (Body::Text, FileFormat::Text(text, header)) => {
                let header = if file.metrics.bytes == 0 { header } else { "" };
                let columns = self.spec.schema.fields().len();
                Bytes::from(text.encode(header, slices, columns)?)
            }
            (Body::Orc(orc), _) => orc.append_stripe(slices)?,
            _ => return file.append_group(self.parquet.encode(slices)?),
        };
        file.metrics.rows += slices.iter().map(|slice| slice.rows as u64).sum::<u64>();
        file.metrics.bytes += bytes.len() as u64;
        Ok(vec![bytes])
    }
}

impl OpenFile {
    /// Returns about how many bytes the file has so far.
    pub fn length(&self) -> u64 {
        match &self.body {
            Body::Parquet(parquet) => parquet.length(),
            Body::Text | Body::Orc(_) => self.metrics.bytes,
        }
    }

    /// Adds a Parquet row group that is already encoded, and returns the bytes to append.
    pub fn append_group(&mut self, group: EncodedGroup) -> Result<Vec<Bytes>> {
        self.as_parquet()?.append(group)
    }

    /// Returns the file as a Parquet file, which row groups from other workers can join.
    pub fn as_parquet(&mut self) -> Result<&mut ParquetFile> {
        match &mut self.body {
            Body::Parquet(parquet) => Ok(parquet),
            _ => Err(Error::internal("only Parquet has row groups")),
        }
    }

    /// Ends the file, and returns its last bytes and its metrics.
    pub fn finish(self) -> Result<(Bytes, FileMetrics)> {
        let end = match self.body {
            Body::Parquet(parquet) => return parquet.finish(),
            Body::Text => Vec::new(),
            Body::Orc(orc) => orc.finish()?,
        };
        let metrics = FileMetrics {
            bytes: self.metrics.bytes + end.len() as u64,
            ..self.metrics
        };
        Ok((end.into(), metrics))
    }
}
