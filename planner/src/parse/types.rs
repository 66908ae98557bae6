//! The types of columns.

use sqlparser::tokenizer::Token;
use tideload_base::{ColumnType, Member, suggestion};

use super::cursor::{Cursor, Fault, Parsed};

const MAX_TYPE_DEPTH: usize = 16;
const MAX_FIXED_BYTES: u64 = 1 << 20;

/// `(n)`, if it is there.
pub(super) fn size(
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
    cursor.expect_token(Token::RParen).map(|()| Some(size))
}

pub(super) fn column_type(cursor: &mut Cursor) -> Parsed<ColumnType> {
    let mut is_closed = false;
    let kind = nested_type(cursor, 0, &mut is_closed)?;
    if is_closed {
        Err(cursor.fault("the type has one > too many"))
    } else {
        Ok(kind)
    }
}

/// `is_closed` is set when a `>>` closed this type's parent too.
fn nested_type(cursor: &mut Cursor, depth: usize, is_closed: &mut bool) -> Parsed<ColumnType> {
    let Some(word) = ["ARRAY", "MAP", "STRUCT"]
        .into_iter()
        .find(|word| cursor.eat(word))
    else {
        return scalar_type(cursor);
    };
    if depth == MAX_TYPE_DEPTH {
        return Err(cursor.fault(format!("types nest at most {MAX_TYPE_DEPTH} deep")));
    }
    cursor.expect_token(Token::Lt)?;
    let mut members = Vec::new();
    loop {
        let name = if word == "STRUCT" {
            cursor.name()?
        } else {
            String::new()
        };
        cursor.eat_token(Token::Colon);
        members.push(Member {
            name,
            kind: nested_type(cursor, depth + 1, is_closed)?,
        });
        if *is_closed
            || word == "ARRAY"
            || (word == "MAP" && members.len() == 2)
            || !cursor.eat_token(Token::Comma)
        {
            break;
        }
    }
    let kind = match (word, &members[..]) {
        ("ARRAY", [element]) => ColumnType::Array(Box::new(element.kind.clone())),
        ("MAP", [key, value]) if !key.kind.is_nested() => {
            ColumnType::Map(Box::new(key.kind.clone()), Box::new(value.kind.clone()))
        }
        ("MAP", _) => {
            return Err(cursor.fault(
                "a MAP takes the type of its keys, which is not nested, and that of its values",
            ));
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
    let name = cursor
        .name()
        .map_err(|_| cursor.expected("a type"))?
        .to_uppercase();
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
            let scale = if cursor.eat_token(Token::Comma) {
                cursor.number(0..=precision)?
            } else {
                0
            };
            cursor.expect_token(Token::RParen)?;
            Decimal(precision as u8, scale as u8)
        }
        "DECIMAL" | "DECIMALV2" | "DECIMALV3" | "NUMERIC" => Decimal(38, 9),
        "DATE" | "DATEV2" => Date,
        "DATETIME" | "DATETIMEV2" | "TIMESTAMP" | "TIMESTAMP_NTZ" => {
            DateTime(size(cursor, 0..=9)?.unwrap_or(6) as u8)
        }
        "TIMESTAMPTZ" => match size(cursor, 0..=9)? {
            None | Some(6) => TimestampTz,
            Some(9) => TimestampTzNanos,
            Some(_) => {
                return Err(Fault {
                    place,
                    message: "TIMESTAMPTZ has 6 or 9 digits after the second".into(),
                });
            }
        },
        "TIME" => match size(cursor, 0..=9)? {
            None | Some(6) => Time,
            Some(_) => {
                return Err(Fault {
                    place,
                    message: "TIME has 6 digits after the second".into(),
                });
            }
        },
        "UUID" => Uuid,
        "FIXED" => match size(cursor, 1..=MAX_FIXED_BYTES)? {
            Some(bytes) => Fixed(bytes as u32),
            None => return Err(cursor.expected("the number of bytes, as in FIXED(16)")),
        },
        "CHAR" => Char(size(cursor, 1..=255)?.unwrap_or(1) as u32),
        "VARCHAR" => Varchar(size(cursor, 1..=65_533)?.unwrap_or(65_533) as u32),
        "STRING" | "TEXT" => String,
        "BINARY" | "VARBINARY" => Binary,
        "JSON" | "JSONB" | "VARIANT" | "IPV4" | "IPV6" | "BITMAP" | "HLL" => {
            return Err(Fault {
                place,
                message: format!("the type {name} is not supported: use STRING"),
            });
        }
        _ => {
            let known = [
                "BOOLEAN", "INT", "BIGINT", "DOUBLE", "DECIMAL", "DATE", "DATETIME", "VARCHAR",
                "STRING",
            ];
            return Err(Fault {
                place,
                message: format!("unknown type {name}{}", suggestion(&name, known)),
            });
        }
    })
}
