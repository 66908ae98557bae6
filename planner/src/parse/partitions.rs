//! Partitions by name: their definitions, the clause that chooses some, and ALTER TABLE.

use chrono::NaiveDateTime;
use sqlparser::tokenizer::Token;
use tideload_formats::convert::Zone;
use tideload_formats::convert::temporal::Moment;

use super::cursor::{Cursor, Fault, Parsed};
use crate::ast::{Alteration, DeclaredPartition, PartitionChoice, Statement};
use crate::{Limit, NamedPartition, PartitionValues, Unit};

/// As in Doris.
const MAX_SERIES: usize = 4096;

fn limit(cursor: &mut Cursor) -> Parsed<Limit> {
    Ok(match () {
        () if cursor.eat("MAXVALUE") => Limit::Max,
        () if cursor.eat("NULL") => Limit::Null,
        () => Limit::Value(cursor.text_or_bare("a value")?),
    })
}

/// In brackets, or one value without.
fn tuple(cursor: &mut Cursor) -> Parsed<Vec<Limit>> {
    if *cursor.peek(0) == Token::LParen {
        cursor.list(limit)
    } else {
        Ok(vec![limit(cursor)?])
    }
}

/// After the word PARTITION.
pub(super) fn named_partition(cursor: &mut Cursor) -> Parsed<DeclaredPartition> {
    let if_not_exists = cursor.eat("IF NOT EXISTS");
    let (place, name) = (cursor.place(), cursor.name()?);
    if !(1..=64).contains(&name.len())
        || !name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    {
        return Err(Fault {
            place,
            message: "a partition's name is 1 to 64 letters, digits, hyphens and underscores"
                .into(),
        });
    }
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

/// `(from) TO (to) INTERVAL n [unit]`, after the word FROM.
pub(super) fn partition_series(cursor: &mut Cursor) -> Parsed<Vec<DeclaredPartition>> {
    let (place, from) = (cursor.place(), tuple(cursor)?);
    cursor.expect("TO")?;
    let to = tuple(cursor)?;
    cursor.expect("INTERVAL")?;
    let step = cursor.number(1..=i32::MAX as u64)? as i64;
    let unit = Unit::named(&cursor.peek(0).to_string()).inspect(|_| cursor.advance());
    let time = |text: &str| {
        let (micros, _) = Moment::parse(text.as_bytes())?.date_time(Zone::UTC, 0)?;
        chrono::DateTime::from_timestamp_micros(micros).map(|time| time.naive_utc())
    };
    // Each bound with the name of the partition that starts at it.
    let bounds = || -> Option<Vec<(String, String)>> {
        let ([Limit::Value(from)], [Limit::Value(to)]) = (&from[..], &to[..]) else {
            return None;
        };
        let Some(unit) = unit else {
            let (from, to): (i128, i128) = (from.parse().ok()?, to.parse().ok()?);
            let starts = (from..to).step_by(step as usize).take(MAX_SERIES + 1);
            return Some(
                starts
                    .chain([to])
                    .map(|at| {
                        (
                            at.to_string(),
                            format!("p_{at}_{}", to.min(at.saturating_add(step.into()))),
                        )
                    })
                    .collect(),
            );
        };
        let (from, to) = (time(from)?, time(to)?);
        let starts = (0..=MAX_SERIES as i64)
            .map_while(|count| unit.add(from, count * step).filter(|start| *start < to));
        let show = |at: NaiveDateTime| at.to_string().trim_end_matches(" 00:00:00").to_owned();
        Some(
            starts
                .chain([to])
                .map(|at| (show(at), format!("p_{}", at.format(unit.name_format()))))
                .collect(),
        )
    };
    let Some(bounds) = bounds().filter(|bounds| (2..=MAX_SERIES + 1).contains(&bounds.len()))
    else {
        return Err(Fault {
            place,
            message: format!(
                "a series goes up by integers, or by a unit of time, in 1 to {MAX_SERIES} partitions"
            ),
        });
    };
    let declare = |pair: &[(String, String)]| {
        let values = PartitionValues::Range(
            vec![Limit::Value(pair[0].0.clone())],
            vec![Limit::Value(pair[1].0.clone())],
        );
        DeclaredPartition {
            partition: NamedPartition {
                name: pair[0].1.clone(),
                values,
            },
            follows_previous: false,
            if_not_exists: false,
        }
    };
    Ok(bounds.windows(2).map(declare).collect())
}

/// Doris's `PARTITION (p1, p2)` or Hive's `PARTITION (day = 'x', hour)`, if it is there.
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

fn partition_choice(cursor: &mut Cursor) -> Parsed<PartitionChoice> {
    if *cursor.peek(0) != Token::LParen {
        return Ok(vec![(cursor.name()?, None)]);
    }
    let item = |cursor: &mut Cursor| match cursor.eat_token(Token::Mul) {
        true => Ok(None),
        false => Ok(Some((
            cursor.name()?,
            cursor
                .eat_token(Token::Eq)
                .then(|| cursor.text_or_bare("a value"))
                .transpose()?,
        ))),
    };
    Ok(cursor.list(item)?.into_iter().flatten().collect())
}

/// After the words ALTER TABLE.
pub(super) fn alter_table(cursor: &mut Cursor) -> Parsed<Statement> {
    let table = cursor.table_name()?;
    let alteration = if cursor.eat("ADD PARTITIONS FROM") {
        Alteration::AddPartitions(partition_series(cursor)?)
    } else if cursor.eat("ADD IF NOT EXISTS PARTITION")
        || (*cursor.peek(2) == Token::LParen && cursor.eat("ADD PARTITION"))
    {
        return Err(cursor.fault(
            "a Hive partition needs no adding: it is there when its directory holds a file",
        ));
    } else if cursor.eat("ADD PARTITION") {
        Alteration::AddPartitions(vec![named_partition(cursor)?])
    } else if cursor.eat("DROP") {
        let is_optional = cursor.eat("IF EXISTS");
        cursor.expect("PARTITION")?;
        let (if_exists, choice) = (
            is_optional || cursor.eat("IF EXISTS"),
            partition_choice(cursor)?,
        );
        _ = cursor.eat("FORCE") || cursor.eat("PURGE");
        Alteration::DropPartitions { choice, if_exists }
    } else {
        return Err(cursor
            .expected("ADD PARTITION or DROP PARTITION. Other changes are left to other engines"));
    };
    Ok(Statement::AlterTable(table, alteration))
}
