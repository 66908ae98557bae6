//! Hive's names for files: `000003_0` is bucket 3 of a partition, and `000003_0_copy_2` is its third file.

use std::collections::HashMap;

/// The bucket and the copy that a name gives.
pub(super) fn numbers_of(location: &str) -> Option<(u32, u32)> {
    let name = location.rsplit('/').next()?.split('.').next()?;
    let (name, copy) = name.split_once("_copy_").unwrap_or((name, "0"));
    let (bucket, attempt) = name
        .split_once('_')
        .filter(|(bucket, _)| bucket.len() == 6)?;
    attempt
        .parse::<u32>()
        .ok()
        .and(bucket.parse().ok().zip(copy.parse().ok()))
}

pub(super) fn directory_of(location: &str) -> &str {
    location.rsplit_once('/').unwrap_or_default().0
}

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
        if let Some((_, copy)) = numbers_of(location) {
            let next = self.0.entry(directory_of(location).to_owned()).or_default();
            *next = copy.saturating_add(1).max(*next);
        }
    }

    pub(super) fn first_in(&self, directory: &str) -> u32 {
        self.0.get(directory).copied().unwrap_or(0)
    }
}
