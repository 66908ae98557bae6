//! What travels on an edge of the dataflow: one message at a time, with the thread that it is for.

use std::io::Write;

use serde::Serialize;
use serde::de::DeserializeOwned;
use timely::Accountable;
use timely::bytes::arc::Bytes;
use timely::communication::Push;
use timely::dataflow::Stream;
use timely::dataflow::channels::pact::{DistributorPact, ParallelizationContract};
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::dataflow::channels::{ContainerBytes, Message, Stamp};

use super::time::Time;

/// A stream of messages from one operator to the next.
pub(crate) type Edge<'scope, T> = Stream<'scope, Time, Envelope<T>>;

/// Timely's container for one message.
pub(crate) struct Envelope<T> {
    /// Timely's index of the thread that it is for. It matters only on an edge that crosses threads.
    pub peer: usize,
    pub message: Option<T>,
}

impl<T> Envelope<T> {
    pub(crate) fn new(peer: usize, message: T) -> Self {
        Self {
            peer,
            message: Some(message),
        }
    }

    fn message(&self) -> &T {
        self.message
            .as_ref()
            .expect("timely sends no empty container")
    }
}

impl<T> Default for Envelope<T> {
    fn default() -> Self {
        Self {
            peer: 0,
            message: None,
        }
    }
}

impl<T> Accountable for Envelope<T> {
    fn record_count(&self) -> i64 {
        self.message.is_some().into()
    }
}

/// A message that can go to another process. Within a process it moves as a pointer.
pub(crate) trait Portable: Send + 'static {
    /// Its size on the wire, which is a multiple of 8, as timely needs.
    fn wire_length(&self) -> usize;

    fn write_to(&self, writer: &mut impl Write) -> std::io::Result<()>;

    fn read_from(bytes: Bytes) -> Self;
}

fn serialized_length(message: &impl Serialize) -> usize {
    bincode::serialized_size(message).expect("a message is plain data") as usize
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Portable for T {
    fn wire_length(&self) -> usize {
        serialized_length(self).next_multiple_of(8)
    }

    fn write_to(&self, writer: &mut impl Write) -> std::io::Result<()> {
        bincode::serialize_into(&mut *writer, self).map_err(std::io::Error::other)?;
        let length = serialized_length(self);
        writer.write_all(&[0; 8][..length.next_multiple_of(8) - length])
    }

    fn read_from(bytes: Bytes) -> Self {
        bincode::deserialize(&bytes).expect("all processes are one build")
    }
}

impl<T: Portable> ContainerBytes for Envelope<T> {
    fn from_bytes(bytes: Bytes) -> Self {
        Self::new(0, T::read_from(bytes))
    }

    fn length_in_bytes(&self) -> usize {
        self.message().wire_length()
    }

    fn into_bytes<W: Write>(&self, writer: &mut W) {
        self.message()
            .write_to(writer)
            .expect("timely reserved the room");
    }
}

/// The contract of an edge that hands each message to the thread on its envelope.
pub(crate) fn by_address<T: Portable>() -> impl ParallelizationContract<Time, Envelope<T>> {
    DistributorPact(|_| ByAddress)
}

struct ByAddress;

impl<M> Distributor<Envelope<M>> for ByAddress {
    fn partition<T: Clone, P: Push<Message<T, Envelope<M>>>>(
        &mut self,
        envelope: &mut Envelope<M>,
        stamp: &Stamp<T>,
        pushers: &mut [P],
    ) {
        let pusher = &mut pushers[envelope.peer];
        Message::push_at(&mut std::mem::take(envelope), stamp.clone(), pusher);
    }

    fn flush<T: Clone, P: Push<Message<T, Envelope<M>>>>(&mut self, _: &Stamp<T>, _: &mut [P]) {}
}
