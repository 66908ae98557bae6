//! Lists the files that globs match, and works out how each is read.

use tideload_base::paths::path_values;
use tideload_base::{Error, FileVersion, Result};
use tideload_formats::ReadSpec;
use tideload_formats::convert::Zone;
use tideload_formats::table::Entry;
use tideload_planner::bind::FormatOptions;
use tideload_stores::Stores;

use super::file_set::ScanFile;

/// Returns the different ways in which the matching files are read, and the files themselves in
/// order of location. It fails if no glob matches anything.
pub(crate) fn list_files(
    stores: &Stores,
    globs: &[String],
    options: &FormatOptions,
    path_keys: &[String],
    zone: Zone,
    notes: &mut Vec<String>,
) -> Result<(Vec<ReadSpec>, Vec<ScanFile>)> {
    let mut specs: Vec<ReadSpec> = Vec::new();
    let mut files = Vec::new();
    for file in matching_files(stores, globs, notes)? {
        let mut spec_notes = Vec::new();
        let spec = options.spec(&file.location, zone, &mut spec_notes)?;
        let is_same =
            |known: &ReadSpec| known.format == spec.format && known.compression == spec.compression;
        let spec_index = match specs.iter().position(is_same) {
            Some(index) => index,
            None => {
                // Only the first file of a kind gives its notes, so that none is repeated.
                notes.append(&mut spec_notes);
                specs.push(spec);
                specs.len() - 1
            }
        };
        files.push(ScanFile {
            path_values: path_values(file.name(), path_keys)?,
            file,
            spec: spec_index,
            entry: Entry::default(),
        });
    }
    Ok((specs, files))
}

/// Returns each file that any of the globs matches once, in order of location.
fn matching_files(
    stores: &Stores,
    globs: &[String],
    notes: &mut Vec<String>,
) -> Result<Vec<FileVersion>> {
    let mut files = Vec::new();
    let mut unmatched = Vec::new();
    for glob in globs {
        let found = stores.glob(glob)?;
        if found.is_empty() {
            unmatched.push(format!("{glob} matches no file"));
        }
        files.extend(found);
    }
    if files.is_empty() {
        return Err(Error::source(format_args!(
            "No source files found in the specified paths: [{}]",
            globs.join(", ")
        )));
    }
    notes.append(&mut unmatched);
    files.sort_by(|one, other| one.location.cmp(&other.location));
    files.dedup_by(|one, other| one.location == other.location);
    Ok(files)
}
