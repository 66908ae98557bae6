//! `tideload serve`: the engine behind the MySQL protocol, with a queue of loads that outlives its clients.

mod clients;
mod connection;
mod log;
mod login;
mod metrics;
mod queue;
mod reply;
mod wire;
mod workers;

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use tideload_base::{Error, ErrorKind, Result, STACK_BYTES};
use tideload_catalog::Warehouse;
use tideload_planner::{Setter, Settings};
use tideload_stores::Confinement;

use self::clients::Clients;
use self::login::Gate;
use self::metrics::Totals;
use self::queue::Queue;
use crate::cluster::{WorkerFlags, usage};
use crate::context::{Engine, Interruption};
use crate::job::{Report, ReportFile};

const TICK: Duration = Duration::from_millis(100);
/// How long running statements get to stop. A load survives being cut off after that.
const STOPPING: Duration = Duration::from_secs(15);

pub(crate) const EXAMPLES: &str = "Examples:
  tideload serve --local-root /data
  mysql -h 127.0.0.1 -P 9030 -u root -e 'SHOW LOAD'
  tideload serve --listen 0.0.0.0:9030 --password-file pass.txt --require-tls --metrics 127.0.0.1:9031
  tideload serve -w 16 -n 4 -p 0 -h hosts.txt    (and -p 1, 2, 3 on the other hosts)";

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Where clients connect. Any address but loopback needs a password
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9030")]
    listen: String,
    /// A folder in which clients may read files and put tables
    #[arg(long = "local-root", value_name = "DIR")]
    local_roots: Vec<PathBuf>,
    /// An S3 endpoint or REST catalog that may get the server's own credentials
    #[arg(long = "trusted-endpoint", value_name = "URL")]
    trusted_endpoints: Vec<String>,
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

/// What the threads of process 0 share.
struct Server {
    engine: Arc<Engine>,
    /// Those that a connection starts with.
    settings: Settings,
    gate: Gate,
    clients: Clients,
    queue: Queue,
    totals: Totals,
    reports: ReportFile,
    /// Raised once, as the server stops.
    stop: Interruption,
}

pub(crate) fn serve(
    flags: &Flags,
    mut workers: WorkerFlags,
    directory: &Path,
    (mut settings, notes): (Settings, Vec<String>),
    reports: ReportFile,
) -> Result<()> {
    workers.forms_again = true;
    if !workers.is_leader() {
        return workers::follow(&workers);
    }
    notes
        .iter()
        .for_each(|note| log::info("note", json!({ "message": note })));
    let addresses = resolve("--listen", &flags.listen)?;
    let gate = Gate::new(
        flags,
        addresses.iter().all(|address| address.ip().is_loopback()),
    )?;
    let warehouse = Warehouse::open(directory)?;
    Confinement::new(
        &flags.local_roots,
        warehouse.directory(),
        &flags.trusted_endpoints,
    )?
    .impose();
    let _only_server = warehouse.lock_for_server()?;
    let listener = bind(&addresses)?;
    let metrics = flags
        .metrics
        .as_ref()
        .map(|address| bind(&resolve("--metrics", address)?))
        .transpose()?;

    let signals = Interruption::on_signals()?;
    let _caught = signals.guard();
    let Some(cluster) = workers::form_first(&workers, &signals)? else {
        return Ok(());
    };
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
        totals: Totals::default(),
        reports,
        stop: Interruption::by("the server's stop"),
    });
    let places = json!({
        "address": listener.local_addr().ok(),
        "metrics": metrics.as_ref().and_then(|listener| listener.local_addr().ok()),
        "warehouse": server.engine.warehouse.directory(),
        "certificate_sha256": server.gate.fingerprint,
    });
    server.spawn("supervisor", move |server| {
        workers::supervise(server, &workers)
    })?;
    server.spawn("dispatcher", queue::dispatch)?;
    server.spawn("listener", move |server| {
        connection::accept_all(server, &listener)
    })?;
    metrics.into_iter().try_for_each(|listener| {
        server.spawn("metrics", |server| metrics::answer_all(server, listener))
    })?;
    log::info("listening", places);

    while signals.check().is_ok() {
        std::thread::sleep(TICK);
        server.clients.sweep();
    }
    server.shut_down();
    Ok(())
}

fn resolve(flag: &str, address: &str) -> Result<Vec<SocketAddr>> {
    let found = address.to_socket_addrs();
    found
        .map(Iterator::collect)
        .map_err(|error| usage(format_args!("{flag} {address} is not host:port: {error}")))
}

fn bind(addresses: &[SocketAddr]) -> Result<TcpListener> {
    TcpListener::bind(addresses)
        .map_err(|error| usage(format_args!("cannot listen on {addresses:?}: {error}")))
}

impl Server {
    fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> Result<()> {
        let (server, builder) = (
            self.clone(),
            std::thread::Builder::new()
                .name(name.to_owned())
                .stack_size(STACK_BYTES),
        );
        let started = builder.spawn(move || work(&server));
        started.map(drop).map_err(|error| {
            Error::new(
                ErrorKind::Unavailable,
                format_args!("cannot start a thread: {error}"),
            )
        })
    }

    /// Of every load and insert that has ended.
    fn record(&self, report: &Report) {
        // The event comes last, so that whoever acts on it finds the report and the metrics.
        self.totals.count(report);
        self.reports
            .append(report)
            .unwrap_or_else(|error| log::failure("report_lost", &error));
        let Report {
            job_id,
            database,
            label,
            state,
            rows,
            files,
            seconds,
            error,
            replayed,
            ..
        } = report;
        let facts = json!({
            "job": job_id, "database": database, "label": label, "state": state, "rows": rows, "files": files,
            "seconds": seconds, "error": error, "replayed": replayed,
        });
        log::info("job_ended", facts);
    }

    /// Running jobs seal what they have, and wait for the next start.
    fn shut_down(&self) {
        log::info("stopping", json!({}));
        self.stop.set(true);
        let began = Instant::now();
        while (self.clients.dismiss_all() > 0 || self.queue.running() > 0)
            && began.elapsed() < STOPPING
        {
            std::thread::sleep(TICK / 4);
        }
        self.engine.cluster().finish(None);
        log::info("stopped", json!({}));
    }
}
