//! EXPLAIN of a load, which plans it and runs nothing.

use indicatif::HumanBytes;
use tideload_base::Result;
use tideload_planner::{Input, mappings, shape};

use super::arrivals::Arrivals;
use super::prepare::{Draft, Feed, add_new_columns};
use super::request::Request;
use crate::context::Context;

/// How many files are named.
const NAMED_FILES: usize = 10;

/// How much an explanation has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Detail {
    /// The operators alone, as EXPLAIN SHAPE PLAN has them.
    Shape,
    /// The files, the columns and the partitioning too.
    Full,
}

pub(crate) fn explain(
    request: &Request,
    detail: Detail,
    context: &Context,
    notes: &mut Vec<String>,
) -> Result<Vec<String>> {
    let mut request = request.clone();
    let mut skipped = None;
    if request.settings.new_files_only {
        let arrivals = Arrivals::find(&request, &|| context.interruption.check())?;
        if arrivals.count() == 0 {
            return Ok(vec![format!(
                "files: none to load, {} skipped",
                arrivals.skipped
            )]);
        }
        skipped = Some(arrivals.skipped);
        request.chosen_files = Some(arrivals.lists);
    } else if request.lacks_files(context)? {
        return Ok(vec!["files: none to load".to_owned()]);
    }
    add_new_columns(&mut request, context, notes)?;
    let mut draft = Draft::new(&request, context, notes)?;
    let mut files = Vec::new();
    if detail == Detail::Full {
        draft.sources.finish_listing()?;
        files = describe_files(&draft.sources.listed, skipped);
    }
    let relation = draft.sources.relation;
    let prepared = draft.complete(&[], Default::default(), context)?;
    let query = match &prepared.feed {
        Feed::Query(query) => query.lines(),
        _ => Vec::new(),
    };
    let mut lines = shape(&prepared.plan, relation, &query);
    if detail == Detail::Full {
        lines.extend(files);
        lines.extend(mappings(&prepared.plan));
    }
    Ok(lines)
}

fn describe_files(inputs: &[Input], skipped: Option<u64>) -> Vec<String> {
    let files: Vec<_> = inputs.iter().filter_map(Input::file).collect();
    if files.is_empty() {
        return Vec::new();
    }
    let bytes = HumanBytes(files.iter().map(|file| file.size).sum());
    let mut lines = vec![format!("files: {} to load ({bytes})", files.len())];
    if let Some(skipped) = skipped {
        lines[0] += &format!(", {skipped} skipped");
    }
    for file in files.iter().take(NAMED_FILES) {
        lines.push(format!("  {} ({})", file.name(), HumanBytes(file.size)));
    }
    if files.len() > NAMED_FILES {
        lines.push(format!("  and {} more", files.len() - NAMED_FILES));
    }
    lines
}
