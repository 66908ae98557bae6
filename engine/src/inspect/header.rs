//! Decides which of the first rows of delimited text describe its columns.

use std::collections::HashSet;

use tideload_base::ColumnType;

use super::columns::{Guess, means_null};
use super::sample::{Sample, with_option};

/// Takes the header out of a sample as its names, and changes the options so that a load does too.
pub(super) fn take(sample: &mut Sample, doubts: &mut Vec<String>) {
    let has_two_rows = sample.rows() > 3 && stands_out(sample, 1) && is_all_text(sample, 0, 2);
    if !has_two_rows && !first_row_stands_out(sample) {
        if !first_row_could_be_names(sample) {
            doubts.push(
                r#"The first row is taken as data. If it is not, use FORMAT AS "csv_with_names"."#
                    .into(),
            );
            return;
        }
        doubts
            .push(r#"The first row is taken as names. If it is not, use FORMAT AS "csv"."#.into());
    }
    let written = take_row(sample);
    let mut names = written.clone();
    let mut format = "csv_with_names";
    if has_two_rows {
        let second = take_row(sample);
        doubts.push(format!(
            r#"The second row, {:?}, looks like units or more names, and is not loaded. If it is data, use FORMAT AS "csv_with_names"."#,
            tideload_formats::abridge(second.join(", ").as_bytes())
        ));
        if usable_names(&written) != written {
            names = joined(&written, &second);
        }
        format = "csv_with_names_and_types";
    }
    sample.names = usable_names(&names);
    sample.options = with_option(&sample.options, "format", format);
    if sample.names != written {
        sample.options = with_option(&sample.options, "match_header", "position");
    }
}

fn take_row(sample: &mut Sample) -> Vec<String> {
    let values = sample
        .columns
        .iter_mut()
        .map(|column| column.remove(0).unwrap_or_default());
    values.map(|value| value.trim().to_owned()).collect()
}

/// Joins two rows of names. In the upper one, a name stands over the empty cells after it too.
fn joined(upper: &[String], lower: &[String]) -> Vec<String> {
    let mut names = Vec::new();
    let mut group = "";
    for (above, below) in upper.iter().zip(lower) {
        if !above.is_empty() {
            group = above;
        }
        names.push(format!("{group} {below}").trim().to_owned());
    }
    names
}

/// Gives each empty or repeated name the number of its column. A script could not spell `${`.
fn usable_names(names: &[String]) -> Vec<String> {
    let mut seen = HashSet::new();
    let mut usable = Vec::new();
    for (index, name) in names.iter().enumerate() {
        let words: Vec<&str> = name
            .split(char::is_control)
            .filter(|word| !word.is_empty())
            .collect();
        let mut name = words.join(" ").replace("${", "{");
        while name.is_empty() || !seen.insert(name.to_lowercase()) {
            name = format!("{name}_c{}", index + 1);
        }
        usable.push(name);
    }
    usable
}

fn is_text(values: &[Option<String>]) -> bool {
    Guess::of(String::new(), values).kind == ColumnType::String
}

/// Whether a row has text or nothing in each column that has a type from the row `data` on.
fn is_all_text(sample: &Sample, row: usize, data: usize) -> bool {
    sample
        .columns
        .iter()
        .all(|column| is_text(&column[row..=row]) || is_text(&column[data..]))
}

/// Whether a row has words, and no value of the type, in the columns that have a type below it.
fn stands_out(sample: &Sample, row: usize) -> bool {
    let has_word = |column: &&Vec<Option<String>>| {
        column[row]
            .as_deref()
            .is_some_and(|value| !means_null(value.trim()))
    };
    is_all_text(sample, row, row + 1)
        && sample
            .columns
            .iter()
            .filter(has_word)
            .any(|column| !is_text(&column[row + 1..]))
}

/// Whether most columns that have a type below the first row would lose it with that row.
fn first_row_stands_out(sample: &Sample) -> bool {
    let mut typed = 0;
    let mut typed_only_below = 0;
    for column in &sample.columns {
        if !is_text(&column[1..]) {
            typed += 1;
            if is_text(column) {
                typed_only_below += 1;
            }
        }
    }
    typed_only_below * 2 > typed || has_run_of_years(sample)
}

/// Whether every value of the first row is text that does not appear again below it.
fn first_row_could_be_names(sample: &Sample) -> bool {
    sample
        .columns
        .iter()
        .all(|column| is_text(&column[..1]) && !column[1..].contains(&column[0]))
}

/// Whether the first row has years that follow each other, as the names of a wide table do.
fn has_run_of_years(sample: &Sample) -> bool {
    let year_of = |column: &Vec<Option<String>>| {
        column[0]
            .as_deref()?
            .trim()
            .parse()
            .ok()
            .filter(|year| (1800..2200).contains(year))
    };
    let years: Vec<i32> = sample.columns.iter().filter_map(year_of).collect();
    years.len() > 2
        && years
            .windows(2)
            .all(|pair| (1..=10).contains(&(pair[1] - pair[0]).abs()))
}
