//! What each part and its rival are asked to do.

use std::hint::black_box;
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{Array, RecordBatchReader, UInt32Array};
use bytes::Bytes;
use chrono::format::{Item, Parsed, StrftimeItems};
use parquet::arrow::ArrowWriter;
use tideload_base::{Error, Result};
use tideload_formats::convert::{TimePattern, Zone};
use tideload_formats::encode::{Codec, EncodedGroup, FileFormat, GroupEncoder, Slice, WriteSpec};
use tideload_formats::text::Dialect;
use tideload_formats::{Decoder, Field, Format, Header, JsonOptions, ReadSpec, Span, Wanted};
use tideload_routing::take_rows;

use crate::Contest;
use crate::tables::{ROWS, Table};

/// The size of the batches that rows are scattered in.
const BATCH_ROWS: usize = 8192;

/// Decodes a file with our decoder, and counts its rows.
fn decode(file: &Bytes, format: &Format, table: &Table) -> Result<usize> {
    let mut spec = ReadSpec::new(format.clone(), Zone::UTC);
    for (field, kind) in table.kinds.iter().enumerate() {
        let name = table.rows.schema_ref().field(field).name();
        spec.fields.push(Field::named(name));
        let kind = Some(kind.clone());
        spec.wanted.push(Wanted { field, kind });
    }
    let mut decoder = Decoder::new(Arc::new(spec));
    let mut reader = decoder.open(Arc::new(file.clone()), Span::whole(file.len() as u64))?;
    let mut rows = 0;
    while let Some(batch) = decoder.next(&mut reader)? {
        rows += batch.rows;
    }
    Ok(rows)
}

fn count_rows(batches: impl RecordBatchReader) -> Result<usize> {
    let mut rows = 0;
    for batch in batches {
        rows += batch?.num_rows();
    }
    Ok(rows)
}

pub fn read_csv(table: &Table) -> Result<()> {
    let builder = arrow::csv::WriterBuilder::new().with_header(false);
    let mut writer = builder.build(Vec::new());
    writer.write(&table.rows)?;
    let file = Bytes::from(writer.into_inner());
    let mut dialect = Dialect::new(b",");
    dialect.quote = Some(b'"');
    let format = Format::Text {
        dialect,
        header: Header::None,
        skip_lines: 0,
    };
    let contest = Contest {
        part: "text decoder",
        rival: "arrow-csv",
        ours: &mut || decode(&file, &format, table),
        theirs: &mut || {
            let builder = arrow::csv::ReaderBuilder::new(table.rows.schema());
            count_rows(builder.build_buffered(&file[..])?)
        },
    };
    contest.run(table.name)
}

pub fn read_json(table: &Table) -> Result<()> {
    let builder = arrow::json::WriterBuilder::new().with_explicit_nulls(true);
    let mut writer = builder.build::<_, arrow::json::writer::LineDelimited>(Vec::new());
    writer.write(&table.rows)?;
    let file = Bytes::from(writer.into_inner());
    let format = Format::Json(JsonOptions {
        by_line: true,
        ..JsonOptions::default()
    });
    let contest = Contest {
        part: "JSON decoder",
        rival: "arrow-json",
        ours: &mut || decode(&file, &format, table),
        theirs: &mut || {
            let builder = arrow::json::ReaderBuilder::new(table.rows.schema());
            count_rows(builder.build(&file[..])?)
        },
    };
    contest.run(table.name)
}

fn encoder(table: &Table, codec: Codec) -> Result<GroupEncoder> {
    GroupEncoder::new(&WriteSpec {
        schema: table.rows.schema(),
        codec,
        allows_delta: false,
        format: FileFormat::Parquet,
        uuid_fields: Vec::new(),
    })
}

fn encode_all(encoder: &mut GroupEncoder, table: &Table) -> Result<EncodedGroup> {
    encoder.encode(&[Slice {
        batch: &table.rows,
        offset: 0,
        rows: ROWS,
    }])
}

/// Neither side compresses.
pub fn encode(table: &Table) -> Result<()> {
    let mut plain = encoder(table, Codec::Uncompressed)?;
    let contest = Contest {
        part: "page encoders",
        rival: "parquet",
        ours: &mut || Ok(encode_all(&mut plain, table)?.bytes() as usize),
        theirs: &mut || {
            let mut writer = ArrowWriter::try_new(Vec::new(), table.rows.schema(), None)?;
            writer.write(&table.rows)?;
            Ok(writer.into_inner()?.len())
        },
    };
    contest.run(table.name)
}

/// Both sides use our encoders, so only the compression differs.
pub fn compress(table: &Table) -> Result<()> {
    let mut quick = encoder(table, Codec::Zstd(1))?;
    let mut plain = encoder(table, Codec::Uncompressed)?;
    let mut zstd = zstd::bulk::Compressor::new(1).map_err(Error::internal)?;
    let contest = Contest {
        part: "zstd frames",
        rival: "zstd",
        ours: &mut || Ok(encode_all(&mut quick, table)?.bytes() as usize),
        theirs: &mut || {
            let (_, chunks) = encode_all(&mut plain, table)?.into_outline();
            let mut bytes = 0;
            for chunk in chunks {
                bytes += zstd.compress(&chunk).map_err(Error::internal)?.len();
            }
            Ok(bytes)
        },
    };
    contest.run(table.name)
}

/// Shuffles the rows of each batch, in the columns that `take_rows` does not leave to Arrow.
pub fn take(table: &Table) -> Result<()> {
    let mut order: Vec<u32> = (0..BATCH_ROWS as u32).collect();
    fastrand::Rng::with_seed(2).shuffle(&mut order);
    let order = UInt32Array::from(order);
    let mut columns = Vec::new();
    for start in (0..ROWS - BATCH_ROWS).step_by(BATCH_ROWS) {
        for column in table.rows.columns() {
            if !column.data_type().is_primitive() {
                columns.push(column.slice(start, BATCH_ROWS));
            }
        }
    }
    let contest = Contest {
        part: "scatter",
        rival: "arrow-select",
        ours: &mut || {
            let mut rows = 0;
            for column in &columns {
                rows += take_rows(column, &order)?.len();
            }
            Ok(rows)
        },
        theirs: &mut || {
            let mut rows = 0;
            for column in &columns {
                rows += arrow::compute::take(column, &order, None)?.len();
            }
            Ok(rows)
        },
    };
    contest.run(table.name)
}

/// Both sides compile their pattern once.
pub fn parse_times() -> Result<()> {
    let Ok(pattern) = TimePattern::from_str("%d/%m/%Y %H:%i:%s");
    let items: Vec<Item> = StrftimeItems::new("%d/%m/%Y %H:%M:%S").collect();
    let mut random = fastrand::Rng::with_seed(3);
    let mut texts = Vec::with_capacity(ROWS);
    for _ in 0..ROWS {
        texts.extend(pattern.print(random.i64(0..2_000_000_000) * 1_000_000));
    }
    let contest = Contest {
        part: "time patterns",
        rival: "chrono",
        ours: &mut || {
            let times = texts.iter().filter_map(|text| pattern.parse(text));
            Ok(times.map(black_box).count())
        },
        theirs: &mut || {
            for text in &texts {
                let mut parsed = Parsed::new();
                chrono::format::parse(&mut parsed, text, items.iter()).map_err(Error::internal)?;
                let time = parsed.to_naive_datetime_with_offset(0);
                black_box(time.map_err(Error::internal)?);
            }
            Ok(texts.len())
        },
    };
    contest.run("times")
}
