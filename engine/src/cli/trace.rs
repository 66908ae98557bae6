//! Writes the file of `--trace`, in Chrome's trace format, which Perfetto and chrome://tracing show.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tideload_base::{Error, ErrorKind, Result};
use tideload_operators::{Activity, Trace};

pub(super) struct TraceFile {
    path: PathBuf,
    file: BufWriter<File>,
    /// The workers whose lanes have their names.
    named: HashSet<usize>,
    /// The first write that failed.
    failure: Option<io::Error>,
}

fn cannot_write(path: &Path, error: &io::Error) -> Error {
    Error::new(
        ErrorKind::Usage,
        format_args!("cannot write the trace {}: {error}", path.display()),
    )
}

impl TraceFile {
    pub(super) fn create(path: &Path) -> Result<Self> {
        let file = File::create(path).map_err(|error| cannot_write(path, &error))?;
        let mut trace = Self {
            path: path.to_owned(),
            file: BufWriter::new(file),
            named: HashSet::new(),
            failure: None,
        };
        trace.write(&format!("[{}", name_of_process(0)));
        Ok(trace)
    }

    fn write(&mut self, text: &str) {
        if self.failure.is_none() {
            self.failure = self.file.write_all(text.as_bytes()).err();
        }
    }

    fn write_event(&mut self, event: &Value) {
        self.write(&format!(",\n{event}"));
    }

    /// Each worker has two lanes: its own thread, and the I/O threads that work for it.
    pub(super) fn add(&mut self, trace: &Trace) {
        let Trace {
            process,
            worker,
            operator,
            micros,
            activity,
        } = trace;
        let lane = 2 * worker;
        if self.named.insert(*worker) {
            self.write_event(&name_of_process(*process));
            for (lane, name) in [
                (lane, format!("worker {worker}")),
                (lane + 1, format!("I/O of worker {worker}")),
            ] {
                self.write_event(&json!({"ph": "M", "name": "thread_name", "pid": process, "tid": lane, "args": {"name": name}}));
            }
        }
        let span = |lane: usize, length: &u64| json!({"ph": "X", "name": operator, "pid": process, "tid": lane, "ts": micros, "dur": length});
        let event = match activity {
            Activity::Worked(length) => span(lane, length),
            Activity::WorkedAside(length) => span(lane + 1, length),
            Activity::Queued(bytes) => {
                let name = format!("queue of {operator} on worker {worker}");
                json!({"ph": "C", "name": name, "pid": process, "ts": micros, "args": {"bytes": bytes}})
            }
        };
        self.write_event(&event);
    }

    pub(super) fn finish(mut self) -> Result<()> {
        self.write("]\n");
        match self.failure.take().or(self.file.flush().err()) {
            Some(error) => Err(cannot_write(&self.path, &error)),
            None => Ok(()),
        }
    }
}

fn name_of_process(process: usize) -> Value {
    json!({"ph": "M", "name": "process_name", "pid": process, "args": {"name": format!("process {process}")}})
}
