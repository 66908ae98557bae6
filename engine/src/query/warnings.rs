//! The warnings about sources that both loads and queries give.

use tideload_base::FileVersion;
use tideload_formats::{Compression, ReadSpec};

pub(crate) fn describe_blank_rows(count: u64) -> String {
    let lines = if count == 1 {
        "1 line with no values was".to_owned()
    } else {
        format!("{count} lines with no values were")
    };
    format!(
        r#"{lines} skipped. To load such lines as rows, add PROPERTIES ("keep_blank_rows" = "true")"#
    )
}

pub(crate) fn describe_dropped_member(column: &str, example: &str) -> String {
    format!(
        "column {column}: the source has members that its type lacks, such as {example:?}. They are left out"
    )
}

/// Counts the files of no bytes where even a file of no rows would have some.
#[derive(Clone, Default)]
pub(crate) struct EmptyFiles {
    count: u64,
    first: String,
}

impl EmptyFiles {
    pub(crate) fn add(&mut self, file: &FileVersion, spec: &ReadSpec) {
        let needs_bytes =
            spec.is_columnar() || spec.compression != Compression::None || file.is_piped();
        // Hive leaves such files in its own tables, for buckets that have no rows.
        if file.size > 0 || !needs_bytes || spec.spellings.is_none() {
            return;
        }
        if self.count == 0 {
            self.first = file.name().to_owned();
        }
        self.count += 1;
    }

    pub(crate) fn warning(&self) -> Option<String> {
        let files = match self.count {
            0 => return None,
            1 => format!("{} has", self.first),
            count => format!("{count} files, such as {}, have", self.first),
        };
        Some(format!(
            "{files} no bytes, and so no rows. Its writer may have failed"
        ))
    }
}
