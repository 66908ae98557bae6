//! All the rows that one operator turns into row groups for other workers' files, within one memory budget.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use tideload_base::Result;
use tideload_routing::{PartitionKey, Rows};

use super::groups::{Encoder, PendingRowGroups};
use crate::Epoch;
use crate::buffers::{COMFORTABLE_BYTES, Meter, kept_budget};
use crate::messages::{Outgoing, Stitching};
use crate::shell::Turn;

pub(crate) struct Encoding {
    worker: usize,
    /// By table.
    pub(super) encoders: BTreeMap<usize, Encoder>,
    /// By epoch and table.
    pending: BTreeMap<(Epoch, usize), PendingRowGroups>,
    meter: Meter,
}

fn encoder_of(encoders: &mut BTreeMap<usize, Encoder>, table: usize) -> &mut Encoder {
    encoders
        .get_mut(&table)
        .expect("a table with rows has its encoder")
}

impl Encoding {
    pub(crate) fn new(worker: usize) -> Self {
        Self {
            worker,
            encoders: BTreeMap::new(),
            pending: BTreeMap::new(),
            meter: Meter::default(),
        }
    }

    /// Adds rows, and gives the row groups that they fill.
    pub(crate) fn add(
        &mut self,
        epoch: Epoch,
        table: usize,
        rows: Rows,
        stitchings: Vec<(PartitionKey, Stitching)>,
        turn: &mut Turn<Outgoing>,
    ) -> Result<()> {
        let encoder = match self.encoders.entry(table) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Encoder::new(&turn.job, table)?),
        };
        let new = || PendingRowGroups::new(self.worker, epoch, table, &self.meter);
        let pending = self.pending.entry((epoch, table)).or_insert_with(new);
        for (key, stitching) in stitchings {
            pending.set_stitching(&key, stitching);
        }
        pending.add(rows, encoder, turn)
    }

    /// Frees memory, if the rows take more than their budget.
    pub(crate) fn shed(&mut self, turn: &mut Turn<Outgoing>) -> Result<()> {
        let budget = kept_budget(&turn.job.resources);
        for ((_, table), pending) in &mut self.pending {
            let encoder = encoder_of(&mut self.encoders, *table);
            if self.meter.get() > budget {
                pending.shed(|| self.meter.get() > budget / 4 * 3, encoder, turn)?;
            } else if self.meter.get() > COMFORTABLE_BYTES {
                pending.encode_largest_if_large(encoder, turn)?;
            }
        }
        Ok(())
    }

    /// Gives all that is in memory of the epochs that get no more rows.
    pub(crate) fn finish_complete(&mut self, turn: &mut Turn<Outgoing>) -> Result<()> {
        for ((epoch, table), pending) in &mut self.pending {
            if turn.is_complete(*epoch) {
                pending.finish(encoder_of(&mut self.encoders, *table), turn)?;
            }
        }
        self.forget_ended(turn);
        Ok(())
    }

    /// Gives one row group from the disk, if one is due, and returns its epoch.
    pub(super) fn unpark(&mut self, turn: &mut Turn<Outgoing>) -> Result<Option<Epoch>> {
        let mut given = None;
        for ((epoch, _), pending) in &mut self.pending {
            if pending.unpark(turn)? {
                given = Some(*epoch);
                break;
            }
        }
        self.forget_ended(turn);
        Ok(given)
    }

    fn forget_ended(&mut self, turn: &Turn<Outgoing>) {
        self.pending
            .retain(|(epoch, _), pending| !(turn.is_complete(*epoch) && pending.is_empty()));
    }

    pub(crate) fn holds(&self, epoch: Epoch) -> bool {
        self.pending.keys().any(|(own, _)| *own == epoch)
    }

    /// The memory that the rows take.
    pub(crate) fn bytes(&self) -> usize {
        self.meter.get()
    }
}
