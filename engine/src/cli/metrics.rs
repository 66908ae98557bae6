//! What `tideload run --metrics` says at `/metrics` while it runs.

use std::sync::Arc;

use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tideload_base::{Error, Result};

use super::terminal::print_message;
use crate::job::Status;
use crate::monitoring::{Monitored, Totals, answer_all, bind, resolve};

#[derive(Default)]
pub(super) struct RunMetrics {
    pub totals: Totals,
    rows_read: Gauge,
    bytes_read: Gauge,
    input_bytes: Gauge,
}

impl RunMetrics {
    /// Starts to answer at an address, for as long as the process lives.
    pub(super) fn serve(address: &str) -> Result<Arc<Self>> {
        let listener = bind(&resolve("--metrics", address)?)?;
        let address = listener.local_addr().map_err(Error::internal)?;
        print_message(&format!("note: metrics are at http://{address}/metrics"));
        let metrics = Arc::new(Self::default());
        let served = metrics.clone();
        std::thread::spawn(move || {
            if let Err(error) = answer_all(&*served, listener) {
                print_message(&format!("warning: cannot serve the metrics: {error}"));
            }
        });
        Ok(metrics)
    }

    /// Takes in how far the load in hand has come. Between loads there is no status.
    pub(super) fn show(&self, status: Option<&Status>) {
        self.rows_read
            .set(status.map_or(0, |status| status.progress.rows as i64));
        self.bytes_read
            .set(status.map_or(0, |status| status.progress.bytes as i64));
        self.input_bytes
            .set(status.map_or(0, |status| status.total_bytes as i64));
    }
}

impl Monitored for RunMetrics {
    /// A run that cannot load has ended.
    fn check_health(&self) -> Result<()> {
        Ok(())
    }

    fn register(&self, registry: &mut Registry) -> Result<()> {
        registry.register(
            "load_rows_read",
            "Rows that the running load has read",
            self.rows_read.clone(),
        );
        registry.register(
            "load_bytes_read",
            "Source bytes that the running load has read",
            self.bytes_read.clone(),
        );
        registry.register(
            "load_input_bytes",
            "Source bytes that the running load has in all",
            self.input_bytes.clone(),
        );
        self.totals.register(registry);
        Ok(())
    }
}
