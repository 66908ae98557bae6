//! A manifest: some of the data files or delete files of a table, all of one partition spec.

use apache_avro::types::Value;
use iceberg::spec::{PartitionSpec, Schema};
use serde_json::{Value as Json, json};
use tideload_base::Result;
use tideload_formats::table::positions::PATH_FIELD_ID;
use tideload_routing::PartitionKey;

use super::avro::{self, FromAvro, List, Pairs, Record, optional, optional_field, required_field};
use super::{ManifestFile, PartitionColumn, Tallies, partition};
use crate::iceberg::invalid;

/// What the snapshot that wrote a manifest did with the file of an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    /// The file was in the table already, and stays.
    Existing = 0,
    /// The snapshot added the file.
    Added = 1,
    /// The snapshot removed the file.
    Deleted = 2,
}

/// What a file of a table holds.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Content {
    /// The file holds rows.
    #[default]
    Data = 0,
    /// The file deletes rows by their data file and position.
    PositionDeletes = 1,
    /// The file deletes rows by the values of some columns.
    EqualityDeletes = 2,
}

/// One record of a manifest: a file, and when it joined or left the table.
#[derive(Clone)]
pub(crate) struct ManifestEntry {
    /// Whether the file was added, kept or removed.
    pub status: Status,
    /// This is the snapshot that added or removed the file. It is `None` in a new entry that
    /// inherits it from the manifest list, and reading an entry always fills it in.
    pub snapshot_id: Option<i64>,
    /// The age of the file's contents, which decides what deletes apply. It is `None` in an entry
    /// that is being added, which inherits the number from its snapshot.
    pub sequence_number: Option<i64>,
    /// The sequence number of the snapshot that added the file. It is inherited in the same way.
    pub file_sequence_number: Option<i64>,
    /// The file that the entry is about.
    pub file: ContentFile,
}

/// A data file or a delete file, as a manifest describes it. Each list of pairs maps field ids to
/// values.
#[derive(Clone, Default)]
pub(crate) struct ContentFile {
    /// Whether the file holds rows or deletes.
    pub content: Content,
    /// The location of the file.
    pub path: String,
    /// The name of the file format, in capitals.
    pub format: String,
    /// The file's value for each field of its partition spec.
    pub partition: PartitionKey,
    /// The number of records in the file.
    pub rows: u64,
    /// The size of the file.
    pub bytes: u64,
    /// The bytes that each column takes in the file.
    pub column_sizes: Vec<(i32, i64)>,
    /// The number of values in each column, with NULLs and NaNs.
    pub value_counts: Vec<(i32, i64)>,
    /// The number of NULLs in each column.
    pub null_counts: Vec<(i32, i64)>,
    /// The number of NaNs in each floating-point column.
    pub nan_counts: Vec<(i32, i64)>,
    /// A lower bound for each column, in Iceberg's binary form.
    pub lower_bounds: Vec<(i32, Vec<u8>)>,
    /// An upper bound for each column, in Iceberg's binary form.
    pub upper_bounds: Vec<(i32, Vec<u8>)>,
    /// What a reader needs to decrypt the file, if it is encrypted.
    pub key_metadata: Option<Vec<u8>>,
    /// The offsets at which a reader may start, such as those of row groups.
    pub split_offsets: Vec<i64>,
    /// The ids of the fields that equality deletes compare.
    pub equality_ids: Vec<i32>,
    /// The sort order that the rows follow, if any.
    pub sort_order_id: Option<i32>,
    /// The row id of the first row of a data file, from format version 3.
    pub first_row_id: Option<i64>,
    /// The one data file that these deletes apply to, if the writer named it.
    pub referenced_data_file: Option<String>,
    /// The bytes of a Puffin file that hold a deletion vector.
    pub vector: Option<std::ops::Range<u64>>,
}

impl ContentFile {
    /// Returns the lower and the upper bound of a field, in Iceberg's binary form.
    pub(crate) fn bounds(&self, field_id: i32) -> Option<(&[u8], &[u8])> {
        let (_, lower) = self.lower_bounds.iter().find(|(id, _)| *id == field_id)?;
        let (_, upper) = self.upper_bounds.iter().find(|(id, _)| *id == field_id)?;
        Some((lower, upper))
    }

    /// Returns a copy whose only metrics are the bounds of the paths that position deletes name.
    pub(crate) fn without_metrics(&self) -> Self {
        let of_paths = |bounds: &[(i32, Vec<u8>)]| {
            let kept = bounds.iter().filter(|(id, _)| *id == PATH_FIELD_ID);
            kept.cloned().collect()
        };
        Self {
            content: self.content,
            path: self.path.clone(),
            format: self.format.clone(),
            partition: self.partition.clone(),
            rows: self.rows,
            bytes: self.bytes,
            lower_bounds: of_paths(&self.lower_bounds),
            upper_bounds: of_paths(&self.upper_bounds),
            key_metadata: self.key_metadata.clone(),
            equality_ids: self.equality_ids.clone(),
            referenced_data_file: self.referenced_data_file.clone(),
            vector: self.vector.clone(),
            ..Self::default()
        }
    }

    /// Returns the data file that these position deletes apply to, if it is known that there is
    /// only one.
    pub(crate) fn only_data_file(&self) -> Option<&str> {
        if let Some(path) = &self.referenced_data_file {
            return Some(path);
        }
        let (lower, upper) = self.bounds(PATH_FIELD_ID)?;
        if lower == upper {
            str::from_utf8(lower).ok()
        } else {
            None
        }
    }

    /// Tells files apart, even deletion vectors that share a path. It agrees with
    /// [`tideload_formats::table::DeleteFile::identity`].
    pub(crate) fn identity(&self) -> String {
        match &self.vector {
            Some(range) => format!("{}#{}", self.path, range.start),
            None => self.path.clone(),
        }
    }
}

/// Takes a map from field ids out of a record. A missing map is empty.
fn pairs<T: FromAvro>(record: &mut Record, id: i32) -> Result<Vec<(i32, T)>> {
    match record.optional(id)? {
        Some(Pairs(pairs)) => Ok(pairs),
        None => Ok(Vec::new()),
    }
}

/// Takes a list out of a record. A missing list is empty.
fn list<T: FromAvro>(record: &mut Record, id: i32) -> Result<Vec<T>> {
    match record.optional(id)? {
        Some(List(items)) => Ok(items),
        None => Ok(Vec::new()),
    }
}

fn decode_file(mut record: Record, columns: &[PartitionColumn]) -> Result<ContentFile> {
    let content = match record.optional::<i32>(134)? {
        None | Some(0) => Content::Data,
        Some(1) => Content::PositionDeletes,
        Some(2) => Content::EqualityDeletes,
        Some(other) => {
            return Err(invalid(format_args!(
                "a file has the unknown content {other}"
            )));
        }
    };
    let vector_offset: Option<u64> = record.optional(144)?;
    let vector_size: Option<u64> = record.optional(145)?;
    let vector = match (vector_offset, vector_size) {
        (Some(offset), Some(size)) => Some(offset..offset + size),
        _ => None,
    };
    Ok(ContentFile {
        content,
        path: record.required(100)?,
        format: record.required::<String>(101)?.to_uppercase(),
        partition: match record.optional(102)? {
            None if columns.is_empty() => PartitionKey::default(),
            None => return Err(invalid("a file has no partition")),
            Some(values) => partition::decode(values, columns)?,
        },
        rows: record.required(103)?,
        bytes: record.required(104)?,
        column_sizes: pairs(&mut record, 108)?,
        value_counts: pairs(&mut record, 109)?,
        null_counts: pairs(&mut record, 110)?,
        nan_counts: pairs(&mut record, 137)?,
        lower_bounds: pairs(&mut record, 125)?,
        upper_bounds: pairs(&mut record, 128)?,
        key_metadata: record.optional(131)?,
        split_offsets: list(&mut record, 132)?,
        equality_ids: list(&mut record, 135)?,
        sort_order_id: record.optional(140)?,
        first_row_id: record.optional(142)?,
        referenced_data_file: record.optional(143)?,
        vector,
    })
}

fn decode_entry(
    mut record: Record,
    manifest: &ManifestFile,
    columns: &[PartitionColumn],
) -> Result<ManifestEntry> {
    let status = match record.required::<i32>(0)? {
        0 => Status::Existing,
        1 => Status::Added,
        2 => Status::Deleted,
        other => {
            return Err(invalid(format_args!(
                "an entry has the unknown status {other}"
            )));
        }
    };
    let file = decode_file(record.required(2)?, columns)?;
    Ok(ManifestEntry {
        status,
        snapshot_id: record.optional(1)?.or(Some(manifest.added_snapshot_id)),
        sequence_number: record.optional(3)?.or(manifest.sequence_number),
        file_sequence_number: record.optional(4)?.or(manifest.sequence_number),
        file,
    })
}

/// Reads every entry of a manifest, and fills in what each inherits from `manifest`.
pub(crate) fn read_entries(
    bytes: &[u8],
    manifest: &ManifestFile,
    columns: &[PartitionColumn],
) -> Result<Vec<ManifestEntry>> {
    let mut entries = avro::read(bytes, |record| decode_entry(record, manifest, columns))?;

    // Live data files without row ids of their own take the manifest's, one file after another.
    let mut next_row_id = manifest.first_row_id;
    for entry in &mut entries {
        let file = &mut entry.file;
        let is_live_data = entry.status != Status::Deleted && file.content == Content::Data;
        if is_live_data && file.first_row_id.is_none() {
            file.first_row_id = next_row_id;
            next_row_id = next_row_id.map(|id| id + file.rows as i64);
        }
    }
    Ok(entries)
}

/// These are the ids of the fields of a file that format version 1 lacks.
const NEWER_THAN_V1: [i32; 3] = [134, 135, 143];
/// Version 1 requires a block size, which no reader uses.
const BLOCK_SIZE_ID: i32 = 105;
const BLOCK_BYTES: i64 = 64 << 20;

/// What all the entries of a new manifest share.
pub(crate) struct ManifestHeader<'a> {
    /// The Iceberg format version to write.
    pub format_version: u8,
    /// The snapshot that adds the manifest.
    pub snapshot_id: i64,
    /// A schema that has the source columns of the partition spec.
    pub schema: &'a Schema,
    /// The partition spec of every file in the manifest.
    pub spec: &'a PartitionSpec,
    /// The fields of that spec, with their types.
    pub columns: Vec<PartitionColumn>,
    /// Whether the manifest lists delete files instead of data files.
    pub holds_deletes: bool,
}

/// The schema of a map from field ids. The id of its values follows that of its keys.
fn map_field(id: i32, name: &str, key_id: i32, value: &str) -> Json {
    let value_id = key_id + 1;
    let fields = vec![
        required_field(key_id, "key", "int"),
        required_field(value_id, "value", value),
    ];
    let pair = avro::record_type(&format!("k{key_id}_v{value_id}"), fields);
    optional_field(
        id,
        name,
        json!({"type": "array", "logicalType": "map", "items": pair}),
    )
}

fn schema(header: &ManifestHeader) -> Json {
    let mut file = vec![
        required_field(134, "content", "int"),
        required_field(100, "file_path", "string"),
        required_field(101, "file_format", "string"),
        required_field(102, "partition", partition::schema(&header.columns)),
        required_field(103, "record_count", "long"),
        required_field(104, "file_size_in_bytes", "long"),
        map_field(108, "column_sizes", 117, "long"),
        map_field(109, "value_counts", 119, "long"),
        map_field(110, "null_value_counts", 121, "long"),
        map_field(137, "nan_value_counts", 138, "long"),
        map_field(125, "lower_bounds", 126, "bytes"),
        map_field(128, "upper_bounds", 129, "bytes"),
        optional_field(131, "key_metadata", "bytes"),
        optional_field(132, "split_offsets", avro::list_type(133, "long")),
        optional_field(135, "equality_ids", avro::list_type(136, "int")),
        optional_field(140, "sort_order_id", "int"),
        optional_field(143, "referenced_data_file", "string"),
    ];
    if header.format_version >= 3 {
        file.push(optional_field(142, "first_row_id", "long"));
        file.push(optional_field(144, "content_offset", "long"));
        file.push(optional_field(145, "content_size_in_bytes", "long"));
    }
    if header.format_version < 2 {
        file.retain(|field| !NEWER_THAN_V1.iter().any(|id| field["field-id"] == *id));
        file.push(required_field(BLOCK_SIZE_ID, "block_size_in_bytes", "long"));
        let entry = vec![
            required_field(0, "status", "int"),
            required_field(1, "snapshot_id", "long"),
            required_field(2, "data_file", avro::record_type("r2", file)),
        ];
        return avro::record_type("manifest_entry", entry);
    }
    let entry = vec![
        required_field(0, "status", "int"),
        optional_field(1, "snapshot_id", "long"),
        optional_field(3, "sequence_number", "long"),
        optional_field(4, "file_sequence_number", "long"),
        required_field(2, "data_file", avro::record_type("r2", file)),
    ];
    avro::record_type("manifest_entry", entry)
}

fn encode_pairs<T: Clone + Into<Value>>(pairs: &[(i32, T)], key_id: i32) -> Value {
    let mut records = Vec::with_capacity(pairs.len());
    for (key, value) in pairs {
        records.push(avro::record([
            (key_id, Value::Int(*key)),
            (key_id + 1, value.clone().into()),
        ]));
    }
    optional(Some(Value::Array(records)))
}

/// An empty list is written as NULL.
fn encode_list<T: Copy + Into<Value>>(items: &[T]) -> Value {
    if items.is_empty() {
        return optional(None::<Value>);
    }
    let values = items.iter().map(|item| (*item).into()).collect();
    optional(Some(Value::Array(values)))
}

fn encode(entry: &ManifestEntry, header: &ManifestHeader) -> Result<Value> {
    let file = &entry.file;
    let mut fields = vec![
        (134, Value::Int(file.content as i32)),
        (100, file.path.as_str().into()),
        (101, file.format.as_str().into()),
        (102, partition::encode(&file.partition, &header.columns)?),
        (103, Value::Long(file.rows as i64)),
        (104, Value::Long(file.bytes as i64)),
        (108, encode_pairs(&file.column_sizes, 117)),
        (109, encode_pairs(&file.value_counts, 119)),
        (110, encode_pairs(&file.null_counts, 121)),
        (137, encode_pairs(&file.nan_counts, 138)),
        (125, encode_pairs(&file.lower_bounds, 126)),
        (128, encode_pairs(&file.upper_bounds, 129)),
        (131, optional(file.key_metadata.clone())),
        (132, encode_list(&file.split_offsets)),
        (135, encode_list(&file.equality_ids)),
        (140, optional(file.sort_order_id)),
        (143, optional(file.referenced_data_file.clone())),
    ];
    if header.format_version >= 3 {
        let vector = file.vector.as_ref();
        let vector_offset = vector.map(|range| range.start as i64);
        let vector_size = vector.map(|range| (range.end - range.start) as i64);
        fields.push((142, optional(file.first_row_id)));
        fields.push((144, optional(vector_offset)));
        fields.push((145, optional(vector_size)));
    }
    if header.format_version < 2 {
        fields.retain(|(id, _)| !NEWER_THAN_V1.contains(id));
        fields.push((BLOCK_SIZE_ID, Value::Long(BLOCK_BYTES)));
        return Ok(avro::record([
            (0, Value::Int(entry.status as i32)),
            (1, entry.snapshot_id.unwrap_or(header.snapshot_id).into()),
            (2, avro::record(fields)),
        ]));
    }
    Ok(avro::record([
        (0, Value::Int(entry.status as i32)),
        (1, optional(entry.snapshot_id)),
        (3, optional(entry.sequence_number)),
        (4, optional(entry.file_sequence_number)),
        (2, avro::record(fields)),
    ]))
}

/// The pairs that Iceberg requires in the Avro header of a manifest.
fn file_metadata(header: &ManifestHeader) -> Result<Vec<(&'static str, String)>> {
    let schema = serde_json::to_string(header.schema).map_err(invalid)?;
    let spec = serde_json::to_string(header.spec.fields()).map_err(invalid)?;
    let content = if header.holds_deletes {
        "deletes"
    } else {
        "data"
    };
    Ok(vec![
        ("schema", schema),
        ("schema-id", header.schema.schema_id().to_string()),
        ("partition-spec", spec),
        ("partition-spec-id", header.spec.spec_id().to_string()),
        ("format-version", header.format_version.to_string()),
        ("content", content.to_owned()),
    ])
}

/// Encodes a new manifest. Returns its record for the manifest list, and its bytes.
pub(crate) fn write_entries(
    path: String,
    header: &ManifestHeader,
    entries: &[ManifestEntry],
) -> Result<(ManifestFile, Vec<u8>)> {
    let records = entries.iter().map(|entry| encode(entry, header));
    let bytes = avro::write(&schema(header), file_metadata(header)?, records)?;
    let mut partitions = Vec::new();
    for (index, column) in header.columns.iter().enumerate() {
        let values = entries
            .iter()
            .filter_map(|entry| entry.file.partition.0.get(index));
        partitions.push(partition::summarise(values, &column.kind));
    }
    let live = entries
        .iter()
        .filter(|entry| entry.status != Status::Deleted);
    let manifest = ManifestFile {
        path,
        length: bytes.len() as u64,
        spec_id: header.spec.spec_id(),
        holds_deletes: header.holds_deletes,
        sequence_number: None,
        min_sequence_number: live.filter_map(|entry| entry.sequence_number).min(),
        added_snapshot_id: header.snapshot_id,
        tallies: Some(Tallies::of(entries)),
        partitions: Some(partitions),
        is_encrypted: false,
        first_row_id: None,
    };
    Ok((manifest, bytes))
}
