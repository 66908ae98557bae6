//! Prints Arrow values as text, and nested values as JSON.

use arrow::array::{Array, AsArray, StructArray};
use arrow::datatypes::{DataType, Decimal128Type, DecimalType, Float32Type, Float64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use tideload_base::Result;

use super::Zone;

/// Prints values that are not NULL as the text grammar reads them.
pub(super) struct Printer<'a> {
    array: &'a dyn Array,
    zone: Zone,
    formatter: ArrayFormatter<'a>,
}

impl<'a> Printer<'a> {
    pub(super) fn new(array: &'a dyn Array, zone: Zone) -> Result<Self> {
        const OPTIONS: FormatOptions = FormatOptions::new()
            .with_display_error(false)
            .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
            .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"));
        Ok(Self {
            array,
            zone,
            formatter: ArrayFormatter::try_new(array, &OPTIONS)?,
        })
    }

    pub(super) fn print(&self, row: usize) -> Result<String> {
        let array = self.array;
        Ok(match array.data_type() {
            // Arrow drops the digits of a value that has overflowed its precision.
            &DataType::Decimal128(_, scale) => {
                let value = array.as_primitive::<Decimal128Type>().value(row);
                Decimal128Type::format_decimal(value, 39, scale)
            }
            // Arrow prints large and small floats with an exponent, which integer columns refuse.
            DataType::Float32 => array.as_primitive::<Float32Type>().value(row).to_string(),
            DataType::Float64 => array.as_primitive::<Float64Type>().value(row).to_string(),
            DataType::List(_)
            | DataType::LargeList(_)
            | DataType::FixedSizeList(..)
            | DataType::Map(..)
            | DataType::Struct(_) => {
                let mut text = String::new();
                to_json(array, row, self.zone, &mut text)?;
                text
            }
            _ => self.formatter.value(row).try_to_string()?,
        })
    }
}

/// Prints each value as a result shows it, with `None` for NULL. Bytes are in hex.
pub fn to_text(array: &dyn Array, zone: Zone) -> Result<Vec<Option<String>>> {
    let printer = Printer::new(array, zone)?;
    let nulls = array.logical_nulls();
    let mut texts = Vec::with_capacity(array.len());
    for row in 0..array.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            texts.push(None);
        } else {
            texts.push(Some(printer.print(row)?));
        }
    }
    Ok(texts)
}

/// Prints a decimal whose digits are a signed integer of any length, with its highest byte first.
pub fn decimal_of_bytes(bytes: &[u8], scale: i8) -> Option<String> {
    let (first, rest) = bytes.split_first()?;
    let mut digits = i128::from(*first as i8);
    for byte in rest {
        digits = digits.checked_mul(256)? + i128::from(*byte);
    }
    Some(Decimal128Type::format_decimal(digits, 39, scale))
}

/// Appends one value as JSON. Decimals, dates and floats that JSON cannot spell are strings.
pub fn to_json(array: &dyn Array, row: usize, zone: Zone, out: &mut String) -> Result<()> {
    if array.is_null(row) || array.data_type().is_null() {
        out.push_str("null");
        return Ok(());
    }
    match array.data_type() {
        DataType::List(_) => list_to_json(&array.as_list::<i32>().value(row), zone, out),
        DataType::LargeList(_) => list_to_json(&array.as_list::<i64>().value(row), zone, out),
        DataType::FixedSizeList(..) => {
            list_to_json(&array.as_fixed_size_list().value(row), zone, out)
        }
        DataType::Map(..) => map_to_json(&array.as_map().value(row), zone, out),
        DataType::Struct(_) => struct_to_json(array.as_struct(), row, zone, out),
        _ => scalar_to_json(array, row, zone, out),
    }
}

fn list_to_json(elements: &dyn Array, zone: Zone, out: &mut String) -> Result<()> {
    out.push('[');
    for index in 0..elements.len() {
        if index > 0 {
            out.push(',');
        }
        to_json(elements, index, zone, out)?;
    }
    out.push(']');
    Ok(())
}

fn map_to_json(entries: &StructArray, zone: Zone, out: &mut String) -> Result<()> {
    let keys = entries.column(0);
    let values = entries.column(1);
    out.push('{');
    for index in 0..entries.len() {
        if index > 0 {
            out.push(',');
        }
        push_quoted(&Printer::new(keys, zone)?.print(index)?, out);
        out.push(':');
        to_json(values, index, zone, out)?;
    }
    out.push('}');
    Ok(())
}

fn struct_to_json(array: &StructArray, row: usize, zone: Zone, out: &mut String) -> Result<()> {
    out.push('{');
    for (index, field) in array.fields().iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        push_quoted(field.name(), out);
        out.push(':');
        to_json(array.column(index), row, zone, out)?;
    }
    out.push('}');
    Ok(())
}

fn scalar_to_json(array: &dyn Array, row: usize, zone: Zone, out: &mut String) -> Result<()> {
    let text = Printer::new(array, zone)?.print(row)?;
    let data_type = array.data_type();
    let is_finite_float =
        data_type.is_floating() && text.ends_with(|last: char| last.is_ascii_digit());
    if data_type.is_integer() || *data_type == DataType::Boolean || is_finite_float {
        out.push_str(&text);
    } else {
        push_quoted(&text, out);
    }
    Ok(())
}

fn push_quoted(text: &str, out: &mut String) {
    out.push_str(&serde_json::Value::from(text).to_string());
}
