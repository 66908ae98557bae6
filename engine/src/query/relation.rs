//! What a query reads, once its names have been looked up.

use std::sync::Arc;

use arrow::array::RecordBatch;
use tideload_base::{ColumnType, Error, FileVersion, Result};
use tideload_catalog::{StoredTable, TableFile};
use tideload_formats::convert::Zone;
use tideload_formats::convert::temporal::Moment;
use tideload_formats::table::Entry;
use tideload_formats::{Compression, Field, FieldFilter, Format, ReadSpec};
use tideload_planner::bind::compression_of;
use tideload_planner::{Bucketing, Qualifier, Relation, SEQUENCE_COLUMN, Table};
use tideload_stores::Stores;

use super::{functions, prune};
use crate::context::Context;

pub(crate) enum Resolved {
    Files(Box<FileSet>),
    Numbers { count: u64, constant: Option<i64> },
    Memory(RecordBatch),
}

pub(crate) struct FileSet {
    /// What EXPLAIN calls it.
    pub name: String,
    pub fields: Vec<Field>,
    /// One for each field.
    pub kinds: Vec<ColumnType>,
    /// Whether `kinds` were declared. If not, they are what the first files have, and another file may differ.
    pub is_declared: bool,
    /// Columns that follow the fields.
    pub path_keys: Vec<(String, ColumnType)>,
    pub sample: Option<Sample>,
    pub stores: Arc<Stores>,
    /// They have no fields yet.
    pub specs: Vec<ReadSpec>,
    pub files: Files,
}

/// TABLESAMPLE: the rows that fall in one bucket, from 0.
#[derive(Clone)]
pub(crate) struct Sample {
    pub table: Table,
    pub bucketing: Bucketing,
    pub bucket: u32,
}

pub(crate) enum Files {
    Listed(Vec<ScanFile>),
    OfTable(Box<StoredTable>),
}

#[derive(Clone)]
pub(crate) struct ScanFile {
    pub file: FileVersion,
    pub spec: usize,
    pub path_values: Vec<Option<String>>,
    pub entry: Entry,
}

/// The files that a scan has to read, and how much its filters spared it.
pub(crate) struct ChosenFiles {
    /// The files that may hold rows which meet the filters.
    pub files: Vec<ScanFile>,
    /// The number of files that were ruled out.
    pub skipped_files: usize,
    /// The number of rows in the files that were ruled out.
    pub skipped_rows: u64,
}

impl Resolved {
    pub(crate) fn new(
        relation: &Relation,
        context: &Context,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        Ok(match relation {
            Relation::Table {
                name,
                suffix,
                qualifiers,
            } => {
                let (mut table, mut sample) = (context.table(name)?, None);
                for qualifier in qualifiers {
                    match qualifier {
                        Qualifier::Version(version) => table = table.at_version(version)?,
                        Qualifier::Time(time) => {
                            table = table.at_time(millis_of(time, context.zone())?)?
                        }
                        Qualifier::Sample { bucket, of, on } => {
                            sample = Some(Sample::new(&table.definition, *bucket, *of, on)?)
                        }
                    }
                }
                match suffix {
                    Some(_) if sample.is_some() => {
                        return Err(Error::statement("a metadata table has no buckets"));
                    }
                    Some(suffix) => Self::Memory(table.metadata_table(suffix)?),
                    None => Self::Files(FileSet::of_table(table, sample, context.zone())?.into()),
                }
            }
            Relation::Function { name, arguments } => {
                functions::resolve(name, arguments.clone(), context, notes)?
            }
            Relation::Listing(_) => {
                return Err(Error::internal("only a session can resolve a listing"));
            }
        })
    }

    pub(crate) fn columns(&self) -> Vec<(String, ColumnType)> {
        match self {
            Self::Files(set) => {
                let fields = set
                    .fields
                    .iter()
                    .map(|field| field.name.clone())
                    .zip(set.kinds.iter().cloned());
                fields.chain(set.path_keys.iter().cloned()).collect()
            }
            Self::Numbers { .. } => vec![("number".to_owned(), ColumnType::BigInt)],
            Self::Memory(batch) => batch
                .schema()
                .fields()
                .iter()
                .map(|field| (field.name().clone(), ColumnType::holding(field.data_type())))
                .collect(),
        }
    }
}

fn millis_of(time: &str, zone: Zone) -> Result<i64> {
    let instant = Moment::parse(time.trim().as_bytes()).and_then(|moment| moment.instant(zone, 6));
    Ok(instant
        .ok_or_else(|| Error::statement(format_args!("{time:?} is not a time")))?
        .0
        .div_euclid(1000))
}

impl Sample {
    fn new(table: &Table, bucket: u32, of: u32, on: &[String]) -> Result<Self> {
        let (own, listed) = (
            table.bucketing(),
            on.iter()
                .map(|name| table.require(name))
                .collect::<Result<Vec<_>>>()?,
        );
        let columns = if listed.is_empty() {
            own.map(|own| own.columns.clone()).unwrap_or_default()
        } else {
            listed
        };
        if columns.is_empty()
            || columns.iter().any(|column| {
                *column >= table.stored_columns() || table.columns[*column].kind.is_nested()
            })
        {
            return Err(Error::statement(
                "TABLESAMPLE needs a table that is CLUSTERED BY, or ON with plain columns that do not partition it",
            ));
        }
        let bucketing = Bucketing {
            columns,
            buckets: of,
            version: own.map_or(1, |own| own.version),
        };
        Ok(Self {
            table: table.clone(),
            bucketing,
            bucket: bucket - 1,
        })
    }
}

impl FileSet {
    pub(crate) fn of_table(table: StoredTable, sample: Option<Sample>, zone: Zone) -> Result<Self> {
        let definition = &table.definition;
        // Another engine need not keep to a length or a range that only we know of.
        let columns = definition.columns.iter().map(|column| {
            (
                column.name.clone(),
                ColumnType::exactly(&column.kind.arrow_type()),
            )
        });
        let mut fields = table.fields()?;
        let path_keys = columns.clone().skip(fields.len()).collect();
        fields.pop_if(|field| field.name == SEQUENCE_COLUMN);
        let specs = match definition.hive_format() {
            Some(text @ Format::Text { .. }) => {
                use Compression::*;
                [None, Gzip, Bzip2, Zstd, Lz4, Deflate]
                    .map(|compression| ReadSpec {
                        compression,
                        ..ReadSpec::new(text.clone(), zone)
                    })
                    .into()
            }
            _ => [Format::Parquet, Format::Orc]
                .map(|format| ReadSpec::new(format, zone))
                .into(),
        };
        Ok(Self {
            name: definition.name.to_string(),
            kinds: columns.take(fields.len()).map(|(_, kind)| kind).collect(),
            fields,
            is_declared: true,
            path_keys,
            sample,
            stores: table.stores().clone(),
            specs,
            files: Files::OfTable(table.into()),
        })
    }

    pub(crate) fn table(&self) -> Option<&StoredTable> {
        if let Files::OfTable(table) = &self.files {
            Some(table)
        } else {
            None
        }
    }

    /// The filters number the path keys after the fields.
    ///
    /// Returns the files that may hold rows which meet them; and the files and the rows that are left out.
    pub(crate) fn files(&self, filters: &[FieldFilter], zone: Zone) -> Result<ChosenFiles> {
        let table = match &self.files {
            Files::Listed(files) => {
                return Ok(ChosenFiles {
                    files: files.clone(),
                    skipped_files: 0,
                    skipped_rows: 0,
                });
            }
            Files::OfTable(table) => table,
        };
        let files = table.files(
            &filters
                .iter()
                .map(|filter| filter.field)
                .collect::<Vec<_>>(),
        )?;
        let (kept, skipped): (Vec<_>, Vec<_>) = files.into_iter().partition(prune::admits(
            &table.definition,
            filters,
            self.sample.as_ref(),
            zone,
        ));
        let scan_file = |file: TableFile| {
            let is_its = |spec: &ReadSpec| {
                spec.format == file.format
                    && (spec.is_columnar() || spec.compression == compression_of(file.file.name()))
            };
            let spec = self.specs.iter().position(is_its).unwrap_or(0);
            ScanFile {
                spec,
                file: file.file,
                path_values: file.path_values,
                entry: file.entry,
            }
        };
        Ok(ChosenFiles {
            files: kept.into_iter().map(scan_file).collect(),
            skipped_files: skipped.len(),
            skipped_rows: skipped.iter().map(|file| file.rows).sum(),
        })
    }
}
