//! The functions of numbers. One that has no finite result gives NULL.

use std::net::Ipv4Addr;

use super::{BIGINT, DOUBLE, INT, Registry, TEXT};
use crate::expr::row_function::Takes::{Double, Int, Text};
use crate::expr::row_function::{Gives, Row, RowValue};

pub(super) fn add(all: &mut Registry) {
    type Real = fn(f64) -> f64;
    let reals: [(&str, Real); 8] = [
        ("sqrt", f64::sqrt),
        ("ln", f64::ln),
        ("log2", f64::log2),
        ("log10", f64::log10),
        ("exp", f64::exp),
        ("asin", f64::asin),
        ("acos", f64::acos),
        ("cot", |angle| 1.0 / angle.tan()),
    ];
    for (name, compute) in reals {
        all.add(name, &[Double], 1..=1, DOUBLE, move |row| {
            finite(compute(row.double(0)?))
        });
    }
    all.add("log", &[Double], 1..=2, DOUBLE, |row| {
        match (row.double(0)?, row.double(1)) {
            (number, None) => finite(number.ln()),
            (base, Some(number)) if base > 0.0 => finite(number.ln() / base.ln()),
            _ => None,
        }
    });
    all.add("pow power", &[Double], 2..=2, DOUBLE, |row| {
        finite(row.double(0)?.powf(row.double(1)?))
    });
    all.add("if_not_negative", &[Int], 1..=1, BIGINT, |row| {
        row.int(0).filter(|number| *number >= 0).map(RowValue::Int)
    });
    all.add("sign", &[Double], 1..=1, INT, |row| {
        Some(RowValue::Int(row.double(0)?.partial_cmp(&0.0)? as i64))
    });
    all.add("truncate", &[Text, Int], 1..=2, Gives::SameNumber, truncate);
    all.add("conv", &[Text, Int], 3..=3, TEXT, conv);
    all.add("inet_aton", &[Text], 1..=1, BIGINT, inet_aton);
    all.add("inet_ntoa", &[Int], 1..=1, TEXT, |row| {
        Some(RowValue::owned(
            Ipv4Addr::from(u32::try_from(row.int(0)?).ok()?).to_string(),
        ))
    });
}

fn finite<'a>(number: f64) -> Option<RowValue<'a>> {
    number.is_finite().then_some(RowValue::Double(number))
}

/// Computes `truncate(number[, places])` on the digits of the number, so that it is exact for every type.
fn truncate<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let mut text = row.text(0)?.trim().to_owned();
    let number: f64 = text.parse().ok()?;
    if text.contains(['e', 'E']) {
        text = number.to_string();
    }
    let places = row.int(1).unwrap_or(0);
    let point = text.find('.').unwrap_or(text.len()) as i64;
    let mut cut = String::with_capacity(text.len());
    for (index, letter) in (0..).zip(text.chars()) {
        let place = if index < point {
            index - point + 1
        } else {
            index - point
        };
        cut.push(if letter.is_ascii_digit() && place > places {
            '0'
        } else {
            letter
        });
    }
    Some(RowValue::owned(cut))
}

/// Computes `conv(digits, from base, to base)` in 64 bits. With a negative base they are signed.
fn conv<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let radix = |base: i64| {
        u32::try_from(base.unsigned_abs())
            .ok()
            .filter(|radix| (2..=36).contains(radix))
    };
    let from = radix(row.int(1)?)?;
    let to = u64::from(radix(row.int(2)?)?);
    let number = i128::from_str_radix(row.text(0)?.trim(), from).ok()?;
    let bits = u64::try_from(number)
        .or(i64::try_from(number).map(|signed| signed as u64))
        .ok()?;
    let is_negative = row.int(2)? < 0 && (bits as i64) < 0;
    let mut rest = if is_negative {
        bits.wrapping_neg()
    } else {
        bits
    };
    let mut digits = Vec::new();
    while rest > 0 || digits.is_empty() {
        digits.push(char::from_digit((rest % to) as u32, 36)?.to_ascii_uppercase());
        rest /= to;
    }
    if is_negative {
        digits.push('-');
    }
    Some(RowValue::owned(digits.into_iter().rev().collect()))
}

/// Computes `inet_aton(address)`. In a short form such as `127.1`, the last number is the last byte.
fn inet_aton<'a>(row: &Row<'a>) -> Option<RowValue<'a>> {
    let parts: Vec<u8> = row
        .text(0)?
        .split('.')
        .map(|part| part.parse().ok())
        .collect::<Option<_>>()?;
    let (last, first) = parts.split_last()?;
    let mut bytes = [0, 0, 0, *last];
    bytes[..3].get_mut(..first.len())?.copy_from_slice(first);
    Some(RowValue::Int(u32::from_be_bytes(bytes).into()))
}
