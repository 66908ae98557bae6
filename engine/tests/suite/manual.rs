//! The manual is true: its SQL runs, its settings are the code's, and its links lead somewhere.

use std::collections::BTreeMap;

use crate::sandbox::{Sandbox, repository};

/// In the order in which they make the tables that later ones use.
const PAGES_WITH_SQL: [&str; 5] = [
    "loading.md",
    "tables.md",
    "stores.md",
    "exchange.md",
    "server.md",
];

fn page(name: &str) -> String {
    std::fs::read_to_string(repository().join("docs").join(name)).unwrap()
}

fn pages() -> Vec<String> {
    let names = std::fs::read_dir(repository().join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    names
        .map(|name| name.into_string().unwrap())
        .filter(|name| name.ends_with(".md"))
        .collect()
}

fn sql_in(text: &str) -> Vec<&str> {
    text.split("```sql\n")
        .skip(1)
        .map(|rest| rest.split_once("```").unwrap().0)
        .collect()
}

#[test]
fn the_sql_of_the_manual_runs() {
    let sandbox = Sandbox::new();
    sandbox.write("in/city=oslo/a.csv", "1,06/05/2031,1250\n");
    sandbox.write("changes.tsv", "2031-05-06\t1\t5\t1\t0\n");
    sandbox.write("visits.txt", "2,about\n");
    for name in pages() {
        assert_eq!(
            PAGES_WITH_SQL.contains(&name.as_str()),
            !sql_in(&page(&name)).is_empty(),
            "{name}"
        );
    }
    for text in PAGES_WITH_SQL.map(page) {
        // The interop suite runs the others, against servers of its own.
        for sql in sql_in(&text)
            .into_iter()
            .filter(|sql| !sql.contains("s3://") && !sql.contains("hdfs://"))
        {
            let outcome = sandbox.run("", sql);
            assert_eq!(outcome.status, Some(0), "{sql}{}", outcome.stderr);
        }
    }
    assert_eq!(
        sandbox.rows("SELECT day, amount, city FROM sales WHERE amount > 9"),
        ["2031-05-06\t12.50\toslo"]
    );
}

#[test]
fn the_table_of_settings_is_that_of_the_code() {
    let text = page("settings.md");
    let rows = text
        .lines()
        .filter(|line| line.starts_with("| `"))
        .map(|line| line.split('`').collect::<Vec<_>>());
    let documented: BTreeMap<String, String> = rows
        .map(|cells| (cells[1].into(), cells[3].into()))
        .collect();
    assert_eq!(documented, tideload_planner::Settings::default().listed());
}

#[test]
fn links_lead_to_files_and_headings() {
    let anchor = |line: &str| {
        line.trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(' ', "-")
            .replace([',', '`'], "")
    };
    for name in pages()
        .into_iter()
        .chain(["../README.md".into(), "../CONTRIBUTING.md".into()])
    {
        let (text, own) = (page(&name), repository().join("docs").join(&name));
        for link in text
            .split("](")
            .skip(1)
            .map(|rest| rest.split_once(')').unwrap().0)
            .filter(|link| !link.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                own.clone()
            } else {
                own.with_file_name(file)
            };
            let has_heading = || {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(
                target.exists() && (heading.is_empty() || has_heading()),
                "{name} links to {link}"
            );
        }
    }
}
