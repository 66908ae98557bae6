//! How two processes prove to each other that they know the cluster's secret, and check that they fit together.
//!
//! Each sends a greeting with a fresh nonce, and then a keyed hash of its role and both greetings. The secret never
//! crosses the wire. What follows is not encrypted.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use ring::hmac;
use serde::{Deserialize, Serialize};

use super::Assignment;
use super::shape::Shape;

pub(super) const SECRET_VARIABLE: &str = "TIDELOAD_CLUSTER_SECRET";
const MAGIC: &[u8; 8] = b"tideload";
const PROTOCOL: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Purpose {
    /// Timely's channels.
    #[default]
    Data,
    /// Plans, notices and heartbeats, between process 0 and another.
    Control,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Greeting {
    protocol: u32,
    build: String,
    processes: usize,
    threads: usize,
    pub process: usize,
    pub purpose: Purpose,
    pub assignment: Assignment,
    nonce: String,
}

pub(super) enum Refusal {
    /// Whatever is there is not Tideload, or went away.
    Stranger(io::Error),
    /// It does not know the secret, so nothing that it says counts.
    Unproven,
    Mismatch(String),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Stranger(error)
    }
}

/// Both ends call this, and both come to the same verdict.
pub(super) fn greet(
    stream: &mut TcpStream,
    shape: &Shape,
    secret: &str,
    purpose: Option<Purpose>,
) -> Result<Greeting, Refusal> {
    let (resources, is_caller) = (&shape.resources, purpose.is_some());
    let ours = Greeting {
        protocol: PROTOCOL,
        build: concat!(
            env!("CARGO_PKG_VERSION"),
            "+",
            env!("TIDELOAD_SOURCE_DIGEST")
        )
        .into(),
        processes: resources.processes,
        threads: resources.threads,
        process: resources.process,
        purpose: purpose.unwrap_or_default(),
        assignment: shape.assignment.clone(),
        nonce: uuid::Uuid::new_v4().to_string(),
    };
    let sent = serde_json::to_vec(&ours).map_err(io::Error::from)?;
    stream.write_all(&[&MAGIC[..], &(sent.len() as u16).to_le_bytes(), &sent].concat())?;
    let mut head = [0; 10];
    stream.read_exact(&mut head)?;
    if !head.starts_with(MAGIC) {
        return Err(io::Error::other("something other than Tideload answers there").into());
    }
    let mut received = vec![0; u16::from_le_bytes([head[8], head[9]]).into()];
    stream.read_exact(&mut received)?;

    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    let proof =
        |by_caller: bool, own: &[u8], other: &[u8]| [&[by_caller.into()], own, other].concat();
    stream.write_all(hmac::sign(&key, &proof(is_caller, &sent, &received)).as_ref())?;
    let mut tag = [0; 32];
    stream.read_exact(&mut tag)?;
    hmac::verify(&key, &proof(!is_caller, &received, &sent), &tag)
        .map_err(|_| Refusal::Unproven)?;

    let theirs: Greeting = serde_json::from_slice(&received).map_err(io::Error::from)?;
    let facts = |of: &Greeting| {
        let (protocol, processes, threads) = (
            of.protocol.to_string(),
            of.processes.to_string(),
            of.threads.to_string(),
        );
        [
            ("protocol version", protocol),
            ("build", of.build.clone()),
            ("-n", processes),
            ("-w", threads),
        ]
    };
    match facts(&theirs)
        .into_iter()
        .zip(facts(&ours))
        .find(|(theirs, ours)| theirs != ours)
    {
        Some(((what, other), (_, own))) => Err(Refusal::Mismatch(format!(
            "process {} has {what} {other}, but process {} has {own}",
            theirs.process, ours.process
        ))),
        None => Ok(theirs),
    }
}
