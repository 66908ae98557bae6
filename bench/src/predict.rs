//! Predicts the time of a load from a simulation's counts and a calibration.
//!
//! Links, cores and the store work at once, so the slowest of them gives the time. The rows that
//! are left when the input ends are encoded after that.

use serde::{Deserialize, Serialize};
use tideload::exchange::{Simulated, SimulatedWorker, Simulation};

use crate::axes::number_in;
use crate::calibrate::Ceilings;
use crate::case::{Case, End};
use crate::profile::Profile;

/// A predicted time. Nothing in it was timed on the cluster that it is for.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Prediction {
    pub seconds: f64,
    /// What takes longest: `links`, `cores` or `store`.
    pub limit: String,
}

/// The seconds for which one host needs each of its resources.
#[derive(Default)]
struct Demand {
    links: f64,
    cores: f64,
    store: f64,
    /// The part of `cores` that goes to encoding.
    encoding: f64,
}

struct Model<'a> {
    case: &'a Case,
    profile: &'a Profile,
    ceilings: Ceilings,
    processes_per_host: usize,
}

impl Model<'_> {
    /// The time that some workers of one host take for so many seconds of work each.
    fn on_cores(&self, seconds: impl Iterator<Item = f64> + Clone) -> f64 {
        let longest = seconds.clone().fold(0.0, f64::max);
        longest.max(seconds.sum::<f64>() / self.ceilings.cores)
    }

    fn link_seconds(&self, workers: &[SimulatedWorker]) -> f64 {
        let sent: u64 = workers.iter().map(|worker| worker.bytes_sent).sum();
        let received: u64 = workers.iter().map(|worker| worker.bytes_received).sum();
        // What goes to a process on the same host does not use the link.
        let others = self.case.processes.saturating_sub(self.processes_per_host);
        let far_share = others as f64 / (self.case.processes - 1).max(1) as f64;
        let mut seconds = sent.max(received) as f64 * far_share / self.ceilings.link;
        let throttle = self.case.settings.get("link_bytes_per_second");
        if let Some(rate) = throttle.and_then(|text| number_in(text)) {
            for process in workers.chunks(self.case.threads) {
                let sent: u64 = process.iter().map(|worker| worker.bytes_sent).sum();
                seconds = seconds.max(sent as f64 / rate);
            }
        }
        seconds
    }

    fn demand(&self, workers: &[SimulatedWorker]) -> Demand {
        let profile = self.profile;
        let writes = f64::from(self.case.sink == End::Real);
        let reading = |worker: &SimulatedWorker| worker.rows_read as f64 * profile.read_seconds;
        let encoding =
            |worker: &SimulatedWorker| worker.rows_encoded as f64 * profile.write_seconds * writes;
        let rows: u64 = workers.iter().map(|worker| worker.rows_encoded).sum();
        Demand {
            links: self.link_seconds(workers),
            cores: self.on_cores(
                workers
                    .iter()
                    .map(|worker| reading(worker) + encoding(worker)),
            ),
            store: rows as f64 * profile.encoded_row_bytes * writes / self.ceilings.store,
            encoding: self.on_cores(workers.iter().map(encoding)),
        }
    }
}

/// Predicts the time of a case. Unless the sweep or the calibration says otherwise, each process
/// has a host of its own.
pub(crate) fn predict(
    case: &Case,
    simulation: &Simulation,
    counts: &Simulated,
    profile: &Profile,
    ceilings: Ceilings,
) -> Prediction {
    let usual = if ceilings.is_one_host {
        case.processes
    } else {
        1
    };
    let processes_per_host = case.processes_per_host.unwrap_or(usual);
    let model = Model {
        case,
        profile,
        ceilings,
        processes_per_host,
    };
    let mut most = Demand::default();
    for host in counts.workers.chunks(processes_per_host * case.threads) {
        let demand = model.demand(host);
        most.links = most.links.max(demand.links);
        most.cores = most.cores.max(demand.cores);
        most.store = most.store.max(demand.store);
        most.encoding = most.encoding.max(demand.encoding);
    }
    // On average each file has half a row group left at the end.
    let left_rows = (counts.files * simulation.row_group_rows) as f64 / 2.0;
    let last_encoding = most.encoding * (left_rows / counts.rows.max(1) as f64).min(1.0);
    let limits = [
        ("links", most.links + last_encoding),
        ("cores", most.cores),
        ("store", most.store),
    ];
    let (limit, seconds) = limits
        .into_iter()
        .max_by(|one, other| one.1.total_cmp(&other.1))
        .expect("there are three");
    Prediction {
        seconds: profile.fixed_seconds + seconds,
        limit: limit.to_owned(),
    }
}
