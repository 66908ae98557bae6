//! CREATE TABLE, and types.

use sqlparser::tokenizer::Token;
use tideload_formats::{ColumnType, Member};
use tideload_routing::Transform;

use super::cursor::{Cursor, Fault, Parsed};
use crate::ast::CreateTable;
use crate::{Column, ColumnDefault, Properties, suggestion};

const MAX_TYPE_DEPTH: usize = 16;

pub(super) fn create_table(cursor: &mut Cursor) -> Parsed<CreateTable> {
    cursor.expect("TABLE")?;
    let if_not_exists = cursor.eat("IF NOT EXISTS");
    let name = cursor.table_name()?;
    let columns = (*cursor.peek(0) == Token::LParen).then(|| cursor.list(column)).transpose()?.unwrap_or_default();
    let mut table = CreateTable {
        name,
        if_not_exists,
        columns,
        partitioning: Vec::new(),
        comment: None,
        properties: Properties::default(),
        query: None,
    };
    loop {
        cursor.refuse(
            &[
                "DUPLICATE KEY",
                "UNIQUE KEY",
                "AGGREGATE KEY",
                "DISTRIBUTED BY",
                "PARTITION BY RANGE",
                "AUTO PARTITION",
                "ROW FORMAT",
                "STORED AS",
                "CLUSTERED BY",
            ],
            "tables are Iceberg tables, partitioned with PARTITION BY LIST (day(ts), bucket(4, id)) ()",
        )?;
        if cursor.eat("ENGINE") || cursor.eat("USING") {
            cursor.eat_token(Token::Eq);
            cursor.expect("ICEBERG")?;
        } else if cursor.eat("COMMENT") {
            table.comment = Some(cursor.text()?);
        } else if table.partitioning.is_empty()
            && (cursor.eat("PARTITION BY LIST") || cursor.eat("PARTITIONED BY") || cursor.eat("PARTITION BY"))
        {
            table.partitioning = cursor.list(partition_field)?;
            cursor.eat_empty_list();
        } else if cursor.eat("LOCATION") {
            table.properties.0.insert("location".into(), cursor.text()?);
        } else if cursor.eat("PROPERTIES") || cursor.eat("TBLPROPERTIES") {
            table.properties.0.extend(cursor.properties()?.0);
        } else {
            break;
        }
    }
    if table.columns.is_empty() {
        if !cursor.eat("AS") && !cursor.is_at_query() {
            return Err(cursor.expected("columns in brackets, or AS SELECT"));
        }
        table.query = Some(cursor.query()?);
    }
    Ok(table)
}

fn partition_field(cursor: &mut Cursor) -> Parsed<(String, Transform)> {
    let (place, name) = (cursor.place(), cursor.name()?);
    if !cursor.eat_token(Token::LParen) {
        return Ok((name, Transform::Identity));
    }
    let mut size = || {
        let size = cursor.number(1..=i32::MAX as u64)? as u32;
        cursor.expect_token(Token::Comma).map(|()| size)
    };
    let transform = match name.to_lowercase().as_str() {
        "identity" => Transform::Identity,
        "bucket" => Transform::Bucket(size()?),
        "truncate" => Transform::Truncate(size()?),
        "year" | "years" => Transform::Year,
        "month" | "months" => Transform::Month,
        "day" | "days" | "date" => Transform::Day,
        "hour" | "hours" | "date_hour" => Transform::Hour,
        _ => {
            return Err(Fault {
                place,
                message: format!(
                    "unknown partition transform {name}: there are bucket, truncate, year, month, day and hour"
                ),
            });
        }
    };
    let column = cursor.name()?;
    cursor.expect_token(Token::RParen).map(|()| (column, transform))
}

fn column(cursor: &mut Cursor) -> Parsed<Column> {
    let mut column = Column::new(cursor.name()?, column_type(cursor)?);
    loop {
        cursor.refuse(
            &["AUTO_INCREMENT", "GENERATED ALWAYS", "AS", "ON UPDATE"],
            "compute the value with SET in the load",
        )?;
        if cursor.eat("NOT NULL") {
            column.is_nullable = false;
        } else if cursor.eat("DEFAULT") {
            column.default = if cursor.eat("NULL") {
                None
            } else if cursor.eat("CURRENT_DATE") {
                Some(ColumnDefault::CurrentDate)
            } else if cursor.eat("CURRENT_TIMESTAMP") {
                // The column's own precision decides.
                _ = cursor.eat_empty_list() || size(cursor, 0..=6)?.is_some();
                Some(ColumnDefault::CurrentTimestamp)
            } else {
                Some(ColumnDefault::Value(cursor.text_or_bare("a default value")?))
            };
        } else if cursor.eat("COMMENT") {
            column.comment = Some(cursor.text()?);
        } else if !cursor.eat("NULL") {
            return Ok(column);
        }
    }
}

/// `(n)`, if it is there.
fn size(cursor: &mut Cursor, range: std::ops::RangeInclusive<u64>) -> Parsed<Option<u64>> {
    if !cursor.eat_token(Token::LParen) {
        return Ok(None);
    }
    let size = if cursor.eat_token(Token::Mul) { *range.end() } else { cursor.number(range)? };
    cursor.expect_token(Token::RParen).map(|()| Some(size))
}

pub(super) fn column_type(cursor: &mut Cursor) -> Parsed<ColumnType> {
    let mut is_closed = false;
    let kind = nested_type(cursor, 0, &mut is_closed)?;
    if is_closed { Err(cursor.fault("the type has one > too many")) } else { Ok(kind) }
}

/// `is_closed` is set when a `>>` closed this type's parent too.
fn nested_type(cursor: &mut Cursor, depth: usize, is_closed: &mut bool) -> Parsed<ColumnType> {
    let Some(word) = ["ARRAY", "MAP", "STRUCT"].into_iter().find(|word| cursor.eat(word)) else {
        return scalar_type(cursor);
    };
    if depth == MAX_TYPE_DEPTH {
        return Err(cursor.fault(format!("types nest at most {MAX_TYPE_DEPTH} deep")));
    }
    cursor.expect_token(Token::Lt)?;
    let mut members = Vec::new();
    loop {
        let name = if word == "STRUCT" { cursor.name()? } else { String::new() };
        cursor.eat_token(Token::Colon);
        members.push(Member { name, kind: nested_type(cursor, depth + 1, is_closed)? });
        if *is_closed || word == "ARRAY" || (word == "MAP" && members.len() == 2) || !cursor.eat_token(Token::Comma) {
            break;
        }
    }
    let kind = match (word, &members[..]) {
        ("ARRAY", [element]) => ColumnType::Array(Box::new(element.kind.clone())),
        ("MAP", [key, value]) if !key.kind.is_nested() => {
            ColumnType::Map(Box::new(key.kind.clone()), Box::new(value.kind.clone()))
        }
        ("MAP", _) => {
            return Err(cursor.fault("a MAP takes the type of its keys, which is not nested, and that of its values"));
        }
        _ => ColumnType::Struct(members),
    };
    if !std::mem::take(is_closed) {
        *is_closed = cursor.eat_token(Token::ShiftRight);
        if !*is_closed {
            cursor.expect_token(Token::Gt)?;
        }
    }
    Ok(kind)
}

fn scalar_type(cursor: &mut Cursor) -> Parsed<ColumnType> {
    use ColumnType::*;
    let place = cursor.place();
    let name = cursor.name().map_err(|_| cursor.expected("a type"))?.to_uppercase();
    // An integer's display width means nothing.
    let mut integer = |kind| size(cursor, 0..=255).map(|_| kind);
    Ok(match name.as_str() {
        "BOOLEAN" | "BOOL" => Boolean,
        "TINYINT" => integer(TinyInt)?,
        "SMALLINT" => integer(SmallInt)?,
        "INT" | "INTEGER" => integer(Int)?,
        "BIGINT" | "LONG" => integer(BigInt)?,
        "LARGEINT" => integer(LargeInt)?,
        "FLOAT" | "REAL" => Float,
        "DOUBLE" => {
            cursor.eat("PRECISION");
            Double
        }
        "DECIMAL" | "DECIMALV2" | "DECIMALV3" | "NUMERIC" if cursor.eat_token(Token::LParen) => {
            let precision = cursor.number(1..=38)?;
            let scale = if cursor.eat_token(Token::Comma) { cursor.number(0..=precision)? } else { 0 };
            cursor.expect_token(Token::RParen)?;
            Decimal(precision as u8, scale as u8)
        }
        "DECIMAL" | "DECIMALV2" | "DECIMALV3" | "NUMERIC" => Decimal(38, 9),
        "DATE" | "DATEV2" => Date,
        "DATETIME" | "DATETIMEV2" | "TIMESTAMP" | "TIMESTAMP_NTZ" => DateTime(size(cursor, 0..=6)?.unwrap_or(6) as u8),
        "TIMESTAMPTZ" => TimestampTz,
        "CHAR" => Char(size(cursor, 1..=255)?.unwrap_or(1) as u32),
        "VARCHAR" => Varchar(size(cursor, 1..=65_533)?.unwrap_or(65_533) as u32),
        "STRING" | "TEXT" => String,
        "BINARY" | "VARBINARY" => Binary,
        "JSON" | "JSONB" | "VARIANT" | "IPV4" | "IPV6" | "TIME" | "UUID" | "BITMAP" | "HLL" => {
            return Err(Fault { place, message: format!("the type {name} is not supported: use STRING") });
        }
        _ => {
            let known = ["BOOLEAN", "INT", "BIGINT", "DOUBLE", "DECIMAL", "DATE", "DATETIME", "VARCHAR", "STRING"];
            return Err(Fault { place, message: format!("unknown type {name}{}", suggestion(&name, known)) });
        }
    })
}
