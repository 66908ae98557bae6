//! What a query reads, once its names have been looked up.

use arrow::array::RecordBatch;
use tideload_base::{ColumnType, Error, Result, TableName};
use tideload_catalog::SourceTable;
use tideload_formats::convert::Zone;
use tideload_formats::convert::temporal::Moment;
use tideload_planner::expr::PLACE_COLUMNS;
use tideload_planner::{Qualifier, Relation};

use super::file_set::{FileSet, Sample};
use super::{functions, information};
use crate::context::Context;

/// A relation that is ready to be scanned.
pub(crate) enum Resolved {
    /// The files of a table, or those that a table function matches.
    Files(Box<FileSet>),
    /// A table of a database server.
    Source(Box<dyn SourceTable>),
    /// The rows of `numbers()`, which count from 0.
    Numbers {
        /// The number of rows.
        count: u64,
        /// If given, every row holds this instead of its number.
        constant: Option<i64>,
    },
    /// Rows that are already in memory, such as those of a metadata table.
    Memory(RecordBatch),
}

impl Resolved {
    /// Looks up a table or calls a table function. A [`Relation::Listing`] is refused: it shows
    /// the state of a session, so the session resolves it.
    pub(crate) fn new(
        relation: &Relation,
        context: &Context,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        match relation {
            Relation::Table { name, .. } if information::is_information_schema(name, context)? => {
                Ok(Self::Memory(information::rows(name, context, notes)?))
            }
            Relation::Table {
                name,
                suffix,
                qualifiers,
            } => Self::of_table(name, suffix.as_deref(), qualifiers, context),
            Relation::Function { name, arguments } => {
                functions::resolve(name, arguments.clone(), context, notes)
            }
            Relation::Listing(_) => Err(Error::internal("only a session can resolve a listing")),
        }
    }

    /// Looks up a table, or with a `suffix` one of its metadata tables.
    fn of_table(
        name: &TableName,
        suffix: Option<&str>,
        qualifiers: &[Qualifier],
        context: &Context,
    ) -> Result<Self> {
        if let Some(source) = context.source_table(name)? {
            if suffix.is_some() || !qualifiers.is_empty() {
                return Err(Error::statement(format_args!(
                    "{name} is in a jdbc catalog, so it has no versions, buckets or metadata tables"
                )));
            }
            return Ok(Self::Source(source));
        }
        let mut table = context.table(name)?;
        let mut sample = None;
        for qualifier in qualifiers {
            match qualifier {
                Qualifier::Version(version) => table = table.at_version(version)?,
                Qualifier::Time(time) => table = table.at_time(millis_of(time, context.zone())?)?,
                Qualifier::Sample { bucket, of, on } => {
                    sample = Some(Sample::new(&table.definition, *bucket, *of, on)?);
                }
            }
        }
        let Some(suffix) = suffix else {
            let files = FileSet::of_table(table, sample, context.zone())?;
            return Ok(Self::Files(Box::new(files)));
        };
        if sample.is_some() {
            return Err(Error::statement("a metadata table has no buckets"));
        }
        Ok(Self::Memory(table.metadata_table(suffix)?))
    }

    /// Returns the name and the type of each column.
    pub(crate) fn columns(&self) -> Vec<(String, ColumnType)> {
        let mut columns = Vec::new();
        match self {
            Self::Files(set) => {
                for (field, kind) in set.fields.iter().zip(&set.kinds) {
                    columns.push((field.name.clone(), kind.clone()));
                }
                columns.extend_from_slice(&set.path_keys);
                if set.has_places {
                    columns.extend(PLACE_COLUMNS.map(|(name, kind)| (name.to_owned(), kind)));
                }
            }
            Self::Source(source) => {
                for column in &source.definition().columns {
                    columns.push((column.name.clone(), column.kind.clone()));
                }
            }
            Self::Numbers { .. } => columns.push(("number".to_owned(), ColumnType::BigInt)),
            Self::Memory(batch) => {
                for field in batch.schema_ref().fields() {
                    columns.push((field.name().clone(), ColumnType::holding(field.data_type())));
                }
            }
        }
        columns
    }
}

/// Reads a time as milliseconds since 1970. A time without a zone of its own is in `zone`.
fn millis_of(time: &str, zone: Zone) -> Result<i64> {
    let moment = Moment::parse(time.trim().as_bytes());
    let Some((micros, _)) = moment.and_then(|moment| moment.instant(zone, 6)) else {
        return Err(Error::statement(format_args!("{time:?} is not a time")));
    };
    Ok(micros.div_euclid(1000))
}
