//! A relation that is made of files: its columns, how its files are read, and which to read.

use std::sync::Arc;

use tideload_base::{ColumnType, Error, FileVersion, Result};
use tideload_catalog::{StoredTable, TableFile};
use tideload_formats::convert::Zone;
use tideload_formats::table::Entry;
use tideload_formats::{Compression, Field, FieldFilter, Format, ReadSpec};
use tideload_planner::bind::compression_of;
use tideload_planner::{Bucketing, SEQUENCE_COLUMN, Table};
use tideload_stores::Stores;

use super::prune::Pruner;

/// The ways in which a file of a Hive text table may be compressed.
const TEXT_COMPRESSIONS: [Compression; 7] = [
    Compression::None,
    Compression::Gzip,
    Compression::Bzip2,
    Compression::Zstd,
    Compression::Lz4,
    Compression::Snappy,
    Compression::Deflate,
];

/// Files that are read as one relation. Its columns are the fields, and then the path keys.
pub(crate) struct FileSet {
    /// The name that EXPLAIN shows.
    pub name: String,
    /// The columns that are stored in the files.
    pub fields: Vec<Field>,
    /// The type of each field.
    pub kinds: Vec<ColumnType>,
    /// Whether `kinds` were declared. If not, they are what the first files have, and another file
    /// may differ.
    pub is_declared: bool,
    /// The names and types of the columns whose values come from each file's path.
    pub path_keys: Vec<(String, ColumnType)>,
    /// Whether the columns of `input_file_name()` and `input_line_number()` follow the others.
    pub has_places: bool,
    /// The TABLESAMPLE clause, if the relation has one.
    pub sample: Option<Sample>,
    /// The stores that hold the files.
    pub stores: Arc<Stores>,
    /// The different ways in which the files are read. Each scan adds the fields that it wants.
    pub specs: Vec<ReadSpec>,
    /// Where the list of files comes from.
    pub files: Files,
}

/// Where the files of a [`FileSet`] come from.
pub(crate) enum Files {
    /// The files were listed already, from a glob.
    Listed(Vec<ScanFile>),
    /// The files are those of a table, and are listed once the filters are known.
    OfTable(Box<StoredTable>),
}

/// One file of a [`FileSet`].
#[derive(Clone)]
pub(crate) struct ScanFile {
    /// The file's location, size and version.
    pub file: FileVersion,
    /// The index of the spec that reads it, in [`FileSet::specs`].
    pub spec: usize,
    /// The file's value for each path key.
    pub path_values: Vec<Option<String>>,
    /// The deletes and constants that its table records for it.
    pub entry: Entry,
}

/// The files that a scan has to read, and how much its filters spared it.
pub(crate) struct ChosenFiles {
    /// The files that may hold rows which meet the filters.
    pub files: Vec<ScanFile>,
    /// The rows that their table records for them, deleted ones included. It is 0 if none does.
    pub rows: u64,
    /// The number of files that were ruled out.
    pub skipped_files: usize,
    /// The number of rows in the files that were ruled out.
    pub skipped_rows: u64,
}

/// A TABLESAMPLE clause, which keeps the rows that hash to one bucket.
#[derive(Clone)]
pub(crate) struct Sample {
    /// The table that is sampled.
    pub table: Table,
    /// The columns that are hashed, and the number of buckets.
    pub bucketing: Bucketing,
    /// The bucket that is kept, counted from 0.
    pub bucket: u32,
}

impl Sample {
    /// Checks `TABLESAMPLE (BUCKET bucket OUT OF buckets ON on)`, where `bucket` counts from 1. If
    /// `on` is empty, the table's own bucket columns are hashed.
    pub(super) fn new(table: &Table, bucket: u32, buckets: u32, on: &[String]) -> Result<Self> {
        let own_bucketing = table.bucketing();
        let mut columns = Vec::new();
        for name in on {
            columns.push(table.require(name)?);
        }
        if columns.is_empty()
            && let Some(own) = own_bucketing
        {
            columns = own.columns.clone();
        }
        let is_plain = |&column: &usize| {
            column < table.stored_columns() && !table.columns[column].kind.is_nested()
        };
        if columns.is_empty() || !columns.iter().all(is_plain) {
            return Err(Error::statement(
                "TABLESAMPLE needs a table that is CLUSTERED BY, \
                 or ON with plain columns that do not partition it",
            ));
        }
        let bucketing = Bucketing {
            columns,
            buckets,
            version: own_bucketing.map_or(1, |own| own.version),
        };
        Ok(Self {
            table: table.clone(),
            bucketing,
            bucket: bucket - 1,
        })
    }
}

impl FileSet {
    /// Describes the files of a table, without listing them yet.
    pub(crate) fn of_table(table: StoredTable, sample: Option<Sample>, zone: Zone) -> Result<Self> {
        let definition = &table.definition;
        let mut fields = table.fields()?;
        let stored_columns = fields.len();
        // The sequence column is stored last, and a query does not see it.
        fields.pop_if(|field| field.name == SEQUENCE_COLUMN);
        let mut kinds = Vec::new();
        let mut path_keys = Vec::new();
        for (index, column) in definition.columns.iter().enumerate() {
            // Another engine need not keep to a length or a range that only we know of.
            let kind = ColumnType::exactly(&column.kind.arrow_type());
            if index < fields.len() {
                kinds.push(kind);
            } else if index >= stored_columns {
                path_keys.push((column.name.clone(), kind));
            }
        }
        Ok(Self {
            name: definition.name.to_string(),
            fields,
            kinds,
            is_declared: true,
            path_keys,
            has_places: false,
            sample,
            stores: table.stores().clone(),
            specs: possible_specs(definition, zone),
            files: Files::OfTable(Box::new(table)),
        })
    }

    /// Returns the table that the files belong to, if they belong to one.
    pub(crate) fn table(&self) -> Option<&StoredTable> {
        match &self.files {
            Files::OfTable(table) => Some(table),
            Files::Listed(_) => None,
        }
    }

    /// Counts the rows without opening a data file. Returns `None` if that cannot be done.
    pub(super) fn count_rows(&self) -> Result<Option<u64>> {
        match self.table() {
            Some(table) if self.sample.is_none() => table.count_rows(),
            _ => Ok(None),
        }
    }

    /// Chooses the files that may hold rows which meet the filters. A filter numbers the path keys
    /// after the fields.
    pub(crate) fn files(&self, filters: &[FieldFilter], zone: Zone) -> Result<ChosenFiles> {
        let mut chosen = ChosenFiles {
            files: Vec::new(),
            rows: 0,
            skipped_files: 0,
            skipped_rows: 0,
        };
        match &self.files {
            Files::Listed(files) => chosen.files = files.clone(),
            Files::OfTable(table) => {
                let pruner = Pruner::new(&table.definition, filters, self.sample.as_ref(), zone);
                let bounded = filters.iter().map(|filter| filter.field).collect();
                let selected = pruner.select(table, bounded)?;
                chosen.skipped_files = selected.skipped_files;
                chosen.skipped_rows = selected.skipped_rows;
                for file in selected.files {
                    chosen.rows += file.rows;
                    chosen.files.push(self.scan_file(file));
                }
            }
        }
        Ok(chosen)
    }

    /// Says how a file of the table is read.
    pub(crate) fn scan_file(&self, file: TableFile) -> ScanFile {
        let reads_it = |spec: &ReadSpec| {
            spec.format == file.format
                && (spec.is_columnar() || spec.compression == compression_of(file.file.name()))
        };
        ScanFile {
            spec: self.specs.iter().position(reads_it).unwrap_or(0),
            file: file.file,
            path_values: file.path_values,
            entry: file.entry,
        }
    }
}

/// Returns every way in which a file of the table may have to be read.
fn possible_specs(table: &Table, zone: Zone) -> Vec<ReadSpec> {
    let Some(text @ Format::Text { .. }) = table.hive_format() else {
        return vec![
            ReadSpec::new(Format::Parquet, zone),
            ReadSpec::new(Format::Orc, zone),
        ];
    };
    let mut specs = Vec::new();
    for compression in TEXT_COMPRESSIONS {
        specs.push(ReadSpec {
            compression,
            ..ReadSpec::new(text.clone(), zone)
        });
    }
    specs
}
