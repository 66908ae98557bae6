//! Rows that are made up, with a chosen distribution of keys.

use std::io::Write;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::{digest, generate};
use crate::Result;

/// A generated file is one split and one batch, so a simulation sees the batches that a load does.
pub(super) const FILE_ROWS: u64 = 25_000;
const MAX_PARTITIONS: u64 = 10_000_000;
/// How often a drifting hot key changes.
const DRIFTS: f64 = 8.0;
/// The size in memory of a row that is not widened.
const ROW_BYTES: u64 = 46;
const MAX_ROW_BYTES: u64 = 100_000;
/// So many rows show what a row costs.
const SAMPLE_ROWS: u64 = 400_000;

const WORDS: [&str; 16] = [
    "ebb", "flood", "slack", "neap", "spring", "swell", "berth", "cargo", "draught", "harbour",
    "keel", "pilot", "quay", "reef", "shoal", "wharf",
];

/// The parameters of made-up rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Generated {
    keys: Keys,
    pub(super) rows: u64,
    partitions: u64,
    /// About how large a row is in memory. Its text is padded to that.
    #[serde(skip_serializing_if = "Option::is_none")]
    row_bytes: Option<u64>,
    /// Zipf's exponent, or the share of the hot key.
    skew: Option<f64>,
    #[serde(default)]
    pub(super) seed: u32,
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
    pub(super) fn check(&self) -> Result<()> {
        if self
            .row_bytes
            .is_some_and(|bytes| !(ROW_BYTES..=MAX_ROW_BYTES).contains(&bytes))
        {
            return Err(format!("row_bytes is from {ROW_BYTES} to {MAX_ROW_BYTES}").into());
        }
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

    /// A few rows of the same kind, in one partition.
    pub(crate) fn sample(&self) -> Self {
        Self {
            keys: Keys::Uniform,
            rows: self.rows.min(SAMPLE_ROWS),
            partitions: 1,
            skew: None,
            ..self.clone()
        }
    }

    /// Every key is below this number.
    pub(crate) fn partitions(&self) -> u64 {
        self.partitions
    }

    fn padding(&self) -> usize {
        (self.row_bytes.unwrap_or(ROW_BYTES) - ROW_BYTES) as usize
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
    pub(super) fn write_files(&self, inputs: &Path) -> Result<PathBuf> {
        let directory = inputs.join(digest(&format!("{self:?}")));
        let keys = self.key_stream();
        generate(&directory, self.files(), &|file, out| {
            let rows = FileRows {
                file,
                seed: !self.seed_of(file),
                padding: self.padding(),
            };
            rows.write(&keys.of_file(file), out)
        })
    }

    /// A statement that computes rows of the same width and spread, and reads none. Its Zipf keys
    /// follow the continuous curve.
    pub(super) fn insert(&self) -> String {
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
        let note = format!(
            "harbour pilot spring quay 100{}",
            "x".repeat(self.padding())
        );
        let others = format!("number % 1000000, DATE '2030-01-01', 'cargo', '{note}'");
        format!("INSERT INTO t SELECT number, {key}, {others} FROM numbers('number' = '{rows}')")
    }
}

/// The rows of one file, but for their keys.
pub(super) struct FileRows {
    /// The number of the file.
    pub file: u64,
    pub seed: u64,
    /// How many bytes are added to each row's text.
    pub padding: usize,
}

impl FileRows {
    pub(super) fn write(&self, keys: &[u64], out: &mut dyn Write) -> std::io::Result<()> {
        let mut random = Rng::with_seed(self.seed);
        let mut padding = String::new();
        for (id, key) in (self.file * FILE_ROWS..).zip(keys) {
            let [kind, a, b, c, d] = std::array::from_fn(|_| WORDS[random.usize(..WORDS.len())]);
            let cents = random.u32(..1_000_000);
            let month = random.u8(1..=12);
            let day = random.u8(1..=28);
            let serial = random.u16(..);
            padding.clear();
            while padding.len() < self.padding {
                padding.push(' ');
                padding.push_str(WORDS[random.usize(..WORDS.len())]);
            }
            padding.truncate(self.padding);
            writeln!(
                out,
                "{id}|{key}|{}.{:02}|2030-{month:02}-{day:02}|{kind}|{a} {b} {c} {d} {serial}{padding}",
                cents / 100,
                cents % 100
            )?;
        }
        Ok(())
    }
}
