//! Shows a relation to DataFusion as a table.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex};

use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{
    BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use tideload_base::{ColumnType, Error, Result};
use tideload_formats::convert::{Zone, to_text};
use tideload_formats::{Comparison, FieldFilter};

use super::reader::Reader;
use super::share::{Share, ShareStream, datafusion_error};
use super::{FileSet, Resolved};

/// The most notes that one relation gives about its files.
const MAX_NOTES: usize = 20;

/// One relation of a query, as a DataFusion table.
pub(super) struct Provider {
    relation: Resolved,
    /// The relation's columns, whose names are in lower case, as they are in a parsed query.
    schema: SchemaRef,
    zone: Zone,
    notes: Arc<Mutex<BTreeSet<String>>>,
    scans: Mutex<Vec<String>>,
}

impl Provider {
    /// Wraps a relation. It fails if two columns have the same name in lower case.
    pub(super) fn new(relation: Resolved, zone: Zone) -> Result<Self> {
        let mut fields = Vec::new();
        let mut seen = BTreeSet::new();
        for (index, (name, kind)) in relation.columns().into_iter().enumerate() {
            if !seen.insert(name.to_lowercase()) {
                return Err(Error::statement(format_args!(
                    "the source has two columns named {name}"
                )));
            }
            let data_type = if let Resolved::Memory(batch) = &relation {
                batch.column(index).data_type().clone()
            } else {
                kind.arrow_type()
            };
            fields.push(Field::new(name.to_lowercase(), data_type, true));
        }
        Ok(Self {
            relation,
            schema: Arc::new(Schema::new(fields)),
            zone,
            notes: Arc::default(),
            scans: Mutex::default(),
        })
    }

    /// Returns what the decoders have had to say about the files so far.
    pub(super) fn notes(&self) -> Vec<String> {
        match self.notes.lock() {
            Ok(notes) => notes.iter().take(MAX_NOTES).cloned().collect(),
            Err(_) => Vec::new(),
        }
    }

    /// Returns a line of EXPLAIN for each scan of files that was planned.
    pub(super) fn scans(&self) -> Vec<String> {
        match self.scans.lock() {
            Ok(scans) => scans.clone(),
            Err(_) => Vec::new(),
        }
    }

    /// Translates a comparison of a column with a literal. Any other filter gives `None`.
    fn field_filter(&self, filter: &Expr) -> Option<FieldFilter> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else {
            return None;
        };
        let (column, operator, value) = match (left.as_ref(), right.as_ref()) {
            (Expr::Column(column), Expr::Literal(value, _)) => (column, *op, value),
            (Expr::Literal(value, _), Expr::Column(column)) => (column, op.swap()?, value),
            _ => return None,
        };
        let comparison = match operator {
            Operator::Lt => Comparison::Less,
            Operator::LtEq => Comparison::LessOrEqual,
            Operator::Eq => Comparison::Equal,
            Operator::GtEq => Comparison::GreaterOrEqual,
            Operator::Gt => Comparison::Greater,
            _ => return None,
        };
        let field = self.schema.index_of(&column.name).ok()?;
        let array = value.to_array().ok()?;
        let mut texts = to_text(&array, self.zone).ok()?;
        // NULL has no text, and so makes no filter.
        let literal = texts.pop().flatten()?;
        Some(FieldFilter {
            field,
            comparison,
            literal,
            is_number: value.data_type().is_numeric(),
            converted_to: Some(ColumnType::exactly(&value.data_type())),
        })
    }

    /// Chooses the files that a scan must read, and divides them among threads.
    fn share_files(
        &self,
        set: &FileSet,
        projection: &[usize],
        filters: &[Expr],
        threads: usize,
    ) -> Result<Vec<Share>> {
        let filters: Vec<FieldFilter> = filters
            .iter()
            .filter_map(|filter| self.field_filter(filter))
            .collect();
        let chosen = set.files(&filters, self.zone)?;
        if let Ok(mut scans) = self.scans.lock() {
            let read = chosen.files.len();
            let total = read + chosen.skipped_files;
            scans.push(format!("scan of {}: {read} of {total} files", set.name));
        }
        let reader = Reader::new(set, projection, filters, self.notes.clone());
        Ok(Share::of_files(chosen.files, &set.specs, reader, threads))
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>, DataFusionError> {
        // Our filters only skip what cannot match, so DataFusion must still test every row.
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let projection = match projection {
            Some(columns) => columns.clone(),
            None => (0..self.schema.fields().len()).collect(),
        };
        let schema = Arc::new(self.schema.project(&projection)?);
        let shares = match &self.relation {
            Resolved::Files(set) => {
                let threads = state.config().target_partitions();
                self.share_files(set, &projection, filters, threads)
                    .map_err(datafusion_error)?
            }
            Resolved::Memory(batch) => vec![Share::Memory(batch.project(&projection)?)],
            &Resolved::Numbers { count, constant } => {
                vec![Share::Numbers {
                    count,
                    constant,
                    columns: projection.len(),
                }]
            }
        };
        let mut partitions: Vec<Arc<dyn PartitionStream>> = Vec::new();
        for share in shares {
            partitions.push(Arc::new(ShareStream {
                schema: schema.clone(),
                share: Arc::new(share),
            }));
        }
        let scan = StreamingTableExec::try_new(schema, partitions, None, [], false, limit)?;
        Ok(Arc::new(scan))
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.fmt(out)
    }
}
