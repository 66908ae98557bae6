//! The columns of a JSON file, for a table function.

use std::ops::Range;

use tideload_base::{ColumnType, Error, Result};

use super::document::rows_of;
use super::frame::{Framer, check_depth};
use crate::json_object::entries;
use crate::records::{Block, RecordFile};
use crate::spec::{JsonOptions, JsonPath};

const SAMPLE_BYTES: usize = 256 << 10;

/// Returns text columns: one for each path, or else for each key in the first documents.
pub(super) fn infer_fields(
    file: RecordFile,
    options: &JsonOptions,
) -> Result<Vec<(String, ColumnType)>> {
    let names = if options.paths.is_empty() {
        names_of_keys(file, options)?
    } else {
        names_of_paths(&options.paths)
    };
    let fields = names.into_iter().map(|name| (name, ColumnType::String));
    Ok(fields.collect())
}

/// Names each path by its last key, or by its place if it has none or that name is taken.
fn names_of_paths(paths: &[JsonPath]) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for (index, path) in paths.iter().enumerate() {
        if let Some(key) = path.last_key()
            && !names.iter().any(|name| name.eq_ignore_ascii_case(key))
        {
            names.push(key.to_owned());
        } else {
            names.push(format!("c{}", index + 1));
        }
    }
    names
}

/// Returns the keys of the file's first objects, each once, in the order in which they appear.
fn names_of_keys(file: RecordFile, options: &JsonOptions) -> Result<Vec<String>> {
    let head = file.examine(SAMPLE_BYTES as u64, |block| sample(block, options))?;
    let mut names = Vec::new();
    let mut seen = foldhash::HashSet::default();
    for span in &head.found {
        for key in keys_of(&head.window.bytes[span.clone()], options) {
            if seen.insert(key.to_lowercase()) {
                names.push(key);
            }
        }
    }
    if names.is_empty() && !head.found.is_empty() {
        return Err(Error::source(
            r#"the file does not start with JSON objects, one a line. An array needs "strip_outer_array" = "true", and objects that span lines need "read_json_by_line" = "false""#,
        ));
    }
    Ok(names)
}

/// Returns where the block's documents lie, or `None` if the block is too small a sample.
fn sample(block: Block, options: &JsonOptions) -> Result<Option<Vec<Range<usize>>>> {
    let documents = Framer::new(options).frame(block)?.documents;
    for span in &documents {
        check_depth(&block.data[span.clone()])?;
    }
    if block.is_last || (block.data.len() >= SAMPLE_BYTES && !documents.is_empty()) {
        return Ok(Some(documents));
    }
    Ok(None)
}

/// Returns the keys of a document's rows. A broken row has none: it is reported when it is read.
fn keys_of(document: &[u8], options: &JsonOptions) -> Vec<String> {
    let mut keys = Vec::new();
    let Ok(text) = str::from_utf8(document) else {
        return keys;
    };
    for row in rows_of(text, options).unwrap_or_default() {
        for (key, _) in entries(row).unwrap_or_default() {
            keys.push(key.trim().to_owned());
        }
    }
    keys
}
