//! This process's part of a cluster: its timely threads, and its control connections.
//!
//! Timely neither notices a frozen peer nor survives a dead one. So a lost process or a panic breaks the cluster,
//! and every job ends with the one error that names it. No operator ever touches the state that is kept here.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use tideload_base::{Error, ErrorKind, Result, STACK_BYTES, catch_panic};
use tideload_catalog::ExistingFiles;
use tideload_operators::{Event, Job, Seat, follow};
use tideload_planner::LoadPlan;
use timely::communication::AllocatorBuilder;
use timely::communication::allocator::zero_copy::stream::Stream;

use super::connect::Sockets;
use super::handshake::Purpose;
use super::host::JobHost;
use super::link::{self, Frame, Link, Outgoing};
use super::secure::Channel;
use super::shape::Shape;
use super::timely_logs;
use super::workers;

/// How long an ending process waits for its workers to delete their unfinished files, and for its peers to hear.
const GRACE: Duration = Duration::from_secs(3);

pub(super) struct Process {
    pub shape: Shape,
    /// Process 0 has a link to every other process, and each of those has one to process 0.
    pub links: BTreeMap<usize, Link>,
    data_sockets: Vec<TcpStream>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
pub(super) struct State {
    threads: Vec<TimelyThread>,
    pub running_threads: usize,
    pub open_links: usize,
    /// In process 0: who to tell, for each running job, if the cluster breaks.
    pub watchers: HashMap<u64, Sender<Event>>,
    pub last_job: u64,
    /// Each process's answer to a probe, by the probe's path.
    pub probes: HashMap<String, BTreeMap<usize, bool>>,
    /// Why the cluster takes no more jobs. It is `Ok` if the cluster ended in good order.
    pub end: Option<Result<()>>,
}

struct TimelyThread {
    seats: Sender<Seat>,
    thread: Thread,
}

fn cannot_start(error: io::Error) -> Error {
    Error::new(
        ErrorKind::Usage,
        format_args!("cannot start a thread: {error}"),
    )
}

impl Process {
    pub(super) fn start(shape: Shape, mut sockets: Sockets) -> Result<Arc<Self>> {
        let resources = shape.resources.clone();
        let mut timely_sockets = Vec::new();
        let mut data_sockets = Vec::new();
        for other in 0..resources.processes {
            let socket = sockets.remove(&(Purpose::Data, other));
            if let Some(socket) = &socket {
                data_sockets.push(socket.socket.try_clone().map_err(Error::internal)?);
            }
            timely_sockets.push(socket);
        }
        let mut links = BTreeMap::new();
        let mut connections = Vec::new();
        for ((_, other), stream) in sockets {
            let (link, queue) = Link::new();
            links.insert(other, link);
            connections.push((other, stream, queue));
        }
        let process = Arc::new(Self {
            shape,
            links,
            data_sockets,
            state: Mutex::default(),
            changed: Condvar::new(),
        });
        for (thread, allocator) in workers::allocators(&resources, timely_sockets)?
            .into_iter()
            .enumerate()
        {
            process.start_thread(thread, allocator)?;
        }
        for (other, stream, queue) in connections {
            process.start_link(other, stream, queue)?;
        }
        Ok(process)
    }

    fn start_thread(self: &Arc<Self>, thread: usize, allocator: AllocatorBuilder) -> Result<()> {
        let resources = &self.shape.resources;
        let name =
            match resources.worker_at(resources.process * resources.peers_per_process() + thread) {
                Some(worker) => format!("worker {worker}"),
                None => "the coordinator".to_owned(),
            };
        let log = timely_logs::connect(timely_logs::WORKER_VARIABLE)?;
        let (seats, receiver) = crossbeam_channel::unbounded();
        let process = self.clone();
        self.state().running_threads += 1;
        let builder = thread::Builder::new()
            .name(name.clone())
            .stack_size(STACK_BYTES);
        let started = builder.spawn(move || {
            let outcome = catch_panic(|| workers::work(allocator, receiver, log));
            process.state().running_threads -= 1;
            process.changed.notify_all();
            if let Err(panic) = outcome {
                process.break_for_panic(&name, &panic);
            }
        });
        let thread = started.map_err(cannot_start)?.thread().clone();
        self.state().threads.push(TimelyThread { seats, thread });
        Ok(())
    }

    fn start_link(
        self: &Arc<Self>,
        other: usize,
        stream: Channel,
        queue: Receiver<Outgoing>,
    ) -> Result<()> {
        let writer = stream.try_clone().map_err(Error::internal)?;
        self.state().open_links += 1;
        let send = move || {
            if let Err(error) = link::send_all(writer, queue) {
                tracing::debug!(process = other, %error, "a control connection has failed");
            }
        };
        thread::Builder::new().spawn(send).map_err(cannot_start)?;
        let process = self.clone();
        let receive = move || {
            let how = link::receive_all(stream, |frame| process.receive(other, frame));
            process.state().open_links -= 1;
            let message = format!("{} {how}", process.shape.name(other));
            process.end(Err(Error::new(ErrorKind::Cluster, message)));
        };
        thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(receive)
            .map_err(cannot_start)?;
        Ok(())
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn wait_for(&self, is_done: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        self.changed
            .wait_while(self.state(), |state| !is_done(state))
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Like [`Self::wait_for`], but it gives up after a few seconds.
    pub(super) fn wait_briefly(&self, is_done: impl Fn(&State) -> bool) {
        drop(
            self.changed
                .wait_timeout_while(self.state(), GRACE, |state| !is_done(state)),
        );
    }

    pub(super) fn broadcast(&self, frame: &Frame) {
        if self.links.is_empty() {
            return;
        }
        let encoded = frame.encode();
        for link in self.links.values() {
            link.send(&encoded);
        }
    }

    pub(super) fn new_job(
        &self,
        plan: Arc<LoadPlan>,
        existing: &[Option<ExistingFiles>],
    ) -> Arc<Job> {
        let resources = self.shape.resources.clone();
        let host = Box::new(JobHost::new(
            plan.clone(),
            existing,
            resources.scratch.clone(),
        ));
        Arc::new(Job {
            plan,
            host,
            resources,
        })
    }

    /// Gives each timely thread its seat in a job. Holding the state keeps the jobs in one order on all threads.
    pub(super) fn start_job(&self, state: &State, seats: Vec<Seat>) {
        self.shape.resources.jobs.fetch_add(1, Ordering::Relaxed);
        for (timely, seat) in state.threads.iter().zip(seats) {
            if timely.seats.send(seat).is_ok() {
                timely.thread.unpark();
            }
        }
    }

    /// Lets the other jobs have the memory of one that is over.
    pub(super) fn end_job(&self) {
        self.shape.resources.jobs.fetch_sub(1, Ordering::Relaxed);
    }

    fn receive(&self, from: usize, frame: Frame) {
        match frame {
            Frame::Run(plan) => {
                let seats = follow(self.new_job(plan, &[]));
                self.start_job(&self.state(), seats);
            }
            Frame::JobEnded => self.end_job(),
            Frame::Probe(path) => {
                let is_seen = std::fs::File::open(&path).is_ok();
                self.links[&from].send(&Frame::Probed { path, is_seen }.encode());
            }
            Frame::Probed { path, is_seen } => {
                if let Some(answers) = self.state().probes.get_mut(&path) {
                    answers.insert(from, is_seen);
                }
                self.changed.notify_all();
            }
            Frame::Heartbeat => {}
            Frame::Broken(error) | Frame::Exit(Some(error)) => self.end(Err(error)),
            Frame::Exit(None) => self.end(Ok(())),
        }
    }

    fn break_for_panic(&self, thread: &str, panic: &str) {
        let process = self.shape.resources.process;
        // Timely has no error for a lost peer. Its queues panic, and only this word tells that from a bug of ours.
        let error = if panic.contains("poisoned") {
            // The control connection is about to say which peer it was.
            self.wait_briefly(|state| state.end.is_some());
            Error::new(
                ErrorKind::Cluster,
                format_args!("{} lost a connection", self.shape.name(process)),
            )
        } else {
            Error::internal(format_args!(
                "{thread} of process {process} panicked: {panic}"
            ))
        };
        match self.links.get(&0) {
            Some(leader) => leader.send(&Frame::Broken(error).encode()),
            None => self.end(Err(error)),
        }
    }

    /// Ends the timely threads, and with them every job. The first cause stands.
    pub(super) fn end(&self, cause: Result<()>) {
        let mut state = self.state();
        let cause = state.end.get_or_insert(cause).clone();
        let threads = std::mem::take(&mut state.threads);
        let watchers = std::mem::take(&mut state.watchers);
        drop(state);

        let error = cause.err().unwrap_or(Error::new(
            ErrorKind::Interrupted,
            "the workers were shut down",
        ));
        for watcher in watchers.into_values() {
            if watcher.send(Event::Lost(error.clone())).is_err() {
                tracing::debug!("a job has ended just before its cluster");
            }
        }
        for timely in threads {
            drop(timely.seats);
            timely.thread.unpark();
        }
        for socket in &self.data_sockets {
            if let Err(error) = socket.shutdown(Shutdown::Both) {
                tracing::debug!(%error, "a data connection was closed already");
            }
        }
        self.changed.notify_all();
    }
}
