//! Reads the values of settings. `None` means that the text is not such a value.

use serde::de::DeserializeOwned;

/// Looks `value` up among the names in `choices`, ignoring case.
pub(super) fn choice<T: Copy>(value: &str, choices: &[(&str, T)]) -> Option<T> {
    for (name, meaning) in choices {
        if name.eq_ignore_ascii_case(value) {
            return Some(*meaning);
        }
    }
    None
}

/// Reads the name of an enum's variant, as serde spells it.
pub(super) fn variant<T: DeserializeOwned>(value: &str) -> Option<T> {
    serde_json::from_value(value.to_lowercase().into()).ok()
}

/// Reads the word `none` as `Some(None)`, and anything else with `parse`.
pub(super) fn or_none<T>(value: &str, parse: fn(&str) -> Option<T>) -> Option<Option<T>> {
    if value.eq_ignore_ascii_case("none") {
        Some(None)
    } else {
        parse(value).map(Some)
    }
}

/// Reads a whole number above 0.
pub(super) fn count(value: &str) -> Option<usize> {
    value.parse().ok().filter(|count| *count > 0)
}

/// Reads a number of seconds above 0, which may have a fraction.
pub(super) fn seconds(value: &str) -> Option<f64> {
    value
        .parse()
        .ok()
        .filter(|seconds| *seconds > 0.0 && *seconds < 1e9)
}

/// Reads a number from 0 to 1, in units of 10^-18.
pub(super) fn ratio(value: &str) -> Option<u64> {
    let ratio: f64 = value.parse().ok()?;
    if !(0.0..=1.0).contains(&ratio) {
        return None;
    }
    // A double prints as the shortest decimal that means it, which is the one that the user wrote.
    let plain = ratio.abs().to_string();
    let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
    format!("{whole}{fraction:0<18.18}").parse().ok()
}

/// Reads a number of bytes above 0, such as `4096`, `512MiB` or `1.5G`. Every unit is a power of
/// 1024, as in Doris.
pub fn parse_size(value: &str) -> Option<u64> {
    let lower = value.trim().to_ascii_lowercase();
    let first_letter = lower.find(|c: char| c.is_ascii_alphabetic());
    let (number, unit) = lower.split_at(first_letter.unwrap_or(lower.len()));
    let power = match unit {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 1,
        "m" | "mb" | "mib" => 2,
        "g" | "gb" | "gib" => 3,
        "t" | "tb" | "tib" => 4,
        _ => return None,
    };
    let bytes = number.trim().parse::<f64>().ok()? * 1024f64.powi(power);
    if (1.0..1e18).contains(&bytes) {
        Some(bytes as u64)
    } else {
        None
    }
}
