//! The message of the exchange. Inside a process it moves as pointers; between processes, in the wire codec.

use serde::{Deserialize, Serialize};
use tideload_base::{Error, Result};
use tideload_formats::encode::EncodedGroup;
use tideload_planner::Wire;
use tideload_routing::{PartitionKey, Rows, Run};
use timely::Accountable;
use timely::communication::Push;
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::dataflow::channels::{ContainerBytes, Message, Stamp};

use crate::{abomonated, ipc};

#[derive(Clone)]
pub(crate) struct Item {
    pub table: usize,
    pub cargo: Cargo,
}

#[derive(Clone)]
pub(crate) enum Cargo {
    Rows(Rows),
    Group(PartitionKey, EncodedGroup),
}

impl Cargo {
    pub(crate) fn rows(&self) -> Option<&Rows> {
        if let Self::Rows(rows) = self {
            Some(rows)
        } else {
            None
        }
    }
}

/// All that one worker has for another just now.
#[derive(Default)]
pub struct Parcel {
    pub(crate) from: usize,
    pub(crate) to: usize,
    /// What the receiver gives back as credit.
    pub(crate) bytes: usize,
    content: Option<Content>,
}

enum Content {
    Items(Vec<Item>),
    /// The items, then a [`Manifest`], then where that starts. A multiple of 8 bytes, as timely needs.
    Packed(Vec<u8>),
    Received(timely::bytes::arc::Bytes),
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    from: usize,
    bytes: usize,
    wire: Wire,
    /// The table, the runs if the item is rows, and where it ends.
    items: Vec<(usize, Option<Vec<Run>>, usize)>,
}

impl Manifest {
    fn of(packed: &[u8]) -> Result<Self> {
        let start = packed
            .last_chunk()
            .map_or(0, |start| u64::from_le_bytes(*start)) as usize;
        bincode::deserialize(packed.get(start..).unwrap_or_default()).map_err(Error::internal)
    }
}

impl Parcel {
    pub(crate) fn new(from: usize, to: usize, bytes: usize, items: Vec<Item>) -> Self {
        Self {
            from,
            to,
            bytes,
            content: Some(Content::Items(items)),
        }
    }

    /// Makes it ready for another process, and returns its size on the wire.
    pub(crate) fn pack(&mut self, wire: Wire) -> Result<usize> {
        let mut packed = Vec::with_capacity(self.bytes + self.bytes / 8 + 4096);
        let mut manifest = Manifest {
            from: self.from,
            bytes: self.bytes,
            wire,
            items: Vec::new(),
        };
        for Item { table, cargo } in self.open()? {
            match (&cargo, wire) {
                (Cargo::Rows(rows), Wire::Abomonation) => {
                    abomonated::encode(&rows.batch, &mut packed)?
                }
                (Cargo::Rows(rows), _) => {
                    ipc::encode(&rows.batch, wire == Wire::ArrowLz4, &mut packed)?
                }
                (Cargo::Group(key, group), _) => {
                    bincode::serialize_into(&mut packed, &(key, group)).map_err(Error::internal)?
                }
            }
            manifest.items.push((
                table,
                cargo.rows().map(|rows| rows.runs.clone()),
                packed.len(),
            ));
        }
        let start = packed.len() as u64;
        bincode::serialize_into(&mut packed, &manifest).map_err(Error::internal)?;
        packed.resize(packed.len().next_multiple_of(8), 0);
        packed.extend(start.to_le_bytes());
        self.content = Some(Content::Packed(packed));
        Ok(self.length_in_bytes())
    }

    pub(crate) fn open(&mut self) -> Result<Vec<Item>> {
        let packed = match self.content.take() {
            Some(Content::Items(items)) => return Ok(items),
            Some(Content::Received(packed)) => packed,
            _ => {
                return Err(Error::internal(
                    "a parcel was opened twice, or before it was sent",
                ));
            }
        };
        let (Manifest { wire, items, .. }, mut start) = (Manifest::of(&packed)?, 0);
        let unpack = |(table, runs, end)| {
            let bytes = &packed[std::mem::replace(&mut start, end)..end];
            let cargo = match (runs, wire) {
                (Some(runs), Wire::Abomonation) => Cargo::Rows(Rows {
                    batch: abomonated::decode(bytes)?,
                    runs,
                }),
                (Some(runs), _) => Cargo::Rows(Rows {
                    batch: ipc::decode(bytes)?,
                    runs,
                }),
                (None, _) => bincode::deserialize(bytes)
                    .map(|(key, group)| Cargo::Group(key, group))
                    .map_err(Error::internal)?,
            };
            Ok(Item { table, cargo })
        };
        items.into_iter().map(unpack).collect()
    }

    fn packed(&self) -> &[u8] {
        match &self.content {
            Some(Content::Packed(packed)) => packed,
            _ => unreachable!("route packs every parcel for another process"),
        }
    }
}

impl Accountable for Parcel {
    fn record_count(&self) -> i64 {
        self.content.is_some().into()
    }
}

impl ContainerBytes for Parcel {
    fn from_bytes(packed: timely::bytes::arc::Bytes) -> Self {
        // If it is damaged, opening it says so.
        let (from, bytes) =
            Manifest::of(&packed).map_or((0, 0), |manifest| (manifest.from, manifest.bytes));
        Self {
            from,
            to: 0,
            bytes,
            content: Some(Content::Received(packed)),
        }
    }

    fn length_in_bytes(&self) -> usize {
        self.packed().len()
    }

    fn into_bytes<W: std::io::Write>(&self, writer: &mut W) {
        writer
            .write_all(self.packed())
            .expect("timely reserved the room");
    }
}

/// Hands each parcel to the worker that route addressed it to.
pub(crate) struct ByAddress;

impl Distributor<Parcel> for ByAddress {
    fn partition<T: Clone, P: Push<Message<T, Parcel>>>(
        &mut self,
        parcel: &mut Parcel,
        stamp: &Stamp<T>,
        pushers: &mut [P],
    ) {
        let pusher = &mut pushers[parcel.to];
        Message::push_at(&mut std::mem::take(parcel), stamp.clone(), pusher);
    }

    fn flush<T: Clone, P: Push<Message<T, Parcel>>>(&mut self, _: &Stamp<T>, _: &mut [P]) {}
}
