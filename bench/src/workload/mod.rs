//! The inputs of a sweep: their files, and the statements that load them.

mod generated;

use std::collections::HashMap;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toml::Table;
use tpchgen::generators::LineItemGenerator;

pub(crate) use self::generated::Generated;
use self::generated::{FILE_ROWS, FileRows};
use crate::Result;
use crate::axes::{number_in, text_of};
use crate::case::{Case, End};

const LINEITEM_FILES: i32 = 16;

const COLUMNS: &str =
    "id BIGINT, part INT, amount DECIMAL(12,2), day DATE, kind STRING, note STRING";
const LINEITEM: &str = "l_orderkey BIGINT, l_partkey BIGINT, l_suppkey BIGINT, l_linenumber INT, \
    l_quantity DECIMAL(15,2), l_extendedprice DECIMAL(15,2), l_discount DECIMAL(15,2), l_tax DECIMAL(15,2), \
    l_returnflag STRING, l_linestatus STRING, l_shipdate DATE, l_commitdate DATE, l_receiptdate DATE, \
    l_shipinstruct STRING, l_shipmode STRING, l_comment STRING";

/// What a sweep loads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
pub(crate) enum Workload {
    /// Rows that are made up, with a chosen distribution of keys.
    Generated(Generated),
    /// The lineitem table of TPC-H, at a scale factor and with a partition expression.
    Lineitem { scale: f64, partition_by: String },
    /// Made-up rows with the user's own keys, from a file that has one on each line.
    Trace { path: PathBuf },
    /// The user's own statements, which make their tables and load them.
    Script { path: PathBuf },
}

/// The sizes of a table's row groups and files, where they are not the defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// The rows of a full row group.
    pub row_group_rows: Option<u64>,
    /// The size at which a file is closed.
    pub target_file_bytes: Option<u64>,
}

/// What a workload's `input` says, with one value for each key.
pub(crate) struct Input {
    pub workload: Workload,
    pub layout: Layout,
    /// Whether the workload has the rows of one worker, and not of all.
    pub is_per_worker: bool,
}

fn take_size(input: &mut Table, name: &str) -> Result<Option<u64>> {
    let Some(value) = input.remove(name) else {
        return Ok(None);
    };
    match number_in(&text_of(&value)) {
        Some(number) if number >= 1.0 && number.fract() == 0.0 => Ok(Some(number as u64)),
        _ => Err(format!("{name} must be a whole number above 0").into()),
    }
}

impl Input {
    /// Checks an input, and finds its path from the directory of the sweep file.
    pub(crate) fn read(mut input: Table, directory: &Path) -> Result<Self> {
        let layout = Layout {
            row_group_rows: take_size(&mut input, "row_group_rows")?,
            target_file_bytes: take_size(&mut input, "target_file_bytes")?,
        };
        let rows_per_worker = input.remove("rows_per_worker");
        let is_per_worker = rows_per_worker.is_some();
        if let Some(rows) = rows_per_worker
            && input.insert("rows".to_owned(), rows).is_some()
        {
            return Err("give rows or rows_per_worker, not both".into());
        }
        let mut workload: Workload = input.try_into()?;
        match &mut workload {
            Workload::Generated(generated) => generated.check()?,
            Workload::Lineitem { scale, .. } if *scale > 0.0 => {}
            Workload::Lineitem { .. } => return Err("its scale must be above 0".into()),
            Workload::Script { .. } if layout != Layout::default() => {
                return Err("a script makes its own tables, and gives their sizes there".into());
            }
            Workload::Script { path } | Workload::Trace { path } => {
                let found = directory.join(&path).canonicalize();
                *path = found.map_err(|error| format!("{}: {error}", path.display()))?;
            }
        }
        Ok(Self {
            workload,
            layout,
            is_per_worker,
        })
    }
}

/// Returns a short name for some content. It is the same within one build.
pub(crate) fn digest(content: &impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    content.hash(&mut hasher);
    format!("{:x}", hasher.finish())
}

fn read_text(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).map_err(|error| format!("{}: {error}", path.display()).into())
}

impl Workload {
    /// A generated workload with so many times the rows.
    pub(crate) fn times(&self, factor: u64) -> Self {
        let mut workload = self.clone();
        if let Self::Generated(generated) = &mut workload {
            generated.rows = generated.rows.saturating_mul(factor);
        }
        workload
    }

    /// A generated workload with the seed that is so many after its own.
    pub(crate) fn reseeded(&self, step: u32) -> Self {
        let mut workload = self.clone();
        if let Self::Generated(generated) = &mut workload {
            generated.seed = generated.seed.wrapping_add(step);
        }
        workload
    }

    /// The seed of a generated workload.
    pub(crate) fn seed(&self) -> Option<u32> {
        match self {
            Self::Generated(generated) => Some(generated.seed),
            _ => None,
        }
    }

    /// The text of the user's own file, if the workload has one.
    pub(crate) fn own_text(&self) -> Result<String> {
        match self {
            Self::Script { path } | Self::Trace { path } => read_text(path),
            _ => Ok(String::new()),
        }
    }
}

/// Returns the arguments of `run` that load a case. Its files are written below `inputs`, unless
/// they are there.
pub(crate) fn arguments(case: &Case, inputs: &Path) -> Result<Vec<String>> {
    let (columns, partitioning, statement) = match (&case.input, case.source) {
        (Workload::Generated(generated), End::Null) => (COLUMNS, "part", generated.insert()),
        (Workload::Generated(generated), End::Real) => {
            (COLUMNS, "part", load(&generated.write_files(inputs)?))
        }
        (_, End::Null) => return Err("only a generated workload has a null source".into()),
        (Workload::Script { path }, End::Real) => return Ok(vec![path.display().to_string()]),
        (Workload::Trace { path }, End::Real) => {
            (COLUMNS, "part", load(&write_traced_files(path, inputs)?))
        }
        (
            Workload::Lineitem {
                scale,
                partition_by,
            },
            End::Real,
        ) => (
            LINEITEM,
            partition_by.as_str(),
            load(&write_lineitem_files(*scale, inputs)?),
        ),
    };
    let mut properties = Vec::new();
    if let Some(rows) = case.layout.row_group_rows {
        properties.push(format!("'write.parquet.row-group-limit' = '{rows}'"));
    }
    if let Some(bytes) = case.layout.target_file_bytes {
        properties.push(format!("'write.target-file-size-bytes' = '{bytes}'"));
    }
    let mut create = format!("CREATE TABLE t ({columns}) PARTITION BY LIST ({partitioning}) ()");
    if !properties.is_empty() {
        create += &format!(" PROPERTIES ({})", properties.join(", "));
    }
    Ok(vec!["-e".to_owned(), format!("{create}; {statement}")])
}

/// Writes a row for each key of a trace below `inputs`, unless they are there, and returns their
/// directory. Keys are numbered in the order in which they first come.
fn write_traced_files(path: &Path, inputs: &Path) -> Result<PathBuf> {
    let text = read_text(path)?;
    let mut numbers = HashMap::new();
    let mut keys = Vec::new();
    for line in text.trim_start_matches('\u{feff}').lines() {
        if !line.trim().is_empty() {
            let next = numbers.len() as u64;
            keys.push(*numbers.entry(line.trim()).or_insert(next));
        }
    }
    if keys.is_empty() {
        return Err(format!("{} has no keys", path.display()).into());
    }
    let files: Vec<&[u64]> = keys.chunks(FILE_ROWS as usize).collect();
    generate(
        &inputs.join(digest(&keys)),
        files.len() as u64,
        &|file, out| {
            FileRows {
                file,
                seed: file,
                padding: 0,
            }
            .write(files[file as usize], out)
        },
    )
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
