//! The batches of Arrow IPC, as a file (which is also Feather version 2) or as a stream.
//!
//! Messages are framed here, so that their size is known before anything is set aside for them.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::{Fields, Schema, SchemaRef};
use arrow::ipc::reader::{read_dictionary, read_record_batch};
use arrow::ipc::{Message, root_as_message};
use tideload_base::{Error, Result, SourceFile};

use super::chunks::Counted;
use super::{Batches, ColumnarFile, ColumnarFormat, Section, largest_block, too_large};
use crate::limit::BatchLimit;

/// A file starts and ends with this. Between them is a stream, and then an index of its batches.
const FILE_MAGIC: &[u8] = b"ARROW1";
/// This comes before the length of each message.
const CONTINUATION: u32 = u32::MAX;

/// Arrow IPC as a source format.
pub(crate) const FORMAT: ColumnarFormat = ColumnarFormat {
    read_footer: |file| Ok(Box::new(IpcFile::open(file)?)),
    has_sections: false,
};

fn corrupt(cause: impl std::fmt::Display) -> Error {
    Error::source(format_args!(
        "the file is not Arrow IPC, or is corrupt or cut short ({cause})"
    ))
}

struct IpcFile {
    file: Arc<dyn SourceFile>,
    /// Where the first message starts.
    start: u64,
    columns: Fields,
    position: Arc<AtomicU64>,
}

impl IpcFile {
    fn open(file: Arc<dyn SourceFile>) -> Result<Self> {
        let size = file.size();
        let ends = file.ranges(&[0..size.min(128), size.saturating_sub(8)..size])?;
        let mut start = 0;
        if let Some(rest) = ends[0].strip_prefix(FILE_MAGIC) {
            if !ends[1].ends_with(FILE_MAGIC) {
                return Err(corrupt("it has no footer"));
            }
            // Writers pad the magic bytes to different lengths.
            start = ((FILE_MAGIC.len() + rest.iter().take_while(|byte| **byte == 0).count()) / 8
                * 8) as u64;
        }
        let mut opened = Self {
            file,
            start,
            columns: Fields::empty(),
            position: Arc::default(),
        };
        let mut messages = opened.messages(BatchLimit::default())?;
        let first = messages
            .read_header()?
            .ok_or_else(|| corrupt("it has no schema"))?;
        let message = root_as_message(&first).map_err(corrupt)?;
        let schema = message
            .header_as_schema()
            .ok_or_else(|| corrupt("it has no schema"))?;
        opened.columns = arrow::ipc::convert::fb_to_schema(schema).fields;
        Ok(opened)
    }

    fn messages(&self, limit: BatchLimit) -> Result<Messages> {
        Ok(Messages {
            input: Counted::open(&*self.file, self.start, &self.position)?,
            schema: Arc::new(Schema::new(self.columns.clone())),
            dictionaries: HashMap::new(),
            is_in_file: self.start > 0,
            limit,
        })
    }
}

impl ColumnarFile for IpcFile {
    fn columns(&self) -> &Fields {
        &self.columns
    }

    fn sections(&self) -> Vec<Section> {
        vec![Section::whole(&*self.file)]
    }

    fn bytes_read(&self) -> u64 {
        self.position.load(Ordering::Relaxed)
    }

    fn read(
        &self,
        _: &Section,
        columns: &[usize],
        _: &[usize],
        limit: BatchLimit,
    ) -> Result<Batches> {
        let mut messages = self.messages(limit)?;
        // The first message is the schema.
        messages.read_header()?;
        let columns = columns.to_vec();
        let batches = std::iter::from_fn(move || messages.next_batch().transpose()).fuse();
        Ok(Box::new(
            batches.map(move |batch| Ok(batch?.project(&columns)?)),
        ))
    }
}

struct Messages {
    input: BufReader<Counted>,
    schema: SchemaRef,
    dictionaries: HashMap<i64, ArrayRef>,
    is_in_file: bool,
    limit: BatchLimit,
}

impl Messages {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(header) = self.read_header()? {
            let message = root_as_message(&header).map_err(corrupt)?;
            let body = self.read_part(message.bodyLength() as u64)?;
            if plain_bytes(message, &body) > largest_block(self.limit) {
                return Err(too_large("an Arrow batch", self.limit));
            }
            let version = message.version();
            if let Some(batch) = message.header_as_record_batch() {
                let batch = read_record_batch(
                    &body,
                    batch,
                    self.schema.clone(),
                    &self.dictionaries,
                    None,
                    &version,
                );
                return batch.map(Some).map_err(corrupt);
            }
            let dictionary = message
                .header_as_dictionary_batch()
                .ok_or_else(|| corrupt("a message is no batch"))?;
            read_dictionary(
                &body,
                dictionary,
                &self.schema,
                &mut self.dictionaries,
                &version,
            )
            .map_err(corrupt)?;
        }
        Ok(None)
    }

    /// Reads the next message up to its body, or returns `None` after the last.
    fn read_header(&mut self) -> Result<Option<Buffer>> {
        let mut length = self.read_word()?;
        if length == CONTINUATION {
            length = self.read_word()?;
        }
        if length > 0 {
            return self.read_part(length.into()).map(Some);
        }
        if !self.is_in_file && !self.input.fill_buf().map_err(Error::reading)?.is_empty() {
            return Err(corrupt("bytes follow the end of its stream"));
        }
        Ok(None)
    }

    fn read_word(&mut self) -> Result<u32> {
        let mut word = [0; 4];
        self.input.read_exact(&mut word).map_err(Error::reading)?;
        Ok(u32::from_le_bytes(word))
    }

    fn read_part(&mut self, length: u64) -> Result<Buffer> {
        if length > largest_block(self.limit) {
            return Err(too_large("an Arrow batch", self.limit));
        }
        let mut part = MutableBuffer::from_len_zeroed(length as usize);
        self.input.read_exact(&mut part).map_err(Error::reading)?;
        Ok(part.into())
    }
}

/// Returns about what a message takes once it is decompressed. A value counts at least a byte.
fn plain_bytes(message: Message, body: &[u8]) -> u64 {
    let of_dictionary = || message.header_as_dictionary_batch()?.data();
    let Some(batch) = message.header_as_record_batch().or_else(of_dictionary) else {
        return 0;
    };
    let mut values = batch.length() as u64;
    for node in batch.nodes().into_iter().flatten() {
        values = values.max(node.length() as u64);
    }
    let mut bytes: u64 = 0;
    for buffer in batch.buffers().into_iter().flatten() {
        // A compressed buffer starts with its plain length, or with -1 if it is stored as it is.
        if batch.compression().is_some()
            && buffer.length() > 0
            && let Some(prefix) = body
                .get(buffer.offset() as usize..)
                .and_then(<[u8]>::first_chunk)
        {
            bytes = bytes.saturating_add(i64::from_le_bytes(*prefix).max(0) as u64);
        }
    }
    bytes.max(values)
}
