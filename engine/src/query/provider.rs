//! Shows a relation to DataFusion as a table.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use tideload_base::{Error, Result};
use tideload_catalog::{SourceScan, SourceTable};
use tideload_formats::BatchLimit;
use tideload_formats::convert::Zone;

use super::filters::Translator;
use super::reader::Reader;
use super::share::{Share, ShareStream, datafusion_error};
use super::sizes::{EXPANSION, ScanSize, fixed_row_bytes, sampled_row_bytes};
use super::{FileSet, Resolved};

/// The most notes that one relation gives about its files.
const MAX_NOTES: usize = 20;
const NUMBERS_PER_BATCH: usize = 32 << 10;

/// How all the relations of a query are scanned.
#[derive(Clone, Copy)]
pub(super) struct ScanOptions {
    pub zone: Zone,
    pub limit: BatchLimit,
    /// Whether a few rows are read beforehand, to learn how wide they are.
    pub is_sampled: bool,
}

/// The scans of one relation that have been planned.
#[derive(Default)]
struct Scans {
    lines: Vec<String>,
    sizes: Vec<ScanSize>,
}

/// One relation of a query, as a DataFusion table.
pub(super) struct Provider {
    relation: Resolved,
    /// The relation's columns, whose names are in lower case, as they are in a parsed query.
    schema: SchemaRef,
    options: ScanOptions,
    notes: Arc<Mutex<BTreeSet<String>>>,
    scans: Mutex<Scans>,
}

impl Provider {
    /// Wraps a relation. It fails if two columns have the same name in lower case.
    pub(super) fn new(relation: Resolved, options: ScanOptions) -> Result<Self> {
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
            options,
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
        self.planned().lines.clone()
    }

    /// Returns the size of each scan that was planned.
    pub(super) fn sizes(&self) -> Vec<ScanSize> {
        self.planned().sizes.clone()
    }

    /// Prepares for the query to be planned again.
    pub(super) fn forget_scans(&self) {
        *self.planned() = Scans::default();
    }

    fn planned(&self) -> MutexGuard<'_, Scans> {
        self.scans.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has a server's table divide a scan among threads. It fills in `size`.
    fn share_source(
        &self,
        source: &dyn SourceTable,
        projection: &[usize],
        filters: &[Expr],
        threads: usize,
        size: &mut ScanSize,
    ) -> Result<Vec<Share>> {
        let translator = Translator {
            schema: &self.schema,
            zone: self.options.zone,
        };
        let plan = source.plan(&SourceScan {
            columns: projection,
            filters: &translator.field_filters(filters),
            threads,
            limit: self.options.limit,
        })?;
        let name = &source.definition().name;
        self.planned().lines.push(format!(
            "scan of {name} in {} part(s): {}",
            plan.parts.len(),
            plan.statement
        ));
        size.rows = plan.rows;
        size.row_bytes = size.row_bytes.max(plan.row_bytes);
        Ok(plan.parts.into_iter().map(Share::Source).collect())
    }

    /// Chooses the files that a scan must read, and divides them among threads. It fills in `size`.
    fn share_files(
        &self,
        set: &FileSet,
        projection: &[usize],
        filters: &[Expr],
        threads: usize,
        size: &mut ScanSize,
    ) -> Result<Vec<Share>> {
        let translator = Translator {
            schema: &self.schema,
            zone: self.options.zone,
        };
        let filters = translator.field_filters(filters);
        let chosen = set.files(&filters, self.options.zone)?;
        let read = chosen.files.len();
        let total = read + chosen.skipped_files;
        self.planned()
            .lines
            .push(format!("scan of {}: {read} of {total} files", set.name));

        let mut fields = size.schema.fields().iter();
        if self.options.is_sampled && fields.any(|field| !field.data_type().is_primitive()) {
            let smallest = BatchLimit::within(0);
            let sampler = Reader::new(set, projection, filters.clone(), smallest, Arc::default());
            size.row_bytes = size
                .row_bytes
                .max(sampled_row_bytes(&sampler, &chosen.files));
        }
        size.rows = chosen.rows as usize;
        if size.rows == 0 {
            let bytes: u64 = chosen.files.iter().map(|file| file.file.size).sum();
            size.rows =
                bytes as usize * EXPANSION / fixed_row_bytes(&self.schema).max(size.row_bytes);
        }
        let reader = Reader::new(
            set,
            projection,
            filters,
            self.options.limit,
            self.notes.clone(),
        );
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
        let mut size = ScanSize {
            schema: schema.clone(),
            rows: 0,
            row_bytes: fixed_row_bytes(&schema),
        };
        let batch_limit = self.options.limit;
        let shares = match &self.relation {
            Resolved::Files(set) => {
                let threads = state.config().target_partitions();
                self.share_files(set, &projection, filters, threads, &mut size)
                    .map_err(datafusion_error)?
            }
            Resolved::Source(source) => {
                let threads = state.config().target_partitions();
                self.share_source(&**source, &projection, filters, threads, &mut size)
                    .map_err(datafusion_error)?
            }
            Resolved::Memory(batch) => {
                size.rows = batch.num_rows();
                vec![Share::Memory(batch_limit.cut(batch.project(&projection)?))]
            }
            &Resolved::Numbers { count, constant } => {
                size.rows = count as usize;
                vec![Share::Numbers {
                    count,
                    constant,
                    columns: projection.len(),
                    batch_rows: batch_limit.rows(size.row_bytes).min(NUMBERS_PER_BATCH),
                }]
            }
        };
        self.planned().sizes.push(size);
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
