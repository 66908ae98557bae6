//! What the tests of single operators share: a small job, and a host that is all in memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int32Type, Schema};
use bytes::Bytes;
use tideload_base::{
    DatabaseName, Error, FileVersion, INTERNAL, Output, Properties, Receipt, Result, Slot,
    SourceFile,
};
use tideload_formats::convert::Zone;
use tideload_formats::encode::{Codec, FileFormat, WriteSpec};
use tideload_planner::ast::Statement;
use tideload_planner::bind::{Chosen, FormatOptions, bind_infile, define_table};
use tideload_planner::expr::Clock;
use tideload_planner::{
    Dealing, ExistingFile, Input, InputKind, LoadPlan, Position, Scan, Settings, SourcePlan, Split,
    TablePlan, Written, WrittenFile, WrittenManifest, parse_text,
};
use tideload_routing::{PartitionKey, Rows, Run, Value};

use crate::job::{Host, Job, Resources, StoreOf, Task};
use crate::measures::Stage;
use crate::messages::Outgoing;
use crate::parcel::{Contents, Encoded, Item, Label, Parcel, Shipment};
use crate::shell::Turn;

const SCRIPT: &str = r#"
    CREATE TABLE t (id INT, p INT, note STRING) PARTITIONED BY (p);
    LOAD LABEL l (DATA INFILE("in.csv") INTO TABLE t COLUMNS TERMINATED BY "," FORMAT AS "csv")"#;

/// All that a [`TestHost`] has.
#[derive(Default)]
pub struct Outside {
    pub sources: BTreeMap<String, Bytes>,
    /// The sizes of the files that are being written, and of those that have been synced.
    pub unsynced: BTreeMap<String, usize>,
    pub durable: BTreeMap<String, usize>,
    pub tasks: Vec<Task>,
    pub now: Duration,
    pub is_remote: bool,
    pub refuses_manifests: bool,
    pub least_slot_bytes: u64,
}

#[derive(Clone, Default)]
pub struct TestHost(Arc<Mutex<Outside>>);

impl TestHost {
    pub fn outside(&self) -> MutexGuard<'_, Outside> {
        self.0.lock().unwrap()
    }

    /// Runs the tasks that operators have given to I/O threads, and says how many there were.
    pub fn run_tasks(&self) -> usize {
        let tasks = std::mem::take(&mut self.outside().tasks);
        let count = tasks.len();
        for task in tasks {
            task();
        }
        count
    }
}

impl Host for TestHost {
    fn open(&self, _: StoreOf, file: &FileVersion, _: Range<u64>) -> Result<Arc<dyn SourceFile>> {
        match self.outside().sources.get(&file.location) {
            Some(bytes) => Ok(Arc::new(bytes.clone())),
            None => Err(Error::source("there is no such file")),
        }
    }

    fn is_remote(&self, _: &str) -> bool {
        self.outside().is_remote
    }

    fn output(&self, _: usize) -> Result<Box<dyn Output>> {
        Ok(Box::new(TestOutput {
            host: self.clone(),
            locations: Vec::new(),
        }))
    }

    fn existing_files(&self, _: usize, _: &[PartitionKey]) -> Result<Vec<ExistingFile>> {
        Ok(Vec::new())
    }

    fn write_manifests(&self, table: usize, files: Vec<WrittenFile>) -> Result<Written> {
        if self.outside().refuses_manifests {
            return Err(Error::internal("no manifest can be written"));
        }
        let manifest = WrittenManifest {
            table,
            location: "manifest".into(),
            description: files.len().to_string(),
        };
        Ok(Written {
            files,
            manifests: vec![manifest],
        })
    }

    fn spawn(&self, task: Task) {
        self.outside().tasks.push(task);
    }

    fn now(&self) -> Duration {
        self.outside().now
    }
}

struct TestOutput {
    host: TestHost,
    locations: Vec<String>,
}

impl Output for TestOutput {
    fn append(&mut self, location: &str, pieces: Vec<Bytes>, _: bool) -> Result<()> {
        self.locations.push(location.to_owned());
        *self
            .host
            .outside()
            .unsynced
            .entry(location.to_owned())
            .or_default() += pieces.concat().len();
        Ok(())
    }

    fn least_slot_bytes(&self) -> u64 {
        self.host.outside().least_slot_bytes
    }

    fn fill(&mut self, slot: Slot, _: Vec<Bytes>) -> Result<Receipt> {
        Ok(Receipt {
            location: slot.location,
            part: slot.part,
            tag: String::new(),
        })
    }

    fn sync(&mut self) -> Result<()> {
        let mut outside = self.host.outside();
        for location in self.locations.drain(..) {
            if let Some(size) = outside.unsynced.remove(&location) {
                outside.durable.insert(location, size);
            }
        }
        Ok(())
    }
}

impl Drop for TestOutput {
    fn drop(&mut self) {
        for location in &self.locations {
            self.host.outside().unsynced.remove(location);
        }
    }
}

/// A load of CSV into `t (id, p, note)`, partitioned by `p`, as process 0 of 2 with 2 workers each sees it.
pub struct Fixture {
    pub plan: LoadPlan,
    pub resources: Resources,
    pub host: TestHost,
}

impl Fixture {
    pub fn new() -> Self {
        let statements = parse_text(SCRIPT).unwrap();
        let (Statement::CreateTable(create), Statement::Load(load)) =
            (&statements[0].statement, &statements[1].statement)
        else {
            panic!("the script has other statements");
        };
        let clock = Clock {
            micros: 0,
            zone: Zone::UTC,
        };
        let name = create.name.in_database(&DatabaseName::initial(INTERNAL));
        let table = define_table(create, name, create.columns.clone(), &mut Vec::new()).unwrap();
        let infile = &load.sources[0];
        let bound =
            bind_infile(infile, &table, &Chosen::default(), clock, &mut Vec::new()).unwrap();
        let options = FormatOptions::take(&mut infile.properties.clone()).unwrap();
        let spec = bound
            .complete(options.spec("in.csv", clock.zone, &mut Vec::new()).unwrap())
            .unwrap();
        let source = SourcePlan {
            table: 0,
            store: Properties::default(),
            specs: vec![Arc::new(spec)],
            mapping: bound.mapping,
        };
        let fields: Vec<_> = table
            .columns
            .iter()
            .map(|column| Field::new(&column.name, column.kind.arrow_type(), true))
            .collect();
        let table = TablePlan {
            partial: Default::default(),
            table,
            stem: "stem".into(),
            data_location: "data".into(),
            store: Properties::default(),
            partition_names: vec!["p".into()],
            write: WriteSpec {
                schema: Schema::new(fields).into(),
                codec: Codec::Uncompressed,
                allows_delta: false,
                format: FileFormat::Parquet,
                uuid_fields: Vec::new(),
            },
            row_group_rows: 100,
            target_file_bytes: 1 << 30,
            fields: Vec::new(),
            existing: None,
            writes_vectors: false,
            manifests: Some(String::new()),
        };
        let scan = Scan {
            split_bytes: 10,
            scanners: 2,
            splits: None,
            dealing: Dealing::OnRequest,
            start: Position::default(),
        };
        Self {
            plan: LoadPlan {
                rejects: None,
                clock,
                settings: Settings::default(),
                tables: vec![table],
                sources: vec![source],
                scan,
            },
            resources: Resources {
                process: 0,
                address: String::new(),
                processes: 2,
                threads: 2,
                worker_memory: 16 << 20,
                jobs: Arc::default(),
                scratch: std::env::temp_dir(),
            },
            host: TestHost::default(),
        }
    }

    pub fn with(mut self, setting: &str, value: &str) -> Self {
        self.plan.settings.set(setting, value).unwrap();
        self
    }

    pub fn job(&self) -> Arc<Job> {
        Arc::new(Job {
            plan: Arc::new(self.plan.clone()),
            host: Box::new(self.host.clone()),
            resources: self.resources.clone(),
        })
    }

    /// The turn of an operator on worker 0.
    pub fn turn<T>(&self) -> Turn<T> {
        Turn::new(self.job(), Some(0), Stage::Route, Waker::noop().clone())
    }

    /// Makes a source file.
    pub fn input(&self, name: &str, text: &str) -> Input {
        self.host
            .outside()
            .sources
            .insert(name.to_owned(), Bytes::from(text.to_owned()));
        let file = FileVersion {
            location: name.to_owned(),
            size: text.len() as u64,
            version: String::new(),
        };
        Input::plain(0, InputKind::File(file))
    }
}

/// A split of the load's first input.
pub fn split(input: &Input, number: usize, range: Range<u64>) -> Split {
    Split {
        number,
        first_of_input: 0,
        input_number: 0,
        input: Arc::new(input.clone()),
        range,
    }
}

/// Takes the messages that an operator has emitted.
pub fn emitted<T>(turn: &mut Turn<T>) -> Vec<T> {
    turn.emitted
        .drain(..)
        .map(|emitted| emitted.message)
        .collect()
}

/// Takes the items that an operator has emitted, and says what each is and who gets it.
pub fn described(turn: &mut Turn<Outgoing>) -> Vec<String> {
    let mut described = Vec::new();
    for outgoing in emitted(turn) {
        let Outgoing::Item { writer, item } = outgoing else {
            continue;
        };
        described.push(match item.contents {
            Contents::Rows(rows) => format!("{} rows to {writer}", rows.batch.num_rows()),
            Contents::Encoded(Encoded::Group(_, group)) => {
                format!("group of {} to {writer}", group.rows)
            }
            _ => panic!(),
        });
    }
    described
}

pub fn key(partition: i32) -> PartitionKey {
    PartitionKey(vec![Value::Int(partition.into())].into())
}

/// Rows of the table with these ids, each in the partition that `partition_of` gives it.
pub fn batch(ids: Range<i32>, partition_of: impl Fn(i32) -> i32) -> RecordBatch {
    let columns: [ArrayRef; 3] = [
        Arc::new(Int32Array::from_iter_values(ids.clone())),
        Arc::new(Int32Array::from_iter_values(ids.clone().map(partition_of))),
        Arc::new(StringArray::from_iter_values(
            ids.map(|id| format!("note {id}")),
        )),
    ];
    RecordBatch::try_from_iter_with_nullable(columns.map(|column| ("", column, true))).unwrap()
}

/// Rows of one partition.
pub fn rows(ids: Range<i32>, partition: i32) -> Rows {
    let runs = vec![Run {
        key: key(partition),
        rows: ids.len() as u32,
    }];
    Rows {
        batch: batch(ids, |_| partition),
        runs,
    }
}

pub fn item(ids: Range<i32>, partition: i32) -> Item {
    Item {
        table: 0,
        contents: Contents::Rows(rows(ids, partition)),
    }
}

pub fn label(writer: usize) -> Label {
    Label {
        sender: 1,
        writer,
        bytes: 1000,
        opened_at: Duration::ZERO,
    }
}

/// A shipment of one item from worker 1 to worker 0.
pub fn shipment(item: Item) -> Shipment {
    Shipment {
        first_stop: 0,
        parcels: vec![Parcel::local(label(0), vec![item])],
    }
}

pub fn ids(column: &ArrayRef) -> Vec<i32> {
    cast(column, &DataType::Int32)
        .unwrap()
        .as_primitive::<Int32Type>()
        .values()
        .to_vec()
}
