//! Lists of `"key" = "value"` pairs.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Keys keep their spelling, and are looked up in any case. Whoever understands a key takes it out, so what
/// remains was understood by no one.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Properties(pub BTreeMap<String, String>);

/// Whether the value of this property must never be stored or shown.
pub fn is_secret(key: &str) -> bool {
    let key = key.to_ascii_lowercase().replace(['-', '.'], "_");
    [
        "secret",
        "password",
        "token",
        "access_key",
        "accesskey",
        "keytab",
    ]
    .iter()
    .any(|word| key.contains(word))
        || key
            .replace("credentials_provider", "")
            .contains("credential")
}

/// ". Did you mean x?" for the nearest of `known`, if one is near.
pub fn suggestion<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let scored = known.into_iter().map(|name| {
        (
            strsim::jaro_winkler(&unknown.to_lowercase(), &name.to_lowercase()),
            name,
        )
    });
    let nearest = scored
        .filter(|(score, _)| *score > 0.75)
        .max_by(|one, other| one.0.total_cmp(&other.0));
    nearest
        .map(|(_, name)| format!(". Did you mean {name}?"))
        .unwrap_or_default()
}

pub fn parse_flag(value: &str) -> Option<bool> {
    match value.trim().to_ascii_lowercase().as_str() {
        "true" | "1" | "on" => Some(true),
        "false" | "0" | "off" => Some(false),
        _ => None,
    }
}

impl Properties {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(own, _)| own.eq_ignore_ascii_case(key))
            .map(|(_, value)| value.as_str())
    }

    pub fn take(&mut self, key: &str) -> Option<String> {
        self.0
            .extract_if(.., |own, _| own.eq_ignore_ascii_case(key))
            .last()
            .map(|(_, value)| value)
    }

    pub fn take_if(&mut self, is_wanted: impl Fn(&str) -> bool) -> Self {
        Self(
            self.0
                .extract_if(.., |key, _| is_wanted(&key.to_ascii_lowercase()))
                .collect(),
        )
    }

    pub fn take_flag(&mut self, key: &str) -> Result<Option<bool>> {
        let parse = |value: String| {
            parse_flag(&value).ok_or_else(|| {
                Error::statement(format_args!("{key} is true or false, not {value:?}"))
            })
        };
        self.take(key).map(parse).transpose()
    }

    pub fn take_number<T: FromStr>(&mut self, key: &str) -> Result<Option<T>> {
        let parse = |value: String| {
            value.trim().parse().map_err(|_| {
                Error::statement(format_args!(
                    "{key} cannot be {value:?}: it is a whole number"
                ))
            })
        };
        self.take(key).map(parse).transpose()
    }

    /// Adds the pairs whose keys are not here yet.
    pub fn fill_from(&mut self, others: &Self) {
        for (key, value) in &others.0 {
            if self.get(key).is_none() {
                self.0.insert(key.clone(), value.clone());
            }
        }
    }

    /// Fails on the first key that is left.
    pub fn refuse_rest(&self, what: &str, known: &[&str]) -> Result<()> {
        let unknown = |key: &String| {
            Error::statement(format_args!(
                "{key} is not {what}{}",
                suggestion(key, known.iter().copied())
            ))
        };
        self.0.keys().next().map_or(Ok(()), |key| Err(unknown(key)))
    }
}

impl fmt::Debug for Properties {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_map()
            .entries(
                self.0
                    .iter()
                    .map(|(key, value)| (key, if is_secret(key) { "***" } else { value })),
            )
            .finish()
    }
}
