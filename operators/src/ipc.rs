//! Encodes one batch as Arrow IPC, for the wire and for spills.
//!
//! Each batch carries its schema, since a text column may be a dictionary in one batch and plain in
//! the next.

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::ipc::CompressionType;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use tideload_base::{Error, Result};

/// Appends a batch to `out`, as a whole IPC stream.
pub(crate) fn encode(batch: &RecordBatch, is_compressed: bool, out: &mut Vec<u8>) -> Result<()> {
    let mut options = IpcWriteOptions::default();
    if is_compressed {
        options = options.try_with_compression(Some(CompressionType::LZ4_FRAME))?;
    }
    let mut writer = StreamWriter::try_new_with_options(out, &batch.schema(), options)?;
    writer.write(batch)?;
    Ok(writer.finish()?)
}

/// Decodes a batch. It copies the bytes once, which aligns them and frees the buffer that they came
/// in.
pub(crate) fn decode(bytes: &[u8]) -> Result<RecordBatch> {
    StreamDecoder::new()
        .decode(&mut Buffer::from(bytes))?
        .ok_or_else(|| Error::internal("an IPC stream holds no batch"))
}
