//! Finds the files of a table that have rows which meet a condition.
//!
//! Partitions and bounds rule files out, and may show that all the rows of one meet it. Of any other
//! file only the condition's columns are read, and only up to the first row that does.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use tideload_base::{Error, Result, STACK_BYTES, catch_panic};
use tideload_catalog::{StoredTable, TableFile};
use tideload_formats::BatchLimit;
use tideload_operators::Resources;
use tideload_planner::ColumnBounds;
use tideload_planner::bind::{Comparisons, comparisons};
use tideload_planner::expr::{Clock, Evaluator, Expression, Losses};

use super::file_set::FileSet;
use super::prune::Pruner;
use super::reader::{Demand, Reader, ScannedRows};

/// How often the search asks whether it may go on.
const TICK: Duration = Duration::from_millis(100);

/// What is looked for.
#[derive(Clone)]
pub(crate) struct Search {
    pub condition: Expression,
    pub clock: Clock,
    /// No row that an earlier commit than this one added meets the condition.
    pub first_sequence: i64,
}

/// The files that have rows which meet a condition.
#[derive(Default)]
pub(crate) struct Matching {
    /// All the rows of these do.
    pub whole: Vec<TableFile>,
    /// This is how many those are.
    pub whole_rows: u64,
    /// These may have other rows too.
    pub partly: Vec<TableFile>,
}

enum Finding {
    Nothing,
    Partly,
    Whole { rows: u64 },
}

/// What the threads of a search share.
struct Searcher<'a> {
    search: &'a Search,
    set: FileSet,
    pruner: Pruner<'a>,
    /// Whether the pruner's filters are the whole condition.
    is_all_comparisons: bool,
    /// The indexes of the columns that the condition reads, in its own order.
    columns: Vec<usize>,
    /// It reads those columns.
    reader: Reader,
    /// It reads no column.
    counter: Reader,
    files: Vec<TableFile>,
    next_file: AtomicUsize,
    is_stopped: AtomicBool,
}

impl Searcher<'_> {
    /// Whether each column of the condition has one value throughout the file.
    fn is_uniform(&self, file: &TableFile) -> bool {
        let is_hive = !file.path_values.is_empty();
        self.columns.iter().all(|&column| {
            let is_constant = |bounds: &ColumnBounds| {
                // Bounds leave out NaN.
                let has_nan = bounds.least.data_type().is_floating();
                bounds.column == column
                    && bounds.has_no_nulls
                    && !has_nan
                    && *bounds.least == *bounds.greatest
            };
            (is_hive && column >= self.set.fields.len()) || file.bounds.iter().any(is_constant)
        })
    }

    fn scan(
        &self,
        reader: &Reader,
        file: &TableFile,
        take: impl Fn(ScannedRows) -> Result<Demand>,
    ) -> Result<()> {
        let scanned = self.set.scan_file(file.clone());
        let outcome = reader.read(&scanned, 0..file.file.size, &|rows| {
            if self.is_stopped.load(Ordering::Relaxed) {
                return Ok(Demand::Enough);
            }
            take(rows)
        });
        outcome
            .map(drop)
            .map_err(|error| error.at(file.file.name()))
    }

    fn has_match(&self, file: &TableFile, evaluator: &RefCell<Evaluator>) -> Result<bool> {
        let is_found = Cell::new(false);
        let is_uniform = self.is_uniform(file);
        self.scan(&self.reader, file, |rows| {
            if rows.count == 0 {
                return Ok(Demand::More);
            }
            let mut evaluator = evaluator.borrow_mut();
            let prepared =
                evaluator.prepare(&self.search.condition, &rows.columns, rows.count, false)?;
            let holds = cast(&prepared.evaluate(0..rows.count)?, &DataType::Boolean)?;
            is_found.set(holds.as_boolean().true_count() > 0);
            Ok(if is_found.get() || is_uniform {
                Demand::Enough
            } else {
                Demand::More
            })
        })?;
        Ok(is_found.get())
    }

    fn live_rows(&self, file: &TableFile) -> Result<u64> {
        if file.rows > 0 && file.entry.deletes.is_empty() {
            return Ok(file.rows);
        }
        let count = Cell::new(0);
        self.scan(&self.counter, file, |rows| {
            count.set(count.get() + rows.count as u64);
            Ok(Demand::More)
        })?;
        Ok(count.get())
    }

    fn look_at(&self, file: &TableFile, evaluator: &RefCell<Evaluator>) -> Result<Finding> {
        let is_covered = self.is_all_comparisons && self.pruner.covers(file);
        if !is_covered && !self.has_match(file, evaluator)? {
            return Ok(Finding::Nothing);
        }
        if !is_covered && !self.is_uniform(file) {
            return Ok(Finding::Partly);
        }
        Ok(Finding::Whole {
            rows: self.live_rows(file)?,
        })
    }

    /// Looks at files until none is left, and returns the index of each with what it has.
    fn work(&self) -> Result<Vec<(usize, Finding)>> {
        let evaluator = RefCell::new(Evaluator::new(self.search.clock, Losses::Refused));
        let mut findings = Vec::new();
        while !self.is_stopped.load(Ordering::Relaxed) {
            let index = self.next_file.fetch_add(1, Ordering::Relaxed);
            let Some(file) = self.files.get(index) else {
                break;
            };
            findings.push((index, self.look_at(file, &evaluator)?));
        }
        Ok(findings)
    }

    /// Has some threads work, and stops them at the first error, which may be that of `may_go_on`.
    fn run(
        &self,
        threads: usize,
        may_go_on: &dyn Fn() -> Result<()>,
    ) -> Result<Vec<(usize, Finding)>> {
        std::thread::scope(|scope| {
            let (sender, results) = channel();
            let mut outcome = Ok(());
            for _ in 0..threads.min(self.files.len()) {
                let sender = sender.clone();
                let work = move || {
                    sender.send(
                        catch_panic(|| self.work())
                            .unwrap_or_else(|panic| Err(Error::internal(panic))),
                    )
                };
                let spawned = std::thread::Builder::new()
                    .stack_size(STACK_BYTES)
                    .spawn_scoped(scope, work);
                outcome = outcome.and(spawned.map(drop).map_err(Error::internal));
            }
            drop(sender);
            let mut findings = Vec::new();
            while outcome.is_ok() {
                outcome = match results.recv_timeout(TICK) {
                    Ok(found) => found.map(|found| findings.extend(found)),
                    Err(RecvTimeoutError::Timeout) => may_go_on(),
                    Err(RecvTimeoutError::Disconnected) => break,
                };
            }
            self.is_stopped.store(true, Ordering::Relaxed);
            outcome.map(|()| findings)
        })
    }
}

/// Searches a table on the threads of this process.
pub(crate) fn matching_files(
    table: &StoredTable,
    search: &Search,
    resources: &Resources,
    may_go_on: &dyn Fn() -> Result<()>,
) -> Result<Matching> {
    let definition = &table.definition;
    let zone = search.clock.zone;
    let names = search.condition.columns();
    let columns = names
        .iter()
        .map(|name| definition.require(name))
        .collect::<Result<Vec<_>>>()?;
    let Comparisons { filters, are_all } = comparisons(&search.condition, |name| {
        Some((definition.position(name)?, None))
    })?;
    let pruner = Pruner::new(definition, &filters, None, zone);
    let mut files = pruner
        .select(table, columns.iter().copied().collect())?
        .files;
    files.retain(|file| file.sequence_number >= search.first_sequence);

    let _share = resources.take_share();
    let set = FileSet::of_table(table.clone(), None, zone)?;
    if columns
        .iter()
        .any(|column| *column >= set.fields.len() + set.path_keys.len())
    {
        return Err(Error::statement(
            "a condition cannot read the hidden sequence column",
        ));
    }
    let limit = BatchLimit::within(resources.memory());
    let searcher = Searcher {
        search,
        pruner,
        is_all_comparisons: are_all,
        reader: Reader::new(&set, &columns, filters.clone(), limit, Arc::default()),
        counter: Reader::new(&set, &[], Vec::new(), limit, Arc::default()),
        set,
        columns,
        files,
        next_file: AtomicUsize::new(0),
        is_stopped: AtomicBool::new(false),
    };
    let mut findings = searcher.run(resources.threads, may_go_on)?;
    findings.sort_by_key(|(index, _)| *index);
    let mut matching = Matching::default();
    for (index, finding) in findings {
        let file = &searcher.files[index];
        match finding {
            Finding::Nothing => {}
            Finding::Partly => matching.partly.push(file.clone()),
            Finding::Whole { rows } => {
                matching.whole_rows += rows;
                matching.whole.push(file.clone());
            }
        }
    }
    Ok(matching)
}
