//! What the server and `tideload run` share of `/metrics`: the totals of loads, and the HTTP around them.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;
use tideload_base::{Error, Result};
use tiny_http::{Header, Response};

use crate::cluster::usage;
use crate::job::Report;

const PLAIN_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The counts since the process started.
#[derive(Default)]
pub(crate) struct Totals {
    finished: Counter,
    failed: Counter,
    loaded_rows: Counter,
    filtered_rows: Counter,
    input_bytes: Counter,
    output_bytes: Counter,
    refusals: Counter,
}

impl Totals {
    /// Counts a load or an insert that has ended. A label that was loaded before counts once.
    pub(crate) fn count(&self, report: &Report) {
        if report.replayed {
            return;
        }
        if report.error.is_none() {
            self.finished.inc();
            self.input_bytes.inc_by(report.input_bytes);
        } else {
            self.failed.inc();
        }
        self.loaded_rows.inc_by(report.rows.loaded);
        self.filtered_rows.inc_by(report.rows.filtered);
        self.output_bytes.inc_by(report.output_bytes);
    }

    /// Counts a connection that the server refused or ended.
    pub(crate) fn count_refusal(&self) {
        self.refusals.inc();
    }

    /// The registry adds `_total` to each name, and a full stop to each description.
    pub(crate) fn register(&self, registry: &mut Registry) {
        registry.register(
            "loads_finished",
            "Loads and inserts that committed",
            self.finished.clone(),
        );
        registry.register(
            "loads_failed",
            "Loads and inserts that failed, or were cancelled as they ran",
            self.failed.clone(),
        );
        registry.register("rows_loaded", "Rows committed", self.loaded_rows.clone());
        registry.register("rows_filtered", "Bad rows", self.filtered_rows.clone());
        registry.register(
            "input_bytes",
            "Source bytes of the loads that committed",
            self.input_bytes.clone(),
        );
        registry.register(
            "output_bytes",
            "Bytes of committed files",
            self.output_bytes.clone(),
        );
        registry.register(
            "clients_refused",
            "Connections that the server refused or ended",
            self.refusals.clone(),
        );
    }
}

/// Finds the addresses that a flag names.
pub(crate) fn resolve(flag: &str, address: &str) -> Result<Vec<SocketAddr>> {
    match address.to_socket_addrs() {
        Ok(addresses) => Ok(addresses.collect()),
        Err(error) => Err(usage(format_args!(
            "{flag} {address} is not host:port: {error}"
        ))),
    }
}

pub(crate) fn bind(addresses: &[SocketAddr]) -> Result<TcpListener> {
    TcpListener::bind(addresses)
        .map_err(|error| usage(format_args!("cannot listen on {addresses:?}: {error}")))
}

/// The state that the pages show.
pub(crate) trait Monitored {
    /// Fails if the process cannot load.
    fn check_health(&self) -> Result<()>;

    /// The gauges are read for each request, so each request has a registry of its own.
    fn register(&self, registry: &mut Registry) -> Result<()>;
}

/// The answer to an HTTP request.
struct Page {
    status: u16,
    content_type: &'static str,
    text: String,
}

impl Page {
    fn plain(status: u16, text: &str) -> Self {
        Self {
            status,
            content_type: PLAIN_TEXT,
            text: format!("{text}\n"),
        }
    }
}

/// Answers HTTP requests for as long as the process lives.
pub(crate) fn answer_all(monitored: &dyn Monitored, listener: TcpListener) -> Result<()> {
    let http = tiny_http::Server::from_listener(listener, None).map_err(Error::internal)?;
    for request in http.incoming_requests() {
        let page = match page_at(monitored, request.url()) {
            Ok(page) => page,
            Err(error) => Page::plain(503, &error.to_string()),
        };
        let content_type =
            Header::from_bytes("Content-Type", page.content_type).expect("it is ASCII");
        let response = Response::from_string(page.text)
            .with_status_code(page.status)
            .with_header(content_type);
        if let Err(error) = request.respond(response) {
            tracing::debug!(%error, "cannot answer an HTTP request");
        }
    }
    Ok(())
}

fn page_at(monitored: &dyn Monitored, url: &str) -> Result<Page> {
    let path = url.split('?').next().unwrap_or_default();
    match path {
        "/metrics" => {
            let mut registry = Registry::with_prefix("tideload");
            monitored.register(&mut registry)?;
            let mut text = String::new();
            encode(&mut text, &registry).map_err(Error::internal)?;
            Ok(Page {
                status: 200,
                content_type: OPEN_METRICS,
                text,
            })
        }
        "/health" => {
            monitored.check_health()?;
            Ok(Page::plain(200, "ok"))
        }
        _ => Ok(Page::plain(404, "there are /metrics and /health")),
    }
}
