//! Learns what a simulation must know of an input, by loading it on one thread.
//!
//! That load runs under a strategy which writes down the keys of every batch.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use tideload::exchange::{
    Arrival, Definition, Event, PartitionKey, Placement, Post, Strategy, Value, register,
};

use crate::Result;
use crate::case::{Case, End};
use crate::load::Loader;
use crate::record::Record;
use crate::workload::{Generated, Workload};

/// The file that the recording strategy writes. Only a process that has it knows that strategy.
const KEYS_VARIABLE: &str = "TIDELOAD_BENCH_KEYS";
const RECORDING: &str = "record_keys";

/// The keys of a batch, each with its rows and their bytes in memory.
pub(crate) type Batch = Vec<(PartitionKey, u32, u64)>;

/// An input, and what its rows cost.
pub(crate) struct Profile {
    pub batches: Vec<Batch>,
    /// The size of a row in memory.
    pub row_bytes: f64,
    /// The size of a row in a file.
    pub encoded_row_bytes: f64,
    /// The seconds that it takes to read, parse and route a row.
    pub read_seconds: f64,
    /// The seconds that it takes to encode and write a row.
    pub write_seconds: f64,
    /// The seconds of a load in which no worker works, such as those of its commit.
    pub fixed_seconds: f64,
}

struct Recorder {
    file: File,
    batch: Batch,
}

impl Strategy for Recorder {
    fn place(&mut self, arrival: &Arrival, _: &mut Post) -> Placement {
        self.batch
            .push((arrival.key.clone(), arrival.rows as u32, arrival.bytes));
        Placement::To(0)
    }

    fn react(&mut self, _: Event, _: &mut Post) {
        let line = format!("{}\n", serde_json::json!(std::mem::take(&mut self.batch)));
        self.file
            .write_all(line.as_bytes())
            .expect("the keys can be written");
    }
}

/// Makes the recording strategy known, if a simulation has started this process.
pub(crate) fn register_recorder() -> Result<()> {
    let Some(path) = std::env::var_os(KEYS_VARIABLE).map(PathBuf::from) else {
        return Ok(());
    };
    // Each load starts the file anew, so it ends with the keys of the last.
    let definition = Definition::new(RECORDING, "writes down the keys of each batch", move |_| {
        _ = std::fs::remove_file(&path);
        Recorder {
            file: File::create(&path).expect("the keys can be written"),
            batch: Batch::new(),
        }
    });
    Ok(register(definition.one_writer())?)
}

fn read_batches(path: &Path) -> Result<Vec<Batch>> {
    let mut batches = Vec::new();
    for line in BufReader::new(File::open(path)?).lines() {
        batches.push(serde_json::from_str(&line?)?);
    }
    Ok(batches)
}

/// A generated input is loaded only in part, since its keys can be drawn without a load.
fn sample_of(case: &Case) -> Case {
    let mut sample = Case {
        source: End::Real,
        sink: End::Real,
        ..case.alone()
    };
    sample.settings.remove("link_bytes_per_second");
    if let Workload::Generated(generated) = &case.input {
        sample.input = Workload::Generated(generated.sample());
    }
    sample
}

impl Profile {
    pub(crate) fn measure(case: &Case, loader: &mut Loader) -> Result<Self> {
        let sample = Case {
            strategy: RECORDING.to_owned(),
            ..sample_of(case)
        };
        let keys = tempfile::NamedTempFile::new_in(loader.out)?.into_temp_path();
        let mut run = Record::new(&sample, 0, &[]);
        run.report = loader.load(&sample, &[(KEYS_VARIABLE, &keys)])?;
        let mut batches = read_batches(&keys)?;
        let rows = run.report.rows.loaded as f64;
        if rows == 0.0 {
            return Err("its last load has no rows".into());
        }
        let recorded_rows: u64 = batches
            .iter()
            .flatten()
            .map(|(_, rows, _)| u64::from(*rows))
            .sum();
        let recorded_bytes: u64 = batches.iter().flatten().map(|(_, _, bytes)| bytes).sum();
        let row_bytes = recorded_bytes as f64 / recorded_rows as f64;
        if let Workload::Generated(generated) = &case.input {
            batches = draw_batches(generated, row_bytes);
        }
        let reading: f64 = ["source", "parse", "transform", "route"]
            .map(|stage| run.stage_seconds(stage))
            .iter()
            .sum();
        let writing = run.stage_seconds("stitch") + run.stage_seconds("sink");
        Ok(Self {
            batches,
            row_bytes,
            encoded_row_bytes: run.report.output_bytes as f64 / rows,
            read_seconds: reading / rows,
            write_seconds: writing / rows,
            fixed_seconds: (run.report.seconds - reading - writing).max(0.0),
        })
    }
}

/// Measures the bytes on the wire for each byte in memory, by sending rows to a second process.
pub(crate) fn wire_ratio(case: &Case, loader: &mut Loader) -> Result<f64> {
    let sample = Case {
        strategy: "gather".to_owned(),
        processes: 2,
        ..sample_of(case)
    };
    let exchange = loader.load(&sample, &[])?.exchange;
    if exchange.memory_bytes_between_processes == 0 {
        return Ok(1.0);
    }
    Ok(exchange.bytes_between_processes as f64 / exchange.memory_bytes_between_processes as f64)
}

/// Counts the rows of each key of each file, in the order in which a load first meets the keys.
fn draw_batches(generated: &Generated, row_bytes: f64) -> Vec<Batch> {
    let stream = generated.key_stream();
    let mut counts = vec![0_u32; generated.partitions() as usize];
    let mut batches = Vec::new();
    for file in 0..generated.files() {
        let mut present = Vec::new();
        for key in stream.of_file(file) {
            if counts[key as usize] == 0 {
                present.push(key);
            }
            counts[key as usize] += 1;
        }
        let mut batch = Batch::new();
        for key in present {
            let rows = std::mem::take(&mut counts[key as usize]);
            let key = PartitionKey([Value::Int(key as i64)].into());
            batch.push((key, rows, (f64::from(rows) * row_bytes) as u64));
        }
        batches.push(batch);
    }
    batches
}
