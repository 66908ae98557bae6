//! Nested values as Python prints them, and so as pandas writes them to CSV: `['a', None]`,
//! `{'k': 1}`, and NumPy's `['a' 'b']`.

use tideload_base::ColumnType;

use super::parts::{Part, Parts};

/// The calls that only name the type of their first argument.
const WRAPPERS: [&str; 4] = ["array", "Decimal", "Timestamp", "UUID"];
/// Calls nest at most this deep.
const MAX_CALLS: usize = 4;

pub(super) fn split<'a>(text: &'a [u8], kind: &ColumnType) -> Option<Parts<'a>> {
    match (text, kind) {
        (
            [b'[', inner @ .., b']'] | [b'(', inner @ .., b')'] | [b'{', inner @ .., b'}'],
            ColumnType::Array(_),
        ) => items(inner, 0).map(Parts::Elements),
        ([b'{', inner @ .., b'}'], _) => dictionary(inner).map(Parts::Entries),
        ([b'[', inner @ .., b']'], ColumnType::Map(..)) => pairs(inner).map(Parts::Entries),
        _ => None,
    }
}

/// Reads values that commas or spaces separate.
fn items(text: &[u8], calls: usize) -> Option<Vec<Part<'_>>> {
    let mut rest = text.trim_ascii();
    let mut items = Vec::new();
    while !rest.is_empty() {
        items.push(take_value(&mut rest, calls)?);
        take_gap(&mut rest)?;
    }
    Some(items)
}

fn dictionary(text: &[u8]) -> Option<Vec<(Part<'_>, Part<'_>)>> {
    let mut rest = text.trim_ascii();
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let key = take_value(&mut rest, 0)?;
        rest = rest.strip_prefix(b":")?.trim_ascii_start();
        entries.push((key, take_value(&mut rest, 0)?));
        take_gap(&mut rest)?;
    }
    Some(entries)
}

/// Reads a map as PyArrow gives it to pandas, which is as a list of tuples.
fn pairs(text: &[u8]) -> Option<Vec<(Part<'_>, Part<'_>)>> {
    let mut rest = text.trim_ascii();
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let tuple = take_brackets(&mut rest)?;
        let [key, value] = items(tuple.strip_prefix(b"(")?.strip_suffix(b")")?, 0)?
            .try_into()
            .ok()?;
        entries.push((key, value));
        take_gap(&mut rest)?;
    }
    Some(entries)
}

/// Moves past the comma or the spaces after a value.
fn take_gap(rest: &mut &[u8]) -> Option<()> {
    let before = rest.len();
    *rest = rest.trim_ascii_start();
    *rest = rest.strip_prefix(b",").unwrap_or(rest).trim_ascii_start();
    (rest.is_empty() || rest.len() < before).then_some(())
}

fn take_value<'a>(rest: &mut &'a [u8], calls: usize) -> Option<Part<'a>> {
    match rest.first()? {
        b'\'' | b'"' => return Some(Part::Text(take_string(rest)?.into_bytes())),
        b'[' | b'(' | b'{' => return Some(Part::Text(take_brackets(rest)?.to_vec())),
        _ => {}
    }
    let is_in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-._".contains(byte);
    let (word, after) = rest.split_at(rest.iter().take_while(is_in_word).count());
    *rest = after;
    let name = str::from_utf8(word).ok()?;
    if rest.starts_with(b"(") && calls < MAX_CALLS {
        let arguments = take_brackets(rest)?;
        return call(name, &arguments[1..arguments.len() - 1], calls + 1);
    }
    match name {
        "None" | "NaT" => Some(Part::Null),
        "True" | "np.True_" => Some(Part::Json("true")),
        "False" | "np.False_" => Some(Part::Json("false")),
        _ => name.parse::<f64>().is_ok().then_some(Part::Number(word)),
    }
}

fn call<'a>(name: &str, mut arguments: &'a [u8], calls: usize) -> Option<Part<'a>> {
    if WRAPPERS.contains(&name) || name.starts_with("np.") {
        return take_value(&mut arguments, calls);
    }
    if name != "datetime.date" && name != "datetime.datetime" {
        return None;
    }
    let mut numbers = [0u32; 7];
    for (index, item) in items(arguments, calls)?.iter().enumerate() {
        *numbers.get_mut(index)? = str::from_utf8(item.as_name()).ok()?.parse().ok()?;
    }
    let [year, month, day, hour, minute, second, micros] = numbers;
    let mut text = format!("{year:04}-{month:02}-{day:02}");
    if name == "datetime.datetime" {
        text += &format!(" {hour:02}:{minute:02}:{second:02}.{micros:06}");
    }
    Some(Part::Text(text.into_bytes()))
}

fn take_string(rest: &mut &[u8]) -> Option<String> {
    let quote = *rest.split_off_first()?;
    let mut value = Vec::new();
    loop {
        match *rest.split_off_first()? {
            byte if byte == quote => return String::from_utf8(value).ok(),
            b'\\' => value.extend(take_escaped(rest)?.encode_utf8(&mut [0; 4]).as_bytes()),
            byte => value.push(byte),
        }
    }
}

/// Reads what follows a backslash. Only what Python prints is understood.
fn take_escaped(rest: &mut &[u8]) -> Option<char> {
    let digits = match *rest.split_off_first()? {
        b'n' => return Some('\n'),
        b'r' => return Some('\r'),
        b't' => return Some('\t'),
        mark @ (b'\\' | b'\'' | b'"') => return Some(mark.into()),
        b'x' => 2,
        b'u' => 4,
        b'U' => 8,
        _ => return None,
    };
    let code = str::from_utf8(rest.split_off(..digits)?).ok()?;
    char::from_u32(u32::from_str_radix(code, 16).ok()?)
}

/// Takes a value in brackets as it is written.
fn take_brackets<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let whole = *rest;
    let mut depth = 0;
    loop {
        match rest.first()? {
            b'\'' | b'"' => {
                take_string(rest)?;
                continue;
            }
            b'[' | b'(' | b'{' => depth += 1,
            b']' | b')' | b'}' => depth -= 1,
            _ => {}
        }
        *rest = &rest[1..];
        if depth <= 0 {
            return Some(&whole[..whole.len() - rest.len()]);
        }
    }
}
