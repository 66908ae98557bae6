//! The SQL types of columns, and the Arrow types that carry them.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use serde::{Deserialize, Serialize};

/// The SQL type of a column. The serialised form is part of the warehouse format: tables store it
/// as a property.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ColumnType {
    /// A truth value.
    Boolean,
    /// A signed integer of 8 bits.
    TinyInt,
    /// A signed integer of 16 bits.
    SmallInt,
    /// A signed integer of 32 bits.
    Int,
    /// A signed integer of 64 bits.
    BigInt,
    /// An integer of up to 38 digits, the widest that Iceberg stores.
    LargeInt,
    /// A floating-point number of 32 bits.
    Float,
    /// A floating-point number of 64 bits.
    Double,
    /// An exact number with this precision and this scale.
    Decimal(u8, u8),
    /// A day of the calendar.
    Date,
    /// A wall-clock time with this many digits after the second. More than six are held in
    /// nanoseconds.
    DateTime(u8),
    /// An instant, in microseconds.
    TimestampTz,
    /// An instant, in nanoseconds.
    TimestampTzNanos,
    /// A time of day, in microseconds.
    Time,
    /// A UUID. Batches carry it as text in lower case, with hyphens. Files hold its 16 bytes.
    Uuid,
    /// Binary data of exactly this many bytes.
    Fixed(u32),
    /// Text of at most this many bytes, declared as `CHAR`.
    Char(u32),
    /// Text of at most this many bytes, declared as `VARCHAR`.
    Varchar(u32),
    /// Text of any length.
    String,
    /// Binary data of any length.
    Binary,
    /// A list whose elements have this type.
    Array(Box<ColumnType>),
    /// A map from keys of the first type to values of the second.
    Map(Box<ColumnType>, Box<ColumnType>),
    /// A record with these members.
    Struct(Vec<Member>),
    /// Text that is one valid JSON value.
    Json,
}

/// One member of a struct type.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Member {
    /// The name of the member.
    pub name: String,
    /// The type of the member.
    pub kind: ColumnType,
}

/// How many digits a number type has before and after the point.
struct Digits {
    whole: u8,
    fraction: u8,
}

impl ColumnType {
    /// The most digits that a decimal carried as a 64-bit integer can have.
    pub const NARROW_DIGITS: u8 = 18;

    /// Returns the plain Arrow type, as queries and expressions see it. Batches may carry a
    /// top-level column more compactly, as `Decimal64` or as a dictionary, and `convert::widen` in
    /// the formats crate undoes that.
    pub fn arrow_type(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::TinyInt | Self::SmallInt | Self::Int => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::LargeInt => DataType::Decimal128(38, 0),
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal(precision, scale) => DataType::Decimal128(*precision, *scale as i8),
            Self::Date => DataType::Date32,
            Self::DateTime(..=6) => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::DateTime(_) => DataType::Timestamp(TimeUnit::Nanosecond, None),
            Self::TimestampTzNanos => {
                DataType::Timestamp(TimeUnit::Nanosecond, Some("+00:00".into()))
            }
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            Self::Char(_) | Self::Varchar(_) | Self::String | Self::Uuid | Self::Json => {
                DataType::Utf8
            }
            Self::Binary | Self::Fixed(_) => DataType::Binary,
            Self::Array(element) => {
                DataType::List(Arc::new(Field::new("element", element.arrow_type(), true)))
            }
            Self::Map(key, value) => {
                let pair = Fields::from(vec![
                    Field::new("key", key.arrow_type(), false),
                    Field::new("value", value.arrow_type(), true),
                ]);
                let entries = Field::new("key_value", DataType::Struct(pair), false);
                DataType::Map(Arc::new(entries), false)
            }
            Self::Struct(members) => {
                let fields = members
                    .iter()
                    .map(|member| Field::new(&member.name, member.kind.arrow_type(), true));
                DataType::Struct(fields.collect())
            }
        }
    }

    /// Returns the type that a field of a source file is given. Many writers use nanoseconds for
    /// times that have none, so those are held in microseconds, which every engine reads. What has
    /// no counterpart is held as text.
    pub fn holding(data_type: &DataType) -> Self {
        Self::exactly(data_type).with_leaves(&|leaf| match leaf {
            Self::DateTime(_) => Self::DateTime(6),
            Self::TimestampTzNanos => Self::TimestampTz,
            Self::Time => Self::String,
            other => other.clone(),
        })
    }

    /// Returns a type of the same shape, in which each type that is not nested is replaced.
    pub fn with_leaves(&self, replace: &dyn Fn(&Self) -> Self) -> Self {
        match self {
            Self::Array(element) => Self::Array(Box::new(element.with_leaves(replace))),
            Self::Map(key, value) => Self::Map(
                Box::new(key.with_leaves(replace)),
                Box::new(value.with_leaves(replace)),
            ),
            Self::Struct(members) => {
                let mut replaced = Vec::with_capacity(members.len());
                for member in members {
                    replaced.push(Member {
                        name: member.name.clone(),
                        kind: member.kind.with_leaves(replace),
                    });
                }
                Self::Struct(replaced)
            }
            leaf => replace(leaf),
        }
    }

    /// Returns the types of an array's elements, of a map's keys and values, or of a struct's members.
    pub fn parts(&self) -> Vec<&Self> {
        match self {
            Self::Array(element) => vec![element],
            Self::Map(key, value) => vec![key, value],
            Self::Struct(members) => members.iter().map(|member| &member.kind).collect(),
            _ => Vec::new(),
        }
    }

    /// Returns whether any type that is not nested, at any depth of this one, passes the test.
    pub fn has_leaf(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        match self {
            Self::Array(element) => element.has_leaf(test),
            Self::Map(key, value) => key.has_leaf(test) || value.has_leaf(test),
            Self::Struct(members) => members.iter().any(|member| member.kind.has_leaf(test)),
            leaf => test(leaf),
        }
    }

    /// Returns the column type that holds the values of an Arrow type without rounding any.
    pub fn exactly(data_type: &DataType) -> Self {
        use DataType::*;
        match data_type {
            Boolean => Self::Boolean,
            Int8 => Self::TinyInt,
            Int16 | UInt8 => Self::SmallInt,
            Int32 | UInt16 => Self::Int,
            Int64 | UInt32 => Self::BigInt,
            UInt64 => Self::Decimal(20, 0),
            Float16 | Float32 => Self::Float,
            Float64 => Self::Double,
            Decimal32(digits, scale)
            | Decimal64(digits, scale)
            | Decimal128(digits, scale)
            | Decimal256(digits, scale)
                if *digits <= 38 && *scale >= 0 =>
            {
                Self::Decimal(*digits, *scale as u8)
            }
            Date32 | Date64 => Self::Date,
            Time64(TimeUnit::Microsecond) => Self::Time,
            Timestamp(TimeUnit::Nanosecond, None) => Self::DateTime(9),
            Timestamp(TimeUnit::Nanosecond, Some(_)) => Self::TimestampTzNanos,
            Timestamp(_, None) => Self::DateTime(6),
            Timestamp(_, Some(_)) => Self::TimestampTz,
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::Binary,
            Dictionary(_, values) => Self::exactly(values),
            List(element) | LargeList(element) | FixedSizeList(element, _) => {
                Self::Array(Box::new(Self::exactly(element.data_type())))
            }
            Map(entries, _) => match entries.data_type() {
                Struct(pair) if pair.len() == 2 => Self::Map(
                    Box::new(Self::exactly(pair[0].data_type())),
                    Box::new(Self::exactly(pair[1].data_type())),
                ),
                _ => Self::String,
            },
            Struct(fields) => {
                let mut members = Vec::with_capacity(fields.len());
                for field in fields {
                    members.push(Member {
                        name: field.name().clone(),
                        kind: Self::exactly(field.data_type()),
                    });
                }
                Self::Struct(members)
            }
            _ => Self::String,
        }
    }

    /// Returns a type that holds the values of both types. Where there is no obvious one, it
    /// returns this type.
    pub fn widest(&self, other: &Self) -> Self {
        if let Some((_, own_greatest)) = self.integer_range()
            && let Some((_, other_greatest)) = other.integer_range()
        {
            let wider = if other_greatest > own_greatest {
                other
            } else {
                self
            };
            return wider.clone();
        }
        if let Some(own_digits) = self.digits()
            && let Some(other_digits) = other.digits()
        {
            let whole = own_digits.whole.max(other_digits.whole);
            let scale = own_digits.fraction.max(other_digits.fraction);
            return Self::Decimal((whole + scale).min(38), scale);
        }
        if self != other && self.is_number() && other.is_number() {
            return Self::Double;
        }
        match self {
            Self::Date if other.is_temporal() => other.clone(),
            Self::DateTime(9) if other.is_instant() => Self::TimestampTzNanos,
            Self::TimestampTz if other.is_in_nanoseconds() => Self::TimestampTzNanos,
            Self::DateTime(6) if other.is_in_nanoseconds() => Self::DateTime(9),
            _ => self.clone(),
        }
    }

    /// Counts the digits of a decimal or an integer type.
    fn digits(&self) -> Option<Digits> {
        if let Self::Decimal(precision, scale) = *self {
            return Some(Digits {
                whole: precision - scale,
                fraction: scale,
            });
        }
        let (_, greatest) = self.integer_range()?;
        Some(Digits {
            whole: greatest.ilog10() as u8 + 1,
            fraction: 0,
        })
    }

    /// Returns whether the type is `CHAR`, `VARCHAR`, `STRING` or `JSON`.
    pub fn is_text(&self) -> bool {
        matches!(
            self,
            Self::Char(_) | Self::Varchar(_) | Self::String | Self::Json
        )
    }

    /// Returns whether the type is `FLOAT` or `DOUBLE`.
    pub fn is_float(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    /// Returns whether the type is an integer, a float or a decimal.
    pub fn is_number(&self) -> bool {
        self.integer_range().is_some() || self.is_float() || matches!(self, Self::Decimal(..))
    }

    /// Returns whether the type holds a date, with or without a time.
    pub fn is_temporal(&self) -> bool {
        matches!(
            self,
            Self::Date | Self::DateTime(_) | Self::TimestampTz | Self::TimestampTzNanos
        )
    }

    /// Returns whether the type holds instants, which do not depend on a time zone.
    pub fn is_instant(&self) -> bool {
        matches!(self, Self::TimestampTz | Self::TimestampTzNanos)
    }

    /// Returns whether the type's values count nanoseconds.
    pub fn is_in_nanoseconds(&self) -> bool {
        matches!(self, Self::DateTime(7..) | Self::TimestampTzNanos)
    }

    /// Returns whether the type is `BINARY` or `FIXED`.
    pub fn is_binary(&self) -> bool {
        matches!(self, Self::Binary | Self::Fixed(_))
    }

    /// Returns whether the type is an array, a map or a struct.
    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(..) | Self::Struct(_))
    }

    /// Returns the least and the greatest value of an integer type, and `None` for any other type.
    pub fn integer_range(&self) -> Option<(i128, i128)> {
        Some(match self {
            Self::TinyInt => (i8::MIN.into(), i8::MAX.into()),
            Self::SmallInt => (i16::MIN.into(), i16::MAX.into()),
            Self::Int => (i32::MIN.into(), i32::MAX.into()),
            Self::BigInt => (i64::MIN.into(), i64::MAX.into()),
            Self::LargeInt => (1 - 10i128.pow(38), 10i128.pow(38) - 1),
            _ => return None,
        })
    }

    /// Returns the most bytes that a text value may have, or `usize::MAX` if there is no limit.
    pub fn max_bytes(&self) -> usize {
        match self {
            Self::Char(bytes) | Self::Varchar(bytes) => *bytes as usize,
            _ => usize::MAX,
        }
    }
}

/// Prints the type as CREATE TABLE takes it.
impl ColumnType {
    /// Returns the type of MySQL that is nearest, for the tools that know no others.
    pub fn mysql_name(&self) -> String {
        match self {
            Self::Boolean => "tinyint(1)".to_owned(),
            Self::LargeInt => "decimal(38,0)".to_owned(),
            Self::DateTime(digits) => format!("datetime({digits})"),
            Self::TimestampTz => "timestamp(6)".to_owned(),
            Self::TimestampTzNanos => "timestamp(9)".to_owned(),
            Self::Time => "time(6)".to_owned(),
            Self::Uuid => "char(36)".to_owned(),
            Self::Fixed(bytes) => format!("binary({bytes})"),
            Self::String => "text".to_owned(),
            Self::Binary => "blob".to_owned(),
            Self::Array(_) | Self::Map(..) | Self::Struct(_) => "json".to_owned(),
            same => same.to_string().to_lowercase(),
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal(precision, scale) => write!(out, "DECIMAL({precision},{scale})"),
            Self::DateTime(6) => out.write_str("DATETIME"),
            Self::DateTime(digits) => write!(out, "DATETIME({digits})"),
            Self::TimestampTzNanos => out.write_str("TIMESTAMPTZ(9)"),
            Self::Fixed(bytes) => write!(out, "FIXED({bytes})"),
            Self::Char(bytes) => write!(out, "CHAR({bytes})"),
            Self::Varchar(bytes) => write!(out, "VARCHAR({bytes})"),
            Self::Array(element) => write!(out, "ARRAY<{element}>"),
            Self::Map(key, value) => write!(out, "MAP<{key},{value}>"),
            Self::Struct(members) => {
                let members: Vec<_> = members
                    .iter()
                    .map(|member| format!("`{}`:{}", member.name.replace('`', "``"), member.kind))
                    .collect();
                write!(out, "STRUCT<{}>", members.join(","))
            }
            plain => out.write_str(&format!("{plain:?}").to_uppercase()),
        }
    }
}
