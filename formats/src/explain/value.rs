//! Says why a value does not fit its column, and how to mend that.

use tideload_base::ColumnType;

use super::candidates::{Candidate, NULL_WORDS, number_candidates, time_candidates};
use super::expressions::Rewritten;
use super::property;
use crate::convert::{Change, ColumnBuilder, Issue, Spelling, Zone, to_text};
use crate::json_object::entries;
use crate::spec::{Format, ReadSpec};

/// What databases write for a time that is no time.
const NO_TIMES: [&str; 5] = [
    "infinity",
    "-infinity",
    "0000-00-00",
    "0000-00-00 00:00:00",
    "0000-00-00 00:00:00.000000",
];

/// A column that a value did not fit.
#[derive(Clone, Copy)]
pub struct Misfit<'a> {
    /// The name of the column.
    pub column: &'a str,
    /// The type of the column.
    pub kind: &'a ColumnType,
    /// The spec that the value was read by, and the index of its field there. It is `None` for a
    /// value that was computed.
    pub read_as: Option<(&'a ReadSpec, usize)>,
}

/// A value from a source that takes properties.
struct Attempt<'a> {
    /// The value as it was read.
    value: &'a str,
    column: &'a str,
    field: &'a str,
    spec: &'a ReadSpec,
    spelling: Spelling,
    /// Whether the value is a part of a nested one, which SET cannot reach.
    is_part: bool,
}

/// A change to a statement, and the value that it gives.
struct Mend {
    clause: String,
    result: String,
}

impl Misfit<'_> {
    /// Says why the value of an issue does not fit, and how to mend that.
    pub fn explain(&self, issue: &Issue) -> String {
        let value = &issue.value;
        let kind = self.kind;
        if issue.change == Change::TooLong {
            return format!(
                r#"{value:?} is too long for {kind}, whose length counts bytes. Widen the column, or cut such values with "strict_mode" = "false""#
            );
        }
        let mut message = format!("{value:?} is not a valid {kind}");
        let attempt = self.attempt(value);
        let mend = attempt.as_ref().and_then(|attempt| attempt.mend(kind));
        let spelling = attempt
            .as_ref()
            .map_or(Spelling::PLAIN, |attempt| &attempt.spelling);
        if let Some(advice) = mend.or_else(|| cause(value.trim(), kind, spelling)) {
            message += &format!(". {advice}");
        }
        message
    }

    fn attempt<'a>(&'a self, value: &'a str) -> Option<Attempt<'a>> {
        let (spec, field) = self.read_as?;
        spec.spellings.as_ref()?;
        Some(Attempt {
            value,
            column: self.column,
            field: &spec.fields[field].name,
            spec,
            spelling: spec.spelling_of(field),
            is_part: self.kind.is_nested(),
        })
    }
}

impl Attempt<'_> {
    fn text(&self) -> &str {
        self.value.trim()
    }

    fn mend(&self, kind: &ColumnType) -> Option<String> {
        if let Some(mend) = self.of_layout(kind).or_else(|| self.of_null(kind)) {
            return Some(mend);
        }
        self.of_type(kind)
    }

    /// Tries the mends of a type, or of each type inside a nested one.
    fn of_type(&self, kind: &ColumnType) -> Option<String> {
        if kind.is_nested() {
            let mut parts = kind
                .parts()
                .into_iter()
                .filter(|part| self.read(part).is_none());
            return self
                .of_dialect(kind)
                .or_else(|| parts.find_map(|part| self.of_type(part)));
        }
        if kind.is_number() {
            return self.of_number(kind);
        }
        if kind.is_temporal() {
            return self.of_time(kind);
        }
        if kind.is_binary() {
            let formats =
                ["hex", "base64"].map(|name| Candidate(vec![("binary_format", name.into())]));
            return offer(self.by_properties(formats.into(), kind))
                .or_else(|| self.of_dialect(kind));
        }
        if *kind == ColumnType::Boolean
            && let Some(mend) = self.by_expressions(self.rewritten().as_boolean(), kind)
        {
            return Some(mend);
        }
        self.of_dialect(kind)
    }

    fn read(&self, kind: &ColumnType) -> Option<String> {
        read(self.value, kind, &self.spelling)
    }

    fn rewritten(&self) -> Rewritten {
        Rewritten::of(self.field, self.value)
    }

    /// Finds a header or a quote that was read as data.
    fn of_layout(&self, kind: &ColumnType) -> Option<String> {
        let dialect = self.spec.dialect()?;
        let text = self.text();
        if text.trim_matches('"').eq_ignore_ascii_case(self.field) {
            return Some(r#"This looks like a header line: use FORMAT AS "csv_with_names", or skip it with "skip_lines""#.into());
        }
        let quote = text.get(..1).filter(|first| ["\"", "'"].contains(first))?;
        let inner = text[1..].strip_suffix(quote)?;
        if !inner.is_empty() {
            read(
                &inner.replace(&quote.repeat(2), quote),
                kind,
                &self.spelling,
            )?;
        }
        if text != self.value {
            return Some(format!(
                "There are spaces outside the quotes: add {}",
                property("trim_spaces", "true")
            ));
        }
        (dialect.quote != quote.bytes().next())
            .then(|| format!("The field is quoted: add {}", property("enclose", quote)))
    }

    fn of_null(&self, kind: &ColumnType) -> Option<String> {
        let word = self.text().to_lowercase();
        let is_no_time =
            kind.has_leaf(&ColumnType::is_temporal) && NO_TIMES.contains(&word.as_str());
        if !is_no_time && !NULL_WORDS.contains(&word.as_str()) {
            return None;
        }
        let mut nulls: Vec<&str> = self.spelling.nulls.iter().map(String::as_str).collect();
        nulls.push(self.text());
        let candidate = Candidate::of_nulls(&nulls);
        let tried = ColumnBuilder::spelled(kind, Zone::UTC, &candidate.added_to(&self.spelling)?)
            .finish_with(self.value);
        tried.issues.is_empty().then(|| {
            format!(
                "To read it as NULL, add {}",
                candidate.clause_for(self.field)
            )
        })
    }

    /// Tries the dialects whose fields are cut as this source's are.
    fn of_dialect(&self, kind: &ColumnType) -> Option<String> {
        let Format::Text { dialect, .. } = &self.spec.format else {
            return None;
        };
        let names: &[&str] = if dialect.quote.is_some() {
            &["postgres_csv"]
        } else {
            &["postgres_text", "mysql"]
        };
        for name in names {
            let named = crate::spec::Dialect::named(name)?;
            let spelling = Spelling {
                writer: named.writer,
                ..self.spelling.clone()
            };
            if named.separator == dialect.separator
                && let Some(result) = read(self.value, kind, &spelling)
            {
                let clause = property("dialect", name);
                return offer(vec![Mend { clause, result }]);
            }
        }
        None
    }

    fn of_number(&self, kind: &ColumnType) -> Option<String> {
        let mut candidates = number_candidates(self.text());
        if self.spelling.separators().is_some() {
            candidates.push(Candidate(vec![
                ("decimal_separator", ".".into()),
                ("thousands_separator", String::new()),
            ]));
        }
        if let Some(mend) = offer(self.by_properties(candidates, kind)) {
            return Some(mend);
        }
        let mut ways = self.rewritten().as_numbers();
        if kind.integer_range().is_some() && self.text().contains(['e', 'E']) {
            ways.extend(self.rewritten().without_exponent());
        }
        if let (Format::Json(_), ColumnType::Decimal(_, scale)) = (&self.spec.format, kind) {
            ways.extend(self.rewritten().as_encoded_decimal(*scale));
        }
        self.by_expressions(ways, kind)
    }

    fn of_time(&self, kind: &ColumnType) -> Option<String> {
        if self.spelling.time_format(kind).is_some() {
            return None;
        }
        if self.text().starts_with("9999-12-31") {
            let digits = if let ColumnType::DateTime(digits) = kind {
                usize::from(*digits)
            } else {
                6
            };
            let mend = self.by_expressions(self.rewritten().with_fraction_cut(digits), kind)?;
            return Some(format!(
                "Rounding its fraction would pass the year 9999. {mend}"
            ));
        }
        let name = if *kind == ColumnType::Date {
            "date_format"
        } else {
            "timestamp_format"
        };
        let mut candidates = time_candidates(self.text(), name);
        // Every small number is a time on the first days of 1970, in some fine unit.
        let is_near_start = |candidate: &Candidate| {
            let format = candidate.0[0].1.as_str();
            let results = self.by_properties(vec![candidate.clone()], kind);
            let is_fine = format.starts_with("epoch_") && format != "epoch_days";
            is_fine
                && results
                    .iter()
                    .any(|mend| mend.result.starts_with("1970") || mend.result.starts_with("1969"))
        };
        candidates.retain(|candidate| !is_near_start(candidate));
        offer(self.by_properties(candidates, kind))
    }

    fn by_properties(&self, candidates: Vec<Candidate>, kind: &ColumnType) -> Vec<Mend> {
        let mut mends = Vec::new();
        for candidate in candidates {
            if let Some(spelling) = candidate.added_to(&self.spelling)
                && let Some(result) = read_in(self.value, kind, &spelling, self.spec.zone)
            {
                let clause = candidate.clause_for(self.field);
                mends.push(Mend { clause, result });
            }
        }
        mends
    }

    fn by_expressions(
        &self,
        ways: impl IntoIterator<Item = Rewritten>,
        kind: &ColumnType,
    ) -> Option<String> {
        // A field with a format of its own is converted before an expression sees it.
        if self.is_part
            || self
                .spec
                .spellings
                .as_ref()?
                .implied_kind(self.field)
                .is_some()
        {
            return None;
        }
        let target = Rewritten::of(self.column, "").sql;
        let mut mends = Vec::new();
        for way in ways {
            if let Some(result) = read_in(&way.text, kind, Spelling::PLAIN, self.spec.zone) {
                let clause = format!("SET ({target} = {})", way.sql);
                mends.push(Mend { clause, result });
            }
        }
        let mends = offer(mends)?;
        Some(format!(
            "{mends}. Set strict_expressions too, so that what SET cannot convert is a bad row"
        ))
    }
}

/// Words the mends that give different results.
fn offer(mends: Vec<Mend>) -> Option<String> {
    let mut sentences = Vec::new();
    for (index, Mend { clause, result }) in mends.iter().enumerate() {
        if mends[..index]
            .iter()
            .all(|earlier| earlier.result != *result)
        {
            sentences.push(format!("To read it as {result}, add {clause}"));
        }
    }
    (!sentences.is_empty()).then(|| sentences.join(". "))
}

pub(super) fn read(text: &str, kind: &ColumnType, spelling: &Spelling) -> Option<String> {
    read_in(text, kind, spelling, Zone::UTC)
}

/// Returns the value that strict mode would load a text as. A number must keep its fraction.
fn read_in(text: &str, kind: &ColumnType, spelling: &Spelling, zone: Zone) -> Option<String> {
    let converted = ColumnBuilder::spelled(kind, zone, spelling).finish_with(text);
    let is_damage = |issue: &Issue| {
        issue.change.is_fault() || (issue.change == Change::Cut && kind.is_number())
    };
    if converted.issues.iter().any(is_damage) {
        return None;
    }
    to_text(&converted.array, zone).ok()?.pop()?
}

/// Says what a type takes, where no mend is known.
fn cause(text: &str, kind: &ColumnType, spelling: &Spelling) -> Option<String> {
    if is_half_a_pair(text) {
        return Some("The JSON string holds half a surrogate pair, which is no character: its writer cut the text inside one".into());
    }
    if let Some(format) = spelling.time_format(kind) {
        return Some(format!("It does not fit the format {format:?}"));
    }
    let cause = match kind {
        _ if kind.is_number() && spelling.separators().is_some() => {
            "It is out of range, or does not fit the separators that were given"
        }
        _ if kind.is_number() && text.parse::<f64>().is_ok_and(f64::is_finite) => {
            "It is out of the type's range"
        }
        _ if kind.is_temporal() => cause_for_time(text, kind),
        ColumnType::Time => {
            "A time of day is written HH:MM:SS, from 00:00:00 to 23:59:59.999999, with no date or zone"
        }
        ColumnType::Uuid => "A UUID is 32 hexadecimal digits, with or without its four hyphens",
        ColumnType::Fixed(bytes) => return Some(format!("It takes exactly {bytes} bytes")),
        ColumnType::Boolean => "It takes true, false, yes, no, their first letters, 1 and 0",
        ColumnType::Struct(_) if entries(text).is_ok() => {
            "Members are matched by name, and each must fit its type"
        }
        _ if kind.is_nested() => {
            "Nested values are read as JSON, or as PostgreSQL or Python prints them, and each part must fit its type"
        }
        _ => return None,
    };
    Some(cause.to_owned())
}

fn is_half_a_pair(text: &str) -> bool {
    text.starts_with('"')
        && text.to_lowercase().contains("\\ud")
        && serde_json::from_str::<String>(text).is_err()
}

fn cause_for_time(text: &str, kind: &ColumnType) -> &'static str {
    let is_time = |text: &str| read(text, &ColumnType::Date, Spelling::PLAIN).is_some();
    if kind.is_in_nanoseconds() && is_time(text) {
        return "Nanoseconds reach only from 1677-09-21 to 2262-04-11: use six digits after the second";
    }
    if text.starts_with("9999-12-31") && is_time(text) {
        return "Rounding it, or moving it to UTC, would pass the year 9999";
    }
    let before_letters = text.trim_end_matches(|letter: char| letter.is_ascii_uppercase());
    if text.len() - before_letters.len() > 2 && is_time(before_letters.trim_end()) {
        return "The letters of a zone are understood only in a load whose timezone has them";
    }
    if text
        .get(..4)
        .is_some_and(|year| year.bytes().all(|byte| byte.is_ascii_digit()))
    {
        return "There is no such date, time or zone";
    }
    "Dates are read as year-month-day, unless date_format or timestamp_format says otherwise"
}
