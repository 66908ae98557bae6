//! What the server says at `/metrics` and `/health`.

use std::net::TcpListener;

use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tideload_base::Result;
use tideload_catalog::State;

use super::{Server, log};
use crate::monitoring::{self, Monitored};

/// Answers HTTP requests for as long as the process lives.
pub(super) fn answer_all(server: &Server, listener: TcpListener) {
    if let Err(error) = monitoring::answer_all(server, listener) {
        log::failure("metrics_failed", &error);
    }
}

impl Monitored for Server {
    fn check_health(&self) -> Result<()> {
        self.stop.check()?;
        self.engine.cluster().check()
    }

    fn register(&self, registry: &mut Registry) -> Result<()> {
        let queued = self.engine.warehouse.queued()?;
        let jobs_in = |state: State| queued.iter().filter(|job| job.state == state).count();
        let is_up = self.engine.cluster().check().is_ok();

        registry.register(
            "cluster_up",
            "Whether every process is connected",
            ConstGauge::new(u32::from(is_up)),
        );
        registry.register(
            "connections",
            "Open connections",
            ConstGauge::new(self.clients.count()),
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
        self.totals.register(registry);

        Ok(())
    }
}
