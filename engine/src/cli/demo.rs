//! `tideload demo`: a first load that needs no files of the user's.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use tideload_base::{Error, ErrorKind, Result};
use tideload_planner::{parse_table_name, parse_text, quote_text};

use super::launch::Common;
use super::results::{Format, write_output};
use super::terminal::Terminal;
use crate::server::log_statement;
use crate::session::Session;

const CITIES: [&str; 4] = ["Bergen", "Oslo", "Tromsø", "Trondheim"];
const TRIPS_PER_CITY: usize = 100_000;
const QUERY: &str = "SELECT city, count(*) AS trips, sum(fare) AS fares FROM demo.trips GROUP BY city ORDER BY city";

/// Generates trips, loads them, and prints how to query them.
pub(super) fn demo(common: &Common) -> Result<()> {
    common.lead(
        Format::Table,
        || Ok(()),
        |(), session, terminal| load_trips(session, terminal),
    )
}

fn load_trips(session: &mut Session, terminal: &mut Terminal) -> Result<()> {
    let warehouse = session.context.engine.warehouse.directory().to_owned();
    let folder = warehouse.join(".demo");
    write_trips(&folder).map_err(|error| {
        Error::new(
            ErrorKind::Storage,
            format_args!("cannot write in {}: {error}", folder.display()),
        )
    })?;

    let script = script(&folder);
    write_output(format!(
        "Trips are in {}, as CSV. Running:\n\n{script}\n\n",
        folder.display()
    ))?;
    for located in &parse_text(&script)? {
        log_statement(located, || session.execute(&located.statement, terminal))?;
    }

    let table = session.context.table(&parse_table_name("demo.trips")?)?;
    let metadata = table.metadata_location().unwrap_or_default();
    write_output(next_steps(&warehouse, metadata) + "\n")
}

/// Writes a file for each city. A file that is there stays as it is, so that a second demo finds
/// its label's sources unchanged.
fn write_trips(folder: &Path) -> io::Result<()> {
    for (index, city) in CITIES.iter().enumerate() {
        let directory = folder.join(format!("city={city}"));
        let path = directory.join("trips.csv");
        if path.exists() {
            continue;
        }
        fs::create_dir_all(&directory)?;
        let unfinished = directory.join(".unfinished");
        write_trips_of_city(&unfinished, index)?;
        fs::rename(unfinished, path)?;
    }
    Ok(())
}

fn write_trips_of_city(path: &Path, city_index: usize) -> io::Result<()> {
    let mut random = fastrand::Rng::with_seed(city_index as u64);
    let mut file = BufWriter::new(File::create(path)?);
    writeln!(file, "trip,began,minutes,fare")?;
    let first_trip = city_index * TRIPS_PER_CITY;
    for trip in first_trip..first_trip + TRIPS_PER_CITY {
        let day = random.u8(1..=7);
        let hour = random.u8(..24);
        let minute = random.u8(..60);
        let minutes = random.u32(2..60);
        let cents = 350 + minutes * random.u32(80..140);
        writeln!(
            file,
            "{trip},2031-05-{day:02} {hour:02}:{minute:02}:00,{minutes},{}.{:02}",
            cents / 100,
            cents % 100
        )?;
    }
    file.flush()
}

/// Returns a glob that matches this path and no other.
fn escape_glob(path: &Path) -> String {
    let mut glob = String::new();
    for letter in path.display().to_string().chars() {
        if "*?[]{}\\".contains(letter) {
            glob.push('\\');
        }
        glob.push(letter);
    }
    glob
}

fn script(folder: &Path) -> String {
    let glob = quote_text(&format!("{}/*/*.csv", escape_glob(folder)));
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

From DuckDB, with its iceberg extension (no test runs this one):
  SELECT count(*) FROM iceberg_scan('{for_duckdb}');"#
    )
}
