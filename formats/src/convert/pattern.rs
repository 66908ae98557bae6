//! MySQL's patterns for dates and times, such as `%d/%m/%Y`, compiled once for many values.

use std::convert::Infallible;
use std::str::FromStr;

use arrow::array::{StringArray, StringBuilder, TimestampMicrosecondArray};
use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, NaiveDateTime};

use super::Change;
use super::numeric_pattern::NumericPattern;
use super::temporal::Moment;

/// A pattern by which times are read and printed. Times are microseconds since 1970.
pub struct TimePattern {
    for_parsing: Vec<Item<'static>>,
    for_printing: Vec<Item<'static>>,
    /// A pattern of numbers alone has a quicker form.
    numeric: Option<NumericPattern>,
    has_time: bool,
    has_short_year: bool,
}

impl FromStr for TimePattern {
    type Err = Infallible;

    fn from_str(format: &str) -> Result<Self, Infallible> {
        Ok(Self::new(format))
    }
}

impl TimePattern {
    pub(super) fn new(format: &str) -> Self {
        let items = |spelled: &str| StrftimeItems::new(spelled).map(Item::to_owned).collect();
        let for_parsing: Vec<Item> = items(&translate(format, true));
        let spelled = translate(format, false);
        let codes = spelled.replace("%%", "");
        let time_codes = ["%H", "%-H", "%I", "%-I", "%M", "%S", "%T", "%6f"];
        Self {
            numeric: NumericPattern::new(&for_parsing),
            for_parsing,
            for_printing: items(&spelled),
            has_time: time_codes.iter().any(|code| codes.contains(code)),
            has_short_year: codes.contains("%y"),
        }
    }

    /// Returns whether a pattern has one of the codes that MySQL has and we lack.
    pub fn has_unsupported_code(format: &str) -> bool {
        let format = format.replace("%%", "");
        ["%D", "%u", "%V", "%X"]
            .iter()
            .any(|code| format.contains(code))
    }

    /// Returns whether the pattern says enough for any time to be read with it.
    pub(super) fn reads_what_it_prints(&self) -> bool {
        self.print(0).and_then(|text| self.parse(&text)).is_some()
    }

    /// Returns whether the pattern has a part for the time of day.
    pub fn has_time(&self) -> bool {
        self.has_time
    }

    /// Reads a time. The whole text must match. A missing day is the first, and a missing time is
    /// midnight.
    pub fn parse(&self, text: &str) -> Option<i64> {
        if let Some(numeric) = &self.numeric
            && let Some(micros) = numeric.parse(text.as_bytes())
        {
            return Some(micros);
        }
        Some(self.parse_any(text)?.and_utc().timestamp_micros())
    }

    /// Reads a time to the nanosecond. A zone may follow it.
    #[inline]
    pub(super) fn parse_moment(&self, text: &[u8]) -> Option<Moment> {
        if let Some(numeric) = &self.numeric
            && let Some(micros) = numeric.parse(text)
        {
            return Some(Moment::from_micros(micros));
        }
        let (time, rest) = self.parse_start(str::from_utf8(text).ok()?)?;
        let time = time.and_utc();
        let nanos = i128::from(time.timestamp()) * 1_000_000_000
            + i128::from(time.timestamp_subsec_nanos());
        let mut moment = Moment::from_nanos(nanos, None)?;
        if self.has_short_year {
            moment.note(Change::CenturyAssumed);
        }
        if !rest.is_empty() {
            self.has_time.then_some(())?;
            moment.add_zone(rest.as_bytes())?;
        }
        Some(moment)
    }

    fn parse_any(&self, text: &str) -> Option<NaiveDateTime> {
        let (time, rest) = self.parse_start(text)?;
        rest.is_empty().then_some(time)
    }

    /// Reads the time that a text starts with, and returns the rest of the text too.
    fn parse_start<'a>(&self, text: &'a str) -> Option<(NaiveDateTime, &'a str)> {
        let mut parsed = Parsed::new();
        let items = self.for_parsing.iter();
        let rest = chrono::format::parse_and_remainder(&mut parsed, text.trim(), items).ok()?;
        if parsed.month().is_some() && parsed.day().is_none() {
            parsed.set_day(1).ok()?;
        }
        if parsed.hour_div_12().is_none() {
            let hour = parsed.hour_mod_12().unwrap_or(0);
            parsed.set_hour(hour.into()).ok()?;
        }
        if parsed.minute().is_none() {
            parsed.set_minute(0).ok()?;
        }
        if parsed.second() == Some(60) {
            return None;
        }
        // `%Y` would take the 24 of 1/2/24 for the year 24.
        if let Some(year) = parsed.year()
            && year < 100
            && !text.contains(&format!("{year:04}"))
        {
            return None;
        }
        Some((parsed.to_naive_datetime_with_offset(0).ok()?, rest))
    }

    /// Prints a time. Returns `None` for a year that does not have four digits.
    pub fn print(&self, micros: i64) -> Option<String> {
        let mut text = String::with_capacity(32);
        self.print_to(micros, &mut text)?;
        Some(text)
    }

    fn print_to(&self, micros: i64, out: &mut String) -> Option<()> {
        let time = DateTime::from_timestamp_micros(micros)?.naive_utc();
        if !(0..=9999).contains(&time.year()) {
            return None;
        }
        match &self.numeric {
            Some(numeric) => numeric.print(time, out),
            None => time
                .format_with_items(self.for_printing.iter())
                .write_to(out)
                .ok()?,
        }
        Some(())
    }

    /// Reads a column. A text that does not match becomes NULL.
    pub fn parse_all(&self, texts: &StringArray) -> TimestampMicrosecondArray {
        texts.iter().map(|text| self.parse(text?)).collect()
    }

    /// Prints a column. A time that cannot be printed becomes NULL.
    pub fn print_all(&self, times: &TimestampMicrosecondArray) -> StringArray {
        let mut texts = StringBuilder::with_capacity(times.len(), 0);
        let mut text = String::new();
        for time in times {
            text.clear();
            match time.and_then(|micros| self.print_to(micros, &mut text)) {
                Some(()) => texts.append_value(&text),
                None => texts.append_null(),
            }
        }
        texts.finish()
    }
}

/// Spells the three Java patterns that Doris takes too as MySQL formats.
fn without_java(format: &str) -> &str {
    match format {
        "yyyyMMdd" => "%Y%m%d",
        "yyyy-MM-dd" => "%Y-%m-%d",
        "yyyy-MM-dd HH:mm:ss" => "%Y-%m-%d %H:%i:%s",
        other => other,
    }
}

/// Spells a MySQL format as chrono does.
fn translate(format: &str, is_for_parsing: bool) -> String {
    let mut translated = String::new();
    let mut rest = without_java(format).chars();
    while let Some(next) = rest.next() {
        if next != '%' {
            translated.push(next);
            continue;
        }
        let code = rest.next().unwrap_or('%');
        if code == 'f' && is_for_parsing && translated.ends_with('.') {
            // A fraction may have any number of digits. chrono's code for that includes the point.
            translated.pop();
            translated.push_str("%.f");
        } else if let Some(spelling) = chrono_spelling(code) {
            translated.push_str(spelling);
        } else {
            // MySQL takes an unknown code for the letter itself.
            translated.push(code);
        }
    }
    translated
}

/// Returns chrono's spelling of what MySQL writes as `%` and this character.
fn chrono_spelling(code: char) -> Option<&'static str> {
    let spelling = match code {
        'Y' => "%Y",
        'y' => "%y",
        'x' => "%G",
        'm' => "%m",
        'c' => "%-m",
        'M' => "%B",
        'b' => "%b",
        'U' => "%U",
        'v' => "%V",
        'd' => "%d",
        'e' => "%-d",
        'j' => "%j",
        'w' => "%w",
        'W' => "%A",
        'a' => "%a",
        'H' => "%H",
        'k' => "%-H",
        'I' | 'h' => "%I",
        'l' => "%-I",
        'p' => "%p",
        'i' => "%M",
        'S' | 's' => "%S",
        'f' => "%6f",
        'T' => "%T",
        'r' => "%I:%M:%S %p",
        '%' => "%%",
        _ => return None,
    };
    Some(spelling)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_form_reads_and_prints_as_the_full_one() {
        let formats = [
            "%d/%m/%Y %H:%i:%s",
            "%c/%e/%Y %k:%i",
            "%Y%m%d",
            "%Y-%m-%dT%T.%f",
            "%Y年%m月%d日 0%H",
        ];
        let mut random = fastrand::Rng::with_seed(8);
        for format in formats {
            let Ok(quick) = TimePattern::from_str(format);
            let Ok(mut full) = TimePattern::from_str(format);
            let numeric = full.numeric.take().unwrap();
            let mut read_quickly = 0;
            for _ in 0..4000 {
                let micros = random.i64(-62_167_219_200_000_000..253_402_300_800_000_000);
                let printed = full.print(micros).unwrap();
                assert_eq!(quick.print(micros).unwrap(), printed);

                let mut characters: Vec<char> = printed.chars().collect();
                for _ in 0..random.usize(..3) {
                    let at = random.usize(..characters.len());
                    let replacement = random
                        .choice(['0', '1', '2', '3', '6', '9', ' ', '-', '.'])
                        .filter(|_| random.bool());
                    characters.splice(at..at + random.usize(..2), replacement);
                }
                let text = String::from_iter(characters);
                assert_eq!(quick.parse(&text), full.parse(&text), "{text} as {format}");
                read_quickly += usize::from(numeric.parse(text.as_bytes()).is_some());
            }
            assert!(read_quickly > 1200, "{format}");
        }
    }
}
