//! `new_files_only`: holds what the globs match against the label's ledger, and chooses the files to load.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use tideload_base::{Error, FileVersion, Result};
use tideload_catalog::{FileList, FileListWriter, Loaded};
use tideload_planner::ChangedFiles;
use tideload_planner::expr::Expression;

use super::request::{FileSource, Request};
use crate::query::Search;

/// How many files are listed between two looks at whether the statement may go on.
const FILES_BETWEEN_CHECKS: u64 = 1024;

/// What a listing has found.
#[derive(Default)]
pub(super) struct Arrivals {
    /// The files to load, for each [`FileSource`].
    pub lists: Vec<FileList>,
    /// How many files are not loaded.
    pub skipped: u64,
    /// The files whose earlier rows go, by the index of their table.
    replaced: BTreeMap<usize, Replaced>,
    changed: Examples,
    empty: Examples,
}

struct Replaced {
    names: BTreeSet<String>,
    /// The earliest commit that added rows of any of them.
    first_sequence: i64,
    /// The id of the column that holds the names.
    file_column: Option<i32>,
}

/// Counts some files, and names the first.
#[derive(Default)]
struct Examples {
    count: u64,
    first: String,
}

impl Examples {
    fn add(&mut self, file: &FileVersion) {
        if self.count == 0 {
            file.name().clone_into(&mut self.first);
        }
        self.count += 1;
    }

    fn warning(&self, what: &str) -> Option<String> {
        (self.count > 0).then(|| format!("{} file(s) {what}, such as {}", self.count, self.first))
    }
}

/// What is done with one file of a listing.
#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Known,
    /// It has no bytes. Its writer may be about to give it some, so it is not remembered either.
    Empty,
    New,
    Changed(ChangedFiles),
}

/// Gives `take` each file of a source, with the versions of it that the table has.
fn judge_each(
    request: &Request,
    source: &FileSource,
    may_go_on: &dyn Fn() -> Result<()>,
    mut take: impl FnMut(FileVersion, Verdict, &[Loaded]) -> Result<ControlFlow<()>>,
) -> Result<ControlFlow<()>> {
    let ledger = request.tables[source.table].file_ledger(&request.label)?;
    let mut cursor = ledger.cursor()?;
    for (number, file) in (0..).zip(source.walk()?) {
        let file = file?;
        if number % FILES_BETWEEN_CHECKS == 0 {
            may_go_on()?;
        }
        let versions = cursor.versions_of(&file.location)?;
        let verdict = match versions.last() {
            None if file.size == 0 => Verdict::Empty,
            None => Verdict::New,
            Some(last) if last.file == file => Verdict::Known,
            Some(_) => Verdict::Changed(request.settings.changed_files),
        };
        if take(file, verdict, versions)?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
    }
    Ok(ControlFlow::Continue(()))
}

/// Returns whether a run would have a file to load, or to fail on. It stops at the first.
pub(super) fn has_arrivals(request: &Request, may_go_on: &dyn Fn() -> Result<()>) -> Result<bool> {
    for source in request.file_sources()? {
        let flow = judge_each(request, &source, may_go_on, |_, verdict, _| match verdict {
            Verdict::Known | Verdict::Empty | Verdict::Changed(ChangedFiles::Skip) => {
                Ok(ControlFlow::Continue(()))
            }
            Verdict::New | Verdict::Changed(_) => Ok(ControlFlow::Break(())),
        })?;
        if flow.is_break() {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Arrivals {
    pub(super) fn find(request: &Request, may_go_on: &dyn Fn() -> Result<()>) -> Result<Self> {
        let mut arrivals = Self::default();
        for source in request.file_sources()? {
            let table = &request.tables[source.table];
            let mut file_column = None;
            if let Some(name) = &request.settings.source_file_column {
                file_column = Some(table.column_id(table.definition.require(name)?)?);
            }
            let mut list = FileListWriter::default();
            // Nothing breaks off this walk.
            let _ = judge_each(request, &source, may_go_on, |file, verdict, versions| {
                let loaded = Loaded {
                    file,
                    sequence: 0,
                    time: request.clock.micros / 1000,
                    file_column,
                };
                if arrivals.admit(&loaded, verdict, versions, source.table)? {
                    list.push(&loaded)?;
                } else {
                    arrivals.skipped += 1;
                }
                Ok(ControlFlow::Continue(()))
            })?;
            arrivals.lists.push(list.finish()?);
        }
        arrivals.check_rows_are_own(request)?;
        Ok(arrivals)
    }

    /// A row names its file and not its label, so replacing would take out another label's rows too.
    fn check_rows_are_own(&self, request: &Request) -> Result<()> {
        for (table, replaced) in &self.replaced {
            let is_replaced = |loaded: &Loaded| {
                loaded.file_column == replaced.file_column
                    && replaced.names.contains(loaded.file.name())
            };
            if let Some(other) =
                request.tables[*table].other_label_with(&request.label, is_replaced)?
            {
                return Err(Error::source(format_args!(
                    "a file has changed that the label {other} has loaded into this table too, and the rows of the two \
                     cannot be told apart. Give each label a source_file_column of its own, or undo {other}"
                )));
            }
        }
        Ok(())
    }

    /// Returns whether a file is loaded into the table with this index.
    fn admit(
        &mut self,
        new: &Loaded,
        verdict: Verdict,
        versions: &[Loaded],
        table: usize,
    ) -> Result<bool> {
        let file = &new.file;
        match verdict {
            Verdict::New | Verdict::Changed(ChangedFiles::Append) => return Ok(true),
            Verdict::Known => {}
            Verdict::Empty => self.empty.add(file),
            Verdict::Changed(ChangedFiles::Skip) => self.changed.add(file),
            Verdict::Changed(ChangedFiles::Fail) => {
                return Err(Error::source(format_args!(
                    "{} has changed since this label loaded it. Set changed_files to replace its earlier rows, \
                     to append the new ones beside them, or to skip it",
                    file.name()
                )));
            }
            Verdict::Changed(ChangedFiles::Replace) => {
                if versions
                    .last()
                    .is_some_and(|old| old.file_column != new.file_column)
                {
                    return Err(Error::source(format_args!(
                        "{} has changed, and its earlier rows cannot be found, since they were loaded without this \
                         source_file_column. Take them out with DELETE, and run once with changed_files = append",
                        file.name()
                    )));
                }
                let replaced = self.replaced.entry(table).or_insert(Replaced {
                    names: BTreeSet::new(),
                    first_sequence: i64::MAX,
                    file_column: new.file_column,
                });
                replaced.names.insert(file.name().to_owned());
                replaced.first_sequence = replaced.first_sequence.min(versions[0].sequence);
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn count(&self) -> u64 {
        self.lists.iter().map(FileList::count).sum()
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = String> + use<> {
        let changed = self
            .changed
            .warning("have changed since they were loaded, and are skipped");
        let empty = self
            .empty
            .warning("are empty, and will be loaded once they have bytes");
        changed.into_iter().chain(empty)
    }

    /// Returns the index of each table that loses rows, with the search for those.
    pub(super) fn searches(&self, request: &Request) -> Result<Vec<(usize, Search)>> {
        let column = request
            .settings
            .source_file_column
            .as_deref()
            .unwrap_or_default();
        let mut searches = Vec::new();
        let mut all_names = Vec::new();
        for (table, replaced) in &self.replaced {
            let names = Vec::from_iter(replaced.names.iter().cloned());
            let search = Search {
                condition: Expression::is_one_of(column, &names),
                clock: request.clock,
                first_sequence: replaced.first_sequence,
            };
            searches.push((*table, search));
            all_names.extend(names);
        }
        // The bad rows of the earlier version go too, so that nobody mends them a second time.
        if let Some(rejects) = request.rejects
            && !all_names.is_empty()
        {
            let of_label = Expression::is_one_of("label", std::slice::from_ref(&request.label));
            let search = Search {
                condition: of_label.and(&Expression::is_one_of("file", &all_names))?,
                clock: request.clock,
                first_sequence: 0,
            };
            searches.push((rejects, search));
        }
        Ok(searches)
    }
}
