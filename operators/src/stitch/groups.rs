//! The rows that one worker turns into row groups for other workers' files, of one table in one epoch.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use tideload_base::{Error, Result};
use tideload_formats::encode::{EncodedGroup, GroupEncoder};
use tideload_routing::exchange::SMALLEST_GROUP_ROWS;
use tideload_routing::{PartitionKey, Rows};

use crate::Epoch;
use crate::buffers::{Amount, Buffers, EARLY_GROUP, GroupSize, Meter, Piece, Release, SpillFile};
use crate::job::Job;
use crate::messages::{Manner, Outgoing, Stitching};
use crate::parcel::{Contents, Encoded, Item};
use crate::shell::Turn;

/// Encodes the row groups of one table, through all epochs.
pub(crate) struct Encoder {
    encoder: GroupEncoder,
    pub size: GroupSize,
    /// The bytes in memory that fill a file, as `route` last heard.
    pub told_file_bytes: u64,
}

impl Encoder {
    pub(crate) fn new(job: &Job, table: usize) -> Result<Self> {
        let encoder = GroupEncoder::new(&job.plan.tables[table].write)?;
        let size = GroupSize::new(job, table);
        Ok(Self {
            encoder,
            told_file_bytes: size.file_bytes(),
            size,
        })
    }
}

/// Row groups of one partition that wait on the disk until they fill a file.
struct Parked {
    file: Arc<SpillFile>,
    groups: Vec<Range<u64>>,
    bytes: u64,
}

/// A row group on the disk whose writer is known.
struct Leaving {
    writer: usize,
    partition: usize,
    file: Arc<SpillFile>,
    range: Range<u64>,
}

pub(crate) struct PendingRowGroups {
    worker: usize,
    epoch: Epoch,
    table: usize,
    buffers: Buffers,
    /// By the number that a partition has in `buffers`, as is `parked`.
    stitchings: Vec<Stitching>,
    parked: BTreeMap<usize, Parked>,
    leaving: VecDeque<Leaving>,
}

impl PendingRowGroups {
    pub(crate) fn new(worker: usize, epoch: Epoch, table: usize, meter: &Meter) -> Self {
        Self {
            worker,
            epoch,
            table,
            buffers: Buffers::new(meter),
            stitchings: Vec::new(),
            parked: BTreeMap::new(),
            leaving: VecDeque::new(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.parked.is_empty() && self.leaving.is_empty() && !self.buffers.has_rows()
    }

    pub(crate) fn set_stitching(&mut self, key: &PartitionKey, stitching: Stitching) {
        let partition = self.buffers.number(key);
        self.stitchings
            .resize(self.buffers.partitions.len(), stitching);
        let earlier = std::mem::replace(&mut self.stitchings[partition], stitching);
        if earlier.manner == Manner::Fill && earlier != stitching {
            self.send_parked(partition, earlier.owner);
        }
    }

    /// Adds rows whose partitions have their stitchings, and encodes the row groups that they fill.
    pub(crate) fn add(
        &mut self,
        rows: Rows,
        encoder: &mut Encoder,
        turn: &mut Turn<Outgoing>,
    ) -> Result<()> {
        for partition in self.buffers.add(rows, encoder.size.full()) {
            while self.buffers.partitions[partition]
                .in_memory
                .reaches(encoder.size.full())
            {
                self.encode(partition, encoder, turn)?;
            }
        }
        Ok(())
    }

    /// Encodes one row group of a partition, and sends it or parks it.
    fn encode(
        &mut self,
        partition: usize,
        encoder: &mut Encoder,
        turn: &mut Turn<Outgoing>,
    ) -> Result<()> {
        let job = turn.job.clone();
        let pieces = self.buffers.partitions[partition].take(encoder.size.full());
        let slices = Piece::slices(&pieces)?;
        let group = encoder.encoder.encode(&slices)?;
        encoder.size.learn(&pieces, group.bytes());

        let tally = &mut turn.counts(self.epoch).tally;
        *tally.rows_encoded.entry(self.worker).or_default() += group.rows;
        if job.plan.settings.discards {
            for slice in slices {
                tally.add_to_checksum(slice, &job.plan.tables[self.table].table)?;
            }
        }
        let stitching = self.stitchings[partition];
        match stitching.manner {
            Manner::Fill => {
                tally.spilled_bytes += group.bytes();
                self.park(partition, &group, &job)?;
            }
            Manner::Compose => {
                let message = Outgoing::ToCompose {
                    table: self.table,
                    key: self.buffers.partitions[partition].key.clone(),
                    owner: stitching.owner,
                    group,
                };
                turn.emit(self.epoch, message);
            }
            Manner::SendFull | Manner::SendAll => {
                self.send_group(stitching.owner, partition, group, turn)
            }
        }
        Ok(())
    }

    /// Whether a partition has enough rows here to be encoded before its row group is full.
    fn is_worth_encoding(&self, partition: usize) -> bool {
        let least = match self.stitchings[partition].manner {
            Manner::SendFull => EARLY_GROUP,
            _ => Amount {
                rows: SMALLEST_GROUP_ROWS,
                ..EARLY_GROUP
            },
        };
        self.buffers.partitions[partition].in_memory.reaches(least)
    }

    fn send_group(
        &self,
        writer: usize,
        partition: usize,
        group: EncodedGroup,
        turn: &mut Turn<Outgoing>,
    ) {
        let key = self.buffers.partitions[partition].key.clone();
        let item = Item {
            table: self.table,
            contents: Contents::Encoded(Encoded::Group(key, group)),
        };
        turn.emit(self.epoch, Outgoing::Item { writer, item });
    }

    fn park(&mut self, partition: usize, group: &EncodedGroup, job: &Job) -> Result<()> {
        let mut parked = match self.parked.remove(&partition) {
            Some(parked) => parked,
            None => Parked {
                file: SpillFile::create(&job.resources.scratch)?,
                groups: Vec::new(),
                bytes: 0,
            },
        };
        let bytes = bincode::serialize(group).map_err(Error::internal)?;
        parked.groups.push(parked.file.append(&bytes)?);
        parked.bytes += group.bytes();
        let fills_a_file = parked.bytes >= job.plan.tables[self.table].target_file_bytes;
        self.parked.insert(partition, parked);
        // Our own writer ends its file with the last of these groups, by the same test.
        if fills_a_file {
            self.send_parked(partition, self.worker);
        }
        Ok(())
    }

    fn send_parked(&mut self, partition: usize, writer: usize) {
        let Some(parked) = self.parked.remove(&partition) else {
            return;
        };
        for range in parked.groups {
            self.leaving.push_back(Leaving {
                writer,
                partition,
                file: parked.file.clone(),
                range,
            });
        }
    }

    /// Sends one of the parked row groups that are due. Returns false if there is none.
    pub(crate) fn unpark(&mut self, turn: &mut Turn<Outgoing>) -> Result<bool> {
        let Some(leaving) = self.leaving.pop_front() else {
            return Ok(false);
        };
        let group =
            bincode::deserialize(&leaving.file.read(leaving.range)?).map_err(Error::internal)?;
        self.send_group(leaving.writer, leaving.partition, group, turn);
        Ok(true)
    }

    /// The partitions that have rows here, each with its owner.
    fn remainders(&self) -> Vec<Release> {
        let mut remainders = Vec::new();
        for (partition, stitching) in self.stitchings.iter().enumerate() {
            if !self.buffers.partitions[partition].is_empty() {
                remainders.push(Release {
                    partition,
                    writer: stitching.owner,
                });
            }
        }
        remainders
    }

    /// Encodes the largest partition early, if it makes a row group that is about as compact as a full one.
    pub(crate) fn encode_largest_if_large(
        &mut self,
        encoder: &mut Encoder,
        turn: &mut Turn<Outgoing>,
    ) -> Result<()> {
        let amount_of = |partition: &usize| self.buffers.partitions[*partition].in_memory;
        let largest = (0..self.stitchings.len()).max_by_key(|partition| amount_of(partition).bytes);
        if let Some(largest) = largest.filter(|largest| amount_of(largest).reaches(EARLY_GROUP)) {
            self.encode(largest, encoder, turn)?;
            self.buffers.compact()?;
        }
        Ok(())
    }

    /// Frees memory while it is short: encodes the largest partitions early, and sends on those too small for that.
    pub(crate) fn shed(
        &mut self,
        is_short: impl Fn() -> bool,
        encoder: &mut Encoder,
        turn: &mut Turn<Outgoing>,
    ) -> Result<()> {
        let mut remainders = self.remainders();
        remainders
            .sort_by_key(|remainder| self.buffers.partitions[remainder.partition].in_memory.bytes);
        while is_short()
            && let Some(largest) = remainders.last()
            && self.is_worth_encoding(largest.partition)
        {
            self.encode(largest.partition, encoder, turn)?;
            remainders.pop();
        }
        self.buffers.compact()?;
        if is_short() {
            self.send_rows(&remainders, turn)?;
        }
        Ok(())
    }

    /// No more rows will come, so each owner gets what is left of its partitions.
    pub(crate) fn finish(
        &mut self,
        encoder: &mut Encoder,
        turn: &mut Turn<Outgoing>,
    ) -> Result<()> {
        for partition in 0..self.stitchings.len() {
            while self.stitchings[partition].manner != Manner::SendFull
                && self.is_worth_encoding(partition)
            {
                self.encode(partition, encoder, turn)?;
            }
        }
        while let Some(partition) = self.parked.keys().next().copied() {
            self.send_parked(partition, self.stitchings[partition].owner);
        }
        self.send_rows(&self.remainders(), turn)
    }

    fn send_rows(&mut self, remainders: &[Release], turn: &mut Turn<Outgoing>) -> Result<()> {
        for (writer, rows) in self.buffers.release(remainders)? {
            let item = Item {
                table: self.table,
                contents: Contents::Rows(rows),
            };
            turn.emit(self.epoch, Outgoing::Item { writer, item });
        }
        Ok(())
    }
}
