//! `--spawn`: starts the other processes of a cluster on this host.
//!
//! The parent binds every port, and hands each child its listener as standard input, so no port can be lost between
//! choosing it and using it.

use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use tideload_base::{Error, ErrorKind, Result};

use super::handshake::SECRET_VARIABLE;

/// A child's index, and then every address, separated by spaces.
const PLACE_VARIABLE: &str = "TIDELOAD_SPAWNED";

pub(super) struct Place {
    pub process: usize,
    pub addresses: Vec<String>,
    pub listener: TcpListener,
    pub secret: String,
}

#[derive(Default)]
pub(super) struct Children(Vec<Child>);

fn failed(error: std::io::Error) -> Error {
    Error::new(
        ErrorKind::Cluster,
        format_args!("cannot start the worker processes: {error}"),
    )
}

pub(super) fn is_child() -> bool {
    std::env::var_os(PLACE_VARIABLE).is_some()
}

/// The place of this process, if a parent started it.
pub(super) fn inherited() -> Result<Option<Place>> {
    let Ok(place) = std::env::var(PLACE_VARIABLE) else {
        return Ok(None);
    };
    let mut words = place.split(' ');
    Ok(Some(Place {
        process: words
            .next()
            .and_then(|index| index.parse().ok())
            .unwrap_or(usize::MAX),
        addresses: words.map(str::to_owned).collect(),
        listener: std::io::stdin()
            .as_fd()
            .try_clone_to_owned()
            .map_err(failed)?
            .into(),
        secret: std::env::var(SECRET_VARIABLE).unwrap_or_default(),
    }))
}

impl Children {
    /// Runs this program again, with the same arguments, for every process but the first.
    pub(super) fn spawn(&mut self, processes: usize) -> Result<Place> {
        let mut start = || {
            let mut listeners = (0..processes)
                .map(|_| TcpListener::bind("127.0.0.1:0"))
                .collect::<Result<Vec<_>, _>>()?;
            let addresses = listeners
                .iter()
                .map(|listener| Ok(listener.local_addr()?.to_string()));
            let addresses = addresses.collect::<std::io::Result<Vec<_>>>()?;
            let secret = uuid::Uuid::new_v4().to_string();
            for (process, listener) in (1..).zip(listeners.split_off(1)) {
                let mut command = Command::new(std::env::current_exe()?);
                command
                    .args(std::env::args_os().skip(1))
                    .stdin(OwnedFd::from(listener))
                    .stdout(Stdio::null());
                command
                    .env(PLACE_VARIABLE, format!("{process} {}", addresses.join(" ")))
                    .env(SECRET_VARIABLE, &secret);
                // Ctrl-C reaches the parent alone, which stops the load in good order.
                self.0.push(command.process_group(0).spawn()?);
            }
            Ok(Place {
                process: 0,
                addresses,
                listener: listeners.remove(0),
                secret,
            })
        };
        start().map_err(failed)
    }

    pub(super) fn check(&mut self) -> Result<()> {
        match (1..)
            .zip(&mut self.0)
            .find_map(|(process, child)| Some((process, child.try_wait().ok()??)))
        {
            Some((process, status)) => Err(Error::new(
                ErrorKind::Cluster,
                format_args!("process {process} ended at its start ({status})"),
            )),
            None => Ok(()),
        }
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        for child in &mut self.0 {
            _ = child.kill().and_then(|()| child.wait());
        }
    }
}
