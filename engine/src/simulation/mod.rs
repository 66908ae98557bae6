//! Seeded simulation: the real statement, operators and commit layer in one thread, over a store in memory and a
//! clock of its own. Each seed makes up a load and a cluster, steps its threads in a random order, and crashes it and
//! fails its requests until it has finished. Every row must then be in the table exactly once.
//!
//! `TIDELOAD_SEEDS=0..100000` chooses the seeds, and `TIDELOAD_SEEDS=17..18` repeats one.

mod scenario;
mod store;
mod workers;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int32Type;
use tideload_base::{ColumnType, FileVersion, Result, STACK_BYTES};
use tideload_catalog::Warehouse;
use tideload_formats::convert::{Zone, widen};
use tideload_formats::table::InTable;
use tideload_formats::{Decoder, ReadSpec, Span, Wanted};
use tideload_operators::Resources;
use tideload_planner::{Settings, parse_table_name, parse_text};
use tideload_stores::{Store, mount};

use self::scenario::{Row, Scenario};
use self::store::MemoryStore;
use self::workers::SimulatedCluster;
use self::world::{Crash, World};
use crate::Outcome;
use crate::context::{Engine, Interruption};
use crate::loader::Gatherer;
use crate::progress::Latest;
use crate::session::Session;

/// After so many attempts with faults, one has none.
const FAULTY_ATTEMPTS: usize = 5;
/// A warehouse serves this many seeds, since making one costs more than a seed does.
const SEEDS_PER_WAREHOUSE: usize = 50;
/// A thread goes on after a failed seed, so that a long run finds several faults, but not past this.
const MAX_FAILURES: usize = 10;

struct Simulation<'a> {
    world: World,
    scenario: Scenario,
    warehouse: &'a Path,
}

/// What happened under some seeds.
#[derive(Debug, Default)]
struct Summary {
    traces: Vec<u64>,
    counts: BTreeMap<&'static str, u64>,
    failed_seeds: Vec<u64>,
}

impl Simulation<'_> {
    /// A new process 0, with a cluster of a new shape.
    fn start(&self) -> Session {
        let mut state = self.world.state();
        state.restart();
        let random = &mut state.random;
        let most = random.choice([2, 2, 2, 2, 3, 3, 3, 8]).unwrap();
        let resources = Resources {
            process: 0,
            address: String::new(),
            processes: random.usize(1..=most),
            threads: random.usize(1..=most),
            // With the least of these, rows spill and senders wait for credit.
            worker_memory: random.choice([16 << 10, 128 << 10, 8 << 20]).unwrap(),
            jobs: Arc::default(),
            scratch: self.warehouse.to_owned(),
        };
        drop(state);
        let cluster = Arc::new(SimulatedCluster {
            world: self.world.clone(),
            resources,
        });
        let engine = Engine::new(Warehouse::open(self.warehouse).unwrap(), cluster);
        Session::new(engine, Settings::default(), Interruption::by("no one"))
    }

    /// Returns `None` if the process was killed.
    fn execute(&self, script: &str, fault_rate: f64) -> Option<Result<Outcome>> {
        let mut session = self.start();
        self.world.state().fault_rate = fault_rate;
        let ended = catch_unwind(AssertUnwindSafe(move || {
            let latest = &Latest::default();
            let mut listener = Gatherer {
                outcome: Outcome::default(),
                latest,
            };
            for located in parse_text(script)? {
                session.execute(&located.statement, &mut listener)?;
            }
            Ok(listener.outcome)
        }));
        self.world.state().fault_rate = 0.0;
        match ended {
            Ok(outcome) => Some(outcome),
            Err(panic) if panic.is::<Crash>() => None,
            Err(panic) => resume_unwind(panic),
        }
    }

    /// The rows of the table, in order. Every file that it names must be durable.
    fn rows(&self) -> Vec<Row> {
        let table = self
            .start()
            .context
            .table(&parse_table_name(&self.scenario.table).unwrap())
            .unwrap();
        let store = MemoryStore(self.world.clone());
        let open = |file: &FileVersion| store.open(file, 0..0);
        let mut rows = Vec::new();
        for file in table.files().unwrap() {
            let location = &file.file.location;
            assert!(
                self.world.state().files[location].is_durable,
                "{location} was published and not synced"
            );
            let mut spec = ReadSpec::new(file.format, Zone::UTC);
            spec.fields = table.fields().unwrap();
            spec.wanted = vec![
                Wanted {
                    field: 0,
                    kind: Some(ColumnType::Int),
                },
                Wanted {
                    field: 1,
                    kind: Some(ColumnType::Int),
                },
            ];
            let mut decoder = Decoder::new(Arc::new(spec));
            let in_table = InTable {
                location,
                entry: &file.entry,
                open: &open,
            };
            let mut reader = decoder
                .open_in_table(
                    open(&file.file).unwrap(),
                    Span::whole(file.file.size),
                    in_table,
                )
                .unwrap();
            while let Some(decoded) = decoder.next(&mut reader).unwrap() {
                let ids = widen(&decoded.columns[0].array).unwrap();
                let places = widen(&decoded.columns[1].array).unwrap();
                let ids = ids.as_primitive::<Int32Type>().values().iter().copied();
                rows.extend(ids.zip(places.as_primitive::<Int32Type>().values().iter().copied()));
            }
        }
        rows.sort_unstable();
        rows
    }

    /// After a fault a table shows all of a load or nothing, or else its first epochs with no row twice.
    fn check_unfinished(&self) {
        let rows = self.rows();
        if self.scenario.publishes_each_epoch {
            let ids: BTreeSet<i32> = rows.iter().map(|(id, _)| *id).collect();
            assert_eq!(ids.len(), rows.len(), "a row is there twice: {rows:?}");
        } else {
            assert!(
                rows.is_empty() || rows == self.scenario.rows,
                "a part of the load shows: {rows:?}"
            );
        }
    }

    /// Runs the load until it ends for good.
    fn load(&self) -> Result<Outcome> {
        for _ in 0..FAULTY_ATTEMPTS {
            let fault_rate = self
                .world
                .state()
                .random
                .choice([0.001, 0.004, 0.02])
                .unwrap();
            match self.execute(&self.scenario.load, fault_rate) {
                None => {}
                Some(Err(error)) if error.is_retryable() => {}
                Some(ended) => return ended,
            }
            self.check_unfinished();
            // It must spare all that the next attempt goes on from.
            if self.world.state().random.u8(..4) == 0 {
                self.vacuum();
            }
        }
        self.execute(&self.scenario.load, 0.0).unwrap()
    }

    /// Runs a statement under faults until the table has these rows. It never shows a part of the change.
    fn change(&self, script: &str, after: &[Row]) {
        let before = self.rows();
        for _ in 0..FAULTY_ATTEMPTS {
            if let Some(Err(error)) = self.execute(script, 0.01) {
                assert!(error.is_retryable(), "{error}");
            }
            let rows = self.rows();
            if rows == after {
                return;
            }
            assert_eq!(rows, before, "a part of the change shows");
        }
        self.execute(script, 0.0).unwrap().unwrap();
        assert_eq!(self.rows(), after);
    }

    /// Lands a late file and corrects it, deletes some rows, and undoes another label.
    fn amend(&self) {
        let Scenario { table, load, .. } = &self.scenario;
        let first = self.scenario.files.keys().next().unwrap();
        let late = first.replace("/0.csv", "/-late.csv");
        let mut rows = self.scenario.rows.clone();
        self.world
            .state()
            .put(&late, "1001,1,x,0\n1002,2,x,1\n".into(), true);
        self.change(load, &[&rows[..], &[(1001, 1), (1002, 2)]].concat());
        self.world.state().put(&late, "1003,3,x,0\n".into(), true);
        rows.push((1003, 3));
        self.change(load, &rows);

        rows.retain(|(id, _)| id % 3 != 1);
        self.change(&format!("DELETE FROM {table} WHERE id % 3 = 1"), &rows);
        if self.scenario.has_history {
            let insert =
                format!("INSERT INTO {table} (id, place) WITH LABEL u{table} VALUES (2000, 0)");
            self.change(&insert, &[&rows[..], &[(2000, 0)]].concat());
            self.change(&format!("UNDO LOAD WHERE LABEL = 'u{table}'"), &rows);
        }
        self.vacuum();
        self.execute(load, 0.0).unwrap().unwrap();
        assert_eq!(self.rows(), rows);
    }

    fn vacuum(&self) {
        self.execute(
            &format!("VACUUM {} RETAIN 0 HOURS", self.scenario.table),
            0.0,
        )
        .unwrap()
        .unwrap();
    }

    fn run(&self, summary: &mut Summary) {
        let scenario = &self.scenario;
        for (location, text) in &scenario.files {
            self.world.state().put(location, text.clone().into(), true);
        }
        self.execute(&scenario.create, 0.0).unwrap().unwrap();
        let ended = self.load();
        if let Some(place) = &scenario.fails_at {
            let error = ended.unwrap_err();
            assert!(
                error.message.contains(place),
                "the first bad row is at {place} and the error is: {error}"
            );
            *summary.counts.entry("loads with a bad row").or_default() += 1;
        } else {
            let report = &ended.unwrap().reports[0];
            // An attempt that was killed after its commit leaves a feed nothing to report.
            if !scenario.is_feed || report.source_files.loaded > 0 {
                assert_eq!(report.rows.filtered, scenario.bad_rows);
            }
            *summary.counts.entry("resumed epochs").or_default() += report.epochs.resumed;
            *summary
                .counts
                .entry("loads on over 32 workers")
                .or_default() += u64::from(report.workers > 32);
            let again = self.execute(&scenario.load, 0.0).unwrap().unwrap();
            let again = &again.reports[0];
            assert!(
                again.replayed || again.source_files.loaded == 0,
                "the label was loaded a second time"
            );
        }
        self.vacuum();
        assert_eq!(self.rows(), scenario.rows);
        if scenario.is_feed {
            self.amend();
            *summary.counts.entry("feeds").or_default() += 1;
        }

        let state = self.world.state();
        summary.traces.push(state.trace());
        for (fault, count) in &state.faults {
            *summary.counts.entry(fault).or_default() += count;
        }
    }
}

fn run_seed(seed: u64, warehouse: &Path, summary: &mut Summary) {
    let world = World::new(seed);
    let root = format!("memory://{}", uuid::Uuid::new_v4().simple());
    let _mounted = mount(&root, Arc::new(MemoryStore(world.clone())));
    let scenario = Scenario::new(format!("t{seed}"), &root, &mut world.state().random);
    let simulation = Simulation {
        world,
        scenario,
        warehouse,
    };
    if catch_unwind(AssertUnwindSafe(|| simulation.run(summary))).is_err() {
        let Scenario { create, load, .. } = &simulation.scenario;
        eprintln!(
            "TIDELOAD_SEEDS={seed}..{} repeats this failure of\n{create};\n{load}",
            seed + 1
        );
        summary.failed_seeds.push(seed);
    }
}

fn run_seeds(seeds: &[u64]) -> Summary {
    let mut summary = Summary::default();
    for seeds in seeds.chunks(SEEDS_PER_WAREHOUSE) {
        let warehouse = tempfile::tempdir().unwrap();
        for seed in seeds {
            run_seed(*seed, warehouse.path(), &mut summary);
            if summary.failed_seeds.len() == MAX_FAILURES {
                return summary;
            }
        }
    }
    summary
}

/// Shares the seeds among the cores.
fn simulate(seeds: Range<u64>) -> Summary {
    let seeds: Vec<u64> = seeds.collect();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut all = Summary::default();
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for share in seeds.chunks(seeds.len().div_ceil(cores)) {
            let builder = std::thread::Builder::new().stack_size(STACK_BYTES);
            threads.push(
                builder
                    .spawn_scoped(scope, move || run_seeds(share))
                    .unwrap(),
            );
        }
        for thread in threads {
            let summary = thread.join().unwrap();
            all.failed_seeds.extend(summary.failed_seeds);
            all.traces.extend(summary.traces);
            for (name, count) in summary.counts {
                *all.counts.entry(name).or_default() += count;
            }
        }
    });
    let failed = &all.failed_seeds;
    assert!(failed.is_empty(), "these seeds have failed: {failed:?}");
    all
}

#[test]
fn every_row_is_loaded_exactly_once_under_every_seed() {
    let chosen = std::env::var("TIDELOAD_SEEDS").unwrap_or("0..300".to_owned());
    let (first, end) = chosen
        .split_once("..")
        .expect("TIDELOAD_SEEDS is FIRST..END");
    let summary = simulate(first.parse().unwrap()..end.parse().unwrap());
    println!("{} seeds: {:#?}", summary.traces.len(), summary.counts);
    if summary.traces.len() < 300 {
        return;
    }
    let expected = [
        "refused request",
        "lost reply",
        "crash at a request",
        "crash between steps",
        "lost process",
        "resumed epochs",
        "feeds",
        "loads with a bad row",
        "loads on over 32 workers",
    ];
    for name in expected {
        assert!(
            summary.counts.get(name) > Some(&0),
            "the seeds had no {name}"
        );
    }
}

#[test]
fn a_seed_repeats_exactly() {
    let first = simulate(1000..1040).traces;
    assert_eq!(first, simulate(1000..1040).traces);
    assert_eq!(first.iter().collect::<BTreeSet<_>>().len(), first.len());
}
