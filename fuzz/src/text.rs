//! The text decoder gives what the reference gives, for any dialect, split size and instruction
//! set; and a column of any type has the values that its fields have when converted one by one.

use std::sync::Arc;

use bytes::Bytes;
use tideload_base::ColumnType;
use tideload_formats::convert::{Change, ColumnBuilder, Converted, Zone, to_text};
use tideload_formats::text::{Dialect, Instructions};
use tideload_formats::{
    Decoded, Decoder, Field, Format, Header, Origin, ReadSpec, Span, Spellings, SplitBounds,
    Wanted, count_lines,
};

use crate::reference::{self, Record};

/// How many of an input's first bytes choose the options.
const OPTION_BYTES: usize = 7;

const KINDS: [ColumnType; 10] = [
    ColumnType::Int,
    ColumnType::BigInt,
    ColumnType::TinyInt,
    ColumnType::Decimal(9, 2),
    ColumnType::Decimal(30, 4),
    ColumnType::Double,
    ColumnType::Date,
    ColumnType::DateTime(3),
    ColumnType::Boolean,
    ColumnType::Varchar(3),
];

/// What the first bytes of an input choose.
struct Options {
    dialect: Dialect,
    /// The number of fields in a good record.
    width: usize,
    split_bytes: u64,
    /// The type that the last field is also read as.
    kind: ColumnType,
}

impl Options {
    fn new(head: &[u8; OPTION_BYTES]) -> Self {
        const SEPARATORS: [&[u8]; 6] =
            [b",", b"\t", b"||", b"<=>", "\u{a7}".as_bytes(), b"\x01\x02"];
        const TERMINATORS: [&[u8]; 5] = [b"\n", b"\n", b"\r\n", b"~", b"#$"];
        const QUOTES: [Option<u8>; 4] = [None, Some(b'"'), Some(b'"'), Some(b'\'')];

        let [
            separator,
            terminator,
            flags,
            width,
            split_bytes,
            kind,
            named,
        ] = *head;
        let mut dialect = Dialect::new(pick(&SEPARATORS, separator));
        dialect.terminator = pick(&TERMINATORS, terminator).to_vec();
        dialect.quote = pick(&QUOTES, flags & 3);
        if flags & 4 != 0 {
            dialect.escape = Some(b'\\');
        }
        if let Some(named) = Dialect::NAMES
            .get(usize::from(named % 8))
            .and_then(|name| Dialect::named(name))
        {
            dialect = Dialect {
                separator: dialect.separator,
                terminator: dialect.terminator,
                ..named
            };
        }
        dialect.fills_missing_fields = named & 8 != 0;
        dialect.quotes_after_spaces = named & 48 == 48;
        dialect.trim_double_quotes = flags & 8 != 0;
        dialect.empty_is_null = flags & 16 != 0;
        Self {
            dialect,
            width: usize::from(width % 4) + 1,
            split_bytes: u64::from(split_bytes) + 1,
            kind: pick(&KINDS, kind),
        }
    }

    /// Returns a spec that wants every field as text, and then the last field as `self.kind`.
    fn spec(&self, dialect: Dialect) -> ReadSpec {
        let trims = [(
            "trim_spaces".to_owned(),
            dialect.quotes_after_spaces.to_string(),
        )];
        let format = Format::Text {
            dialect,
            header: Header::None,
            skip_lines: 0,
        };
        let mut spec = ReadSpec::new(format, Zone::UTC);
        spec.spellings = Spellings::new(&trims.into()).ok();
        for field in 0..self.width {
            spec.fields.push(Field::named(field.to_string()));
            spec.wanted.push(Wanted { field, kind: None });
        }
        spec.wanted.push(Wanted {
            field: self.width - 1,
            kind: Some(self.kind.clone()),
        });
        spec
    }
}

fn pick<T: Clone>(choices: &[T], byte: u8) -> T {
    choices[usize::from(byte) % choices.len()].clone()
}

/// Decodes `input` in several ways, and panics if one of them differs from the reference. The first
/// few bytes choose the options, and the rest are the file.
pub fn check(input: &[u8]) {
    let Some((head, data)) = input.split_first_chunk() else {
        return;
    };
    let options = Options::new(head);
    // A blank first line keeps the data from looking like another kind of file, which is refused.
    let data = Bytes::from([b" ", &options.dialect.terminator[..], data].concat());
    let expected = reference::decode(&data, &options.dialect, options.width);

    let compare = |instructions: Instructions, split_bytes: u64| {
        let dialect = Dialect {
            instructions,
            ..options.dialect.clone()
        };
        let spec = options.spec(dialect.clone());
        let found = read_in_splits(spec, &data, split_bytes, &options.kind);
        assert_eq!(
            found,
            expected,
            "{dialect:?}, splits of {split_bytes}: {:?}",
            String::from_utf8_lossy(&data)
        );
    };
    compare(Instructions::best(), 1 << 20);
    for (multiple, instructions) in (1..).zip(Instructions::available().into_iter().rev()) {
        compare(instructions, options.split_bytes * multiple);
    }
}

/// A split that has been read to its end.
struct ReadSplit {
    batches: Vec<Decoded>,
    bounds: SplitBounds,
}

fn read_split(decoder: &mut Decoder, file: &Bytes, span: Span) -> ReadSplit {
    let mut reader = decoder
        .open(Arc::new(file.clone()), span)
        .expect("text opens");
    let mut batches = Vec::new();
    while !reader.is_done() {
        let batch = decoder.next(&mut reader).expect("text decodes");
        batches.push(batch.expect("a split of text that is not done has a batch"));
    }
    let bounds = reader.bounds();
    let after_last = decoder.next(&mut reader).expect("text decodes");
    assert!(after_last.is_none(), "a split that is done has no batch");
    ReadSplit { batches, bounds }
}

/// Reads a file as the dataflow does: each split guesses its start, and is read again if the one
/// before it ended elsewhere.
fn read_in_splits(
    spec: ReadSpec,
    file: &Bytes,
    split_bytes: u64,
    kind: &ColumnType,
) -> Vec<Record> {
    let size = file.len() as u64;
    let mut decoder = Decoder::new(Arc::new(spec));
    let mut records = Vec::new();
    let mut confirmed_end = 0;
    let mut lines_before = 0;
    for start in (0..size).step_by(split_bytes as usize) {
        let end = size.min(start + split_bytes);
        let guess = Span {
            range: start..end,
            starts_on_record: start == 0,
        };
        let mut split = read_split(&mut decoder, file, guess);
        if confirmed_end >= end {
            // An earlier record covers the whole split.
            continue;
        }
        if split.bounds.start != confirmed_end {
            let corrected = Span {
                range: confirmed_end..end,
                starts_on_record: true,
            };
            split = read_split(&mut decoder, file, corrected);
        }
        for batch in &split.batches {
            records.extend(records_of(batch, lines_before, kind));
        }
        confirmed_end = split.bounds.end;
        lines_before += split.bounds.lines;
    }
    records
}

/// Returns the good and the bad records of a batch in file order, and checks its typed column.
fn records_of(batch: &Decoded, lines_before_split: u64, kind: &ColumnType) -> Vec<Record> {
    let Origin::Text {
        bytes,
        rows,
        lines_before,
        terminator,
    } = &batch.origin
    else {
        panic!("text has a text origin")
    };
    let line_at = |start: u32| {
        lines_before_split + lines_before + count_lines(&bytes[..start as usize], terminator)
    };
    let (typed, untyped) = batch
        .columns
        .split_last()
        .expect("the typed column is last");
    let columns: Vec<_> = untyped.iter().map(texts_of).collect();
    check_typed_column(typed, &columns[columns.len() - 1], kind);

    let mut records = Vec::new();
    for (row, span) in rows.iter().enumerate() {
        records.push(Record {
            line: line_at(span.start),
            values: Some(columns.iter().map(|column| column[row].clone()).collect()),
        });
    }
    for broken in &batch.broken {
        records.push(Record {
            line: line_at(broken.span.start),
            values: None,
        });
    }
    records.sort_by_key(|record| record.line);
    records
}

/// Panics unless each value of `typed`, and its change, is what its text gives by itself.
fn check_typed_column(typed: &Converted, texts: &[Option<String>], kind: &ColumnType) {
    let values = texts_of(typed);
    for (row, text) in texts.iter().enumerate() {
        let issue = typed.issues.iter().find(|issue| issue.row == row);
        let change = issue.map(|issue| issue.change);
        // An escape may spell bytes that are no text, and MySQL has booleans of one byte.
        if (text.is_none() && change == Some(Change::Invalid))
            || matches!(text.as_deref().map(str::trim_ascii), Some("\0" | "\x01"))
        {
            continue;
        }

        let alone = ColumnBuilder::single(kind, Zone::UTC, text.as_deref());
        let expected_change = alone.issues.first().map(|issue| issue.change);
        assert_eq!(values[row], texts_of(&alone)[0], "{text:?} as {kind}");
        assert_eq!(change, expected_change, "{text:?} as {kind}");
    }
}

fn texts_of(column: &Converted) -> Vec<Option<String>> {
    to_text(&column.array, Zone::UTC).expect("values print")
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// Returns at least one digit, and fewer than `limit`.
    fn digits(random: &mut Rng, limit: usize) -> String {
        let count = random.usize(1..limit);
        (0..count).map(|_| random.digit(10)).collect()
    }

    /// Returns something like a date, with or without a time. It need not exist.
    fn date(random: &mut Rng) -> String {
        let year = random.u16(..3000);
        let month = random.u8(..14);
        let day = random.u8(..33);
        let time = ["", " 23:59:59.9996"][random.usize(..2)];
        format!("{year:04}-{month:02}-{day:02}{time}")
    }

    /// Joins fewer than `limit` atoms.
    fn some_atoms(random: &mut Rng, atoms: &[&[u8]], limit: usize) -> Vec<u8> {
        let mut text = Vec::new();
        for _ in 0..random.usize(..limit) {
            text.extend_from_slice(atoms[random.usize(..atoms.len())]);
        }
        text
    }

    fn field(random: &mut Rng, dialect: &Dialect, is_messy: bool) -> Vec<u8> {
        let quote = dialect.quote.unwrap_or(b'"');
        let sign = ["", "", "-", "+", " "][random.usize(..5)];
        let atoms: [&[u8]; 16] = [
            br"\n",
            br"\0",
            br"\x4\303",
            br"\.",
            b"a",
            b"xyz",
            "\u{f8}".as_bytes(),
            b" ",
            b"\\N",
            &dialect.separator,
            &dialect.terminator,
            &[quote; 2],
            &[quote],
            b"\\",
            b"\r",
            b"\xff",
        ];
        let safe_anywhere = &atoms[..9];
        let safe_in_quotes = &atoms[..12];
        match random.u8(..7) {
            0 => format!("{sign}{}", digits(random, 22)).into(),
            1 => format!("{sign}{}.{}", digits(random, 10), digits(random, 6)).into(),
            2 => date(random).into(),
            3 => safe_anywhere[random.usize(..safe_anywhere.len())].to_vec(),
            4 if is_messy => some_atoms(random, &atoms, 4),
            5 => {
                let mut quoted = vec![quote];
                quoted.extend(some_atoms(random, safe_in_quotes, 30));
                quoted.push(quote);
                quoted
            }
            _ => Vec::new(),
        }
    }

    #[test]
    fn the_vector_decoder_agrees_with_the_reference() {
        for seed in 0..800 {
            let mut random = Rng::with_seed(seed);
            let head: [u8; OPTION_BYTES] = std::array::from_fn(|_| random.u8(..));
            let Options { dialect, width, .. } = Options::new(&head);
            let is_messy = random.bool();
            let mut input = head.to_vec();
            for _ in 0..random.usize(..25) {
                let fields: Vec<_> = (0..width)
                    .map(|_| field(&mut random, &dialect, is_messy))
                    .collect();
                input.extend(fields.join(&dialect.separator[..]));
                input.extend(&dialect.terminator);
            }
            // Half of the inputs lose their last byte.
            input.truncate(input.len() - random.usize(..2));
            check(&input);
        }
    }
}
