//! Encodes row groups at the worker that read their rows, for the partition's owner to stitch into its file. That
//! shares out the work of a hot partition, and sends fewer bytes. All other rows pass through untouched.
//!
//! Frontier: it holds an epoch until no worker can route more rows of it, and its last row group has left.

mod encoding;
mod groups;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use tideload_base::Result;

pub(crate) use self::encoding::Encoding;
use crate::Epoch;
use crate::job::Job;
use crate::messages::{Outgoing, Room, RouteMail, Routed};
use crate::parcel::{Contents, Item};
use crate::shell::{Inbox, Logic, Mailbox, Turn};

pub(crate) struct Stitch {
    job: Arc<Job>,
    worker: usize,
    encoding: Encoding,
    /// Whether `send` has room for a row group from the disk.
    has_room: bool,
    rooms: Inbox<Room>,
    route: Mailbox<RouteMail>,
}

impl Stitch {
    pub(crate) fn new(
        job: &Arc<Job>,
        worker: usize,
        route: Mailbox<RouteMail>,
        rooms: Inbox<Room>,
    ) -> Self {
        Self {
            job: job.clone(),
            worker,
            encoding: Encoding::new(worker),
            has_room: true,
            rooms,
            route,
        }
    }
}

impl Logic for Stitch {
    type Input = Routed;
    type Output = Outgoing;

    fn accept(&mut self, epoch: Epoch, routed: Routed, turn: &mut Turn<Outgoing>) -> Result<()> {
        match routed {
            Routed::ToWriter {
                table,
                writer,
                rows,
            } => {
                let item = Item {
                    table,
                    contents: Contents::Rows(rows),
                };
                turn.emit(epoch, Outgoing::Item { writer, item });
            }
            Routed::ToEncoder {
                table,
                encoder,
                rows,
                owners,
            } => {
                let item = Item {
                    table,
                    contents: Contents::Relayed(rows, owners),
                };
                turn.emit(
                    epoch,
                    Outgoing::Item {
                        writer: encoder,
                        item,
                    },
                );
            }
            Routed::ToStitch {
                table,
                rows,
                stitchings,
            } => {
                self.encoding.add(epoch, table, rows, stitchings, turn)?;
            }
            Routed::EndOfBatch => {
                self.encoding.shed(turn)?;
                turn.emit(epoch, Outgoing::EndOfBatch);
            }
        }
        Ok(())
    }

    fn work(&mut self, turn: &mut Turn<Outgoing>) -> Result<()> {
        for Room in &mut self.rooms {
            self.has_room = true;
        }
        self.encoding.finish_complete(turn)?;
        if self.has_room
            && let Some(epoch) = self.encoding.unpark(turn)?
        {
            self.has_room = false;
            turn.emit(epoch, Outgoing::EndOfParkedGroup);
        }
        for (table, encoder) in &mut self.encoding.encoders {
            let bytes = encoder.size.file_bytes();
            if std::mem::replace(&mut encoder.told_file_bytes, bytes) != bytes {
                self.route.post(
                    self.job.resources.peer_of(self.worker),
                    RouteMail::FileBytes {
                        table: *table,
                        bytes,
                    },
                );
            }
        }
        Ok(())
    }

    fn holds(&self, epoch: Epoch) -> bool {
        self.encoding.holds(epoch)
    }

    fn queued_bytes(&self) -> usize {
        self.encoding.bytes()
    }
}
