//! Reads the segments of a ledger as one list.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int64Builder, RecordBatch, StringBuilder, TimestampMicrosecondBuilder,
};
use tideload_base::{Error, FileVersion, Result};

use super::list::ListReader;
use super::{FileLedger, Ledgers, Loaded, Segment};

/// One list that is being merged.
struct Head {
    /// This is where the list is, for messages.
    location: String,
    reader: ListReader,
    /// The files of the list that have no sequence number get this one.
    sequence: i64,
    next: Option<Loaded>,
}

/// Yields the files of several lists in the order of their locations. Those of one location come in
/// the order of the lists.
#[derive(Default)]
pub(super) struct Merged {
    heads: Vec<Head>,
}

fn unreadable(location: &str, error: Error) -> Error {
    error.at(format_args!("the ledger of loaded files, {location}"))
}

impl Head {
    /// Reads on, and returns the file that was next.
    fn advance(&mut self) -> Result<Option<Loaded>> {
        let read = self.reader.next().transpose();
        let mut following = read.map_err(|error| unreadable(&self.location, error))?;
        if let Some(loaded) = &mut following
            && loaded.sequence == 0
        {
            loaded.sequence = self.sequence;
        }
        Ok(std::mem::replace(&mut self.next, following))
    }
}

impl Merged {
    pub(super) fn add(
        &mut self,
        location: String,
        reader: ListReader,
        sequence: i64,
    ) -> Result<()> {
        let mut head = Head {
            location,
            reader,
            sequence,
            next: None,
        };
        head.advance()?;
        self.heads.push(head);
        Ok(())
    }

    /// Returns the index of the list whose file is next, and that file's location.
    fn least(&self) -> Option<(usize, &str)> {
        let mut least: Option<(usize, &str)> = None;
        for (index, head) in self.heads.iter().enumerate() {
            if let Some(loaded) = &head.next
                && least.is_none_or(|(_, location)| loaded.file.location.as_str() < location)
            {
                least = Some((index, &loaded.file.location));
            }
        }
        least
    }

    pub(super) fn next(&mut self) -> Result<Option<Loaded>> {
        match self.least() {
            Some((index, _)) => self.heads[index].advance(),
            None => Ok(None),
        }
    }
}

/// Looks files up in a ledger, in the order of their locations.
pub struct LedgerCursor<'a> {
    ledger: &'a FileLedger,
    merged: Merged,
    found: Vec<Loaded>,
}

impl LedgerCursor<'_> {
    /// Returns the versions of a file whose rows the table has, oldest first.
    pub fn versions_of(&mut self, location: &str) -> Result<&[Loaded]> {
        self.found.clear();
        while let Some((index, next)) = self.merged.least()
            && next <= location
        {
            if let Some(loaded) = self.merged.heads[index].advance()?
                && loaded.file.location == location
                && self.ledger.counts(&loaded)
            {
                self.found.push(loaded);
            }
        }
        Ok(&self.found)
    }
}

impl FileLedger {
    fn counts(&self, loaded: &Loaded) -> bool {
        self.history.keeps(&self.label, loaded.sequence)
    }

    pub(super) fn merged(&self, segments: &[Segment]) -> Result<Merged> {
        let mut merged = Merged::default();
        for segment in segments {
            let file = FileVersion {
                location: self.location_of(segment),
                size: segment.bytes,
                version: String::new(),
            };
            let opened = self.stores.at(&file.location)?.open(&file, 0..0);
            let bytes = opened.and_then(|opened| opened.stream(0..file.size));
            let reader = bytes.and_then(|bytes| ListReader::new(bytes, segment.files));
            let reader = reader.map_err(|error| unreadable(file.name(), error))?;
            merged.add(file.name().to_owned(), reader, segment.sequence)?;
        }
        Ok(merged)
    }

    /// Starts to read the ledger.
    pub fn cursor(&self) -> Result<LedgerCursor<'_>> {
        Ok(LedgerCursor {
            ledger: self,
            merged: self.merged(&self.index.segments)?,
            found: Vec::new(),
        })
    }

    /// Returns whether the table has the rows of any file of the ledger.
    pub fn has_files(&self) -> Result<bool> {
        let mut merged = self.merged(&self.index.segments)?;
        while let Some(loaded) = merged.next()? {
            if self.counts(&loaded) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Gives `take` each version of each file that still counts.
    pub(crate) fn for_each(&self, mut take: impl FnMut(Loaded)) -> Result<()> {
        let mut merged = self.merged(&self.index.segments)?;
        while let Some(loaded) = merged.next()? {
            if self.counts(&loaded) {
                take(loaded);
            }
        }
        Ok(())
    }
}

impl Ledgers {
    /// Returns the rows of `t$loaded_files`.
    pub(crate) fn rows(&self) -> Result<RecordBatch> {
        let mut labels = StringBuilder::new();
        let mut files = StringBuilder::new();
        let mut sizes = Int64Builder::new();
        let mut versions = StringBuilder::new();
        let mut times = TimestampMicrosecondBuilder::new().with_timezone("+00:00");
        let mut sequences = Int64Builder::new();
        for ledger in self.all()? {
            ledger.for_each(|loaded| {
                labels.append_value(&ledger.label);
                files.append_value(loaded.file.name());
                sizes.append_value(loaded.file.size as i64);
                versions.append_value(&loaded.file.version);
                times.append_value(loaded.time * 1000);
                sequences.append_value(loaded.sequence);
            })?;
        }
        let columns: [(&str, ArrayRef); 6] = [
            ("label", Arc::new(labels.finish())),
            ("file", Arc::new(files.finish())),
            ("size", Arc::new(sizes.finish())),
            ("version", Arc::new(versions.finish())),
            ("loaded_at", Arc::new(times.finish())),
            ("sequence_number", Arc::new(sequences.finish())),
        ];
        Ok(RecordBatch::try_from_iter(columns)?)
    }
}
