//! Finds the type of a column from its values. Where two readings fit, the column stays text and says why.

use chrono::format::{Parsed, StrftimeItems};
use tideload_base::ColumnType;
use tideload_formats::convert::{ColumnBuilder, Zone};
use tideload_planner::{quote_name, quote_text};

const NULL_WORDS: [&str; 9] = [
    "NULL", "null", "NA", "N/A", "n/a", "#N/A", "None", "nan", "-",
];

/// As MySQL spells them.
const DATES: [&str; 12] = [
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%b %d %Y",
    "%d %M %Y",
    "%M %d, %Y",
    "%Y-%m-%d",
];
const TIMES: [&str; 5] = ["", " %H:%i:%s", " %H:%i", " %h:%i:%s %p", " %h:%i %p"];

pub(super) struct Guess {
    pub name: String,
    pub kind: ColumnType,
    /// For SET.
    pub expression: Option<String>,
    pub doubt: Option<String>,
}

/// A type, and how the field is made into it.
type Reading = (ColumnType, String);

fn converts<'a>(values: impl Iterator<Item = &'a str>, kind: &ColumnType) -> bool {
    let mut builder = ColumnBuilder::new(kind, Zone::UTC);
    values.for_each(|value| builder.push_option(Some(value)));
    builder.finish().issues.is_empty()
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Digits that start with a zero or a plus are codes, and would lose that as a number.
fn number_type(values: &[impl AsRef<str>]) -> Option<ColumnType> {
    let parts = values
        .iter()
        .map(|value| value.as_ref().strip_prefix('-').unwrap_or(value.as_ref()));
    let parts: Vec<(&str, &str)> = parts
        .map(|value| value.split_once('.').unwrap_or((value, "")))
        .collect();
    if parts.iter().any(|(whole, _)| {
        (whole.len() > 1 && whole.starts_with('0') && is_digits(whole)) || whole.starts_with('+')
    }) {
        return None;
    }
    let (digits, scale) = parts.iter().fold((0, 0), |most, (whole, fraction)| {
        (most.0.max(whole.len()), most.1.max(fraction.len()))
    });
    let kind = match (digits, scale) {
        _ if !parts
            .iter()
            .all(|(whole, fraction)| is_digits(whole) && is_digits(fraction)) =>
        {
            ColumnType::Double
        }
        (..=18, 0) => ColumnType::BigInt,
        (_, 10..) if digits + scale <= 18 => ColumnType::Double,
        _ if digits + scale <= 15 => ColumnType::Decimal(18, scale as u8),
        _ if digits + scale <= 38 => ColumnType::Decimal(38, scale as u8),
        _ => return None,
    };
    converts(values.iter().map(AsRef::as_ref), &kind).then_some(kind)
}

/// Numbers whose thousands are grouped with `group`, and whose fraction follows `point`.
fn grouped_number(values: &[&str], field: &str, (group, point): (char, char)) -> Option<Reading> {
    let plain = |value: &&str| {
        let (whole, fraction) = value.split_once(point).unwrap_or((value, ""));
        let mut groups = whole.trim_start_matches('-').split(group);
        let is_grouped = !whole.contains(group)
            || (groups.next()?.len() <= 3 && groups.all(|three| three.len() == 3));
        (is_grouped && is_digits(fraction)).then(|| value.replace(group, "").replace(point, "."))
    };
    let kind = number_type(&values.iter().map(plain).collect::<Option<Vec<_>>>()?)?;
    let ungrouped = format!("replace({field}, '{group}', '')");
    Some((
        kind,
        if point == '.' {
            ungrouped
        } else {
            format!("replace({ungrouped}, '{point}', '.')")
        },
    ))
}

fn spelt_date(values: &[&str], field: &str, date: &str, time: &str) -> Option<Reading> {
    let format = format!("{date}{time}");
    let theirs = [("%M", "%B"), ("%i", "%M"), ("%s", "%S"), ("%h", "%I")]
        .iter()
        .fold(format.clone(), |format, (from, to)| {
            format.replace(from, to)
        });
    let fits = |value: &&str| {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, value, StrftimeItems::new(&theirs)).is_ok()
            && parsed.to_naive_date().is_ok()
            && parsed.year() >= Some(1000)
    };
    let kind = if time.is_empty() {
        ColumnType::Date
    } else {
        ColumnType::DateTime(6)
    };
    values
        .iter()
        .all(fits)
        .then(|| (kind, format!("str_to_date({field}, '{format}')")))
}

fn plain_type(values: &[&str]) -> Option<ColumnType> {
    let starts_with_year = values
        .iter()
        .all(|value| value.len() >= 8 && value.get(..4).is_some_and(is_digits));
    let has_zone = |value: &&str| {
        value
            .get(16..)
            .is_some_and(|end| end.contains(['Z', '+', '-']))
    };
    let time = match values {
        _ if values.iter().all(|value| value.len() <= 10) => ColumnType::Date,
        _ if values.iter().any(has_zone) => ColumnType::TimestampTz,
        _ => ColumnType::DateTime(6),
    };
    let is_boolean = values
        .iter()
        .all(|value| value.eq_ignore_ascii_case("true") || value.eq_ignore_ascii_case("false"));
    let is_time = starts_with_year
        && !values.iter().any(|value| is_digits(value))
        && converts(values.iter().copied(), &time);
    number_type(values)
        .or(is_boolean.then_some(ColumnType::Boolean))
        .or(is_time.then_some(time))
}

impl Guess {
    pub(super) fn certain(name: String, kind: ColumnType) -> Self {
        Self {
            name,
            kind,
            expression: None,
            doubt: None,
        }
    }

    pub(super) fn of(name: String, values: &[Option<String>]) -> Self {
        let present = values
            .iter()
            .flatten()
            .map(|value| value.trim())
            .filter(|value| !value.is_empty());
        let (words, values): (Vec<&str>, Vec<&str>) =
            present.partition(|value| NULL_WORDS.contains(value));
        let (column, text) = (quote_name(&name), Self::certain(name, ColumnType::String));
        let Some(example) = values.first() else {
            return Self {
                doubt: Some(format!(
                    "{column} has no value in the sample, so it is text."
                )),
                ..text
            };
        };
        let words = NULL_WORDS.into_iter().filter(|word| words.contains(word));
        let field = words.fold(column.clone(), |field, word| {
            format!("nullif({field}, {})", quote_text(word))
        });
        let readings: Vec<Reading> = plain_type(&values)
            .map(|kind| vec![(kind, field.clone())])
            .unwrap_or_else(|| {
                let numbers = [(',', '.'), ('.', ',')]
                    .into_iter()
                    .filter_map(|marks| grouped_number(&values, &field, marks));
                let formats = DATES
                    .into_iter()
                    .flat_map(|date| TIMES.map(|time| (date, time)));
                let mut dates: Vec<_> = formats
                    .filter_map(|(date, time)| spelt_date(&values, &field, date, time))
                    .collect();
                // A month's name leaves no doubt, though both its long and its short form may fit.
                dates.truncate(
                    if example.contains(char::is_alphabetic) && !example.ends_with('M') {
                        1
                    } else {
                        2
                    },
                );
                numbers.chain(dates).collect()
            });
        match &readings[..] {
            [] => {
                let is_typed = |value: &&&str| {
                    value.contains(|letter: char| letter.is_ascii_digit()) && !value.contains(char::is_alphabetic)
                };
                let odd = values
                    .iter()
                    .find(|value| plain_type(&[value]).is_none())
                    .filter(|_| values.iter().filter(is_typed).count() * 2 > values.len());
                Self {
                    doubt: odd.map(|odd| {
                        format!(
                            "{column} looks like numbers or dates, but stays text because of values such as {odd:?}."
                        )
                    }),
                    ..text
                }
            }
            [(kind, expression)] => {
                Self {
                doubt: (matches!(kind, ColumnType::Decimal(_, 3)) && *expression == column && grouped_number(&values, "", ('.', ',')).is_some())
                    .then(|| format!("{column} is read with a decimal point. If that groups thousands, add SET ({column} = replace({column}, '.', '')).")),
                kind: kind.clone(), expression: Some(expression.clone()).filter(|set| *set != column), ..text }
            }
            several => {
                let ways: Vec<_> = several
                    .iter()
                    .map(|(kind, expression)| format!("{kind} with SET ({column} = {expression})"))
                    .collect();
                Self {
                    doubt: Some(format!(
                        "{column} stays text, since {example:?} can be read in two ways: {}.",
                        ways.join(", or ")
                    )),
                    ..text
                }
            }
        }
    }
}
