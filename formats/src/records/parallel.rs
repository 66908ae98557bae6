//! Reads a file that cannot be split, on several threads.
//!
//! One thread unpacks it. Its text is cut into pieces, which helpers take in turn and read as they
//! would read splits, from a guessed start. The batches leave in order. A piece whose helper
//! guessed wrong is read again, by the caller.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use tideload_base::{Error, Result, SourceFile};

use super::source::{StoredBytes, plain_text_in_parallel};
use super::unpacked::Unpacked;
use super::{RecordFile, RecordReader, Syntax};
use crate::convert::ColumnBuilder;
use crate::decoded::{Decoded, Origin};
use crate::reader::{OpenSplit, Span, SplitBounds, column_builders, guarded};
use crate::spec::ReadSpec;

const MAX_PIECE_BYTES: usize = 4 << 20;
/// More helpers than this would only wait for the text.
const MAX_HELPERS: usize = 8;
/// A guess looks back over one line terminator, which is shorter than this.
const LOOK_BACK_BYTES: u64 = 1 << 10;

fn piece_bytes(spec: &ReadSpec) -> u64 {
    MAX_PIECE_BYTES.min(spec.limit.bytes() / 4) as u64
}

/// Returns whether a file is one that several threads would read.
pub(super) fn is_read_in_parallel(spec: &ReadSpec, file_bytes: u64) -> bool {
    spec.threads > 1 && !spec.is_plain_utf8() && file_bytes >= piece_bytes(spec) / 4
}

/// The text of a file, and how it is cut.
#[derive(Clone)]
struct Pieces {
    text: Unpacked,
    spec: Arc<ReadSpec>,
    piece_bytes: u64,
}

impl Pieces {
    fn end_of(&self, piece: u64) -> u64 {
        self.piece_bytes.saturating_mul(piece + 1)
    }

    /// Opens a piece at its first record, or else at a guess.
    fn open(
        &self,
        piece: u64,
        first_record: Option<u64>,
        syntax: Box<dyn Syntax>,
    ) -> Result<RecordReader> {
        let file = RecordFile {
            file: &self.text,
            spec: &self.spec,
            is_splittable: true,
            is_verbatim: syntax.is_verbatim(),
        };
        let span = Span {
            range: first_record.unwrap_or(piece * self.piece_bytes)..self.end_of(piece),
            starts_on_record: first_record.is_some(),
        };
        RecordReader::open(file, syntax, span)
    }
}

/// One batch of a piece.
struct Progress {
    /// `None` if the piece has no records.
    batch: Option<Decoded>,
    /// How far the piece has been read.
    bounds: SplitBounds,
    is_last: bool,
}

impl Progress {
    fn make(reader: &mut RecordReader, builders: &mut [ColumnBuilder]) -> Result<Self> {
        Ok(Self {
            batch: reader.next(builders)?,
            bounds: reader.bounds(),
            is_last: reader.is_done(),
        })
    }
}

/// Reads some pieces, until nobody listens. An error ends only its piece.
fn help(
    pieces: &Pieces,
    numbers: impl Iterator<Item = u64>,
    syntax: &dyn Syntax,
    out: &SyncSender<Result<Progress>>,
) {
    let mut builders = column_builders(&pieces.spec);
    for piece in numbers {
        let outcome = guarded(|| {
            let mut reader = pieces.open(piece, None, syntax.fork())?;
            loop {
                let progress = Progress::make(&mut reader, &mut builders)?;
                if progress.is_last {
                    return Ok(progress);
                }
                out.send(Ok(progress))
                    .map_err(|_| Error::internal("nobody listens"))?;
            }
        });
        if outcome.is_err() {
            // The builders may hold part of a batch.
            builders = column_builders(&pieces.spec);
        }
        if out.send(outcome).is_err() {
            return;
        }
    }
}

/// Where the current piece's batches come from.
enum Source {
    /// The piece has not begun, and its helper's guess must be checked.
    Unchecked,
    Helper,
    Own(Box<RecordReader>),
    /// The file has no more records.
    Ended,
}

pub(super) struct ParallelReader {
    pieces: Pieces,
    stored_bytes: StoredBytes,
    /// It has read the header, and is only forked.
    syntax: Box<dyn Syntax>,
    /// The first helper has pieces 1, 1 + n, 1 + 2n and so on.
    helpers: Vec<Receiver<Result<Progress>>>,
    piece: u64,
    source: Source,
    /// The pieces before the current one.
    finished: SplitBounds,
}

impl ParallelReader {
    pub(super) fn open(
        file: Arc<dyn SourceFile>,
        spec: Arc<ReadSpec>,
        syntax: Box<dyn Syntax>,
    ) -> Result<Self> {
        let can_split = syntax.can_split();
        let stored_bytes = StoredBytes::default();
        let text = plain_text_in_parallel(file, &spec, &stored_bytes)?;
        let pieces = Pieces {
            text: Unpacked::start(text, piece_bytes(&spec) as usize)?,
            piece_bytes: if can_split {
                piece_bytes(&spec)
            } else {
                u64::MAX
            },
            spec,
        };
        // From here on, dropping the reader ends its threads.
        let mut reader = Self {
            syntax: syntax.fork(),
            pieces,
            stored_bytes,
            helpers: Vec::new(),
            piece: 0,
            source: Source::Ended,
            finished: SplitBounds::default(),
        };
        let first = reader.pieces.open(0, Some(0), syntax)?;
        reader.syntax = first.syntax().fork();
        reader.source = Source::Own(Box::new(first));
        if can_split {
            reader.start_helpers()?;
        }
        Ok(reader)
    }

    fn start_helpers(&mut self) -> Result<()> {
        let count = MAX_HELPERS.min(self.pieces.spec.threads - 1);
        for first_piece in 1..=count as u64 {
            let (sender, receiver) = sync_channel(1);
            let pieces = self.pieces.clone();
            let syntax = self.syntax.fork();
            let work = move || help(&pieces, (first_piece..).step_by(count), &*syntax, &sender);
            let thread = std::thread::Builder::new().name("parse".to_owned());
            thread.spawn(work).map_err(Error::internal)?;
            self.helpers.push(receiver);
        }
        Ok(())
    }

    fn receive(&self) -> Result<Progress> {
        let helper = &self.helpers[(self.piece - 1) as usize % self.helpers.len()];
        helper.recv().map_err(Error::internal)?
    }

    fn advance(&mut self, builders: &mut [ColumnBuilder]) -> Result<Progress> {
        match &mut self.source {
            Source::Own(reader) => return Progress::make(reader, builders),
            Source::Helper => return self.receive(),
            Source::Unchecked | Source::Ended => {}
        }
        let start = self.finished.end;
        let mut received = self.receive();
        if received
            .as_ref()
            .is_ok_and(|first| first.bounds.start == start)
        {
            self.source = Source::Helper;
            return received;
        }
        // A wrong guess can also cause an error. If the error is real, it will come again.
        while received.is_ok_and(|progress| !progress.is_last) {
            received = self.receive();
        }
        let reader = self
            .pieces
            .open(self.piece, Some(start), self.syntax.fork())?;
        self.source = Source::Own(Box::new(reader));
        self.advance(builders)
    }
}

impl OpenSplit for ParallelReader {
    fn next(&mut self, builders: &mut [ColumnBuilder]) -> Result<Option<Decoded>> {
        while !self.is_done() {
            let progress = self.advance(builders)?;
            let lines_before_piece = self.finished.lines;
            let next_guess = self.pieces.end_of(self.piece) - LOOK_BACK_BYTES;
            self.pieces
                .text
                .drop_before(progress.bounds.end.min(next_guess));
            if progress.is_last {
                self.finished.end = progress.bounds.end;
                self.finished.lines += progress.bounds.lines;
                self.piece += 1;
                let has_ended = self.pieces.text.bytes_at(self.finished.end)?.is_empty();
                self.source = if has_ended {
                    Source::Ended
                } else {
                    Source::Unchecked
                };
            }
            if let Some(mut batch) = progress.batch {
                batch.input_bytes = self.stored_bytes.take();
                if let Origin::Text { lines_before, .. } = &mut batch.origin {
                    *lines_before += lines_before_piece;
                }
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    fn is_done(&self) -> bool {
        matches!(self.source, Source::Ended)
    }

    fn bounds(&self) -> SplitBounds {
        self.finished
    }
}

impl Drop for ParallelReader {
    fn drop(&mut self) {
        self.pieces.text.close();
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use arrow::array::AsArray;
    use bytes::Bytes;

    use super::*;
    use crate::convert::{Zone, widen};
    use crate::spec::{Compression, Dialect, Field, Format, Header, Wanted};
    use crate::{BatchLimit, Decoder, count_lines};

    /// Returns the line number and the note of each row.
    fn read(file: &Bytes, threads: usize) -> Result<Vec<(u64, String)>> {
        let mut dialect = Dialect::new(b",");
        dialect.quote = Some(b'"');
        let format = Format::Text {
            dialect,
            header: Header::Names,
            skip_lines: 0,
        };
        let mut spec = ReadSpec::new(format, Zone::UTC);
        spec.fields = vec![Field::named("note"), Field::named("id")];
        spec.wanted.push(Wanted {
            field: 0,
            kind: None,
        });
        spec.compression = Compression::Gzip;
        spec.limit = BatchLimit::within(0);
        spec.threads = threads;
        assert_eq!(is_read_in_parallel(&spec, file.len() as u64), threads > 1);

        let mut decoder = Decoder::new(Arc::new(spec));
        let mut reader = decoder.open(Arc::new(file.clone()), Span::whole(file.len() as u64))?;
        let mut all = Vec::new();
        let mut input_bytes = 0;
        while let Some(batch) = decoder.next(&mut reader)? {
            input_bytes += batch.input_bytes;
            let Origin::Text {
                bytes,
                rows,
                lines_before,
                ..
            } = batch.origin
            else {
                unreachable!()
            };
            let notes = widen(&batch.columns[0].array)?;
            for (row, note) in rows.iter().zip(notes.as_string::<i32>()) {
                let line = lines_before + count_lines(&bytes[..row.start as usize], b"\n");
                all.push((line, note.unwrap().to_owned()));
            }
        }
        assert_eq!(input_bytes, file.len() as u64);
        Ok(all)
    }

    /// Its notes hold lines that look like records, and some are longer than a piece.
    fn misleading_file() -> Bytes {
        let mut random = fastrand::Rng::with_seed(6);
        let mut file = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        writeln!(file, "id,note").unwrap();
        for id in 0..5000 {
            let lines = if id % 1500 == 7 {
                20_000
            } else {
                random.usize(..3).pow(4)
            };
            writeln!(
                file,
                "{id},\"{}{}\"",
                "1,in\n".repeat(lines),
                random.u64(..)
            )
            .unwrap();
        }
        file.finish().unwrap().into()
    }

    #[test]
    fn any_number_of_threads_gives_the_rows_in_order() {
        let file = misleading_file();
        let expected = read(&file, 1).unwrap();
        assert_eq!(expected.len(), 5000);
        for threads in [2, 3, 12] {
            assert!(
                read(&file, threads).unwrap() == expected,
                "{threads} threads"
            );
        }
    }

    #[test]
    fn a_file_that_is_cut_short_or_damaged_fails() {
        let file = misleading_file();
        let mut damaged = file.to_vec();
        damaged[file.len() - 6] ^= 1;
        for broken in [
            file.slice(..file.len() / 2),
            file.slice(..file.len() - 1),
            damaged.into(),
        ] {
            for threads in [2, 12] {
                let error = read(&broken, threads).unwrap_err();
                assert!(error.message.contains("corrupt or cut short"), "{error}");
            }
        }
    }
}
