//! `tideload demo`: a first load that needs no files of the user's.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use tideload_base::{Error, ErrorKind, Result};
use tideload_planner::{parse_text, quote_text};

use super::launch::Common;
use super::results::{Format, written};
use super::terminal::Terminal;
use crate::session::Session;

const CITIES: [&str; 4] = ["Bergen", "Oslo", "Tromsø", "Trondheim"];
const TRIPS_PER_CITY: usize = 100_000;
const QUERY: &str = "SELECT city, count(*) AS trips, sum(fare) AS fares FROM demo.trips GROUP BY city ORDER BY city";

pub(super) fn demo(common: &Common) -> Result<()> {
    let show = |(), session: &mut Session, terminal: &mut Terminal| {
        let (warehouse, say) = (
            session.context.engine.warehouse.directory().to_owned(),
            |text: String| written(writeln!(io::stdout(), "{text}")),
        );
        let folder = warehouse.join(".demo");
        write_trips(&folder).map_err(|error| {
            Error::new(
                ErrorKind::Storage,
                format_args!("cannot write in {}: {error}", folder.display()),
            )
        })?;
        let script = script(&folder);
        say(format!(
            "Trips are in {}, as CSV. Running:\n\n{script}\n",
            folder.display()
        ))?;
        parse_text(&script)?
            .iter()
            .try_for_each(|located| session.execute(&located.statement, terminal))?;
        let table = session
            .context
            .table(&tideload_planner::parse_table_name("demo.trips")?)?;
        say(next_steps(
            &warehouse,
            table.metadata_location().unwrap_or_default(),
        ))
    };
    common.lead(Format::Table, || Ok(()), show)
}

/// A file that is there stays as it is, so that a second demo finds its label's sources unchanged.
fn write_trips(folder: &Path) -> io::Result<()> {
    for (index, city) in CITIES.iter().enumerate() {
        let (directory, mut random) = (
            folder.join(format!("city={city}")),
            fastrand::Rng::with_seed(index as u64),
        );
        let (unfinished, path) = (directory.join(".unfinished"), directory.join("trips.csv"));
        if path.exists() {
            continue;
        }
        fs::create_dir_all(&directory)?;
        let mut file = BufWriter::new(File::create(&unfinished)?);
        writeln!(file, "trip,began,minutes,fare")?;
        for trip in index * TRIPS_PER_CITY..(index + 1) * TRIPS_PER_CITY {
            let (day, hour, minute, minutes) = (
                random.u8(1..=7),
                random.u8(..24),
                random.u8(..60),
                random.u32(2..60),
            );
            let cents = 350 + minutes * random.u32(80..140);
            writeln!(
                file,
                "{trip},2031-05-{day:02} {hour:02}:{minute:02}:00,{minutes},{}.{:02}",
                cents / 100,
                cents % 100
            )?;
        }
        file.flush().and_then(|()| fs::rename(unfinished, path))?;
    }
    Ok(())
}

fn script(folder: &Path) -> String {
    let escape = |letter: char| {
        if "*?[]{}\\".contains(letter) {
            format!("\\{letter}")
        } else {
            letter.into()
        }
    };
    let glob = quote_text(
        &(folder
            .display()
            .to_string()
            .chars()
            .map(escape)
            .collect::<String>()
            + "/*/*.csv"),
    );
    format!(
        "CREATE DATABASE IF NOT EXISTS demo;
CREATE TABLE IF NOT EXISTS demo.trips (
  trip BIGINT NOT NULL, city STRING, began DATETIME, minutes INT, fare DECIMAL(8,2)
) PARTITION BY LIST (day(began)) ();
LOAD LABEL demo.first_week (
  DATA INFILE({glob}) INTO TABLE trips
  COLUMNS TERMINATED BY ',' FORMAT AS 'csv_with_names' COLUMNS FROM PATH AS (city)
);
{QUERY};"
    )
}

fn next_steps(warehouse: &Path, metadata: &str) -> String {
    let for_shell = warehouse.display().to_string().replace('\'', r"'\''");
    let for_python = serde_json::json!(format!(
        "sqlite:///{}",
        warehouse.join("catalog.db").display()
    ));
    let for_duckdb = metadata.trim_start_matches("file://").replace('\'', "''");
    format!(
        r#"
Query it here:
  tideload shell --warehouse '{for_shell}'

From PyIceberg:
  from pyiceberg.catalog.sql import SqlCatalog
  trips = SqlCatalog("tideload", uri={for_python}).load_table("demo.trips").scan().to_arrow()

From DuckDB, with its iceberg extension:
  SELECT count(*) FROM iceberg_scan('{for_duckdb}');"#
    )
}
