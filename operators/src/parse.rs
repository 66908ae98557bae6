//! Decodes splits into batches of typed columns, one batch for each turn that the gate is open.
//!
//! A split in the middle of a text file is read from a guessed start. Its batches and its errors wait here until
//! the chain confirms the guess; after a wrong guess it is read again.
//!
//! Frontier: it holds a capability for each split until the split's last batch has left.

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use tideload_base::{ErrorKind, FileVersion, Result, SourceFile};
use tideload_formats::table::InTable;
use tideload_formats::{Decoded, Decoder, Origin, Span, SplitBounds, SplitReader};
use tideload_planner::{InputKind, Position};
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Capability;

use crate::source::Claimed;
use crate::{Epoch, Flow, Job, Notice, Progress, Stage, StoreOf};

const NUMBERS_PER_BATCH: u64 = 64 << 10;

pub struct Parsed {
    pub(crate) split: usize,
    /// In the split.
    pub(crate) rows_before: u64,
    pub(crate) decoded: Decoded,
}

struct Reading {
    split: usize,
    capability: Capability<Epoch>,
    file: Option<Arc<dyn SourceFile>>,
    /// The confirmed start.
    start: Option<Position>,
    pass: Pass,
}

/// One reading of a split.
#[derive(Default)]
struct Pass {
    reader: Option<SplitReader>,
    began_at: Option<u64>,
    rows: u64,
    batches: VecDeque<Parsed>,
    outcome: Option<Result<SplitBounds>>,
}

pub fn parse<'scope>(
    splits: Stream<'scope, Epoch, Vec<Claimed>>,
    flow: &Rc<Flow>,
) -> Stream<'scope, Epoch, Vec<Parsed>> {
    let mut builder = flow.operator("parse", splits.scope());
    let mut input = builder.new_input(splits, Pipeline);
    let (mut output, stream) = builder.new_output();
    let (flow, mut readings, mut decoders) = (flow.clone(), Vec::<Reading>::new(), HashMap::new());
    builder.build(move |_| {
        move |_| {
            let (job, _timer) = (&*flow.job, flow.enter(Stage::Parse));
            input.for_each(|time, claimed: &mut Vec<Claimed>| {
                let capability = || time.retain_least(0).expect("a message has a time");
                readings.extend(
                    claimed
                        .drain(..)
                        .map(|claimed| Reading::new(claimed, capability(), job)),
                );
            });
            readings.retain(|reading| job.is_wanted(reading.split));
            readings.iter_mut().for_each(|reading| reading.confirm(job));

            let mut has_moved = false;
            if !flow.is_batch_underway.get() && !flow.is_congested.get() {
                if !readings.iter().any(Reading::has_ready_batch)
                    && let Some(reading) = readings
                        .iter_mut()
                        .find(|reading| reading.pass.outcome.is_none())
                {
                    has_moved = reading.read(job, &mut decoders);
                }
                if let Some(reading) = readings
                    .iter_mut()
                    .find(|reading| reading.has_ready_batch())
                {
                    let mut parsed = vec![reading.release(job)];
                    output.activate().give(&reading.capability, &mut parsed);
                    flow.is_batch_underway.set(true);
                }
            }
            readings.retain_mut(|reading| !reading.finish(&flow));

            let unread = readings
                .iter()
                .filter(|reading| reading.pass.outcome.is_none())
                .count();
            has_moved |= flow.unread_splits.replace(unread) != unread;
            has_moved |= flow.open_splits.replace(readings.len()) != readings.len();
            if has_moved {
                flow.wake();
            }
        }
    });
    stream
}

impl Reading {
    fn new(Claimed { split, file }: Claimed, capability: Capability<Epoch>, job: &Job) -> Self {
        let offset = job.plan.splits[split].range.start;
        let start = (offset == 0 || !job.plan.is_chained(split)).then_some(Position {
            split,
            offset,
            lines: 0,
        });
        Self {
            split,
            capability,
            file,
            start,
            pass: Pass::default(),
        }
    }

    fn confirm(&mut self, job: &Job) {
        let Some(start) = self
            .start
            .is_none()
            .then(|| job.take_start(self.split))
            .flatten()
        else {
            return;
        };
        self.start = Some(start);
        if start.offset >= job.plan.splits[self.split].range.end {
            let empty = SplitBounds {
                start: start.offset,
                end: start.offset,
                lines: 0,
            };
            self.pass = Pass {
                outcome: Some(Ok(empty)),
                ..Pass::default()
            };
        } else if self.pass.began_at != Some(start.offset) {
            self.pass = Pass::default();
        }
    }

    fn has_ready_batch(&self) -> bool {
        self.start.is_some() && !self.pass.batches.is_empty()
    }

    /// Returns false if it has to wait for its input.
    fn read(&mut self, job: &Job, decoders: &mut HashMap<(usize, usize), Decoder>) -> bool {
        let input = job.plan.splits[self.split].input;
        match self.next_batch(job, decoders) {
            Ok(Poll::Pending) => return false,
            Ok(Poll::Ready(Some(decoded))) => {
                let rows_before = self.pass.rows;
                self.pass.rows += decoded.rows as u64;
                self.pass.batches.push_back(Parsed {
                    split: self.split,
                    rows_before,
                    decoded,
                });
            }
            Ok(Poll::Ready(None)) => {
                let bounds = self
                    .pass
                    .reader
                    .take()
                    .map(|reader| reader.bounds())
                    .unwrap_or_default();
                let is_followed = job
                    .plan
                    .splits
                    .get(self.split + 1)
                    .is_some_and(|next| next.input == input);
                if is_followed && job.plan.is_chained(self.split) {
                    job.send(0, Notice::Read(self.split, bounds));
                }
                self.pass.outcome = Some(Ok(bounds));
            }
            Err(error) if self.file.is_some() => {
                self.pass.outcome = Some(Err(error.at(job.plan.inputs[input].name())))
            }
            Err(error) => self.pass.outcome = Some(Err(error)),
        }
        true
    }

    fn next_batch(
        &mut self,
        job: &Job,
        decoders: &mut HashMap<(usize, usize), Decoder>,
    ) -> Result<Poll<Option<Decoded>>> {
        let split = &job.plan.splits[self.split];
        let (input, spec) = (&job.plan.inputs[split.input], job.plan.spec(split.input));
        let rows_before = split.range.start + self.pass.rows;
        let batch = match (&self.file, &input.kind) {
            (Some(file), InputKind::File(own)) => {
                let decoder = decoders
                    .entry((input.source, input.spec))
                    .or_insert_with(|| Decoder::new(spec.clone()));
                let reader = match &mut self.pass.reader {
                    Some(reader) => reader,
                    unopened => {
                        let range = self.start.map_or(split.range.start, |start| start.offset)
                            ..split.range.end;
                        let span = Span {
                            range,
                            starts_on_record: self.start.is_some(),
                        };
                        let open = |deletes: &FileVersion| {
                            job.host.open(StoreOf::Source(input.source), deletes, 0..0)
                        };
                        let in_table = InTable {
                            location: &own.location,
                            entry: &input.entry,
                            open: &open,
                        };
                        let reader = decoder.open_in_table(file.clone(), span, in_table)?;
                        self.pass.began_at = Some(reader.bounds().start);
                        unopened.insert(reader)
                    }
                };
                return decoder.next(reader).map(Poll::Ready);
            }
            (None, InputKind::Numbers { .. }) if rows_before == split.range.end => None,
            (None, InputKind::Numbers { constant, .. }) => {
                let numbers = rows_before..split.range.end.min(rows_before + NUMBERS_PER_BATCH);
                let numbers = Int64Array::from_iter_values(
                    numbers.map(|number| constant.unwrap_or(number as i64)),
                );
                Some(RecordBatch::try_from_iter([(
                    "number",
                    Arc::new(numbers) as ArrayRef,
                )])?)
            }
            _ => match job.host.next_batch() {
                Poll::Ready(batch) => batch.transpose()?,
                Poll::Pending => return Ok(Poll::Pending),
            },
        };
        let decode = |batch: RecordBatch| {
            let input_bytes = batch.num_rows() as u64 * input.bytes_per_unit();
            Ok(Decoded {
                input_bytes,
                ..Decoded::from_batch(&batch, spec, rows_before)?
            })
        };
        batch.map(decode).transpose().map(Poll::Ready)
    }

    fn release(&mut self, job: &Job) -> Parsed {
        let mut parsed = self.pass.batches.pop_front().expect("a batch is ready");
        let decoded = &mut parsed.decoded;
        if let (Origin::Text { lines_before, .. }, Some(start)) = (&mut decoded.origin, self.start)
        {
            *lines_before += start.lines;
        }
        let rows = (decoded.rows + decoded.broken.len()) as u64 + decoded.skipped_rows;
        job.advance(Progress {
            splits: 0,
            bytes: decoded.input_bytes,
            rows,
        });
        parsed
    }

    /// Returns whether the split is done with.
    fn finish(&mut self, flow: &Flow) -> bool {
        match (
            &self.pass.outcome,
            self.start.filter(|_| self.pass.batches.is_empty()),
        ) {
            (Some(Ok(bounds)), Some(start)) => {
                let mut tally = flow.tally(*self.capability.time());
                tally.end = tally.end.max(Position {
                    split: self.split + 1,
                    offset: bounds.end,
                    lines: start.lines + bounds.lines,
                });
                flow.job.advance(Progress {
                    splits: 1,
                    ..Progress::default()
                });
            }
            // No guess causes a store's failure.
            (Some(Err(error)), start) if start.is_some() || error.kind != ErrorKind::Source => {
                flow.fail(error.clone())
            }
            _ => return false,
        }
        true
    }
}
