//! The marks that tell which attempt wrote a file. Every attempt at a table gets a mark, which is
//! part of the name of each file that it writes.

use std::collections::HashSet;

use tideload_base::paths::Pattern;
use tideload_base::{FileVersion, Result};
use tideload_stores::Stores;
use uuid::Uuid;

use super::file_name;

/// A mark is this many of the 32 hex digits of a UUID.
const MARK_DIGITS: usize = 20;

/// Names the files of one attempt at one table. Some catalogs admit only names with a UUID, so the
/// mark is the start of one.
#[derive(Clone)]
pub(crate) struct Writer(u128);

impl Writer {
    /// Makes a writer with a new mark. VACUUM knows the mark only once it is registered.
    pub(crate) fn new() -> Self {
        Self(Uuid::new_v4().as_u128())
    }

    /// Returns the writer whose mark starts `stem`, or a new one if the stem has no mark.
    pub(crate) fn of_stem(stem: &str) -> Self {
        let digits = stem.get(..32).unwrap_or_default();
        match u128::from_str_radix(digits, 16) {
            Ok(id) => Self(id),
            Err(_) => Self::new(),
        }
    }

    pub(crate) fn mark(&self) -> String {
        format!("{:032x}", self.0)[..MARK_DIGITS].to_owned()
    }

    /// Returns a new UUID that starts with the mark.
    pub(crate) fn new_id(&self) -> Uuid {
        let random_bits = u128::MAX >> (4 * MARK_DIGITS);
        Uuid::from_u128((self.0 & !random_bits) | (Uuid::new_v4().as_u128() & random_bits))
    }
}

/// Returns the first of the known marks that the name of a file holds.
pub(crate) fn find_mark(location: &str, is_known: impl Fn(&str) -> bool) -> Option<String> {
    let digits = file_name(location).replace('-', "");
    for start in 0..digits.len() {
        if let Some(mark) = digits.get(start..start + MARK_DIGITS)
            && is_known(mark)
        {
            return Some(mark.to_owned());
        }
    }
    None
}

/// Returns the files below a directory whose names hold one of these marks.
pub(crate) fn marked_files(
    stores: &Stores,
    directory: &str,
    marks: &HashSet<String>,
) -> Result<Vec<FileVersion>> {
    let everything = Pattern::below(directory).with_hidden();
    let mut files = stores.at(directory)?.list(&everything)?;
    files.retain(|file| find_mark(&file.location, |mark| marks.contains(mark)).is_some());
    Ok(files)
}
