//! What our page encoders write, the parquet crate reads back, within the bounds that we report.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{concat_batches, sort};
use arrow::datatypes::{Field, Schema};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use tideload_base::ColumnType::{self, *};
use tideload_formats::convert::{ColumnBuilder, Zone, widen};
use tideload_formats::encode::{Codec, FileFormat, GroupEncoder, Slice, WriteSpec};

fn column(random: &mut fastrand::Rng, kind: &ColumnType, rows: usize) -> ArrayRef {
    let (shape, null_share, mut last) = (random.u8(..6), [0, 0, 10, 250][random.usize(..4)], 0i64);
    let mut builder = ColumnBuilder::new(kind, Zone::UTC);
    for row in 0..rows {
        last = match shape {
            0 => 7,
            1 => random.i64(-3..4),
            2 => last + random.i64(..9).rem_euclid(9),
            3 => [i64::MIN, i64::MAX, 0][random.usize(..3)],
            4 if row % 50 > 0 => last,
            _ => random.i64(..) >> random.u32(..64),
        };
        let text = match kind {
            Boolean => (last % 2 == 0).to_string(),
            Int => ((last >> 32) as i32 ^ last as i32).to_string(),
            Decimal(digits, _) => format!("{}.5", last % 10i64.pow(u32::from(*digits - 2).min(18))),
            Date => format!("{:04}-02-03", last.rem_euclid(9000)),
            String | Binary => format!("{}{last}", "\u{f8}".repeat(last.rem_euclid(80) as usize)),
            Array(_) => format!("[{last}, null]"),
            _ => last.to_string(),
        };
        builder.push_option((random.u8(..) >= null_share).then_some(&text));
    }
    builder.finish().array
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
    ];
    let fields = kinds
        .iter()
        .map(|kind| Field::new(kind.to_string(), kind.arrow_type(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let codec = [
            Codec::Zstd(1),
            Codec::Snappy,
            Codec::Lz4,
            Codec::Gzip(1),
            Codec::Uncompressed,
        ][seed as usize % 5];
        let mut encoder = GroupEncoder::new(&WriteSpec {
            uuid_fields: Vec::new(),
            schema: schema.clone(),
            codec,
            allows_delta: seed % 4 > 0,
            format: FileFormat::Parquet,
        })
        .unwrap();
        let (mut file, mut bytes, mut groups) = (encoder.new_file(), Vec::new(), Vec::new());
        for rows in [
            random.usize(1..40),
            if seed == 0 {
                70_000
            } else {
                random.usize(40..1500)
            },
        ] {
            let batch = RecordBatch::try_from_iter(
                kinds
                    .iter()
                    .map(|kind| ("", column(&mut random, kind, rows))),
            )
            .unwrap();
            let cut = random.usize(..rows);
            let slices = [(0, cut), (cut, rows - cut)].map(|(offset, rows)| Slice {
                batch: &batch,
                offset,
                rows,
            });
            bytes.extend(file.append(encoder.encode(&slices).unwrap()).unwrap());
            groups.push(
                RecordBatch::try_new(
                    schema.clone(),
                    batch
                        .columns()
                        .iter()
                        .map(|array| widen(array).unwrap())
                        .collect(),
                )
                .unwrap(),
            );
        }
        bytes.push(file.finish().unwrap().0);
        let reader =
            ParquetRecordBatchReaderBuilder::try_new(bytes::Bytes::from(bytes.concat())).unwrap();
        let metadata = reader.metadata().clone();
        let read: Vec<_> = reader.build().unwrap().map(Result::unwrap).collect();
        let (read, written) = (
            concat_batches(&read[0].schema(), &read).unwrap(),
            concat_batches(&schema, &groups).unwrap(),
        );
        assert!(read.columns() == written.columns(), "seed {seed}");

        for (index, field) in schema
            .fields()
            .iter()
            .enumerate()
            .filter(|(_, field)| !field.data_type().is_nested())
        {
            let statistics = StatisticsConverter::try_new(
                field.name(),
                &schema,
                metadata.file_metadata().schema_descr(),
            )
            .unwrap();
            let (least, greatest) = (
                statistics.row_group_mins(metadata.row_groups()).unwrap(),
                statistics.row_group_maxes(metadata.row_groups()).unwrap(),
            );
            for (group, batch) in groups
                .iter()
                .enumerate()
                .filter(|(_, batch)| batch.column(index).null_count() < batch.num_rows())
            {
                let sorted = sort(batch.column(index), None).unwrap();
                let order = |bounds: &ArrayRef, row| {
                    arrow::array::make_comparator(bounds, &sorted, Default::default()).unwrap()(
                        group, row,
                    )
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
    }
}
