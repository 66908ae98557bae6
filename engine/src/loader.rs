//! The library: a warehouse and its workers, for a program that loads.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use tideload_base::{Error, Result, STACK_BYTES};
use tideload_catalog::Warehouse;
use tideload_formats::convert::Zone;
use tideload_planner::{Settings, parse_text};

use crate::cluster::{Cluster, WorkerFlags, quieten_reported_panics};
use crate::context::{Engine, Interruption};
use crate::job::{self, Listener, Report, Request};
use crate::session::{Session, guarded};

/// An open warehouse, with worker threads that live until it is dropped. Like a connection, it has a current
/// database and settings, which `USE` and `SET` change.
///
/// Its calls block. It prints nothing, and handles no signal: a load survives being killed at any point.
pub struct Loader {
    session: Session,
}

/// What some statements gave.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// One for each load or insert.
    pub reports: Vec<Report>,
    /// The result of the last statement that had one, in at least one batch.
    pub rows: Vec<RecordBatch>,
    /// The notes and warnings that the command would print.
    pub warnings: Vec<String>,
}

impl Loader {
    /// Opens the warehouse in a directory, or creates it, with one worker for each core.
    pub fn open(warehouse: impl AsRef<Path>) -> Result<Self> {
        Self::lead(warehouse.as_ref(), &WorkerFlags::default())
    }

    /// As [`Loader::open`], on the threads and processes that the flags or a launcher such as Slurm describe.
    ///
    /// Every process of a cluster runs the same program and makes this call. Process 0 gets the loader. In the
    /// others the call works for process 0 until that drops its loader, and then returns `None`. With
    /// [`WorkerFlags::spawn`], this program is started again with its own arguments, so make the call early.
    ///
    /// ```
    /// # let directory = tempfile::tempdir()?;
    /// let mut flags = tideload::WorkerFlags::default();
    /// flags.threads = std::num::NonZeroUsize::new(3);
    /// let Some(mut loader) = tideload::Loader::with_workers(&directory, &flags)? else { return Ok(()) };
    /// let outcome = loader.execute("CREATE TABLE t AS SELECT * FROM numbers('number' = '10')")?;
    /// assert_eq!(outcome.reports[0].workers, 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn with_workers(warehouse: impl AsRef<Path>, flags: &WorkerFlags) -> Result<Option<Self>> {
        let flags = flags
            .clone()
            .under_launcher(|name| std::env::var(name).ok())?;
        if flags.count()? > 1 {
            quieten_reported_panics();
        }
        match flags.is_leader() {
            true => Self::lead(warehouse.as_ref(), &flags).map(Some),
            false => Cluster::start(&flags)?.follow().map(|()| None),
        }
    }

    fn lead(directory: &Path, flags: &WorkerFlags) -> Result<Self> {
        let cluster = Arc::new(Cluster::start(flags)?);
        let warehouse =
            Warehouse::open(directory).inspect_err(|error| cluster.finish(Some(error)))?;
        Ok(Self {
            session: Session::new(
                Engine::new(warehouse, cluster),
                Settings::default(),
                Interruption::by("no one"),
            ),
        })
    }

    /// Runs statements in order, waits for each load, and stops at the first that fails. A syntax error anywhere
    /// means that none runs. The rows of a result are gathered in memory.
    ///
    /// ```
    /// # let directory = tempfile::tempdir()?;
    /// let mut loader = tideload::Loader::open(&directory)?;
    /// let outcome = loader.execute("CREATE TABLE t (id INT); INSERT INTO t VALUES (1), (2); SELECT * FROM t")?;
    /// assert_eq!((outcome.reports[0].rows.loaded, outcome.rows[0].num_rows()), (2, 2));
    ///
    /// let error = loader.execute("INSERT INTO t VALUES ('many')").unwrap_err();
    /// assert_eq!((error.kind, error.is_retryable()), (tideload::ErrorKind::Quality, false));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn execute(&mut self, sql: &str) -> Result<Outcome> {
        let execute = |session: &mut Session| {
            let mut outcome = Outcome::default();
            parse_text(sql)?
                .iter()
                .try_for_each(|located| session.execute(&located.statement, &mut outcome))?;
            Ok(outcome)
        };
        self.beside(execute, || {})
    }

    /// Loads batches into a table, all or none, once for each label. Columns are matched by name and converted as
    /// an INSERT's are; the table's other columns get their defaults.
    ///
    /// Batches are read only as fast as they are loaded. If the label has loaded these columns into this table
    /// before, nothing is loaded, and the report says `replayed`. After a failure, supply all the batches again.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use tideload::arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator};
    ///
    /// # let directory = tempfile::tempdir()?;
    /// let mut loader = tideload::Loader::open(&directory)?;
    /// loader.execute("CREATE TABLE t (id BIGINT, note STRING)")?;
    /// let batch = RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![7, 8])) as ArrayRef)])?;
    /// let batches = || RecordBatchIterator::new([Ok(batch.clone())], batch.schema());
    ///
    /// assert_eq!(loader.load("t", "first", batches())?.rows.loaded, 2);
    /// assert!(loader.load("t", "first", batches())?.replayed);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn load(
        &mut self,
        table: &str,
        label: &str,
        batches: impl RecordBatchReader,
    ) -> Result<Report> {
        let (schema, (sender, receiver)) = (batches.schema(), tokio::sync::mpsc::channel(2));
        let load = |session: &mut Session| {
            let request =
                Request::of_supplied(table, label, (&schema, receiver), &session.context)?;
            job::execute(&request, &session.context, &mut Outcome::default())
        };
        let supply = || {
            // Owned, so that a panic of the reader closes it.
            let sender = sender;
            let checked = (1..).zip(batches).map(|(number, batch)| {
                let batch = batch
                    .map_err(Error::source)
                    .and_then(|batch| conforming(batch, &schema));
                Some(batch.map_err(|error| error.at(format_args!("batch {number}"))))
            });
            _ = checked
                .chain([None])
                .try_for_each(|next| futures::executor::block_on(sender.send(next)).map_err(drop));
        };
        self.beside(load, supply)
    }

    /// Planning needs a deep stack and a thread outside any async runtime. The caller's thread does `meanwhile`.
    fn beside<T: Send>(
        &mut self,
        work: impl FnOnce(&mut Session) -> Result<T> + Send,
        meanwhile: impl FnOnce(),
    ) -> Result<T> {
        std::thread::scope(|scope| {
            let builder = std::thread::Builder::new().stack_size(STACK_BYTES);
            let thread = builder
                .spawn_scoped(scope, || guarded(|| work(&mut self.session)))
                .map_err(Error::internal)?;
            meanwhile();
            thread
                .join()
                .unwrap_or_else(|_| Err(Error::internal("a panic")))
        })
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        let cluster = self.session.context.engine.cluster();
        cluster.finish(cluster.check().err().as_ref());
    }
}

/// Columns are taken by their place, so a batch with others must not pass.
fn conforming(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let names = |schema: &SchemaRef| {
        schema
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .collect::<Vec<_>>()
    };
    let (found, wanted) = (names(batch.schema_ref()), names(schema));
    if found != wanted {
        return Err(Error::source(format_args!(
            "it has the columns {found:?}, but its reader declares {wanted:?}"
        )));
    }
    let options = RecordBatchOptions::new().with_match_field_names(false);
    RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &options)
        .map_err(Error::source)
}

impl Listener for Outcome {
    fn note(&mut self, text: &str) {
        self.warnings.push(text.to_owned());
    }

    fn warn(&mut self, text: &str) {
        self.note(text);
    }

    fn report(&mut self, report: &Report) -> Result<()> {
        self.reports.push(report.clone());
        Ok(())
    }

    fn start_rows(&mut self, schema: &SchemaRef, _: Zone) -> Result<()> {
        self.rows = vec![RecordBatch::new_empty(schema.clone())];
        Ok(())
    }

    fn rows(&mut self, batch: &RecordBatch) -> Result<()> {
        let spelt = RecordBatch::try_new(self.rows[0].schema(), batch.columns().to_vec())?;
        self.rows.pop_if(|last| last.num_rows() == 0);
        self.rows.push(spelt);
        Ok(())
    }
}
