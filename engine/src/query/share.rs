//! Divides a scan among threads, and streams each thread's share to DataFusion.

use std::fmt;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{StreamExt, stream};
use tideload_base::{Error, Result, STACK_BYTES, catch_panic};
use tideload_catalog::{SourcePart, SourceRows};
use tideload_formats::ReadSpec;

use super::file_set::ScanFile;
use super::reader::{Demand, Reader, ScannedRows};

/// A scan uses another thread only once the earlier ones have this much to read each.
const MIN_SHARE_BYTES: u64 = 8 << 20;
/// How many batches a thread may read ahead of the query.
const QUEUED_BATCHES: usize = 2;

/// The part of a scan that one thread reads.
pub(super) enum Share {
    /// The thread reads these splits, in order.
    Splits {
        /// The reader of the whole scan.
        reader: Arc<Reader>,
        /// The ranges of files that are this thread's.
        splits: Vec<Split>,
    },
    /// The thread reads a part of a server's table.
    Source(Box<dyn SourcePart>),
    /// The thread hands over rows that are already in memory.
    Memory(Vec<RecordBatch>),
    /// The thread generates the rows of `numbers()`.
    Numbers {
        /// The number of rows.
        count: u64,
        /// If given, every row holds this instead of its number.
        constant: Option<i64>,
        /// How many times the scan asks for the one column.
        columns: usize,
        /// How many rows a batch has.
        batch_rows: usize,
    },
}

/// A range of the bytes of one file.
#[derive(Clone)]
pub(super) struct Split {
    file: ScanFile,
    range: Range<u64>,
}

impl Share {
    /// Gives each of at most `threads` threads a run of the files, of about equal size. Only a
    /// columnar file may be cut between two runs. There is always at least one share.
    pub(super) fn of_files(
        files: Vec<ScanFile>,
        specs: &[ReadSpec],
        reader: Reader,
        threads: usize,
    ) -> Vec<Self> {
        let total_bytes: u64 = files.iter().map(|file| file.file.size).sum();
        let share_bytes = total_bytes.div_ceil(threads as u64).max(MIN_SHARE_BYTES);
        let mut runs = vec![Vec::new(); threads];
        let mut dealt_bytes = 0;
        for file in files {
            let size = file.file.size;
            let mut start = 0;
            while start < size {
                let end = if specs[file.spec].is_columnar() {
                    let room = share_bytes - dealt_bytes % share_bytes;
                    size.min(start + room)
                } else {
                    size
                };
                let thread = (dealt_bytes / share_bytes) as usize;
                runs[thread].push(Split {
                    file: file.clone(),
                    range: start..end,
                });
                dealt_bytes += end - start;
                start = end;
            }
        }

        let reader = Arc::new(reader);
        let mut shares = Vec::new();
        for splits in runs {
            if shares.is_empty() || !splits.is_empty() {
                shares.push(Self::Splits {
                    reader: reader.clone(),
                    splits,
                });
            }
        }
        shares
    }

    /// Sends the share's rows, for as long as more are wanted.
    fn produce(&self, send: &impl Fn(ScannedRows) -> Result<Demand>) -> Result<()> {
        match self {
            Self::Splits { reader, splits } => {
                for Split { file, range } in splits {
                    let demand = reader
                        .read(file, range.clone(), send)
                        .map_err(|error| error.at(file.file.name()))?;
                    if demand == Demand::Enough {
                        break;
                    }
                }
            }
            Self::Source(part) => {
                part.read(&|SourceRows { columns, count }| match send(ScannedRows {
                    columns,
                    count,
                })? {
                    Demand::More => Ok(ControlFlow::Continue(())),
                    Demand::Enough => Ok(ControlFlow::Break(())),
                })?;
            }
            Self::Memory(batches) => {
                for batch in batches {
                    send(ScannedRows {
                        columns: batch.columns().to_vec(),
                        count: batch.num_rows(),
                    })?;
                }
            }
            &Self::Numbers {
                count,
                constant,
                columns,
                batch_rows,
            } => {
                for start in (0..count).step_by(batch_rows) {
                    let end = count.min(start + batch_rows as u64);
                    let values = (start..end).map(|number| constant.unwrap_or(number as i64));
                    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(values));
                    let rows = ScannedRows {
                        count: numbers.len(),
                        columns: vec![numbers; columns],
                    };
                    if send(rows)? == Demand::Enough {
                        break;
                    }
                }
            }
        }
        Ok(())
    }
}

/// Shows a share to DataFusion as one partition of a table.
pub(super) struct ShareStream {
    /// The columns that the scan gives.
    pub schema: SchemaRef,
    /// What the partition holds.
    pub share: Arc<Share>,
}

impl PartitionStream for ShareStream {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (sender, mut receiver) = tokio::sync::mpsc::channel(QUEUED_BATCHES);
        let last_word = sender.clone();
        let schema = self.schema.clone();
        let share = self.share.clone();
        let send = move |rows: ScannedRows| -> Result<Demand> {
            let options = RecordBatchOptions::new().with_row_count(Some(rows.count));
            let batch = RecordBatch::try_new_with_options(schema.clone(), rows.columns, &options)?;
            // Sending fails once the query has dropped the stream.
            match sender.blocking_send(Ok(batch)) {
                Ok(()) => Ok(Demand::More),
                Err(_) => Ok(Demand::Enough),
            }
        };
        // The thread waits for the query to take its rows, so it must not be one of the runtime's.
        let builder = std::thread::Builder::new().name("scan".to_owned());
        let started = builder.stack_size(STACK_BYTES).spawn(move || {
            let outcome = catch_panic(|| share.produce(&send)).map_err(Error::internal);
            if let Err(error) = outcome.flatten()
                && last_word
                    .blocking_send(Err(datafusion_error(error)))
                    .is_err()
            {
                tracing::debug!("a scan has failed after its query ended");
            }
        });
        let batches = match started {
            Ok(_) => stream::poll_fn(move |context| receiver.poll_recv(context)).boxed(),
            Err(error) => stream::iter([Err(datafusion_error(Error::internal(error)))]).boxed(),
        };
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

impl fmt::Debug for ShareStream {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.fmt(out)
    }
}

/// Wraps one of our errors, so that it keeps its kind on its way through DataFusion.
pub(super) fn datafusion_error(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
