//! Rows that stay at the worker that read them: held until their strategy names a writer, or gathered into row
//! groups that their owner stitches into its file.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use tideload_base::{Error, Result};
use tideload_formats::encode::{EncodedGroup, GroupEncoder};
use tideload_routing::{PartitionKey, Rows, Run};

use super::outboxes::Outboxes;
use crate::buffers::{Amount, Buffers, EARLY_GROUP, GroupSize, Meter, Piece, SpillFile};
use crate::gather::gather;
use crate::measures::Stage;
use crate::parcel::Cargo;
use crate::{Epoch, Flow};

/// Pieces that leave as rows are copied into batches of about this size.
const GATHERED_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Held,
    Stitched { owner: usize, fills: bool },
}

/// Encodes one table's row groups.
pub(super) struct Stitcher {
    flow: Rc<Flow>,
    table: usize,
    encoder: Option<GroupEncoder>,
    size: GroupSize,
}

impl Stitcher {
    pub(super) fn new(flow: &Rc<Flow>, table: usize) -> Self {
        Self {
            flow: flow.clone(),
            table,
            encoder: None,
            size: GroupSize::new(&flow.job, table),
        }
    }

    pub(super) fn file_bytes(&self) -> u64 {
        self.size.file_bytes()
    }

    fn encode(&mut self, epoch: Epoch, pieces: &[Piece]) -> Result<EncodedGroup> {
        let (_timer, plan) = (self.flow.enter(Stage::Stitch), &self.flow.job.plan);
        let encoder = match &mut self.encoder {
            Some(encoder) => encoder,
            none => none.insert(GroupEncoder::new(&plan.tables[self.table].write)?),
        };
        let slices = pieces
            .iter()
            .map(Piece::slice)
            .collect::<Result<Vec<_>>>()?;
        let (group, mut tally) = (encoder.encode(&slices)?, self.flow.tally(epoch));
        self.size.learn(pieces, group.bytes());
        *tally.rows_encoded.entry(self.flow.worker).or_default() += group.rows;
        if plan.settings.discards {
            slices.iter().try_for_each(|slice| {
                tally.add_to_checksum(*slice, &plan.tables[self.table].table)
            })?;
        }
        Ok(group)
    }
}

/// Row groups of one partition that wait on the disk to fill a file.
struct Parked {
    file: Rc<SpillFile>,
    groups: Vec<Range<u64>>,
    bytes: u64,
}

/// Of one table in one epoch.
pub(super) struct Kept {
    epoch: Epoch,
    table: usize,
    buffers: Buffers,
    /// By the number of a partition in `buffers`, as is `parked`.
    fates: Vec<Fate>,
    parked: HashMap<usize, Parked>,
    /// Parked groups that are to be sent, each with its receiver and its partition.
    leaving: VecDeque<(usize, usize, Rc<SpillFile>, Range<u64>)>,
}

impl Kept {
    pub(super) fn new((epoch, table): (Epoch, usize), meter: &Meter) -> Self {
        let (fates, parked, leaving) = Default::default();
        Self {
            epoch,
            table,
            buffers: Buffers::new(meter),
            fates,
            parked,
            leaving,
        }
    }

    pub(super) fn has_rows(&self) -> bool {
        self.buffers
            .partitions
            .iter()
            .any(|partition| !partition.is_empty())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.parked.is_empty() && self.leaving.is_empty() && !self.has_rows()
    }

    pub(super) fn set_fate(&mut self, key: &PartitionKey, fate: Fate) {
        let number = self.buffers.number(key);
        self.fates.resize(self.buffers.partitions.len(), fate);
        if let Fate::Stitched { owner, fills: true } =
            std::mem::replace(&mut self.fates[number], fate)
            && fate != (Fate::Stitched { owner, fills: true })
        {
            self.send_parked(number, owner);
        }
    }

    /// Each partition of the rows has been given its fate.
    pub(super) fn add(
        &mut self,
        rows: Rows,
        stitcher: &mut Stitcher,
        outboxes: &mut Outboxes,
    ) -> Result<()> {
        for number in self.buffers.add(rows, stitcher.size.full()) {
            while self.fates[number] != Fate::Held
                && self.buffers.partitions[number]
                    .in_memory
                    .reaches(stitcher.size.full())
            {
                self.encode(number, stitcher, outboxes)?;
            }
        }
        Ok(())
    }

    fn encode(
        &mut self,
        number: usize,
        stitcher: &mut Stitcher,
        outboxes: &mut Outboxes,
    ) -> Result<()> {
        let Fate::Stitched { owner, fills } = self.fates[number] else {
            return Ok(());
        };
        let partition = &mut self.buffers.partitions[number];
        let group = stitcher.encode(self.epoch, &partition.take(stitcher.size.full()))?;
        if !fills {
            outboxes.push(
                (self.epoch, owner),
                self.table,
                Cargo::Group(partition.key.clone(), group),
            );
            return Ok(());
        }
        let flow = &stitcher.flow;
        let mut parked = match self.parked.remove(&number) {
            Some(parked) => parked,
            None => Parked {
                file: SpillFile::create(&flow.job.resources.scratch)?,
                groups: Vec::new(),
                bytes: 0,
            },
        };
        parked.groups.push(
            parked
                .file
                .append(&bincode::serialize(&group).map_err(Error::internal)?)?,
        );
        parked.bytes += group.bytes();
        flow.tally(self.epoch).spilled_bytes += group.bytes();
        let is_file = parked.bytes >= flow.job.plan.tables[self.table].target_file_bytes;
        self.parked.insert(number, parked);
        // Our own sink ends the file with the last of them, by the same test.
        if is_file {
            self.send_parked(number, flow.worker);
        }
        Ok(())
    }

    fn send_parked(&mut self, number: usize, worker: usize) {
        if let Some(Parked { file, groups, .. }) = self.parked.remove(&number) {
            self.leaving.extend(
                groups
                    .into_iter()
                    .map(|range| (worker, number, file.clone(), range)),
            );
        }
    }

    /// Moves parked groups into the outboxes while those have room.
    pub(super) fn unpark(&mut self, outboxes: &mut Outboxes) -> Result<()> {
        while !outboxes.is_crowded()
            && let Some((worker, number, file, range)) = self.leaving.pop_front()
        {
            let group = bincode::deserialize(&file.read(range)?).map_err(Error::internal)?;
            outboxes.push(
                (self.epoch, worker),
                self.table,
                Cargo::Group(self.buffers.partitions[number].key.clone(), group),
            );
        }
        Ok(())
    }

    pub(super) fn release(
        &mut self,
        releases: &[(PartitionKey, usize)],
        outboxes: &mut Outboxes,
    ) -> Result<()> {
        let known = releases
            .iter()
            .filter_map(|(key, worker)| Some((self.buffers.find(key)?, *worker)));
        let held = known
            .filter(|(number, _)| self.fates[*number] == Fate::Held)
            .collect();
        self.send_rows(held, outboxes)
    }

    /// The stitched partitions that have rows here, each with its owner.
    fn remainders(&self) -> Vec<(usize, usize)> {
        let owned = self
            .fates
            .iter()
            .enumerate()
            .filter_map(|(number, fate)| match fate {
                Fate::Stitched { owner, .. } => Some((number, *owner)),
                Fate::Held => None,
            });
        owned
            .filter(|(number, _)| !self.buffers.partitions[*number].is_empty())
            .collect()
    }

    /// Frees memory while it is short: encodes the largest partitions early, and sends those too small for that.
    pub(super) fn shed(
        &mut self,
        is_short: impl Fn() -> bool,
        stitcher: &mut Stitcher,
        outboxes: &mut Outboxes,
    ) -> Result<()> {
        let mut remainders = self.remainders();
        remainders.sort_by_key(|(number, _)| self.buffers.partitions[*number].in_memory.bytes);
        let is_large = |kept: &Self, number: usize| {
            kept.buffers.partitions[number]
                .in_memory
                .reaches(EARLY_GROUP)
        };
        while let Some((number, _)) =
            remainders.pop_if(|(number, _)| is_short() && is_large(self, *number))
        {
            self.encode(number, stitcher, outboxes)?;
        }
        self.buffers.compact()?;
        if is_short() {
            self.send_rows(remainders, outboxes)
        } else {
            Ok(())
        }
    }

    /// No more rows will come: each owner gets what is left of its partitions.
    pub(super) fn finish(&mut self, outboxes: &mut Outboxes) -> Result<()> {
        for number in self.parked.keys().copied().collect::<Vec<_>>() {
            if let Fate::Stitched { owner, .. } = self.fates[number] {
                self.send_parked(number, owner);
            }
        }
        self.send_rows(self.remainders(), outboxes)
    }

    /// Each of `partitions` is a number and a worker.
    fn send_rows(
        &mut self,
        partitions: Vec<(usize, usize)>,
        outboxes: &mut Outboxes,
    ) -> Result<()> {
        let mut push = |worker, batch, runs| {
            outboxes.push(
                (self.epoch, worker),
                self.table,
                Cargo::Rows(Rows { batch, runs }),
            )
        };
        let mut small: BTreeMap<usize, Vec<(Run, Piece)>> = BTreeMap::new();
        for (number, worker) in partitions {
            let partition = &mut self.buffers.partitions[number];
            for piece in partition.take(Amount::ALL) {
                let run = Run {
                    key: partition.key.clone(),
                    rows: piece.rows,
                };
                match piece.rows == piece.held.rows {
                    true => push(worker, piece.held.batch()?.clone(), vec![run]),
                    false => small.entry(worker).or_default().push((run, piece)),
                }
            }
        }
        for (worker, pieces) in small {
            let bytes: usize = pieces.iter().map(|(_, piece)| piece.bytes()).sum();
            for chunk in pieces.chunks(pieces.len().div_ceil(bytes / GATHERED_BYTES + 1)) {
                let slices = chunk
                    .iter()
                    .map(|(_, piece)| piece.slice())
                    .collect::<Result<Vec<_>>>()?;
                push(
                    worker,
                    gather(&slices)?,
                    chunk.iter().map(|(run, _)| run.clone()).collect(),
                );
            }
        }
        Ok(())
    }
}
