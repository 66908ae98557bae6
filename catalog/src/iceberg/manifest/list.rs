//! A manifest list: the manifests of one snapshot.

use apache_avro::types::Value;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tideload_base::Result;

use super::avro::{self, List, Record, optional, optional_field, required_field};
use super::{ManifestEntry, Status};

/// What a manifest list says about one manifest.
#[derive(Clone)]
pub(crate) struct ManifestFile {
    /// The location of the manifest.
    pub path: String,
    /// The size of the manifest, in bytes.
    pub length: u64,
    /// The partition spec of every file in the manifest.
    pub spec_id: i32,
    /// Whether the manifest lists delete files instead of data files.
    pub holds_deletes: bool,
    /// The sequence number of the snapshot that added the manifest. It is `None` until a snapshot
    /// takes the manifest in.
    pub sequence_number: Option<i64>,
    /// The least sequence number of the live entries. It is `None` if they all inherit theirs from
    /// a snapshot that is yet to be made.
    pub min_sequence_number: Option<i64>,
    /// The snapshot that added the manifest.
    pub added_snapshot_id: i64,
    /// The counts of files and rows. Format version 1 may leave them out.
    pub tallies: Option<Tallies>,
    /// The range of each partition field over the manifest's files.
    pub partitions: Option<Vec<FieldSummary>>,
    /// Whether the manifest itself is encrypted.
    pub is_encrypted: bool,
    /// The first of the row ids that its data files inherit, from format version 3.
    pub first_row_id: Option<i64>,
}

/// A count of files and of their rows.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    /// The number of files.
    pub files: i32,
    /// The number of rows in those files.
    pub rows: i64,
}

/// The counts of a manifest's entries, by their status.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tallies {
    /// The files that the manifest's snapshot added.
    pub added: Tally,
    /// The files that were in the table already.
    pub existing: Tally,
    /// The files that the manifest's snapshot removed.
    pub deleted: Tally,
}

/// The values that one partition field takes in a manifest. Seals store it as JSON, so a field
/// may be added, and never renamed.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FieldSummary {
    /// Whether any value is NULL.
    pub contains_null: bool,
    /// Whether any value is NaN, if the writer said so.
    pub contains_nan: Option<bool>,
    /// The least value that is neither NULL nor NaN, in Iceberg's binary form.
    pub lower: Option<Vec<u8>>,
    /// The greatest value that is neither NULL nor NaN, in Iceberg's binary form.
    pub upper: Option<Vec<u8>>,
}

impl ManifestFile {
    /// Counts the manifest's files that are in the table.
    pub(crate) fn live(&self) -> Tally {
        let tallies = self.tallies.unwrap_or_default();
        Tally {
            files: tallies.added.files + tallies.existing.files,
            rows: tallies.added.rows + tallies.existing.rows,
        }
    }
}

impl Tallies {
    /// Counts the files and rows of these entries.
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
    match (files, rows) {
        (Some(files), Some(rows)) => Ok(Some(Tally { files, rows })),
        _ => Ok(None),
    }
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

fn decode_summaries(list: List<Record>) -> Result<Vec<FieldSummary>> {
    list.0.into_iter().map(decode_summary).collect()
}

fn decode(mut record: Record) -> Result<ManifestFile> {
    let partitions: Option<List<Record>> = record.optional(507)?;
    Ok(ManifestFile {
        path: record.required(500)?,
        length: record.required(501)?,
        spec_id: record.required(502)?,
        holds_deletes: record.optional::<i32>(517)? == Some(1),
        // Format version 1 has no sequence numbers, and they count as 0.
        sequence_number: record.optional(515)?.or(Some(0)),
        min_sequence_number: record.optional(516)?.or(Some(0)),
        added_snapshot_id: record.optional(503)?.unwrap_or_default(),
        tallies: decode_tallies(&mut record)?,
        partitions: partitions.map(decode_summaries).transpose()?,
        is_encrypted: record.optional::<Vec<u8>>(519)?.is_some(),
        first_row_id: record.optional(520)?,
    })
}

/// Reads the manifests that a manifest list names.
pub(crate) fn read_list(file: &[u8]) -> Result<Vec<ManifestFile>> {
    avro::read(file, decode)
}

/// The snapshot that a manifest list belongs to.
pub(crate) struct ListHeader {
    /// The Iceberg format version to write.
    pub format_version: u8,
    /// The id of the snapshot.
    pub snapshot_id: i64,
    /// The id of the snapshot before it, if there is one.
    pub parent_id: Option<i64>,
    /// The sequence number of the snapshot, which new manifests inherit.
    pub sequence_number: i64,
    /// The first row id that the snapshot gives out, from format version 3.
    pub first_row_id: Option<u64>,
}

/// These are the ids of the fields that format version 1 lacks.
const NEWER_THAN_V1: [i32; 3] = [515, 516, 517];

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
    if format_version < 2 {
        fields.retain(|field| !NEWER_THAN_V1.iter().any(|id| field["field-id"] == *id));
    }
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
    let sequence_number = manifest.sequence_number.unwrap_or(header.sequence_number);
    let min_sequence_number = manifest
        .min_sequence_number
        .unwrap_or(header.sequence_number);
    let partitions = manifest
        .partitions
        .as_ref()
        .map(|fields| Value::Array(fields.iter().map(encode_summary).collect()));
    let mut fields = vec![
        (500, manifest.path.as_str().into()),
        (501, Value::Long(manifest.length as i64)),
        (502, manifest.spec_id.into()),
        (517, Value::Int(manifest.holds_deletes.into())),
        (515, sequence_number.into()),
        (516, min_sequence_number.into()),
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
    if header.format_version < 2 {
        fields.retain(|(id, _)| !NEWER_THAN_V1.contains(id));
    }
    if header.format_version >= 3 {
        fields.push((520, optional(manifest.first_row_id)));
    }
    avro::record(fields)
}

/// Encodes the manifest list of a snapshot.
pub(crate) fn write_list(header: &ListHeader, manifests: &[ManifestFile]) -> Result<Vec<u8>> {
    let parent_id = match header.parent_id {
        Some(id) => id.to_string(),
        None => "null".to_owned(),
    };
    let mut metadata = vec![
        ("format-version", header.format_version.to_string()),
        ("snapshot-id", header.snapshot_id.to_string()),
        ("parent-snapshot-id", parent_id),
        ("sequence-number", header.sequence_number.to_string()),
    ];
    if let Some(id) = header.first_row_id {
        metadata.push(("first-row-id", id.to_string()));
    }
    let records = manifests
        .iter()
        .map(|manifest| Ok(encode(manifest, header)));
    avro::write(&schema(header.format_version), metadata, records)
}
