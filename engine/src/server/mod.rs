//! `tideload serve`: the engine behind the MySQL protocol, with a queue of loads that outlives its
//! clients.

mod clients;
mod codes;
mod columns;
mod commands;
mod connection;
mod log;
mod login;
mod metrics;
mod prepared;
mod queue;
mod reply;
mod rows;
mod statement_log;
mod streams;
mod tls;
mod upload;
mod wire;
mod workers;

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use tideload_base::{Error, ErrorKind, Result, STACK_BYTES};
use tideload_catalog::Warehouse;
use tideload_planner::{Setter, Settings};
use tideload_stores::{Endpoints, Folders};

use self::clients::Clients;
use self::login::Gate;
use self::queue::Queue;
pub(crate) use self::statement_log::log_statement;
use self::streams::Streams;
use crate::cluster::WorkerFlags;
use crate::context::{Engine, Interruption};
use crate::job::{Report, ReportFile};
use crate::monitoring::{Totals, bind, resolve};

/// How often a waiting thread looks whether there is something to do.
const TICK: Duration = Duration::from_millis(100);
/// How long running statements get to stop. A load survives being cut off after that.
const STOPPING: Duration = Duration::from_secs(15);

/// The end of the command's help.
pub(crate) const EXAMPLES: &str = "Examples:
  tideload serve --local-root /data
  mysql -h 127.0.0.1 -P 9030 -u root -e 'SHOW LOAD'
  tideload serve --listen 0.0.0.0:9030 --password-file pass.txt --require-tls --metrics 127.0.0.1:9031
  tideload serve -w 16 -n 4 -p 0 -h hosts.txt    (and -p 1, 2, 3 on the other hosts)";

/// The flags that only `tideload serve` has.
#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Where clients connect. Any address but loopback needs a password
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9030")]
    listen: String,
    /// A folder in which clients may read files and put tables
    #[arg(long = "local-root", value_name = "DIR")]
    local_roots: Vec<PathBuf>,
    /// A store, a catalog or a database server that may get the server's own credentials
    #[arg(long = "trusted-endpoint", value_name = "URL")]
    trusted_endpoints: Vec<String>,
    /// With any of these, clients may name no other store, catalog or database, except a trusted one
    #[arg(long = "allowed-endpoint", value_name = "URL")]
    allowed_endpoints: Vec<String>,
    /// Its first line is the password of the user root [default: TIDELOAD_PASSWORD, or none]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// A certificate chain in PEM [default: off loopback, a self-signed one]
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Refuse clients that do not use TLS
    #[arg(long)]
    require_tls: bool,
    /// More clients than this are refused
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = clap::value_parser!(u32).range(1..))]
    max_connections: u32,
    /// A client that neither sends nor reads for this long is disconnected
    #[arg(long, value_name = "SECONDS", default_value_t = 28_800, value_parser = clap::value_parser!(u32).range(1..))]
    idle_timeout: u32,
    /// Where to serve /metrics and /health over HTTP, without a password
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
}

/// What the server takes from the flags that it shares with the other commands.
pub(crate) struct Setup {
    /// The flags that describe the cluster.
    pub workers: WorkerFlags,
    /// The folder of the warehouse.
    pub warehouse: PathBuf,
    /// The URL of its catalog, if that is in PostgreSQL.
    pub catalog: Option<String>,
    /// The settings that each connection starts with.
    pub settings: Settings,
    /// Notes about those settings, for the log.
    pub notes: Vec<String>,
    /// Where the report of each load goes.
    pub reports: ReportFile,
}

/// What the threads of process 0 share.
struct Server {
    engine: Arc<Engine>,
    /// The settings that each connection starts with.
    settings: Settings,
    gate: Gate,
    clients: Clients,
    queue: Queue,
    streams: Streams,
    totals: Totals,
    reports: ReportFile,
    /// It is raised once, as the server stops.
    stop: Interruption,
}

/// Runs this process of the server, until a signal stops it.
pub(crate) fn serve(flags: &Flags, setup: Setup) -> Result<()> {
    let mut workers = setup.workers;
    workers.forms_again = true;
    if !workers.is_leader() {
        // A follower that was told no folders relies on the checks of process 0.
        if !flags.local_roots.is_empty() && flags.local_roots.iter().all(|root| root.is_dir()) {
            Folders::new(&flags.local_roots, &setup.warehouse)?.impose();
        }
        return workers::follow(&workers);
    }
    for note in &setup.notes {
        log::info("note", json!({ "message": note }));
    }

    let addresses = resolve("--listen", &flags.listen)?;
    let is_loopback = addresses.iter().all(|address| address.ip().is_loopback());
    let gate = Gate::new(flags, is_loopback)?;
    let warehouse = Warehouse::open_at(&setup.warehouse, setup.catalog.as_deref())?;
    if let Some(note) = warehouse.note_if_new() {
        log::info("note", json!({ "message": note }));
    }
    Folders::new(&flags.local_roots, warehouse.directory())?.impose();
    Endpoints::new(&flags.trusted_endpoints, &flags.allowed_endpoints)?.impose();
    let mut only_server = warehouse.lock_for_server()?;
    let listener = bind(&addresses)?;
    let metrics_listener = match &flags.metrics {
        Some(address) => Some(bind(&resolve("--metrics", address)?)?),
        None => None,
    };

    let signals = Interruption::on_signals()?;
    let _caught = signals.guard();
    let Some(cluster) = workers::form_first(&workers, &signals)? else {
        return Ok(());
    };
    let mut settings = setup.settings;
    settings.setter = Setter::Client;
    let server = Arc::new(Server {
        engine: Engine::new(warehouse, Arc::new(cluster)),
        settings,
        gate,
        clients: Clients::new(
            flags.max_connections as usize,
            Duration::from_secs(flags.idle_timeout.into()),
        ),
        queue: Queue::default(),
        streams: Streams::default(),
        totals: Totals::default(),
        reports: setup.reports,
        stop: Interruption::by("the server's stop"),
    });
    server.start_threads(workers, listener, metrics_listener)?;

    let mut outcome = Ok(());
    while signals.check().is_ok() && outcome.is_ok() {
        std::thread::sleep(TICK);
        server.clients.sweep();
        outcome = server.engine.warehouse.keep_server_lock(&mut only_server);
    }
    server.shut_down();
    outcome
}

impl Server {
    /// Starts the threads that last as long as the server, and logs where it listens.
    fn start_threads(
        self: &Arc<Self>,
        workers: WorkerFlags,
        listener: TcpListener,
        metrics_listener: Option<TcpListener>,
    ) -> Result<()> {
        let address = listener.local_addr().ok();
        self.spawn("supervisor", move |server| {
            workers::supervise(server, &workers)
        })?;
        self.spawn("dispatcher", queue::dispatch)?;
        self.spawn("listener", move |server| {
            connection::accept_all(server, &listener)
        })?;
        let mut metrics_address = None;
        if let Some(listener) = metrics_listener {
            metrics_address = listener.local_addr().ok();
            self.spawn("metrics", |server| metrics::answer_all(server, listener))?;
        }
        let facts = json!({
            "address": address,
            "metrics": metrics_address,
            "warehouse": self.engine.warehouse.directory(),
            "certificate_sha256": self.gate.fingerprint,
        });
        log::info("listening", facts);
        Ok(())
    }

    /// Does `work` on a new thread, which nothing waits for.
    fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> Result<()> {
        let server = self.clone();
        let builder = std::thread::Builder::new()
            .name(name.to_owned())
            .stack_size(STACK_BYTES);
        match builder.spawn(move || work(&server)) {
            Ok(_) => Ok(()),
            Err(error) => Err(Error::new(
                ErrorKind::Unavailable,
                format_args!("cannot start a thread: {error}"),
            )),
        }
    }

    /// Records the end of a load or an insert in the metrics, the report file and the log.
    fn record(&self, report: &Report) {
        self.totals.count(report);
        if let Err(error) = self.reports.append(report) {
            log::failure("report_lost", &error);
        }
        // The event comes last, so that whoever acts on it finds the report and the metrics.
        let facts = json!({
            "job": report.job_id,
            "database": report.database,
            "label": report.label,
            "state": report.state,
            "rows": report.rows,
            "files": report.files,
            "seconds": report.seconds,
            "error": report.error,
            "replayed": report.replayed,
        });
        log::info("job_ended", facts);
    }

    /// Stops in good order. Running jobs seal what they have, and wait for the next start.
    fn shut_down(&self) {
        log::info("stopping", json!({}));
        self.stop.set(true);
        let start = Instant::now();
        loop {
            let open_connections = self.clients.dismiss_all();
            let streams = self.streams.stop_all();
            let is_idle = open_connections == 0 && streams == 0 && self.queue.running() == 0;
            if is_idle || start.elapsed() >= STOPPING {
                break;
            }
            std::thread::sleep(TICK / 4);
        }
        self.engine.cluster().finish(None);
        log::info("stopped", json!({}));
    }
}
