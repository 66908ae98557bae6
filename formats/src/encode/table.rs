//! The files of a table, in whichever format it has.

use bytes::Bytes;
use tideload_base::{Error, Result};

use super::orc::OrcFile;
use super::{EncodedGroup, FileFormat, FileMetrics, GroupEncoder, ParquetFile, Slice, WriteSpec};

/// One serves a worker.
pub struct TableEncoder {
    spec: WriteSpec,
    parquet: GroupEncoder,
}

/// A file in the making. It does no I/O: each step returns the bytes to append.
pub struct OpenFile {
    body: Body,
    metrics: FileMetrics,
}

enum Body {
    Parquet(ParquetFile),
    Text,
    Orc(Box<OrcFile>),
}

impl TableEncoder {
    pub fn new(spec: &WriteSpec) -> Result<Self> {
        Ok(Self {
            spec: spec.clone(),
            parquet: GroupEncoder::new(spec)?,
        })
    }

    pub fn new_file(&self) -> Result<OpenFile> {
        let body = match self.spec.format {
            FileFormat::Parquet => Body::Parquet(self.parquet.new_file()),
            FileFormat::Text(..) => Body::Text,
            FileFormat::Orc => Body::Orc(OrcFile::new(self.spec.schema.clone())?.into()),
        };
        Ok(OpenFile {
            body,
            metrics: FileMetrics::default(),
        })
    }

    /// Adds one row group or stripe.
    pub fn append(&mut self, file: &mut OpenFile, slices: &[Slice]) -> Result<Vec<Bytes>> {
        let bytes = match (&mut file.body, &self.spec.format) {
            (Body::Text, FileFormat::Text(text, header)) => text.encode(
                if file.metrics.bytes == 0 { header } else { "" },
                slices,
                self.spec.schema.fields().len(),
            )?,
            (Body::Orc(orc), _) => orc.append_stripe(slices)?,
            _ => return file.append_group(self.parquet.encode(slices)?),
        };
        file.metrics.rows += slices.iter().map(|slice| slice.rows as u64).sum::<u64>();
        file.metrics.bytes += bytes.len() as u64;
        Ok(vec![bytes.into()])
    }
}

impl OpenFile {
    pub fn length(&self) -> u64 {
        if let Body::Parquet(parquet) = &self.body {
            parquet.length()
        } else {
            self.metrics.bytes
        }
    }

    pub fn append_group(&mut self, group: EncodedGroup) -> Result<Vec<Bytes>> {
        let Body::Parquet(parquet) = &mut self.body else {
            return Err(Error::internal("only Parquet has row groups"));
        };
        parquet.append(group)
    }

    /// Returns the last bytes.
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
