//! The control connection between process 0 and another process. Threads of its own serve it, so that a busy worker
//! delays no heartbeat, and a frozen peer blocks no sender.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tideload_base::Error;
use tideload_operators::{Notice, Progress};
use tideload_planner::LoadPlan;

const HEARTBEAT: Duration = Duration::from_millis(250);
const SILENCE_LIMIT: Duration = Duration::from_secs(15);

pub(super) type JobId = u64;

#[derive(Serialize, Deserialize)]
pub(super) enum Frame {
    Run(JobId, Arc<LoadPlan>),
    Notice(JobId, Notice),
    /// From process 0: do you see this file? And the answer.
    Probe(String),
    Seen(String, bool),
    /// Process 0 is done with the job.
    Forget(JobId),
    Heartbeat(Vec<(JobId, Progress)>),
    /// To process 0: a worker here has failed beyond repair.
    Broken(Error),
    /// From process 0: end as it does.
    Exit(Option<Error>),
}

impl Frame {
    /// Encoded once, however many processes get it.
    pub(super) fn encode(&self) -> Arc<[u8]> {
        let json = serde_json::to_vec(self).expect("a frame is plain data");
        [&(json.len() as u64).to_le_bytes()[..], &json]
            .concat()
            .into()
    }
}

/// Sends until it is given an empty frame, or the connection fails.
pub(super) fn send_all(
    mut stream: TcpStream,
    frames: Receiver<Arc<[u8]>>,
    heartbeat: impl Fn() -> Frame,
) -> io::Result<()> {
    let mut due = Instant::now();
    stream.set_write_timeout(Some(2 * SILENCE_LIMIT))?;
    loop {
        if Instant::now() >= due {
            stream.write_all(&heartbeat().encode())?;
            due = Instant::now() + HEARTBEAT;
        }
        match frames.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Ok(frame) if !frame.is_empty() => stream.write_all(&frame)?,
            Err(RecvTimeoutError::Timeout) => {}
            _ => return stream.shutdown(Shutdown::Write),
        }
    }
}

/// Receives until the peer is gone, and says how it went.
pub(super) fn receive_all(stream: TcpStream, mut handle: impl FnMut(Frame)) -> String {
    let mut receive = || -> io::Result<std::convert::Infallible> {
        stream.set_read_timeout(Some(SILENCE_LIMIT))?;
        let mut reader = BufReader::new(&stream);
        loop {
            let (mut length, mut json) = ([0; 8], Vec::new());
            reader.read_exact(&mut length)?;
            reader
                .by_ref()
                .take(u64::from_le_bytes(length))
                .read_to_end(&mut json)?;
            handle(serde_json::from_slice(&json)?);
        }
    };
    let Err(error) = receive();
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
