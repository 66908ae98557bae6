//! The table properties that steer the writer, and the notes for those that have no effect.

use std::num::NonZeroU64;

use tideload_base::{Error, Properties, Result, is_secret};
use tideload_formats::encode::Codec;

use super::{HistoryOptions, orc_codec};
use crate::{StoredAs, Table};

/// The properties of a Hive table that Tideload reads, apart from the [`WriteOptions`].
const READ_FOR_HIVE: [&str; 4] = [
    "bucketing_version",
    "skip.header.line.count",
    "serialization.escape.crlf",
    "transactional",
];
/// The properties of an Iceberg table that Tideload reads, apart from the [`WriteOptions`] and the
/// [`HistoryOptions`].
const READ_FOR_ICEBERG: [&str; 9] = [
    "format-version",
    "gc.enabled",
    "history.expire.max-ref-age-ms",
    "history.expire.max-snapshot-age-ms",
    "history.expire.min-snapshots-to-keep",
    "schema.name-mapping.default",
    "write.data.path",
    "write.metadata.path",
    "write.upsert.enabled",
];

/// Holds what a table's properties say about how its files are written.
pub struct WriteOptions {
    /// Pages are compressed with this codec.
    pub codec: Codec,
    /// Whether pages may use Parquet's delta encodings.
    pub allows_delta: bool,
    /// A row group holds at most this many rows.
    pub row_group_rows: usize,
    /// A file is closed once it has about this many bytes.
    pub target_file_bytes: u64,
}

impl WriteOptions {
    /// Reads the options, and takes the properties that give them out of `properties`.
    pub fn take(properties: &mut Properties) -> Result<Self> {
        let codec = take_codec(properties)?;
        for key in ["write.format.default", "write-format"] {
            if properties
                .take(key)
                .is_some_and(|value| !value.eq_ignore_ascii_case("parquet"))
            {
                return Err(Error::statement(format_args!("{key} can only be parquet")));
            }
        }
        let row_group_rows: Option<NonZeroU64> =
            properties.take_number("write.parquet.row-group-limit")?;
        let target_file_bytes: Option<NonZeroU64> =
            properties.take_number("write.target-file-size-bytes")?;
        Ok(Self {
            codec,
            row_group_rows: row_group_rows.map_or(128 << 10, u64::from).min(16 << 20) as usize,
            target_file_bytes: target_file_bytes.map_or(512 << 20, u64::from),
            // Impala and older versions of Iceberg's Spark reader refuse delta pages.
            allows_delta: properties
                .take_flag("write.parquet.delta-encoding")?
                .unwrap_or(false),
        })
    }
}

fn take_codec(properties: &mut Properties) -> Result<Codec> {
    let level: Option<i32> = properties.take_number("write.parquet.compression-level")?;
    let name = properties
        .take("write.parquet.compression-codec")
        .unwrap_or("zstd".into());
    match name.to_lowercase().as_str() {
        "zstd" => Ok(Codec::Zstd(check_level(level.unwrap_or(1), 22)?)),
        "gzip" => Ok(Codec::Gzip(check_level(level.unwrap_or(6), 9)? as u32)),
        "snappy" => Ok(Codec::Snappy),
        "lz4" => Ok(Codec::Lz4),
        "lz4_raw" => Ok(Codec::Lz4Raw),
        "uncompressed" | "none" => Ok(Codec::Uncompressed),
        other => Err(Error::statement(format_args!(
            "the codec {other} is not supported: there are zstd, snappy, gzip, lz4, lz4_raw and uncompressed"
        ))),
    }
}

fn check_level(level: i32, greatest: i32) -> Result<i32> {
    if (1..=greatest).contains(&level) {
        return Ok(level);
    }
    Err(Error::statement(format_args!(
        "write.parquet.compression-level is from 1 to {greatest} for this codec"
    )))
}

/// Returns the keys of the table's properties that nothing in Tideload reads.
pub(super) fn unread_properties(table: &Table) -> Result<Vec<String>> {
    let mut unread = table.properties.clone();
    WriteOptions::take(&mut unread)?;
    let read: &[&str] = if table.hive.is_some() {
        &READ_FOR_HIVE
    } else {
        HistoryOptions::take(&mut unread)?;
        &READ_FOR_ICEBERG
    };
    unread.take_if(|key| read.contains(&key));
    if table
        .hive
        .as_ref()
        .is_some_and(|hive| hive.stored_as == StoredAs::Orc)
    {
        unread.take("orc.compress");
    }
    if table.doris.is_some() {
        unread.take_if(|key| {
            key.starts_with("dynamic_partition.") || key.starts_with("function_column.")
        });
    }
    Ok(unread.0.into_keys().collect())
}

/// Says why ALTER TABLE cannot change a property, if it cannot.
fn obstacle_to_changing(key: &str) -> Option<&'static str> {
    if is_secret(key) {
        return Some("a secret is never stored");
    }
    if key.starts_with("tideload.") {
        return Some("Tideload keeps its own records there");
    }
    let starts = ["s3.", "fs.", "dfs.", "hadoop.", "aws_"];
    let places = [
        "location",
        "metadata_location",
        "write.data.path",
        "write.metadata.path",
    ];
    if places.contains(&key) || starts.iter().any(|start| key.starts_with(start)) {
        return Some("it says where the table's files are");
    }
    let others = [
        "format-version",
        "schema.name-mapping.default",
        "external",
        "file_format",
    ];
    let is_doris = key.starts_with("dynamic_partition.") || key.starts_with("function_column.");
    if is_doris || others.contains(&key) || READ_FOR_HIVE.contains(&key) {
        return Some("it decides what the table's present files mean");
    }
    None
}

/// Checks the properties that ALTER TABLE sets and unsets, and returns the table with them. `notes`
/// gets a line for each that has no effect.
pub fn changed_properties(
    table: &Table,
    set: &Properties,
    unset: &[String],
    notes: &mut Vec<String>,
) -> Result<Table> {
    let mut changed = table.clone();
    for key in set.0.keys().chain(unset) {
        let key = key.to_lowercase();
        if let Some(obstacle) = obstacle_to_changing(&key) {
            return Err(Error::statement(format_args!(
                "ALTER TABLE cannot set {key}: {obstacle}"
            )));
        }
        changed.properties.take(&key);
        if key == "comment" {
            changed.comment = set.get("comment").map(str::to_owned);
        }
    }
    let mut rest = set.clone();
    rest.take("comment");
    changed.properties.fill_from(&rest);
    for key in READ_FOR_ICEBERG {
        if key.starts_with("history.") {
            rest.take_number::<i64>(key)?;
        }
    }
    rest.take_flag("gc.enabled")?;
    orc_codec(&changed)?;
    // A codec and its level may come from different statements, so the whole table is checked.
    for key in unread_properties(&changed)? {
        if set.get(&key).is_some() {
            notes.push(format!(
                "the property {key} is stored with the table, and has no effect in Tideload"
            ));
        }
    }
    Ok(changed)
}

/// Returns a note for a statement that writes to the table, if the table asks writers for something
/// that Tideload does not do.
pub fn ignored_by_writer(table: &Table) -> Result<Option<String>> {
    let mut ignored = unread_properties(table)?;
    ignored.retain(|key| key.starts_with("write.") || key.starts_with("commit."));
    if ignored.is_empty() {
        return Ok(None);
    }
    Ok(Some(format!(
        "Tideload ignores these properties of table {}: {}",
        table.name,
        ignored.join(", ")
    )))
}
