//! Likely causes of bad input, each with its mend. These only word a message: no guess here changes
//! a value. A mend for a value is offered only after it has been tried on that value.

mod candidates;
mod expressions;
mod value;

use tideload_base::{Error, Result};

pub use self::candidates::{Candidate, NULL_WORDS, number_candidates, time_candidates};
pub use self::value::Misfit;

/// Spells a text as a string of SQL.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

/// Spells the clause that sets one property.
pub(crate) fn property(name: &str, value: &str) -> String {
    format!("PROPERTIES ({} = {})", quoted(name), quoted(value))
}

/// Refuses a file whose first bytes show that it is not UTF-8 text.
pub(crate) fn refuse_if_not_text(head: &[u8]) -> Result<()> {
    let cause = match head {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            r#"is UTF-16: add PROPERTIES ("encoding" = "utf-16")"#
        }
        [1..=0x7f, 0, 1..=0x7f, 0, ..] => {
            r#"looks like UTF-16: add PROPERTIES ("encoding" = "utf-16le")"#
        }
        [0, 1..=0x7f, 0, 1..=0x7f, ..] => {
            r#"looks like UTF-16: add PROPERTIES ("encoding" = "utf-16be")"#
        }
        [0x1f, 0x8b, ..] => r#"is compressed with gzip: add COMPRESS_TYPE AS "gz""#,
        [0x28, 0xb5, 0x2f, 0xfd, ..] => r#"is compressed with zstd: add COMPRESS_TYPE AS "zstd""#,
        [0x04, 0x22, 0x4d, 0x18, ..] => r#"is compressed with lz4: add COMPRESS_TYPE AS "lz4""#,
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => {
            r#"is compressed with bzip2: add COMPRESS_TYPE AS "bz2""#
        }
        [b'P', b'A', b'R', b'1', 0x15, ..] => r#"is Parquet: add FORMAT AS "parquet""#,
        [b'O', b'b', b'j', 1, ..] => r#"is Avro: add FORMAT AS "avro""#,
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => {
            r#"is Arrow: add FORMAT AS "arrow""#
        }
        [0xff, 6, 0, 0, b's', b'N', ..] => {
            r#"is compressed with Snappy: add COMPRESS_TYPE AS "snappy""#
        }
        [b'P', b'K', 3, 4, ..] => {
            r#"is a zip archive or an Excel workbook: add COMPRESS_TYPE AS "zip", or save it as CSV"#
        }
        _ => return Ok(()),
    };
    Err(Error::source(format_args!("the file {cause}")))
}

/// Says why a line is not text. `is_transcoded` is whether the user named an encoding.
pub(crate) fn not_utf8(is_transcoded: bool) -> String {
    if is_transcoded {
        return "the line is not valid in the encoding that was given".into();
    }
    r#"the line is not valid UTF-8. Name the file's encoding, as in PROPERTIES ("encoding" = "windows-1252")"#.into()
}
