//! `tideload inspect`: statements for a file that the user does not know.
//!
//! A load never guesses. This does, and writes each guess down where it can be read and changed.

mod columns;
mod layout;
mod readings;
mod sample;

use tideload_base::{Error, Properties, Result};
use tideload_planner::ast::Statement;
use tideload_planner::bind::define_table;
use tideload_planner::{parse_script, quote_name, quote_text};
use tideload_stores::Stores;

use self::columns::Guess;
use self::layout::Layout;

/// The most letters of a file's name that go into the name of its table.
const MAX_NAME_LETTERS: usize = 60;

/// Returns a script that creates a table for the file at `path` and loads it. The script opens
/// with a comment for each doubt.
pub(crate) fn inspect(path: &str, partition_by: Option<&str>) -> Result<String> {
    let stores = Stores::new(Properties::default());
    let glob = escape_glob(path);
    let file = match &stores.glob(&glob)?[..] {
        [file] => file.clone(),
        [] => return Err(Error::source(format_args!("there is no file {path}"))),
        _ => {
            return Err(Error::source(format_args!(
                "{path} is a directory: name one of its files"
            )));
        }
    };
    let opened = stores.at(&file.location)?.open(&file, 0..0)?;
    let layout = Layout::of(&file, opened).map_err(|error| error.at(path))?;

    let table = table_name(file.name());
    let create = create_statement(&table, &layout.columns, partition_by);
    check_create_statement(&create, &table)?;
    let comments = doubt_comments(&layout);
    let load = load_statement(&table, &glob, &layout);
    Ok(format!("{comments}{create}\n{load}"))
}

/// Returns the glob that matches only this path.
fn escape_glob(path: &str) -> String {
    let mut glob = String::new();
    for letter in path.chars() {
        if "*?[]{}\\".contains(letter) {
            glob.push('\\');
        }
        glob.push(letter);
    }
    glob
}

/// Makes a plain name for a table from the name of a file, without its extensions.
fn table_name(path: &str) -> String {
    let file_name = path.rsplit('/').next().unwrap_or_default();
    let stem = file_name
        .split('.')
        .find(|part| !part.is_empty())
        .unwrap_or_default();
    let mut name = String::new();
    for letter in stem.to_lowercase().chars().take(MAX_NAME_LETTERS) {
        if letter.is_ascii_alphanumeric() {
            name.push(letter);
        } else {
            name.push('_');
        }
    }
    if name.starts_with(|first: char| first.is_ascii_alphabetic()) {
        name
    } else {
        format!("t_{name}")
    }
}

fn create_statement(table: &str, columns: &[Guess], partition_by: Option<&str>) -> String {
    let columns: Vec<_> = columns
        .iter()
        .map(|column| format!("  {} {}", quote_name(&column.name), column.kind))
        .collect();
    let partitioning = match partition_by {
        Some(fields) => format!(" PARTITION BY LIST ({fields}) ()"),
        None => String::new(),
    };
    format!(
        "CREATE TABLE IF NOT EXISTS {} (\n{}\n){partitioning};\n",
        quote_name(table),
        columns.join(",\n")
    )
}

/// Checks that `sql` defines the table and does nothing else, since part of it is the user's text.
fn check_create_statement(sql: &str, table: &str) -> Result<()> {
    let statements =
        parse_script(sql, &[]).map_err(|error| error.at("the table that would be printed"))?;
    for located in statements {
        match located.statement {
            Statement::CreateTable(create) if create.name.table == table => {
                let name = create.name.clone();
                define_table(&create, name, create.columns.clone(), &mut Vec::new())?;
            }
            _ => {
                return Err(Error::statement(
                    "--partition-by takes partition fields and nothing else",
                ));
            }
        }
    }
    Ok(())
}

fn doubt_comments(layout: &Layout) -> String {
    let column_doubts = layout
        .columns
        .iter()
        .filter_map(|column| column.doubt.as_ref());
    let mut comments = String::new();
    for doubt in layout.doubts.iter().chain(column_doubts) {
        // A doubt quotes the file, whose text must not end the comment or name a variable.
        let text = doubt.replace(|letter: char| letter.is_control() || letter == '$', " ");
        comments.push_str(&format!("-- {text}\n"));
    }
    comments
}

fn load_statement(table: &str, glob: &str, layout: &Layout) -> String {
    let mut options = layout.options.clone();
    let mut clauses = vec![
        format!("DATA INFILE({})", quote_text(glob)),
        format!("INTO TABLE {}", quote_name(table)),
    ];
    for (key, clause) in [
        ("column_separator", "COLUMNS TERMINATED BY"),
        ("line_delimiter", "LINES TERMINATED BY"),
        ("format", "FORMAT AS"),
    ] {
        if let Some(value) = options.take(key) {
            let literal = quote_text(&value).replace('\t', "\\t").replace('\r', "\\r");
            clauses.push(format!("{clause} {literal}"));
        }
    }

    let mut assignments = Vec::new();
    for column in &layout.columns {
        if let Some(expression) = &column.expression {
            assignments.push(format!("{} = {expression}", quote_name(&column.name)));
        }
    }
    if !assignments.is_empty() {
        clauses.push(list_clause("SET", &assignments));
    }

    // The options that have no clause of their own are left.
    let mut properties = Vec::new();
    for (key, value) in &options.0 {
        properties.push(format!("{} = {}", quote_text(key), quote_text(value)));
    }
    if !properties.is_empty() {
        clauses.push(list_clause("PROPERTIES", &properties));
    }
    format!(
        "LOAD LABEL load_{table} (\n  {}\n);\n",
        clauses.join("\n  ")
    )
}

fn list_clause(keyword: &str, items: &[String]) -> String {
    format!("{keyword} (\n    {}\n  )", items.join(",\n    "))
}
