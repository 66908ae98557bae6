//! How two processes prove that they know the cluster's secret, and check that they fit together.
//!
//! Each sends a greeting with a fresh nonce, and then a keyed hash of its role and both greetings.
//! The secret never crosses the wire. Encryption, if they agree on it, begins after this.

use std::fmt::Display;
use std::io::{self, Read, Write};
use std::net::TcpStream;

use ring::hmac;
use serde::{Deserialize, Serialize};

use super::launcher::Assignment;
use super::shape::Shape;

/// The environment variable that holds the cluster's secret.
pub(super) const SECRET_VARIABLE: &str = "TIDELOAD_CLUSTER_SECRET";
const MAGIC: &[u8; 8] = b"tideload";
const PROTOCOL: u32 = 1;
const BUILD: &str = concat!(
    env!("CARGO_PKG_VERSION"),
    "+",
    env!("TIDELOAD_SOURCE_DIGEST")
);

/// What a connection between two processes is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Purpose {
    /// It carries timely's channels.
    #[default]
    Data,
    /// It carries plans, notices and heartbeats between process 0 and another.
    Control,
}

/// Which end of a connection this process is.
#[derive(Clone, Copy)]
pub(super) enum Role {
    /// It opened the connection, for this purpose.
    Caller(Purpose),
    /// It accepted the connection.
    Answerer,
}

/// What a process says about itself when a connection opens.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Greeting {
    protocol: u32,
    build: String,
    processes: usize,
    threads: usize,
    encrypts: bool,
    /// The index of the process.
    pub process: usize,
    /// What the connection is for. Only the caller's value counts.
    pub purpose: Purpose,
    /// What the process was told to run.
    pub assignment: Assignment,
    nonce: String,
}

/// Why a handshake failed.
pub(super) enum Refusal {
    /// The other end is not Tideload, or went away.
    Stranger(io::Error),
    /// The other end does not know the secret, so nothing that it says counts.
    Unproven,
    /// The processes do not fit together, for the reason in this message.
    Mismatch(String),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Stranger(error)
    }
}

/// Does the handshake, and returns the greeting of the other end.
///
/// Both ends call this, and both come to the same verdict.
pub(super) fn greet(
    stream: &mut TcpStream,
    shape: &Shape,
    secret: &str,
    role: Role,
) -> Result<Greeting, Refusal> {
    let purpose = match role {
        Role::Caller(purpose) => purpose,
        Role::Answerer => Purpose::default(),
    };
    let ours = Greeting {
        protocol: PROTOCOL,
        build: BUILD.to_owned(),
        processes: shape.resources.processes,
        threads: shape.resources.threads,
        process: shape.resources.process,
        encrypts: shape.encrypts,
        purpose,
        assignment: shape.assignment.clone(),
        nonce: uuid::Uuid::new_v4().to_string(),
    };
    let sent = serde_json::to_vec(&ours).map_err(io::Error::from)?;
    send_greeting(stream, &sent)?;
    let received = receive_greeting(stream)?;

    let is_caller = matches!(role, Role::Caller(_));
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    let our_proof = hmac::sign(&key, &signed_bytes(is_caller, &sent, &received));
    stream.write_all(our_proof.as_ref())?;
    let mut their_proof = [0; 32];
    stream.read_exact(&mut their_proof)?;
    let signed_by_them = signed_bytes(!is_caller, &received, &sent);
    if hmac::verify(&key, &signed_by_them, &their_proof).is_err() {
        return Err(Refusal::Unproven);
    }

    let theirs: Greeting = serde_json::from_slice(&received).map_err(io::Error::from)?;
    check_fit(&ours, &theirs)?;
    Ok(theirs)
}

/// Sends the magic bytes, the greeting's length in two bytes, and the greeting.
fn send_greeting(stream: &mut TcpStream, greeting: &[u8]) -> io::Result<()> {
    let mut frame = MAGIC.to_vec();
    frame.extend_from_slice(&(greeting.len() as u16).to_le_bytes());
    frame.extend_from_slice(greeting);
    stream.write_all(&frame)
}

fn receive_greeting(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut header = [0; 10];
    stream.read_exact(&mut header)?;
    if !header.starts_with(MAGIC) {
        return Err(io::Error::other(
            "something other than Tideload answers there",
        ));
    }
    let length = u16::from_le_bytes([header[8], header[9]]);
    let mut greeting = vec![0; usize::from(length)];
    stream.read_exact(&mut greeting)?;
    Ok(greeting)
}

/// Returns what one end signs. Its role is part of that, so that a proof is of no use when it is
/// sent back to its maker.
fn signed_bytes(is_caller: bool, own_greeting: &[u8], other_greeting: &[u8]) -> Vec<u8> {
    let mut bytes = vec![u8::from(is_caller)];
    bytes.extend_from_slice(own_greeting);
    bytes.extend_from_slice(other_greeting);
    bytes
}

/// Fails with the first thing that must be the same in both processes, and is not.
fn check_fit(ours: &Greeting, theirs: &Greeting) -> Result<(), Refusal> {
    let mismatch = |what: &str, other: &dyn Display, own: &dyn Display| {
        Refusal::Mismatch(format!(
            "process {} has {what} {other}, but process {} has {own}",
            theirs.process, ours.process
        ))
    };
    if theirs.protocol != ours.protocol {
        return Err(mismatch(
            "protocol version",
            &theirs.protocol,
            &ours.protocol,
        ));
    }
    if theirs.build != ours.build {
        return Err(mismatch("build", &theirs.build, &ours.build));
    }
    if theirs.processes != ours.processes {
        return Err(mismatch("-n", &theirs.processes, &ours.processes));
    }
    if theirs.threads != ours.threads {
        return Err(mismatch("-w", &theirs.threads, &ours.threads));
    }
    if theirs.encrypts != ours.encrypts {
        let word = |encrypts: bool| if encrypts { "on" } else { "off" };
        return Err(mismatch(
            "--encryption",
            &word(theirs.encrypts),
            &word(ours.encrypts),
        ));
    }
    Ok(())
}
