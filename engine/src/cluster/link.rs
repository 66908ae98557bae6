//! The control connection between process 0 and another process. It carries plans and heartbeats, and nothing of a
//! running job. Threads of its own serve it, so that a busy worker delays no heartbeat, and a frozen peer blocks no
//! sender.

use std::convert::Infallible;
use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use serde::{Deserialize, Serialize};
use tideload_base::Error;
use tideload_planner::LoadPlan;

use super::secure::Channel;

const HEARTBEAT: Duration = Duration::from_millis(250);
const SILENCE_LIMIT: Duration = Duration::from_secs(15);

#[derive(Serialize, Deserialize)]
pub(super) enum Frame {
    /// From process 0: run this plan.
    Run(Arc<LoadPlan>),
    /// From process 0: one of the jobs is over, so the others can have its memory.
    JobEnded,
    /// From process 0: do you see the file at this path?
    Probe(String),
    /// The answer to a probe.
    Probed {
        path: String,
        is_seen: bool,
    },
    Heartbeat,
    /// To process 0: a worker here has failed beyond repair.
    Broken(Error),
    /// From process 0: end as it does.
    Exit(Option<Error>),
}

/// A frame as it is sent: its length, and then its JSON.
#[derive(Clone)]
pub(super) struct Encoded(Arc<[u8]>);

impl Frame {
    /// A frame is encoded once, however many processes get it.
    pub(super) fn encode(&self) -> Encoded {
        let json = serde_json::to_vec(self).expect("a frame is plain data");
        let length = (json.len() as u64).to_le_bytes();
        Encoded([&length[..], &json].concat().into())
    }
}

pub(super) enum Outgoing {
    Frame(Encoded),
    Close,
}

/// The way to another process.
pub(super) struct Link(Sender<Outgoing>);

impl Link {
    /// Also returns the queue that [`send_all`] takes.
    pub(super) fn new() -> (Self, Receiver<Outgoing>) {
        let (sender, queue) = crossbeam_channel::unbounded();
        (Self(sender), queue)
    }

    pub(super) fn send(&self, frame: &Encoded) {
        self.push(Outgoing::Frame(frame.clone()));
    }

    /// Closes our half of the connection, after the frames that are waiting.
    pub(super) fn close(&self) {
        self.push(Outgoing::Close);
    }

    fn push(&self, outgoing: Outgoing) {
        // The thread that receives from the process reports its loss.
        if self.0.send(outgoing).is_err() {
            tracing::debug!("a frame is for a process that is gone");
        }
    }
}

/// Sends until the link is closed, or the connection fails.
pub(super) fn send_all(mut stream: Channel, queue: Receiver<Outgoing>) -> io::Result<()> {
    stream.socket.set_write_timeout(Some(2 * SILENCE_LIMIT))?;
    let heartbeat = Frame::Heartbeat.encode();
    loop {
        match queue.recv_timeout(HEARTBEAT) {
            Ok(Outgoing::Frame(frame)) => stream.write_all(&frame.0)?,
            Err(RecvTimeoutError::Timeout) => stream.write_all(&heartbeat.0)?,
            Ok(Outgoing::Close) | Err(RecvTimeoutError::Disconnected) => {
                return stream.socket.shutdown(Shutdown::Write);
            }
        }
    }
}

fn receive_frames(stream: Channel, mut handle: impl FnMut(Frame)) -> io::Result<Infallible> {
    stream.socket.set_read_timeout(Some(SILENCE_LIMIT))?;
    let mut reader = BufReader::new(stream);
    loop {
        let mut length = [0; 8];
        reader.read_exact(&mut length)?;
        let mut json = Vec::new();
        reader
            .by_ref()
            .take(u64::from_le_bytes(length))
            .read_to_end(&mut json)?;
        handle(serde_json::from_slice(&json)?);
    }
}

/// Receives until the peer is gone. Returns the end of a sentence that says how it went.
pub(super) fn receive_all(stream: Channel, handle: impl FnMut(Frame)) -> String {
    let Err(error) = receive_frames(stream, handle);
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
            format!(
                "has been silent for {} s: it is frozen, or cut off",
                SILENCE_LIMIT.as_secs()
            )
        }
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => {
            "has ended unexpectedly".to_owned()
        }
        _ => format!("was lost: {error}"),
    }
}
