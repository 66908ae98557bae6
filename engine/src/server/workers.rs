//! Keeps the server's cluster formed.
//!
//! When one process is lost, all the others drop their dataflows and meet again.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::channel;
use std::time::Duration;

use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM};
use tideload_base::{Error, ErrorKind, Result};

use super::{Server, TICK, log};
use crate::cluster::{Cluster, Runner, WorkerFlags};
use crate::context::Interruption;

/// Whether this process has been in the cluster before.
#[derive(Clone, Copy, PartialEq)]
enum Meeting {
    /// It has not, so a mismatch with the others is a wrong command line, and ends this process.
    First,
    /// It has, so it waits for others that fit.
    Later,
}

/// Tries until the processes have met.
fn form(flags: &WorkerFlags, meeting: Meeting) -> Result<Cluster> {
    loop {
        match Cluster::start(flags) {
            Ok(cluster) => {
                log::info(
                    "cluster_formed",
                    json!({ "processes": cluster.resources().processes }),
                );
                return Ok(cluster);
            }
            Err(error) if meeting == Meeting::First && error.kind != ErrorKind::Cluster => {
                return Err(error);
            }
            Err(error) => log::failure("cluster_incomplete", &error),
        }
        std::thread::sleep(Duration::from_millis(fastrand::u64(100..400)));
    }
}

/// Forms the cluster as the server starts. Returns `None` if a signal comes first.
pub(super) fn form_first(flags: &WorkerFlags, signals: &Interruption) -> Result<Option<Cluster>> {
    let flags = flags.clone();
    let (sender, formed) = channel();
    std::thread::spawn(move || {
        if sender.send(form(&flags, Meeting::First)).is_err() {
            tracing::debug!("the server stopped before its cluster had formed");
        }
    });
    while signals.check().is_ok() {
        if let Ok(cluster) = formed.recv_timeout(TICK) {
            return cluster.map(Some);
        }
    }
    Ok(None)
}

/// In process 0, forms a new cluster whenever the last breaks, until the server stops.
pub(super) fn supervise(server: &Arc<Server>, flags: &WorkerFlags) {
    while let Err(error) = server.engine.cluster().ended() {
        if server.stop.check().is_err() {
            return;
        }
        log::failure("cluster_lost", &error);
        server.engine.cluster().finish(Some(&error));
        let Ok(cluster) = form(flags, Meeting::Later) else {
            return;
        };
        server.engine.replace_cluster(cluster);
        server.queue.wake();
    }
}

/// Runs a process other than 0. It outlives process 0 and works for the next, unless `--spawn`
/// started it, in which case the next starts its own.
pub(super) fn follow(flags: &WorkerFlags) -> Result<()> {
    // A signal ends this process at once, since it holds nothing that a job cannot do without.
    for signal in [SIGINT, SIGTERM] {
        let always = Arc::new(AtomicBool::new(true));
        signal_hook::flag::register_conditional_shutdown(signal, 0, always)
            .map_err(Error::internal)?;
    }
    if flags.is_spawned() {
        return Cluster::start(flags)?.follow();
    }
    let mut meeting = Meeting::First;
    loop {
        if let Err(error) = form(flags, meeting)?.follow() {
            log::failure("cluster_lost", &error);
        }
        meeting = Meeting::Later;
    }
}
