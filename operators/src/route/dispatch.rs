//! Turns a strategy's placements into the messages that `route` gives.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use foldhash::HashMap;
use tideload_base::Result;
use tideload_routing::exchange::Placement;
use tideload_routing::{PartitionKey, Rows, Run, Tallied};

use crate::Epoch;
use crate::buffers::{Amount, Buffers, Release};
use crate::messages::{Manner, Routed, Stitching};
use crate::shell::Turn;

/// Where rows go next. Partitions with the same destination may share a batch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Destination {
    Hold,
    Stitch,
    Writer(usize),
    Encoder(usize),
    Writers { first: usize, count: usize },
}

/// The placements of the partitions whose messages must say more than their destination does.
type Details<'a> = HashMap<&'a PartitionKey, Placement>;

fn destination_of<'a>(
    key: &'a PartitionKey,
    placement: Placement,
    details: &mut Details<'a>,
) -> Destination {
    let destination = match placement {
        Placement::To(writer) => return Destination::Writer(writer),
        Placement::Split { first, count } => return Destination::Writers { first, count },
        Placement::Via { encoder, .. } => Destination::Encoder(encoder),
        _ if stitching_of(placement).is_some() => Destination::Stitch,
        _ => return Destination::Hold,
    };
    details.insert(key, placement);
    destination
}

fn stitching_of(placement: Placement) -> Option<Stitching> {
    let (owner, manner) = match placement {
        Placement::Stitch(owner) => (owner, Manner::SendFull),
        Placement::Fill(owner) => (owner, Manner::Fill),
        Placement::Compose(owner) => (owner, Manner::Compose),
        Placement::Via { owner, .. } => (owner, Manner::SendAll),
        _ => return None,
    };
    Some(Stitching { owner, manner })
}

/// The way out for the rows of one table in one epoch.
pub(super) struct Dispatch<'a> {
    pub epoch: Epoch,
    pub table: usize,
    pub held: &'a mut Buffers,
    pub turn: &'a mut Turn<Routed>,
}

impl Dispatch<'_> {
    /// Sends a batch on. There is a placement for each of its partitions.
    pub(super) fn scatter(
        &mut self,
        tallied: &Tallied,
        batch: &RecordBatch,
        placements: &[Placement],
    ) -> Result<()> {
        let mut details = Details::default();
        let mut destinations = Vec::with_capacity(placements.len());
        let mut followers = Vec::new();
        for ((key, _), placement) in tallied.runs().into_iter().zip(placements) {
            let destination = destination_of(key, *placement, &mut details);
            // Rows that were held for the partition go the same way, and must not come after the new ones.
            if destination == Destination::Stitch {
                followers.push((key.clone(), *placement));
            }
            destinations.push(destination);
        }
        self.release(&followers)?;
        for (destination, rows) in tallied.scatter(batch, &destinations)? {
            self.emit(destination, rows, &details);
        }
        Ok(())
    }

    /// Sends on the rows that are held for these partitions.
    pub(super) fn release(&mut self, released: &[(PartitionKey, Placement)]) -> Result<()> {
        let mut details = Details::default();
        let mut partitions: BTreeMap<Destination, Vec<Release>> = BTreeMap::new();
        for (key, placement) in released {
            if let Some(partition) = self.held.find(key) {
                let destination = destination_of(key, *placement, &mut details);
                // Each destination is released by itself, so the writer's number tells nothing apart.
                partitions.entry(destination).or_default().push(Release {
                    partition,
                    writer: 0,
                });
            }
        }
        for (destination, releases) in partitions {
            for (_, rows) in self.held.release(&releases)? {
                self.emit(destination, rows, &details);
            }
        }
        Ok(())
    }

    fn emit(&mut self, destination: Destination, rows: Rows, details: &Details) {
        let table = self.table;
        let stitching = |run: &Run| stitching_of(details[&run.key]).expect("its rows are stitched");
        let message = match destination {
            Destination::Hold => {
                self.held.add(rows, Amount::ALL);
                return;
            }
            Destination::Writers { first, count } => {
                self.split(&rows, first, count);
                return;
            }
            Destination::Writer(writer) => Routed::ToWriter {
                table,
                writer,
                rows,
            },
            Destination::Stitch => {
                let stitchings = rows
                    .runs
                    .iter()
                    .map(|run| (run.key.clone(), stitching(run)))
                    .collect();
                Routed::ToStitch {
                    table,
                    rows,
                    stitchings,
                }
            }
            Destination::Encoder(encoder) => {
                let owners = rows.runs.iter().map(|run| stitching(run).owner).collect();
                Routed::ToEncoder {
                    table,
                    encoder,
                    rows,
                    owners,
                }
            }
        };
        self.turn.emit(self.epoch, message);
    }

    /// Gives each of `count` writers an even share of each run.
    fn split(&mut self, rows: &Rows, first: usize, count: usize) {
        let mut offset = 0;
        for run in &rows.runs {
            let mut left = run.rows as usize;
            for index in 0..count {
                let share = left / (count - index);
                if share == 0 {
                    continue;
                }
                let rows = Rows {
                    batch: rows.batch.slice(offset, share),
                    runs: vec![Run {
                        key: run.key.clone(),
                        rows: share as u32,
                    }],
                };
                let message = Routed::ToWriter {
                    table: self.table,
                    writer: first + index,
                    rows,
                };
                self.turn.emit(self.epoch, message);
                offset += share;
                left -= share;
            }
        }
    }
}
