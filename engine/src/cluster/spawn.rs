//! `--spawn`: starts the other processes of a cluster on this host.
//!
//! The parent binds every port, and hands each child its listener as standard input, so no port
//! can be lost between choosing it and using it.

use std::io;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use tideload_base::{Error, ErrorKind, Result};

use super::handshake::SECRET_VARIABLE;

/// The variable that holds a child's index and then every address, separated by spaces.
const PLACE_VARIABLE: &str = "TIDELOAD_SPAWNED";

/// What a process needs in order to join a cluster that `--spawn` starts.
pub(super) struct Place {
    /// The index of this process.
    pub process: usize,
    /// The address of each process, by its index.
    pub addresses: Vec<String>,
    /// The port of this process, which is already bound.
    pub listener: TcpListener,
    /// The secret that the parent made up for this cluster.
    pub secret: String,
}

/// The processes that this one started, from process 1 on. Dropping it kills them.
#[derive(Default)]
pub(super) struct Children(Vec<Child>);

fn failed(error: io::Error) -> Error {
    Error::new(
        ErrorKind::Cluster,
        format_args!("cannot start the worker processes: {error}"),
    )
}

/// Tells whether a parent with `--spawn` started this process.
pub(super) fn is_child() -> bool {
    std::env::var_os(PLACE_VARIABLE).is_some()
}

/// Returns the place of this process, if a parent started it.
pub(super) fn inherited() -> Result<Option<Place>> {
    let Ok(place) = std::env::var(PLACE_VARIABLE) else {
        return Ok(None);
    };
    let mut words = place.split(' ');
    let index = words.next().unwrap_or_default();
    // An index that is not a number is refused later, as one that is out of range.
    let process = index.parse().unwrap_or(usize::MAX);
    let socket = io::stdin().as_fd().try_clone_to_owned().map_err(failed)?;
    Ok(Some(Place {
        process,
        addresses: words.map(str::to_owned).collect(),
        listener: TcpListener::from(socket),
        secret: std::env::var(SECRET_VARIABLE).unwrap_or_default(),
    }))
}

impl Children {
    /// Starts every process but the first, and returns the place of the first, which is this one.
    pub(super) fn spawn(&mut self, processes: usize) -> Result<Place> {
        self.start_all(processes).map_err(failed)
    }

    fn start_all(&mut self, processes: usize) -> io::Result<Place> {
        let mut listeners = Vec::new();
        let mut addresses = Vec::new();
        for _ in 0..processes {
            let listener = TcpListener::bind("127.0.0.1:0")?;
            addresses.push(listener.local_addr()?.to_string());
            listeners.push(listener);
        }
        let secret = uuid::Uuid::new_v4().to_string();
        let own_listener = listeners.remove(0);

        for (index, listener) in listeners.into_iter().enumerate() {
            let process = index + 1;
            // A child has this process's arguments and environment, so it also logs as this does.
            let child = Command::new(crate::invocation::program()?)
                .args(crate::invocation::arguments().into_iter().skip(1))
                .stdin(OwnedFd::from(listener))
                .stdout(Stdio::null())
                .env(PLACE_VARIABLE, format!("{process} {}", addresses.join(" ")))
                .env(SECRET_VARIABLE, &secret)
                // Ctrl-C then reaches the parent alone, which stops the load in good order.
                .process_group(0)
                .spawn()?;
            tracing::debug!(process, pid = child.id(), "started a process");
            self.0.push(child);
        }
        Ok(Place {
            process: 0,
            addresses,
            listener: own_listener,
            secret,
        })
    }

    /// Fails if a child has ended.
    pub(super) fn check(&mut self) -> Result<()> {
        for (index, child) in self.0.iter_mut().enumerate() {
            let process = index + 1;
            if let Ok(Some(status)) = child.try_wait() {
                return Err(Error::new(
                    ErrorKind::Cluster,
                    format_args!("process {process} ended at its start ({status})"),
                ));
            }
        }
        Ok(())
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        for child in &mut self.0 {
            if let Err(error) = child.kill().and_then(|()| child.wait()) {
                tracing::warn!(pid = child.id(), %error, "cannot end a process");
            }
        }
    }
}
