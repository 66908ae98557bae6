//! A batch program that loads rows which it computes itself. It takes the worker flags:
//!
//! `cargo run --example readings -- --spawn 2`

use std::sync::Arc;

use clap::Parser;
use tideload::arrow::array::{
    ArrayRef, Float64Array, Int64Array, RecordBatch, RecordBatchIterator,
};
use tideload::arrow::error::ArrowError;
use tideload::arrow::util::pretty::pretty_format_batches;
use tideload::{Loader, WorkerFlags};

// `-h` is the host file, as in timely.
#[derive(Parser)]
#[command(disable_help_flag = true)]
struct Arguments {
    #[arg(long, default_value = "warehouse")]
    warehouse: String,
    #[command(flatten)]
    workers: WorkerFlags,
}

/// Computes the readings of one sensor.
fn readings_of(sensor: i64) -> Result<RecordBatch, ArrowError> {
    let readings = (0..10_000).map(|tick| sensor as f64 + (tick as f64 / 100.0).sin());
    let sensors: ArrayRef = Arc::new(Int64Array::from_value(sensor, readings.len()));
    let celsius: ArrayRef = Arc::new(Float64Array::from_iter_values(readings));
    RecordBatch::try_from_iter([("sensor", sensors), ("celsius", celsius)])
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Arguments::parse();
    // Only the first process gets a loader. The others work for it here, until it ends.
    let Some(mut loader) = Loader::with_workers(&arguments.warehouse, &arguments.workers)? else {
        return Ok(());
    };
    loader.execute("CREATE TABLE IF NOT EXISTS readings (sensor BIGINT, celsius DOUBLE) PARTITIONED BY (sensor)")?;

    let schema = readings_of(0)?.schema();
    let batches = RecordBatchIterator::new((0..8).map(readings_of), schema);
    let report = loader.load("readings", "first_day", batches)?;
    println!(
        "{} rows in {} files, on {} process(es)",
        report.rows.loaded, report.files, report.processes
    );

    let outcome = loader.execute(
        "SELECT sensor, round(avg(celsius)) AS mean FROM readings GROUP BY 1 ORDER BY 1",
    )?;
    println!("{}", pretty_format_batches(&outcome.rows)?);
    Ok(())
}
