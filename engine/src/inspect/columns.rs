//! Finds the type of a column from its values. Where two readings fit, the column stays text and
//! says why.

use std::collections::BTreeSet;

use tideload_base::ColumnType;
use tideload_formats::{Candidate, NULL_WORDS};
use tideload_planner::quote_name;

use super::readings::{Reading, may_group_with_full_stops, plain_type, readings};

/// What a column of a file seems to be.
pub(super) struct Guess {
    /// The name of the column.
    pub name: String,
    /// The type that the table gives it.
    pub kind: ColumnType,
    /// The properties with which the field is read.
    pub properties: Candidate,
    /// A sentence for the user, if the guess may be wrong.
    pub doubt: Option<String>,
    /// The values that the guess was made from.
    sample: Vec<Option<String>>,
}

/// Whether a value is missing, in a column that is not text.
pub(super) fn means_null(value: &str) -> bool {
    value.is_empty()
        || NULL_WORDS
            .iter()
            .any(|word| value.eq_ignore_ascii_case(word))
}

impl Guess {
    /// Describes a column whose type is known.
    pub(super) fn certain(name: String, kind: ColumnType) -> Self {
        Self {
            name,
            kind,
            properties: Candidate::default(),
            doubt: None,
            sample: Vec::new(),
        }
    }

    /// Guesses at a column from a sample of its values.
    pub(super) fn of(name: String, sample: &[Option<String>]) -> Self {
        let column = quote_name(&name);
        let mut guess = Self::certain(name, ColumnType::String);
        guess.sample = sample.to_vec();

        let mut null_words = BTreeSet::new();
        let mut values = Vec::new();
        for value in sample.iter().flatten().map(|value| value.trim()) {
            if !means_null(value) {
                values.push(value);
            } else if !value.is_empty() {
                null_words.insert(value);
            }
        }
        let Some(example) = values.first() else {
            guess.doubt = Some(format!(
                "{column} has no value in the sample, so it is text."
            ));
            return guess;
        };
        match &readings(&values)[..] {
            [] => guess.doubt = doubt_of_text(&column, &values),
            [reading] => {
                guess.kind = reading.kind.clone();
                guess.properties = reading.properties.clone();
                if reading.properties.0.is_empty() {
                    guess.doubt = doubt_of_point(&guess.name, &reading.kind, &values);
                }
                guess
                    .properties
                    .0
                    .extend(Candidate::of_nulls(&Vec::from_iter(null_words)).0);
            }
            several => guess.doubt = Some(doubt_between(&guess.name, example, several)),
        }
        guess
    }

    /// Guesses again, with values that did not fit. Without `may_have_type` the column becomes text.
    pub(super) fn revise(&mut self, misfits: Vec<String>, may_have_type: bool) {
        let name = std::mem::take(&mut self.name);
        if may_have_type {
            self.sample.extend(misfits.into_iter().map(Some));
            *self = Self::of(name, &self.sample);
            return;
        }
        let doubt = format!(
            "{} stays text because of values such as {:?}.",
            quote_name(&name),
            misfits[0]
        );
        *self = Self::certain(name, ColumnType::String);
        self.doubt = Some(doubt);
    }
}

/// Says which value keeps a column from having a type, if most of the values seem to have one.
fn doubt_of_text(column: &str, values: &[&str]) -> Option<String> {
    let typed = values.iter().filter(|value| looks_typed(value)).count();
    if typed * 2 <= values.len() {
        return None;
    }
    let odd = values
        .iter()
        .find(|&&value| plain_type(&[value]).is_none())?;
    Some(format!(
        "{column} looks like numbers or dates, but stays text because of values such as {odd:?}."
    ))
}

/// Whether a value has digits and no letters, as a number or a date does.
fn looks_typed(value: &str) -> bool {
    value.contains(|letter: char| letter.is_ascii_digit()) && !value.contains(char::is_alphabetic)
}

/// Warns of numbers such as `1.234`, whose point may group thousands.
fn doubt_of_point(name: &str, kind: &ColumnType, values: &[&str]) -> Option<String> {
    if !matches!(kind, ColumnType::Decimal(_, 3)) || !may_group_with_full_stops(values) {
        return None;
    }
    let mend = Candidate(vec![("thousands_separator", ".".into())]).clause_for(name);
    Some(format!(
        "{} is read with a decimal point. If that groups thousands, add {mend}.",
        quote_name(name)
    ))
}

/// Lists the readings that all fit, for the user to choose from.
fn doubt_between(name: &str, example: &str, readings: &[Reading]) -> String {
    let mut ways = Vec::new();
    for Reading { kind, properties } in readings {
        ways.push(format!("{kind} with {}", properties.clause_for(name)));
    }
    format!(
        "{} stays text, since {example:?} can be read in two ways: {}.",
        quote_name(name),
        ways.join(", or ")
    )
}
