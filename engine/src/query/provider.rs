//! Shows a relation to DataFusion as a table.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{
    BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use tideload_base::{ColumnType, Error, Result};
use tideload_formats::convert::{Zone, to_text};
use tideload_formats::{Comparison, FieldFilter, ReadSpec, Wanted};

use super::scan::{Column, Reader};
use super::{FileSet, Resolved};

/// One thread reads at least this much.
const SHARE_BYTES: u64 = 8 << 20;
const NUMBERS_PER_BATCH: u64 = 32 << 10;

/// Takes the columns and the number of rows of a batch, and says whether more are wanted.
type Take<'a> = &'a mut dyn FnMut(Vec<ArrayRef>, usize) -> Result<bool>;
type Produce = Arc<dyn Fn(Take) -> Result<()> + Send + Sync>;

pub(super) struct Provider {
    relation: Resolved,
    /// Names are in lower case, as in a query.
    schema: SchemaRef,
    zone: Zone,
    notes: Arc<Mutex<BTreeSet<String>>>,
    scans: Mutex<Vec<String>>,
}

impl Provider {
    pub(super) fn new(relation: Resolved, zone: Zone) -> Result<Self> {
        let (mut fields, mut seen) = (Vec::new(), BTreeSet::new());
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
            schema: Schema::new(fields).into(),
            zone,
            notes: Arc::default(),
            scans: Mutex::default(),
        })
    }

    pub(super) fn notes(&self) -> Vec<String> {
        self.notes
            .lock()
            .map(|notes| notes.iter().take(20).cloned().collect())
            .unwrap_or_default()
    }

    /// A line for each scan that was planned.
    pub(super) fn scans(&self) -> Vec<String> {
        self.scans
            .lock()
            .map(|scans| scans.clone())
            .unwrap_or_default()
    }

    fn field_filter(&self, filter: &Expr) -> Option<FieldFilter> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else {
            return None;
        };
        let (column, op, value) = match (&**left, &**right) {
            (Expr::Column(column), Expr::Literal(value, _)) => (column, *op, value),
            (Expr::Literal(value, _), Expr::Column(column)) => (column, op.swap()?, value),
            _ => return None,
        };
        let comparison = match op {
            Operator::Lt => Comparison::Less,
            Operator::LtEq => Comparison::LessOrEqual,
            Operator::Eq => Comparison::Equal,
            Operator::GtEq => Comparison::GreaterOrEqual,
            Operator::Gt => Comparison::Greater,
            _ => return None,
        };
        Some(FieldFilter {
            field: self.schema.index_of(&column.name).ok()?,
            comparison,
            literal: to_text(&value.to_array().ok()?, self.zone).ok()?.pop()??,
            is_number: value.data_type().is_numeric(),
            converted_to: Some(ColumnType::exactly(&value.data_type())),
        })
    }

    fn scan_files(
        &self,
        set: &FileSet,
        projection: &[usize],
        filters: &[Expr],
        threads: usize,
    ) -> Result<Vec<Produce>> {
        let filters: Vec<_> = filters
            .iter()
            .filter_map(|filter| self.field_filter(filter))
            .collect();
        let chosen = set.files(&filters, self.zone)?;
        let files = chosen.files;
        let line = format!(
            "scan of {}: {} of {} files",
            set.name,
            files.len(),
            files.len() + chosen.skipped_files
        );
        self.scans
            .lock()
            .into_iter()
            .zip([line])
            .for_each(|(mut scans, line)| scans.push(line));
        let filters: Vec<_> = filters
            .into_iter()
            .filter(|filter| filter.field < set.fields.len())
            .collect();
        let mut wanted = Vec::new();
        let mut column = |&field: &usize| match set.kinds.get(field) {
            Some(kind) => {
                wanted.push(Wanted {
                    field,
                    kind: Some(kind.clone()),
                });
                Column::Wanted(wanted.len() - 1)
            }
            None => Column::PathKey(
                field - set.fields.len(),
                set.path_keys[field - set.fields.len()].1.clone(),
            ),
        };
        let columns = projection.iter().map(&mut column).collect();
        let sample = set.sample.clone().map(|sample| {
            (
                sample.bucketing.columns.iter().map(&mut column).collect(),
                sample,
            )
        });
        let complete = |spec: &ReadSpec| ReadSpec {
            fields: set.fields.clone(),
            wanted: wanted.clone(),
            filters: filters.clone(),
            ..spec.clone()
        };
        let specs = set.specs.iter().map(complete).map(Arc::new).collect();
        let reader = Arc::new(Reader {
            stores: set.stores.clone(),
            specs,
            columns,
            sample,
            notes: self.notes.clone(),
        });
        // Each thread gets a run of the files, and a columnar file may be cut between two runs.
        let share = (files
            .iter()
            .map(|file| file.file.size)
            .sum::<u64>()
            .div_ceil(threads as u64))
        .max(SHARE_BYTES);
        let (mut shares, mut before) = (vec![Vec::new(); threads], 0);
        for file in files {
            let (size, mut start) = (file.file.size, 0);
            while start < size {
                let end = if set.specs[file.spec].is_columnar() {
                    size.min(start + share - before % share)
                } else {
                    size
                };
                shares[(before / share) as usize].push((file.clone(), start..end));
                (before, start) = (before + end - start, end);
            }
        }
        let produce = |share: Vec<_>| -> Produce {
            let reader = reader.clone();
            Arc::new(move |take| {
                let mut outcomes = share
                    .iter()
                    .map(|(file, range): &(_, std::ops::Range<u64>)| {
                        reader.read(file, range.clone(), &mut *take)
                    });
                outcomes
                    .find(|outcome| *outcome != Ok(true))
                    .transpose()
                    .map(drop)
            })
        };
        Ok(shares
            .into_iter()
            .enumerate()
            .filter(|(index, share)| *index == 0 || !share.is_empty())
            .map(|(_, share)| produce(share))
            .collect())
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
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let projection = projection
            .cloned()
            .unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let schema = Arc::new(self.schema.project(&projection)?);
        let producers: Vec<Produce> = match &self.relation {
            Resolved::Files(set) => self
                .scan_files(
                    set,
                    &projection,
                    filters,
                    state.config().target_partitions(),
                )
                .map_err(external)?,
            Resolved::Memory(batch) => {
                let batch = batch.project(&projection)?;
                vec![Arc::new(move |take| {
                    take(batch.columns().to_vec(), batch.num_rows()).map(drop)
                })]
            }
            &Resolved::Numbers { count, constant } => vec![Arc::new(move |take| {
                let mut outcomes = (0..count).step_by(NUMBERS_PER_BATCH as usize).map(|start| {
                    let numbers = (start..count.min(start + NUMBERS_PER_BATCH))
                        .map(|number| constant.unwrap_or(number as i64));
                    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(numbers));
                    take(vec![numbers.clone(); projection.len()], numbers.len())
                });
                outcomes
                    .find(|outcome| *outcome != Ok(true))
                    .transpose()
                    .map(drop)
            })],
        };
        let shares = producers
            .into_iter()
            .map(|produce| {
                Arc::new(Share {
                    schema: schema.clone(),
                    produce,
                }) as _
            })
            .collect();
        Ok(Arc::new(StreamingTableExec::try_new(
            schema,
            shares,
            None,
            [],
            false,
            limit,
        )?))
    }
}

fn external(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// What one thread reads.
struct Share {
    schema: SchemaRef,
    produce: Produce,
}

impl PartitionStream for Share {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut builder = RecordBatchReceiverStreamBuilder::new(self.schema.clone(), 2);
        let (sender, schema, produce) = (builder.tx(), self.schema.clone(), self.produce.clone());
        builder.spawn_blocking(move || {
            let mut send = |columns, rows| {
                let options = RecordBatchOptions::new().with_row_count(Some(rows));
                Ok(sender
                    .blocking_send(Ok(RecordBatch::try_new_with_options(
                        schema.clone(),
                        columns,
                        &options,
                    )?))
                    .is_ok())
            };
            produce(&mut send).map_err(external)
        });
        builder.build()
    }
}

impl fmt::Debug for Provider {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.fmt(out)
    }
}

impl fmt::Debug for Share {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.fmt(out)
    }
}
