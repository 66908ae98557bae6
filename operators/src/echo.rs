//! On the coordinator of process 1: passes on to `enumerate` the requests for splits that the workers of process 0 make.
//!
//! An order for another process queues on the link behind the rows that process 0 has sent. If the workers of process
//! 0 did not wait in that queue too, they would keep it full, and read nearly all the input through their one link.
//!
//! Frontier: it holds no epoch. Shipments pass through it only so that it lives for as long as splits are dealt.

use tideload_base::Result;

use crate::Epoch;
use crate::messages::Request;
use crate::parcel::Shipment;
use crate::shell::{AfterStop, Inbox, Logic, Mailbox, Turn};
use crate::stop::Stop;

pub(crate) struct Echo {
    pub requests: Inbox<Vec<Request>>,
    pub enumerate: Mailbox<Vec<Request>>,
}

impl Logic for Echo {
    type Input = Shipment;
    type Output = Shipment;

    fn accept(
        &mut self,
        epoch: Epoch,
        shipment: Shipment,
        turn: &mut Turn<Shipment>,
    ) -> Result<()> {
        turn.emit_to(shipment.first_stop, epoch, shipment);
        Ok(())
    }

    fn work(&mut self, turn: &mut Turn<Shipment>) -> Result<()> {
        for requests in &mut self.requests {
            self.enumerate
                .post(turn.job.resources.coordinator_of(0), requests);
        }
        Ok(())
    }

    /// After a bad row the workers read on, in search of an earlier one.
    fn stop(&mut self, _: &Stop) -> AfterStop {
        AfterStop::Continue
    }
}
