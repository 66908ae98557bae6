//! The mends that no property can make. Each is an expression for SET, with what it makes of the
//! value, and leaves the values that are not like this one as they are.

use tideload_base::ColumnType;

use super::quoted;
use crate::convert::{BinaryFormat, Spelling, decimal_of_bytes};

/// The other pairs of words for true and false.
const TRUTH_WORDS: [(&str, &str); 7] = [
    ("on", "off"),
    ("1.0", "0.0"),
    ("ja", "nein"),
    ("oui", "non"),
    ("si", "no"),
    ("wahr", "falsch"),
    ("vrai", "faux"),
];
const CURRENCY_SIGNS: &str = "$\u{a2}\u{a3}\u{a5}\u{20a9}\u{20aa}\u{20ac}\u{20b9}\u{20ba}\u{20bd}";

/// An expression of a field, and the text that it gives for one value.
#[derive(Clone)]
pub(super) struct Rewritten {
    pub sql: String,
    pub text: String,
}

impl Rewritten {
    /// Starts with the field as it is.
    pub(super) fn of(field: &str, text: &str) -> Self {
        Self {
            sql: format!("`{}`", field.replace('`', "``")),
            text: text.to_owned(),
        }
    }

    fn replacing(&self, old: &str, new: &str) -> Self {
        if !self.text.contains(old) {
            return self.clone();
        }
        Self {
            sql: format!("replace({}, {}, {})", self.sql, quoted(old), quoted(new)),
            text: self.text.replace(old, new),
        }
    }

    /// Returns the ways to make a plain number of a text that has a currency or another minus.
    pub(super) fn as_numbers(&self) -> Vec<Self> {
        let mut bare = self.without_currency().with_plain_minus();
        if bare.text == self.text {
            return Vec::new();
        }
        if bare.text.starts_with("- ") {
            bare = bare.replacing("- ", "-");
        }
        let mut ways = Vec::new();
        if bare.has_marks_in_place(',', '.') {
            ways.push(bare.replacing(",", ""));
        }
        if bare.has_marks_in_place('.', ',') {
            ways.push(bare.replacing(".", "").replacing(",", "."));
        }
        ways
    }

    /// Returns whether three digits follow each `group`, and none follows the `point`.
    fn has_marks_in_place(&self, group: char, point: char) -> bool {
        let text = self.text.trim();
        let (whole, fraction) = text.split_once(point).unwrap_or((text, ""));
        !fraction.contains(group) && whole.split(group).skip(1).all(|digits| digits.len() == 3)
    }

    fn without_currency(&self) -> Self {
        let text = &self.text;
        if let Some(sign) = text.chars().find(|letter| CURRENCY_SIGNS.contains(*letter)) {
            return self.replacing(&sign.to_string(), "");
        }
        let mut words = text
            .split(|letter: char| !letter.is_alphabetic())
            .filter(|word| !word.is_empty());
        match (words.next(), words.next()) {
            (Some(code), None)
                if code.len() == 3 && code.bytes().all(|byte| byte.is_ascii_uppercase()) =>
            {
                self.replacing(code, "")
            }
            _ => self.clone(),
        }
    }

    fn with_plain_minus(&self) -> Self {
        let text = self.text.trim();
        if text.starts_with('(') && text.ends_with(')') {
            return self.replacing("(", "-").replacing(")", "");
        }
        if let Some(magnitude) = self.text.strip_suffix('-')
            && !magnitude.contains('-')
        {
            let sql = &self.sql;
            return Self {
                sql: format!(r#"if({sql} LIKE "%-", concat("-", replace({sql}, "-", "")), {sql})"#),
                text: format!("-{magnitude}"),
            };
        }
        self.replacing("\u{2212}", "-").replacing("\u{2013}", "-")
    }

    /// Spells a number with an exponent out, for an integer column.
    pub(super) fn without_exponent(&self) -> Option<Self> {
        let digits = super::value::read(&self.text, &ColumnType::Decimal(38, 9), Spelling::PLAIN)?;
        Some(Self {
            sql: format!("cast({} AS DECIMAL(38,9))", self.sql),
            text: digits,
        })
    }

    /// Reads a decimal as Debezium writes it, taking its scale to be the column's.
    pub(super) fn as_encoded_decimal(&self, scale: u8) -> Option<Self> {
        // Any word of four letters is base64 too.
        let is_word = self
            .text
            .bytes()
            .skip(1)
            .all(|byte| byte.is_ascii_lowercase())
            || self.text.bytes().all(|byte| byte.is_ascii_uppercase());
        let bytes = BinaryFormat::Base64
            .decode(self.text.as_bytes())
            .filter(|_| !is_word)?;
        Some(Self {
            sql: format!("decode_decimal(from_base64({}), {scale})", self.sql),
            text: decimal_of_bytes(&bytes, scale as i8)?,
        })
    }

    /// Maps the pair of words that the value is one of.
    pub(super) fn as_boolean(&self) -> Option<Self> {
        let word = self.text.to_lowercase();
        let (yes, no) = TRUTH_WORDS
            .iter()
            .find(|(yes, no)| word == *yes || word == *no)?;
        let sql = &self.sql;
        Some(Self {
            sql: format!(
                r#"CASE lower({sql}) WHEN "{yes}" THEN "true" WHEN "{no}" THEN "false" ELSE {sql} END"#
            ),
            text: (word == *yes).to_string(),
        })
    }

    /// Cuts the fraction of this one value to so many digits.
    pub(super) fn with_fraction_cut(&self, digits: usize) -> Option<Self> {
        let (whole, rest) = self.text.split_once('.')?;
        let fraction = rest.bytes().take_while(u8::is_ascii_digit).count();
        let cut = format!(
            "{whole}.{}{}",
            &rest[..digits.min(fraction)],
            &rest[fraction..]
        );
        Some(self.replacing(&self.text, &cut))
    }
}
