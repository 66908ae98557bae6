//! `tideload inspect`: statements for files that the user does not know.
//!
//! A load never guesses. This does, tries its guesses on the files, and writes each doubt down
//! where it can be read.

mod columns;
mod header;
mod json;
mod layout;
mod readings;
mod sample;
mod script;
mod text;
mod trial;

use tideload_base::{Error, FileVersion, Properties, Result};
use tideload_stores::Stores;

use self::layout::Layout;
use self::script::Script;
use self::trial::Trial;

/// After so many trials, a column whose values still do not fit becomes text.
const TRIALS_WITH_TYPES: usize = 3;
const MAX_TRIALS: usize = 6;

/// Returns a script that creates a table for the files at `path` and loads them. The script opens
/// with a comment for each doubt.
pub(crate) fn inspect(path: &str, partition_by: Option<&str>) -> Result<String> {
    let stores = Stores::new(Properties::default());
    let (glob, files) = find_files(&stores, path)?;
    let first = files.iter().find(|file| file.size > 0).unwrap_or(&files[0]);
    let opened = stores.at(&first.location)?.open(first, 0..0)?;
    let mut layout = Layout::of(first, opened).map_err(|error| error.at(first.name()))?;

    let script = Script::new(
        &glob,
        if files.len() == 1 { first.name() } else { path },
        partition_by,
    );
    let mut trials = 1;
    loop {
        let trial = Trial::run(&script.bind(&layout)?, &stores, &files)?;
        if trial.misfits.is_empty() || layout.is_typed || trials == MAX_TRIALS {
            layout.doubts.splice(0..0, trial.doubts(&layout));
            return Ok(script.print(&layout));
        }
        for (column, values) in trial.misfits {
            layout.columns[column].revise(values, trials <= TRIALS_WITH_TYPES);
        }
        trials += 1;
    }
}

/// Returns the files at a path, and the glob that a load finds them by. A name that has wildcards
/// is a glob only if no file has that name.
fn find_files(stores: &Stores, path: &str) -> Result<(String, Vec<FileVersion>)> {
    for glob in [escape_glob(path), path.to_owned()] {
        let files = stores.glob(&glob)?;
        if !files.is_empty() {
            return Ok((glob, files));
        }
    }
    Err(Error::source(format_args!("there is no file {path}")))
}

/// Returns the glob that matches only this path.
fn escape_glob(path: &str) -> String {
    let mut glob = String::new();
    for letter in path.chars() {
        if "*?[]{}\\".contains(letter) {
            glob.push('\\');
        }
        glob.push(letter);
    }
    glob
}
