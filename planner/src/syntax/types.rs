//! Parses the types of columns.

use sqlparser::tokenizer::Token;
use tideload_base::{ColumnType, Member, suggestion};

use super::cursor::{Cursor, Fault, Parsed};

const MAX_TYPE_DEPTH: usize = 16;
const MAX_FIXED_BYTES: u64 = 1 << 20;

/// Parses `(n)`, if it is there. `(*)` stands for the greatest size.
pub(crate) fn size(
    cursor: &mut Cursor,
    range: std::ops::RangeInclusive<u64>,
) -> Parsed<Option<u64>> {
    if !cursor.eat_token(Token::LParen) {
        return Ok(None);
    }
    let size = if cursor.eat_token(Token::Mul) {
        *range.end()
    } else {
        cursor.number(range)?
    };
    cursor.expect_token(Token::RParen)?;
    Ok(Some(size))
}

/// Parses a type, which may be nested.
pub(crate) fn column_type(cursor: &mut Cursor) -> Parsed<ColumnType> {
    let mut is_closed = false;
    let kind = nested_type(cursor, 0, &mut is_closed)?;
    if is_closed {
        Err(cursor.fault("the type has one > too many"))
    } else {
        Ok(kind)
    }
}

/// The kinds of type that hold other types.
#[derive(Clone, Copy, PartialEq)]
enum Container {
    Array,
    Map,
    Struct,
}

/// Parses a type that lies `depth` deep in others. `>>` is one token, so `is_closed` is set when
/// such a token has closed this type's parent too.
fn nested_type(cursor: &mut Cursor, depth: usize, is_closed: &mut bool) -> Parsed<ColumnType> {
    let containers = [
        ("ARRAY", Container::Array),
        ("MAP", Container::Map),
        ("STRUCT", Container::Struct),
    ];
    let Some(container) = cursor.eat_choice(&containers) else {
        return scalar_type(cursor);
    };
    if depth == MAX_TYPE_DEPTH {
        return Err(cursor.fault(format!("types nest at most {MAX_TYPE_DEPTH} deep")));
    }
    cursor.expect_token(Token::Lt)?;
    let mut members = Vec::new();
    loop {
        let name = if container == Container::Struct {
            cursor.name()?
        } else {
            String::new()
        };
        cursor.eat_token(Token::Colon);
        let kind = nested_type(cursor, depth + 1, is_closed)?;
        members.push(Member { name, kind });
        let is_full = match container {
            Container::Array => true,
            Container::Map => members.len() == 2,
            Container::Struct => false,
        };
        if *is_closed || is_full || !cursor.eat_token(Token::Comma) {
            break;
        }
    }
    let kind = match container {
        Container::Array => ColumnType::Array(Box::new(members[0].kind.clone())),
        Container::Map => map_type(cursor, &members)?,
        Container::Struct => ColumnType::Struct(members),
    };
    if *is_closed {
        // The last member took this type's `>`.
        *is_closed = false;
    } else if cursor.eat_token(Token::ShiftRight) {
        *is_closed = true;
    } else {
        cursor.expect_token(Token::Gt)?;
    }
    Ok(kind)
}

fn map_type(cursor: &Cursor, members: &[Member]) -> Parsed<ColumnType> {
    match members {
        [key, value] if !key.kind.is_nested() => Ok(ColumnType::Map(
            Box::new(key.kind.clone()),
            Box::new(value.kind.clone()),
        )),
        _ => Err(cursor.fault(
            "a MAP takes the type of its keys, which is not nested, and that of its values",
        )),
    }
}

/// Skips the display width of an integer type, which means nothing.
fn integer_type(cursor: &mut Cursor, kind: ColumnType) -> Parsed<ColumnType> {
    size(cursor, 0..=255)?;
    Ok(kind)
}

/// Parses what follows the word DECIMAL.
fn decimal_type(cursor: &mut Cursor) -> Parsed<ColumnType> {
    if !cursor.eat_token(Token::LParen) {
        return Ok(ColumnType::Decimal(38, 9));
    }
    let precision = cursor.number(1..=38)?;
    let scale = if cursor.eat_token(Token::Comma) {
        cursor.number(0..=precision)?
    } else {
        0
    };
    cursor.expect_token(Token::RParen)?;
    Ok(ColumnType::Decimal(precision as u8, scale as u8))
}

fn scalar_type(cursor: &mut Cursor) -> Parsed<ColumnType> {
    let place = cursor.place();
    let Ok(name) = cursor.name() else {
        return Err(cursor.expected("a type"));
    };
    let name = name.to_uppercase();
    let kind = match name.as_str() {
        "BOOLEAN" | "BOOL" => ColumnType::Boolean,
        "TINYINT" => integer_type(cursor, ColumnType::TinyInt)?,
        "SMALLINT" => integer_type(cursor, ColumnType::SmallInt)?,
        "INT" | "INTEGER" => integer_type(cursor, ColumnType::Int)?,
        "BIGINT" | "LONG" => integer_type(cursor, ColumnType::BigInt)?,
        "LARGEINT" => integer_type(cursor, ColumnType::LargeInt)?,
        // The size counts the bits of the mantissa.
        "FLOAT" | "REAL" => match size(cursor, 0..=53)? {
            Some(25..) => ColumnType::Double,
            _ => ColumnType::Float,
        },
        "DOUBLE" => {
            cursor.eat("PRECISION");
            ColumnType::Double
        }
        "DECIMAL" | "DECIMALV2" | "DECIMALV3" | "NUMERIC" => decimal_type(cursor)?,
        "DATE" | "DATEV2" => ColumnType::Date,
        "TIMESTAMP" if cursor.eat("WITH TIME ZONE") => ColumnType::TimestampTz,
        "DATETIME" | "DATETIMEV2" | "TIMESTAMP" | "TIMESTAMP_NTZ" => {
            ColumnType::DateTime(size(cursor, 0..=9)?.unwrap_or(6) as u8)
        }
        "TIMESTAMPTZ" => match size(cursor, 0..=9)? {
            None | Some(6) => ColumnType::TimestampTz,
            Some(9) => ColumnType::TimestampTzNanos,
            Some(_) => {
                return Err(Fault::at(
                    place,
                    "TIMESTAMPTZ has 6 or 9 digits after the second",
                ));
            }
        },
        "TIME" => match size(cursor, 0..=9)? {
            None | Some(6) => ColumnType::Time,
            Some(_) => return Err(Fault::at(place, "TIME has 6 digits after the second")),
        },
        "UUID" => ColumnType::Uuid,
        "FIXED" => match size(cursor, 1..=MAX_FIXED_BYTES)? {
            Some(bytes) => ColumnType::Fixed(bytes as u32),
            None => return Err(cursor.expected("the number of bytes, as in FIXED(16)")),
        },
        "CHAR" => ColumnType::Char(size(cursor, 1..=255)?.unwrap_or(1) as u32),
        "VARCHAR" => ColumnType::Varchar(size(cursor, 1..=65_533)?.unwrap_or(65_533) as u32),
        "STRING" | "TEXT" => ColumnType::String,
        "BINARY" | "VARBINARY" | "BLOB" => ColumnType::Binary,
        "JSON" | "JSONB" => ColumnType::Json,
        "VARIANT" | "IPV4" | "IPV6" | "BITMAP" | "HLL" => {
            let message = format!("the type {name} is not supported: use STRING");
            return Err(Fault::at(place, message));
        }
        _ => {
            let known = [
                "BOOLEAN", "INT", "BIGINT", "DOUBLE", "DECIMAL", "DATE", "DATETIME", "VARCHAR",
                "STRING",
            ];
            let hint = suggestion(&name, known);
            return Err(Fault::at(place, format!("unknown type {name}{hint}")));
        }
    };
    Ok(kind)
}
