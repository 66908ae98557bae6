//! `results.jsonl`, which a sweep adds to after each run, and resumes from.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::case::Case;
use crate::record::Record;

pub(crate) struct Results {
    path: PathBuf,
    records: Vec<Record>,
}

fn lines_of(records: &[Record]) -> String {
    records
        .iter()
        .map(|record| format!("{}\n", serde_json::json!(record)))
        .collect()
}

fn append(path: &Path, records: &[Record]) -> Result<()> {
    let mut file = File::options().append(true).create(true).open(path)?;
    Ok(file.write_all(lines_of(records).as_bytes())?)
}

/// Writes a whole file of results.
pub(crate) fn write(path: &Path, records: &[Record]) -> Result<()> {
    let unfinished = path.with_added_extension("unfinished");
    std::fs::write(&unfinished, lines_of(records))?;
    Ok(std::fs::rename(unfinished, path)?)
}

impl Results {
    /// Opens or creates the file in `out`, and reads the runs that it holds.
    pub(crate) fn open(out: &Path) -> Result<Self> {
        let path = out.join("results.jsonl");
        let file = File::options().append(true).create(true).open(&path)?;
        let text = std::fs::read_to_string(&path)?;
        // An interrupted sweep may have left half a line.
        let whole = &text[..text.rfind('\n').map_or(0, |end| end + 1)];
        file.set_len(whole.len() as u64)?;
        let mut records: Vec<Record> = Vec::new();
        for (index, line) in whole.lines().enumerate() {
            let record = serde_json::from_str(line)
                .map_err(|error| format!("{}, line {}: {error}", path.display(), index + 1))?;
            records.push(record);
        }
        Ok(Self { path, records })
    }

    /// Moves to `stale.jsonl` the runs of a workload that were made in other conditions.
    pub(crate) fn set_aside_stale(&mut self, workload: &str, conditions: &str) -> Result<()> {
        let is_stale = |record: &mut Record| {
            record.case.workload == workload && record.conditions != conditions
        };
        let stale: Vec<Record> = self.records.extract_if(.., is_stale).collect();
        if stale.is_empty() {
            return Ok(());
        }
        let aside = self.path.with_file_name("stale.jsonl");
        eprintln!(
            "note: {} run(s) of {workload} had another script, build, flags or hosts. They move to {}",
            stale.len(),
            aside.display()
        );
        append(&aside, &stale)?;
        write(&self.path, &self.records)
    }

    /// Returns this run of a case, if an earlier sweep finished it without an error.
    pub(crate) fn find(&self, case: &Case, repeat: usize) -> Option<Record> {
        let is_it = |record: &&Record| {
            record.case == *case && record.repeat == repeat && record.error.is_none()
        };
        self.records.iter().find(is_it).cloned()
    }

    /// Appends a run to the file.
    pub(crate) fn add(&mut self, record: &Record) -> Result<()> {
        self.records.push(record.clone());
        append(&self.path, std::slice::from_ref(record))
    }
}
