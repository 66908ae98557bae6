//! The messages of the exchange. Inside a process they move as pointers, and between processes in the wire codec.

use std::io::Write;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tideload_base::{Error, Receipt, Result};
use tideload_formats::encode::{EncodedGroup, GroupOutline};
use tideload_planner::Wire;
use tideload_routing::{PartitionKey, Rows, Run};
use timely::bytes::arc::Bytes;

use crate::gather::size_of_batch;
use crate::messages::Credit;
use crate::shell::Portable;
use crate::{abomonated, ipc};

/// The size of a length or an offset on the wire. Timely wants every message to be a multiple of it.
const WORD: usize = 8;

/// Something of one table for a worker to write.
pub(crate) struct Item {
    pub table: usize,
    pub contents: Contents,
}

pub(crate) enum Contents {
    Rows(Rows),
    /// Rows for `merge` to encode, with the owner of each run.
    Relayed(Rows, Vec<usize>),
    Encoded(Encoded),
}

/// What another worker has made for a file.
#[derive(Serialize, Deserialize)]
pub(crate) enum Encoded {
    /// A row group of one partition.
    Group(PartitionKey, EncodedGroup),
    /// `compose` asks for room in the file of a partition.
    Request(SlotRequest),
    /// `compose` has filled that room.
    Receipt(Receipt),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SlotRequest {
    /// The worker that asks.
    pub encoder: usize,
    /// That worker's number for the request.
    pub number: u64,
    pub key: PartitionKey,
    pub outlines: Vec<GroupOutline>,
}

impl Item {
    /// The memory that it takes.
    pub(crate) fn bytes(&self) -> usize {
        match &self.contents {
            Contents::Rows(rows) | Contents::Relayed(rows, _) => size_of_batch(&rows.batch),
            Contents::Encoded(Encoded::Group(_, group)) => group.bytes() as usize,
            Contents::Encoded(other) => {
                bincode::serialized_size(other).expect("it is plain data") as usize
            }
        }
    }

    /// Whether its sender waits for an answer, so that it must not wait for more items to travel with.
    pub(crate) fn is_urgent(&self) -> bool {
        matches!(self.contents, Contents::Encoded(Encoded::Request(_)))
    }
}

/// What a parcel says of itself without being opened.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Label {
    /// The worker that sends it.
    pub sender: usize,
    /// The worker that it is for.
    pub writer: usize,
    /// The memory that its items take, which the writer gives back as credit.
    pub bytes: usize,
    /// When its first rows were routed, by the sender's clock.
    pub opened_at: Duration,
}

impl Label {
    /// What the sender gets back when the parcel has been taken in.
    pub(crate) fn credit(&self) -> Credit {
        Credit {
            writer: self.writer,
            bytes: self.bytes,
            opened_at: self.opened_at,
        }
    }
}

/// All that one worker has for another just now.
pub(crate) struct Parcel {
    pub label: Label,
    body: Body,
}

enum Body {
    Items(Vec<Item>),
    /// The items in the wire codec, then an [`Index`], then a word that says where the index starts.
    Packed(Vec<u8>),
    /// The same, as it lies in the buffer of a socket.
    Received(Bytes),
}

#[derive(Serialize, Deserialize)]
struct Index {
    label: Label,
    wire: Wire,
    items: Vec<PackedItem>,
}

#[derive(Serialize, Deserialize)]
struct PackedItem {
    table: usize,
    /// `None` for what is encoded.
    runs: Option<Vec<Run>>,
    /// Only relayed rows have them.
    owners: Option<Vec<usize>>,
    /// Where its bytes end.
    end: usize,
}

/// Reads the index of a packed parcel, or only the first field of that.
fn read_index<T: serde::de::DeserializeOwned>(packed: &[u8]) -> Result<T> {
    let start = packed
        .last_chunk()
        .map_or(0, |word| u64::from_le_bytes(*word)) as usize;
    bincode::deserialize(packed.get(start..).unwrap_or_default()).map_err(Error::internal)
}

/// Appends the batch in the wire codec, and returns its runs.
fn pack_rows(rows: Rows, wire: Wire, packed: &mut Vec<u8>) -> Result<Vec<Run>> {
    match wire {
        Wire::Abomonation => abomonated::encode(&rows.batch, packed)?,
        Wire::Arrow | Wire::ArrowLz4 => ipc::encode(&rows.batch, wire == Wire::ArrowLz4, packed)?,
    }
    Ok(rows.runs)
}

fn unpack(packed: &[u8]) -> Result<Vec<Item>> {
    let index: Index = read_index(packed)?;
    let mut items = Vec::new();
    let mut start = 0;
    for item in index.items {
        let bytes = &packed[start..item.end];
        start = item.end;
        let contents = match item.runs {
            Some(runs) => {
                let batch = match index.wire {
                    Wire::Abomonation => abomonated::decode(bytes)?,
                    Wire::Arrow | Wire::ArrowLz4 => ipc::decode(bytes)?,
                };
                match item.owners {
                    Some(owners) => Contents::Relayed(Rows { batch, runs }, owners),
                    None => Contents::Rows(Rows { batch, runs }),
                }
            }
            None => Contents::Encoded(bincode::deserialize(bytes).map_err(Error::internal)?),
        };
        items.push(Item {
            table: item.table,
            contents,
        });
    }
    Ok(items)
}

impl Parcel {
    /// A parcel for a worker of this process.
    pub(crate) fn local(label: Label, items: Vec<Item>) -> Self {
        Self {
            label,
            body: Body::Items(items),
        }
    }

    /// A parcel for a worker of another process.
    pub(crate) fn packed(label: Label, items: Vec<Item>, wire: Wire) -> Result<Self> {
        let mut packed = Vec::with_capacity(label.bytes + label.bytes / 8 + 4096);
        let mut index = Index {
            label,
            wire,
            items: Vec::new(),
        };
        for item in items {
            let (runs, owners) = match item.contents {
                Contents::Rows(rows) => (Some(pack_rows(rows, wire, &mut packed)?), None),
                Contents::Relayed(rows, owners) => {
                    (Some(pack_rows(rows, wire, &mut packed)?), Some(owners))
                }
                Contents::Encoded(encoded) => {
                    bincode::serialize_into(&mut packed, &encoded).map_err(Error::internal)?;
                    (None, None)
                }
            };
            index.items.push(PackedItem {
                table: item.table,
                runs,
                owners,
                end: packed.len(),
            });
        }
        let index_start = packed.len() as u64;
        bincode::serialize_into(&mut packed, &index).map_err(Error::internal)?;
        packed.resize(packed.len().next_multiple_of(WORD), 0);
        packed.extend(index_start.to_le_bytes());
        Ok(Self {
            label,
            body: Body::Packed(packed),
        })
    }

    pub(crate) fn open(self) -> Result<Vec<Item>> {
        match self.body {
            Body::Items(items) => Ok(items),
            Body::Packed(packed) => unpack(&packed),
            Body::Received(packed) => unpack(&packed),
        }
    }

    /// The room that it takes in a shipment.
    pub(crate) fn wire_length(&self) -> usize {
        WORD + self.wire_bytes().len()
    }

    /// Its bytes on the wire. A parcel that stays in its process has none.
    pub(crate) fn wire_bytes(&self) -> &[u8] {
        match &self.body {
            Body::Items(_) => &[],
            Body::Packed(packed) => packed,
            Body::Received(packed) => packed,
        }
    }
}

/// The parcels that one worker sends to one process at once.
pub(crate) struct Shipment {
    /// Timely's index of the thread that it goes to first.
    pub first_stop: usize,
    pub parcels: Vec<Parcel>,
}

/// On the wire, each parcel follows a word with its length.
impl Portable for Shipment {
    fn wire_length(&self) -> usize {
        self.parcels.iter().map(Parcel::wire_length).sum()
    }

    fn write_to(&self, writer: &mut impl Write) -> std::io::Result<()> {
        for parcel in &self.parcels {
            writer.write_all(&(parcel.wire_bytes().len() as u64).to_le_bytes())?;
            writer.write_all(parcel.wire_bytes())?;
        }
        Ok(())
    }

    fn read_from(mut bytes: Bytes) -> Self {
        let mut parcels = Vec::new();
        while let Some(word) = bytes.first_chunk() {
            let length = u64::from_le_bytes(*word) as usize;
            bytes.extract_to(WORD);
            let packed = bytes.extract_to(length);
            let label = read_index(&packed).expect("all processes are one build");
            parcels.push(Parcel {
                label,
                body: Body::Received(packed),
            });
        }
        Self {
            first_stop: 0,
            parcels,
        }
    }
}
