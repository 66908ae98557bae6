//! Partitions by name: their definitions, the clause that chooses some, and ALTER TABLE.

use chrono::NaiveDateTime;
use sqlparser::tokenizer::Token;
use tideload_formats::convert::Zone;
use tideload_formats::convert::temporal::Moment;

use crate::ast::{DeclaredPartition, PartitionChoice};
use crate::syntax::{Cursor, Fault, Parsed};
use crate::{Limit, NamedPartition, PartitionValues, Unit};

/// The most partitions that one series may declare, as in Doris.
const MAX_SERIES: usize = 4096;

fn limit(cursor: &mut Cursor) -> Parsed<Limit> {
    if cursor.eat("MAXVALUE") {
        Ok(Limit::Max)
    } else if cursor.eat("NULL") {
        Ok(Limit::Null)
    } else {
        Ok(Limit::Value(cursor.text_or_bare("a value")?))
    }
}

fn partition_name(cursor: &mut Cursor) -> Parsed<String> {
    let place = cursor.place();
    let name = cursor.name()?;
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if (1..=64).contains(&name.len()) && name.bytes().all(is_allowed) {
        return Ok(name);
    }
    let message = "a partition's name is 1 to 64 letters, digits, hyphens and underscores";
    Err(Fault::at(place, message))
}

/// Parses values in brackets, or one value without.
fn tuple(cursor: &mut Cursor) -> Parsed<Vec<Limit>> {
    if *cursor.peek(0) == Token::LParen {
        cursor.list(limit)
    } else {
        Ok(vec![limit(cursor)?])
    }
}

/// Parses the definition of a partition, after the word PARTITION.
pub(super) fn named_partition(cursor: &mut Cursor) -> Parsed<DeclaredPartition> {
    let if_not_exists = cursor.eat("IF NOT EXISTS");
    let name = partition_name(cursor)?;
    let follows_previous = cursor.eat("VALUES LESS THAN");
    let values = if follows_previous {
        PartitionValues::Range(Vec::new(), tuple(cursor)?)
    } else if cursor.eat("VALUES IN") {
        PartitionValues::List(cursor.list(tuple)?)
    } else if cursor.eat("VALUES") {
        cursor.expect_token(Token::LBracket)?;
        let lower = tuple(cursor)?;
        cursor.expect_token(Token::Comma)?;
        let upper = tuple(cursor)?;
        cursor.expect_token(Token::RParen)?;
        PartitionValues::Range(lower, upper)
    } else {
        PartitionValues::List(Vec::new())
    };
    Ok(DeclaredPartition {
        partition: NamedPartition { name, values },
        follows_previous,
        if_not_exists,
    })
}

/// A value at which one partition of a series ends and the next starts.
struct Boundary {
    value: String,
    /// The name of the partition that starts here.
    name: String,
}

/// Parses `(from) TO (to) INTERVAL n [unit]`, after the word FROM.
pub(super) fn partition_series(cursor: &mut Cursor) -> Parsed<Vec<DeclaredPartition>> {
    let place = cursor.place();
    let from = tuple(cursor)?;
    cursor.expect("TO")?;
    let to = tuple(cursor)?;
    cursor.expect("INTERVAL")?;
    let step = cursor.number(1..=i32::MAX as u64)? as i64;
    let unit = Unit::named(&cursor.peek(0).to_string());
    if unit.is_some() {
        cursor.advance();
    }
    let boundaries = boundaries(&from, &to, step, unit).unwrap_or_default();
    if !(2..=MAX_SERIES + 1).contains(&boundaries.len()) {
        let message = format!(
            "a series goes up by integers, or by a unit of time, in 1 to {MAX_SERIES} partitions"
        );
        return Err(Fault::at(place, message));
    }
    let mut declared = Vec::new();
    for pair in boundaries.windows(2) {
        let lower = vec![Limit::Value(pair[0].value.clone())];
        let upper = vec![Limit::Value(pair[1].value.clone())];
        declared.push(DeclaredPartition {
            partition: NamedPartition {
                name: pair[0].name.clone(),
                values: PartitionValues::Range(lower, upper),
            },
            follows_previous: false,
            if_not_exists: false,
        });
    }
    Ok(declared)
}

/// Returns the boundaries of a series, both ends included, or `None` if the ends are not numbers
/// or times. A series that is too long is cut off just past the limit.
fn boundaries(
    from: &[Limit],
    to: &[Limit],
    step: i64,
    unit: Option<Unit>,
) -> Option<Vec<Boundary>> {
    let [Limit::Value(from)] = from else {
        return None;
    };
    let [Limit::Value(to)] = to else {
        return None;
    };
    match unit {
        Some(unit) => Some(time_boundaries(time(from)?, time(to)?, step, unit)),
        None => Some(integer_boundaries(
            from.parse().ok()?,
            to.parse().ok()?,
            step,
        )),
    }
}

fn integer_boundaries(from: i128, to: i128, step: i64) -> Vec<Boundary> {
    let mut starts: Vec<i128> = (from..to)
        .step_by(step as usize)
        .take(MAX_SERIES + 1)
        .collect();
    starts.push(to);
    let mut boundaries = Vec::new();
    for start in starts {
        let end = to.min(start.saturating_add(step.into()));
        boundaries.push(Boundary {
            value: start.to_string(),
            name: format!("p_{start}_{end}"),
        });
    }
    boundaries
}

fn time_boundaries(from: NaiveDateTime, to: NaiveDateTime, step: i64, unit: Unit) -> Vec<Boundary> {
    let boundary = |time: NaiveDateTime| Boundary {
        value: time.to_string().trim_end_matches(" 00:00:00").to_owned(),
        name: format!("p_{}", time.format(unit.name_format())),
    };
    let mut boundaries = Vec::new();
    for count in 0..=MAX_SERIES as i64 {
        match unit.add(from, count * step) {
            Some(start) if start < to => boundaries.push(boundary(start)),
            _ => break,
        }
    }
    boundaries.push(boundary(to));
    boundaries
}

fn time(text: &str) -> Option<NaiveDateTime> {
    let (micros, _) = Moment::parse(text.as_bytes())?.date_time(Zone::UTC, 0)?;
    Some(chrono::DateTime::from_timestamp_micros(micros)?.naive_utc())
}

/// Parses Doris's `PARTITION (p1, p2)` or Hive's `PARTITION (day = 'x', hour)`, if it is there.
pub(super) fn partition_clause(cursor: &mut Cursor) -> Parsed<PartitionChoice> {
    cursor.refuse(
        &["TEMPORARY"],
        "to replace partitions at once, use INSERT OVERWRITE or write_mode",
    )?;
    if cursor.eat("PARTITION") || cursor.eat("PARTITIONS") {
        partition_choice(cursor)
    } else {
        Ok(Vec::new())
    }
}

pub(super) fn partition_choice(cursor: &mut Cursor) -> Parsed<PartitionChoice> {
    if *cursor.peek(0) != Token::LParen {
        return Ok(vec![(cursor.name()?, None)]);
    }
    let mut choice = Vec::new();
    cursor.list(|cursor| add_to_choice(cursor, &mut choice))?;
    Ok(choice)
}

/// Parses `name`, `name = value` or `*`, which chooses nothing.
fn add_to_choice(cursor: &mut Cursor, choice: &mut PartitionChoice) -> Parsed<()> {
    if cursor.eat_token(Token::Mul) {
        return Ok(());
    }
    let name = cursor.name()?;
    let mut value = None;
    if cursor.eat_token(Token::Eq) {
        value = Some(cursor.text_or_bare("a value")?);
    }
    choice.push((name, value));
    Ok(())
}
