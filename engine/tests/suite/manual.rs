//! The manual is true: its SQL runs, its settings are the code's, and its links lead somewhere.

use std::collections::BTreeMap;
use std::path::Path;

use crate::sandbox::{Sandbox, repository};

/// The pages that hold SQL, in the order in which they make the tables that later ones use.
const PAGES_WITH_SQL: [&str; 10] = [
    "loading.md",
    "sources.md",
    "functions.md",
    "tables.md",
    "pipeline.md",
    "stores.md",
    "catalogs.md",
    "exchange.md",
    "server.md",
    "users.md",
];

fn page(name: &str) -> String {
    std::fs::read_to_string(repository().join("docs").join(name)).unwrap()
}

/// The names of all pages of the manual.
fn pages() -> Vec<String> {
    let mut names = Vec::new();
    for entry in std::fs::read_dir(repository().join("docs")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        if name.ends_with(".md") {
            names.push(name);
        }
    }
    names
}

/// Each piece of `text` that stands between `opening` and the next `closing`.
fn between<'a>(text: &'a str, opening: &str, closing: &str) -> Vec<&'a str> {
    let mut pieces = Vec::new();
    for rest in text.split(opening).skip(1) {
        let (piece, _) = rest.split_once(closing).unwrap();
        pieces.push(piece);
    }
    pieces
}

fn sql_in(text: &str) -> Vec<&str> {
    between(text, "```sql\n", "```")
}

/// The name by which a link refers to a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches(['#', ' ']).to_lowercase();
    words.replace(' ', "-").replace([',', '`', '.'], "")
}

fn has_heading(path: &Path, wanted: &str) -> bool {
    let text = std::fs::read_to_string(path).unwrap();
    text.lines()
        .any(|line| line.starts_with('#') && anchor(line) == wanted)
}

#[test]
fn the_sql_of_the_manual_runs() {
    let sandbox = Sandbox::new();
    sandbox.write("in/city=oslo/a.csv", "1,06/05/2031,1250\n");
    sandbox.write("changes.tsv", "2031-05-06\t1\t5\t1\t0\n");
    sandbox.write("orders.csv", "7;31.01.2031;1.234,50;NA\n");
    sandbox.write("visits.txt", "2,about\n");
    sandbox.write(
        "landing/2031-05-06.csv",
        between(&page("pipeline.md"), "```text\n", "```")[0],
    );
    for name in pages() {
        assert_eq!(
            PAGES_WITH_SQL.contains(&name.as_str()),
            !sql_in(&page(&name)).is_empty(),
            "{name}"
        );
    }
    for text in PAGES_WITH_SQL.map(page) {
        for sql in sql_in(&text) {
            // The interop suite runs these, against servers of its own.
            if sql.contains("s3://") || sql.contains("hdfs://") || sql.contains(".example.com") {
                continue;
            }
            let outcome = sandbox.run("", sql);
            assert_eq!(outcome.status, Some(0), "{sql}{}", outcome.stderr);
        }
    }
    assert_eq!(
        sandbox.rows("SELECT day, amount, city FROM sales WHERE amount > 9"),
        ["2031-05-06\t12.50\toslo"]
    );
    let counts = "SELECT (SELECT count(*) FROM purchases), (SELECT count(*) FROM purchases$loaded_files), \
                  (SELECT count(*) FROM purchases$snapshots)";
    assert_eq!(sandbox.rows(counts), ["0\t1\t4"]);
}

#[test]
fn the_table_of_settings_is_that_of_the_code() {
    let mut documented: BTreeMap<String, String> = BTreeMap::new();
    for line in page("settings.md").lines() {
        if line.starts_with("| `") {
            // The name and the default are the first two pieces of code in a row.
            let pieces: Vec<&str> = line.split('`').collect();
            documented.insert(pieces[1].to_owned(), pieces[3].to_owned());
        }
    }
    assert_eq!(documented, tideload_planner::Settings::default().listed());
}

#[test]
fn links_lead_to_files_and_headings() {
    let mut names = pages();
    names.push("../README.md".to_owned());
    names.push("../CONTRIBUTING.md".to_owned());
    for name in names {
        let text = page(&name);
        let own = repository().join("docs").join(&name);
        for link in between(&text, "](", ")") {
            if link.contains("://") {
                continue;
            }
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                own.clone()
            } else {
                own.with_file_name(file)
            };
            assert!(
                target.exists() && (heading.is_empty() || has_heading(&target, heading)),
                "{name} links to {link}"
            );
        }
    }
}
