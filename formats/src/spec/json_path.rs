//! Paths into a JSON document, such as `$.order.items[0]."unit price"`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::json_object::{check_syntax, elements, entries};

/// A path of keys and indexes that leads to one value of a JSON document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JsonPath {
    text: String,
    steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Step {
    Key(String),
    Index(usize),
}

impl JsonPath {
    /// Returns the text of the value at this path. An error means that the document is not JSON.
    pub fn find<'a>(&self, document: &'a str) -> serde_json::Result<Option<&'a str>> {
        let mut value = document.trim();
        for step in &self.steps {
            let Some(found) = step.follow(value)? else {
                return Ok(None);
            };
            value = found;
        }
        if self.steps.is_empty() {
            check_syntax(value)?;
        }
        Ok(Some(value))
    }

    /// Returns the last key, which names the column in a table function.
    pub(crate) fn last_key(&self) -> Option<&str> {
        for step in self.steps.iter().rev() {
            if let Step::Key(key) = step {
                return Some(key);
            }
        }
        None
    }
}

impl Step {
    /// Returns the part of `value` that this step leads to, if it has one.
    fn follow<'a>(&self, value: &'a str) -> serde_json::Result<Option<&'a str>> {
        match self {
            Self::Key(key) if value.starts_with('{') => {
                let entry = entries(value)?.into_iter().find(|(name, _)| name == key);
                Ok(entry.map(|(_, value)| value))
            }
            Self::Index(index) if value.starts_with('[') => {
                Ok(elements(value)?.get(*index).copied())
            }
            _ => {
                check_syntax(value)?;
                Ok(None)
            }
        }
    }
}

impl FromStr for JsonPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some(steps) = parse_steps(text) else {
            return Err(format!(
                "{text:?} is not a JSON path of keys and indexes, such as $.order.items[0]"
            ));
        };
        Ok(Self {
            text: text.to_owned(),
            steps,
        })
    }
}

fn parse_steps(text: &str) -> Option<Vec<Step>> {
    let mut rest = text.trim().strip_prefix('$')?;
    let mut steps = Vec::new();
    while !rest.is_empty() && rest != "." {
        steps.push(take_step(&mut rest)?);
    }
    Some(steps)
}

/// Parses the step at the start of `rest`, and moves `rest` past it.
fn take_step(rest: &mut &str) -> Option<Step> {
    let text = *rest;
    if let Some(opened) = text.strip_prefix('[').or_else(|| text.strip_prefix(".[")) {
        let (inside, after) = opened.split_once(']')?;
        *rest = after;
        return step_in_brackets(inside);
    }
    if let Some(quoted) = text.strip_prefix(".\"") {
        let (key, after) = quoted.split_once('"')?;
        *rest = after;
        return Some(Step::Key(key.into()));
    }
    let name = text.strip_prefix('.')?;
    let key_end = name.find(['.', '[']).unwrap_or(name.len());
    let (key, after) = name.split_at(key_end);
    if key.is_empty() || key == "*" {
        return None;
    }
    *rest = after;
    Some(Step::Key(key.into()))
}

/// Brackets hold either a quoted key or an index.
fn step_in_brackets(inside: &str) -> Option<Step> {
    if let Some(opened) = inside.strip_prefix(['\'', '"'])
        && let Some(key) = opened.strip_suffix(['\'', '"'])
    {
        return Some(Step::Key(key.into()));
    }
    inside.parse().ok().map(Step::Index)
}

impl fmt::Display for JsonPath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}
