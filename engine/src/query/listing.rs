//! Lists the files that globs match, and works out how each is read.

use std::iter::Peekable;

use tideload_base::paths::path_values;
use tideload_base::{Error, Result};
use tideload_formats::ReadSpec;
use tideload_formats::convert::Zone;
use tideload_formats::table::Entry;
use tideload_planner::bind::FormatOptions;
use tideload_stores::{FileStream, Stores, merge_sorted};

use super::file_set::ScanFile;
use crate::context::Context;

/// Says how each of some files is read, as it is asked for.
pub(crate) struct FileListing {
    files: Peekable<FileStream>,
    options: FormatOptions,
    path_keys: Vec<String>,
    zone: Zone,
    /// The different ways in which the files so far are read.
    pub specs: Vec<ReadSpec>,
}

/// Yields the files that some globs match. Returns `None` if there are none.
pub(crate) fn find_files(
    stores: &Stores,
    globs: &[String],
    context: &Context,
    notes: &mut Vec<String>,
) -> Result<Option<FileStream>> {
    let mut streams: Vec<FileStream> = Vec::new();
    let mut unmatched = Vec::new();
    for glob in globs {
        if let Some(pipe) = context.pipe_at(glob)? {
            streams.push(Box::new(std::iter::once(context.drain(pipe))));
            continue;
        }
        let mut files = stores.walk(glob)?;
        match files.next().transpose()? {
            Some(first) => streams.push(Box::new(std::iter::once(Ok(first)).chain(files))),
            None => unmatched.push(format!("{glob} matches no file")),
        }
    }
    if streams.is_empty() {
        return Ok(None);
    }
    notes.append(&mut unmatched);
    Ok(Some(merge_sorted(streams)))
}

/// Returns the error for globs that match nothing.
pub(crate) fn no_files(globs: &[String]) -> Error {
    Error::source(format_args!(
        "No source files found in the specified paths: [{}]",
        globs.join(", ")
    ))
}

impl FileListing {
    pub(crate) fn new(
        files: FileStream,
        options: FormatOptions,
        path_keys: &[String],
        zone: Zone,
    ) -> Self {
        Self {
            files: files.peekable(),
            options,
            path_keys: path_keys.to_vec(),
            zone,
            specs: Vec::new(),
        }
    }

    pub(crate) fn has_more(&mut self) -> bool {
        self.files.peek().is_some()
    }

    pub(crate) fn next_file(&mut self, notes: &mut Vec<String>) -> Result<Option<ScanFile>> {
        let Some(file) = self.files.next().transpose()? else {
            return Ok(None);
        };
        let mut spec_notes = Vec::new();
        let spec = self
            .options
            .spec(&file.location, self.zone, &mut spec_notes)?;
        let is_same =
            |known: &ReadSpec| known.format == spec.format && known.compression == spec.compression;
        let spec_index = self
            .specs
            .iter()
            .position(is_same)
            .unwrap_or(self.specs.len());
        if spec_index == self.specs.len() {
            // Only the first file of a kind gives its notes, so that none is repeated.
            notes.append(&mut spec_notes);
            self.specs.push(spec);
        }
        let path_values = path_values(file.name(), &self.path_keys)?;
        Ok(Some(ScanFile {
            path_values,
            file,
            spec: spec_index,
            entry: Entry::default(),
        }))
    }

    /// The next files, up to `most` of them.
    pub(crate) fn take_files(
        &mut self,
        most: usize,
        notes: &mut Vec<String>,
    ) -> Result<Vec<ScanFile>> {
        let mut files = Vec::new();
        while files.len() < most
            && let Some(file) = self.next_file(notes)?
        {
            files.push(file);
        }
        Ok(files)
    }
}
