//! Connects every process to every other before a deadline. Each calls those before it and answers those after it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};
use std::{io, thread};

use tideload_base::{Error, ErrorKind, Result};

use super::Assignment;
use super::handshake::{Greeting, Purpose, Refusal, SECRET_VARIABLE, greet};
use super::shape::{Shape, usage};

const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(5);

pub(super) type Sockets = BTreeMap<(Purpose, usize), TcpStream>;

enum News {
    Connected(Purpose, Greeting, TcpStream),
    /// Why a process, or an unknown caller, has not got through so far.
    Setback(Option<usize>, String),
    Refused(Error),
}

fn is_loopback(address: &str) -> bool {
    address.starts_with("localhost:")
        || address
            .parse()
            .is_ok_and(|address: std::net::SocketAddr| address.ip().is_loopback())
}

/// Without a secret anyone who can reach a port could join, so only loopback may go without.
pub(super) fn secret(shape: &Shape) -> Result<String> {
    let secret = std::env::var(SECRET_VARIABLE).unwrap_or_default();
    match shape
        .addresses
        .iter()
        .find(|address| secret.is_empty() && !is_loopback(address))
    {
        Some(address) => Err(usage(format_args!(
            "{address} is not on loopback: set {SECRET_VARIABLE} to the same text on every host"
        ))),
        None => Ok(secret),
    }
}

/// A pod's own name may take a while to resolve.
pub(super) fn listen(shape: &Shape) -> Result<TcpListener> {
    let (address, start) = (&shape.addresses[shape.resources.process], Instant::now());
    while address.to_socket_addrs().is_err() && start.elapsed() < shape.connect_timeout {
        thread::sleep(Duration::from_millis(250));
    }
    let bind = || match address.to_socket_addrs()?.next() {
        // Debian maps a host's own name to loopback, where no other host could call.
        Some(own) if own.ip().is_loopback() && !is_loopback(address) => {
            TcpListener::bind((std::net::Ipv4Addr::UNSPECIFIED, own.port()))
        }
        _ => TcpListener::bind(address),
    };
    bind().map_err(|error| {
        Error::new(
            ErrorKind::Cluster,
            format_args!("cannot listen on {address}: {error}"),
        )
    })
}

/// `check` may end the wait early.
pub(super) fn connect(
    shape: &Shape,
    listener: TcpListener,
    secret: &str,
    mut check: impl FnMut(&Sockets) -> Result<()>,
) -> Result<Sockets> {
    let (own, deadline) = (
        shape.resources.process,
        Instant::now() + shape.connect_timeout,
    );
    let others = || (0..shape.resources.processes).filter(|process| *process != own);
    let control = others()
        .filter(|process| own == 0 || *process == 0)
        .map(|process| (Purpose::Control, process));
    let mut missing: BTreeSet<_> = others()
        .map(|process| (Purpose::Data, process))
        .chain(control)
        .collect();
    let (sender, news) = channel();
    for &(purpose, process) in missing.iter().filter(|(_, process)| *process < own) {
        let (shape, secret, sender) = (shape.clone(), secret.to_owned(), sender.clone());
        thread::spawn(move || call(&shape, &secret, (purpose, process), deadline, &sender));
    }
    listener.set_nonblocking(true).map_err(Error::internal)?;
    let (mut sockets, mut setbacks) = (Sockets::new(), BTreeMap::new());
    let mut differing = BTreeSet::new();
    while let Some(&(_, late)) = missing.first() {
        // A caller that says nothing must not keep the others waiting.
        while let Ok((stream, _)) = listener.accept() {
            let (shape, secret, sender) = (shape.clone(), secret.to_owned(), sender.clone());
            thread::spawn(move || {
                answer(stream, &shape, &secret).map(|news| _ = sender.send(news))
            });
        }
        match news.recv_timeout(POLL) {
            Ok(News::Connected(
                purpose,
                Greeting {
                    process,
                    assignment,
                    ..
                },
                stream,
            )) => {
                if !missing.remove(&(purpose, process)) {
                    return Err(usage(format_args!("two processes have -p {process}")));
                }
                if assignment.differs_from(&shape.assignment) {
                    differing.insert(process);
                }
                stream.set_read_timeout(None).map_err(Error::internal)?;
                sockets.insert((purpose, process), stream);
            }
            Ok(News::Setback(process, cause)) => _ = setbacks.insert(process, cause),
            Ok(News::Refused(error)) => return Err(error),
            Err(_) => check(&sockets)?,
        }
        if Instant::now() > deadline {
            let cause = setbacks
                .get(&Some(late))
                .or(setbacks.get(&None))
                .map(|cause| format!(": {cause}"));
            let (name, seconds) = (shape.name(late), shape.connect_timeout.as_secs());
            let message = format!(
                "{name} did not connect within {seconds} s{}",
                cause.unwrap_or_default()
            );
            return Err(Error::new(ErrorKind::Cluster, message));
        }
    }
    // This waits until all have met, so that each rank can give the cause.
    match differing.first() {
        Some(other) => Err(Assignment::refusal(own, *other)),
        None => Ok(sockets),
    }
}

/// Whether the peer has closed its end, however much is unread. It does not block, nor disturb a reader.
pub(crate) fn has_hung_up(socket: &TcpStream) -> bool {
    let mut watched = libc::pollfd {
        fd: socket.as_raw_fd(),
        events: libc::POLLRDHUP,
        revents: 0,
    };
    // SAFETY: the pointer is to one pollfd, whose descriptor is open while `socket` is borrowed.
    unsafe { libc::poll(&mut watched, 1, 0) > 0 }
}

fn prepare(stream: &TcpStream) -> io::Result<()> {
    stream.set_nonblocking(false)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(GREETING_TIMEOUT))
}

fn call(
    shape: &Shape,
    secret: &str,
    (purpose, process): (Purpose, usize),
    deadline: Instant,
    sender: &Sender<News>,
) {
    let attempt = || -> Result<_, Refusal> {
        let mut reached = Err(io::Error::other("the name has no address"));
        for address in shape.addresses[process].to_socket_addrs()? {
            reached = reached.or_else(|_| TcpStream::connect_timeout(&address, GREETING_TIMEOUT));
        }
        let mut stream = reached?;
        prepare(&stream)?;
        // A call to a free port on loopback can reach itself.
        if stream.local_addr()? == stream.peer_addr()? {
            return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into());
        }
        greet(&mut stream, shape, secret, Some(purpose)).map(|greeting| (greeting, stream))
    };
    let (name, mut pause) = (shape.name(process), POLL);
    while Instant::now() < deadline {
        let news = match attempt() {
            Ok((greeting, stream)) if greeting.process == process => {
                News::Connected(purpose, greeting, stream)
            }
            Ok((other, _)) => News::Refused(usage(format_args!(
                "{name} has -p {}: the host files differ",
                other.process
            ))),
            Err(Refusal::Stranger(error)) => News::Setback(Some(process), error.to_string()),
            Err(Refusal::Unproven) => News::Refused(usage(format_args!(
                "{name} has a different {SECRET_VARIABLE}"
            ))),
            Err(Refusal::Mismatch(what)) => News::Refused(usage(what)),
        };
        let is_final = !matches!(news, News::Setback(..));
        if sender.send(news).is_err() || is_final {
            return;
        }
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(200));
    }
}

/// A caller without the secret cannot end the wait: it could be anyone.
fn answer(mut stream: TcpStream, shape: &Shape, secret: &str) -> Option<News> {
    let caller = prepare(&stream)
        .and_then(|()| stream.peer_addr())
        .ok()?
        .ip();
    match greet(&mut stream, shape, secret, None) {
        Ok(greeting) => Some(News::Connected(greeting.purpose, greeting, stream)),
        Err(Refusal::Stranger(_)) => None,
        Err(Refusal::Unproven) => Some(News::Setback(
            None,
            format!("a caller from {caller} had a different {SECRET_VARIABLE}"),
        )),
        Err(Refusal::Mismatch(what)) => Some(News::Refused(usage(what))),
    }
}
