//! Writes row groups straight into the files of other workers. Everything else passes through.
//!
//! Row groups collect into a part. Their outlines go to the file's owner, whose `write` sets room aside and grants
//! it. The part is written there on an I/O thread, and a receipt follows the outlines. While too much waits here, so
//! does the end of the batch, which keeps `read` from giving more.
//!
//! Frontier: it holds an epoch until its last receipt has left, so an owner has them all before it closes the epoch.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use bytes::Bytes;
use tideload_base::{Receipt, Result, Slot, failpoint};
use tideload_formats::encode::EncodedGroup;
use tideload_routing::PartitionKey;

use crate::Epoch;
use crate::buffers::kept_budget;
use crate::job::Job;
use crate::messages::{Grant, Outgoing};
use crate::parcel::{Contents, Encoded, Item, SlotRequest};
use crate::shell::{Inbox, Logic, Offload, Thread, Turn};

/// A file has at most about this many parts from encoders. S3 allows 10,000 in all.
const MAX_PARTS: u64 = 4000;

pub(crate) struct Compose {
    job: Arc<Job>,
    worker: usize,
    /// The least size of a part, by table.
    least_bytes: BTreeMap<usize, u64>,
    collecting: BTreeMap<(Address, PartitionKey), Vec<EncodedGroup>>,
    /// The parts that have been asked for and are not written yet, by the numbers of their requests.
    parts: BTreeMap<u64, Part>,
    requests: u64,
    /// The bytes in `collecting` and in `parts`.
    bytes: u64,
    writer: Offload<(), Result<Vec<(u64, Receipt)>>>,
    grants: Inbox<Grant>,
    /// The epoch of the batch whose end has not been passed on.
    unended_batch: Option<Epoch>,
}

/// Says which worker's files some row groups are for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Address {
    epoch: Epoch,
    table: usize,
    owner: usize,
}

struct Part {
    address: Address,
    bytes: u64,
    /// An I/O thread takes them when the slot has come.
    pages: Vec<Bytes>,
}

/// A part that can be written.
struct Granted {
    number: u64,
    table: usize,
    slot: Slot,
    pages: Vec<Bytes>,
}

fn size_of(groups: &[EncodedGroup]) -> u64 {
    groups.iter().map(EncodedGroup::bytes).sum()
}

fn tell_owner(address: Address, encoded: Encoded, turn: &mut Turn<Outgoing>) {
    let item = Item {
        table: address.table,
        contents: Contents::Encoded(encoded),
    };
    turn.emit(
        address.epoch,
        Outgoing::Item {
            writer: address.owner,
            item,
        },
    );
}

fn write_all(job: &Job, parts: Vec<Granted>) -> Result<Vec<(u64, Receipt)>> {
    let mut receipts = Vec::new();
    for part in parts {
        failpoint("compose.before")?;
        let receipt = job.host.output(part.table)?.fill(part.slot, part.pages)?;
        failpoint("compose.after")?;
        receipts.push((part.number, receipt));
    }
    Ok(receipts)
}

impl Compose {
    pub(crate) fn new(job: &Arc<Job>, worker: usize, grants: Inbox<Grant>) -> Self {
        Self {
            job: job.clone(),
            worker,
            least_bytes: BTreeMap::new(),
            collecting: BTreeMap::new(),
            parts: BTreeMap::new(),
            requests: 0,
            bytes: 0,
            writer: Offload::new(()),
            grants,
            unended_batch: None,
        }
    }

    fn least_part_bytes(&mut self, table: usize) -> Result<u64> {
        let new = match self.least_bytes.entry(table) {
            Entry::Occupied(known) => return Ok(*known.get()),
            Entry::Vacant(new) => new,
        };
        let mut least = self.job.host.output(table)?.least_slot_bytes();
        if least > 0 {
            least = least.max(self.job.plan.tables[table].target_file_bytes / MAX_PARTS);
        }
        Ok(*new.insert(least))
    }

    /// A part's worth of row groups stays behind, so that the last ones are never too few to write.
    fn collect(
        &mut self,
        address: Address,
        key: PartitionKey,
        group: EncodedGroup,
        turn: &mut Turn<Outgoing>,
    ) -> Result<()> {
        let least = self.least_part_bytes(address.table)?;
        self.bytes += group.bytes();
        let mut groups = self
            .collecting
            .remove(&(address, key.clone()))
            .unwrap_or_default();
        groups.push(group);
        let mut leaving = groups.len();
        while leaving > 0 && size_of(&groups[leaving..]) < least {
            leaving -= 1;
        }
        if leaving > 0 && size_of(&groups[..leaving]) >= least {
            let staying = groups.split_off(leaving);
            self.request(address, key.clone(), groups, turn);
            groups = staying;
        }
        if !groups.is_empty() {
            self.collecting.insert((address, key), groups);
        }
        Ok(())
    }

    fn request(
        &mut self,
        address: Address,
        key: PartitionKey,
        groups: Vec<EncodedGroup>,
        turn: &mut Turn<Outgoing>,
    ) {
        let number = self.requests;
        self.requests += 1;
        let mut part = Part {
            address,
            bytes: size_of(&groups),
            pages: Vec::new(),
        };
        let mut outlines = Vec::new();
        for group in groups {
            let (outline, pages) = group.into_outline();
            outlines.push(outline);
            part.pages.extend(pages);
        }
        self.parts.insert(number, part);
        let request = SlotRequest {
            encoder: self.worker,
            number,
            key,
            outlines,
        };
        tell_owner(address, Encoded::Request(request), turn);
    }

    /// Makes a part of what has collected. If it is too small for that, the owner gets it to stitch.
    fn flush(&mut self, place: &(Address, PartitionKey), turn: &mut Turn<Outgoing>) -> Result<()> {
        let ((address, key), groups) = self
            .collecting
            .remove_entry(place)
            .expect("it was just listed");
        if size_of(&groups) >= self.least_part_bytes(address.table)? {
            self.request(address, key, groups, turn);
            return Ok(());
        }
        self.bytes -= size_of(&groups);
        for group in groups {
            tell_owner(address, Encoded::Group(key.clone(), group), turn);
        }
        Ok(())
    }

    fn is_over_budget(&self) -> bool {
        self.bytes > kept_budget(&self.job.resources) as u64
    }

    fn flush_what_is_due(&mut self, turn: &mut Turn<Outgoing>) -> Result<()> {
        let mut ended = Vec::new();
        for place in self.collecting.keys() {
            if turn.is_complete(place.0.epoch) {
                ended.push(place.clone());
            }
        }
        for place in &ended {
            self.flush(place, turn)?;
        }
        // A part that is on its way frees its memory by itself.
        while self.is_over_budget()
            && self.parts.is_empty()
            && let Some((largest, _)) = self
                .collecting
                .iter()
                .max_by_key(|(_, groups)| size_of(groups))
        {
            self.flush(&largest.clone(), turn)?;
        }
        Ok(())
    }

    fn write_granted(&mut self, turn: &mut Turn<Outgoing>) {
        let mut granted = Vec::new();
        for Grant { number, slot } in &mut self.grants {
            let part = self
                .parts
                .get_mut(&number)
                .expect("a grant answers a request");
            let Address {
                epoch,
                table,
                owner,
            } = part.address;
            let prefix_bytes = slot.prefix.len() as u64;
            let tally = &mut turn.counts(epoch).tally;
            tally.count_traffic(
                &self.job.resources,
                owner,
                self.worker,
                prefix_bytes,
                prefix_bytes,
            );
            granted.push(Granted {
                number,
                table,
                slot,
                pages: std::mem::take(&mut part.pages),
            });
        }
        if !granted.is_empty() {
            let job = self.job.clone();
            self.writer
                .start(Thread::Io, turn, move |(), _| write_all(&job, granted));
        }
    }
}

impl Logic for Compose {
    type Input = Outgoing;
    type Output = Outgoing;

    fn accept(
        &mut self,
        epoch: Epoch,
        outgoing: Outgoing,
        turn: &mut Turn<Outgoing>,
    ) -> Result<()> {
        match outgoing {
            // Its rows were counted where it was encoded, and there is no file to write it to.
            Outgoing::ToCompose { .. } if self.job.plan.settings.discards => {}
            Outgoing::ToCompose {
                table,
                key,
                owner,
                group,
            } => {
                self.collect(
                    Address {
                        epoch,
                        table,
                        owner,
                    },
                    key,
                    group,
                    turn,
                )?;
            }
            Outgoing::EndOfBatch => self.unended_batch = Some(epoch),
            other => turn.emit(epoch, other),
        }
        Ok(())
    }

    fn work(&mut self, turn: &mut Turn<Outgoing>) -> Result<()> {
        if let Some(receipts) = self.writer.finish(turn) {
            for (number, receipt) in receipts? {
                let part = self.parts.remove(&number).expect("it was being written");
                self.bytes -= part.bytes;
                tell_owner(part.address, Encoded::Receipt(receipt), turn);
            }
        }
        if self.writer.is_idle() {
            self.write_granted(turn);
        }
        self.flush_what_is_due(turn)?;
        if !self.is_over_budget()
            && let Some(epoch) = self.unended_batch.take()
        {
            turn.emit(epoch, Outgoing::EndOfBatch);
        }
        Ok(())
    }

    fn holds(&self, epoch: Epoch) -> bool {
        self.unended_batch == Some(epoch)
            || self
                .collecting
                .keys()
                .any(|(address, _)| address.epoch == epoch)
            || self.parts.values().any(|part| part.address.epoch == epoch)
    }

    fn queued_bytes(&self) -> usize {
        self.bytes as usize
    }
}
