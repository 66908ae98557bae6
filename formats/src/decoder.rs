//! Reads one split of a file as batches of typed columns, whatever its format.

use std::sync::Arc;

use tideload_base::{ColumnType, Result, SourceFile};

use crate::convert::ColumnBuilder;
use crate::decoded::Decoded;
use crate::reader::{OpenSplit, Span, SplitBounds, column_builders, guarded};
use crate::registry::source_format;
use crate::spec::ReadSpec;
use crate::table::{InTable, KeyCache, read_deletes};

/// A worker's reader of one source. It keeps its dictionaries and buffer sizes from split to split.
pub struct Decoder {
    spec: Arc<ReadSpec>,
    builders: Vec<ColumnBuilder>,
    deleted_keys: KeyCache,
    /// The notes about the spec, which go out with the first batch.
    notes: Vec<String>,
}

impl Decoder {
    /// Makes a decoder for the files that `spec` describes.
    pub fn new(spec: Arc<ReadSpec>) -> Self {
        Self {
            builders: column_builders(&spec),
            notes: spec.unused_spellings(),
            spec,
            deleted_keys: KeyCache::default(),
        }
    }

    /// Opens one split of a source file.
    pub fn open(&self, file: Arc<dyn SourceFile>, span: Span) -> Result<SplitReader> {
        let format = source_format(&self.spec);
        let split = guarded(|| format.open(file, self.spec.clone(), span))?;
        Ok(SplitReader { split })
    }

    /// Opens one split of a table's data file. Its reader leaves out the deleted rows, and supplies
    /// the columns that the file lacks.
    pub fn open_in_table(
        &mut self,
        file: Arc<dyn SourceFile>,
        span: Span,
        table: InTable,
    ) -> Result<SplitReader> {
        let format = source_format(&self.spec);
        let spec = self.spec.clone();
        let mut deletes = || read_deletes(table, &mut self.deleted_keys);
        let split = guarded(|| format.open_in_table(file, spec, span, table.entry, &mut deletes))?;
        Ok(SplitReader { split })
    }

    /// Returns the next batch of a split, or `None` after the last one. Read one split to its end,
    /// or to an error, before another.
    pub fn next(&mut self, reader: &mut SplitReader) -> Result<Option<Decoded>> {
        let mut outcome = guarded(|| reader.split.next(&mut self.builders));
        match &mut outcome {
            Ok(Some(batch)) => batch.notes.append(&mut self.notes),
            Ok(None) => {}
            // The builders may hold part of a batch.
            Err(_) => *self = Self::new(self.spec.clone()),
        }
        outcome
    }
}

/// An open split, which [`Decoder::next`] reads.
pub struct SplitReader {
    split: Box<dyn OpenSplit>,
}

impl SplitReader {
    /// Returns where the records of a split of text lie. `start` holds once the split is open, and
    /// the rest once it is read. The bounds of a columnar split are all zero.
    pub fn bounds(&self) -> SplitBounds {
        self.split.bounds()
    }

    /// Returns true once [`Decoder::next`] is known to return `None`, and then [`Self::bounds`] is
    /// final. For text and JSON that is right after the split's last batch, or right after opening
    /// a split in which no line starts. It may be false although no batch is left.
    pub fn is_done(&self) -> bool {
        self.split.is_done()
    }
}

/// Returns the names and types of a file's fields, as a table function shows them. The fields of
/// `spec` are ignored.
pub fn infer_fields(
    file: Arc<dyn SourceFile>,
    spec: &ReadSpec,
) -> Result<Vec<(String, ColumnType)>> {
    guarded(|| source_format(spec).infer_fields(file, spec))
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;
    use crate::convert::Zone;
    use crate::spec::{Dialect, Field, Format, Header, Wanted};
    use crate::table::positions;

    fn decoder_of(format: Format, field: &str) -> Decoder {
        let mut spec = ReadSpec::new(format, Zone::UTC);
        spec.fields.push(Field::named(field));
        spec.wanted.push(Wanted {
            field: 0,
            kind: None,
        });
        Decoder::new(Arc::new(spec))
    }

    fn text_decoder() -> Decoder {
        let format = Format::Text {
            dialect: Dialect::new(b","),
            header: Header::None,
            skip_lines: 0,
        };
        decoder_of(format, "name")
    }

    #[test]
    fn decoders_and_readers_can_move_between_threads() {
        fn require_send<T: Send>() {}
        require_send::<Decoder>();
        require_send::<SplitReader>();
    }

    #[test]
    fn a_split_of_text_is_done_with_its_last_batch() {
        let mut decoder = text_decoder();
        let file = Arc::new(Bytes::from_static(b"one\ntwo\nthree\n"));
        let mut reader = decoder.open(file, Span::whole(6)).unwrap();
        assert!(!reader.is_done());

        assert_eq!(decoder.next(&mut reader).unwrap().unwrap().rows, 2);
        assert!(reader.is_done());
        let expected = SplitBounds {
            start: 0,
            end: 8,
            lines: 2,
        };
        assert_eq!(reader.bounds(), expected);
        assert!(decoder.next(&mut reader).unwrap().is_none());
    }

    #[test]
    fn a_split_in_which_no_line_starts_is_done_at_once() {
        let mut decoder = text_decoder();
        let file = Arc::new(Bytes::from_static(b"one long line"));
        let span = Span {
            range: 4..8,
            starts_on_record: false,
        };
        let mut reader = decoder.open(file, span).unwrap();
        assert!(reader.is_done());
        assert!(decoder.next(&mut reader).unwrap().is_none());
    }

    #[test]
    fn a_split_of_parquet_is_done_with_its_last_batch() {
        // Each data file gets a row group of its own.
        let (pieces, _) = positions::write(&[("a", &[1, 2].into()), ("b", &[3].into())]).unwrap();
        let file = Bytes::from(pieces.concat());
        let span = Span::whole(file.len() as u64);
        let mut decoder = decoder_of(Format::Parquet, "pos");
        let mut reader = decoder.open(Arc::new(file), span).unwrap();

        assert_eq!(decoder.next(&mut reader).unwrap().unwrap().rows, 2);
        assert!(!reader.is_done());
        assert_eq!(decoder.next(&mut reader).unwrap().unwrap().rows, 1);
        assert!(reader.is_done());
        assert!(decoder.next(&mut reader).unwrap().is_none());
    }
}
