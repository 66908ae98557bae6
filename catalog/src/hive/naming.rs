//! Hive's names for files: `000003_0` is bucket 3 of a partition, and `000003_0_copy_2` is its
//! third file.

use std::collections::HashMap;

use crate::table::{directory_of, file_name};

/// What the name of a file says of it.
pub(super) struct Numbers {
    pub bucket: u32,
    pub copy: u32,
}

/// Returns `None` for a name that is not of Hive's form.
pub(super) fn numbers_of(location: &str) -> Option<Numbers> {
    let name = file_name(location).split('.').next()?;
    let (name, copy) = name.split_once("_copy_").unwrap_or((name, "0"));
    let (bucket, attempt) = name.split_once('_')?;
    if bucket.len() != 6 || attempt.parse::<u32>().is_err() {
        return None;
    }
    Some(Numbers {
        bucket: bucket.parse().ok()?,
        copy: copy.parse().ok()?,
    })
}

/// Returns the location of one copy of a bucket.
pub(super) fn numbered(directory: &str, bucket: u32, copy: u32) -> String {
    if copy == 0 {
        format!("{directory}/{bucket:06}_0")
    } else {
        format!("{directory}/{bucket:06}_0_copy_{copy}")
    }
}

/// For each directory, the first copy number from which all are free.
#[derive(Default)]
pub(super) struct FreeCopies(HashMap<String, u32>);

impl FreeCopies {
    pub(super) fn mark_taken(&mut self, location: &str) {
        if let Some(Numbers { copy, .. }) = numbers_of(location) {
            let next = self.0.entry(directory_of(location).to_owned()).or_default();
            *next = copy.saturating_add(1).max(*next);
        }
    }

    pub(super) fn first_in(&self, directory: &str) -> u32 {
        self.0.get(directory).copied().unwrap_or(0)
    }
}
