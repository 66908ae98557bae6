//! `/metrics` in Prometheus's text format, and `/health`.

use std::fmt::Write;
use std::net::TcpListener;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tideload_base::{Error, Result};
use tideload_catalog::State;
use tiny_http::{Header, Response};

use super::{Server, log};
use crate::job::Report;

/// Since the server started.
#[derive(Default)]
pub(super) struct Totals {
    finished: AtomicU64,
    failed: AtomicU64,
    loaded_rows: AtomicU64,
    filtered_rows: AtomicU64,
    input_bytes: AtomicU64,
    output_bytes: AtomicU64,
    refusals: AtomicU64,
}

impl Totals {
    pub(super) fn count(&self, report: &Report) {
        let is_finished = u64::from(report.error.is_none());
        let amounts = [
            (&self.finished, is_finished),
            (&self.failed, 1 - is_finished),
            (&self.loaded_rows, report.rows.loaded),
            (&self.filtered_rows, report.rows.filtered),
            (&self.input_bytes, report.input_bytes * is_finished),
            (&self.output_bytes, report.output_bytes),
        ];
        amounts
            .into_iter()
            .filter(|_| !report.replayed)
            .for_each(|(total, amount)| _ = total.fetch_add(amount, Relaxed));
    }

    pub(super) fn count_refusal(&self) {
        self.refusals.fetch_add(1, Relaxed);
    }
}

pub(super) fn answer_all(server: &Server, listener: TcpListener) {
    let http = match tiny_http::Server::from_listener(listener, None) {
        Ok(http) => http,
        Err(error) => return log::failure("metrics_failed", &Error::internal(error)),
    };
    let as_text = Header::from_bytes("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        .expect("it is ASCII");
    for request in http.incoming_requests() {
        let answer = match request.url().split('?').next() {
            Some("/metrics") => metrics(server).map(|text| (200, text)),
            Some("/health") => server
                .stop
                .check()
                .and(server.engine.cluster().check())
                .map(|()| (200, "ok\n".into())),
            _ => Ok((404, "there are /metrics and /health\n".into())),
        };
        let (status, text) = answer.unwrap_or_else(|error| (503, format!("{error}\n")));
        _ = request.respond(
            Response::from_string(text)
                .with_status_code(status)
                .with_header(as_text.clone()),
        );
    }
}

fn metrics(server: &Server) -> Result<String> {
    let (totals, queued, cluster) = (
        &server.totals,
        server.engine.warehouse.queued()?,
        server.engine.cluster(),
    );
    let jobs = |state| queued.iter().filter(|job| job.state == state).count() as u64;
    let figures = [
        (
            "cluster_up",
            "Whether every process is connected.",
            cluster.check().is_ok().into(),
        ),
        (
            "connections",
            "Open connections.",
            server.clients.count() as u64,
        ),
        ("jobs_pending", "Jobs that wait.", jobs(State::Pending)),
        ("jobs_loading", "Jobs that run.", jobs(State::Loading)),
        (
            "loads_finished_total",
            "Loads and inserts that committed.",
            totals.finished.load(Relaxed),
        ),
        (
            "loads_failed_total",
            "Loads and inserts that failed, or were cancelled as they ran.",
            totals.failed.load(Relaxed),
        ),
        (
            "rows_loaded_total",
            "Rows committed.",
            totals.loaded_rows.load(Relaxed),
        ),
        (
            "rows_filtered_total",
            "Bad rows.",
            totals.filtered_rows.load(Relaxed),
        ),
        (
            "input_bytes_total",
            "Source bytes of the loads that committed.",
            totals.input_bytes.load(Relaxed),
        ),
        (
            "output_bytes_total",
            "Bytes of committed files.",
            totals.output_bytes.load(Relaxed),
        ),
        (
            "clients_refused_total",
            "Connections that the server refused or ended.",
            totals.refusals.load(Relaxed),
        ),
    ];
    Ok(figures.iter().fold(String::new(), |mut text, (name, help, value)| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        _ = writeln!(text, "# HELP tideload_{name} {help}\n# TYPE tideload_{name} {kind}\ntideload_{name} {value}");
        text
    }))
}
