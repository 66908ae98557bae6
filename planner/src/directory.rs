//! Names the directory that a worker writes a partition's files to. Iceberg finds files by its
//! manifests, so only a named partition is ever read back from such a path.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use tideload_routing::{PartitionKey, Value};

use crate::TablePlan;
use crate::table::value_text;

/// In a file's path, this comes before the name of its named partition. It cannot be mistaken for
/// a partition field, since no field's name has a hyphen.
pub const NAMED_PARTITION_DIRECTORY: &str = "/doris-partition=";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
/// A path shows at most this many bytes of a name or a value. Escaping may triple them.
const SHOWN_BYTES: usize = 40;

impl TablePlan {
    /// Returns the directory for the files of a partition. The files of a Hive table are moved from
    /// there to their partitions when they are published.
    pub fn directory(&self, key: &PartitionKey) -> String {
        let mut directory = self.data_location.clone();
        if self.table.named_partitions().is_some()
            && let Some(Value::Bytes(name)) = key.0.last()
        {
            directory += NAMED_PARTITION_DIRECTORY;
            directory += &String::from_utf8_lossy(name);
        }
        let named_fields = self.table.partitioning.iter().zip(&self.partition_names);
        for ((field, name), value) in named_fields.zip(&*key.0) {
            let kind = &self.table.columns[field.column].kind;
            let text = value_text(value, field.transform, kind);
            directory += &format!("/{}={}", escape(name.as_bytes()), escape(&text));
        }
        directory
    }
}

fn escape(text: &[u8]) -> String {
    let shown = &text[..text.len().min(SHOWN_BYTES)];
    percent_encode(shown, ESCAPED).to_string()
}
