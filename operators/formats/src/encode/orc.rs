//! The ORC of a Hive table, written by orc-rust: uncompressed, and without dates, times, decimals or nesting.

use std::cell::RefCell;
use std::io::{self, Write};
use std::rc::Rc;

use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::SchemaRef;
use orc_rust::{ArrowWriter, ArrowWriterBuilder};

use super::Slice;
use crate::{Error, Result};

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
}

impl OrcFile {
    pub(super) fn new(schema: SchemaRef) -> Result<Self> {
        let written = Written::default();
        // We end each stripe ourselves.
        let builder = ArrowWriterBuilder::new(written.clone(), schema.clone()).with_stripe_byte_size(usize::MAX);
        Ok(Self { writer: builder.with_batch_size(usize::MAX).try_build().map_err(Error::internal)?, written, schema })
    }

    pub(super) fn append_stripe(&mut self, slices: &[Slice]) -> Result<Vec<u8>> {
        // One batch of fresh arrays, in the file's types.
        let columns = self.schema.fields().iter().enumerate().map(|(column, field)| {
            let parts = slices
                .iter()
                .map(|slice| cast(&slice.batch.column(column).slice(slice.offset, slice.rows), field.data_type()));
            let parts =
                parts.chain([Ok(arrow::array::new_empty_array(field.data_type()))]).collect::<Result<Vec<_>, _>>()?;
            arrow::compute::concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())
        });
        let batch = RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_, _>>()?)?;
        self.writer.write(&batch).and_then(|()| self.writer.flush_stripe()).map_err(Error::internal)?;
        Ok(self.written.0.take())
    }

    pub(super) fn finish(self) -> Result<Vec<u8>> {
        self.writer.close().map_err(Error::internal)?;
        Ok(self.written.0.take())
    }
}
