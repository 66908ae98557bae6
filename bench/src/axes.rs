//! Turns the lists in a sweep file into every combination of their values.

use std::collections::BTreeMap;

use toml::{Table, Value};

use crate::Result;

/// A sweep with more cases than this would never end, and is surely a slip.
pub(crate) const MAX_CASES: usize = 100_000;

/// One value for each key of a table.
#[derive(Clone, Default)]
pub(crate) struct Combination {
    pub values: Table,
    /// The values that came from lists, as text.
    pub varied: BTreeMap<String, String>,
}

/// Writes a value as `--set` takes it.
pub(crate) fn text_of(value: &Value) -> String {
    match value.as_str() {
        Some(text) => text.to_owned(),
        None => serde_json::json!(value).to_string(),
    }
}

/// Reads a number, or a size such as `64MiB`.
pub(crate) fn number_in(text: &str) -> Option<f64> {
    let size = || tideload_planner::parse_size(text).map(|size| size as f64);
    text.parse().ok().or_else(size)
}

/// Lists the combinations of a table in which any value may be a list.
pub(crate) fn combinations(table: &Table) -> Result<Vec<Combination>> {
    let mut all = vec![Combination::default()];
    for (name, given) in table {
        let choices = match given {
            Value::Array(list) => &list[..],
            single => std::slice::from_ref(single),
        };
        if choices.is_empty() {
            return Err(format!("the list of {name} is empty").into());
        }
        if all.len() * choices.len() > MAX_CASES {
            return Err(format!("its lists make more than {MAX_CASES} cases").into());
        }
        let mut longer = Vec::new();
        for earlier in &all {
            for choice in choices {
                let mut combination = earlier.clone();
                combination.values.insert(name.clone(), choice.clone());
                if given.is_array() {
                    combination.varied.insert(name.clone(), text_of(choice));
                }
                longer.push(combination);
            }
        }
        all = longer;
    }
    Ok(all)
}
