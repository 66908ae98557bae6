//! The library: a warehouse and its workers, for a program that loads.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{RecordBatch, RecordBatchOptions, RecordBatchReader};
use arrow::datatypes::{Schema, SchemaRef};
use futures::channel::oneshot;
use tideload_base::{Error, Result, STACK_BYTES};
use tideload_catalog::Warehouse;
use tideload_formats::convert::Zone;
use tideload_planner::{Settings, parse_text};
use tokio::sync::mpsc::{self, Sender};

use crate::cluster::{Cluster, Runner, WorkerFlags, quieten_reported_panics};
use crate::context::{Engine, Interruption};
use crate::job::{self, Listener, Report, Request, Status};
use crate::progress::{Latest, Observer, Progress, Waiter};
use crate::session::{Session, guarded};

/// How many supplied batches may wait for the load to take them.
const QUEUED_BATCHES: usize = 2;

/// An open warehouse, with worker threads that live until it is dropped. Like a connection, it has
/// a current database and settings, which `USE` and `SET` change.
///
/// Its calls block. It prints nothing, and handles no signal: a load survives being killed at any
/// point.
pub struct Loader {
    session: Session,
    observer: Option<Observer>,
}

/// What the statements of one call to [`Loader::execute`] gave.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// The report of each load or insert, in order.
    pub reports: Vec<Report>,
    /// The result of the last statement that had one, in at least one batch.
    pub rows: Vec<RecordBatch>,
    /// The notes and warnings that the command would print.
    pub warnings: Vec<String>,
}

impl Loader {
    /// Opens the warehouse in a directory, or creates it, with one worker for each core.
    pub fn open(warehouse: impl AsRef<Path>) -> Result<Self> {
        Self::lead(warehouse.as_ref(), None, &WorkerFlags::default())
    }

    /// Opens a warehouse whose catalog is in PostgreSQL, as `--catalog` does. The directory remembers
    /// the URL, so that [`Loader::open`] and [`Loader::with_workers`] find it afterwards.
    pub fn with_catalog(warehouse: impl AsRef<Path>, url: &str) -> Result<Self> {
        Self::lead(warehouse.as_ref(), Some(url), &WorkerFlags::default())
    }

    /// Opens a warehouse as [`Loader::open`] does, on the threads and processes that the flags or a
    /// launcher such as Slurm describe.
    ///
    /// Every process of a cluster runs the same program and makes this call. Process 0 gets the
    /// loader. In the others the call works for process 0 until that drops its loader, and then
    /// returns `None`. With [`WorkerFlags::spawn`], this program is started again with its own
    /// arguments, so make the call early.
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
        if !flags.is_leader() {
            Cluster::start(&flags)?.follow()?;
            return Ok(None);
        }
        let loader = Self::lead(warehouse.as_ref(), None, &flags)?;
        Ok(Some(loader))
    }

    /// Starts the cluster as its process 0, and opens the warehouse.
    fn lead(directory: &Path, catalog: Option<&str>, flags: &WorkerFlags) -> Result<Self> {
        let cluster = Arc::new(Cluster::start(flags)?);
        let warehouse = match Warehouse::open_at(directory, catalog) {
            Ok(warehouse) => warehouse,
            Err(error) => {
                cluster.finish(Some(&error));
                return Err(error);
            }
        };
        let engine = Engine::new(warehouse, cluster);
        let session = Session::new(engine, Settings::default(), Interruption::by("the program"));
        Ok(Self {
            session,
            observer: None,
        })
    }

    /// Has `observer` called ten times a second during every later call, on the caller's thread. If it
    /// returns `Break`, the call stops with [`ErrorKind::Interrupted`](crate::ErrorKind::Interrupted),
    /// unless it is nearly done. A labelled load of files resumes when it is run again.
    ///
    /// ```
    /// use std::ops::ControlFlow;
    ///
    /// # let directory = tempfile::tempdir()?;
    /// let mut loader = tideload::Loader::open(&directory)?;
    /// loader.execute("CREATE TABLE t (id BIGINT)")?;
    /// loader.on_progress(|progress| if progress.rows > 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) });
    /// let error = loader.execute("INSERT INTO t SELECT * FROM numbers('number' = '10000000000')").unwrap_err();
    /// assert_eq!(error.kind, tideload::ErrorKind::Interrupted);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn on_progress(
        &mut self,
        observer: impl FnMut(&Progress) -> ControlFlow<()> + Send + 'static,
    ) {
        self.observer = Some(Box::new(observer));
    }

    /// Runs statements in order, waits for each load, and stops at the first that fails. A syntax
    /// error anywhere means that none runs. The rows of a result are gathered in memory.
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
        let execute = |session: &mut Session, mut listener: Gatherer| {
            for located in &parse_text(sql)? {
                session.context.interruption.check()?;
                session.execute(&located.statement, &mut listener)?;
            }
            Ok(listener.outcome)
        };
        self.on_own_thread(execute, |_| {})
    }

    /// Loads batches into a table, all or none, once for each label. Columns are matched by name
    /// and converted as an INSERT's are; the table's other columns get their defaults.
    ///
    /// Batches are read only as fast as they are loaded. If the label has loaded these columns into
    /// this table before, nothing is loaded, and the report says `replayed`. After a failure,
    /// supply all the batches again.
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
        let schema = batches.schema();
        let (sender, receiver) = mpsc::channel(QUEUED_BATCHES);
        let load = |session: &mut Session, mut listener: Gatherer| {
            session.check_writable()?;
            let request = Request::of_supplied(table, label, &schema, receiver, &session.context)?;
            job::execute(&request, &session.context, &mut listener)
        };
        self.on_own_thread(load, |waiter| supply(batches, &schema, sender, waiter))
    }

    /// Runs `work` on a new thread, because planning needs a deep stack and must be outside any
    /// async runtime. The caller's thread runs `meanwhile`.
    fn on_own_thread<T: Send>(
        &mut self,
        work: impl FnOnce(&mut Session, Gatherer) -> Result<T> + Send,
        meanwhile: impl FnOnce(&mut Waiter),
    ) -> Result<T> {
        let session = &mut self.session;
        session.context.interruption.set(false);
        let latest = &Latest::default();
        let mut waiter = Waiter {
            observer: self.observer.as_mut(),
            latest,
            interruption: session.context.interruption.clone(),
            observed_at: Instant::now(),
        };
        let (sender, outcome) = oneshot::channel();
        let listener = Gatherer {
            outcome: Outcome::default(),
            latest,
        };
        let outcome = std::thread::scope(|scope| {
            let builder = std::thread::Builder::new().stack_size(STACK_BYTES);
            builder
                .spawn_scoped(scope, move || {
                    sender.send(guarded(|| work(session, listener))).is_ok()
                })
                .map_err(Error::internal)?;
            meanwhile(&mut waiter);
            waiter.wait_for(outcome).map_err(Error::internal)?
        });
        outcome.map_err(public)
    }
}

/// Returns an error as a program sees it.
fn public(error: Error) -> Error {
    Error {
        kind: error.kind.general(),
        ..error
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        let cluster = self.session.context.engine.cluster();
        let failure = cluster.check().err();
        cluster.finish(failure.as_ref());
    }
}

/// Sends the batches to a load, and then `None` to say that they are complete. It owns the sender,
/// so that a panic of the reader closes the channel without that `None`, which fails the load.
fn supply(
    batches: impl RecordBatchReader,
    schema: &SchemaRef,
    sender: Sender<Option<Result<RecordBatch>>>,
    waiter: &mut Waiter,
) {
    for (index, batch) in batches.enumerate() {
        let checked = match batch {
            Ok(batch) => conform(batch, schema),
            Err(error) => Err(Error::source(error)),
        };
        let checked = checked.map_err(|error| error.at(format_args!("batch {}", index + 1)));
        if waiter.wait_for(sender.send(Some(checked))).is_err() {
            // The load has ended, and its own outcome says why.
            return;
        }
    }
    if waiter.wait_for(sender.send(None)).is_err() {
        tracing::debug!("the load ended before its last batch");
    }
}

/// Gives a batch the schema that its reader declares. A load takes columns by their position, so a
/// batch with other names is refused.
fn conform(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let found = column_names(batch.schema_ref());
    let wanted = column_names(schema);
    if found != wanted {
        return Err(Error::source(format_args!(
            "it has the columns {found:?}, but its reader declares {wanted:?}"
        )));
    }
    let options = RecordBatchOptions::new().with_match_field_names(false);
    RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &options)
        .map_err(Error::source)
}

fn column_names(schema: &Schema) -> Vec<&String> {
    schema.fields().iter().map(|field| field.name()).collect()
}

/// The listener of a call.
pub(crate) struct Gatherer<'a> {
    pub outcome: Outcome,
    pub latest: &'a Latest,
}

impl Listener for Gatherer<'_> {
    fn progress(&mut self, status: Option<Status>) {
        self.latest.set(status);
    }

    fn note(&mut self, text: &str) {
        self.outcome.warnings.push(text.to_owned());
    }

    fn warn(&mut self, text: &str) {
        self.note(text);
    }

    fn report(&mut self, report: &Report) -> Result<()> {
        self.outcome.reports.push(report.clone());
        Ok(())
    }

    fn start_rows(&mut self, schema: &SchemaRef, _: Zone) -> Result<()> {
        self.outcome.rows = vec![RecordBatch::new_empty(schema.clone())];
        Ok(())
    }

    fn rows(&mut self, batch: &RecordBatch) -> Result<()> {
        // The result's schema spells the names as the user did, and the batch's does not.
        let renamed =
            RecordBatch::try_new(self.outcome.rows[0].schema(), batch.columns().to_vec())?;
        // An empty batch is kept only while there is no other to carry the schema.
        self.outcome.rows.pop_if(|last| last.num_rows() == 0);
        self.outcome.rows.push(renamed);
        Ok(())
    }
}
