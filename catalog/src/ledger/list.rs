//! Lists of source files in the order of their locations, as a ledger stores them: Avro files, since
//! some table stores admit only the formats that Iceberg has. Snappy gives each block a checksum.

use std::io::{BufReader, Read};
use std::sync::LazyLock;

use apache_avro::types::Value;
use apache_avro::{Codec, Reader, Schema, Writer};
use bytes::Bytes;
use tideload_base::{Error, ErrorKind, FileVersion, Result};

/// This is part of the warehouse format. A field may be added at the end.
static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let json = r#"{"type": "record", "name": "loaded_file", "fields": [
        {"name": "location", "type": "string"},
        {"name": "size", "type": "long"},
        {"name": "version", "type": "string"},
        {"name": "sequence", "type": "long"},
        {"name": "time", "type": "long"},
        {"name": "file_column", "type": ["null", "int"]}]}"#;
    Schema::parse_str(json).expect("it is a valid schema")
});

/// One version of a source file that a label has loaded.
#[derive(Clone, Debug)]
pub struct Loaded {
    /// This is the file, as it was when it was loaded.
    pub file: FileVersion,
    /// This is the sequence number of the commit that added its rows. A commit learns its number
    /// only at the end, so the files that it adds itself have 0 here.
    pub sequence: i64,
    /// The file was loaded this many milliseconds after 1970.
    pub time: i64,
    /// The rows name their file in the column with this id, if they do in any.
    pub file_column: Option<i32>,
}

/// A whole list, in memory.
#[derive(Clone, Debug)]
pub struct FileList {
    pub(super) bytes: Bytes,
    pub(super) count: u64,
}

/// Makes a [`FileList`] of files that come in order.
pub struct FileListWriter {
    writer: Writer<'static, Vec<u8>>,
    count: u64,
}

/// Reads a list, and fails unless it has as many files as it should.
pub(super) struct ListReader {
    records: Reader<'static, BufReader<Box<dyn Read + Send>>>,
    left: u64,
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Storage, format_args!("it is damaged: {cause}"))
}

/// The store's own error says whether another try may work.
fn unreadable(error: apache_avro::Error) -> Error {
    Error::find_in(&error).unwrap_or_else(|| damaged(error))
}

impl Loaded {
    fn to_record(&self) -> Value {
        let fields = [
            ("location", self.file.location.as_str().into()),
            ("size", Value::Long(self.file.size as i64)),
            ("version", self.file.version.as_str().into()),
            ("sequence", self.sequence.into()),
            ("time", self.time.into()),
            ("file_column", self.file_column.into()),
        ];
        Value::Record(fields.map(|(name, value)| (name.to_owned(), value)).into())
    }

    fn of_record(record: Value) -> Option<Self> {
        let Value::Record(mut fields) = record else {
            return None;
        };
        let [
            (_, Value::String(location)),
            (_, Value::Long(size)),
            (_, Value::String(version)),
            (_, Value::Long(sequence)),
            (_, Value::Long(time)),
            (_, Value::Union(_, file_column)),
            ..,
        ] = &mut fields[..]
        else {
            return None;
        };
        Some(Self {
            file: FileVersion {
                location: std::mem::take(location),
                size: *size as u64,
                version: std::mem::take(version),
            },
            sequence: *sequence,
            time: *time,
            file_column: match **file_column {
                Value::Int(id) => Some(id),
                _ => None,
            },
        })
    }
}

impl Default for FileListWriter {
    fn default() -> Self {
        Self {
            writer: Writer::with_codec(&SCHEMA, Vec::new(), Codec::Snappy),
            count: 0,
        }
    }
}

impl FileListWriter {
    /// Adds a file, whose location must not be less than that of the last.
    pub fn push(&mut self, loaded: &Loaded) -> Result<()> {
        self.count += 1;
        self.writer
            .append(loaded.to_record())
            .map(drop)
            .map_err(Error::internal)
    }

    /// Ends the list.
    pub fn finish(self) -> Result<FileList> {
        Ok(FileList {
            bytes: self.writer.into_inner().map_err(Error::internal)?.into(),
            count: self.count,
        })
    }
}

impl FileList {
    /// Returns the number of files.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Yields the files in order.
    pub fn files(&self) -> Result<impl Iterator<Item = Result<FileVersion>> + Send + use<>> {
        Ok(self.reader()?.map(|loaded| Ok(loaded?.file)))
    }

    pub(super) fn reader(&self) -> Result<ListReader> {
        ListReader::new(
            Box::new(std::io::Cursor::new(self.bytes.clone())),
            self.count,
        )
    }
}

impl ListReader {
    pub(super) fn new(bytes: Box<dyn Read + Send>, count: u64) -> Result<Self> {
        Ok(Self {
            records: Reader::new(BufReader::with_capacity(64 << 10, bytes)).map_err(unreadable)?,
            left: count,
        })
    }

    fn read(&mut self) -> Result<Option<Loaded>> {
        let record = self.records.next().transpose().map_err(unreadable)?;
        if record.is_none() != (self.left == 0) {
            return Err(damaged("it does not have as many files as the table says"));
        }
        let Some(record) = record else {
            return Ok(None);
        };
        self.left -= 1;
        match Loaded::of_record(record) {
            Some(loaded) => Ok(Some(loaded)),
            None => Err(damaged("it has other fields")),
        }
    }
}

impl Iterator for ListReader {
    type Item = Result<Loaded>;

    fn next(&mut self) -> Option<Result<Loaded>> {
        self.read().transpose()
    }
}
