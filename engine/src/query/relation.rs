//! What a query reads, once its names have been looked up.

use std::sync::Arc;

use arrow::array::RecordBatch;
use tideload_catalog::StoredTable;
use tideload_catalog::store::Stores;
use tideload_formats::convert::Zone;
use tideload_formats::{ColumnType, Field, FieldFilter, Format, ReadSpec, Result};
use tideload_planner::{FileVersion, Relation};

use super::{functions, prune};
use crate::session::Session;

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
    /// Text columns that follow the fields.
    pub path_keys: Vec<String>,
    pub stores: Arc<Stores>,
    /// They have no fields yet.
    pub specs: Vec<ReadSpec>,
    pub files: Files,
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
    /// Files of position deletes.
    pub deletes: Vec<FileVersion>,
}

impl Resolved {
    pub(crate) fn new(relation: &Relation, session: &Session, notes: &mut Vec<String>) -> Result<Self> {
        Ok(match relation {
            Relation::Table { name, suffix: None } => {
                Self::Files(FileSet::of_table(session.table(name)?, session.zone()).into())
            }
            Relation::Table { name, suffix: Some(suffix) } => {
                Self::Memory(session.table(name)?.metadata_table(suffix)?)
            }
            Relation::Function { name, arguments } => functions::resolve(name, arguments.clone(), session, notes)?,
            Relation::Loads { database } => Self::Memory(session.loads(database.as_deref())?),
        })
    }

    pub(crate) fn columns(&self) -> Vec<(String, ColumnType)> {
        match self {
            Self::Files(set) => {
                let fields = set.fields.iter().map(|field| field.name.clone()).zip(set.kinds.iter().cloned());
                fields.chain(set.path_keys.iter().map(|key| (key.clone(), ColumnType::String))).collect()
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

impl FileSet {
    fn of_table(table: StoredTable, zone: Zone) -> Self {
        // Another engine need not keep to a length or a range that only we know of.
        let kinds = table.definition.columns.iter().map(|column| ColumnType::holding(&column.kind.arrow_type()));
        Self {
            name: table.definition.name.to_string(),
            fields: table.fields(),
            kinds: kinds.collect(),
            is_declared: true,
            path_keys: Vec::new(),
            stores: table.stores().clone(),
            specs: [Format::Parquet, Format::Orc].map(|format| ReadSpec::new(format, zone)).into(),
            files: Files::OfTable(table.into()),
        }
    }

    pub(crate) fn table(&self) -> Option<&StoredTable> {
        if let Files::OfTable(table) = &self.files { Some(table) } else { None }
    }

    /// The files that may hold rows which meet the filters; and the files and the rows that are left out.
    pub(crate) fn files(&self, filters: &[FieldFilter], zone: Zone) -> Result<(Vec<ScanFile>, usize, u64)> {
        let table = match &self.files {
            Files::Listed(files) => return Ok((files.clone(), 0, 0)),
            Files::OfTable(table) => table,
        };
        let files = table.files(&filters.iter().map(|filter| filter.field).collect::<Vec<_>>())?;
        let (kept, skipped): (Vec<_>, Vec<_>) = files.into_iter().partition(prune::admits(filters, &self.kinds, zone));
        let scan_file = |file: tideload_catalog::TableFile| ScanFile {
            spec: self.specs.iter().position(|spec| spec.format == file.format).unwrap_or(0),
            file: file.file,
            path_values: Vec::new(),
            deletes: file.deletes,
        };
        Ok((kept.into_iter().map(scan_file).collect(), skipped.len(), skipped.iter().map(|file| file.rows).sum()))
    }
}
