//! Finds where the rows of a JSON file are.

use serde_json::{Map, Value};
use tideload_base::{Properties, Result};

use super::sample::{SAMPLE_BYTES, Sample, Sampler, with_option};

/// Samples the file as JSON, in the form that breaks the fewest records. Returns `None` if no form
/// makes most of the records into rows.
pub(super) fn best_sample(
    sampler: &Sampler,
    base: &Properties,
    doubts: &mut Vec<String>,
) -> Result<Option<Sample>> {
    let by_line = with_option(base, "format", "json");
    let across_lines = with_option(&by_line, "read_json_by_line", "false");
    let in_array = with_option(&by_line, "strip_outer_array", "true");
    let mut samples = Vec::new();
    for options in [by_line, across_lines, in_array.clone()] {
        if let Ok(sample) = sampler.read(options, SAMPLE_BYTES)
            && sample.rows() > sample.broken
        {
            samples.push(sample);
        }
    }
    let Some(mut sample) = samples.into_iter().min_by_key(|sample| sample.broken) else {
        return Ok(None);
    };
    if let Some(key) = key_of_rows(&sample) {
        doubts.push(format!(
            "The rows are taken from the array {key}. The rest of the document is not loaded."
        ));
        sample = sampler.read(
            with_option(&in_array, "json_root", &path_to("$", &key)),
            SAMPLE_BYTES,
        )?;
    }
    if let Some(paths) = paths_of_features(&sample) {
        sample = sampler.read(
            with_option(
                &sample.options,
                "jsonpaths",
                &Value::from(paths).to_string(),
            ),
            SAMPLE_BYTES,
        )?;
    }
    Ok(Some(sample))
}

fn path_to(parent: &str, key: &str) -> String {
    if key
        .chars()
        .all(|letter| letter.is_alphanumeric() || letter == '_')
        && !key.is_empty()
    {
        return format!("{parent}.{key}");
    }
    format!("{parent}.\"{key}\"")
}

/// Returns the key of the longest array of objects, if the file is one object around such an array.
fn key_of_rows(sample: &Sample) -> Option<String> {
    if sample.rows() != 1 || sample.options.get("strip_outer_array").is_some() {
        return None;
    }
    let mut best = None;
    let mut most_rows = 0;
    for (name, values) in sample.names.iter().zip(&sample.columns) {
        let rows: Vec<Map<String, Value>> =
            serde_json::from_str(values[0].as_deref().unwrap_or_default()).unwrap_or_default();
        if rows.len() > most_rows && (rows.len() > 1 || name == "features") {
            most_rows = rows.len();
            best = Some(name.clone());
        }
    }
    best
}

/// Returns a path for each property of GeoJSON features, and for their geometry.
fn paths_of_features(sample: &Sample) -> Option<Vec<String>> {
    let column =
        |name: &str| Some(&sample.columns[sample.names.iter().position(|own| own == name)?]);
    if !column("type")?
        .iter()
        .all(|value| value.as_deref() == Some("Feature"))
    {
        return None;
    }
    let mut keys = Map::new();
    for properties in column("properties")?.iter().flatten() {
        keys.extend(serde_json::from_str::<Map<String, Value>>(properties).ok()?);
    }
    if keys.keys().any(|key| key.contains('"')) {
        return None;
    }
    let mut paths: Vec<String> = keys
        .keys()
        .map(|key| path_to("$.properties", key))
        .collect();
    for name in sample
        .names
        .iter()
        .filter(|name| !["type", "properties"].contains(&name.as_str()))
    {
        paths.push(path_to("$", name));
    }
    Some(paths)
}
