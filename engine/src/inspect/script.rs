//! Prints the statements for a layout, and reads them back as a load would.

use tideload_base::{Error, Result};
use tideload_formats::convert::Zone;
use tideload_planner::ast::Statement;
use tideload_planner::bind::{Bound, FormatOptions, define_table};
use tideload_planner::{parse_script, quote_name, quote_text};

use super::layout::Layout;
use crate::context::Context;
use crate::job::bind_clause;

/// The most letters of a file's name that go into the name of its table.
const MAX_NAME_LETTERS: usize = 60;

/// The parts of a script that do not depend on what the files hold.
pub(super) struct Script<'a> {
    table: String,
    glob: &'a str,
    partition_by: Option<&'a str>,
}

/// What a script's load reads, and how.
pub(super) struct BoundLoad {
    pub options: FormatOptions,
    pub bound: Bound,
}

impl<'a> Script<'a> {
    /// The table is named after `path`.
    pub(super) fn new(glob: &'a str, path: &str, partition_by: Option<&'a str>) -> Self {
        Self {
            table: table_name(path),
            glob,
            partition_by,
        }
    }

    pub(super) fn print(&self, layout: &Layout) -> String {
        format!(
            "{}{}\n{}",
            doubt_comments(layout),
            self.create_statement(layout),
            self.load_statement(layout)
        )
    }

    /// Parses and binds what would be printed. Part of it is the user's text, which must add no statement.
    pub(super) fn bind(&self, layout: &Layout) -> Result<BoundLoad> {
        let statements = parse_script(&self.print(layout), &[])
            .map_err(|error| error.at("the script that would be printed"))?;
        let statements: Vec<Statement> = statements
            .into_iter()
            .map(|located| located.statement)
            .collect();
        let [Statement::CreateTable(create), Statement::Load(load)] = &statements[..] else {
            return Err(Error::statement(
                "--partition-by takes partition fields and nothing else",
            ));
        };
        let table = define_table(
            create,
            create.name.clone(),
            create.columns.clone(),
            &mut Vec::new(),
        )?;
        let (options, bound) = bind_clause(
            &load.sources[0],
            &table,
            Context::clock(Zone::UTC),
            &mut Vec::new(),
        )?;
        Ok(BoundLoad { options, bound })
    }

    fn create_statement(&self, layout: &Layout) -> String {
        let mut columns = Vec::new();
        for column in &layout.columns {
            columns.push(format!("  {} {}", quote_name(&column.name), column.kind));
        }
        let partitioning = match self.partition_by {
            Some(fields) => format!(" PARTITION BY LIST ({fields}) ()"),
            None => String::new(),
        };
        format!(
            "CREATE TABLE IF NOT EXISTS {} (\n{}\n){partitioning};\n",
            quote_name(&self.table),
            columns.join(",\n")
        )
    }

    fn load_statement(&self, layout: &Layout) -> String {
        let mut options = layout.options.clone();
        let mut clauses = vec![
            format!("DATA INFILE({})", quote_text(self.glob)),
            format!("INTO TABLE {}", quote_name(&self.table)),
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

        // The options that have no clause of their own are left.
        let mut properties = Vec::new();
        for (key, value) in &options.0 {
            properties.push(format!("{} = {}", quote_text(key), quote_text(value)));
        }
        for column in &layout.columns {
            properties.extend(column.properties.pairs_for(&column.name));
        }
        if !properties.is_empty() {
            clauses.push(format!(
                "PROPERTIES (\n    {}\n  )",
                properties.join(",\n    ")
            ));
        }
        format!(
            "LOAD LABEL load_{} (\n  {}\n);\n",
            self.table,
            clauses.join("\n  ")
        )
    }
}

/// Makes a plain name for a table from the last name in a path, without its wildcards and extensions.
fn table_name(path: &str) -> String {
    let mut stems = path.rsplit('/').map(|name| {
        let stem = name
            .trim_start_matches('.')
            .split(['.', '*', '?', '{'])
            .next();
        stem.unwrap_or_default()
    });
    let stem = stems
        .find(|stem| !stem.is_empty() && !stem.contains('='))
        .unwrap_or("files");
    let mut name = String::new();
    for letter in stem
        .trim_end_matches(['-', '_'])
        .to_lowercase()
        .chars()
        .take(MAX_NAME_LETTERS)
    {
        name.push(if letter.is_ascii_alphanumeric() {
            letter
        } else {
            '_'
        });
    }
    if name.starts_with(|first: char| first.is_ascii_alphabetic()) {
        name
    } else {
        format!("t_{name}")
    }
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
