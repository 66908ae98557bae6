//! The `skewed` strategy, which is the rebalancer of Trino and Doris, with Trino's thresholds. Each
//! sender decides alone, from what it has sent.
//!
//! Keys hash to slots, and slots are dealt to writers. After each round, a writer that got far more
//! than another shares its hottest slot with it. A slot gains at most one writer a round, and never
//! loses one.

use crate::exchange::{Arrival, Definition, Event, Placement, Post, Setup, Strategy};

const MIB: f64 = (1 << 20) as f64;

pub(super) fn definition() -> Definition {
    Definition::new(
        "skewed",
        "hash, but a hot slot of keys gains writers as it grows",
        Skewed::new,
    )
    .setting("slots", 4096.0, 1.0..=1e6)
    .setting("round_bytes", 200.0 * MIB, 1.0..=1e18)
    .setting("slot_bytes", 100.0 * MIB, 0.0..=1e18)
    .setting("threshold", 0.7, 0.0..=1.0)
    .counter("rounds")
    .counter("writers_added")
}

struct Skewed {
    slots: Vec<Slot>,
    workers: usize,
    round_bytes: u64,
    slot_bytes: u64,
    threshold: f64,
    /// The bytes that have been sent in this round.
    in_round: u64,
}

struct Slot {
    writers: Vec<usize>,
    /// The bytes that have been sent to this slot in all rounds.
    bytes: u64,
    /// The bytes that have been sent to this slot in this round.
    in_round: u64,
}

impl Slot {
    fn new(writer: usize) -> Self {
        Self {
            writers: vec![writer],
            bytes: 0,
            in_round: 0,
        }
    }

    /// Adds a writer, and spreads the slot's part of `loads` over all its writers.
    fn add_writer(&mut self, new_writer: usize, loads: &mut [f64]) {
        for &writer in &self.writers {
            loads[writer] -= self.load_of_each();
        }
        self.writers.push(new_writer);
        for &writer in &self.writers {
            loads[writer] += self.load_of_each();
        }
    }

    /// Returns the bytes that each of the slot's writers got from it in this round.
    fn load_of_each(&self) -> f64 {
        self.in_round as f64 / self.writers.len() as f64
    }
}

impl Strategy for Skewed {
    fn place(&mut self, arrival: &Arrival, _: &mut Post) -> Placement {
        let number = arrival.key.owner(self.slots.len());
        let slot = &mut self.slots[number];
        slot.bytes += arrival.bytes;
        slot.in_round += arrival.bytes;
        self.in_round += arrival.bytes;
        Placement::To(slot.writers[arrival.batch.number as usize % slot.writers.len()])
    }

    fn react(&mut self, event: Event, post: &mut Post) {
        if matches!(event, Event::Placed) && self.in_round >= self.round_bytes {
            post.count("rounds", 1);
            post.count("writers_added", self.rebalance());
            for slot in &mut self.slots {
                slot.in_round = 0;
            }
            self.in_round = 0;
        }
    }
}

impl Skewed {
    fn new(setup: &Setup) -> Self {
        let slots = 0..setup.setting("slots") as usize;
        Self {
            slots: slots.map(|slot| Slot::new(slot % setup.workers)).collect(),
            workers: setup.workers,
            round_bytes: setup.setting("round_bytes") as u64,
            slot_bytes: setup.setting("slot_bytes") as u64,
            threshold: setup.setting("threshold"),
            in_round: 0,
        }
    }

    /// Returns the slots that got rows in this round, with the coldest first.
    fn active_slots(&self) -> Vec<usize> {
        let mut numbers: Vec<usize> = (0..self.slots.len())
            .filter(|number| self.slots[*number].in_round > 0)
            .collect();
        let load = |number: &usize| self.slots[*number].load_of_each();
        numbers.sort_by(|one, other| load(one).total_cmp(&load(other)));
        numbers
    }

    /// Gives the hot slots of busy writers one more writer each. Returns how many slots grew.
    fn rebalance(&mut self) -> u64 {
        let mut loads = vec![0.0; self.workers];
        // Each writer's slots that have not been considered yet, with the hottest last.
        let mut untried: Vec<Vec<usize>> = vec![Vec::new(); self.workers];
        for number in self.active_slots() {
            let slot = &self.slots[number];
            for &writer in &slot.writers {
                loads[writer] += slot.load_of_each();
                untried[writer].push(number);
            }
        }
        let mut grown = Vec::new();
        while let Some(busy) = busiest_writer(&loads, &untried) {
            let is_light =
                |writer: usize| (loads[busy] - loads[writer]) / loads[busy] > self.threshold;
            if !(0..self.workers).any(is_light) {
                break;
            }
            let number = untried[busy].pop().expect("the writer has an untried slot");
            if grown.contains(&number) {
                continue;
            }
            let slot = &mut self.slots[number];
            if slot.bytes < self.slot_bytes * slot.writers.len() as u64 {
                untried[busy].clear();
                continue;
            }
            let lightest = (0..self.workers)
                .filter(|writer| is_light(*writer) && !slot.writers.contains(writer))
                .min_by(|one, other| f64::total_cmp(&loads[*one], &loads[*other]));
            if let Some(writer) = lightest {
                slot.add_writer(writer, &mut loads);
                grown.push(number);
            }
        }
        grown.len() as u64
    }
}

/// Returns the writer with the greatest load among those that have an untried slot.
fn busiest_writer(loads: &[f64], untried: &[Vec<usize>]) -> Option<usize> {
    (0..loads.len())
        .filter(|writer| !untried[*writer].is_empty())
        .max_by(|one, other| loads[*one].total_cmp(&loads[*other]))
}
