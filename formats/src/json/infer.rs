//! The columns of a JSON file, for a table function.

use tideload_base::{ColumnType, Error, Result, SourceFile};

use super::frame::Framer;
use super::{Entries, rows_of};
use crate::records::Window;
use crate::{JsonOptions, ReadSpec};

const SAMPLE_BYTES: usize = 256 << 10;

/// Text columns: one for each path, or else for each key in the first documents.
pub(crate) fn infer_fields(
    file: &dyn SourceFile,
    spec: &ReadSpec,
    options: &JsonOptions,
) -> Result<Vec<(String, ColumnType)>> {
    let mut names: Vec<String> = Vec::new();
    for (index, path) in options.paths.iter().enumerate() {
        let key = path
            .last_key()
            .filter(|key| !names.iter().any(|name| name.eq_ignore_ascii_case(key)));
        names.push(key.map_or_else(|| format!("c{}", index + 1), str::to_owned));
    }
    if names.is_empty() {
        let (window, documents) = Window::examine(file, spec, SAMPLE_BYTES as u64, |block| {
            let (documents, _) = Framer::new(options).frame(block)?;
            Ok(
                (block.is_last || (block.data.len() >= SAMPLE_BYTES && !documents.is_empty()))
                    .then_some(documents),
            )
        })?;
        let texts = documents
            .iter()
            .filter_map(|span| str::from_utf8(&window.bytes[span.clone()]).ok());
        let objects = texts
            .flat_map(|text| rows_of(text, options))
            .flatten()
            .flat_map(serde_json::from_str::<Entries>);
        let mut seen = foldhash::HashSet::default();
        names = objects
            .flat_map(|object| object.0)
            .map(|(key, _)| key.trim().to_owned())
            .filter(|key| seen.insert(key.to_lowercase()))
            .collect();
        if names.is_empty() && !documents.is_empty() {
            return Err(Error::source(
                r#"the file does not start with JSON objects, one a line. An array needs "strip_outer_array" = "true", and objects that span lines need "read_json_by_line" = "false""#,
            ));
        }
    }
    Ok(names
        .into_iter()
        .map(|name| (name, ColumnType::String))
        .collect())
}
