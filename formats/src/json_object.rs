//! Splits a JSON object or array into the unparsed text of its values.
//!
//! `NaN`, `Infinity` and `-Infinity` pass for numbers, because Python and Spark write them.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

/// A JSON string, which is borrowed unless it has escapes.
#[derive(Deserialize)]
pub(crate) struct Key<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Returns the keys and values of an object, in order.
pub(crate) fn entries(text: &str) -> serde_json::Result<Vec<(Cow<'_, str>, &str)>> {
    if let Ok(Entries(entries)) = serde_json::from_str(text) {
        return Ok(entries);
    }
    let finite = with_finite_numbers(text);
    let Entries(entries) = serde_json::from_str(&finite)?;
    let mut restored = Vec::with_capacity(entries.len());
    for (key, value) in entries {
        restored.push((
            Cow::Owned(key.into_owned()),
            same_part(value, &finite, text),
        ));
    }
    Ok(restored)
}

/// Returns the elements of an array.
pub(crate) fn elements(text: &str) -> serde_json::Result<Vec<&str>> {
    if let Ok(elements) = serde_json::from_str::<Vec<&RawValue>>(text) {
        return Ok(elements.into_iter().map(RawValue::get).collect());
    }
    let finite = with_finite_numbers(text);
    let elements: Vec<&RawValue> = serde_json::from_str(&finite)?;
    Ok(elements
        .into_iter()
        .map(|element| same_part(element.get(), &finite, text))
        .collect())
}

/// Fails unless a text is one value.
pub(crate) fn check_syntax(text: &str) -> serde_json::Result<()> {
    if serde_json::from_str::<IgnoredAny>(text).is_err() {
        serde_json::from_str::<IgnoredAny>(&with_finite_numbers(text))?;
    }
    Ok(())
}

/// Puts a number of the same length in the place of each `NaN` and `Infinity` outside strings.
fn with_finite_numbers(text: &str) -> String {
    let mut finite = String::with_capacity(text.len());
    let mut is_in_string = false;
    let mut is_escaped = false;
    while let Some(letter) = text[finite.len()..].chars().next() {
        let rest = &text[finite.len()..];
        if !is_in_string && rest.starts_with("NaN") {
            finite.push_str("0e0");
        } else if !is_in_string && rest.starts_with("Infinity") {
            finite.push_str("0e000000");
        } else {
            is_in_string ^= letter == '"' && !is_escaped;
            is_escaped = letter == '\\' && !is_escaped;
            finite.push(letter);
        }
    }
    finite
}

/// Returns the part of `original` that lies where `part` does in `copy`.
fn same_part<'a>(part: &str, copy: &str, original: &'a str) -> &'a str {
    let start = part.as_ptr().addr() - copy.as_ptr().addr();
    &original[start..start + part.len()]
}

struct Entries<'a>(Vec<(Cow<'a, str>, &'a str)>);

impl<'de> Deserialize<'de> for Entries<'de> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_map(Entries(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries<'de> {
    type Value = Self;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some((Key(key), value)) = object.next_entry::<Key, &RawValue>()? {
            self.0.push((key, value.get()));
        }
        Ok(self)
    }
}
