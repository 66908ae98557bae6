//! Puts into words what became of a load's rows: the warnings, and the file of rejected rows.

use std::collections::BTreeSet;

use tideload_base::{Error, ErrorKind, Result};
use tideload_catalog::{Replace, Selection, StoredTable};
use tideload_formats::convert::Change;
use tideload_operators::{Changed, MAX_REJECTS, Reject, Tally};

use super::claimed::Claimed;
use super::ledger::Ledger;
use crate::job::request::{Request, RowSource};
use crate::query::{describe_blank_rows, describe_dropped_member};

/// How many partitions a warning names.
const NAMED_PARTITIONS: usize = 10;
const FILES_LOOKED_AT_FIRST: usize = 500;

/// The place and the cause of a bad row.
pub(super) fn describe_reject(tally: &Tally, reject: &Reject) -> String {
    let unit = if reject.is_text { "line" } else { "row" };
    let mut place = tally.input_name(reject.input).to_owned();
    if let Some(member) = &reject.member {
        place += &format!(", member {member}");
    }
    place += &format!(", {unit} {}", reject.line);
    if let Some(column) = &reject.column {
        place += &format!(", column {column}");
    }
    format!("{place}: {}", reject.reason)
}

/// Keeps the rejected rows in a file, and puts the warnings in the job's record. `goes_on` says whether the load
/// goes on despite its bad rows.
pub(super) fn record_warnings(job: &mut Claimed, ledger: &Ledger, goes_on: bool) {
    let Some(setup) = &ledger.setup else {
        return;
    };
    let tally = &ledger.tally;
    let rejects = write_rejects(job, tally);
    let mut warnings = Vec::new();
    for (note, input) in &tally.notes {
        warnings.push(format!("{}: {note}", tally.input_name(*input)));
    }
    warnings.extend(
        setup
            .totals
            .get()
            .and_then(|totals| totals.empty_files.warning()),
    );
    if tally.blank_rows > 0 {
        warnings.push(describe_blank_rows(tally.blank_rows));
    }
    for (column, changes) in &tally.changes {
        for (change, changed) in changes {
            warnings.push(describe_change(column, *change, changed));
        }
    }
    if goes_on && let Some(first) = tally.rejects.first() {
        let start = match (job.request.rejects, &rejects) {
            (Some(table), _) => {
                let name = &job.request.tables[table].definition.name;
                format!(
                    "{} bad row(s) were filtered. They are in the table {name}",
                    tally.filtered
                )
            }
            (None, Some(path)) => describe_filtered(tally.filtered, path),
            (None, None) => format!("{} bad row(s) were filtered", tally.filtered),
        };
        warnings.push(format!(
            "{start}, starting with {}",
            describe_reject(tally, first)
        ));
    }
    if job.request.settings.discards {
        warnings.push("sink = discard: the rows were dropped, and no table has changed".to_owned());
    }
    job.lease.record.details.rejects = rejects;
    job.lease.record.details.warnings = [job.warned.clone(), warnings].concat();
}

/// Returns the path of the file, if there is one. A load does not fail for want of it.
fn write_rejects(job: &mut Claimed, tally: &Tally) -> Option<String> {
    if tally.rejects.is_empty() || job.request.settings.dry_run {
        return None;
    }
    let mut text = String::new();
    for reject in &tally.rejects {
        let line = format!(
            "Reason: {}. src line [{}];",
            describe_reject(tally, reject),
            reject.raw
        );
        text += &line.replace('\r', "\\r").replace('\n', "\\n");
        text.push('\n');
    }
    let directory = job.context.engine.warehouse.directory().join(".rejected");
    let path = directory.join(format!("{}.log", job.lease.record.id));
    if let Err(error) =
        std::fs::create_dir_all(directory).and_then(|()| std::fs::write(&path, text))
    {
        job.warn(format!(
            "cannot keep the rejected rows in {}: {error}",
            path.display()
        ));
        return None;
    }
    Some(path.display().to_string())
}

/// The lines of a file of rejected rows.
pub(crate) fn read_rejects(path: &str) -> Result<Vec<String>> {
    match std::fs::read_to_string(path) {
        Ok(text) => Ok(text.lines().map(str::to_owned).collect()),
        Err(error) => Err(Error::new(
            ErrorKind::Storage,
            format_args!("cannot read {path}: {error}"),
        )),
    }
}

fn describe_change(column: &str, change: Change, changed: &Changed) -> String {
    let what = match change {
        Change::Cut => "cut to fit the type",
        Change::Rounded => "rounded",
        Change::CenturyAssumed => "given a century (00 to 69 mean 20xx)",
        Change::TooLong => "cut to the column's length",
        Change::Invalid => "made NULL",
        Change::ZoneAssumed => {
            "read in China's time, since the timezone setting has no CST of its own"
        }
        Change::MemberDropped => return describe_dropped_member(column, &changed.example),
    };
    let values = if changed.count == 1 {
        "value was"
    } else {
        "values were"
    };
    let mut warning = format!("column {column}: {} {values} {what}", changed.count);
    if !changed.example.is_empty() {
        warning += &format!(", such as {:?}", changed.example);
    }
    warning
}

fn describe_filtered(count: u64, path: &str) -> String {
    let start = if count == 1 {
        "1 bad row was filtered. It is".to_owned()
    } else if count as usize <= MAX_REJECTS {
        format!("{count} bad rows were filtered. They are")
    } else {
        format!("{count} bad rows were filtered. The first {MAX_REJECTS} are")
    };
    format!("{start} in {path}")
}

/// Has an error about bad rows name the first. The workers know that rows were bad, but only the whole tally knows
/// which came first.
pub(super) fn explain(job: &Claimed, ledger: &Ledger, error: Error) -> Error {
    let tally = &ledger.tally;
    let (Some(first), ErrorKind::Quality) = (tally.rejects.first(), error.kind) else {
        return error;
    };
    let settings = &job.request.settings;
    let mut message = describe_reject(tally, first) + "\n";
    if settings.tolerates_bad_rows() {
        let rows = tally.filtered + tally.loaded;
        let ratio = settings.max_filter_ratio();
        message += &format!(
            "{} of {rows} rows are bad, which is above max_filter_ratio {ratio}",
            tally.filtered
        );
    } else {
        message += "No bad row is allowed: to skip some, set max_filter_ratio";
    }
    if let Some(path) = &job.lease.record.details.rejects {
        message += &format!(". The rejected rows are in {path}");
    }
    Error::new(ErrorKind::Quality, message)
}

/// Without a PARTITION clause, Doris's INSERT OVERWRITE empties the whole table, and ours replaces only the
/// partitions that get rows. On a Doris table, this names those where the two differ.
pub(super) fn partitions_left(request: &Request, ledger: &Ledger) -> Option<String> {
    let (RowSource::Insert(insert), [Replace::Touched, ..]) = (&request.rows, &request.replace[..])
    else {
        return None;
    };
    let table = &request.tables[0].definition;
    if table.doris.as_ref().is_none_or(|doris| doris.is_implied)
        || insert.detects_partitions
        || !insert.partitions.is_empty()
    {
        return None;
    }
    let left = match PartitionsLeft::find(&request.tables[0], ledger) {
        Ok(left) => left,
        Err(error) => {
            return Some(format!(
                "other partitions of {} keep their rows, and cannot be listed: {error}",
                table.name
            ));
        }
    };
    if left.names.is_empty() {
        return None;
    }
    let mut names: Vec<String> = left.names.iter().take(NAMED_PARTITIONS).cloned().collect();
    if !left.are_all {
        names.push("and more".to_owned());
    } else if left.names.len() > NAMED_PARTITIONS {
        names.push(format!("and {} more", left.names.len() - NAMED_PARTITIONS));
    }
    Some(format!(
        "these partitions of {} got no rows and keep their old ones, where Doris would empty them: {}. To empty \
         them, SET overwrite_scope = 'table'. To keep them without this warning, write PARTITION(*)",
        table.name,
        names.join(", ")
    ))
}

/// The partitions that a table had before a load, and that got no rows from it.
struct PartitionsLeft {
    names: BTreeSet<String>,
    are_all: bool,
}

impl PartitionsLeft {
    /// Looks only at as many of the table's files as a warning needs.
    fn find(stored: &StoredTable, ledger: &Ledger) -> Result<Self> {
        let table = &stored.definition;
        let mut enough_files = FILES_LOOKED_AT_FIRST;
        loop {
            let selected = stored.select(Selection {
                enough_files: Some(enough_files),
                ..Selection::default()
            })?;
            let files = selected.files.iter();
            let mut names: BTreeSet<String> = files
                .map(|file| table.partition_name(&file.partition))
                .collect();
            for file in &ledger.published {
                names.remove(&table.partition_name(&file.partition));
            }
            let are_all = selected.files.len() < enough_files || selected.skipped_files == 0;
            if are_all || names.len() > NAMED_PARTITIONS {
                return Ok(Self { names, are_all });
            }
            enough_files *= 4;
        }
    }
}
