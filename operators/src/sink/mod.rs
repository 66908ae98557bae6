//! Buffers the rows of this worker's partitions within a budget, and writes them as files.
//!
//! Frontier: it holds a capability for an epoch until no worker can send rows of it, and its files are durable.
//! If the job has stopped, it says so at that capability, so that no incomplete epoch is ever sealed.

mod files;
mod keyed;
mod sorter;
mod writer;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tideload_base::Result;
use tideload_formats::encode::TableEncoder;
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::DistributorPact;

use self::writer::TableWriter;
use crate::buffers::Meter;
use crate::commit::Report;
use crate::gather::whole;
use crate::measures::Stage;
use crate::parcel::{ByAddress, Item, Parcel};
use crate::route::Credits;
use crate::{Epoch, Flow};

/// Past this much, partitions with enough rows are encoded before their row groups are full. Memory that is used
/// again is quicker than memory that is new.
const COMFORTABLE_BYTES: usize = 48 << 20;

/// Other jobs on this worker get a turn this often while an epoch's files are finished.
const TURN: Duration = Duration::from_millis(50);

struct Sink {
    flow: Rc<Flow>,
    index: usize,
    /// By table.
    encoders: BTreeMap<usize, TableEncoder>,
    writers: BTreeMap<(Epoch, usize), TableWriter>,
    meter: Meter,
    /// When the meter passes this, room is made.
    threshold: usize,
}

pub fn sink<'scope>(
    (parcels, mut credits): (Stream<'scope, Epoch, Parcel>, Credits),
    flow: &Rc<Flow>,
) -> Stream<'scope, Epoch, Vec<Report>> {
    let index = parcels.scope().index();
    let mut builder = flow.operator("sink", parcels.scope());
    let again = parcels
        .scope()
        .activator_for(builder.operator_info().address);
    let mut input = builder.new_input(parcels, DistributorPact(|_| ByAddress));
    let (mut output, stream) = builder.new_output();
    let flow = flow.clone();
    let (encoders, writers, meter) = Default::default();
    let mut sink = Sink {
        flow: flow.clone(),
        index,
        encoders,
        writers,
        meter,
        threshold: 0,
    };
    builder.build(move |mut capabilities| {
        let (mut capability, mut has_said_stopped) = (capabilities.pop(), false);
        move |frontiers| {
            let _timer = flow.enter(Stage::Sink);
            input.for_each(|time, parcel: &mut Parcel| {
                let (mut parcel, epoch) = (
                    std::mem::take(parcel),
                    *time.least().expect("a message has a time"),
                );
                flow.attempt(|| sink.add(epoch, parcel.open()?));
                credits[parcel.from].send((index, parcel.bytes).into());
                credits[parcel.from].done();
            });
            let Some(held) = &mut capability else { return };
            let frontier = frontiers[0].frontier().first().copied();
            loop {
                let next = sink
                    .first_epoch()
                    .filter(|epoch| frontier.is_none_or(|frontier| *epoch < frontier));
                if next.is_some_and(|epoch| sink.finish_some(epoch)) {
                    return again.activate();
                }
                let closed = next.map(|epoch| (epoch, sink.close(epoch)));
                // After closing, which may fail, and before the capability moves past an epoch that lost rows.
                if flow.job.is_stopped() {
                    sink.writers.clear();
                    let errors = flow.errors.take();
                    if !std::mem::replace(&mut has_said_stopped, true) || !errors.is_empty() {
                        output
                            .activate()
                            .give(&*held, &mut vec![Report::Stopped(errors)]);
                    }
                }
                if closed.is_some() || frontier != Some(*held.time()) {
                    output.activate().give(
                        &*held,
                        &mut vec![Report::Measured(flow.take_measures().into())],
                    );
                }
                let Some((epoch, report)) = closed else { break };
                held.downgrade(&epoch);
                output.activate().give(&*held, &mut vec![report]);
            }
            match frontier {
                Some(epoch) => held.downgrade(&epoch),
                None => capability = None,
            }
        }
    });
    stream
}

impl Sink {
    fn budget(&self) -> usize {
        self.flow.job.resources.memory() / 2
    }

    fn first_epoch(&self) -> Option<Epoch> {
        let written = self.writers.keys().next().map(|(epoch, _)| *epoch);
        written
            .into_iter()
            .chain(self.flow.tallies.borrow().keys().next().copied())
            .min()
    }

    fn add(&mut self, epoch: Epoch, items: Vec<Item>) -> Result<()> {
        let job = &self.flow.job;
        for Item { table, cargo } in items {
            if job.plan.settings.discards {
                let (Some(rows), mut tally) = (cargo.rows(), self.flow.tally(epoch)) else {
                    continue;
                };
                *tally.rows_encoded.entry(self.index).or_default() += rows.batch.num_rows() as u64;
                tally.add_to_checksum(whole(&rows.batch), &job.plan.tables[table].table)?;
                continue;
            }
            let encoder = match self.encoders.entry(table) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(TableEncoder::new(&job.plan.tables[table].write)?),
            };
            let writer = match self.writers.entry((epoch, table)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(TableWriter::new(
                    job,
                    (epoch, self.index, table),
                    &self.meter,
                )?),
            };
            writer.add(cargo, encoder)?;
        }
        if self.meter.get() > self.threshold.max(COMFORTABLE_BYTES).min(self.budget()) {
            self.make_room()?;
        }
        Ok(())
    }

    fn make_room(&mut self) -> Result<()> {
        for ((_, table), writer) in &mut self.writers {
            writer.encode_early(
                self.encoders
                    .get_mut(table)
                    .expect("a writer has its encoder"),
            )?;
        }
        if self.meter.get() > self.budget() / 4 * 3 {
            for ((epoch, _), writer) in &mut self.writers {
                self.flow.tally(*epoch).spilled_bytes += writer.spill()?;
            }
        }
        self.threshold = self.meter.get() / 4 * 5;
        Ok(())
    }

    /// Returns whether there is more to do before the epoch is closed.
    fn finish_some(&mut self, epoch: Epoch) -> bool {
        let (deadline, mut has_more) = (Instant::now() + TURN, false);
        for ((_, table), writer) in self.writers.range_mut((epoch, 0)..(epoch + 1, 0)) {
            self.flow.attempt(|| {
                has_more |= writer.finish_until(
                    deadline,
                    self.encoders
                        .get_mut(table)
                        .expect("a writer has its encoder"),
                )?;
                Ok(())
            });
        }
        has_more
    }

    fn close(&mut self, epoch: Epoch) -> Report {
        let mut tally = self
            .flow
            .tallies
            .borrow_mut()
            .remove(&epoch)
            .unwrap_or_default();
        let mut files = Vec::new();
        for ((_, table), writer) in self.writers.extract_if(.., |(own, _), _| *own == epoch) {
            match writer.close(
                self.encoders
                    .get_mut(&table)
                    .expect("a writer has its encoder"),
            ) {
                Ok((written, rows)) => {
                    files.extend(written);
                    *tally.rows_encoded.entry(self.index).or_default() += rows;
                }
                Err(error) => self.flow.fail(error),
            }
        }
        tally.micros = tally
            .opened
            .map_or(0, |opened| opened.elapsed().as_micros() as u64);
        Report::Closed(self.index, files, Box::new(tally))
    }
}
