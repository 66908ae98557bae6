//! Serves `/metrics` for Prometheus, and `/health`, over HTTP.

use std::net::TcpListener;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tideload_base::{Error, Result};
use tideload_catalog::State;
use tiny_http::{Header, Response};

use super::{Server, log};
use crate::job::Report;

const PLAIN_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The counts since the server started.
#[derive(Default)]
pub(super) struct Totals {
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
    pub(super) fn count(&self, report: &Report) {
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
    pub(super) fn count_refusal(&self) {
        self.refusals.inc();
    }

    /// The registry adds `_total` to each name, and a full stop to each description.
    fn register(&self, registry: &mut Registry) {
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
pub(super) fn answer_all(server: &Server, listener: TcpListener) {
    let http = match tiny_http::Server::from_listener(listener, None) {
        Ok(http) => http,
        Err(error) => {
            log::failure("metrics_failed", &Error::internal(error));
            return;
        }
    };
    for request in http.incoming_requests() {
        let page = match page_at(server, request.url()) {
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
}

fn page_at(server: &Server, url: &str) -> Result<Page> {
    let path = url.split('?').next().unwrap_or_default();
    match path {
        "/metrics" => Ok(Page {
            status: 200,
            content_type: OPEN_METRICS,
            text: metrics(server)?,
        }),
        "/health" => {
            server.stop.check()?;
            server.engine.cluster().check()?;
            Ok(Page::plain(200, "ok"))
        }
        _ => Ok(Page::plain(404, "there are /metrics and /health")),
    }
}

/// The gauges are read for each request, so each request has a registry of its own.
fn metrics(server: &Server) -> Result<String> {
    let queued = server.engine.warehouse.queued()?;
    let jobs_in = |state: State| queued.iter().filter(|job| job.state == state).count();
    let is_up = server.engine.cluster().check().is_ok();

    let mut registry = Registry::with_prefix("tideload");
    registry.register(
        "cluster_up",
        "Whether every process is connected",
        ConstGauge::new(u32::from(is_up)),
    );
    registry.register(
        "connections",
        "Open connections",
        ConstGauge::new(server.clients.count()),
    );
    registry.register(
        "jobs_pending",
        "Jobs that wait",
        ConstGauge::new(jobs_in(State::Pending)),
    );
    registry.register(
        "jobs_loading",
        "Jobs that run",
        ConstGauge::new(jobs_in(State::Loading)),
    );
    server.totals.register(&mut registry);

    let mut text = String::new();
    encode(&mut text, &registry).map_err(Error::internal)?;
    Ok(text)
}
