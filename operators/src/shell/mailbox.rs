//! Timely channels for the messages that run against the flow: requests, credits and stops.
//!
//! They carry no rows and belong to no epoch, so they need no capability and never wait for a frontier. Posting one
//! wakes only the operator that it is for.

use std::cell::RefCell;
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use timely::Bincode;
use timely::communication::{Pull, Push};
use timely::worker::Worker;

/// The way to one operator on any thread of the cluster.
pub(crate) struct Mailbox<T>(Rc<dyn Fn(usize, T)>);

/// The way to one operator on this thread.
pub(crate) struct LocalMailbox<T>(Rc<dyn Fn(T)>);

/// What has been posted to an operator. The messages of one sender come in order.
pub(crate) struct Inbox<T>(Box<dyn FnMut() -> Option<T>>);

impl<T: Serialize + DeserializeOwned + Send + 'static> Mailbox<T> {
    /// Every thread must call this in the same order, as with all of timely's channels.
    pub(crate) fn allocate(worker: &Worker, address: Rc<[usize]>) -> (Self, Inbox<T>) {
        let (pushers, mut puller) = worker.allocate::<Bincode<T>>(worker.new_identifier(), address);
        let pushers = RefCell::new(pushers);
        let post = move |peer: usize, message: T| {
            let pusher = &mut pushers.borrow_mut()[peer];
            pusher.send(message.into());
            pusher.done();
        };
        let receive = move || puller.recv().map(|message| message.payload);
        (Self(Rc::new(post)), Inbox(Box::new(receive)))
    }
}

impl<T> Mailbox<T> {
    /// Posts to the thread that has this index in timely.
    pub(crate) fn post(&self, peer: usize, message: T) {
        (self.0)(peer, message);
    }
}

impl<T> Clone for Mailbox<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: 'static> LocalMailbox<T> {
    pub(crate) fn allocate(worker: &Worker, address: Rc<[usize]>) -> (Self, Inbox<T>) {
        let (pusher, mut puller) = worker.pipeline::<T>(worker.new_identifier(), address);
        let pusher = RefCell::new(pusher);
        let post = move |message: T| pusher.borrow_mut().send(message);
        (Self(Rc::new(post)), Inbox(Box::new(move || puller.recv())))
    }

    pub(crate) fn post(&self, message: T) {
        (self.0)(message);
    }
}

impl<T> Clone for LocalMailbox<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Iterator for Inbox<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        (self.0)()
    }
}

#[cfg(test)]
impl<T: 'static> LocalMailbox<T> {
    /// A mailbox outside any dataflow.
    pub(crate) fn detached() -> (Self, Inbox<T>) {
        let (sender, receiver) = crossbeam_channel::unbounded();
        let post = move |message| drop(sender.send(message));
        (
            Self(Rc::new(post)),
            Inbox(Box::new(move || receiver.try_recv().ok())),
        )
    }
}

#[cfg(test)]
impl<T: 'static> Mailbox<T> {
    /// A mailbox outside any dataflow. Its inbox gets the messages for all threads.
    pub(crate) fn detached() -> (Self, Inbox<T>) {
        let (local, inbox) = LocalMailbox::detached();
        (Self(Rc::new(move |_, message| local.post(message))), inbox)
    }
}
