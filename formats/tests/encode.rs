//! What our page encoders write, the parquet crate reads back, within the bounds that we report.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, make_comparator};
use arrow::compute::{concat_batches, sort};
use arrow::datatypes::{Field, Schema, SchemaRef};
use bytes::Bytes;
use fastrand::Rng;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::ParquetMetaData;
use tideload_base::ColumnType::{self, *};
use tideload_base::Member;
use tideload_formats::convert::{ColumnBuilder, Zone, widen};
use tideload_formats::encode::{Codec, FileFormat, GroupEncoder, Slice, WriteSpec};

const CODECS: [Codec; 5] = [
    Codec::Zstd(1),
    Codec::Snappy,
    Codec::Lz4,
    Codec::Gzip(1),
    Codec::Uncompressed,
];

/// Spells a value of the type `kind` that is derived from a number.
fn value_text(kind: &ColumnType, number: i64) -> std::string::String {
    match kind {
        Boolean => (number % 2 == 0).to_string(),
        Int => ((number >> 32) as i32 ^ number as i32).to_string(),
        Decimal(digits, _) => {
            let whole_digits = u32::from(*digits - 2).min(18);
            format!("{}.5", number % 10i64.pow(whole_digits))
        }
        Date => format!("{:04}-02-03", number.rem_euclid(9000)),
        String | Binary => {
            let padding = "\u{f8}".repeat(number.rem_euclid(80) as usize);
            format!("{padding}{number}")
        }
        Array(element) => {
            let count = number.rem_euclid(4);
            let elements = (0..count).map(|place| inner_json(element, number, place));
            format!("[{}]", elements.collect::<Vec<_>>().join(","))
        }
        Map(_, value) => {
            let count = number.rem_euclid(3);
            let entry = |place| format!("\"{place}\":{}", inner_json(value, number, place));
            format!(
                "{{{}}}",
                (0..count).map(entry).collect::<Vec<_>>().join(",")
            )
        }
        Struct(members) => {
            let mut entries = Vec::new();
            for (place, member) in (0..).zip(members) {
                let value = inner_json(&member.kind, number, place);
                entries.push(format!("\"{}\":{value}", member.name));
            }
            format!("{{{}}}", entries.join(","))
        }
        _ => number.to_string(),
    }
}

/// Spells a part of a nested value as JSON. One part in five is NULL.
fn inner_json(kind: &ColumnType, outer_number: i64, place: i64) -> std::string::String {
    let number = (outer_number / 3).wrapping_mul(7).wrapping_add(place);
    if number % 5 == 0 {
        "null".to_owned()
    } else if kind.arrow_type().is_nested() {
        value_text(kind, number)
    } else {
        format!("\"{}\"", value_text(kind, number))
    }
}

fn struct_of(kinds: &[ColumnType]) -> ColumnType {
    let mut members = Vec::new();
    for (index, kind) in kinds.iter().enumerate() {
        members.push(Member {
            name: format!("m{index}"),
            kind: kind.clone(),
        });
    }
    Struct(members)
}

/// Makes a column with one of several shapes, which between them call for every encoding.
fn random_column(random: &mut Rng, kind: &ColumnType, rows: usize) -> ArrayRef {
    let shape = random.u8(..6);
    let nulls_in_256 = [0, 0, 10, 250][random.usize(..4)];
    let mut number = 0i64;
    let mut builder = ColumnBuilder::new(kind, Zone::UTC);
    for row in 0..rows {
        number = match shape {
            0 => 7,
            1 => random.i64(-3..4),
            2 => number + random.i64(..9).rem_euclid(9),
            3 => [i64::MIN, i64::MAX, 0][random.usize(..3)],
            4 if row % 50 > 0 => number,
            _ => random.i64(..) >> random.u32(..64),
        };
        if random.u8(..) < nulls_in_256 {
            builder.push_option(None);
        } else {
            builder.push_option(Some(&value_text(kind, number)));
        }
    }
    builder.finish().array
}

/// A Parquet file, and the rows that went into each of its row groups.
struct WrittenFile {
    bytes: Bytes,
    groups: Vec<RecordBatch>,
}

/// Writes a file of two row groups, each from two slices.
fn write_random_file(seed: u64, kinds: &[ColumnType], schema: &SchemaRef) -> WrittenFile {
    let mut random = Rng::with_seed(seed);
    let spec = WriteSpec {
        uuid_fields: Vec::new(),
        schema: schema.clone(),
        codec: CODECS[seed as usize % CODECS.len()],
        allows_delta: !seed.is_multiple_of(4),
        format: FileFormat::Parquet,
    };
    let mut encoder = GroupEncoder::new(&spec).unwrap();
    let mut file = encoder.new_file();
    let mut pieces = Vec::new();
    let mut groups = Vec::new();
    let few_rows = random.usize(1..40);
    // One row group is large enough to need several pages.
    let many_rows = if seed == 0 {
        70_000
    } else {
        random.usize(40..1500)
    };
    for rows in [few_rows, many_rows] {
        let columns = kinds
            .iter()
            .map(|kind| ("", random_column(&mut random, kind, rows)));
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let cut = random.usize(..rows);
        let slices = [
            Slice {
                batch: &batch,
                offset: 0,
                rows: cut,
            },
            Slice {
                batch: &batch,
                offset: cut,
                rows: rows - cut,
            },
        ];
        let group = encoder.encode(&slices).unwrap();
        pieces.extend(file.append(group).unwrap());
        let widened = batch.columns().iter().map(|array| widen(array).unwrap());
        groups.push(RecordBatch::try_new(schema.clone(), widened.collect()).unwrap());
    }
    let (footer, _) = file.finish().unwrap();
    pieces.push(footer);
    WrittenFile {
        bytes: Bytes::from(pieces.concat()),
        groups,
    }
}

/// Asserts that each row group's statistics bound its values in the column at `index`.
fn assert_bounds_hold(seed: u64, metadata: &ParquetMetaData, groups: &[RecordBatch], index: usize) {
    let schema = groups[0].schema();
    let field = schema.field(index);
    let leaves = metadata.file_metadata().schema_descr();
    let statistics = StatisticsConverter::try_new(field.name(), &schema, leaves).unwrap();
    let least = statistics.row_group_mins(metadata.row_groups()).unwrap();
    let greatest = statistics.row_group_maxes(metadata.row_groups()).unwrap();
    for (group, batch) in groups.iter().enumerate() {
        let column = batch.column(index);
        if column.null_count() == batch.num_rows() {
            continue;
        }
        // NULLs sort first.
        let sorted = sort(column, None).unwrap();
        let order = |bounds: &ArrayRef, row| {
            let compare = make_comparator(bounds, &sorted, Default::default()).unwrap();
            compare(group, row)
        };
        assert!(
            least.is_valid(group) && order(&least, sorted.null_count()).is_le(),
            "seed {seed}, {field}"
        );
        assert!(
            order(&greatest, sorted.len() - 1).is_ge(),
            "seed {seed}, {field}"
        );
    }
}

#[test]
fn files_read_back() {
    let kinds = [
        Boolean,
        Int,
        BigInt,
        Float,
        Double,
        Decimal(7, 1),
        Decimal(18, 2),
        Decimal(30, 2),
        Date,
        String,
        Binary,
        Array(BigInt.into()),
        Array(Array(Boolean.into()).into()),
        Array(struct_of(&[Double, Array(Date.into())]).into()),
        Map(Int.into(), Decimal(7, 1).into()),
        struct_of(&[String, struct_of(&[Decimal(30, 2)])]),
    ];
    let fields = kinds
        .iter()
        .map(|kind| Field::new(kind.to_string(), kind.arrow_type(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    for seed in 0..30 {
        let file = write_random_file(seed, &kinds, &schema);
        let reader = ParquetRecordBatchReaderBuilder::try_new(file.bytes).unwrap();
        let metadata = reader.metadata().clone();
        let batches: Vec<_> = reader.build().unwrap().map(Result::unwrap).collect();
        let read = concat_batches(&batches[0].schema(), &batches).unwrap();
        let written = concat_batches(&schema, &file.groups).unwrap();
        assert!(read.columns() == written.columns(), "seed {seed}");

        for (index, field) in schema.fields().iter().enumerate() {
            if !field.data_type().is_nested() {
                assert_bounds_hold(seed, &metadata, &file.groups, index);
            }
        }
    }
}
