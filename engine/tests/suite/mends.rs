//! Each mend that a message prints is applied as it is written, and must give the value that was meant.

use chrono::{DateTime, NaiveDateTime};
use fastrand::Rng;

use crate::sandbox::Sandbox;

/// A value as some program writes it.
struct Case {
    kind: &'static str,
    written: String,
    /// The value as a result shows it. If the text has two readings, this is one of them.
    meant: String,
}

fn case(kind: &'static str, written: impl Into<String>, meant: impl ToString) -> Case {
    Case {
        kind,
        written: written.into(),
        meant: meant.to_string(),
    }
}

/// Returns a time from 1905 to 2065 that is not near the start of 1970.
fn some_time(random: &mut Rng) -> NaiveDateTime {
    let seconds = random.i64(100_000_000..2_000_000_000) * [-1, 1, 1][random.usize(..3)];
    DateTime::from_timestamp(seconds, 0).unwrap().naive_utc()
}

fn time_cases(random: &mut Rng) -> Vec<Case> {
    let mut cases = Vec::new();
    for pattern in [
        "%d/%m/%Y",
        "%-m/%-d/%Y",
        "%d.%m.%Y",
        "%d-%b-%Y",
        "%B %-d, %Y",
        "%A, %-d %B %Y",
    ] {
        let time = some_time(random);
        cases.push(case("DATE", time.format(pattern).to_string(), time.date()));
    }
    for pattern in [
        "%m/%d/%Y %-I:%M:%S %p",
        "%d/%b/%Y:%H:%M:%S +0000",
        "%a %b %-d %H:%M:%S %Y",
        "%Y-%m-%d %I:%M:%S%p",
    ] {
        let time = some_time(random);
        cases.push(case("DATETIME", time.format(pattern).to_string(), time));
    }
    for (zeros, fraction) in [("", ""), ("123", ".123"), ("000456", ".000456")] {
        let time = DateTime::from_timestamp(random.i64(1_000_000_000..4_000_000_000), 0).unwrap();
        cases.push(case(
            "DATETIME",
            format!("{}{zeros}", time.timestamp()),
            format!("{}{fraction}", time.naive_utc()),
        ));
    }
    let time = some_time(random);
    cases.push(case(
        "DATETIME",
        format!("{}000", time.and_utc().timestamp()),
        time,
    ));
    let days = time.and_utc().timestamp().div_euclid(86_400);
    cases.push(case("DATE", days.to_string(), time.date()));
    cases.push(case(
        "DATETIME",
        format!("{}.75", days + 25_569),
        format!("{} 18:00:00", time.date()),
    ));
    cases.push(case(
        "DATETIME",
        "9999-12-31 23:59:59.9999999",
        "9999-12-31 23:59:59.999999",
    ));
    cases.push(case(
        "DATETIME(3)",
        "9999-12-31 23:59:59.9996",
        "9999-12-31 23:59:59.999",
    ));
    cases.push(case(
        "ARRAY<DATE>",
        r#"["31/01/2031"]"#,
        r#"["2031-01-31"]"#,
    ));
    cases
}

fn number_cases(random: &mut Rng) -> Vec<Case> {
    let mut cases = Vec::new();
    let spellings = [
        "T,U.F",
        "T.U,F",
        "T U,F",
        "T'U.F",
        "TU,F",
        "T\u{a0}U,F",
        "$TU.F",
        "$T,U.F",
        "T.U,F \u{20ac}",
        "USD TU.F",
        "-$TU.F",
        "(TU.F)",
        "($T,U.F)",
        "TU.F-",
        "\u{2212}TU.F",
    ];
    for spelling in spellings {
        let thousands = random.u32(1..1000).to_string();
        let units = format!("{:03}", random.u32(..1000));
        let fraction = format!("{:02}", random.u32(..100));
        let written = spelling
            .replace("TU", "T\0U")
            .replace('T', &thousands)
            .replace("\0U", &units);
        let written =
            written
                .replacen("U.", &format!("{units}."), 1)
                .replacen("U,", &format!("{units},"), 1);
        let sign = if spelling.contains(['-', '(', '\u{2212}']) {
            "-"
        } else {
            ""
        };
        cases.push(case(
            "DECIMAL(9,2)",
            written.replace('F', &fraction),
            format!("{sign}{thousands}{units}.{fraction}"),
        ));
    }
    let whole = random.u32(1..1000);
    cases.push(case(
        "DECIMAL(9,3)",
        format!("{whole},250"),
        format!("{whole}.250"),
    ));
    cases.push(case(
        "DECIMAL(9,3)",
        format!("{whole},250"),
        format!("{whole}250.000"),
    ));
    cases.push(case("INT", format!("{whole},250"), format!("{whole}250")));
    cases.push(case(
        "BIGINT",
        format!("{whole}.5e3"),
        format!("{whole}500"),
    ));
    cases
}

fn word_cases() -> Vec<Case> {
    let mut cases = vec![
        case("BOOLEAN", "On", true),
        case("BOOLEAN", "0.0", false),
        case("FIXED(2)", "01ff", "01ff"),
        case("INT", "\"7\"", 7),
        case("STRUCT<a:INT,b:STRING>", "(1,x)", r#"{"a":1,"b":"x"}"#),
        case("BOOLEAN", "\x01", true),
    ];
    for (kind, word) in [
        ("INT", "NA"),
        ("INT", "NaN"),
        ("DATE", "0000-00-00"),
        ("TIMESTAMPTZ", "infinity"),
        ("DOUBLE", "#DIV/0!"),
        ("ARRAY<INT>", "None"),
    ] {
        cases.push(case(kind, word, "\\N"));
    }
    cases
}

/// Returns the clauses that a message offers, each with the value that it promises, if any.
fn offers(message: &str) -> Vec<(&str, Option<&str>)> {
    let mut offers = Vec::new();
    for (at, mark) in message.match_indices(" add ") {
        let rest = &message[at + mark.len()..];
        let clause = &rest[..rest.find("). ").map_or(rest.len(), |end| end + 1)];
        let promised = message[..at]
            .rsplit_once("To read it as ")
            .map(|(_, value)| value.trim_end_matches(','));
        offers.push((clause, promised));
    }
    offers
}

#[test]
fn each_printed_mend_gives_the_value_that_was_meant() {
    let rounds = std::env::var("TIDELOAD_MEND_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    let mut random = Rng::with_seed(5);
    let mut cases = word_cases();
    for _ in 0..rounds {
        cases.extend(time_cases(&mut random));
        cases.extend(number_cases(&mut random));
    }
    let sandbox = Sandbox::new();
    for (
        number,
        Case {
            kind,
            written,
            meant,
        },
    ) in cases.iter().enumerate()
    {
        // The second row must come through any mend as the NULL that it is.
        sandbox.write("in.tsv", format!("1\t{written}\n2\t\\N\n"));
        let load = |table: &str, clause: &str| {
            format!(
                "CREATE TABLE {table} (id INT, `Odd name` {kind}); SET strict_expressions = true;
                 LOAD LABEL {table} (DATA INFILE('in.tsv') INTO TABLE {table} {clause});
                 SELECT `Odd name` FROM {table} ORDER BY id"
            )
        };
        let refusal = sandbox
            .run("", &load(&format!("t{number}"), ""))
            .fails(1, "is not a valid");
        let message = refusal
            .stderr
            .lines()
            .find(|line| line.starts_with("error"))
            .unwrap();
        let mut results = Vec::new();
        for (index, (clause, promised)) in offers(message).into_iter().enumerate() {
            let rows = sandbox.rows(&load(&format!("t{number}_{index}"), clause));
            // For a part of a nested value, the message shows only that part.
            let promised = promised.unwrap_or(meant).replace("NULL", "\\N");
            let is_as_promised =
                rows[0] == promised || (kind.starts_with("ARRAY") && rows[0].contains(&promised));
            assert!(is_as_promised && rows[1] == "\\N", "{rows:?}: {message}");
            results.push(rows[0].clone());
        }
        assert!(
            results.contains(meant),
            "{meant} is not among {results:?}: {message}"
        );
    }
}
