//! Decodes the next batch of a file. It may run on an I/O thread.

use std::collections::HashMap;
use std::sync::Arc;

use tideload_base::{FileVersion, Result, SourceFile};
use tideload_formats::table::InTable;
use tideload_formats::{Decoded, Decoder, ReadSpec, Span, SplitReader};
use tideload_planner::{InputSpec, Position, Split};

use crate::job::{Job, StoreOf};

pub(super) struct Parser {
    job: Arc<Job>,
    /// A decoder keeps its dictionaries and buffers from split to split. The key is a source and one of its specs.
    decoders: HashMap<(usize, usize), Decoder>,
}

/// What the parser is asked to decode.
pub(super) struct Step {
    pub split: Split,
    pub file: Arc<dyn SourceFile>,
    pub start: Option<Position>,
    /// `None` at the start of a pass.
    pub reader: Option<SplitReader>,
}

/// What came of a [`Step`].
pub(super) struct Stepped {
    /// `None` if the split could not be opened.
    pub reader: Option<SplitReader>,
    /// There is no batch at the end of the split.
    pub batch: Result<Option<Decoded>>,
}

impl Parser {
    pub(super) fn new(job: Arc<Job>) -> Self {
        Self {
            job,
            decoders: HashMap::new(),
        }
    }

    pub(super) fn step(&mut self, mut step: Step) -> Stepped {
        let batch = self
            .decode(&mut step)
            .map_err(|error| error.at(step.split.input.name()));
        Stepped {
            reader: step.reader,
            batch,
        }
    }

    fn decode(&mut self, step: &mut Step) -> Result<Option<Decoded>> {
        let input = &step.split.input;
        let new_decoder = || {
            let mut spec = ReadSpec::clone(input.spec(&self.job.plan.sources));
            spec.limit = self.job.batch_limit(input.source);
            spec.threads = self.job.threads_for_each_split();
            Decoder::new(Arc::new(spec))
        };
        let mut own_decoder;
        let decoder = match input.spec {
            InputSpec::Planned(spec) => self
                .decoders
                .entry((input.source, spec))
                .or_insert_with(new_decoder),
            InputSpec::Own(_) => {
                own_decoder = new_decoder();
                &mut own_decoder
            }
        };
        if let Some(reader) = &mut step.reader {
            return decoder.next(reader);
        }
        let from = step
            .start
            .map_or(step.split.range.start, |start| start.offset);
        let span = Span {
            range: from..step.split.range.end,
            starts_on_record: step.start.is_some(),
        };
        let open = |deletes: &FileVersion| {
            self.job
                .host
                .open(StoreOf::Source(input.source), deletes, 0..0)
        };
        let location = input.file().map_or("", |file| &file.location);
        let in_table = InTable {
            location,
            entry: &input.entry,
            open: &open,
        };
        let reader = decoder.open_in_table(step.file.clone(), span, in_table)?;
        decoder.next(step.reader.insert(reader))
    }
}
