//! Reads a zip archive as its members, one after another. Each is a file of text or JSON, with a
//! header and line numbers of its own.

use std::collections::VecDeque;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use flate2::CrcReader;
use globset::{Glob, GlobMatcher};
use tideload_base::{ColumnType, Error, Result, SourceFile};
use zip::{CompressionMethod, ZipArchive};

use crate::columnar::seekable;
use crate::convert::ColumnBuilder;
use crate::decoded::Decoded;
use crate::reader::{OpenSplit, SourceFormat, Span};
use crate::spec::ReadSpec;

/// Returns the code that reads the format of the members.
pub(crate) type FormatOf = fn(&ReadSpec) -> Box<dyn SourceFormat + '_>;

/// Compiles the value of [`ReadSpec::zip_members`].
pub fn member_glob(text: &str) -> Result<GlobMatcher> {
    match Glob::new(text) {
        Ok(glob) => Ok(glob.compile_matcher()),
        Err(error) => Err(Error::statement(format_args!("zip_members: {error}"))),
    }
}

/// One file in an archive.
struct Member {
    archive: Arc<dyn SourceFile>,
    name: String,
    /// Where its bytes lie in the archive.
    stored: Range<u64>,
    is_deflated: bool,
    size: u64,
    checksum: u32,
}

/// Lists the members that are read. Folders and hidden files are not, as in a glob.
fn members_of(archive: &Arc<dyn SourceFile>, spec: &ReadSpec) -> Result<VecDeque<Arc<Member>>> {
    let mut directory = ZipArchive::new(seekable(archive.clone())?).map_err(Error::reading)?;
    if directory.index_for_name("[Content_Types].xml").is_some() {
        return Err(Error::source(
            "the file is an Excel workbook or another Office document: save it as CSV",
        ));
    }
    let glob = spec.zip_members.as_deref().map(member_glob).transpose()?;
    let mut members = VecDeque::new();
    for index in 0..directory.len() {
        let entry = directory.by_index_raw(index).map_err(Error::reading)?;
        let name = entry.name().to_owned();
        let is_hidden = name
            .split('/')
            .any(|part| part.starts_with(['_', '.']) && part != ".");
        if entry.is_dir() || is_hidden || glob.as_ref().is_some_and(|glob| !glob.is_match(&name)) {
            continue;
        }
        let is_deflated = entry.compression() == CompressionMethod::DEFLATE;
        if entry.encrypted() || (!is_deflated && entry.compression() != CompressionMethod::STORE) {
            return Err(Error::source(format_args!(
                "{name} is encrypted, or is compressed with another method than deflate: unpack the archive"
            )));
        }
        let start = entry.data_start().unwrap_or(archive.size());
        members.push_back(Arc::new(Member {
            archive: archive.clone(),
            name,
            stored: start..start.saturating_add(entry.compressed_size()),
            is_deflated,
            size: entry.size(),
            checksum: entry.crc32(),
        }));
    }
    if members.is_empty() {
        return Err(Error::source("the archive has no member to read"));
    }
    Ok(members)
}

impl SourceFile for Member {
    fn size(&self) -> u64 {
        self.size
    }

    /// A member is never split, so it is only read from its start.
    fn stream(&self, _: Range<u64>) -> Result<Box<dyn Read + Send>> {
        let stored = self
            .archive
            .stream(self.stored.clone())?
            .take(self.stored.end - self.stored.start);
        let mut plain: Box<dyn Read + Send> = Box::new(stored);
        if self.is_deflated {
            plain = Box::new(flate2::bufread::DeflateDecoder::new(
                BufReader::with_capacity(64 << 10, plain),
            ));
        }
        Ok(Box::new(Checked {
            input: CrcReader::new(plain),
            checksum: self.checksum,
        }))
    }

    fn ranges(&self, _: &[Range<u64>]) -> Result<Vec<Bytes>> {
        Err(Error::internal(
            "the member of an archive is read as a stream",
        ))
    }
}

/// Fails at the end of a member whose bytes are not those that were packed.
struct Checked {
    input: CrcReader<Box<dyn Read + Send>>,
    checksum: u32,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        if count == 0 && !buffer.is_empty() && self.input.crc().sum() != self.checksum {
            return Err(io::Error::other("its checksum is wrong"));
        }
        Ok(count)
    }
}

/// A zip archive as a source format.
pub(crate) struct ZipFormat(pub FormatOf);

impl SourceFormat for ZipFormat {
    fn is_columnar(&self) -> bool {
        false
    }

    fn is_splittable(&self, _: &ReadSpec) -> bool {
        false
    }

    fn infer_fields(
        &self,
        file: Arc<dyn SourceFile>,
        spec: &ReadSpec,
    ) -> Result<Vec<(String, ColumnType)>> {
        for member in members_of(&file, spec)? {
            let fields = self.0(spec)
                .infer_fields(member.clone(), spec)
                .map_err(|error| error.at(&member.name))?;
            if !fields.is_empty() {
                return Ok(fields);
            }
        }
        Ok(Vec::new())
    }

    fn open(
        &self,
        file: Arc<dyn SourceFile>,
        spec: Arc<ReadSpec>,
        _: Span,
    ) -> Result<Box<dyn OpenSplit>> {
        Ok(Box::new(ZipReader {
            format_of: self.0,
            waiting: members_of(&file, &spec)?,
            spec,
            current: None,
        }))
    }
}

struct ZipReader {
    format_of: FormatOf,
    spec: Arc<ReadSpec>,
    /// The members that have not been read to their end.
    waiting: VecDeque<Arc<Member>>,
    /// The reader of the first of them.
    current: Option<Box<dyn OpenSplit>>,
}

impl ZipReader {
    fn next_of(
        &mut self,
        member: &Arc<Member>,
        builders: &mut [ColumnBuilder],
    ) -> Result<Option<Decoded>> {
        let mut reader = match self.current.take() {
            Some(reader) => reader,
            None => (self.format_of)(&self.spec).open(
                member.clone(),
                self.spec.clone(),
                Span::whole(member.size),
            )?,
        };
        let batch = reader.next(builders)?;
        if batch.is_none() || reader.is_done() {
            self.waiting.pop_front();
        } else {
            self.current = Some(reader);
        }
        Ok(batch)
    }
}

impl OpenSplit for ZipReader {
    fn next(&mut self, builders: &mut [ColumnBuilder]) -> Result<Option<Decoded>> {
        while let Some(member) = self.waiting.front().cloned() {
            if let Some(mut batch) = self
                .next_of(&member, builders)
                .map_err(|error| error.at(&member.name))?
            {
                let share = batch.input_bytes as f64 / member.size.max(1) as f64;
                batch.input_bytes =
                    (share * (member.stored.end - member.stored.start) as f64) as u64;
                batch.member = Some(member.name.clone());
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    fn is_done(&self) -> bool {
        self.waiting.is_empty()
    }
}
