//! The rebalancer of Trino and Doris, with Trino's thresholds. Each sender decides alone, from what it has sent.
//!
//! Keys hash to slots, and slots are dealt to writers. After each round, a writer that got far more than another
//! shares its hottest slot with it. A slot gains one writer a round at most, and never loses one.

use crate::exchange::{Arrival, Definition, Event, Placement, Post, Strategy};

const MIB: f64 = (1 << 20) as f64;

pub(super) fn definition() -> Definition {
    Definition::new(
        "skewed",
        "hash, but a hot slot of keys gains writers as it grows",
        |setup| Skewed {
            slots: (0..setup.setting("slots") as usize)
                .map(|slot| Slot::new(slot % setup.workers))
                .collect(),
            workers: setup.workers,
            round_bytes: setup.setting("round_bytes") as u64,
            slot_bytes: setup.setting("slot_bytes") as u64,
            threshold: setup.setting("threshold"),
            in_round: 0,
        },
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
    in_round: u64,
}

struct Slot {
    writers: Vec<usize>,
    bytes: u64,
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
            self.slots.iter_mut().for_each(|slot| slot.in_round = 0);
            self.in_round = 0;
        }
    }
}

impl Skewed {
    /// Returns how many slots grew.
    fn rebalance(&mut self) -> u64 {
        let mut loads = vec![0.0; self.workers];
        let mut untried: Vec<Vec<usize>> = vec![Vec::new(); self.workers];
        let mut coldest_first: Vec<usize> = (0..self.slots.len())
            .filter(|slot| self.slots[*slot].in_round > 0)
            .collect();
        coldest_first.sort_by(|one, other| {
            self.slots[*one]
                .load_of_each()
                .total_cmp(&self.slots[*other].load_of_each())
        });
        for number in coldest_first {
            for &writer in &self.slots[number].writers {
                loads[writer] += self.slots[number].load_of_each();
                untried[writer].push(number);
            }
        }
        let mut grown = Vec::new();
        let by_load = |loads: &[f64], one: &usize, other: &usize| {
            f64::total_cmp(&loads[*one], &loads[*other])
        };
        while let Some(busy) = (0..self.workers)
            .filter(|writer| !untried[*writer].is_empty())
            .max_by(|a, b| by_load(&loads, a, b))
        {
            let is_light =
                |writer: &usize| (loads[busy] - loads[*writer]) / loads[busy] > self.threshold;
            if !(0..self.workers).any(|writer| is_light(&writer)) {
                break;
            }
            let Some(number) = untried[busy].pop().filter(|number| !grown.contains(number)) else {
                continue;
            };
            let slot = &mut self.slots[number];
            if slot.bytes < self.slot_bytes * slot.writers.len() as u64 {
                untried[busy].clear();
                continue;
            }
            let lights = (0..self.workers)
                .filter(is_light)
                .filter(|writer| !slot.writers.contains(writer));
            if let Some(light) = lights.min_by(|a, b| by_load(&loads, a, b)) {
                slot.writers
                    .iter()
                    .for_each(|writer| loads[*writer] -= slot.load_of_each());
                slot.writers.push(light);
                slot.writers
                    .iter()
                    .for_each(|writer| loads[*writer] += slot.load_of_each());
                grown.push(number);
            }
        }
        grown.len() as u64
    }
}
