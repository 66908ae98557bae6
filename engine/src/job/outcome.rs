//! Puts into words what became of a load's rows: the warnings, and the file of rejected rows.

use std::collections::BTreeSet;
use std::path::Path;

use tideload_base::{Error, ErrorKind, Result};
use tideload_catalog::Replace;
use tideload_formats::convert::Change;
use tideload_operators::{MAX_REJECTS, Reject, Tally};
use tideload_planner::LoadPlan;

use super::Listener;
use super::request::{Request, Rows};
use super::run::Work;

/// How many partitions a warning names.
const NAMED_PARTITIONS: usize = 10;

pub(super) fn describe_reject(plan: &LoadPlan, reject: &Reject) -> String {
    let (input, unit) = (
        plan.inputs[reject.input].name(),
        if reject.is_text { "line" } else { "row" },
    );
    let column = reject
        .column
        .as_ref()
        .map(|column| format!(", column {column}"))
        .unwrap_or_default();
    format!("{input}, {unit} {}{column}: {}", reject.line, reject.reason)
}

/// Returns the path of the file, if there is one. A load does not fail for want of it.
pub(super) fn write_rejects(
    warehouse: &Path,
    job: i64,
    plan: &LoadPlan,
    tally: &Tally,
    listener: &mut dyn Listener,
) -> Option<String> {
    tally.rejects.first()?;
    let line = |reject: &Reject| {
        let line = format!(
            "Reason: {}. src line [{}];",
            describe_reject(plan, reject),
            reject.raw
        );
        line.replace('\r', "\\r").replace('\n', "\\n") + "\n"
    };
    let (directory, text) = (
        warehouse.join(".rejected"),
        tally.rejects.iter().map(line).collect::<String>(),
    );
    let path = directory.join(format!("{job}.log"));
    let written = std::fs::create_dir_all(directory).and_then(|()| std::fs::write(&path, text));
    written
        .inspect_err(|error| {
            listener.warn(&format!(
                "cannot keep the rejected rows in {}: {error}",
                path.display()
            ))
        })
        .ok()?;
    Some(path.display().to_string())
}

pub(crate) fn read_rejects(path: &str) -> Result<Vec<String>> {
    let text = std::fs::read_to_string(path);
    let text = text.map_err(|error| {
        Error::new(
            ErrorKind::Storage,
            format_args!("cannot read {path}: {error}"),
        )
    })?;
    Ok(text.lines().map(str::to_owned).collect())
}

/// `rejects` is given if the load goes on despite them.
pub(super) fn warnings(plan: &LoadPlan, tally: &Tally, rejects: Option<&str>) -> Vec<String> {
    let mut warnings: Vec<String> = tally
        .notes
        .iter()
        .map(|(note, input)| format!("{}: {note}", plan.inputs[*input].name()))
        .collect();
    for (column, changes) in &tally.changes {
        for (change, changed) in changes {
            let what = match change {
                Change::Cut => "cut to fit the type",
                Change::Rounded => "rounded",
                Change::CenturyAssumed => "given a century (00 to 69 mean 20xx)",
                Change::TooLong => "cut to the column's length",
                Change::Invalid => "made NULL",
            };
            let values = if changed.count == 1 {
                "value was"
            } else {
                "values were"
            };
            let example = Some(&changed.example)
                .filter(|text| !text.is_empty())
                .map(|text| format!(", such as {text:?}"));
            warnings.push(format!(
                "column {column}: {} {values} {what}{}",
                changed.count,
                example.unwrap_or_default()
            ));
        }
    }
    if let Some((path, first)) = rejects.zip(tally.rejects.first()) {
        let (count, first) = (tally.filtered, describe_reject(plan, first));
        let (rows, kept) = match count {
            1 => ("row was", "It is".to_owned()),
            _ if count as usize <= MAX_REJECTS => ("rows were", "They are".to_owned()),
            _ => ("rows were", format!("The first {MAX_REJECTS} are")),
        };
        warnings.push(format!(
            "{count} bad {rows} filtered. {kept} in {path}, starting with {first}"
        ));
    }
    warnings
}

/// Without a PARTITION clause, Doris's INSERT OVERWRITE empties the whole table, and ours replaces only the
/// partitions that get rows. On a Doris table, this names those where the two differ.
pub(super) fn partitions_left(request: &Request, work: &Work) -> Option<String> {
    let (Rows::Insert(insert), [Replace::Touched]) = (&request.rows, &request.replace[..]) else {
        return None;
    };
    let table = &request.tables[0].definition;
    if table.doris.is_none() || insert.detects_partitions || !insert.partitions.is_empty() {
        return None;
    }
    let before = work.seen.first()?.iter().flatten();
    let mut left: BTreeSet<String> = before
        .map(|file| table.partition_name(&file.partition))
        .collect();
    for file in &work.published {
        left.remove(&table.partition_name(&file.partition));
    }
    let mut names: Vec<&str> = left
        .iter()
        .take(NAMED_PARTITIONS)
        .map(String::as_str)
        .collect();
    let more = format!("and {} more", left.len() - names.len());
    if left.len() > names.len() {
        names.push(&more);
    }
    (!left.is_empty()).then(|| {
        format!(
            "these partitions of {} got no rows and keep their old ones, where Doris would empty them: {}. To empty \
             them, SET overwrite_scope = 'table'. To keep them without this warning, write PARTITION(*)",
            table.name,
            names.join(", ")
        )
    })
}
