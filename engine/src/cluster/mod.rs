//! The workers of all processes, as one thing that runs plans.
//!
//! Process 0 sends each plan to the others, which do nothing but follow. All else about a job travels through timely.

mod connect;
mod handshake;
mod host;
mod io_threads;
mod launcher;
mod link;
mod probe;
mod process;
mod runner;
mod secure;
mod shape;
mod spawn;
mod timely_logs;
mod trim;
mod unwritten;
mod workers;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use tideload_base::{Error, ErrorKind, Result};
use tideload_catalog::StoredTable;
use tideload_operators::{Controls, Event, Resources, lead};
use tideload_planner::{Settings, Wire};

use self::connect::Sockets;
pub(crate) use self::connect::has_hung_up;
#[cfg(test)]
pub(crate) use self::host::JobHost;
pub(crate) use self::launcher::Assignment;
use self::link::Frame;
use self::process::Process;
pub(crate) use self::runner::{Batches, Launch, Runner, RunningJob};
use self::shape::Shape;
pub(crate) use self::shape::usage;
pub use self::shape::{Encryption, WorkerFlags};
pub(crate) use self::workers::quieten_reported_panics;

pub(crate) struct Cluster {
    process: Arc<Process>,
    /// Whether every other process has proved that it knows a secret.
    is_authenticated: bool,
    children: Mutex<spawn::Children>,
}

impl WorkerFlags {
    /// Whether this is process 0, which runs the statements.
    pub(crate) fn is_leader(&self) -> bool {
        self.process.unwrap_or(0) == 0 && !self.is_spawned()
    }

    /// Returns the index of this process and the address of each process, from these flags and the variables of a
    /// launcher.
    pub fn locate(&self) -> Result<(usize, Vec<String>)> {
        let flags = self
            .clone()
            .under_launcher(|name| std::env::var(name).ok())?;
        Ok((flags.process.unwrap_or(0), flags.addresses()?))
    }

    /// Whether `--spawn` started this process.
    pub(crate) fn is_spawned(&self) -> bool {
        self.spawn.is_some() && spawn::is_child()
    }
}

/// Fails if a process has left while the others are still meeting. It will call anew, and so must all, to meet it.
fn check_none_left(shape: &Shape, sockets: &Sockets) -> Result<()> {
    for ((_, other), socket) in sockets {
        if has_hung_up(&socket.socket) {
            return Err(Error::new(
                ErrorKind::Cluster,
                format_args!("{} left", shape.name(*other)),
            ));
        }
    }
    Ok(())
}

impl Cluster {
    /// Starts this process's threads, once it has met all the other processes.
    pub(crate) fn start(flags: &WorkerFlags) -> Result<Self> {
        // Wrong flags are refused before any process is started.
        let mut shape = flags.shape(flags.addresses()?, flags.process.unwrap_or(0))?;
        let mut children = spawn::Children::default();
        let mut sockets = Sockets::new();
        let mut is_authenticated = true;
        if shape.resources.processes > 1 {
            let listener;
            let secret;
            if flags.spawn.is_some() {
                let place = match spawn::inherited()? {
                    Some(place) => place,
                    None => children.spawn(flags.count()?)?,
                };
                shape = flags.shape(place.addresses, place.process)?;
                listener = place.listener;
                secret = place.secret;
            } else {
                secret = connect::secret(&shape)?;
                listener = connect::listen(&shape)?;
            }
            is_authenticated = !secret.is_empty();
            sockets = connect::connect(&shape, listener, &secret, |sockets| {
                if flags.forms_again {
                    check_none_left(&shape, sockets)?;
                }
                children.check()
            })?;
        }
        if flags.owns_process {
            trim::start(shape.resources.worker_memory * shape.resources.threads)?;
        }
        Ok(Self {
            process: Process::start(shape, sockets)?,
            is_authenticated,
            children: children.into(),
        })
    }

    /// Serves process 0 until it ends, and ends as it does.
    pub(crate) fn follow(self) -> Result<()> {
        let end = self.ended();
        if end.is_err() {
            self.process
                .wait_briefly(|state| state.running_threads == 0);
        }
        for link in self.process.links.values() {
            link.close();
        }
        end
    }
}

impl Runner for Cluster {
    fn resources(&self) -> &Resources {
        &self.process.shape.resources
    }

    fn check_settings(&self, settings: &Settings) -> Result<()> {
        let last = self.resources().workers() - 1;
        if let Some(worker) = settings.slow_worker
            && worker > last
        {
            return Err(Error::statement(format_args!(
                "slow_worker is {worker}, but the last worker is {last}"
            )));
        }
        if settings.wire == Wire::Abomonation && !self.is_authenticated {
            let variable = handshake::SECRET_VARIABLE;
            return Err(Error::statement(format_args!(
                "wire = abomonation trusts its peers: set {variable}"
            )));
        }
        Ok(())
    }

    fn check_shared(&self, tables: &[StoredTable]) -> Result<()> {
        probe::check_shared(&self.process, tables)
    }

    fn launch(&self, launch: Launch) -> Result<Box<dyn RunningJob>> {
        let process = &self.process;
        let (sender, events) = crossbeam_channel::unbounded();
        let job = process.new_job(launch.plan.clone(), &launch.existing);
        let (seats, controls) = lead(job, launch.inputs, launch.batches, sender.clone());

        // The state is held throughout, so that all processes get all plans in one order.
        let mut state = process.state();
        if let Some(end) = &state.end {
            end.clone()?;
            return Err(Error::new(
                ErrorKind::Interrupted,
                "the workers were shut down",
            ));
        }
        state.last_job += 1;
        let id = state.last_job;
        state.watchers.insert(id, sender);
        process.broadcast(&Frame::Run(launch.plan));
        process.start_job(&state, seats);
        Ok(Box::new(Launched {
            id,
            process: process.clone(),
            events,
            controls,
            began: Instant::now(),
        }))
    }

    fn check(&self) -> Result<()> {
        self.process.state().end.clone().unwrap_or(Ok(()))
    }

    fn ended(&self) -> Result<()> {
        self.process
            .wait_for(|state| state.end.is_some())
            .end
            .clone()
            .unwrap_or(Ok(()))
    }

    fn finish(&self, error: Option<&Error>) {
        let process = &self.process;
        process.state().end.get_or_insert(Ok(()));
        process.broadcast(&Frame::Exit(error.cloned()));
        for link in process.links.values() {
            link.close();
        }
        process.wait_briefly(|state| state.open_links == 0);
        process.end(Ok(()));
        if let Ok(mut children) = self.children.lock() {
            *children = spawn::Children::default();
        }
    }
}

struct Launched {
    id: u64,
    process: Arc<Process>,
    events: Receiver<Event>,
    controls: Controls,
    began: Instant,
}

impl RunningJob for Launched {
    fn next_event(&mut self, timeout: Duration) -> Option<Event> {
        match self.events.recv_timeout(timeout) {
            Ok(event) => Some(event),
            Err(error) if error.is_timeout() => None,
            Err(_) => Some(Event::Lost(Error::internal("the job vanished"))),
        }
    }

    fn controls(&self) -> &Controls {
        &self.controls
    }

    fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        self.process.state().watchers.remove(&self.id);
        self.process.end_job();
        self.process.broadcast(&Frame::JobEnded);
        // If the cluster has broken, its workers are deleting their unfinished files.
        self.process
            .wait_briefly(|state| state.end.is_none() || state.running_threads == 0);
    }
}
