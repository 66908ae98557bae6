//! Connects every process to every other before a deadline.
//!
//! Each process calls those with a lower index, and answers those with a higher one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};
use std::{io, thread};

use tideload_base::{Error, ErrorKind, Result};

use super::handshake::{Greeting, Purpose, Refusal, Role, SECRET_VARIABLE, greet};
use super::launcher::Assignment;
use super::secure::{Channel, Keys};
use super::shape::{Shape, usage};

const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(5);
const LONGEST_PAUSE_BETWEEN_CALLS: Duration = Duration::from_millis(200);

/// The connections of this process, by their purpose and the process at the other end.
pub(super) type Sockets = BTreeMap<(Purpose, usize), Channel>;

/// One connection that this process needs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Peer {
    purpose: Purpose,
    process: usize,
}

/// A connection whose handshake has succeeded.
struct Connection {
    purpose: Purpose,
    /// What the other process said about itself.
    greeting: Greeting,
    stream: Channel,
}

/// The result of one call, made or answered.
enum Attempt {
    Connected(Connection),
    /// The call failed, but a later one may succeed.
    Failed {
        /// The other process, or `None` for a caller that did not prove who it is.
        process: Option<usize>,
        cause: String,
    },
    /// The processes do not fit together, so there is no use in waiting.
    Refused(Error),
}

/// What a thread needs in order to make or answer a call.
#[derive(Clone)]
struct Connector {
    shape: Shape,
    secret: String,
    /// It has them if the connections are encrypted.
    keys: Option<Arc<Keys>>,
    attempts: Sender<Attempt>,
}

pub(super) fn is_loopback(address: &str) -> bool {
    if address.starts_with("localhost:") {
        return true;
    }
    match address.parse::<SocketAddr>() {
        Ok(address) => address.ip().is_loopback(),
        Err(_) => false,
    }
}

/// Reads the cluster's secret from the environment.
///
/// Without a secret anyone who can reach a port could join, so only loopback may go without.
pub(super) fn secret(shape: &Shape) -> Result<String> {
    let secret = std::env::var(SECRET_VARIABLE).unwrap_or_default();
    if !secret.is_empty() {
        return Ok(secret);
    }
    for address in &shape.addresses {
        if !is_loopback(address) {
            return Err(usage(format_args!(
                "{address} is not on loopback: set {SECRET_VARIABLE} to the same text on every host"
            )));
        }
    }
    Ok(secret)
}

/// Opens the port on which this process answers the others.
pub(super) fn listen(shape: &Shape) -> Result<TcpListener> {
    let address = &shape.addresses[shape.resources.process];
    // A Kubernetes pod's own name may take a while to resolve.
    let start = Instant::now();
    while address.to_socket_addrs().is_err() && start.elapsed() < shape.connect_timeout {
        thread::sleep(Duration::from_millis(250));
    }
    bind(address).map_err(|error| {
        Error::new(
            ErrorKind::Cluster,
            format_args!("cannot listen on {address}: {error}"),
        )
    })
}

fn bind(address: &str) -> io::Result<TcpListener> {
    // Debian maps a host's own name to loopback, where no other host could call.
    if let Some(resolved) = address.to_socket_addrs()?.next()
        && resolved.ip().is_loopback()
        && !is_loopback(address)
    {
        return TcpListener::bind((Ipv4Addr::UNSPECIFIED, resolved.port()));
    }
    TcpListener::bind(address)
}

/// Makes all the connections of this process.
///
/// While it waits it calls `check` with the connections so far. An error from that ends the wait.
pub(super) fn connect(
    shape: &Shape,
    listener: TcpListener,
    secret: &str,
    mut check: impl FnMut(&Sockets) -> Result<()>,
) -> Result<Sockets> {
    let own = shape.resources.process;
    let deadline = Instant::now() + shape.connect_timeout;
    let (sender, attempts) = channel();
    let mut keys = None;
    if shape.encrypts {
        keys = Some(Arc::new(Keys::derive(secret).map_err(Error::internal)?));
    }
    let connector = Connector {
        keys,
        shape: shape.clone(),
        secret: secret.to_owned(),
        attempts: sender,
    };

    let mut missing = peers(shape);
    for &peer in &missing {
        if peer.process < own {
            let connector = connector.clone();
            thread::spawn(move || connector.call(peer, deadline));
        }
    }

    listener.set_nonblocking(true).map_err(Error::internal)?;
    let mut sockets = Sockets::new();
    let mut last_failures = BTreeMap::new();
    let mut differently_assigned = BTreeSet::new();
    while let Some(&awaited) = missing.first() {
        // Each caller gets a thread, so that one that says nothing keeps no other waiting.
        while let Ok((stream, _)) = listener.accept() {
            let connector = connector.clone();
            thread::spawn(move || connector.answer(stream));
        }
        match attempts.recv_timeout(POLL) {
            Ok(Attempt::Connected(connection)) => {
                let Connection {
                    purpose,
                    greeting,
                    stream,
                } = connection;
                let process = greeting.process;
                if !missing.remove(&Peer { purpose, process }) {
                    return Err(usage(format_args!("two processes have -p {process}")));
                }
                if greeting.assignment.differs_from(&shape.assignment) {
                    differently_assigned.insert(process);
                }
                stream
                    .socket
                    .set_read_timeout(None)
                    .map_err(Error::internal)?;
                sockets.insert((purpose, process), stream);
            }
            Ok(Attempt::Failed { process, cause }) => {
                tracing::trace!(process = own, peer = process, cause, "a call failed");
                last_failures.insert(process, cause);
            }
            Ok(Attempt::Refused(error)) => return Err(error),
            Err(_) => check(&sockets)?,
        }
        if Instant::now() > deadline {
            return Err(too_late(shape, awaited.process, &last_failures));
        }
    }

    // This refusal waits until all processes have met, so that each can give the cause.
    if let Some(&other) = differently_assigned.first() {
        return Err(Assignment::refusal(own, other));
    }
    tracing::info!(process = own, "connected to the other processes");
    Ok(sockets)
}

/// Lists the connections that this process needs. Every two processes have one for data, and
/// process 0 has one more with each of the others, for control.
fn peers(shape: &Shape) -> BTreeSet<Peer> {
    let own = shape.resources.process;
    let mut peers = BTreeSet::new();
    for process in 0..shape.resources.processes {
        if process == own {
            continue;
        }
        peers.insert(Peer {
            purpose: Purpose::Data,
            process,
        });
        if own == 0 || process == 0 {
            peers.insert(Peer {
                purpose: Purpose::Control,
                process,
            });
        }
    }
    peers
}

/// Makes the error for a process that missed the deadline, with the likeliest cause.
fn too_late(
    shape: &Shape,
    process: usize,
    last_failures: &BTreeMap<Option<usize>, String>,
) -> Error {
    let name = shape.name(process);
    let seconds = shape.connect_timeout.as_secs();
    let mut message = format!("{name} did not connect within {seconds} s");
    let of_process = last_failures.get(&Some(process));
    let of_unknown_caller = last_failures.get(&None);
    if let Some(cause) = of_process.or(of_unknown_caller) {
        message += &format!(": {cause}");
    }
    Error::new(ErrorKind::Cluster, message)
}

/// Tells whether the peer has closed its end, however much is unread.
///
/// It does not block, and does not disturb a thread that reads the socket.
pub(crate) fn has_hung_up(socket: &TcpStream) -> bool {
    let mut watched = libc::pollfd {
        fd: socket.as_raw_fd(),
        events: libc::POLLRDHUP,
        revents: 0,
    };
    // SAFETY: the pointer is to one pollfd, whose descriptor is open while `socket` is borrowed.
    unsafe { libc::poll(&mut watched, 1, 0) > 0 }
}

fn prepare_for_handshake(stream: &TcpStream) -> io::Result<()> {
    stream.set_nonblocking(false)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(GREETING_TIMEOUT))
}

/// Connects to the first address of a name that answers.
fn dial(name: &str) -> io::Result<TcpStream> {
    let mut last_error = io::Error::other("the name has no address");
    for address in name.to_socket_addrs()? {
        match TcpStream::connect_timeout(&address, GREETING_TIMEOUT) {
            Ok(stream) => return Ok(stream),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

impl Connector {
    /// Calls a process again and again, until it answers or the deadline passes.
    fn call(&self, peer: Peer, deadline: Instant) {
        let mut pause = POLL;
        while Instant::now() < deadline {
            let attempt = self.call_once(peer);
            let is_final = !matches!(attempt, Attempt::Failed { .. });
            if self.attempts.send(attempt).is_err() || is_final {
                return;
            }
            thread::sleep(pause);
            pause = (pause * 2).min(LONGEST_PAUSE_BETWEEN_CALLS);
        }
    }

    fn call_once(&self, peer: Peer) -> Attempt {
        let name = self.shape.name(peer.process);
        match self.dial_and_greet(peer) {
            Ok(connection) if connection.greeting.process == peer.process => {
                Attempt::Connected(connection)
            }
            Ok(connection) => Attempt::Refused(usage(format_args!(
                "{name} has -p {}: the host files differ",
                connection.greeting.process
            ))),
            Err(Refusal::Stranger(error)) => Attempt::Failed {
                process: Some(peer.process),
                cause: error.to_string(),
            },
            Err(Refusal::Unproven) => Attempt::Refused(usage(format_args!(
                "{name} has a different {SECRET_VARIABLE}"
            ))),
            Err(Refusal::Mismatch(message)) => Attempt::Refused(usage(message)),
        }
    }

    fn dial_and_greet(&self, peer: Peer) -> Result<Connection, Refusal> {
        let mut stream = dial(&self.shape.addresses[peer.process])?;
        prepare_for_handshake(&stream)?;
        // A call to a free port on loopback can reach itself.
        if stream.local_addr()? == stream.peer_addr()? {
            return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into());
        }
        let role = Role::Caller(peer.purpose);
        let greeting = greet(&mut stream, &self.shape, &self.secret, role)?;
        let stream = match &self.keys {
            Some(keys) => keys.call(stream)?,
            None => Channel::plain(stream),
        };
        Ok(Connection {
            purpose: peer.purpose,
            greeting,
            stream,
        })
    }

    fn greet_caller(&self, mut stream: TcpStream) -> Result<Connection, Refusal> {
        let greeting = greet(&mut stream, &self.shape, &self.secret, Role::Answerer)?;
        let stream = match &self.keys {
            Some(keys) => keys.answer(stream)?,
            None => Channel::plain(stream),
        };
        Ok(Connection {
            purpose: greeting.purpose,
            greeting,
            stream,
        })
    }

    /// Answers one call. A caller without the secret could be anyone, so it cannot end the wait.
    fn answer(&self, stream: TcpStream) {
        let caller = match prepare_for_handshake(&stream).and_then(|()| stream.peer_addr()) {
            Ok(address) => address.ip(),
            Err(error) => {
                tracing::debug!(%error, "cannot answer a caller");
                return;
            }
        };
        let attempt = match self.greet_caller(stream) {
            Ok(connection) => Attempt::Connected(connection),
            Err(Refusal::Stranger(error)) => {
                tracing::debug!(%caller, %error, "a caller did not finish the handshake");
                return;
            }
            Err(Refusal::Unproven) => Attempt::Failed {
                process: None,
                cause: format!("a caller from {caller} had a different {SECRET_VARIABLE}"),
            },
            Err(Refusal::Mismatch(message)) => Attempt::Refused(usage(message)),
        };
        if self.attempts.send(attempt).is_err() {
            tracing::debug!(%caller, "a call came after the wait had ended");
        }
    }
}
