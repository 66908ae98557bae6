//! Turns what the writer measured of a file into the file's entry in a manifest.

use iceberg::spec::{PrimitiveType, Schema};
use tideload_formats::encode::{FileMetrics, lower_bound, upper_bound};
use tideload_formats::table::positions::PATH_FIELD_ID;

use super::manifest::{Content, ContentFile};

/// The length that bounds are cut to. It is Iceberg's default, `truncate(16)`.
const BOUND_LENGTH: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Lower,
    Upper,
}

/// Converts a bound from Parquet's plain encoding to Iceberg's binary form.
fn bound(plain: &[u8], kind: &PrimitiveType, side: Side) -> Option<Vec<u8>> {
    let is_text = *kind == PrimitiveType::String;
    match kind {
        PrimitiveType::String | PrimitiveType::Binary => match side {
            Side::Lower => Some(lower_bound(plain, BOUND_LENGTH, is_text).to_vec()),
            Side::Upper => upper_bound(plain, BOUND_LENGTH, is_text),
        },
        // Parquet holds these as little-endian integers, and Iceberg's bounds are big-endian.
        PrimitiveType::Decimal {
            precision: ..=18, ..
        } => Some(shortest(plain.iter().rev().copied().collect())),
        PrimitiveType::Decimal { .. } => Some(shortest(plain.to_vec())),
        // Java compares UUIDs as two signed numbers, and others compare their bytes. No bounds suit
        // both.
        PrimitiveType::Uuid => None,
        PrimitiveType::Fixed(size) if plain.len() as u64 != *size => None,
        _ => Some(plain.to_vec()),
    }
}

/// A big-endian number without the leading bytes that only repeat its sign.
fn shortest(mut number: Vec<u8>) -> Vec<u8> {
    while let [0x00, 0x00..0x80, ..] | [0xff, 0x80..=0xff, ..] = number[..] {
        number.remove(0);
    }
    number
}

fn parquet_file(location: &str, metrics: &FileMetrics) -> ContentFile {
    ContentFile {
        path: location.to_owned(),
        format: "PARQUET".to_owned(),
        rows: metrics.rows,
        bytes: metrics.bytes,
        split_offsets: metrics.row_group_offsets.clone(),
        column_sizes: metrics
            .columns
            .iter()
            .map(|column| (column.field_id, column.bytes as i64))
            .collect(),
        ..ContentFile::default()
    }
}

/// Describes a data file. The caller fills in its partition.
pub(super) fn data_file(location: &str, metrics: &FileMetrics, schema: &Schema) -> ContentFile {
    let mut file = parquet_file(location, metrics);
    for column in &metrics.columns {
        let id = column.field_id;
        let Some(field) = schema.field_by_id(id) else {
            continue;
        };
        let Some(kind) = field.field_type.as_primitive_type() else {
            continue;
        };
        let Some(null_count) = column.nulls else {
            continue;
        };
        file.value_counts.push((id, column.values as i64));
        file.null_counts.push((id, null_count as i64));
        if matches!(kind, PrimitiveType::Float | PrimitiveType::Double) {
            file.nan_counts.push((id, column.nans as i64));
        }
        if let Some(plain) = &column.lower
            && let Some(lower) = bound(plain, kind, Side::Lower)
        {
            file.lower_bounds.push((id, lower));
        }
        if let Some(plain) = &column.upper
            && let Some(upper) = bound(plain, kind, Side::Upper)
        {
            file.upper_bounds.push((id, upper));
        }
    }
    file
}

/// Describes a file of position deletes, which names data files from `first` to `last`. The caller
/// fills in its partition.
pub(super) fn position_deletes(
    location: &str,
    metrics: &FileMetrics,
    first: &str,
    last: &str,
) -> ContentFile {
    ContentFile {
        content: Content::PositionDeletes,
        // The bounds are whole, so that a reader applies the deletes to those files alone.
        lower_bounds: vec![(PATH_FIELD_ID, first.into())],
        upper_bounds: vec![(PATH_FIELD_ID, last.into())],
        ..parquet_file(location, metrics)
    }
}

/// Describes a deletion vector. The caller fills in its partition.
pub(super) fn vector(
    location: &str,
    metrics: &FileMetrics,
    data_file: &str,
    blob: std::ops::Range<u64>,
) -> ContentFile {
    ContentFile {
        content: Content::PositionDeletes,
        format: "PUFFIN".to_owned(),
        referenced_data_file: Some(data_file.to_owned()),
        vector: Some(blob),
        ..parquet_file(location, metrics)
    }
}
