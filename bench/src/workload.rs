//! The inputs of a sweep: their keys, their files, and the statements that load them.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use tpchgen::generators::LineItemGenerator;

use crate::Result;
use crate::sweep::End;

/// A generated file is one split and one batch, so a simulation sees the batches that a load does.
const FILE_ROWS: u64 = 25_000;
const LINEITEM_FILES: i32 = 16;
const MAX_PARTITIONS: u64 = 10_000_000;
/// How often a drifting hot key changes.
const DRIFTS: f64 = 8.0;
/// The size of a generated row in memory.
pub(crate) const ROW_BYTES: u64 = 46;
/// The size of a generated row in a data file.
pub(crate) const ENCODED_ROW_BYTES: u64 = 14;

const COLUMNS: &str =
    "id BIGINT, part INT, amount DECIMAL(12,2), day DATE, kind STRING, note STRING";
const LINEITEM: &str = "l_orderkey BIGINT, l_partkey BIGINT, l_suppkey BIGINT, l_linenumber INT, \
    l_quantity DECIMAL(15,2), l_extendedprice DECIMAL(15,2), l_discount DECIMAL(15,2), l_tax DECIMAL(15,2), \
    l_returnflag STRING, l_linestatus STRING, l_shipdate DATE, l_commitdate DATE, l_receiptdate DATE, \
    l_shipinstruct STRING, l_shipmode STRING, l_comment STRING";
const WORDS: [&str; 16] = [
    "ebb", "flood", "slack", "neap", "spring", "swell", "berth", "cargo", "draught", "harbour",
    "keel", "pilot", "quay", "reef", "shoal", "wharf",
];

/// What a sweep loads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
pub(crate) enum Workload {
    /// Rows that are made up, with a chosen distribution of keys.
    Generated(Generated),
    /// The lineitem table of TPC-H, at a scale factor and with a partition expression.
    Lineitem { scale: f64, partition_by: String },
    /// The user's own statements, which make their tables and load them.
    Script { path: PathBuf },
}

/// The parameters of made-up rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Generated {
    keys: Keys,
    rows: u64,
    partitions: u64,
    /// Zipf's exponent, or the share of the hot key.
    skew: Option<f64>,
    #[serde(default)]
    seed: u32,
}

/// How the rows are spread over the partitions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Keys {
    /// Every key is equally likely.
    Uniform,
    /// The keys follow Zipf's law.
    Zipf,
    /// One key takes a fixed share, and the rest is uniform.
    Hot,
    /// One key takes a fixed share, and which one it is changes along the input.
    Drifting,
    /// The keys rise along the input, so that each file has few.
    Clustered,
}

impl Workload {
    /// Checks the workload, and finds a script's path from the directory of the sweep file.
    pub(crate) fn settle(&mut self, directory: &Path) -> Result<()> {
        match self {
            Self::Generated(generated) => generated.check(),
            Self::Lineitem { scale, .. } if *scale > 0.0 => Ok(()),
            Self::Lineitem { .. } => Err("its scale must be above 0".into()),
            Self::Script { path } => {
                let found = directory.join(&path).canonicalize();
                *path = found.map_err(|error| format!("{}: {error}", path.display()))?;
                Ok(())
            }
        }
    }

    /// Returns the arguments of `run` that load the workload. Its files are written below `inputs`,
    /// unless they are there.
    pub(crate) fn arguments(&self, source: End, inputs: &Path) -> Result<Vec<String>> {
        match (self, source) {
            (Self::Generated(generated), End::Null) => {
                Ok(create_and_fill(COLUMNS, "part", &generated.insert()))
            }
            (Self::Generated(generated), End::Real) => {
                let directory = generated.write_files(inputs)?;
                Ok(create_and_fill(COLUMNS, "part", &load(&directory)))
            }
            (_, End::Null) => Err("only a generated workload has a null source".into()),
            (Self::Script { path }, End::Real) => Ok(vec![path.display().to_string()]),
            (
                Self::Lineitem {
                    scale,
                    partition_by,
                },
                End::Real,
            ) => {
                let directory = write_lineitem_files(*scale, inputs)?;
                Ok(create_and_fill(LINEITEM, partition_by, &load(&directory)))
            }
        }
    }
}

/// The arguments of `run` that create the table `t` and then run `statement`.
fn create_and_fill(columns: &str, partitioning: &str, statement: &str) -> Vec<String> {
    let sql =
        format!("CREATE TABLE t ({columns}) PARTITION BY LIST ({partitioning}) (); {statement}");
    vec!["-e".to_owned(), sql]
}

/// The statement that loads the files of a directory into `t`.
fn load(directory: &Path) -> String {
    let pattern = directory.join("*").display().to_string();
    format!(
        "LOAD LABEL bench (DATA INFILE({}) INTO TABLE t COLUMNS TERMINATED BY '|')",
        serde_json::json!(pattern)
    )
}

/// Writes the lineitem table below `inputs`, unless it is there, and returns its directory.
fn write_lineitem_files(scale: f64, inputs: &Path) -> Result<PathBuf> {
    let directory = inputs.join(format!("lineitem-{scale}"));
    generate(&directory, LINEITEM_FILES as u64, &|file, out| {
        write_lineitem(scale, file, out)
    })
}

fn write_lineitem(scale: f64, file: u64, out: &mut dyn Write) -> std::io::Result<()> {
    let rows = LineItemGenerator::new(scale, file as i32 + 1, LINEITEM_FILES);
    for row in rows.iter() {
        writeln!(out, "{}", row.to_string().trim_end_matches('|'))?;
    }
    Ok(())
}

/// Fills a directory with files, unless it exists. It gets its name only once it is whole.
fn generate(
    directory: &Path,
    files: u64,
    write: &dyn Fn(u64, &mut dyn Write) -> std::io::Result<()>,
) -> Result<PathBuf> {
    if !directory.exists() {
        let unfinished = directory.with_added_extension("unfinished");
        std::fs::create_dir_all(&unfinished)?;
        for file in 0..files {
            let mut out = BufWriter::new(File::create(unfinished.join(format!("{file:06}.csv")))?);
            write(file, &mut out)?;
            // Without this, the first runs would pay for writing the file to disk.
            out.into_inner()?.sync_all()?;
        }
        std::fs::rename(unfinished, directory)?;
    }
    Ok(directory.to_owned())
}

/// Draws the partition keys of a generated workload.
pub(crate) struct KeyStream<'a> {
    workload: &'a Generated,
    skew: f64,
    /// For Zipf keys, the sum of the weights up to and including each key.
    cumulative_weights: Vec<f64>,
    total_weight: f64,
}

impl KeyStream<'_> {
    /// Returns the key of each row of a file. They are the same each time.
    pub(crate) fn of_file(&self, file: u64) -> Vec<u64> {
        let mut random = Rng::with_seed(self.workload.seed_of(file));
        let first = file * FILE_ROWS;
        let end = self.workload.rows.min(first + FILE_ROWS);
        (first..end).map(|row| self.key(row, &mut random)).collect()
    }

    fn key(&self, row: u64, random: &mut Rng) -> u64 {
        let rows = self.workload.rows;
        let partitions = self.workload.partitions;
        match self.workload.keys {
            Keys::Clustered => (u128::from(row) * u128::from(partitions) / u128::from(rows)) as u64,
            Keys::Zipf => {
                let drawn = random.f64() * self.total_weight;
                self.cumulative_weights.partition_point(|sum| *sum < drawn) as u64
            }
            Keys::Hot if random.f64() < self.skew => 0,
            Keys::Drifting if random.f64() < self.skew => {
                (row as f64 * DRIFTS / rows as f64) as u64 % partitions
            }
            _ => random.u64(..partitions),
        }
    }
}

impl Generated {
    fn check(&self) -> Result<()> {
        if self.rows == 0 || !(1..=MAX_PARTITIONS).contains(&self.partitions) {
            return Err(format!("it needs rows, and from 1 to {MAX_PARTITIONS} partitions").into());
        }
        let is_skew_valid = match self.keys {
            Keys::Uniform | Keys::Clustered => self.skew.is_none(),
            Keys::Zipf => matches!(self.skew, Some(0.0..=10.0)),
            Keys::Hot | Keys::Drifting => matches!(self.skew, Some(0.0..=1.0)),
        };
        if !is_skew_valid {
            return Err("skew is the exponent of zipf keys, up to 10, or the share of a hot or drifting key, up to 1".into());
        }
        Ok(())
    }

    /// The number of files that the rows fill.
    pub(crate) fn files(&self) -> u64 {
        self.rows.div_ceil(FILE_ROWS)
    }

    fn seed_of(&self, file: u64) -> u64 {
        (u64::from(self.seed) << 32) | file
    }

    /// Prepares to draw the keys of the rows.
    pub(crate) fn key_stream(&self) -> KeyStream<'_> {
        let skew = self.skew.unwrap_or(0.0);
        let mut cumulative_weights = Vec::new();
        let mut total_weight = 0.0;
        if self.keys == Keys::Zipf {
            for rank in 1..=self.partitions {
                total_weight += (rank as f64).powf(-skew);
                cumulative_weights.push(total_weight);
            }
        }
        KeyStream {
            workload: self,
            skew,
            cumulative_weights,
            total_weight,
        }
    }

    /// Writes the files below `inputs`, unless they are there, and returns their directory.
    fn write_files(&self, inputs: &Path) -> Result<PathBuf> {
        let mut hasher = DefaultHasher::new();
        format!("{self:?}").hash(&mut hasher);
        let directory = inputs.join(format!("{:x}", hasher.finish()));
        let keys = self.key_stream();
        generate(&directory, self.files(), &|file, out| {
            self.write(file, keys.of_file(file), out)
        })
    }

    fn write(&self, file: u64, keys: Vec<u64>, out: &mut dyn Write) -> std::io::Result<()> {
        let mut random = Rng::with_seed(!self.seed_of(file));
        for (id, key) in (file * FILE_ROWS..).zip(keys) {
            let [kind, a, b, c, d] = std::array::from_fn(|_| WORDS[random.usize(..WORDS.len())]);
            let cents = random.u32(..1_000_000);
            let month = random.u8(1..=12);
            let day = random.u8(1..=28);
            let serial = random.u16(..);
            writeln!(
                out,
                "{id}|{key}|{}.{:02}|2030-{month:02}-{day:02}|{kind}|{a} {b} {c} {d} {serial}",
                cents / 100,
                cents % 100
            )?;
        }
        Ok(())
    }

    /// A statement that computes rows of the same width and spread, and reads none. Its Zipf keys
    /// follow the continuous curve.
    fn insert(&self) -> String {
        let rows = self.rows;
        let partitions = self.partitions;
        let skew = self.skew.unwrap_or(0.0);
        // This gives an SQL expression for a number from 0 up to 1 that looks random.
        let draw = |step: u64| {
            format!(
                "((number + {}) % 2147483647 * {step} % 4294967296 / 4294967296e0)",
                self.seed
            )
        };
        let first = draw(2_654_435_761);
        let uniform = format!("floor({} * {partitions})", draw(1_779_033_703));
        let key = match self.keys {
            Keys::Uniform => uniform,
            Keys::Clustered => format!("floor(number / {rows}e0 * {partitions})"),
            Keys::Zipf if skew == 1.0 => format!("floor(power({partitions} + 1e0, {first})) - 1"),
            Keys::Zipf => {
                let top = (partitions as f64 + 1.0).powf(1.0 - skew) - 1.0;
                let root = 1.0 / (1.0 - skew);
                format!("floor(power({top:e} * {first} + 1, {root:e})) - 1")
            }
            Keys::Hot => format!("if({first} < {skew:e}, 0, {uniform})"),
            Keys::Drifting => {
                format!(
                    "if({first} < {skew:e}, floor(number * {DRIFTS:e} / {rows}) % {partitions}, {uniform})"
                )
            }
        };
        let others =
            "number % 1000000, DATE '2030-01-01', 'cargo', 'harbour pilot spring quay 100'";
        format!("INSERT INTO t SELECT number, {key}, {others} FROM numbers('number' = '{rows}')")
    }
}
