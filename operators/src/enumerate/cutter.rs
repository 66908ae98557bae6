//! Cuts inputs into splits, in source order, and gives each split its epoch.
//!
//! The splits depend only on the inputs and on `split_bytes`. So a later attempt finds the same ones, and goes on
//! from the number that a seal names.

use std::sync::Arc;

use tideload_base::Result;
use tideload_planner::{Input, LoadPlan, Split};

use super::backlog::Backlog;
use crate::Epoch;
use crate::job::Job;

pub(super) struct Cutter {
    plan: Arc<LoadPlan>,
    backlog: Backlog,
    /// The input that is partly cut.
    current: Option<Cutting>,
    next_input: usize,
    next_split: usize,
    /// The bytes of all the splits so far.
    bytes_cut: u64,
    /// The bytes of the splits before the plan's start.
    pub bytes_skipped: u64,
    /// The epoch of the last split.
    pub epoch: Epoch,
    /// The bytes of that epoch, if it has a split.
    epoch_bytes: Option<u64>,
    is_cut_due: bool,
}

struct Cutting {
    input: Arc<Input>,
    number: usize,
    first_split: usize,
    offset: u64,
}

/// A split with its place in the load.
pub(super) struct Cut {
    pub split: Split,
    pub epoch: Epoch,
    /// The bytes of all the splits before it.
    pub bytes_before: u64,
}

impl Cutter {
    pub(super) fn new(job: &Job) -> Self {
        Self {
            plan: job.plan.clone(),
            backlog: Backlog::new(job.resources.scratch.clone()),
            current: None,
            next_input: 0,
            next_split: 0,
            bytes_cut: 0,
            bytes_skipped: 0,
            epoch: 0,
            epoch_bytes: None,
            is_cut_due: false,
        }
    }

    pub(super) fn add(&mut self, inputs: Vec<Input>) -> Result<()> {
        self.backlog.push(inputs)
    }

    /// Whether all the inputs that it was given have been cut.
    pub(super) fn is_empty(&self) -> bool {
        self.current.is_none() && self.backlog.is_empty()
    }

    /// Has the next split start a new epoch, unless this one has no split yet.
    pub(super) fn cut_epoch(&mut self) {
        self.is_cut_due = self.epoch_bytes.is_some();
    }

    /// The next split that has to be read, if its input has been listed.
    pub(super) fn next(&mut self) -> Result<Option<Cut>> {
        while let Some(split) = self.next_split()? {
            let bytes_before = self.bytes_cut;
            self.bytes_cut += split.bytes();
            if split.number < self.plan.scan.start.split {
                self.bytes_skipped = self.bytes_cut;
                continue;
            }
            self.add_to_epoch(split.bytes());
            return Ok(Some(Cut {
                split,
                epoch: self.epoch,
                bytes_before,
            }));
        }
        Ok(None)
    }

    fn add_to_epoch(&mut self, bytes: u64) {
        let is_full = match (self.epoch_bytes, self.plan.settings.epoch_bytes) {
            (Some(bytes), Some(limit)) => bytes >= limit,
            _ => false,
        };
        if (is_full || self.is_cut_due) && !self.plan.is_one_epoch() {
            self.epoch += 1;
            self.epoch_bytes = None;
        }
        self.is_cut_due = false;
        self.epoch_bytes = Some(self.epoch_bytes.unwrap_or(0) + bytes);
    }

    fn next_split(&mut self) -> Result<Option<Split>> {
        while self.current.is_none() {
            let Some(input) = self.backlog.pop()? else {
                return Ok(None);
            };
            if input.size() > 0 {
                self.current = Some(Cutting {
                    input: Arc::new(input),
                    number: self.next_input,
                    first_split: self.next_split,
                    offset: 0,
                });
            }
            self.next_input += 1;
        }
        let cutting = self.current.as_mut().expect("the loop has found an input");
        let size = cutting
            .input
            .split_size(&self.plan.sources, self.plan.scan.split_bytes);
        let end = cutting
            .input
            .size()
            .min(cutting.offset.saturating_add(size));
        let split = Split {
            number: self.next_split,
            first_of_input: cutting.first_split,
            input_number: cutting.number,
            input: cutting.input.clone(),
            range: cutting.offset..end,
        };
        cutting.offset = end;
        self.next_split += 1;
        if split.is_last_of_input() {
            self.current = None;
        }
        Ok(Some(split))
    }
}
