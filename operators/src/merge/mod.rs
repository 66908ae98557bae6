//! Encodes the rows that other workers have relayed to this one, and passes the row groups on to their owners. What
//! came for this worker's own files passes through. The dataflow has this operator only under a strategy that relays.
//!
//! A parcel earns its credit once the `send` after this has room, so a slow owner slows the readers too.
//!
//! Frontier: it holds an epoch until no worker can send rows of it, and its last row group has left.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use tideload_base::Result;

use crate::Epoch;
use crate::messages::{Credit, Manner, Outgoing, Room, Stitching};
use crate::parcel::{Contents, Item, Parcel, Shipment};
use crate::shell::{Inbox, Logic, Mailbox, Turn};
use crate::stitch::Encoding;

pub(crate) struct Merge {
    worker: usize,
    encoding: Encoding,
    parcels: VecDeque<(Epoch, Parcel)>,
    has_room: bool,
    rooms: Inbox<Room>,
    senders: Mailbox<Credit>,
}

impl Merge {
    pub(crate) fn new(worker: usize, senders: Mailbox<Credit>, rooms: Inbox<Room>) -> Self {
        Self {
            worker,
            encoding: Encoding::new(worker),
            parcels: VecDeque::new(),
            has_room: true,
            rooms,
            senders,
        }
    }

    fn take_in(&mut self, epoch: Epoch, item: Item, turn: &mut Turn<Outgoing>) -> Result<()> {
        let Contents::Relayed(rows, owners) = item.contents else {
            turn.emit(
                epoch,
                Outgoing::Item {
                    writer: self.worker,
                    item,
                },
            );
            return Ok(());
        };
        let mut stitchings = Vec::with_capacity(owners.len());
        for (run, owner) in rows.runs.iter().zip(owners) {
            stitchings.push((
                run.key.clone(),
                Stitching {
                    owner,
                    manner: Manner::SendAll,
                },
            ));
        }
        self.encoding.add(epoch, item.table, rows, stitchings, turn)
    }
}

impl Logic for Merge {
    type Input = Shipment;
    type Output = Outgoing;

    fn accept(&mut self, epoch: Epoch, shipment: Shipment, _: &mut Turn<Outgoing>) -> Result<()> {
        for parcel in shipment.parcels {
            self.parcels.push_back((epoch, parcel));
        }
        Ok(())
    }

    fn work(&mut self, turn: &mut Turn<Outgoing>) -> Result<()> {
        for Room in &mut self.rooms {
            self.has_room = true;
        }
        if self.has_room
            && let Some((first_epoch, _)) = self.parcels.front()
        {
            let first_epoch = *first_epoch;
            while let Some((epoch, parcel)) = self.parcels.pop_front() {
                let label = parcel.label;
                for item in parcel.open()? {
                    self.take_in(epoch, item, turn)?;
                }
                self.encoding.shed(turn)?;
                self.senders
                    .post(turn.job.resources.peer_of(label.sender), label.credit());
            }
            self.has_room = false;
            turn.emit(first_epoch, Outgoing::EndOfBatch);
        }
        // Parcels of an epoch that is complete may still be waiting here, and their rows belong in its last groups.
        if !self
            .parcels
            .iter()
            .any(|(epoch, _)| turn.is_complete(*epoch))
        {
            self.encoding.finish_complete(turn)?;
        }
        Ok(())
    }

    fn holds(&self, epoch: Epoch) -> bool {
        self.encoding.holds(epoch) || self.parcels.iter().any(|(own, _)| *own == epoch)
    }

    fn queued_bytes(&self) -> usize {
        let waiting: usize = self
            .parcels
            .iter()
            .map(|(_, parcel)| parcel.label.bytes)
            .sum();
        waiting + self.encoding.bytes()
    }
}
