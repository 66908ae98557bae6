//! The splits that have been cut and not dealt, by who may read them.

use std::collections::VecDeque;
use std::ops::Range;

use tideload_planner::{Dealing, InputKind, LoadPlan};

use super::cutter::Cut;

/// A stretch of input is no longer than this, so that all processes work on the same epoch.
const MAX_STRETCH_BYTES: u64 = 4 << 30;

/// Who may read a split.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Readers {
    Anyone,
    Process(usize),
    /// Only worker 0 has the batches that process 0 computes.
    FirstWorker,
}

impl Readers {
    /// `total_bytes` is the size of all the load's inputs. Only stretches need it.
    pub(super) fn of(cut: &Cut, plan: &LoadPlan, total_bytes: u64) -> Self {
        if let InputKind::Batches = cut.split.input.kind {
            return Self::FirstWorker;
        }
        let in_turn = Self::Process(cut.split.number % plan.scan.scanners);
        match plan.scan.dealing {
            Dealing::OnRequest => Self::Anyone,
            Dealing::InTurn => in_turn,
            Dealing::ByStretch => Self::by_stretch(cut, plan, total_bytes).unwrap_or(in_turn),
        }
    }

    /// `None` for a long file of text, where a stretch would have to wait for all the text before it.
    fn by_stretch(cut: &Cut, plan: &LoadPlan, total_bytes: u64) -> Option<Self> {
        let scanners = plan.scan.scanners as u64;
        let total = total_bytes.max(1);
        let longest = match plan.settings.epoch_bytes {
            Some(epoch_bytes) => (epoch_bytes / scanners).clamp(1, MAX_STRETCH_BYTES),
            None => MAX_STRETCH_BYTES,
        };
        let rounds = total.div_ceil(scanners * longest);
        let stretch = total.div_ceil(rounds * scanners);

        // A file, or else a split, belongs to the stretch that its middle is in.
        let input = &cut.split.input;
        let middle = if input.bytes() <= stretch + stretch / 8 {
            let input_start = cut.bytes_before - cut.split.range.start * input.bytes_per_unit();
            input_start + input.bytes() / 2
        } else if input.is_chained(&plan.sources) {
            return None;
        } else {
            cut.bytes_before + cut.split.bytes() / 2
        };
        Some(Self::Process((middle / stretch % scanners) as usize))
    }
}

/// Each queue has the numbers of its splits, in order.
pub(super) struct Queues {
    for_anyone: VecDeque<usize>,
    by_process: Vec<VecDeque<usize>>,
    for_first_worker: VecDeque<usize>,
    length: usize,
}

impl Queues {
    pub(super) fn new(processes: usize) -> Self {
        Self {
            for_anyone: VecDeque::new(),
            by_process: vec![VecDeque::new(); processes],
            for_first_worker: VecDeque::new(),
            length: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.length
    }

    pub(super) fn push(&mut self, readers: Readers, split: usize) {
        self.length += 1;
        match readers {
            Readers::Anyone => self.for_anyone.push_back(split),
            Readers::Process(process) => self.by_process[process].push_back(split),
            Readers::FirstWorker => self.for_first_worker.push_back(split),
        }
    }

    /// The next split that this worker of this process may read.
    pub(super) fn pop(&mut self, worker: usize, process: usize) -> Option<usize> {
        let queue = if worker == 0 && !self.for_first_worker.is_empty() {
            &mut self.for_first_worker
        } else if !self.by_process[process].is_empty() {
            &mut self.by_process[process]
        } else {
            &mut self.for_anyone
        };
        let split = queue.pop_front()?;
        self.length -= 1;
        Some(split)
    }

    pub(super) fn keep_only(&mut self, wanted: &Range<usize>) {
        self.length = 0;
        for queue in self
            .by_process
            .iter_mut()
            .chain([&mut self.for_anyone, &mut self.for_first_worker])
        {
            queue.retain(|split| wanted.contains(split));
            self.length += queue.len();
        }
    }
}
