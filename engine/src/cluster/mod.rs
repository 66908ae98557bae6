//! The workers of all processes, as one thing that runs plans.
//!
//! Process 0 sends each plan to the others, which do nothing but follow. Timely neither notices a frozen peer nor
//! survives a dead one, so a lost process or a panic breaks the cluster: every job ends with the one error that names it.

mod connect;
mod handshake;
mod host;
mod launcher;
mod link;
mod probe;
mod shape;
mod spawn;
mod workers;

use std::collections::{BTreeMap, HashMap};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, Thread};
use std::time::Duration;

use tideload_base::{Error, ErrorKind, Result, STACK_BYTES, catch_panic};
use tideload_operators::{Event, Job, Progress, Resources};
use tideload_planner::{LoadPlan, Settings, Wire};

pub(crate) use self::connect::has_hung_up;
use self::handshake::Purpose;
pub(crate) use self::host::Batches;
use self::host::JobHost;
pub(crate) use self::launcher::Assignment;
use self::link::{Frame, JobId};
use self::shape::Shape;
pub use self::shape::WorkerFlags;
pub(crate) use self::shape::usage;
pub(crate) use self::workers::quieten_reported_panics;

/// How long an ending process waits for its workers to delete their unfinished files, and for its peers to hear.
const GRACE: Duration = Duration::from_secs(3);

/// By process.
type Links = Arc<BTreeMap<usize, Sender<Arc<[u8]>>>>;

pub(crate) enum News {
    Event(Event),
    /// The job will send nothing more.
    Lost(Error),
}

pub(crate) struct Cluster {
    shared: Arc<Shared>,
    /// Whether every other process has proved that it knows a secret.
    is_authenticated: bool,
    children: Mutex<spawn::Children>,
}

struct Shared {
    shape: Shape,
    links: Links,
    data_sockets: Vec<TcpStream>,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    workers: Vec<(Sender<Arc<Job>>, Thread)>,
    running_workers: usize,
    open_links: usize,
    jobs: HashMap<JobId, Running>,
    /// How many there are, for them to divide the memory by.
    sharers: Arc<AtomicUsize>,
    last_job: JobId,
    /// By file: each process's answer.
    probes: HashMap<String, BTreeMap<usize, bool>>,
    /// Why the cluster takes no more jobs: `Ok` if it ended in good order.
    end: Option<Result<()>>,
}

struct Running {
    job: Arc<Job>,
    news: Option<Sender<News>>,
    /// By process.
    elsewhere: HashMap<usize, Progress>,
}

/// A job that the cluster is running, as process 0 sees it.
pub(crate) struct Launched {
    pub job: Arc<Job>,
    pub news: Receiver<News>,
    id: JobId,
    shared: Arc<Shared>,
}

impl WorkerFlags {
    /// Whether this is process 0, which runs the statements.
    pub(crate) fn is_leader(&self) -> bool {
        self.process.unwrap_or(0) == 0 && !self.is_spawned()
    }

    /// The index of this process and the address of each, from these flags and the variables of a launcher.
    pub fn locate(&self) -> Result<(usize, Vec<String>)> {
        let flags = self
            .clone()
            .under_launcher(|name| std::env::var(name).ok())?;
        Ok((flags.process.unwrap_or(0), flags.addresses()?))
    }

    pub(crate) fn is_spawned(&self) -> bool {
        self.spawn.is_some() && spawn::is_child()
    }
}

impl Cluster {
    pub(crate) fn start(flags: &WorkerFlags) -> Result<Self> {
        // Wrong flags are refused before any process is started.
        let mut shape = flags.shape(flags.addresses()?, flags.process.unwrap_or(0))?;
        let (mut children, mut sockets) = (spawn::Children::default(), connect::Sockets::new());
        let mut is_authenticated = true;
        if shape.resources.processes > 1 {
            let (listener, secret) = if flags.spawn.is_some() {
                let place = match spawn::inherited()? {
                    Some(place) => place,
                    None => children.spawn(flags.count()?)?,
                };
                shape = flags.shape(place.addresses, place.process)?;
                (place.listener, place.secret)
            } else {
                connect::secret(&shape).and_then(|secret| Ok((connect::listen(&shape)?, secret)))?
            };
            is_authenticated = !secret.is_empty();
            sockets = connect::connect(&shape, listener, &secret, |sockets| {
                // A process that gave up, or was started again, calls anew. So must all, in order to meet it.
                let gone = sockets
                    .iter()
                    .find(|(_, socket)| flags.forms_again && has_hung_up(socket));
                let left = |process| {
                    Error::new(
                        ErrorKind::Cluster,
                        format_args!("{} left", shape.name(process)),
                    )
                };
                gone.map_or_else(|| children.check(), |((_, process), _)| Err(left(*process)))
            })?;
        }
        Ok(Self {
            shared: Shared::start(shape, sockets)?,
            is_authenticated,
            children: children.into(),
        })
    }

    pub(crate) fn resources(&self) -> &Resources {
        &self.shared.shape.resources
    }

    /// Refuses what this cluster cannot honour.
    pub(crate) fn check_settings(&self, settings: &Settings) -> Result<()> {
        let workers = self.resources().threads * self.resources().processes;
        if let Some(worker) = settings.slow_worker.filter(|worker| *worker >= workers) {
            return Err(Error::statement(format_args!(
                "slow_worker is {worker}, but the last worker is {}",
                workers - 1
            )));
        }
        if settings.wire == Wire::Abomonation && !self.is_authenticated {
            return Err(Error::statement(format_args!(
                "wire = abomonation trusts its peers: set {}",
                handshake::SECRET_VARIABLE
            )));
        }
        Ok(())
    }

    pub(crate) fn launch(&self, plan: LoadPlan, batches: Option<Batches>) -> Result<Launched> {
        let (shared, plan, (sender, news)) = (&self.shared, Arc::new(plan), channel());
        let id = {
            let mut state = shared.state();
            state.last_job += 1;
            state.last_job
        };
        let mut host = shared.host(id, &plan);
        (host.news, host.batches) = (Some(sender.clone()), batches.map(Mutex::new));
        let frame = (!shared.links.is_empty()).then(|| Frame::Run(id, plan.clone()).encode());
        // Under the lock, so that all processes get all plans in one order, and each before any notice about it.
        let mut state = shared.state();
        state.end.clone().transpose()?;
        shared
            .links
            .values()
            .zip(frame.iter().cycle())
            .for_each(|(link, frame)| _ = link.send(frame.clone()));
        let job = state.run(
            id,
            Job::new(plan, Box::new(host), self.resources().clone()),
            Some(sender),
        );
        Ok(Launched {
            job,
            news,
            id,
            shared: shared.clone(),
        })
    }

    /// Fails if the cluster has broken.
    pub(crate) fn check(&self) -> Result<()> {
        self.shared.state().end.clone().unwrap_or(Ok(()))
    }

    /// Returns when the cluster takes no more jobs, and fails if it broke.
    pub(crate) fn ended(&self) -> Result<()> {
        let state = self
            .shared
            .changed
            .wait_while(self.shared.state(), |state| state.end.is_none());
        state
            .ok()
            .and_then(|state| state.end.clone())
            .unwrap_or(Ok(()))
    }

    /// Serves process 0 until it ends, and ends as it does.
    pub(crate) fn follow(self) -> Result<()> {
        let end = self.ended();
        self.shared
            .wait_until(|state| state.running_workers == 0 || end.is_ok());
        self.shared
            .links
            .values()
            .for_each(|link| _ = link.send([].into()));
        end
    }

    /// In process 0: has every other process end with this outcome.
    pub(crate) fn finish(&self, error: Option<&Error>) {
        let shared = &self.shared;
        shared.state().end.get_or_insert(Ok(()));
        for link in shared.links.values() {
            _ = link
                .send(Frame::Exit(error.cloned()).encode())
                .and_then(|()| link.send([].into()));
        }
        shared.wait_until(|state| state.open_links == 0);
        shared.end(Ok(()));
        self.children
            .lock()
            .iter_mut()
            .for_each(|children| **children = Default::default());
    }
}

impl State {
    fn run(&mut self, id: JobId, job: Job, news: Option<Sender<News>>) -> Arc<Job> {
        let job = Arc::new(job);
        self.jobs.insert(
            id,
            Running {
                job: job.clone(),
                news,
                elsewhere: HashMap::new(),
            },
        );
        self.sharers.store(self.jobs.len(), Ordering::Relaxed);
        for (jobs, thread) in &self.workers {
            _ = jobs.send(job.clone());
            thread.unpark();
        }
        job
    }

    fn forget(&mut self, id: JobId) {
        self.jobs.remove(&id);
        self.sharers.store(self.jobs.len(), Ordering::Relaxed);
    }
}

impl Shared {
    fn start(shape: Shape, mut sockets: connect::Sockets) -> Result<Arc<Self>> {
        let resources = shape.resources.clone();
        let data: Vec<_> = (0..resources.processes)
            .map(|process| sockets.remove(&(Purpose::Data, process)))
            .collect();
        let data_sockets = data
            .iter()
            .flatten()
            .map(TcpStream::try_clone)
            .collect::<Result<_, _>>()
            .map_err(Error::internal)?;
        let (senders, queues): (BTreeMap<_, _>, Vec<_>) = sockets
            .keys()
            .map(|(_, process)| (process, channel()))
            .map(|(process, (sender, queue))| ((*process, sender), queue))
            .unzip();
        let shared = Arc::new(Self {
            shape,
            links: senders.into(),
            data_sockets,
            state: Mutex::new(State {
                sharers: resources.jobs.clone(),
                ..State::default()
            }),
            changed: Condvar::new(),
        });
        let cannot_start = |error| {
            Error::new(
                ErrorKind::Usage,
                format_args!("cannot start a thread: {error}"),
            )
        };
        for (thread, allocator) in workers::allocators(&resources, data)?
            .into_iter()
            .enumerate()
        {
            let (index, (sender, jobs), own) = (
                resources.process * resources.threads + thread,
                channel(),
                shared.clone(),
            );
            let builder = thread::Builder::new()
                .name(format!("worker-{index}"))
                .stack_size(STACK_BYTES);
            shared.state().running_workers += 1;
            let started = builder.spawn(move || {
                own.after_worker(index, catch_panic(|| workers::work(allocator, jobs)))
            });
            let thread = started.map_err(cannot_start)?.thread().clone();
            shared.state().workers.push((sender, thread));
        }
        for (((_, process), stream), queue) in sockets.into_iter().zip(queues) {
            let (sending, receiving, writer) = (
                shared.clone(),
                shared.clone(),
                stream.try_clone().map_err(Error::internal)?,
            );
            shared.state().open_links += 1;
            thread::Builder::new()
                .spawn(move || link::send_all(writer, queue, || sending.heartbeat()))
                .map_err(cannot_start)?;
            let receive = move || {
                let fate = link::receive_all(stream, |frame| receiving.receive(process, frame));
                receiving.state().open_links -= 1;
                receiving.end(Err(Error::new(
                    ErrorKind::Cluster,
                    format_args!("{} {fate}", receiving.shape.name(process)),
                )));
            };
            thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn(receive)
                .map_err(cannot_start)?;
        }
        Ok(shared)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn wait_until(&self, is_done: impl Fn(&State) -> bool) {
        drop(
            self.changed
                .wait_timeout_while(self.state(), GRACE, |state| !is_done(state)),
        );
    }

    fn host(&self, id: JobId, plan: &LoadPlan) -> JobHost {
        JobHost::new(
            id,
            plan,
            self.shape.resources.scratch.clone(),
            self.links.clone(),
        )
    }

    fn heartbeat(&self) -> Frame {
        let jobs: Vec<_> = self
            .state()
            .jobs
            .iter()
            .map(|(id, running)| (*id, running.job.clone()))
            .collect();
        Frame::Heartbeat(
            jobs.into_iter()
                .map(|(id, job)| (id, job.progress()))
                .collect(),
        )
    }

    fn receive(&self, from: usize, frame: Frame) {
        match frame {
            Frame::Run(id, plan) => {
                let host = Box::new(self.host(id, &plan));
                self.state()
                    .run(id, Job::new(plan, host, self.shape.resources.clone()), None);
            }
            Frame::Notice(id, notice) => {
                let job = self
                    .state()
                    .jobs
                    .get(&id)
                    .map(|running| running.job.clone());
                job.into_iter()
                    .zip([notice])
                    .for_each(|(job, notice)| job.receive(notice));
            }
            Frame::Probe(path) => {
                let is_seen = std::fs::File::open(&path).is_ok();
                _ = self.links[&from].send(Frame::Seen(path, is_seen).encode());
            }
            Frame::Seen(path, is_seen) => {
                self.state()
                    .probes
                    .entry(path)
                    .and_modify(|answers| _ = answers.insert(from, is_seen));
                self.changed.notify_all();
            }
            Frame::Forget(id) => self.state().forget(id),
            Frame::Heartbeat(jobs) => {
                for (id, progress) in jobs {
                    self.state()
                        .jobs
                        .entry(id)
                        .and_modify(|running| _ = running.elsewhere.insert(from, progress));
                }
            }
            Frame::Broken(error) => self.end(Err(error)),
            Frame::Exit(error) => self.end(error.map_or(Ok(()), Err)),
        }
    }

    fn after_worker(&self, index: usize, outcome: Result<(), String>) {
        self.state().running_workers -= 1;
        self.changed.notify_all();
        let Err(panic) = outcome else { return };
        let (process, is_echo) = (self.shape.resources.process, panic.contains("poisoned"));
        let error = match is_echo {
            true => Error::new(
                ErrorKind::Cluster,
                format_args!("{} lost a connection", self.shape.name(process)),
            ),
            false => Error::internal(format_args!(
                "worker {index} of process {process} panicked: {panic}"
            )),
        };
        // Timely's queues fail when a peer does, and the control connection is about to say which.
        self.wait_until(|state| !is_echo || state.end.is_some());
        match self.links.get(&0) {
            Some(leader) => _ = leader.send(Frame::Broken(error).encode()),
            None => self.end(Err(error)),
        }
    }

    /// Ends the workers. The first cause stands.
    fn end(&self, cause: Result<()>) {
        let mut state = self.state();
        let cause = state.end.get_or_insert(cause).clone();
        let (workers, jobs) = (
            std::mem::take(&mut state.workers),
            std::mem::take(&mut state.jobs),
        );
        drop(state);
        for running in jobs.into_values() {
            running.job.stop();
            let error = cause.clone().err().unwrap_or(Error::new(
                ErrorKind::Interrupted,
                "the workers were shut down",
            ));
            running
                .news
                .into_iter()
                .zip([error])
                .for_each(|(news, error)| _ = news.send(News::Lost(error)));
        }
        workers
            .into_iter()
            .map(|(_, thread)| thread)
            .for_each(|thread| thread.unpark());
        self.data_sockets
            .iter()
            .for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        self.changed.notify_all();
    }
}

impl Launched {
    /// Of all processes.
    pub(crate) fn progress(&self) -> Progress {
        let elsewhere: Vec<Progress> = self
            .shared
            .state()
            .jobs
            .get(&self.id)
            .map(|running| running.elsewhere.values().copied().collect())
            .unwrap_or_default();
        elsewhere
            .into_iter()
            .fold(self.job.progress(), std::ops::Add::add)
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        self.shared.state().forget(self.id);
        self.shared
            .links
            .values()
            .for_each(|link| _ = link.send(Frame::Forget(self.id).encode()));
        self.shared
            .wait_until(|state| state.end.is_none() || state.running_workers == 0);
    }
}
