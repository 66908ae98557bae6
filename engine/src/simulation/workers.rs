//! The timely threads of a whole cluster, and their I/O threads, stepped one at a time on the simulation's thread.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_channel::Receiver;
use tideload_base::{Error, ErrorKind, FileVersion, Output, Result, SourceFile};
use tideload_catalog::StoredTable;
use tideload_operators::{
    Controls, Event, Host, Inputs, Job, Resources, StoreOf, Task, follow, lead,
};
use tideload_planner::{Dealing, ExistingFile, LoadPlan, Settings, Written, WrittenFile};
use tideload_routing::PartitionKey;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::{Allocator, Hooks};
use timely::worker::Worker;

use super::world::World;
use crate::cluster::{JobHost, Launch, Runner, RunningJob};

/// If no operator has run in so many rounds of all threads, none ever will.
const IDLE_ROUNDS: usize = 12;
/// No scenario needs nearly so much time on the simulated clock.
const TIME_LIMIT: Duration = Duration::from_secs(100);

type Tasks = Arc<Mutex<Vec<Task>>>;

pub struct SimulatedCluster {
    pub world: World,
    pub resources: Resources,
}

struct SimulatedHost {
    real: JobHost,
    world: World,
    tasks: Tasks,
    /// Whether operators treat the store as one that they must not wait for.
    is_remote: bool,
}

impl Host for SimulatedHost {
    fn open(
        &self,
        store: StoreOf,
        file: &FileVersion,
        ahead: Range<u64>,
    ) -> Result<Arc<dyn SourceFile>> {
        self.real.open(store, file, ahead)
    }

    fn is_remote(&self, _: &str) -> bool {
        self.is_remote
    }

    fn output(&self, table: usize) -> Result<Box<dyn Output>> {
        self.real.output(table)
    }

    fn existing_files(
        &self,
        table: usize,
        partitions: &[PartitionKey],
    ) -> Result<Vec<ExistingFile>> {
        self.real.existing_files(table, partitions)
    }

    fn write_manifests(&self, table: usize, files: Vec<WrittenFile>) -> Result<Written> {
        self.real.write_manifests(table, files)
    }

    fn spawn(&self, task: Task) {
        self.tasks.lock().unwrap().push(task);
    }

    fn now(&self) -> Duration {
        self.world.state().tick()
    }
}

/// An allocator on its way from the thread that built it.
struct Built(Allocator);

// SAFETY: an allocator is not `Send` because it has `Rc`s. All their clones are inside it, and move with it.
unsafe impl Send for Built {}

/// Timely's allocators wait for each other while they are built, so each needs a thread for that long.
fn connected_workers(count: usize) -> Vec<Worker> {
    let mut threads = Vec::new();
    for builder in ProcessBuilder::new_typed_vector(count, Hooks::default().refill, None) {
        threads.push(std::thread::spawn(move || {
            Built(Allocator::Process(builder.build()))
        }));
    }
    let mut workers = Vec::new();
    for thread in threads {
        workers.push(Worker::new(
            Default::default(),
            thread.join().unwrap().0,
            None,
        ));
    }
    workers
}

impl Runner for SimulatedCluster {
    fn resources(&self) -> &Resources {
        &self.resources
    }

    fn check_settings(&self, _: &Settings) -> Result<()> {
        Ok(())
    }

    fn check_shared(&self, _: &[StoredTable]) -> Result<()> {
        Ok(())
    }

    fn launch(&self, launch: Launch) -> Result<Box<dyn RunningJob>> {
        let mut random = self.world.state().random.fork();
        // The inputs are small, so the ways of large ones have to be asked for.
        let mut plan = LoadPlan::clone(&launch.plan);
        if plan.scan.dealing == Dealing::InTurn && random.u8(..4) > 0 {
            plan.scan.dealing = Dealing::OnRequest;
        }
        let inputs = match launch.inputs {
            Inputs::Listed(inputs) if random.bool() => {
                Inputs::Unlisted(Box::new(inputs.into_iter().map(Ok)))
            }
            inputs => inputs,
        };
        let plan = Arc::new(plan);
        let tasks = Tasks::default();
        let is_remote = random.bool();
        let job_of = |process| {
            let resources = Resources {
                process,
                ..self.resources.clone()
            };
            let real = JobHost::new(plan.clone(), &launch.existing, resources.scratch.clone());
            let host = SimulatedHost {
                real,
                world: self.world.clone(),
                tasks: tasks.clone(),
                is_remote,
            };
            Arc::new(Job {
                plan: plan.clone(),
                host: Box::new(host),
                resources,
            })
        };
        let (sender, events) = crossbeam_channel::unbounded();
        let (mut seats, controls) = lead(job_of(0), inputs, launch.batches, sender);
        for process in 1..self.resources.processes {
            seats.extend(follow(job_of(process)));
        }
        let mut workers = connected_workers(seats.len());
        for (seat, worker) in seats.into_iter().zip(&mut workers) {
            seat.build(worker);
        }
        // Some threads are many times as quick as others. The last actor stands for the I/O threads.
        let mut actors = Vec::new();
        for actor in 0..=workers.len() {
            actors.extend(std::iter::repeat_n(actor, 1 << random.u8(..4)));
        }
        let began = self.world.state().now;
        let world = self.world.clone();
        Ok(Box::new(SimulatedJob {
            world,
            random,
            workers,
            tasks,
            actors,
            events,
            controls,
            began,
        }))
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn ended(&self) -> Result<()> {
        Ok(())
    }

    fn finish(&self, _: Option<&Error>) {}
}

struct SimulatedJob {
    world: World,
    random: fastrand::Rng,
    workers: Vec<Worker>,
    tasks: Tasks,
    /// Each step is that of an actor drawn from this list.
    actors: Vec<usize>,
    events: Receiver<Event>,
    controls: Controls,
    began: Duration,
}

impl SimulatedJob {
    /// Returns whether an operator or a task has run.
    fn step(&mut self, actor: usize) -> bool {
        let before = self.elapsed();
        self.world.state().is_in_worker = true;
        if let Some(worker) = self.workers.get_mut(actor) {
            worker.step();
        } else if let Some(task) = self.take_task() {
            task();
        }
        let mut state = self.world.state();
        state.is_in_worker = false;
        let now = state.now - self.began;
        state.record((actor, now));
        drop(state);
        self.world.die_if_killed();
        now > before
    }

    fn take_task(&mut self) -> Option<Task> {
        let mut tasks = self.tasks.lock().unwrap();
        let index = self.random.choice(0..tasks.len())?;
        Some(tasks.swap_remove(index))
    }

    /// Steps actors at random until one has done something. If none does, it makes sure that none can.
    fn advance(&mut self) -> bool {
        for _ in 0..self.actors.len() {
            let actor = self.actors[self.random.usize(..self.actors.len())];
            if self.step(actor) {
                return true;
            }
        }
        for _ in 0..IDLE_ROUNDS {
            for actor in 0..=self.workers.len() {
                if self.step(actor) {
                    return true;
                }
            }
        }
        false
    }

    /// A dataflow that outlives its job would stay on a server's workers for ever.
    fn check_all_shut_down(&mut self) {
        while self.advance() {
            assert!(
                self.elapsed() < TIME_LIMIT,
                "the dataflow runs on after its end"
            );
        }
        assert!(
            self.workers.iter().all(|worker| !worker.has_dataflows()),
            "a dataflow is left after its end"
        );
    }
}

impl RunningJob for SimulatedJob {
    fn next_event(&mut self, timeout: Duration) -> Option<Event> {
        let deadline = self.elapsed() + timeout;
        assert!(deadline < TIME_LIMIT, "the job spins");
        // The faults come at about the same rate for each job, however many workers it has.
        let weight = 0.3 / self.workers.len() as f64;
        while self.events.is_empty() {
            if self.elapsed() >= deadline {
                return None;
            }
            let has_moved = self.advance();
            assert!(has_moved || !self.events.is_empty(), "the job hangs");
            let mut state = self.world.state();
            if state.strikes("lost process", weight) {
                return Some(Event::Lost(Error::new(
                    ErrorKind::Cluster,
                    "a process has ended unexpectedly",
                )));
            }
            state.is_killed = state.strikes("crash between steps", weight);
            drop(state);
            self.world.die_if_killed();
        }
        let event = self.events.recv().unwrap();
        if matches!(event, Event::Ended) {
            self.check_all_shut_down();
        }
        Some(event)
    }

    fn controls(&self) -> &Controls {
        &self.controls
    }

    fn elapsed(&self) -> Duration {
        self.world.state().now - self.began
    }
}

impl Drop for SimulatedJob {
    fn drop(&mut self) {
        // An operator waits for its task when it is dropped, and no one would run it.
        let tasks = std::mem::take(&mut *self.tasks.lock().unwrap());
        drop(tasks);
    }
}
