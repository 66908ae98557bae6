//! The text decoder gives what the reference gives, for any dialect, split size and instruction set; and a column of
//! any type has the values that its fields have when converted one by one.

use std::sync::Arc;

use bytes::Bytes;
use tideload_base::ColumnType;
use tideload_formats::convert::{ColumnBuilder, Zone, to_text};
use tideload_formats::text::{Dialect, Instructions};
use tideload_formats::{
    Decoded, Decoder, Field, Format, Header, Origin, ReadSpec, Span, SplitBounds, Wanted,
    count_lines,
};

use crate::reference::{self, Record};

/// How many of an input's first bytes choose the options.
pub const OPTION_BYTES: usize = 6;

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

/// The dialect and the number of fields.
pub fn options(
    &[separator, terminator, flags, width, ..]: &[u8; OPTION_BYTES],
) -> (Dialect, usize) {
    let separators: [&[u8]; 6] = [b",", b"\t", b"||", b"<=>", "\u{a7}".as_bytes(), b"\x01\x02"];
    let terminators: [&[u8]; 5] = [b"\n", b"\n", b"\r\n", b"~", b"#$"];
    let dialect = Dialect {
        terminator: terminators[usize::from(terminator) % terminators.len()].to_vec(),
        quote: [None, Some(b'"'), Some(b'"'), Some(b'\'')][usize::from(flags & 3)],
        escape: (flags & 4 != 0).then_some(b'\\'),
        trim_double_quotes: flags & 8 != 0,
        empty_is_null: flags & 16 != 0,
        ..Dialect::new(separators[usize::from(separator) % separators.len()])
    };
    (dialect, usize::from(width % 4) + 1)
}

pub fn check(input: &[u8]) {
    let Some((head, data)) = input.split_first_chunk() else {
        return;
    };
    let ((dialect, width), split_bytes, kind) = (
        options(head),
        u64::from(head[4]) + 1,
        &KINDS[usize::from(head[5]) % KINDS.len()],
    );
    // A blank first line keeps the data from looking like another kind of file, which is refused.
    let data = [b" ", &dialect.terminator[..], data].concat();
    let expected = reference::decode(&data, &dialect, width);
    for (instructions, split_bytes) in [
        (Instructions::best(), 1 << 20),
        (Instructions::best(), split_bytes),
        (Instructions::PORTABLE, split_bytes * 3),
    ] {
        let dialect = Dialect {
            instructions,
            ..dialect.clone()
        };
        let mut spec = ReadSpec::new(
            Format::Text {
                dialect: dialect.clone(),
                header: Header::None,
                skip_lines: 0,
            },
            Zone::UTC,
        );
        spec.fields = (0..width)
            .map(|field| Field::named(field.to_string()))
            .collect();
        spec.wanted = (0..width)
            .map(|field| Wanted { field, kind: None })
            .chain([Wanted {
                field: width - 1,
                kind: Some(kind.clone()),
            }])
            .collect();
        let found = read_in_splits(spec, data.clone().into(), split_bytes, kind);
        assert_eq!(
            found,
            expected,
            "{dialect:?}, splits of {split_bytes}: {:?}",
            String::from_utf8_lossy(&data)
        );
    }
}

/// As the dataflow does it: each split guesses its start, and is read again if the one before ended elsewhere.
fn read_in_splits(spec: ReadSpec, file: Bytes, split_bytes: u64, kind: &ColumnType) -> Vec<Record> {
    let (size, mut decoder) = (file.len() as u64, Decoder::new(Arc::new(spec)));
    let mut read = |span: Span| {
        let mut reader = decoder
            .open(Arc::new(file.clone()), span)
            .expect("text opens");
        let batches: Vec<Decoded> =
            std::iter::from_fn(|| decoder.next(&mut reader).expect("text decodes")).collect();
        (batches, reader.bounds())
    };
    let (mut records, mut before) = (Vec::new(), SplitBounds::default());
    for range in (0..size)
        .step_by(split_bytes as usize)
        .map(|start| start..size.min(start + split_bytes))
    {
        let (mut batches, mut bounds) = read(Span {
            range: range.clone(),
            starts_on_record: range.start == 0,
        });
        if before.end >= range.end {
            continue;
        } else if bounds.start != before.end {
            (batches, bounds) = read(Span {
                range: before.end..range.end,
                starts_on_record: true,
            });
        }
        records.extend(
            batches
                .iter()
                .flat_map(|batch| records_of(batch, before.lines, kind)),
        );
        before = SplitBounds {
            lines: before.lines + bounds.lines,
            ..bounds
        };
    }
    records
}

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
    let line = |start: u32| {
        lines_before_split + lines_before + count_lines(&bytes[..start as usize], terminator)
    };
    let mut columns: Vec<_> = batch
        .columns
        .iter()
        .map(|column| to_text(&column.array, Zone::UTC).expect("values print"))
        .collect();
    let (typed, issues) = (
        columns.pop().expect("the typed column is last"),
        &batch.columns[columns.len()].issues,
    );
    for (row, text) in columns[columns.len() - 1].iter().enumerate() {
        let alone = ColumnBuilder::single(kind, Zone::UTC, text.as_deref());
        let change = issues
            .iter()
            .find(|issue| issue.row == row)
            .map(|issue| issue.change);
        let expected = (
            to_text(&alone.array, Zone::UTC)
                .expect("values print")
                .remove(0),
            alone.issues.first().map(|issue| issue.change),
        );
        assert_eq!((typed[row].clone(), change), expected, "{text:?} as {kind}");
    }
    let good = rows.iter().enumerate().map(|(row, span)| {
        (
            line(span.start),
            Some(columns.iter().map(|column| column[row].clone()).collect()),
        )
    });
    let mut records: Vec<Record> = good
        .chain(
            batch
                .broken
                .iter()
                .map(|record| (line(record.span.start), None)),
        )
        .collect();
    records.sort_by_key(|(line, _)| *line);
    records
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(random: &mut fastrand::Rng, dialect: &Dialect, is_messy: bool) -> Vec<u8> {
        let digits = |random: &mut fastrand::Rng, most| {
            (0..random.usize(1..most))
                .map(|_| random.digit(10))
                .collect::<String>()
        };
        let (quote, sign) = (
            dialect.quote.unwrap_or(b'"'),
            ["", "", "-", "+", " "][random.usize(..5)],
        );
        let atoms: [&[u8]; 12] = [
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
        match random.u8(..7) {
            0 => format!("{sign}{}", digits(random, 22)).into(),
            1 => format!("{sign}{}.{}", digits(random, 10), digits(random, 6)).into(),
            2 => format!(
                "{:04}-{:02}-{:02}{}",
                random.u16(..3000),
                random.u8(..14),
                random.u8(..33),
                ["", " 23:59:59.9996"][random.usize(..2)]
            )
            .into(),
            3 => atoms[random.usize(..5)].to_vec(),
            4 if is_messy => (0..random.usize(..4))
                .flat_map(|_| atoms[random.usize(..12)].to_vec())
                .collect(),
            5 => [
                vec![quote],
                (0..random.usize(..30))
                    .flat_map(|_| atoms[random.usize(..8)].to_vec())
                    .collect(),
                vec![quote],
            ]
            .concat(),
            _ => Vec::new(),
        }
    }

    #[test]
    fn the_vector_decoder_agrees_with_the_reference() {
        for seed in 0..400 {
            let mut random = fastrand::Rng::with_seed(seed);
            let head: [u8; OPTION_BYTES] = std::array::from_fn(|_| random.u8(..));
            let ((dialect, width), is_messy, mut input) =
                (options(&head), random.bool(), head.to_vec());
            for _ in 0..random.usize(..25) {
                let fields: Vec<_> = (0..width)
                    .map(|_| field(&mut random, &dialect, is_messy))
                    .collect();
                input.extend(
                    [
                        fields.join(&dialect.separator[..]),
                        dialect.terminator.clone(),
                    ]
                    .concat(),
                );
            }
            input.truncate(input.len() - random.usize(..2));
            check(&input);
        }
    }
}
