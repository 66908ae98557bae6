//! Times an operator's work, and stretches it on the worker that the setting `slow_worker` names.

use std::time::Duration;

use crate::job::Job;
use crate::trace::now_micros;
use crate::usage::thread_cpu_time;

/// Shorter work is not stretched, since no sleep is that exact.
const LEAST_STRETCHED: Duration = Duration::from_micros(100);

/// The time that some work took.
#[derive(Clone, Copy)]
pub(super) struct Took {
    /// When it began, as a trace gives it.
    pub began_micros: u64,
    /// From its start to its end.
    pub busy: Duration,
    /// The part of that for which it was on a core.
    pub cpu: Duration,
}

/// Runs `work` for a worker, or for a coordinator. Returns its result and the time that it took.
pub(super) fn timed<R>(job: &Job, worker: Option<usize>, work: impl FnOnce() -> R) -> (R, Took) {
    let began_micros = now_micros();
    let cpu_before = thread_cpu_time();
    let began = job.host.now();
    let result = work();
    let settings = &job.plan.settings;
    if worker.is_some() && worker == settings.slow_worker {
        let took = job.host.now() - began;
        if took > LEAST_STRETCHED {
            std::thread::sleep(took.mul_f64(settings.slow_worker_factor - 1.0));
        }
    }
    let took = Took {
        began_micros,
        busy: job.host.now() - began,
        cpu: thread_cpu_time() - cpu_before,
    };
    (result, took)
}
