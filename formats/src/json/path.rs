//! Paths such as `$.order.items[0]."unit price"`.

use std::fmt;
use std::str::FromStr;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Entries;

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
    /// The text of the value at this path. An error means that the document is not JSON.
    pub fn find<'a>(&self, document: &'a str) -> serde_json::Result<Option<&'a str>> {
        let mut value = document.trim();
        for step in &self.steps {
            let found = match (step, value.as_bytes().first()) {
                (Step::Key(key), Some(b'{')) => {
                    let Entries(entries) = serde_json::from_str(value)?;
                    entries
                        .into_iter()
                        .find(|(name, _)| name == key)
                        .map(|(_, value)| value)
                }
                (Step::Index(index), Some(b'[')) => serde_json::from_str::<Vec<&RawValue>>(value)?
                    .get(*index)
                    .copied(),
                _ => serde_json::from_str(value).map(|IgnoredAny| None)?,
            };
            let Some(found) = found else { return Ok(None) };
            value = found.get();
        }
        if self.steps.is_empty() {
            serde_json::from_str::<IgnoredAny>(value)?;
        }
        Ok(Some(value))
    }

    /// The last key, which names the column in a table function.
    pub(super) fn last_key(&self) -> Option<&str> {
        self.steps.iter().rev().find_map(|step| {
            if let Step::Key(key) = step {
                Some(key.as_str())
            } else {
                None
            }
        })
    }
}

impl FromStr for JsonPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (mut rest, mut steps) = (text.trim().strip_prefix('$')?, Vec::new());
            while !rest.is_empty() && rest != "." {
                let (step, after) = if let Some(inside) =
                    rest.strip_prefix('[').or_else(|| rest.strip_prefix(".["))
                {
                    let (index, after) = inside.split_once(']')?;
                    let key = index
                        .strip_prefix(['\'', '"'])
                        .and_then(|key| key.strip_suffix(['\'', '"']));
                    (
                        key.map_or_else(
                            || index.parse().ok().map(Step::Index),
                            |key| Some(Step::Key(key.into())),
                        )?,
                        after,
                    )
                } else if let Some(quoted) = rest.strip_prefix(".\"") {
                    quoted
                        .split_once('"')
                        .map(|(key, after)| (Step::Key(key.into()), after))?
                } else {
                    let name = rest.strip_prefix('.')?;
                    let (key, after) = name.split_at(name.find(['.', '[']).unwrap_or(name.len()));
                    (!key.is_empty() && key != "*").then(|| (Step::Key(key.into()), after))?
                };
                steps.push(step);
                rest = after;
            }
            Some(Self {
                text: text.to_owned(),
                steps,
            })
        };
        parse().ok_or_else(|| {
            format!("{text:?} is not a JSON path of keys and indexes, such as $.order.items[0]")
        })
    }
}

impl fmt::Display for JsonPath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}
