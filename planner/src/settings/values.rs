//! Reads the values of settings. `None` means that the text is not such a value.

use serde::de::DeserializeOwned;

pub(super) fn choice<T: Copy>(value: &str, choices: &[(&str, T)]) -> Option<T> {
    choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(value))
        .map(|(_, choice)| *choice)
}

pub(super) fn variant<T: DeserializeOwned>(value: &str) -> Option<T> {
    serde_json::from_value(value.to_lowercase().into()).ok()
}

pub(super) fn or_none<T>(value: &str, parse: fn(&str) -> Option<T>) -> Option<Option<T>> {
    if value.eq_ignore_ascii_case("none") {
        Some(None)
    } else {
        parse(value).map(Some)
    }
}

pub(super) fn count(value: &str) -> Option<usize> {
    value.parse().ok().filter(|count| *count > 0)
}

pub(super) fn seconds(value: &str) -> Option<f64> {
    value
        .parse()
        .ok()
        .filter(|seconds| *seconds > 0.0 && *seconds < 1e9)
}

pub(super) fn ratio(value: &str) -> Option<u64> {
    // A double prints as the shortest decimal that means it, which is the one that the user wrote.
    let plain = value
        .parse::<f64>()
        .ok()
        .filter(|ratio| (0.0..=1.0).contains(ratio))?
        .abs()
        .to_string();
    let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
    format!("{whole}{fraction:0<18.18}").parse().ok()
}

/// Bytes above 0, from `4096`, `512MiB` or `1.5G`. Every unit is a power of 1024, as in Doris.
pub fn parse_size(value: &str) -> Option<u64> {
    let lower = value.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(
        lower
            .find(|c: char| c.is_ascii_alphabetic())
            .unwrap_or(lower.len()),
    );
    let unit = unit
        .strip_suffix("ib")
        .filter(|unit| !unit.is_empty())
        .or(unit.strip_suffix('b'))
        .unwrap_or(unit);
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|known| *known == unit)?;
    let bytes = number.trim().parse::<f64>().ok()? * 1024f64.powi(power as i32);
    (1.0..1e18).contains(&bytes).then_some(bytes as u64)
}
