//! Calls a strategy and checks its answers, for the route operator and for the simulation alike.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Arrival, Batch, Definition, Event, Message, Placement, Post, Setup, Strategy};
use crate::PartitionKey;

/// A message, with the worker that it is for.
pub type Letter = (usize, Vec<u8>);

pub struct Driver {
    definition: Arc<Definition>,
    strategy: Box<dyn Strategy>,
    workers: usize,
    batches: u64,
    post: Post,
}

/// As in [`Batch`].
pub struct Facts<'a> {
    pub bytes: u64,
    pub total_bytes: Option<u64>,
    pub unread_bytes: Option<u64>,
    pub file_bytes: u64,
    pub backed_up: &'a [usize],
}

impl Driver {
    /// The numbers are those of [`Setup`]. `given` has the settings that are not at their defaults.
    pub fn new(
        definition: Arc<Definition>,
        given: &BTreeMap<String, f64>,
        [worker, workers, threads, scanners, readers]: [usize; 5],
    ) -> Self {
        let values = definition.settings.iter();
        let values = values.map(|own| {
            (
                own.name.clone(),
                given.get(&own.name).copied().unwrap_or(own.default),
            )
        });
        let setup = Setup {
            worker,
            workers,
            threads,
            scanners,
            readers,
            strategy: definition.name,
            values: values.collect(),
        };
        Self {
            strategy: (definition.build)(&setup),
            definition,
            workers,
            batches: 0,
            post: Post::default(),
        }
    }

    /// Places each run of a batch: its key and its rows.
    pub fn place(
        &mut self,
        runs: &[(&PartitionKey, u32)],
        facts: Facts,
    ) -> Result<Vec<Placement>, String> {
        let Facts {
            bytes,
            total_bytes,
            unread_bytes,
            file_bytes,
            backed_up,
        } = facts;
        let rows = runs.iter().map(|(_, rows)| u64::from(*rows)).sum();
        let batch = &Batch {
            number: self.batches,
            rows,
            bytes,
            total_bytes,
            unread_bytes,
            file_bytes,
            backed_up,
        };
        self.batches += 1;
        let place = |&(key, own): &(&PartitionKey, u32)| {
            let arrival = Arrival {
                key,
                rows: own.into(),
                bytes: bytes * u64::from(own) / rows,
                batch,
            };
            match self.strategy.place(&arrival, &mut self.post) {
                Placement::To(worker) | Placement::Stitch(worker) | Placement::Fill(worker)
                    if worker >= self.workers =>
                {
                    Err(self.no_such(worker))
                }
                placement => Ok(placement),
            }
        };
        let placements = runs.iter().map(place).collect();
        self.strategy.react(Event::Placed, &mut self.post);
        placements
    }

    pub fn press(&mut self) {
        self.strategy.react(Event::Pressure, &mut self.post);
    }

    pub fn deliver(&mut self, from: usize, bytes: &[u8]) {
        self.strategy
            .react(Event::Message(Message { from, bytes }), &mut self.post);
    }

    pub fn take_letters(&mut self) -> Result<Vec<Letter>, String> {
        self.check(self.post.letters.iter().map(|(worker, _)| *worker))?;
        Ok(std::mem::take(&mut self.post.letters))
    }

    pub fn take_releases(&mut self) -> Result<Vec<(PartitionKey, usize)>, String> {
        self.check(self.post.releases.iter().map(|(_, worker)| *worker))?;
        Ok(std::mem::take(&mut self.post.releases))
    }

    /// Adds what has been counted since the last call.
    pub fn take_counts(&mut self, counters: &mut BTreeMap<String, u64>) -> Result<(), String> {
        for (name, count) in std::mem::take(&mut self.post.counts) {
            if !self.definition.counters.contains(&name) {
                return Err(format!(
                    "exchange {} counts {name}, which it does not declare",
                    self.definition.name
                ));
            }
            *counters.entry(name.to_owned()).or_default() += count;
        }
        Ok(())
    }

    fn check(&self, workers: impl Iterator<Item = usize>) -> Result<(), String> {
        workers
            .max()
            .filter(|last| *last >= self.workers)
            .map_or(Ok(()), |last| Err(self.no_such(last)))
    }

    fn no_such(&self, worker: usize) -> String {
        format!(
            "exchange {} names worker {worker}, but the last is {}",
            self.definition.name,
            self.workers - 1
        )
    }
}
