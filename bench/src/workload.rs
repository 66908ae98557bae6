//! The inputs of a sweep: their keys, their files, and the statements that load them.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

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
/// Of a generated row: in memory, and in a file.
pub(crate) const ROW_BYTES: (u64, u64) = (46, 14);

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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
pub(crate) enum Workload {
    Generated(Generated),
    /// TPC-H's.
    Lineitem {
        scale: f64,
        partition_by: String,
    },
    /// The user's own statements, which make their tables and load them.
    Script {
        path: PathBuf,
    },
}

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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Keys {
    Uniform,
    Zipf,
    Hot,
    Drifting,
    Clustered,
}

impl Workload {
    /// Checks it, and finds a script from the directory of the sweep file.
    pub(crate) fn settle(&mut self, directory: &Path) -> Result<()> {
        match self {
            Self::Generated(own) if own.rows == 0 || !(1..=MAX_PARTITIONS).contains(&own.partitions) => {
                Err(format!("it needs rows, and from 1 to {MAX_PARTITIONS} partitions").into())
            }
            Self::Generated(own) => match (own.keys, own.skew) {
                (Keys::Uniform | Keys::Clustered, None) | (Keys::Zipf, Some(0.0..=10.0)) => Ok(()),
                (Keys::Hot | Keys::Drifting, Some(0.0..=1.0)) => Ok(()),
                _ => Err("skew is the exponent of zipf keys, up to 10, or the share of a hot or drifting key, up to 1"
                    .into()),
            },
            Self::Lineitem { scale, .. } if *scale > 0.0 => Ok(()),
            Self::Lineitem { .. } => Err("its scale must be above 0".into()),
            Self::Script { path } => {
                *path = directory.join(&path).canonicalize().map_err(|error| format!("{}: {error}", path.display()))?;
                Ok(())
            }
        }
    }

    /// The arguments of `run` that load it. Its files are written below `inputs`, unless they are there.
    pub(crate) fn arguments(&self, source: End, inputs: &Path) -> Result<Vec<String>> {
        let load = |name: String,
                    files: u64,
                    write: &dyn Fn(u64, &mut dyn Write) -> std::io::Result<()>|
         -> Result<String> {
            let pattern = generate(&inputs.join(name), files, write)?
                .join("*")
                .display()
                .to_string();
            Ok(format!(
                "LOAD LABEL bench (DATA INFILE({}) INTO TABLE t COLUMNS TERMINATED BY '|')",
                serde_json::json!(pattern)
            ))
        };
        let (columns, partitioning, statement) = match (self, source) {
            (Self::Generated(own), End::Null) => (COLUMNS, "part", own.insert()),
            (Self::Generated(own), _) => {
                let (keys, mut hasher) = (own.key_stream(), DefaultHasher::new());
                format!("{own:?}").hash(&mut hasher);
                (
                    COLUMNS,
                    "part",
                    load(
                        format!("{:x}", hasher.finish()),
                        own.files(),
                        &|file, out| own.write(file, keys(file), out),
                    )?,
                )
            }
            (_, End::Null) => return Err("only a generated workload has a null source".into()),
            (Self::Script { path }, _) => return Ok(vec![path.display().to_string()]),
            (
                Self::Lineitem {
                    scale,
                    partition_by,
                },
                _,
            ) => {
                let write = |file: u64, out: &mut dyn Write| {
                    let rows = LineItemGenerator::new(*scale, file as i32 + 1, LINEITEM_FILES);
                    rows.iter().try_for_each(|row| {
                        writeln!(out, "{}", row.to_string().trim_end_matches('|'))
                    })
                };
                (
                    LINEITEM,
                    partition_by.as_str(),
                    load(format!("lineitem-{scale}"), LINEITEM_FILES as u64, &write)?,
                )
            }
        };
        Ok(vec![
            "-e".to_owned(),
            format!(
                "CREATE TABLE t ({columns}) PARTITION BY LIST ({partitioning}) (); {statement}"
            ),
        ])
    }
}

/// The directory appears only once it is whole.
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
            // Or the first runs would pay for writing it back.
            out.into_inner()?.sync_all()?;
        }
        std::fs::rename(unfinished, directory)?;
    }
    Ok(directory.to_owned())
}

impl Generated {
    pub(crate) fn files(&self) -> u64 {
        self.rows.div_ceil(FILE_ROWS)
    }

    /// Gives the key of each row of a file.
    pub(crate) fn key_stream(&self) -> impl Fn(u64) -> Vec<u64> {
        let (skew, mut sum) = (self.skew.unwrap_or(0.0), 0.0);
        let ranks = (1..=self.partitions).take_while(|_| self.keys == Keys::Zipf);
        let cumulative: Vec<f64> = ranks
            .map(|rank| {
                sum += (rank as f64).powf(-skew);
                sum
            })
            .collect();
        move |file| {
            let mut random = fastrand::Rng::with_seed(u64::from(self.seed) << 32 | file);
            let key = |row: u64| match self.keys {
                Keys::Clustered => {
                    (u128::from(row) * u128::from(self.partitions) / u128::from(self.rows)) as u64
                }
                Keys::Zipf => {
                    let drawn = random.f64() * sum;
                    cumulative.partition_point(|passed| *passed < drawn) as u64
                }
                Keys::Hot if random.f64() < skew => 0,
                Keys::Drifting if random.f64() < skew => {
                    (row as f64 * DRIFTS / self.rows as f64) as u64 % self.partitions
                }
                _ => random.u64(..self.partitions),
            };
            (file * FILE_ROWS..self.rows.min((file + 1) * FILE_ROWS))
                .map(key)
                .collect()
        }
    }

    fn write(&self, file: u64, keys: Vec<u64>, out: &mut dyn Write) -> std::io::Result<()> {
        let mut random = fastrand::Rng::with_seed(!(u64::from(self.seed) << 32 | file));
        for (id, key) in (file * FILE_ROWS..).zip(keys) {
            let [kind, a, b, c, d] = std::array::from_fn(|_| WORDS[random.usize(..WORDS.len())]);
            let (cents, month, day, serial) = (
                random.u32(..1_000_000),
                random.u8(1..=12),
                random.u8(1..=28),
                random.u16(..),
            );
            writeln!(
                out,
                "{id}|{key}|{}.{:02}|2030-{month:02}-{day:02}|{kind}|{a} {b} {c} {d} {serial}",
                cents / 100,
                cents % 100
            )?;
        }
        Ok(())
    }

    /// Rows of the same width and spread, computed and not read. Its Zipf keys follow the continuous curve.
    fn insert(&self) -> String {
        let (rows, partitions, skew) = (self.rows, self.partitions, self.skew.unwrap_or(0.0));
        let draw = |step: u64| {
            format!(
                "((number + {}) % 2147483647 * {step} % 4294967296 / 4294967296e0)",
                self.seed
            )
        };
        let (first, uniform) = (
            draw(2_654_435_761),
            format!("floor({} * {partitions})", draw(1_779_033_703)),
        );
        let key = match self.keys {
            Keys::Uniform => uniform,
            Keys::Clustered => format!("floor(number / {rows}e0 * {partitions})"),
            Keys::Zipf if skew == 1.0 => format!("floor(power({partitions} + 1e0, {first})) - 1"),
            Keys::Zipf => {
                let (top, root) = (
                    (partitions as f64 + 1.0).powf(1.0 - skew) - 1.0,
                    1.0 / (1.0 - skew),
                );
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
