//! Finds the type of a column from its values. Where two readings fit, the column stays text and
//! says why.

use tideload_base::ColumnType;
use tideload_planner::{quote_name, quote_text};

use super::readings::{Reading, may_group_with_full_stops, plain_type, readings};

/// The words that files use for a missing value.
const NULL_WORDS: [&str; 9] = [
    "NULL", "null", "NA", "N/A", "n/a", "#N/A", "None", "nan", "-",
];

/// What a column of a file seems to be.
pub(super) struct Guess {
    /// The name of the column.
    pub name: String,
    /// The type that the table gives it.
    pub kind: ColumnType,
    /// The expression for the load's SET clause, if the field cannot be loaded as it is.
    pub expression: Option<String>,
    /// A sentence for the user, if the guess may be wrong.
    pub doubt: Option<String>,
}

impl Guess {
    /// Describes a column whose type is known.
    pub(super) fn certain(name: String, kind: ColumnType) -> Self {
        Self {
            name,
            kind,
            expression: None,
            doubt: None,
        }
    }

    /// Guesses at a column from a sample of its values.
    pub(super) fn of(name: String, sample: &[Option<String>]) -> Self {
        let column = quote_name(&name);
        let mut guess = Self::certain(name, ColumnType::String);

        let mut null_words = Vec::new();
        let mut values = Vec::new();
        for value in sample.iter().flatten() {
            let value = value.trim();
            if NULL_WORDS.contains(&value) {
                null_words.push(value);
            } else if !value.is_empty() {
                values.push(value);
            }
        }
        let Some(example) = values.first() else {
            guess.doubt = Some(format!(
                "{column} has no value in the sample, so it is text."
            ));
            return guess;
        };

        let mut field = column.clone();
        for word in NULL_WORDS {
            if null_words.contains(&word) {
                field = format!("nullif({field}, {})", quote_text(word));
            }
        }
        match &readings(&values, &field)[..] {
            [] => guess.doubt = doubt_of_text(&column, &values),
            [reading] => {
                guess.kind = reading.kind.clone();
                if reading.expression == column {
                    guess.doubt = doubt_of_point(&column, &reading.kind, &values);
                } else {
                    guess.expression = Some(reading.expression.clone());
                }
            }
            several => guess.doubt = Some(doubt_between(&column, example, several)),
        }
        guess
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
fn doubt_of_point(column: &str, kind: &ColumnType, values: &[&str]) -> Option<String> {
    if !matches!(kind, ColumnType::Decimal(_, 3)) || !may_group_with_full_stops(values) {
        return None;
    }
    Some(format!(
        "{column} is read with a decimal point. \
         If that groups thousands, add SET ({column} = replace({column}, '.', ''))."
    ))
}

/// Lists the readings that all fit, for the user to choose from.
fn doubt_between(column: &str, example: &str, readings: &[Reading]) -> String {
    let mut ways = Vec::new();
    for Reading { kind, expression } in readings {
        ways.push(format!("{kind} with SET ({column} = {expression})"));
    }
    format!(
        "{column} stays text, since {example:?} can be read in two ways: {}.",
        ways.join(", or ")
    )
}
