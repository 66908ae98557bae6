//! The table properties that steer the writer, and the notes for those that have no effect.

use std::num::NonZeroU64;

use tideload_base::{Error, Properties, Result};
use tideload_formats::encode::Codec;

use super::HistoryOptions;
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
const READ_FOR_ICEBERG: [&str; 8] = [
    "format-version",
    "gc.enabled",
    "history.expire.max-ref-age-ms",
    "history.expire.max-snapshot-age-ms",
    "history.expire.min-snapshots-to-keep",
    "schema.name-mapping.default",
    "write.data.path",
    "write.metadata.path",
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

/// Fails unless ALTER TABLE may give the table these properties. It sets only those that decide how
/// later commits are written and how long they are kept.
pub fn check_settable(table: &Table, given: &Properties) -> Result<()> {
    if table.hive.is_some() {
        return Err(Error::statement(format_args!(
            "{} is a Hive table, whose properties cannot be changed",
            table.name
        )));
    }
    let mut rest = given.clone();
    WriteOptions::take(&mut rest)?;
    HistoryOptions::take(&mut rest)?;
    for key in READ_FOR_ICEBERG {
        if key.starts_with("history.") {
            rest.take_number::<i64>(key)?;
        }
    }
    if let Some(key) = rest.0.keys().next() {
        return Err(Error::statement(format_args!(
            "ALTER TABLE cannot set {key}: it sets the properties that steer the writer, manifests and retention"
        )));
    }
    // A codec and its level may come from different statements.
    let mut changed = table.clone();
    changed.properties = given.clone();
    changed.properties.fill_from(&table.properties);
    unread_properties(&changed)?;
    Ok(())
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
