//! The records of an Avro container file.
//!
//! arrow-avro decodes them. The blocks are framed and decompressed here, because its own reader
//! passes over a file that is cut short, and sets no limit to a block.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Fields;
use arrow_avro::reader::{ReaderBuilder, read_header_info};
use tideload_base::{Error, Result, SourceFile};

use super::chunks::Counted;
use super::leaves::map_arrays;
use super::marks::Marks;
use super::{
    BATCH_ROWS, Batches, ColumnarFile, ColumnarFormat, Section, footer_error, largest_block,
    too_large,
};
use crate::convert::Zone;
use crate::limit::BatchLimit;

const MAX_HEADER_BYTES: u64 = 16 << 20;
/// A value of one byte can take this many once it is decoded.
const DECODED_BYTES_PER_BYTE: usize = 8;

/// Avro as a source format.
pub(crate) const FORMAT: ColumnarFormat = ColumnarFormat {
    read_footer: |file| Ok(Box::new(AvroFile::open(file)?)),
    has_sections: false,
};

#[derive(Clone, Copy)]
enum Codec {
    Null,
    Deflate,
    Snappy,
    Zstandard,
    Bzip2,
}

#[derive(Clone)]
struct Header {
    length: u64,
    schema: Vec<u8>,
    codec: Codec,
    /// The bytes that follow each block.
    sync: [u8; 16],
}

struct AvroFile {
    file: Arc<dyn SourceFile>,
    header: Header,
    columns: Fields,
    marks: Marks,
    position: Arc<AtomicU64>,
}

impl AvroFile {
    fn open(file: Arc<dyn SourceFile>) -> Result<Self> {
        let start = || {
            Ok::<_, Error>(BufReader::new(
                file.stream(0..file.size().min(64 << 10))?
                    .take(MAX_HEADER_BYTES),
            ))
        };
        let info = read_header_info(start()?).map_err(|error| footer_error("Avro", &error))?;
        let reader = ReaderBuilder::new().build(start()?).map_err(|error| {
            Error::find_in(&error).unwrap_or_else(|| {
                Error::source(format_args!("the Avro schema cannot be read ({error})"))
            })
        })?;
        let value_of = |key: &str| str::from_utf8(reader.avro_header().get(key)?).ok();
        let codec = match value_of("avro.codec").unwrap_or("null") {
            "null" => Codec::Null,
            "deflate" => Codec::Deflate,
            "snappy" => Codec::Snappy,
            "zstandard" => Codec::Zstandard,
            "bzip2" => Codec::Bzip2,
            other => {
                return Err(Error::source(format_args!(
                    "the Avro codec {other} is not supported: there are null, deflate, snappy, zstandard and bzip2"
                )));
            }
        };
        let header = Header {
            length: info.header_len(),
            schema: value_of("avro.schema").unwrap_or_default().into(),
            codec,
            sync: info.sync(),
        };
        Ok(Self {
            columns: reader.schema().fields().clone(),
            marks: Marks::read(value_of),
            header,
            position: Arc::default(),
            file,
        })
    }
}

impl ColumnarFile for AvroFile {
    fn columns(&self) -> &Fields {
        &self.columns
    }

    fn sections(&self) -> Vec<Section> {
        vec![Section::whole(&*self.file)]
    }

    fn as_meant(&self, _column: usize, array: ArrayRef, zone: Zone) -> Result<ArrayRef> {
        if self.marks.are_modern() {
            return Ok(array);
        }
        let zone = self.marks.zone.unwrap_or(zone);
        map_arrays(array, &mut |values| {
            self.marks.of_numbers.modernise(values, zone)
        })
    }

    fn writer_zone(&self, _column: usize) -> Option<Zone> {
        self.marks.zone.filter(|_| self.marks.are_wall_clock)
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
        let mut blocks = Blocks {
            input: Counted::open(&*self.file, self.header.length, &self.position)?,
            header: self.header.clone(),
            row_bytes: self.columns.len().max(1) * DECODED_BYTES_PER_BYTE,
            limit,
        };
        let columns = columns.to_vec();
        let batches = std::iter::from_fn(move || blocks.next_batch().transpose()).fuse();
        Ok(Box::new(
            batches.map(move |batch| Ok(batch?.project(&columns)?)),
        ))
    }
}

struct Blocks {
    input: BufReader<Counted>,
    header: Header,
    /// The least that a decoded record takes.
    row_bytes: usize,
    limit: BatchLimit,
}

impl Blocks {
    /// Decodes as many whole blocks as make a batch.
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let mut records = Vec::new();
        let mut rows = 0;
        while rows < BATCH_ROWS
            && records.len() * DECODED_BYTES_PER_BYTE + rows * self.row_bytes < self.limit.bytes()
            && !self.input.fill_buf().map_err(Error::reading)?.is_empty()
        {
            rows += self.add_block(&mut records)?;
        }
        match (rows, records.len()) {
            (0, 0) => Ok(None),
            (0, _) => Err(miscounted()),
            _ => self.decode(rows, &records).map(Some),
        }
    }

    /// Appends the records of the next block, and returns how many it says there are.
    fn add_block(&mut self, records: &mut Vec<u8>) -> Result<usize> {
        let most = largest_block(self.limit);
        let rows = read_length(&mut self.input).map_err(Error::reading)?;
        let length = read_length(&mut self.input).map_err(Error::reading)?;
        if length > most || rows > most / self.row_bytes as u64 {
            return Err(too_large("an Avro block", self.limit));
        }
        let mut stored = vec![0; length as usize + self.header.sync.len()];
        self.input.read_exact(&mut stored).map_err(Error::reading)?;
        let Some(stored) = stored.strip_suffix(&self.header.sync) else {
            return Err(Error::source(
                "the file is corrupt (an Avro block does not end with the file's mark)",
            ));
        };
        if decompress(self.header.codec, stored, most + 1, records).map_err(Error::reading)? > most
        {
            return Err(too_large("an Avro block", self.limit));
        }
        Ok(rows as usize)
    }

    /// Gives arrow-avro a file of one plain block. That claims twice its rows, so that a second
    /// batch shows whether any bytes are left over.
    fn decode(&self, rows: usize, records: &[u8]) -> Result<RecordBatch> {
        let Header { schema, sync, .. } = &self.header;
        let mut start = b"Obj\x01\x02\x16avro.schema".to_vec();
        push_length(schema.len(), &mut start);
        start.extend(schema);
        start.push(0);
        start.extend(sync);
        push_length(2 * rows, &mut start);
        push_length(records.len(), &mut start);
        let file = Cursor::new(start).chain(records).chain(&sync[..]);
        let mut reader = ReaderBuilder::new()
            .with_batch_size(rows)
            .build(file)
            .map_err(Error::reading)?;
        match (
            reader.next().transpose().map_err(Error::reading)?,
            reader.next(),
        ) {
            (Some(batch), None) if batch.num_rows() == rows => Ok(batch),
            _ => Err(miscounted()),
        }
    }
}

fn miscounted() -> Error {
    Error::source("the file is corrupt (an Avro block does not hold as many records as it says)")
}

/// Appends up to `most` bytes of a block, and returns how many it has, or else `most`.
fn decompress(codec: Codec, stored: &[u8], most: u64, out: &mut Vec<u8>) -> io::Result<u64> {
    let input: Box<dyn Read> = match codec {
        Codec::Null => Box::new(stored),
        Codec::Deflate => Box::new(flate2::bufread::DeflateDecoder::new(stored)),
        Codec::Zstandard => Box::new(zstd::Decoder::with_buffer(stored)?),
        Codec::Bzip2 => Box::new(bzip2::bufread::BzDecoder::new(stored)),
        Codec::Snappy => {
            let (compressed, checksum) = stored
                .split_last_chunk()
                .ok_or(io::ErrorKind::UnexpectedEof)?;
            if snap::raw::decompress_len(compressed)? as u64 >= most {
                return Ok(most);
            }
            let plain = snap::raw::Decoder::new().decompress_vec(compressed)?;
            if crc32fast::hash(&plain) != u32::from_be_bytes(*checksum) {
                return Err(io::Error::other("the checksum of an Avro block is wrong"));
            }
            Box::new(Cursor::new(plain))
        }
    };
    Ok(input.take(most).read_to_end(out)? as u64)
}

/// Reads an Avro long that must not be negative.
fn read_length(input: &mut impl Read) -> io::Result<u64> {
    let mut zigzag = 0;
    for shift in (0..64).step_by(7) {
        let mut byte = [0];
        input.read_exact(&mut byte)?;
        zigzag |= u64::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 {
            break;
        }
    }
    if zigzag % 2 == 1 {
        return Err(io::Error::other("an Avro block has a negative length"));
    }
    Ok(zigzag / 2)
}

fn push_length(length: usize, out: &mut Vec<u8>) {
    prost::encoding::encode_varint(2 * length as u64, out);
}
