//! A manifest list: the manifests of one snapshot.

use apache_avro::types::Value;
use serde_json::Value as Json;
use tideload_base::Result;

use super::avro::{self, List, Record, optional, optional_field, required_field};
use super::{ManifestEntry, Status};

#[derive(Clone)]
pub(crate) struct ManifestFile {
    pub path: String,
    pub length: u64,
    pub spec_id: i32,
    pub holds_deletes: bool,
    /// `None` until a snapshot takes in a new manifest, and gives it its own.
    pub sequence_number: Option<i64>,
    pub min_sequence_number: Option<i64>,
    pub added_snapshot_id: i64,
    /// Format version 1 may leave them out.
    pub tallies: Option<Tallies>,
    pub partitions: Option<Vec<FieldSummary>>,
    pub is_encrypted: bool,
    pub first_row_id: Option<i64>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub files: i32,
    pub rows: i64,
}

/// The entries of a manifest, by their status.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tallies {
    pub added: Tally,
    pub existing: Tally,
    pub deleted: Tally,
}

#[derive(Clone)]
pub(crate) struct FieldSummary {
    pub contains_null: bool,
    pub contains_nan: Option<bool>,
    pub lower: Option<Vec<u8>>,
    pub upper: Option<Vec<u8>>,
}

impl Tallies {
    pub(crate) fn of(entries: &[ManifestEntry]) -> Self {
        let mut tallies = Self::default();
        for entry in entries {
            let tally = match entry.status {
                Status::Added => &mut tallies.added,
                Status::Existing => &mut tallies.existing,
                Status::Deleted => &mut tallies.deleted,
            };
            tally.files += 1;
            tally.rows += entry.file.rows as i64;
        }
        tallies
    }
}

fn decode_tally(record: &mut Record, files_id: i32, rows_id: i32) -> Result<Option<Tally>> {
    let files = record.optional(files_id)?;
    let rows = record.optional(rows_id)?;
    Ok(files.zip(rows).map(|(files, rows)| Tally { files, rows }))
}

fn decode_tallies(record: &mut Record) -> Result<Option<Tallies>> {
    let Some(added) = decode_tally(record, 504, 512)? else {
        return Ok(None);
    };
    let Some(existing) = decode_tally(record, 505, 513)? else {
        return Ok(None);
    };
    let Some(deleted) = decode_tally(record, 506, 514)? else {
        return Ok(None);
    };
    Ok(Some(Tallies {
        added,
        existing,
        deleted,
    }))
}

fn decode_summary(mut record: Record) -> Result<FieldSummary> {
    Ok(FieldSummary {
        contains_null: record.required(509)?,
        contains_nan: record.optional(518)?,
        lower: record.optional(510)?,
        upper: record.optional(511)?,
    })
}

pub(crate) fn read_list(file: &[u8]) -> Result<Vec<ManifestFile>> {
    avro::read(file, |mut record| {
        let partitions: Option<List<Record>> = record.optional(507)?;
        Ok(ManifestFile {
            path: record.required(500)?,
            length: record.required(501)?,
            spec_id: record.required(502)?,
            holds_deletes: record.optional::<i32>(517)? == Some(1),
            sequence_number: record.optional(515)?.or(Some(0)),
            min_sequence_number: record.optional(516)?.or(Some(0)),
            added_snapshot_id: record.optional(503)?.unwrap_or_default(),
            tallies: decode_tallies(&mut record)?,
            partitions: partitions
                .map(|list| list.0.into_iter().map(decode_summary).collect())
                .transpose()?,
            is_encrypted: record.optional::<Vec<u8>>(519)?.is_some(),
            first_row_id: record.optional(520)?,
        })
    })
}

/// The snapshot that a list is of.
pub(crate) struct ListHeader {
    pub format_version: u8,
    pub snapshot_id: i64,
    pub parent_id: Option<i64>,
    pub sequence_number: i64,
    pub first_row_id: Option<u64>,
}

fn schema(format_version: u8) -> Json {
    let summary = vec![
        required_field(509, "contains_null", "boolean"),
        optional_field(518, "contains_nan", "boolean"),
        optional_field(510, "lower_bound", "bytes"),
        optional_field(511, "upper_bound", "bytes"),
    ];
    let mut fields = vec![
        required_field(500, "manifest_path", "string"),
        required_field(501, "manifest_length", "long"),
        required_field(502, "partition_spec_id", "int"),
        required_field(517, "content", "int"),
        required_field(515, "sequence_number", "long"),
        required_field(516, "min_sequence_number", "long"),
        required_field(503, "added_snapshot_id", "long"),
        required_field(504, "added_files_count", "int"),
        required_field(505, "existing_files_count", "int"),
        required_field(506, "deleted_files_count", "int"),
        required_field(512, "added_rows_count", "long"),
        required_field(513, "existing_rows_count", "long"),
        required_field(514, "deleted_rows_count", "long"),
        optional_field(
            507,
            "partitions",
            avro::list_type(508, avro::record_type("r508", summary)),
        ),
        optional_field(519, "key_metadata", "bytes"),
    ];
    if format_version >= 3 {
        fields.push(optional_field(520, "first_row_id", "long"));
    }
    avro::record_type("manifest_file", fields)
}

fn encode_summary(summary: &FieldSummary) -> Value {
    avro::record([
        (509, summary.contains_null.into()),
        (518, optional(summary.contains_nan)),
        (510, optional(summary.lower.clone())),
        (511, optional(summary.upper.clone())),
    ])
}

fn encode(manifest: &ManifestFile, header: &ListHeader) -> Value {
    let tallies = manifest.tallies.unwrap_or_default();
    let partitions = manifest
        .partitions
        .as_ref()
        .map(|fields| Value::Array(fields.iter().map(encode_summary).collect()));
    let mut fields = vec![
        (500, manifest.path.as_str().into()),
        (501, Value::Long(manifest.length as i64)),
        (502, manifest.spec_id.into()),
        (517, Value::Int(manifest.holds_deletes.into())),
        (
            515,
            manifest
                .sequence_number
                .unwrap_or(header.sequence_number)
                .into(),
        ),
        (
            516,
            manifest
                .min_sequence_number
                .unwrap_or(header.sequence_number)
                .into(),
        ),
        (503, manifest.added_snapshot_id.into()),
        (504, tallies.added.files.into()),
        (505, tallies.existing.files.into()),
        (506, tallies.deleted.files.into()),
        (512, tallies.added.rows.into()),
        (513, tallies.existing.rows.into()),
        (514, tallies.deleted.rows.into()),
        (507, optional(partitions)),
        (519, optional(None::<Value>)),
    ];
    if header.format_version >= 3 {
        fields.push((520, optional(manifest.first_row_id)));
    }
    avro::record(fields)
}

pub(crate) fn write_list(header: &ListHeader, manifests: &[ManifestFile]) -> Result<Vec<u8>> {
    let mut metadata = vec![
        ("format-version", header.format_version.to_string()),
        ("snapshot-id", header.snapshot_id.to_string()),
        (
            "parent-snapshot-id",
            header
                .parent_id
                .map_or("null".to_owned(), |id| id.to_string()),
        ),
        ("sequence-number", header.sequence_number.to_string()),
    ];
    metadata.extend(
        header
            .first_row_id
            .map(|id| ("first-row-id", id.to_string())),
    );
    avro::write(
        &schema(header.format_version),
        metadata,
        manifests
            .iter()
            .map(|manifest| Ok(encode(manifest, header))),
    )
}
