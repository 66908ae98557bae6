//! The properties with which a value that the usual grammar refuses might be read.

use super::quoted;
use crate::convert::Spelling;

/// The words that files use for a missing value, in lower case.
pub const NULL_WORDS: [&str; 22] = [
    "null", "\\n", "na", "n/a", "#n/a", "<na>", "none", "nan", "nat", "nil", "(null)", "-", "--",
    ".", "..", "?", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!",
];
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];
const COUNTS: [&str; 6] = [
    "epoch_days",
    "spreadsheet",
    "epoch_seconds",
    "epoch_millis",
    "epoch_micros",
    "epoch_nanos",
];

/// Some properties of one field, by their names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Candidate(pub Vec<(&'static str, String)>);

impl Candidate {
    /// Makes the property that reads these texts as NULL, if there are any.
    pub fn of_nulls(texts: &[&str]) -> Self {
        match texts {
            [] => Self::default(),
            [only] => Self(vec![("null_format", (*only).to_owned())]),
            _ => Self(vec![(
                "null_format",
                serde_json::Value::from(texts).to_string(),
            )]),
        }
    }

    /// Spells each property, for one field, as SQL does.
    pub fn pairs_for(&self, field: &str) -> Vec<String> {
        let pairs = self.0.iter();
        pairs
            .map(|(name, value)| {
                format!("{} = {}", quoted(&format!("{name}.{field}")), quoted(value))
            })
            .collect()
    }

    /// Spells the clause that sets the properties for one field.
    pub fn clause_for(&self, field: &str) -> String {
        format!("PROPERTIES ({})", self.pairs_for(field).join(", "))
    }

    /// Returns a spelling with these properties added, unless they are refused.
    pub fn added_to(&self, spelling: &Spelling) -> Option<Spelling> {
        let mut spelling = spelling.clone();
        for (name, value) in &self.0 {
            spelling.set(name, value).ok()?;
        }
        spelling.check().ok()?;
        Some(spelling)
    }
}

/// Returns the ways to write a number that has the marks of this text, the simplest first.
pub fn number_candidates(text: &str) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    if text.contains(',') {
        candidates.push(Candidate(vec![("decimal_separator", ",".into())]));
    }
    for group in [',', '.', ' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}', '_'] {
        for point in ['.', ','] {
            if group != point && text.contains(group) {
                candidates.push(Candidate(vec![
                    ("decimal_separator", point.into()),
                    ("thousands_separator", group.into()),
                ]));
            }
        }
    }
    candidates
}

/// Returns the formats that have the shape of a text. `property` is the one that takes them.
pub fn time_candidates(text: &str, property: &'static str) -> Vec<Candidate> {
    let mut formats = patterns_like(text);
    if text
        .bytes()
        .all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte))
    {
        formats.extend(COUNTS.map(String::from));
    }
    formats
        .into_iter()
        .map(|format| Candidate(vec![(property, format)]))
        .collect()
}

/// A part of a pattern that is being made for a text.
enum Piece {
    Known(String),
    /// A number of the date, which has so many digits. It may be the year, the month or the day.
    Number(usize),
}

fn patterns_like(text: &str) -> Vec<String> {
    if text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return vec!["%d%m%Y".into(), "%m%d%Y".into()];
    }
    let Some(pieces) = pieces_of(text) else {
        return Vec::new();
    };
    let numbers = pieces
        .iter()
        .filter(|piece| matches!(piece, Piece::Number(_)))
        .count();
    let has_month = pieces
        .iter()
        .any(|piece| matches!(piece, Piece::Known(code) if code == "%b" || code == "%M"));
    let orders: &[&str] = match (numbers, has_month) {
        (3, false) => &["dmy", "mdy", "ymd"],
        (2, false) => &["ym", "my"],
        (2, true) => &["dy", "yd"],
        (1, true) => &["y"],
        _ => &[],
    };
    orders
        .iter()
        .filter_map(|order| pattern_in_order(&pieces, order))
        .collect()
}

/// Makes the pattern in which the numbers are the parts that `order` has the first letters of.
fn pattern_in_order(pieces: &[Piece], order: &str) -> Option<String> {
    let mut parts = order.chars();
    let mut pattern = String::new();
    for piece in pieces {
        pattern += match piece {
            Piece::Known(text) => text,
            Piece::Number(digits) => match (parts.next()?, digits) {
                ('y', 4) => "%Y",
                // Without a day, two digits could as well be one.
                ('y', 2) if order.contains('d') => "%y",
                ('m', ..=2) => "%m",
                ('d', ..=2) => "%d",
                _ => return None,
            },
        };
    }
    Some(pattern)
}

fn pieces_of(text: &str) -> Option<Vec<Piece>> {
    let mut pieces = Vec::new();
    let mut rest = text;
    let mut has_time = false;
    while let Some(first) = rest.chars().next() {
        let digits = count_while(rest, u8::is_ascii_digit);
        let letters = count_while(rest, u8::is_ascii_alphabetic);
        let has_year = pieces
            .iter()
            .filter(|piece| matches!(piece, Piece::Number(_)))
            .count()
            >= 2;
        if has_time && has_year {
            // What is left can only be a zone, which may follow any pattern.
            break;
        }
        if (1..=2).contains(&digits) && rest[digits..].starts_with(':') && !has_time {
            pieces.push(Piece::Known(take_time(&mut rest)));
            has_time = true;
        } else if digits > 0 {
            pieces.push(Piece::Number(digits));
            rest = &rest[digits..];
        } else if letters > 0 {
            pieces.push(Piece::Known(code_of_word(&rest[..letters])?.to_owned()));
            rest = &rest[letters..];
        } else if first != '%' {
            pieces.push(Piece::Known(first.into()));
            rest = &rest[first.len_utf8()..];
        } else {
            return None;
        }
    }
    Some(pieces)
}

fn count_while(text: &str, test: fn(&u8) -> bool) -> usize {
    text.bytes().take_while(test).count()
}

fn code_of_word(word: &str) -> Option<&'static str> {
    let word = word.to_lowercase();
    for (names, long, short) in [(&MONTHS[..], "%M", "%b"), (&WEEKDAYS[..], "%W", "%a")] {
        if names.contains(&word.as_str()) {
            return Some(long);
        }
        if names.iter().any(|name| name[..3] == word) {
            return Some(short);
        }
    }
    (word == "t").then_some("T")
}

/// Takes a time of day, with its AM or PM, and returns its pattern.
fn take_time(rest: &mut &str) -> String {
    *rest = &rest[count_while(rest, u8::is_ascii_digit)..];
    let mut pattern = String::new();
    for (mark, code) in [(':', "%i"), (':', "%s"), ('.', "%f")] {
        if let Some(after) = rest.strip_prefix(mark) {
            *rest = &after[count_while(after, u8::is_ascii_digit)..];
            pattern += &format!("{mark}{code}");
        }
    }
    let after_spaces = rest.trim_start();
    let half = after_spaces.get(..2).unwrap_or_default();
    if !half.eq_ignore_ascii_case("am") && !half.eq_ignore_ascii_case("pm") {
        return format!("%H{pattern}");
    }
    let gap = if after_spaces.len() < rest.len() {
        " "
    } else {
        ""
    };
    *rest = &after_spaces[2..];
    format!("%h{pattern}{gap}%p")
}
