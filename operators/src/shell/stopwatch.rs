//! Times an operator's work, and stretches it on the worker that the setting `slow_worker` names.

use std::time::Duration;

use crate::job::Job;

/// Shorter work is not stretched, since no sleep is that exact.
const LEAST_STRETCHED: Duration = Duration::from_micros(100);

/// Runs `work` for a worker, or for a coordinator. Returns its result and the time that it took.
pub(super) fn timed<R>(
    job: &Job,
    worker: Option<usize>,
    work: impl FnOnce() -> R,
) -> (R, Duration) {
    let began = job.host.now();
    let result = work();
    let settings = &job.plan.settings;
    if worker.is_some() && worker == settings.slow_worker {
        let took = job.host.now() - began;
        if took > LEAST_STRETCHED {
            std::thread::sleep(took.mul_f64(settings.slow_worker_factor - 1.0));
        }
    }
    (result, job.host.now() - began)
}
