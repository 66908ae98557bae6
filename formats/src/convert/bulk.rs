//! Pushes whole blocks of cells into a column, a group at a time.
//!
//! A value is offered to up to three parsers, from the quickest to the most complete: those of
//! `lanes.rs`, which take many values at once, those of `fast.rs`, and the full grammar.

use std::ops::Range;

use tideload_base::{ColumnType, vectorised};

use super::builder::Values;
use super::cells::{Cell, Cells, longest};
use super::lanes::{self, GROUP_CELLS, REFUSED};
use super::{ColumnBuilder, fast};

/// The cells of some consecutive rows.
#[derive(Clone, Copy)]
struct Group<'a> {
    source: &'a dyn Cells,
    first_row: usize,
    cells: &'a [Cell],
}

impl ColumnBuilder {
    /// Pushes the cells of some rows.
    pub(crate) fn extend(&mut self, source: &dyn Cells, rows: Range<usize>) {
        if self.takes_one_by_one(source) {
            for row in rows {
                source.push_cell(row, self);
            }
            return;
        }
        let mut located = [Cell::NULL; GROUP_CELLS];
        let mut numbers = [0; GROUP_CELLS];
        // One group that needs more care is taken as a sign of the others.
        let mut may_be_bare = !matches!(self.values, Values::Strings(_)) && self.reading.is_none();
        for first_row in rows.clone().step_by(GROUP_CELLS) {
            let count = GROUP_CELLS.min(rows.end - first_row);
            may_be_bare = may_be_bare
                && self.push_bare_numbers(
                    source,
                    first_row,
                    &mut located[..count],
                    &mut numbers[..count],
                );
            if may_be_bare {
                continue;
            }
            source.locate(first_row, &mut located[..count]);
            if let Some(reading) = &self.reading {
                reading.tidy(source.data(), &mut located[..count]);
            }
            let group = Group {
                source,
                first_row,
                cells: &located[..count],
            };
            match &self.values {
                Values::Strings(_) => self.push_texts(group),
                _ => self.push_numbers(group, &mut numbers[..count]),
            }
        }
    }

    /// Returns whether only the full grammar can take this column's values.
    fn takes_one_by_one(&self, source: &dyn Cells) -> bool {
        if let Some(reading) = &self.reading
            && (self.kind.is_binary() || (reading.separators.is_some() && source.has_own_numbers()))
        {
            return true;
        }
        self.kind.is_nested()
            || matches!(
                self.kind,
                ColumnType::Uuid | ColumnType::Fixed(_) | ColumnType::Json
            )
    }

    /// Pushes a group in the quickest way, if all its values are plain numbers or empty.
    fn push_bare_numbers(
        &mut self,
        source: &dyn Cells,
        first_row: usize,
        cells: &mut [Cell],
        numbers: &mut [i64],
    ) -> bool {
        source.locate_roughly(first_row, cells);
        lanes::parse(&self.kind, source.data(), cells, numbers);
        self.push_if_all_parsed(cells, numbers)
    }

    /// Pushes values of a type that is stored as a number.
    fn push_numbers(&mut self, group: Group, numbers: &mut [i64]) {
        let data = group.source.data();
        if let Some(reading) = &self.reading {
            reading.parse(&self.kind, self.zone, data, group.cells, numbers);
        } else {
            lanes::parse(&self.kind, data, group.cells, numbers);
            if self.push_if_all_parsed(group.cells, numbers) {
                return;
            }
            fast::parse_refused(&self.kind, self.zone, data, group.cells, numbers);
        }
        let mut start = 0;
        while !self.push_if_all_parsed(&group.cells[start..], &numbers[start..]) {
            let parsed = numbers[start..]
                .iter()
                .take_while(|number| **number != REFUSED);
            let refused = start + parsed.count();
            self.push_if_all_parsed(&group.cells[start..refused], &numbers[start..refused]);
            group.source.push_cell(group.first_row + refused, self);
            start = refused + 1;
        }
    }

    /// Pushes the numbers that were parsed from some cells, unless one was refused.
    fn push_if_all_parsed(&mut self, cells: &[Cell], numbers: &[i64]) -> bool {
        if numbers.first().is_none_or(|first| *first == REFUSED) {
            return numbers.is_empty();
        }
        vectorised(
            #[inline(always)]
            || {
                let mut is_refused = false;
                for number in numbers {
                    is_refused |= *number == REFUSED;
                }
                if is_refused {
                    return false;
                }
                self.note_nulls(self.len(), cells, lanes::is_blank);
                append_numbers(&mut self.values, numbers);
                true
            },
        )
    }

    fn push_texts(&mut self, group: Group) {
        let max_bytes = self.kind.max_bytes();
        let longest = vectorised(
            #[inline(always)]
            || longest(group.cells),
        );
        let mut start = 0;
        while start < group.cells.len() {
            let rest = &group.cells[start..];
            let first_row = self.len();
            if let Values::Strings(strings) = &mut self.values
                && rest[0] != Cell::INDIRECT
                && longest <= max_bytes
            {
                let pushed = strings.push_cells(group.source.data(), rest, longest);
                self.note_nulls(first_row, &rest[..pushed], Cell::is_null);
                start += pushed;
            }
            if start < group.cells.len() {
                group.source.push_cell(group.first_row + start, self);
                start += 1;
            }
        }
    }

    /// Records which of some cells are NULL. The first of them is the column's row `first_row`.
    #[inline(always)]
    fn note_nulls(&mut self, first_row: usize, cells: &[Cell], is_null: impl Fn(Cell) -> bool) {
        for (first_row, cells) in (first_row..).step_by(64).zip(cells.chunks(64)) {
            let mut nulls = 0u64;
            for (index, cell) in cells.iter().enumerate() {
                nulls |= u64::from(is_null(*cell)) << index;
            }
            self.nulls.mark_all(first_row, nulls);
        }
    }
}

#[inline(always)]
fn append_numbers(values: &mut Values, numbers: &[i64]) {
    match values {
        Values::Boolean(values) => append(values, numbers, |number| number != 0),
        Values::Int32(values) => append(values, numbers, |number| number as i32),
        Values::Int64(values) => values.extend_from_slice(numbers),
        Values::Int128(values) => append(values, numbers, i128::from),
        Values::Float(values) => append(values, numbers, |bits| f32::from_bits(bits as u32)),
        Values::Double(values) => append(values, numbers, |bits| f64::from_bits(bits as u64)),
        Values::Strings(_) | Values::Nested(_) => unreachable!("they are not stored as numbers"),
    }
}

#[inline(always)]
fn append<T>(values: &mut Vec<T>, numbers: &[i64], convert: impl Fn(i64) -> T) {
    values.extend(numbers.iter().map(|number| convert(*number)));
}

#[cfg(test)]
mod tests {
    use arrow::array::StringArray;
    use tideload_base::ColumnType::*;

    use super::*;
    use crate::convert::{Spelling, Zone, widen};

    const SPELLINGS: [(&str, &str); 7] = [
        ("null_format", r#"["0", "Tr", "12"]"#),
        ("date_format", "%d.%m.%Y"),
        ("timestamp_format", "epoch_millis"),
        ("timestamp_format", "%Y-%m-%d %H:%i:%s.%f"),
        ("decimal_separator", ","),
        ("thousands_separator", "."),
        ("trim_spaces", "true"),
    ];

    const SAMPLES: [&str; 15] = [
        "1.234.567,25",
        " 29.02.2024 ",
        "t",
        "12345678901234567890",
        "-1234567.891",
        "40.123456789012345678",
        "0.25",
        "-7.",
        "127",
        "True",
        "false",
        "2024-02-29",
        "2023-12-31 23:59:59.123456",
        "1900-02-28T00:00:00.5Z",
        "a text that is too long for a dictionary",
    ];

    /// Returns the sample, of which a few bytes may be replaced and the end cut off.
    fn mangled(random: &mut fastrand::Rng, sample: &str) -> Option<std::string::String> {
        let mut text = sample.as_bytes().to_vec();
        for _ in 0..random.usize(0..3) {
            let at = random.usize(..text.len());
            text[at] = *random.choice(b"0001234567899999.-: /+eZ").unwrap();
        }
        if random.bool() {
            text.truncate(random.usize(..=text.len()));
        }
        (random.u8(..20) > 0).then(|| text.into_iter().map(char::from).collect())
    }

    #[test]
    fn a_block_gives_what_its_values_give_one_by_one() {
        let mut random = fastrand::Rng::with_seed(7);
        for case in 0..450 {
            let sample = SAMPLES[case % SAMPLES.len()];
            let texts: StringArray = (0..150).map(|_| mangled(&mut random, sample)).collect();
            let mut spelling = Spelling::default();
            for (property, value) in SPELLINGS {
                if case % 2 == 1 && random.u8(..3) == 0 {
                    spelling.set(property, value).unwrap();
                }
            }
            let precision = random.u8(1..=24);
            let decimal = Decimal(precision, random.u8(0..=precision));
            let zone = [Zone::UTC, "Europe/Oslo".parse().unwrap()][random.usize(..2)];
            let times = [Date, DateTime(random.u8(..=6)), TimestampTz];
            let numbers = [TinyInt, Int, BigInt, decimal, Decimal(15, 3), Float, Double];
            for kind in times
                .iter()
                .chain(&numbers)
                .chain(&[Boolean, String, Varchar(5)])
            {
                let mut at_once = ColumnBuilder::spelled(kind, zone, &spelling).with_dictionary();
                at_once.extend(&texts, 0..150);
                let mut singly = ColumnBuilder::spelled(kind, zone, &spelling);
                for text in &texts {
                    singly.push_option(text);
                }
                let at_once = at_once.finish();
                let singly = singly.finish();
                assert_eq!(at_once.issues, singly.issues, "case {case}, {kind}");
                let is_same = *widen(&at_once.array).unwrap() == *widen(&singly.array).unwrap();
                assert!(is_same, "case {case}, {kind}");
            }
        }
    }
}
