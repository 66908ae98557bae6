//! Asks `enumerate` for splits as it has room for them, and decodes each into batches of typed columns.
//!
//! It gives one batch, and the next only when `send` has answered with room for it. A split in the middle of a file of
//! text is read from a guessed start: its batches and its errors wait here until `enumerate` confirms the guess, and
//! after a wrong guess it is read again. Remote files, and compressed ones that several threads share, are decoded on
//! an I/O thread.
//!
//! Frontier: it holds an epoch until the last batch of its last split has left.

mod parser;
mod reading;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use futures::{StreamExt, TryStreamExt, stream};
use tideload_base::{Error, FileVersion, Result, SourceFile};
use tideload_formats::{Decoded, SplitBounds};
use tideload_planner::{InputKind, Split};

use self::parser::{Parser, Step, Stepped};
use self::reading::{Pass, Reading, Standing};
use crate::Epoch;
use crate::job::{Job, StoreOf};
use crate::launch::BatchStream;
use crate::measures::Stage;
use crate::messages::{Order, Parsed, Request, Room};
use crate::shell::{AfterStop, Inbox, Logic, Mailbox, Offload, Thread, Turn};
use crate::stop::Stop;

/// How many splits of a remote store a worker fetches or decodes at once.
const REMOTE_AHEAD: usize = 3;
/// How many decoded splits may wait for their starts. A worker can get this far ahead of a slow one.
const MAX_WAITING: usize = 8;
/// A split of text is read from a little before its start, to a little past its end.
const MARGIN_BEFORE: u64 = 64;
const MARGIN_AFTER: u64 = 32 << 10;
/// The footer of a columnar file is likely to lie within so many of its last bytes.
const FOOTER_BYTES: u64 = 64 << 10;
const NUMBERS_PER_BATCH: u64 = 64 << 10;

pub(crate) struct Read {
    job: Arc<Job>,
    worker: usize,
    /// By the split's number.
    readings: BTreeMap<usize, Reading>,
    parser: Offload<Parser, Stepped>,
    /// The split that the parser is working on, and its epoch.
    parsing: Option<(usize, Epoch)>,
    batches: Option<BatchStream>,
    /// How many splits have been asked for and have not come.
    asked: usize,
    /// How many splits it likes to have that are not read yet.
    ahead: usize,
    has_room: bool,
    stop: Option<Stop>,
    /// They leave together, at the end of the turn.
    requests: Vec<Request>,
    enumerate: Mailbox<Vec<Request>>,
    /// Where requests for splits go instead, if they must go round by another process.
    echo: Option<Mailbox<Vec<Request>>>,
    rooms: Inbox<Room>,
}

impl Read {
    pub(crate) fn new(
        job: &Arc<Job>,
        worker: usize,
        batches: Option<BatchStream>,
        enumerate: Mailbox<Vec<Request>>,
        rooms: Inbox<Room>,
    ) -> Self {
        let is_scanner = job.resources.process_of(worker) < job.plan.scan.scanners;
        Self {
            job: job.clone(),
            worker,
            readings: BTreeMap::new(),
            parser: Offload::new(Parser::new(job.clone())),
            parsing: None,
            batches: batches.map(|batches| cut_to_size(job, batches)),
            asked: 0,
            ahead: usize::from(is_scanner),
            has_room: true,
            stop: None,
            requests: Vec::new(),
            enumerate,
            echo: None,
            rooms,
        }
    }

    /// Has a worker of process 0 ask for its splits by way of `echo`, if there is one.
    pub(crate) fn asking_through(mut self, echo: Option<Mailbox<Vec<Request>>>) -> Self {
        if self.job.resources.process == 0 {
            self.echo = echo;
        }
        self
    }

    fn open(&self, split: &Split, file: &FileVersion) -> Result<Arc<dyn SourceFile>> {
        let is_columnar = split.input.spec(&self.job.plan.sources).is_columnar();
        // Only its footer can say which bytes of a large columnar file are needed.
        let ahead = if is_columnar && split.range != (0..file.size) {
            file.size.saturating_sub(FOOTER_BYTES)..file.size
        } else {
            split.range.start.saturating_sub(MARGIN_BEFORE)..split.range.end + MARGIN_AFTER
        };
        let opened = self
            .job
            .host
            .open(StoreOf::Source(split.input.source), file, ahead);
        opened.map_err(|error| error.at(file.name()))
    }

    /// After a stop no room is given any more, and none is needed, since the batches end at `transform`.
    fn may_give(&self) -> bool {
        self.has_room || self.stop.is_some()
    }

    fn check_guesses(&mut self) {
        for (number, reading) in &mut self.readings {
            if self.parsing.is_none_or(|(parsing, _)| parsing != *number) {
                reading.check_guess();
            }
        }
    }

    /// Starts on the next batch, unless one is waiting to be given.
    fn decode(&mut self, turn: &mut Turn<Parsed>) -> Result<()> {
        if !self.may_give()
            || !self.parser.is_idle()
            || self.readings.values().any(Reading::has_ready_batch)
        {
            return Ok(());
        }
        // A split can decode to many times its size, so guesses wait once they hold enough.
        let waiting_bytes: usize = self.readings.values().map(Reading::waiting_bytes).sum();
        let may_guess = waiting_bytes < self.job.resources.memory() / 8;
        let Some(reading) = self
            .readings
            .values_mut()
            .find(|reading| reading.is_unread() && (may_guess || reading.is_confirmed()))
        else {
            return Ok(());
        };
        let Some(file) = reading.file.clone() else {
            return generate(&self.job, reading, &mut self.batches, turn);
        };
        if reading.pass.reader.is_none() {
            reading.pass.is_guess = reading.start.is_none();
        }
        let is_remote = reading
            .split
            .input
            .file()
            .is_some_and(|file| self.job.host.is_remote(&file.location));
        let spec = reading.split.input.spec(&self.job.plan.sources);
        let waits_for_helpers = !spec.is_plain_utf8() && self.job.threads_for_each_split() > 1;
        let step = Step {
            split: reading.split.clone(),
            file,
            start: reading.start,
            reader: reading.pass.reader.take(),
        };
        self.parsing = Some((reading.split.number, reading.epoch));
        let thread = if is_remote || waits_for_helpers {
            Thread::Io
        } else {
            Thread::Worker
        };
        self.parser
            .start(thread, turn, move |parser, _| parser.step(step));
        Ok(())
    }

    /// Takes the parser's batch, if it has one.
    fn collect(&mut self, turn: &mut Turn<Parsed>) {
        let Some(stepped) = self.parser.finish(turn) else {
            return;
        };
        turn.again();
        let Some((number, _)) = self.parsing.take() else {
            return;
        };
        let Some(reading) = self.readings.get_mut(&number) else {
            return;
        };
        let bounds = stepped.reader.as_ref().map(|reader| reader.bounds());
        reading.pass.began_at = bounds.map(|bounds| bounds.start);
        match stepped.batch {
            Err(error) => {
                reading.pass.end = Some(Err(error));
                return;
            }
            Ok(Some(decoded)) => {
                reading.push(decoded);
                if stepped
                    .reader
                    .as_ref()
                    .is_some_and(|reader| !reader.is_done())
                {
                    reading.pass.reader = stepped.reader;
                    return;
                }
            }
            Ok(None) => {}
        }
        let bounds = bounds.unwrap_or_default();
        reading.pass.end = Some(Ok(bounds));
        if reading.split.input.is_chained(&self.job.plan.sources)
            && !reading.split.is_last_of_input()
        {
            self.requests.push(Request::Ended {
                split: number,
                bounds,
            });
        }
    }

    fn give_batch(&mut self, turn: &mut Turn<Parsed>) {
        if !self.may_give() {
            return;
        }
        for reading in self.readings.values_mut() {
            let Some(parsed) = reading.pop() else {
                continue;
            };
            let decoded = &parsed.decoded;
            let rows = (decoded.rows + decoded.broken.len()) as u64 + decoded.skipped_rows;
            self.requests.push(Request::Advanced {
                bytes: decoded.input_bytes,
                rows,
            });
            turn.emit(reading.epoch, parsed);
            self.has_room = false;
            if self.stop.is_some() {
                turn.again();
            }
            return;
        }
    }

    /// Lets go of the splits that have ended.
    fn settle(&mut self, turn: &mut Turn<Parsed>) -> Result<()> {
        let mut finished = Vec::new();
        for (number, reading) in &self.readings {
            match reading.standing() {
                Standing::Open => {}
                Standing::Failed(error) => return Err(error),
                Standing::Finished(end) => {
                    let tally = &mut turn.counts(reading.epoch).tally;
                    tally.end = tally.end.max(end);
                    finished.push(*number);
                }
            }
        }
        for split in finished {
            self.readings.remove(&split);
            self.requests.push(Request::Finished { split });
        }
        Ok(())
    }

    fn ask_for_splits(&mut self) {
        // An open split holds its text and its columns.
        let affordable = (self.job.resources.memory() as u64 / 8 / self.job.plan.scan.split_bytes)
            .max(1) as usize;
        let most_open = affordable.min(self.ahead + MAX_WAITING);
        let unread = self
            .readings
            .values()
            .filter(|reading| reading.is_unread())
            .count();
        while unread + self.asked < self.ahead && self.readings.len() + self.asked < most_open {
            self.asked += 1;
            let request = Request::Split {
                worker: self.worker,
            };
            match &self.echo {
                Some(echo) => echo.post(self.job.resources.coordinator_of(1), vec![request]),
                None => self.requests.push(request),
            }
        }
    }
}

/// Cuts the batches of a query or a program, which may have any size. A plan that has them has no other source.
fn cut_to_size(job: &Arc<Job>, batches: BatchStream) -> BatchStream {
    let job = job.clone();
    let cut = move |batch| stream::iter(job.batch_limit(0).cut(batch)).map(Ok);
    batches.map_ok(cut).try_flatten().boxed()
}

/// Adds the next batch of an input that is no file, if it is ready.
fn generate(
    job: &Job,
    reading: &mut Reading,
    batches: &mut Option<BatchStream>,
    turn: &mut Turn<Parsed>,
) -> Result<()> {
    let input = reading.split.input.clone();
    let rows_before = reading.split.range.start + reading.pass.rows;
    let mut is_last = false;
    let batch = if let InputKind::Numbers { constant, .. } = input.kind {
        let rows = job.batch_limit(input.source).rows(size_of::<i64>()) as u64;
        let end = reading
            .split
            .range
            .end
            .min(rows_before + rows.min(NUMBERS_PER_BATCH));
        is_last = end == reading.split.range.end;
        let numbers = Int64Array::from_iter_values(
            (rows_before..end).map(|number| constant.unwrap_or(number as i64)),
        );
        Some(RecordBatch::try_from_iter([(
            "number",
            Arc::new(numbers) as ArrayRef,
        )])?)
    } else {
        let batches = batches
            .as_mut()
            .ok_or_else(|| Error::internal("this worker has no batches to read"))?;
        match batches.poll_next_unpin(&mut Context::from_waker(&turn.waker)) {
            Poll::Ready(batch) => batch.transpose()?,
            Poll::Pending => return Ok(()),
        }
    };
    if is_last || batch.is_none() {
        reading.pass.end = Some(Ok(SplitBounds::default()));
    }
    if let Some(batch) = batch {
        let mut decoded = Decoded::from_batch(&batch, input.spec(&job.plan.sources), rows_before)?;
        decoded.input_bytes = batch.num_rows() as u64 * input.bytes_per_unit();
        reading.push(decoded);
    }
    Ok(())
}

impl Logic for Read {
    type Input = Order;
    type Output = Parsed;

    fn accept(&mut self, epoch: Epoch, order: Order, turn: &mut Turn<Parsed>) -> Result<()> {
        match order {
            Order::Start(start) => {
                if let Some(reading) = self.readings.get_mut(&start.split) {
                    reading.start = Some(start);
                }
            }
            Order::Read {
                split,
                start,
                outlook,
            } => {
                self.asked -= 1;
                if self
                    .stop
                    .as_ref()
                    .is_some_and(|stop| !stop.wanted_splits.contains(&split.number))
                {
                    return Ok(());
                }
                let mut file = None;
                if let Some(version) = split.input.file() {
                    self.ahead = if self.job.host.is_remote(&version.location) {
                        REMOTE_AHEAD
                    } else {
                        1
                    };
                    file = Some(turn.as_stage(Stage::Source, || self.open(&split, version))?);
                }
                let reading = Reading {
                    split,
                    epoch,
                    outlook,
                    file,
                    start,
                    pass: Pass::default(),
                };
                self.readings.insert(reading.split.number, reading);
            }
        }
        Ok(())
    }

    fn work(&mut self, turn: &mut Turn<Parsed>) -> Result<()> {
        for Room in &mut self.rooms {
            self.has_room = true;
        }
        self.collect(turn);
        self.check_guesses();
        self.decode(turn)?;
        self.collect(turn);
        self.give_batch(turn);
        self.settle(turn)?;
        self.ask_for_splits();
        if !self.requests.is_empty() {
            self.enumerate.post(
                self.job.resources.coordinator_of(0),
                std::mem::take(&mut self.requests),
            );
        }
        Ok(())
    }

    fn holds(&self, epoch: Epoch) -> bool {
        let is_parsing = self.parsing.is_some_and(|(_, own)| own == epoch);
        is_parsing || self.readings.values().any(|reading| reading.epoch == epoch)
    }

    fn stop(&mut self, stop: &Stop) -> AfterStop {
        let stop = stop.and(self.stop.as_ref());
        self.readings
            .retain(|number, _| stop.wanted_splits.contains(number));
        self.stop = Some(stop);
        AfterStop::Continue
    }
}
