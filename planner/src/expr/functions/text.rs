//! The functions that measure, cut and join text. Positions count characters.

use tideload_base::ColumnType;

use super::{INT, Registry, TEXT};
use crate::expr::compiled;
use crate::expr::row_function::Takes::{Bytes, Int, Text};
use crate::expr::row_function::{Gives, Row, RowValue};

pub(super) fn add(all: &mut Registry) {
    all.add("concat", &[Text], 1..=usize::MAX, TEXT, concat);
    all.add("length octet_length", &[Bytes], 1..=1, INT, |row| {
        Some(RowValue::Int(row.bytes(0)?.len() as i64))
    });
    all.add("ascii", &[Bytes], 1..=1, INT, |row| {
        Some(RowValue::Int(
            row.bytes(0)?.first().copied().unwrap_or(0).into(),
        ))
    });
    all.add("replace", &[Text], 3..=3, TEXT, |row| {
        let text = row.text(0)?;
        let old = row.text(1)?;
        if old.is_empty() || !text.contains(old) {
            return Some(RowValue::Text(text.into()));
        }
        Some(RowValue::owned(text.replace(old, row.text(2)?)))
    });
    all.add("find_in_set", &[Text], 2..=2, INT, |row| {
        let list = row.text(1)?;
        let wanted = row.text(0)?;
        let place = list
            .split(',')
            .position(|item| item == wanted && !list.is_empty());
        Some(RowValue::Int(place.map_or(0, |place| place as i64 + 1)))
    });
    all.add("left", &[Text, Int], 2..=2, TEXT, |row| {
        let text = row.text(0)?;
        Some(RowValue::Text(
            text[..bytes_of_first(text, row.int(1)?.max(0) as usize)].into(),
        ))
    });
    all.add("right", &[Text, Int], 2..=2, TEXT, |row| {
        let text = row.text(0)?;
        let kept = text.char_indices().rev().take(row.int(1)?.max(0) as usize);
        Some(RowValue::Text(
            text[kept.last().map_or(text.len(), |(at, _)| at)..].into(),
        ))
    });
    all.add("trim_both", &[Text], 2..=2, TEXT, |row| {
        let end = row.text(1)?;
        Some(RowValue::Text(
            row.text(0)?
                .trim_start_matches(end)
                .trim_end_matches(end)
                .into(),
        ))
    });
    all.add("trim_leading", &[Text], 2..=2, TEXT, |row| {
        Some(RowValue::Text(
            row.text(0)?.trim_start_matches(row.text(1)?).into(),
        ))
    });
    all.add("trim_trailing", &[Text], 2..=2, TEXT, |row| {
        Some(RowValue::Text(
            row.text(0)?.trim_end_matches(row.text(1)?).into(),
        ))
    });
    let map = ColumnType::Map(ColumnType::String.into(), ColumnType::String.into());
    all.add("str_to_map", &[Text], 1..=3, Gives::Type(map), str_to_map);
    all.add("substr substring mid", &[Text, Int], 2..=3, TEXT, substr);
    all.add("locate", &[Text, Text, Int], 2..=3, INT, locate);
    all.add("split_part", &[Text, Text, Int], 3..=3, TEXT, split_part);
    all.add(
        "regexp_extract",
        &[Text, Text, Int],
        3..=3,
        TEXT,
        regexp_extract,
    );
}

fn concat<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let mut joined = String::new();
    for index in 0..row.count() {
        joined += row.text(index)?;
    }
    Some(RowValue::owned(joined))
}

/// Computes `substr(text, position[, length])`. Positions count characters from 1, or from the end
/// if they are negative.
fn substr<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let value = row.text(0)?;
    let position = row.int(1)?;
    let skipped = if position > 0 {
        position as usize - 1
    } else {
        // A position before the start gives an empty text.
        let from_end = position.unsigned_abs() as usize;
        let characters = value.chars().count();
        characters.checked_sub(from_end).unwrap_or(characters)
    };
    let length = match row.int(2) {
        Some(length) => length.max(0) as usize,
        None => usize::MAX,
    };
    let rest = &value[bytes_of_first(value, skipped)..];
    Some(RowValue::Text(rest[..bytes_of_first(rest, length)].into()))
}

/// Returns how many bytes so many of a text's first characters take.
fn bytes_of_first(text: &str, characters: usize) -> usize {
    let if_ascii = characters.min(text.len());
    if text.as_bytes()[..if_ascii].is_ascii() {
        return if_ascii;
    }
    text.char_indices()
        .nth(characters)
        .map_or(text.len(), |(at, _)| at)
}

/// Computes `locate(part, text[, start])`: the position in characters from 1, or 0 if it is not there.
fn locate<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let value = row.text(1)?;
    let start = row.int(2).unwrap_or(1);
    if start < 1 || start as usize - 1 > value.chars().count() {
        return Some(RowValue::Int(0));
    }
    let rest = &value[bytes_of_first(value, start as usize - 1)..];
    let position = match rest.find(row.text(0)?) {
        Some(at) => rest[..at].chars().count() as i64 + start,
        None => 0,
    };
    Some(RowValue::Int(position))
}

/// Computes `split_part(text, separator, number)`. A negative number counts from the end.
fn split_part<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let value = row.text(0)?;
    let separator = row.text(1)?;
    let number = row.int(2)?;
    if separator.is_empty() || number == 0 {
        return None;
    }
    let index = number.unsigned_abs() as usize - 1;
    let part = if number > 0 {
        value.split(separator).nth(index)?
    } else {
        value.rsplit(separator).nth(index)?
    };
    Some(RowValue::Text(part.into()))
}

/// Computes `regexp_extract(text, pattern, group)`, which is empty if nothing matches.
fn regexp_extract<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let value = row.text(0)?;
    let regex = compiled::regex(row.text(1)?)?;
    let group = usize::try_from(row.int(2)?).ok()?;
    let found = regex.captures(value).and_then(|groups| groups.get(group));
    Some(RowValue::Text(
        found.map_or("", |found| found.as_str()).into(),
    ))
}

/// Computes `str_to_map(text[, between pairs[, between key and value]])`. Of two equal keys, the
/// later holds.
fn str_to_map<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let between_pairs = row.text(1).unwrap_or(",");
    let within_pair = row.text(2).unwrap_or(":");
    if between_pairs.is_empty() || within_pair.is_empty() {
        return None;
    }
    let mut map = serde_json::Map::new();
    for pair in row
        .text(0)?
        .split(between_pairs)
        .filter(|pair| !pair.is_empty())
    {
        match pair.split_once(within_pair) {
            Some((key, value)) => map.insert(key.to_owned(), value.into()),
            None => map.insert(pair.to_owned(), serde_json::Value::Null),
        };
    }
    Some(RowValue::owned(serde_json::Value::Object(map).to_string()))
}
