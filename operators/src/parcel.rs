//! The message of the exchange. Inside a process it moves as pointers; between processes, as Arrow IPC.

use serde::{Deserialize, Serialize};
use tideload_formats::{Error, Result};
use tideload_planner::Wire;
use tideload_routing::{Rows, Run};
use timely::Accountable;
use timely::communication::Push;
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::dataflow::channels::{ContainerBytes, Message, Stamp};

use crate::ipc;

pub(crate) struct Item {
    pub table: usize,
    pub rows: Rows,
}

/// All the rows that one worker has for another just now.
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
    /// The batches, then a [`Manifest`], then where that starts. A multiple of 8 bytes, as timely needs.
    Packed(Vec<u8>),
    Received(timely::bytes::arc::Bytes),
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    from: usize,
    bytes: usize,
    /// The table, the runs, and where the batch ends.
    items: Vec<(usize, Vec<Run>, usize)>,
}

impl Manifest {
    fn of(packed: &[u8]) -> Result<Self> {
        let start = packed.last_chunk().map_or(0, |start| u64::from_le_bytes(*start)) as usize;
        bincode::deserialize(packed.get(start..).unwrap_or_default()).map_err(Error::internal)
    }
}

impl Parcel {
    pub(crate) fn new(from: usize, to: usize, bytes: usize, items: Vec<Item>) -> Self {
        Self { from, to, bytes, content: Some(Content::Items(items)) }
    }

    /// Makes it ready for another process, and returns its size on the wire.
    pub(crate) fn pack(&mut self, wire: Wire) -> Result<usize> {
        let mut packed = Vec::with_capacity(self.bytes + self.bytes / 8 + 4096);
        let mut manifest = Manifest { from: self.from, bytes: self.bytes, items: Vec::new() };
        for Item { table, rows } in self.open()? {
            ipc::encode(&rows.batch, wire == Wire::ArrowLz4, &mut packed)?;
            manifest.items.push((table, rows.runs, packed.len()));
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
            _ => return Err(Error::internal("a parcel was opened twice, or before it was sent")),
        };
        let mut start = 0;
        let unpack = |(table, runs, end)| {
            let batch = ipc::decode(&packed[std::mem::replace(&mut start, end)..end])?;
            Ok(Item { table, rows: Rows { batch, runs } })
        };
        Manifest::of(&packed)?.items.into_iter().map(unpack).collect()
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
        let (from, bytes) = Manifest::of(&packed).map_or((0, 0), |manifest| (manifest.from, manifest.bytes));
        Self { from, to: 0, bytes, content: Some(Content::Received(packed)) }
    }

    fn length_in_bytes(&self) -> usize {
        self.packed().len()
    }

    fn into_bytes<W: std::io::Write>(&self, writer: &mut W) {
        writer.write_all(self.packed()).expect("timely reserved the room");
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
