//! Hashes of bytes, and the ways to spell bytes as text.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha1::Sha1;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};
use tideload_formats::convert::decimal_of_bytes;
use tideload_routing::murmur3_with;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{BIGINT, BINARY, INT, Registry, TEXT};
use crate::expr::row_function::Takes::{Bytes, Int, IntOrBytes, Text};
use crate::expr::row_function::{Row, RowValue};

const DORIS_MURMUR_SEED: u32 = 104_729;

pub(super) fn add(all: &mut Registry) {
    all.add("sha1 sha", &[Bytes], 1..=1, TEXT, digest::<Sha1>);
    all.add("sha2", &[Bytes, Int], 2..=2, TEXT, |row| {
        match row.int(1)? {
            224 => digest::<Sha224>(row),
            0 | 256 => digest::<Sha256>(row),
            384 => digest::<Sha384>(row),
            512 => digest::<Sha512>(row),
            _ => None,
        }
    });
    all.add("crc32", &[Bytes], 1..=1, BIGINT, |row| {
        Some(RowValue::Int(crc32fast::hash(row.bytes(0)?).into()))
    });
    // As in Doris, the hash of each argument is the seed for the next.
    all.add("murmur_hash3_32", &[Bytes], 1..=usize::MAX, INT, |row| {
        let mut hash = DORIS_MURMUR_SEED;
        for index in 0..row.count() {
            hash = murmur3_with(row.bytes(index)?, hash, u32::from);
        }
        Some(RowValue::Int((hash as i32).into()))
    });
    all.add("xxhash_64", &[Bytes], 1..=usize::MAX, BIGINT, |row| {
        let mut hash = 0;
        for index in 0..row.count() {
            hash = xxh3_64_with_seed(row.bytes(index)?, hash);
        }
        Some(RowValue::Int(hash as i64))
    });
    all.add("hex", &[IntOrBytes], 1..=1, TEXT, |row| {
        Some(RowValue::owned(match row.int(0) {
            Some(number) => format!("{number:X}"),
            None => hex::encode_upper(row.bytes(0)?),
        }))
    });
    all.add("unhex", &[Text], 1..=1, BINARY, |row| {
        let digits = row.text(0)?;
        let padding = if digits.len() % 2 == 1 { "0" } else { "" };
        hex::decode([padding, digits].concat())
            .ok()
            .map(RowValue::Bytes)
    });
    all.add("to_base64", &[Bytes], 1..=1, TEXT, |row| {
        Some(RowValue::owned(BASE64_STANDARD.encode(row.bytes(0)?)))
    });
    all.add("from_base64", &[Text], 1..=1, BINARY, |row| {
        let letters: String = row.text(0)?.split_ascii_whitespace().collect();
        BASE64_STANDARD.decode(letters).ok().map(RowValue::Bytes)
    });
    all.add("decode_decimal", &[Bytes, Int], 2..=2, TEXT, |row| {
        decimal_of_bytes(row.bytes(0)?, row.int(1)?.try_into().ok()?).map(RowValue::owned)
    });
}

fn digest<'a, D: Digest>(row: &Row<'a>) -> Option<RowValue<'a>> {
    Some(RowValue::owned(hex::encode(D::digest(row.bytes(0)?))))
}
