//! Takes and gives rows by Arrow's C stream interface, which shares their buffers.

use std::ffi::CStr;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tideload::arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use tideload::arrow::datatypes::Schema;
use tideload::arrow::error::ArrowError;
use tideload::arrow::ffi_stream::{ArrowArrayStreamReader, FFI_ArrowArrayStream};

const CAPSULE_NAME: &CStr = c"arrow_array_stream";

/// pandas sends an index that has no name as a column of this name and a number.
const UNNAMED_INDEX: &str = "__index_level_";

/// Takes the stream out of the capsule that `__arrow_c_stream__` has returned.
pub(crate) fn take_stream(
    capsule: &Bound<PyCapsule>,
) -> PyResult<impl RecordBatchReader + Send + use<>> {
    let pointer = capsule.pointer_checked(Some(CAPSULE_NAME))?;
    // SAFETY: by Arrow's protocol, a capsule of this name holds a stream that its consumer may move
    // out. The call marks the original as released, so the capsule does not free it again.
    let stream = unsafe { ArrowArrayStreamReader::from_raw(pointer.as_ptr().cast()) };
    let invalid = |error: ArrowError| PyValueError::new_err(error.to_string());
    let stream = stream.map_err(invalid)?;
    let schema = stream.schema();
    let mut kept: Vec<usize> = (0..schema.fields().len()).collect();
    if schema.metadata().contains_key("pandas") {
        kept.retain(|index| !schema.field(*index).name().starts_with(UNNAMED_INDEX));
    }
    let schema = schema.project(&kept).map_err(invalid)?;
    let batches = stream.map(move |batch| batch?.project(&kept));
    Ok(RecordBatchIterator::new(batches, schema.into()))
}

/// The rows of a result.
#[pyclass(frozen)]
pub(crate) struct Rows(pub Vec<RecordBatch>);

#[pymethods]
impl Rows {
    fn count(&self) -> usize {
        self.0.iter().map(RecordBatch::num_rows).sum()
    }

    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let schema = self
            .0
            .first()
            .map_or(Schema::empty().into(), RecordBatch::schema);
        let batches = RecordBatchIterator::new(self.0.clone().into_iter().map(Ok), schema);
        PyCapsule::new_with_value(
            py,
            FFI_ArrowArrayStream::new(Box::new(batches)),
            CAPSULE_NAME,
        )
    }
}
