//! Keeps the server's cluster formed. When one process is lost, all the others drop their dataflows and meet again.

use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM};
use tideload_base::{Error, ErrorKind, Result};

use super::{Server, TICK, log};
use crate::cluster::{Cluster, WorkerFlags};
use crate::context::Interruption;

/// Tries until the processes have met. Only the first time is a mismatch between them the end of this one.
fn form(flags: &WorkerFlags, is_first: bool) -> Result<Cluster> {
    loop {
        match Cluster::start(flags) {
            Ok(cluster) => {
                log::info(
                    "cluster_formed",
                    json!({ "processes": cluster.resources().processes }),
                );
                return Ok(cluster);
            }
            Err(error) if is_first && error.kind != ErrorKind::Cluster => return Err(error),
            Err(error) => log::failure("cluster_incomplete", &error),
        }
        std::thread::sleep(Duration::from_millis(fastrand::u64(100..400)));
    }
}

/// Returns `None` if a signal comes first.
pub(super) fn form_first(flags: &WorkerFlags, signals: &Interruption) -> Result<Option<Cluster>> {
    let (flags, (sender, formed)) = (flags.clone(), channel());
    std::thread::spawn(move || _ = sender.send(form(&flags, true)));
    while signals.check().is_ok() {
        if let Ok(cluster) = formed.recv_timeout(TICK) {
            return cluster.map(Some);
        }
    }
    Ok(None)
}

/// In process 0.
pub(super) fn supervise(server: &Arc<Server>, flags: &WorkerFlags) {
    while let (Err(error), Ok(())) = (server.engine.cluster().ended(), server.stop.check()) {
        log::failure("cluster_lost", &error);
        server.engine.cluster().finish(Some(&error));
        let Ok(cluster) = form(flags, false) else {
            return;
        };
        server.engine.replace_cluster(cluster);
        server.queue.wake();
    }
}

/// Any other process outlives process 0, and works for the next. One that `--spawn` started is replaced instead.
pub(super) fn follow(flags: &WorkerFlags) -> Result<()> {
    for signal in [SIGINT, SIGTERM] {
        // It holds nothing that a job cannot do without.
        signal_hook::flag::register_conditional_shutdown(signal, 0, Arc::new(true.into()))
            .map_err(Error::internal)?;
    }
    if flags.is_spawned() {
        return Cluster::start(flags)?.follow();
    }
    let mut is_first = true;
    loop {
        let ended = form(flags, std::mem::take(&mut is_first))?.follow();
        ended.unwrap_or_else(|error| log::failure("cluster_lost", &error));
    }
}
