//! Matches the fields of a statement to the columns of a source file, by their names.

use arrow::datatypes::Fields;
use foldhash::{HashMap, HashSet};
use tideload_base::{Error, Result};

use crate::excerpt::abridge;
use crate::spec::ReadSpec;

/// Returns the file's column for each field of the spec. The fields of a table are left to their
/// own projection.
pub(super) fn match_fields(
    spec: &ReadSpec,
    columns: &Fields,
    notes: &mut Vec<String>,
) -> Result<Vec<Option<usize>>> {
    if spec.fields.iter().all(|field| field.in_table.is_some()) {
        return Ok(vec![None; spec.fields.len()]);
    }
    let names: Vec<String> = columns
        .iter()
        .map(|column| column.name().to_lowercase())
        .collect();
    let mut by_exact_name = HashMap::default();
    let mut by_lower_case = HashMap::default();
    for (index, (column, name)) in columns.iter().zip(&names).enumerate() {
        by_exact_name.entry(column.name()).or_insert(index);
        by_lower_case.entry(name).or_insert(index);
    }
    let mut sources = Vec::with_capacity(spec.fields.len());
    for field in &spec.fields {
        let exact = by_exact_name.get(&field.name);
        sources.push(
            exact
                .or_else(|| by_lower_case.get(&field.name.to_lowercase()))
                .copied(),
        );
    }
    let matches_none = sources.iter().all(Option::is_none);
    // Hive once wrote ORC without names.
    if matches_none
        && names.len() == sources.len()
        && names.iter().all(|name| name.starts_with("_col"))
    {
        return Ok((0..names.len()).map(Some).collect());
    }
    if let Some(new_fields) = &spec.new_fields
        && !matches_none
        && let Some(new) = new_fields.check(names.iter())?
    {
        notes.push(format!("the file has columns that are not loaded: {new}"));
    }
    if let Some(known) = &spec.inferred_columns {
        let known: HashSet<String> = known.iter().map(|name| name.to_lowercase()).collect();
        let others: Vec<&str> = names
            .iter()
            .map(String::as_str)
            .filter(|name| !known.contains(*name))
            .collect();
        if !others.is_empty() {
            notes.push(format!(
                "the first files lack {}, which is not read. To read it, list all the columns in csv_schema",
                abridge(others.join(", ").as_bytes())
            ));
        }
    }
    for wanted in &spec.wanted {
        let field = &spec.fields[wanted.field];
        if sources[wanted.field].is_some() || field.in_table.is_some() {
            continue;
        }
        if matches_none || !field.optional {
            let names = abridge(names.join(", ").as_bytes());
            return Err(Error::source(format_args!(
                "the file has no column {}. Its columns are {names}",
                field.name
            )));
        }
        let stand_in = field.default.as_deref().unwrap_or("NULL");
        notes.push(format!(
            "there is no column {}, so it is loaded as {stand_in}",
            field.name
        ));
    }
    Ok(sources)
}
