//! Writes the ORC files of a Hive table: uncompressed, and without dates, times, decimals or
//! nesting.
//!
//! The writer of orc-rust cannot move between threads, so none is kept. Each stripe is written as a
//! file of its own and lifted out of that, and the footer that lists the stripes is built here.

use arrow::array::{Array, ArrayRef, RecordBatch, new_empty_array};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, SchemaRef};
use bytes::Bytes;
use orc_rust::ArrowWriterBuilder;
use orc_rust::proto::{ColumnStatistics, Footer, PostScript};
use prost::Message;
use tideload_base::{Error, Result};

use super::Slice;

const MAGIC: &[u8] = b"ORC";

/// An ORC file in the making.
pub(super) struct OrcFile {
    schema: SchemaRef,
    /// The footer so far. It lacks its totals and its statistics.
    footer: Footer,
    postscript: PostScript,
    /// How many bytes have been handed out.
    length: u64,
    rows: u64,
    /// For each column, the number of values that are not NULL.
    value_counts: Vec<u64>,
}

impl OrcFile {
    pub(super) fn new(schema: SchemaRef) -> Result<Self> {
        // The tail of an empty file already describes the types and the writer.
        let empty = FileParts::write(&schema, None)?;
        Ok(Self {
            footer: empty.footer,
            postscript: empty.postscript,
            length: 0,
            rows: 0,
            value_counts: vec![0; schema.fields().len()],
            schema,
        })
    }

    /// Adds the slices as one stripe, and returns the bytes to append.
    pub(super) fn append_stripe(&mut self, slices: &[Slice]) -> Result<Bytes> {
        let mut columns = Vec::with_capacity(self.schema.fields().len());
        for (index, field) in self.schema.fields().iter().enumerate() {
            columns.push(join_column(slices, index, field.data_type())?);
        }
        let batch = RecordBatch::try_new(self.schema.clone(), columns)?;
        self.rows += batch.num_rows() as u64;
        for (count, column) in self.value_counts.iter_mut().zip(batch.columns()) {
            *count += (column.len() - column.null_count()) as u64;
        }

        let written = FileParts::write(&self.schema, Some(&batch))?;
        for mut stripe in written.footer.stripes {
            stripe.offset = Some(self.length.max(MAGIC.len() as u64));
            self.footer.stripes.push(stripe);
        }
        let mut bytes = written.content;
        if self.length > 0 {
            bytes = bytes.slice(MAGIC.len()..);
        }
        self.length += bytes.len() as u64;
        Ok(bytes)
    }

    /// Ends the file, and returns its last bytes.
    pub(super) fn finish(mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if self.length == 0 {
            bytes.extend_from_slice(MAGIC);
        }
        self.footer.content_length = Some(self.length + bytes.len() as u64);
        self.footer.number_of_rows = Some(self.rows);
        // Hive's reader needs a statistic for every column, and orc-rust writes none. The first
        // column is the struct that holds the others.
        self.footer.statistics = vec![count_statistic(self.rows)];
        for count in self.value_counts {
            self.footer.statistics.push(count_statistic(count));
        }
        let footer = self.footer.encode_to_vec();
        self.postscript.footer_length = Some(footer.len() as u64);
        let postscript = self.postscript.encode_to_vec();
        bytes.extend_from_slice(&footer);
        bytes.extend_from_slice(&postscript);
        bytes.push(postscript.len() as u8);
        bytes
    }
}

fn count_statistic(values: u64) -> ColumnStatistics {
    ColumnStatistics {
        number_of_values: Some(values),
        ..ColumnStatistics::default()
    }
}

/// Joins one column of the slices into a fresh array of the file's type.
fn join_column(slices: &[Slice], column: usize, data_type: &DataType) -> Result<ArrayRef> {
    let mut parts = Vec::with_capacity(slices.len() + 1);
    for slice in slices {
        parts.push(cast(&slice.column(column), data_type)?);
    }
    // Given a single part, `concat` would return it without a copy.
    parts.push(new_empty_array(data_type));
    let parts: Vec<&dyn Array> = parts.iter().map(AsRef::as_ref).collect();
    Ok(concat(&parts)?)
}

/// A whole file that orc-rust wrote, taken apart.
struct FileParts {
    /// The magic bytes, and the stripe if there is one.
    content: Bytes,
    footer: Footer,
    postscript: PostScript,
}

impl FileParts {
    /// Writes a file whose only stripe is `batch`, or one without stripes.
    fn write(schema: &SchemaRef, batch: Option<&RecordBatch>) -> Result<Self> {
        let mut bytes = Vec::new();
        // These limits keep the writer from ending a stripe by itself.
        let mut writer = ArrowWriterBuilder::new(&mut bytes, schema.clone())
            .with_stripe_byte_size(usize::MAX)
            .with_batch_size(usize::MAX)
            .try_build()
            .map_err(Error::internal)?;
        if let Some(batch) = batch {
            writer.write(batch).map_err(Error::internal)?;
            writer.flush_stripe().map_err(Error::internal)?;
        }
        writer.close().map_err(Error::internal)?;

        // A file ends with its footer, its postscript, and a byte with the postscript's length.
        let postscript_length = usize::from(bytes.pop().unwrap_or(0));
        let postscript = bytes.split_off(bytes.len() - postscript_length);
        let postscript = PostScript::decode(postscript.as_slice()).map_err(Error::internal)?;
        let footer = bytes.split_off(bytes.len() - postscript.footer_length() as usize);
        let footer = Footer::decode(footer.as_slice()).map_err(Error::internal)?;
        Ok(Self {
            content: bytes.into(),
            footer,
            postscript,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int64Array, StringArray};
    use orc_rust::ArrowReaderBuilder;

    use super::*;

    fn sample() -> RecordBatch {
        let numbers: ArrayRef = Arc::new(Int64Array::from(vec![Some(1), None, Some(3)]));
        let words: ArrayRef = Arc::new(StringArray::from(vec![Some("a"), Some("bb"), None]));
        RecordBatch::try_from_iter([("number", numbers), ("word", words)]).unwrap()
    }

    fn read(file: Vec<u8>) -> Vec<RecordBatch> {
        let builder = ArrowReaderBuilder::try_new(Bytes::from(file)).unwrap();
        builder.build().map(Result::unwrap).collect()
    }

    #[test]
    fn stripes_join_into_one_file() {
        let batch = sample();
        let mut file = OrcFile::new(batch.schema()).unwrap();
        let mut bytes = Vec::new();
        for offset in 0..3 {
            let slice = Slice {
                batch: &batch,
                offset,
                rows: 1,
            };
            bytes.extend(file.append_stripe(&[slice]).unwrap());
        }
        bytes.extend(file.finish());
        let stripes = read(bytes);
        assert_eq!(stripes.len(), 3);
        for (offset, stripe) in stripes.iter().enumerate() {
            assert_eq!(stripe.columns(), batch.slice(offset, 1).columns());
        }
    }

    #[test]
    fn a_file_may_have_no_stripes() {
        let bytes = OrcFile::new(sample().schema()).unwrap().finish();
        assert!(bytes.starts_with(MAGIC));
        assert!(read(bytes).is_empty());
    }
}
