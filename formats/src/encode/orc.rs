//! The ORC of a Hive table, written by orc-rust: uncompressed, and without dates, times, decimals or nesting.

use std::cell::RefCell;
use std::io::{self, Write};
use std::rc::Rc;

use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::SchemaRef;
use orc_rust::{ArrowWriter, ArrowWriterBuilder};
use tideload_base::{Error, Result};

use super::Slice;
use super::bits::varint;

#[derive(Clone, Default)]
struct Written(Rc<RefCell<Vec<u8>>>);

impl Write for Written {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) struct OrcFile {
    writer: ArrowWriter<Written>,
    written: Written,
    schema: SchemaRef,
    /// The rows, and then the values of each column that are not NULL.
    counts: Vec<u64>,
}

impl OrcFile {
    pub(super) fn new(schema: SchemaRef) -> Result<Self> {
        let written = Written::default();
        // We end each stripe ourselves.
        let builder = ArrowWriterBuilder::new(written.clone(), schema.clone())
            .with_stripe_byte_size(usize::MAX);
        Ok(Self {
            writer: builder
                .with_batch_size(usize::MAX)
                .try_build()
                .map_err(Error::internal)?,
            written,
            counts: vec![0; schema.fields().len() + 1],
            schema,
        })
    }

    pub(super) fn append_stripe(&mut self, slices: &[Slice]) -> Result<Vec<u8>> {
        // One batch of fresh arrays, in the file's types.
        let columns = self
            .schema
            .fields()
            .iter()
            .enumerate()
            .map(|(column, field)| {
                let parts = slices.iter().map(|slice| {
                    cast(
                        &slice.batch.column(column).slice(slice.offset, slice.rows),
                        field.data_type(),
                    )
                });
                let parts = parts
                    .chain([Ok(arrow::array::new_empty_array(field.data_type()))])
                    .collect::<Result<Vec<_>, _>>()?;
                arrow::compute::concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())
            });
        let batch = RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_, _>>()?)?;
        let counts = [batch.num_rows()].into_iter().chain(
            batch
                .columns()
                .iter()
                .map(|column| column.len() - column.null_count()),
        );
        self.counts
            .iter_mut()
            .zip(counts)
            .for_each(|(total, count)| *total += count as u64);
        self.writer
            .write(&batch)
            .and_then(|()| self.writer.flush_stripe())
            .map_err(Error::internal)?;
        Ok(self.written.0.take())
    }

    /// Hive's reader needs a statistic for every column, and orc-rust writes none. They are added to its footer,
    /// which a postscript follows that starts with the footer's length, and then the postscript's own.
    pub(super) fn finish(self) -> Result<Vec<u8>> {
        const STATISTICS: u8 = 7 << 3 | 2;
        const FIRST_NUMBER: u8 = 1 << 3;
        let before = self.written.0.borrow().len();
        self.writer.close().map_err(Error::internal)?;
        let mut bytes = self.written.0.take();
        let length = usize::from(bytes.pop().unwrap_or(0));
        let old = bytes.split_off(bytes.len() - length);
        for count in self.counts {
            let mut statistic = vec![FIRST_NUMBER];
            varint(&mut statistic, count);
            bytes.extend(
                [STATISTICS, statistic.len() as u8]
                    .into_iter()
                    .chain(statistic),
            );
        }
        let mut postscript = vec![FIRST_NUMBER];
        varint(&mut postscript, (bytes.len() - before) as u64);
        postscript.extend(old[1..].iter().skip_while(|byte| **byte >= 0x80).skip(1));
        Ok([bytes, postscript.clone(), vec![postscript.len() as u8]].concat())
    }
}
