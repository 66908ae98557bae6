//! Applies a source's mapping to each batch: filters, SET, conversions and the checks of a row.
//!
//! Frontier: it holds no epoch. A batch leaves in the turn that it came, even if none of its rows is left, because
//! `read` waits for it to reach `send`.

use std::sync::Arc;

use tideload_base::{Error, ErrorKind, Result};

use crate::Epoch;
use crate::job::Job;
use crate::mapping::Mapper;
use crate::messages::{Outlook, Parsed, Shaped};
use crate::shell::{AfterStop, Logic, Turn};
use crate::stop::Stop;

pub(crate) struct Transform {
    job: Arc<Job>,
    mapper: Mapper,
    stop: Option<Stop>,
}

impl Transform {
    pub(crate) fn new(job: &Arc<Job>) -> Self {
        Self {
            job: job.clone(),
            mapper: Mapper::new(job.plan.clone()),
            stop: None,
        }
    }
}

impl Logic for Transform {
    type Input = Parsed;
    type Output = Shaped;

    fn accept(&mut self, epoch: Epoch, parsed: Parsed, turn: &mut Turn<Shaped>) -> Result<()> {
        let split = parsed.split.clone();
        if self
            .stop
            .as_ref()
            .is_some_and(|stop| !stop.wanted_splits.contains(&split.number))
        {
            return Ok(());
        }
        let outlook = parsed.outlook;
        let input_bytes = parsed.decoded.input_bytes;
        let tally = &mut turn.counts(epoch).tally;
        let mapped = self
            .mapper
            .map(parsed, tally)
            .map_err(|error| error.at(split.input.name()))?;
        tally.name_input(split.input_number, split.input.name());

        let plan = &self.job.plan;
        if mapped.has_bad_rows && !plan.settings.tolerates_bad_rows() {
            // The earlier splits of the file are still parsed, so that the message names its first bad row.
            let stop = Stop {
                wanted_splits: split.first_of_input..split.number,
            };
            turn.fail(Error::new(ErrorKind::Quality, "too many bad rows"), stop);
        } else if self.stop.is_none() {
            if let (Some(rejects), Some(batch)) = (&plan.rejects, mapped.rejected) {
                let rejected = Shaped {
                    table: rejects.table,
                    batch,
                    input_bytes: 0,
                    outlook: Outlook::default(),
                };
                turn.emit(epoch, rejected);
            }
            let table = plan.sources[split.input.source].table;
            let batch = mapped.batch;
            turn.emit(
                epoch,
                Shaped {
                    table,
                    batch,
                    input_bytes,
                    outlook,
                },
            );
        }
        Ok(())
    }

    fn stop(&mut self, stop: &Stop) -> AfterStop {
        self.stop = Some(stop.and(self.stop.as_ref()));
        AfterStop::Continue
    }
}

#[cfg(test)]
mod tests;
