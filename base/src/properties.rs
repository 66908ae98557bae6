//! Lists of `"key" = "value"` pairs.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A property whose key holds one of these words is a secret.
const SECRET_WORDS: [&str; 7] = [
    "secret",
    "password",
    "token",
    "access_key",
    "accesskey",
    "account_key",
    "keytab",
];

/// A name is suggested only if at most one in so many of its letters must change.
const LETTERS_PER_SLIP: usize = 3;
const MAX_SLIPS: usize = 3;

/// A set of properties. Keys keep their spelling, and are looked up in any case.
///
/// Code that understands a key takes it out, so whatever remains was understood by no one.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Properties(
    /// The value of each key.
    pub BTreeMap<String, String>,
);

/// Returns whether the value of this property must never be stored or shown.
pub fn is_secret(key: &str) -> bool {
    let key = key.to_ascii_lowercase().replace(['-', '.'], "_");
    if SECRET_WORDS.iter().any(|word| key.contains(word)) {
        return true;
    }
    // The name of a credentials provider is no secret.
    key.replace("credentials_provider", "")
        .contains("credential")
}

/// Returns ". Did you mean x?" for the nearest of the `known` names, or an empty string if none is
/// near.
pub fn suggestion<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let unknown = unknown.to_lowercase();
    let mut nearest = None;
    let mut fewest_slips = usize::MAX;
    for name in known {
        if let Some(slips) = slips_between(&unknown, &name.to_lowercase())
            && slips <= fewest_slips
        {
            nearest = Some(name);
            fewest_slips = slips;
        }
    }
    match nearest {
        Some(name) => format!(". Did you mean {name}?"),
        None => String::new(),
    }
}

/// Counts the letters that are wrong, missing, added or swapped, if the names are near. A name that
/// is most of the other is near too.
fn slips_between(one: &str, other: &str) -> Option<usize> {
    let shorter = one.len().min(other.len());
    let longer = one.len().max(other.len());
    if longer > 2 * shorter {
        return None;
    }
    let slips = strsim::osa_distance(one, other);
    let is_part = shorter > MAX_SLIPS && (one.contains(other) || other.contains(one));
    (is_part || slips <= MAX_SLIPS.min(longer / LETTERS_PER_SLIP)).then_some(slips)
}

/// Parses `true`, `1` or `on`, and `false`, `0` or `off`, in any case.
pub fn parse_flag(value: &str) -> Option<bool> {
    match value.trim().to_ascii_lowercase().as_str() {
        "true" | "1" | "on" => Some(true),
        "false" | "0" | "off" => Some(false),
        _ => None,
    }
}

impl Properties {
    /// Returns the value of a key.
    pub fn get(&self, key: &str) -> Option<&str> {
        for (own_key, value) in &self.0 {
            if own_key.eq_ignore_ascii_case(key) {
                return Some(value);
            }
        }
        None
    }

    /// Removes a key in all its spellings, and returns the value of the one that sorts last.
    pub fn take(&mut self, key: &str) -> Option<String> {
        let removed = self
            .0
            .extract_if(.., |own_key, _| own_key.eq_ignore_ascii_case(key));
        let (_, value) = removed.last()?;
        Some(value)
    }

    /// Removes and returns the pairs whose keys pass a test. The test sees each key in lower case.
    pub fn take_if(&mut self, is_wanted: impl Fn(&str) -> bool) -> Self {
        let removed = self
            .0
            .extract_if(.., |key, _| is_wanted(&key.to_ascii_lowercase()));
        Self(removed.collect())
    }

    /// Removes a key, and parses its value as [`parse_flag`] does.
    pub fn take_flag(&mut self, key: &str) -> Result<Option<bool>> {
        let Some(value) = self.take(key) else {
            return Ok(None);
        };
        match parse_flag(&value) {
            Some(flag) => Ok(Some(flag)),
            None => Err(Error::statement(format_args!(
                "{key} is true or false, not {value:?}"
            ))),
        }
    }

    /// Removes a key, and parses its value as a whole number.
    pub fn take_number<T: FromStr>(&mut self, key: &str) -> Result<Option<T>> {
        let Some(value) = self.take(key) else {
            return Ok(None);
        };
        match value.trim().parse() {
            Ok(number) => Ok(Some(number)),
            Err(_) => Err(Error::statement(format_args!(
                "{key} cannot be {value:?}: it is a whole number"
            ))),
        }
    }

    /// Adds the pairs whose keys are not here yet.
    pub fn fill_from(&mut self, others: &Self) {
        for (key, value) in &others.0 {
            if self.get(key).is_none() {
                self.0.insert(key.clone(), value.clone());
            }
        }
    }

    /// Fails if any key is left. The message says that the key is not `what`, and suggests the
    /// nearest of the `known` keys.
    pub fn refuse_rest(&self, what: &str, known: &[&str]) -> Result<()> {
        let Some(key) = self.0.keys().next() else {
            return Ok(());
        };
        let hint = suggestion(key, known.iter().copied());
        Err(Error::statement(format_args!("{key} is not {what}{hint}")))
    }
}

/// Prints the pairs with the values of secrets hidden.
impl fmt::Debug for Properties {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut map = out.debug_map();
        for (key, value) in &self.0 {
            let shown = if is_secret(key) { "***" } else { value };
            map.entry(key, &shown);
        }
        map.finish()
    }
}
