//! Writes the ORC files of a Hive table. orc-rust's writer has no dates, times, decimals or
//! compression, so only its definitions of the footers are used.

mod columns;
mod runs;

use std::io::Write;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Schema, TimeUnit};
use bytes::Bytes;
use orc_rust::proto::{
    CalendarKind, ColumnStatistics, CompressionKind, Footer, PostScript, Stream, StripeFooter,
    StripeInformation,
};
use prost::Message;
use serde::{Deserialize, Serialize};
use tideload_base::{Error, Result};

use self::columns::{Stripe, add_types, is_writable};
use super::Slice;
use crate::convert::{Zone, to_text, widen};

const MAGIC: &[u8] = b"ORC";
/// Streams are compressed in chunks of this size.
const CHUNK_BYTES: usize = 256 << 10;
/// ORC keeps a list of its writers. Readers take a number that is not in it for a future one.
const UNLISTED_WRITER: u32 = u32::MAX;

/// The compression of an ORC file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OrcCodec {
    /// Streams are not compressed.
    None,
    /// Streams are deflated. Every reader has this one.
    Zlib,
    /// Streams are compressed with Snappy.
    Snappy,
    /// Streams are LZ4 blocks.
    Lz4,
    /// Streams are compressed with Zstandard.
    Zstd,
}

impl OrcCodec {
    fn kind(self) -> CompressionKind {
        match self {
            Self::None => CompressionKind::None,
            Self::Zlib => CompressionKind::Zlib,
            Self::Snappy => CompressionKind::Snappy,
            Self::Lz4 => CompressionKind::Lz4,
            Self::Zstd => CompressionKind::Zstd,
        }
    }

    fn compress(self, chunk: &[u8]) -> std::io::Result<Vec<u8>> {
        match self {
            Self::None => Ok(chunk.to_vec()),
            Self::Zlib => {
                let mut encoder =
                    flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::new(3));
                encoder.write_all(chunk)?;
                encoder.finish()
            }
            Self::Snappy => Ok(snap::raw::Encoder::new().compress_vec(chunk)?),
            Self::Lz4 => Ok(lz4_flex::block::compress(chunk)),
            Self::Zstd => zstd::bulk::compress(chunk, 1),
        }
    }

    /// Appends a stream or a footer as the file has it, and returns its length there.
    fn append(self, plain: &[u8], out: &mut Vec<u8>) -> Result<u64> {
        let before = out.len();
        for chunk in plain.chunks(CHUNK_BYTES) {
            let compressed = self.compress(chunk).map_err(Error::internal)?;
            let is_kept_plain = compressed.len() >= chunk.len();
            let stored = if is_kept_plain { chunk } else { &compressed };
            if self != Self::None {
                let header = 2 * stored.len() as u32 + u32::from(is_kept_plain);
                out.extend(&header.to_le_bytes()[..3]);
            }
            out.extend(stored);
        }
        Ok((out.len() - before) as u64)
    }
}

/// Finds the values of a column that ORC cannot hold. Each is given as its row, its text and the cause.
pub fn unwritable_in_orc(array: &ArrayRef) -> Result<Vec<(usize, String, &'static str)>> {
    let mut found = Vec::new();
    for row in rows_with_unwritable_times(array)? {
        let text = to_text(&array.slice(row, 1), Zone::UTC)?
            .remove(0)
            .unwrap_or_default();
        let cause =
            "has a fraction of the last second of 1969, which ORC would read back a second later";
        found.push((row, crate::abridge(text.as_bytes()), cause));
    }
    Ok(found)
}

fn rows_with_unwritable_times(array: &ArrayRef) -> Result<Vec<usize>> {
    let parents = |offsets: &[i32], children: Vec<usize>| -> Vec<usize> {
        let own = children
            .into_iter()
            .filter(|child| (offsets[0]..offsets[offsets.len() - 1]).contains(&(*child as i32)));
        own.map(|child| offsets.partition_point(|start| *start as usize <= child) - 1)
            .collect()
    };
    let mut rows = Vec::new();
    match array.data_type() {
        DataType::Timestamp(unit, _) => {
            let nanos_per_tick = if *unit == TimeUnit::Nanosecond {
                1
            } else {
                1000
            };
            let ticks = cast(array, &DataType::Int64)?;
            for (row, ticks) in ticks
                .as_primitive::<arrow::datatypes::Int64Type>()
                .iter()
                .enumerate()
            {
                if ticks.is_some_and(|ticks| !is_writable(i128::from(ticks) * nanos_per_tick)) {
                    rows.push(row);
                }
            }
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            rows = parents(list.offsets(), rows_with_unwritable_times(list.values())?);
        }
        DataType::Map(..) => {
            let map = array.as_map();
            for part in [map.keys(), map.values()] {
                rows.extend(parents(map.offsets(), rows_with_unwritable_times(part)?));
            }
        }
        DataType::Struct(_) => {
            for member in array.as_struct().columns() {
                rows.extend(rows_with_unwritable_times(member)?);
            }
        }
        _ => {}
    }
    Ok(rows)
}

/// An ORC file in the making.
pub(super) struct OrcFile {
    schema: Schema,
    codec: OrcCodec,
    /// The footer so far.
    footer: Footer,
    /// How many bytes have been handed out.
    length: u64,
}

impl OrcFile {
    pub(super) fn new(schema: &Schema, codec: OrcCodec) -> Result<Self> {
        let mut footer = Footer {
            header_length: Some(MAGIC.len() as u64),
            number_of_rows: Some(0),
            row_index_stride: Some(0),
            writer: Some(UNLISTED_WRITER),
            calendar: Some(CalendarKind::ProlepticGregorian.into()),
            ..Footer::default()
        };
        add_types(
            &DataType::Struct(schema.fields().clone()),
            &mut footer.types,
        )?;
        // Hive's reader needs a statistic for every column.
        let no_values = ColumnStatistics {
            number_of_values: Some(0),
            ..ColumnStatistics::default()
        };
        footer.statistics = vec![no_values; footer.types.len()];
        Ok(Self {
            schema: schema.clone(),
            codec,
            footer,
            length: 0,
        })
    }

    /// Returns the bytes that must come before the next stripe or the footer.
    fn start(&self) -> Vec<u8> {
        if self.length == 0 {
            MAGIC.to_vec()
        } else {
            Vec::new()
        }
    }

    /// Adds the slices as one stripe, and returns the bytes to append.
    pub(super) fn append_stripe(&mut self, slices: &[Slice]) -> Result<Bytes> {
        let rows = slices.iter().map(|slice| slice.rows as u64).sum();
        let mut stripe = Stripe::new(rows);
        for (index, field) in self.schema.fields().iter().enumerate() {
            let parts = slices
                .iter()
                .map(|slice| widen(&slice.column(index)))
                .collect::<Result<Vec<_>>>()?;
            let parts: Vec<&dyn Array> = parts.iter().map(AsRef::as_ref).collect();
            stripe.add_column(&concat(&parts)?, field.data_type())?;
        }

        let mut bytes = self.start();
        let offset = self.length + bytes.len() as u64;
        let mut stripe_footer = StripeFooter {
            columns: stripe.encodings(),
            writer_timezone: Some("UTC".into()),
            ..StripeFooter::default()
        };
        for stream in &stripe.streams {
            stripe_footer.streams.push(Stream {
                kind: Some(stream.kind.into()),
                column: Some(stream.column),
                length: Some(self.codec.append(&stream.bytes, &mut bytes)?),
            });
        }
        let data_length = self.length + bytes.len() as u64 - offset;
        let footer_length = self
            .codec
            .append(&stripe_footer.encode_to_vec(), &mut bytes)?;
        self.footer.stripes.push(StripeInformation {
            offset: Some(offset),
            index_length: Some(0),
            data_length: Some(data_length),
            footer_length: Some(footer_length),
            number_of_rows: Some(rows),
            ..StripeInformation::default()
        });
        self.footer.number_of_rows = Some(self.footer.number_of_rows() + rows);
        for (statistics, count) in self.footer.statistics.iter_mut().zip(stripe.value_counts) {
            statistics.number_of_values = Some(statistics.number_of_values() + count);
        }
        self.length += bytes.len() as u64;
        Ok(bytes.into())
    }

    /// Ends the file, and returns its last bytes.
    pub(super) fn finish(mut self) -> Result<Vec<u8>> {
        let mut bytes = self.start();
        self.footer.content_length = Some(self.length + bytes.len() as u64);
        let postscript = PostScript {
            footer_length: Some(
                self.codec
                    .append(&self.footer.encode_to_vec(), &mut bytes)?,
            ),
            compression: Some(self.codec.kind().into()),
            compression_block_size: Some(CHUNK_BYTES as u64),
            version: vec![0, 12],
            metadata_length: Some(0),
            writer_version: Some(UNLISTED_WRITER),
            magic: Some("ORC".into()),
            ..PostScript::default()
        };
        bytes.extend(postscript.encode_to_vec());
        bytes.push(postscript.encoded_len() as u8);
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{
        BooleanArray, Date32Array, Decimal128Array, Int64Array, RecordBatch, StringArray,
    };
    use orc_rust::ArrowReaderBuilder;

    use super::*;

    /// Has runs, steps, extremes and NULLs.
    fn sample() -> RecordBatch {
        let mut random = fastrand::Rng::with_seed(3);
        let mut numbers = Vec::new();
        while numbers.len() < 3000 {
            let start = [i64::MIN, i64::MAX, 0, random.i64(..)][random.usize(..4)];
            let step = [0, 1, -128, 127, 128, random.i64(..)][random.usize(..6)];
            let length = [1, 2, 3, 131, 200][random.usize(..5)];
            numbers.extend(
                (0..length).map(|index| Some(start.wrapping_add(step.wrapping_mul(index)))),
            );
            numbers.extend(vec![None; random.usize(..3).pow(5)]);
        }
        let values = || numbers.iter().copied();
        let decimals: Decimal128Array = values()
            .map(|number| Some(i128::from(number?) * 1_000_003))
            .collect();
        let columns: [(&str, ArrayRef); 5] = [
            ("number", Arc::new(values().collect::<Int64Array>())),
            (
                "word",
                Arc::new(
                    values()
                        .map(|number| Some(number?.to_string()))
                        .collect::<StringArray>(),
                ),
            ),
            (
                "flag",
                Arc::new(
                    values()
                        .map(|number| Some(number? > 0))
                        .collect::<BooleanArray>(),
                ),
            ),
            (
                "day",
                Arc::new(
                    values()
                        .map(|number| Some(number? as i16 as i32))
                        .collect::<Date32Array>(),
                ),
            ),
            ("amount", Arc::new(decimals)),
        ];
        RecordBatch::try_from_iter(columns).unwrap()
    }

    fn read(file: Vec<u8>) -> Vec<RecordBatch> {
        let builder = ArrowReaderBuilder::try_new(Bytes::from(file)).unwrap();
        builder.build().map(Result::unwrap).collect()
    }

    #[test]
    fn stripes_join_into_one_file() {
        let batch = sample();
        for codec in [
            OrcCodec::None,
            OrcCodec::Zlib,
            OrcCodec::Snappy,
            OrcCodec::Lz4,
            OrcCodec::Zstd,
        ] {
            let mut file = OrcFile::new(&batch.schema(), codec).unwrap();
            let mut bytes = Vec::new();
            for offset in [0, 1000, 2000] {
                let slice = Slice {
                    batch: &batch,
                    offset,
                    rows: 1000,
                };
                bytes.extend(file.append_stripe(&[slice]).unwrap());
            }
            bytes.extend(file.finish().unwrap());
            let stripes = read(bytes);
            assert_eq!(stripes.len(), 3);
            for (index, stripe) in stripes.iter().enumerate() {
                assert!(
                    stripe.columns() == batch.slice(index * 1000, 1000).columns(),
                    "{codec:?}"
                );
            }
        }
    }

    #[test]
    fn a_file_may_have_no_stripes() {
        let bytes = OrcFile::new(&sample().schema(), OrcCodec::Zlib)
            .unwrap()
            .finish()
            .unwrap();
        assert!(bytes.starts_with(MAGIC));
        assert!(read(bytes).is_empty());
    }
}
