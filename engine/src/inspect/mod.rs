//! `tideload inspect`: statements for a file that the user does not know. A load never guesses; this does, and
//! writes each guess down where it can be read and changed.

mod columns;
mod layout;

use tideload_base::{Error, Properties, Result};
use tideload_planner::ast::Statement;
use tideload_planner::bind::define_table;
use tideload_planner::{parse_script, quote_name, quote_text};
use tideload_stores::Stores;

use self::columns::Guess;
use self::layout::Layout;

pub(crate) fn inspect(path: &str, partition_by: Option<&str>) -> Result<String> {
    let escape = |letter: char| {
        [
            "\\".repeat(usize::from("*?[]{}\\".contains(letter))),
            letter.to_string(),
        ]
    };
    let (stores, glob) = (
        Stores::new(Properties::default()),
        path.chars().flat_map(escape).collect::<String>(),
    );
    let file = match &stores.glob(&glob)?[..] {
        [file] => file.clone(),
        [] => return Err(Error::source(format_args!("there is no file {path}"))),
        _ => {
            return Err(Error::source(format_args!(
                "{path} is a directory: name one of its files"
            )));
        }
    };
    let layout = Layout::of(&file, stores.at(&file.location)?.open(&file, 0..0)?)
        .map_err(|error| error.at(path))?;

    let stem = file
        .name()
        .rsplit('/')
        .next()
        .and_then(|name| name.split('.').find(|part| !part.is_empty()))
        .unwrap_or_default();
    let name: String = stem
        .to_lowercase()
        .chars()
        .take(60)
        .map(|letter| {
            if letter.is_ascii_alphanumeric() {
                letter
            } else {
                '_'
            }
        })
        .collect();
    let name = if name.starts_with(|first: char| first.is_ascii_alphabetic()) {
        name
    } else {
        format!("t_{name}")
    };
    let create = create_statement(&name, &layout.columns, partition_by);
    for located in
        parse_script(&create, &[]).map_err(|error| error.at("the table that would be printed"))?
    {
        match located.statement {
            Statement::CreateTable(table) if table.name.table == name => {
                _ = define_table(
                    &table,
                    table.name.clone(),
                    table.columns.clone(),
                    &mut Vec::new(),
                )?
            }
            _ => {
                return Err(Error::statement(
                    "--partition-by takes partition fields and nothing else",
                ));
            }
        }
    }
    let doubts = layout
        .doubts
        .iter()
        .chain(layout.columns.iter().flat_map(|column| &column.doubt));
    let comments: String = doubts
        .map(|doubt| {
            format!(
                "-- {}\n",
                doubt.replace(|letter: char| letter.is_control() || letter == '$', " ")
            )
        })
        .collect();
    Ok(format!(
        "{comments}{create}\n{}",
        load_statement(&name, &glob, &layout)
    ))
}

fn create_statement(name: &str, columns: &[Guess], partition_by: Option<&str>) -> String {
    let columns: Vec<_> = columns
        .iter()
        .map(|column| format!("  {} {}", quote_name(&column.name), column.kind))
        .collect();
    let partitioning = partition_by
        .map(|fields| format!(" PARTITION BY LIST ({fields}) ()"))
        .unwrap_or_default();
    format!(
        "CREATE TABLE IF NOT EXISTS {} (\n{}\n){partitioning};\n",
        quote_name(name),
        columns.join(",\n")
    )
}

fn load_statement(name: &str, glob: &str, layout: &Layout) -> String {
    let mut options = layout.options.clone();
    let mut clauses = vec![
        format!("DATA INFILE({})", quote_text(glob)),
        format!("INTO TABLE {}", quote_name(name)),
    ];
    for (key, clause) in [
        ("column_separator", "COLUMNS TERMINATED BY"),
        ("line_delimiter", "LINES TERMINATED BY"),
        ("format", "FORMAT AS"),
    ] {
        clauses.extend(options.take(key).map(|value| {
            format!(
                "{clause} {}",
                quote_text(&value).replace('\t', "\\t").replace('\r', "\\r")
            )
        }));
    }
    let assignments = layout.columns.iter().filter_map(|column| {
        Some(format!(
            "{} = {}",
            quote_name(&column.name),
            column.expression.as_ref()?
        ))
    });
    let properties = options
        .0
        .iter()
        .map(|(key, value)| format!("{} = {}", quote_text(key), quote_text(value)));
    for (clause, items) in [
        ("SET", assignments.collect::<Vec<_>>()),
        ("PROPERTIES", properties.collect()),
    ] {
        clauses.extend(
            (!items.is_empty()).then(|| format!("{clause} (\n    {}\n  )", items.join(",\n    "))),
        );
    }
    format!("LOAD LABEL load_{name} (\n  {}\n);\n", clauses.join("\n  "))
}
