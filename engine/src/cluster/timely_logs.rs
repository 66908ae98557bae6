//! Sends timely's own events to the addresses in its customary variables, for the tools that read them.

use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tideload_base::Result;
use timely::communication::Hooks;
use timely::dataflow::operators::capture::EventWriter;
use timely::logging::{BatchLogger, TimelyEventBuilder};
use timely::logging_core::Logger;
use timely::worker::Worker;

use super::shape::usage;

/// Each timely thread opens one connection to this address.
pub(super) const WORKER_VARIABLE: &str = "TIMELY_WORKER_LOG_ADDR";
/// Each thread that sends to or receives from another process opens one to this.
const COMMUNICATION_VARIABLE: &str = "TIMELY_COMM_LOG_ADDR";

/// A reader that goes away must not fail the load, and timely panics if a write does.
struct Forgiving(TcpStream);

impl Write for Forgiving {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(self.0.write(bytes).unwrap_or(bytes.len()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Connects to the address in a variable, if it is set.
pub(super) fn connect(variable: &str) -> Result<Option<TcpStream>> {
    let Ok(address) = std::env::var(variable) else {
        return Ok(None);
    };
    match TcpStream::connect(&address) {
        Ok(stream) => Ok(Some(stream)),
        Err(error) => Err(usage(format_args!(
            "cannot connect to {address}, which {variable} names: {error}"
        ))),
    }
}

pub(super) fn log_worker(worker: &Worker, stream: TcpStream) {
    let mut logger = BatchLogger::new(EventWriter::new(Forgiving(stream)));
    if let Some(mut register) = worker.log_register() {
        register.insert::<TimelyEventBuilder, _>("timely", move |time, events| {
            logger.publish_batch(time, events)
        });
    }
}

pub(super) fn log_communication(hooks: &mut Hooks, processes: usize) -> Result<()> {
    let mut streams = Vec::new();
    for _ in 0..2 * (processes - 1) {
        streams.extend(connect(COMMUNICATION_VARIABLE)?);
    }
    let streams = Mutex::new(streams);
    hooks.log_fn = Arc::new(move |_| {
        let stream = streams.lock().ok()?.pop()?;
        let mut logger = BatchLogger::new(EventWriter::new(Forgiving(stream)));
        Some(Logger::new(
            Instant::now(),
            Duration::ZERO,
            move |time, events| logger.publish_batch(time, events),
        ))
    });
    Ok(())
}
