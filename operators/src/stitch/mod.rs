//! Encodes row groups at the worker that read their rows, for the partition's owner to stitch into its file. That
//! shares out the work of a hot partition, and sends fewer bytes. All other rows pass through untouched.
//!
//! Frontier: it holds an epoch until no worker can route more rows of it, and its last row group has left.

mod groups;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use tideload_base::Result;

use self::groups::{Encoder, PendingRowGroups};
use crate::Epoch;
use crate::buffers::{Meter, kept_budget};
use crate::job::Job;
use crate::messages::{Outgoing, Room, RouteMail, Routed};
use crate::parcel::{Contents, Item};
use crate::shell::{Inbox, Logic, Mailbox, Turn};

pub(crate) struct Stitch {
    job: Arc<Job>,
    worker: usize,
    /// By table.
    encoders: BTreeMap<usize, Encoder>,
    /// By epoch and table.
    pending: BTreeMap<(Epoch, usize), PendingRowGroups>,
    meter: Meter,
    /// Whether `send` has room for a row group from the disk.
    has_room: bool,
    rooms: Inbox<Room>,
    route: Mailbox<RouteMail>,
}

impl Stitch {
    pub(crate) fn new(
        job: &Arc<Job>,
        worker: usize,
        route: Mailbox<RouteMail>,
        rooms: Inbox<Room>,
    ) -> Self {
        Self {
            job: job.clone(),
            worker,
            encoders: BTreeMap::new(),
            pending: BTreeMap::new(),
            meter: Meter::default(),
            has_room: true,
            rooms,
            route,
        }
    }
}

impl Logic for Stitch {
    type Input = Routed;
    type Output = Outgoing;

    fn accept(&mut self, epoch: Epoch, routed: Routed, turn: &mut Turn<Outgoing>) -> Result<()> {
        match routed {
            Routed::ToWriter {
                table,
                writer,
                rows,
            } => {
                let item = Item {
                    table,
                    contents: Contents::Rows(rows),
                };
                turn.emit(epoch, Outgoing::Item { writer, item });
            }
            Routed::ToStitch {
                table,
                rows,
                stitchings,
            } => {
                let encoder = match self.encoders.entry(table) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(Encoder::new(&self.job, table)?),
                };
                let new = || PendingRowGroups::new(self.worker, epoch, table, &self.meter);
                let pending = self.pending.entry((epoch, table)).or_insert_with(new);
                for (key, stitching) in stitchings {
                    pending.set_stitching(&key, stitching);
                }
                pending.add(rows, encoder, turn)?;
            }
            Routed::EndOfBatch => {
                let budget = kept_budget(&self.job.resources);
                for ((_, table), pending) in &mut self.pending {
                    if self.meter.get() > budget {
                        let encoder = self
                            .encoders
                            .get_mut(table)
                            .expect("a table with rows has its encoder");
                        pending.shed(|| self.meter.get() > budget / 4 * 3, encoder, turn)?;
                    }
                }
                turn.emit(epoch, Outgoing::EndOfBatch);
            }
        }
        Ok(())
    }

    fn work(&mut self, turn: &mut Turn<Outgoing>) -> Result<()> {
        for Room in &mut self.rooms {
            self.has_room = true;
        }
        for ((epoch, _), pending) in &mut self.pending {
            if turn.is_complete(*epoch) {
                pending.finish(turn)?;
            }
            if self.has_room && pending.unpark(turn)? {
                self.has_room = false;
                turn.emit(*epoch, Outgoing::EndOfParkedGroup);
            }
        }
        self.pending
            .retain(|(epoch, _), pending| !(turn.is_complete(*epoch) && pending.is_empty()));
        for (table, encoder) in &mut self.encoders {
            let bytes = encoder.size.file_bytes();
            if std::mem::replace(&mut encoder.told_file_bytes, bytes) != bytes {
                self.route.post(
                    self.job.resources.peer_of(self.worker),
                    RouteMail::FileBytes {
                        table: *table,
                        bytes,
                    },
                );
            }
        }
        Ok(())
    }

    fn holds(&self, epoch: Epoch) -> bool {
        self.pending.keys().any(|(own, _)| *own == epoch)
    }
}
