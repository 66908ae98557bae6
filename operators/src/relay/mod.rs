//! The second level of the exchange: hands each parcel of a shipment to its writer in this process. The parcels stay
//! packed, so that the writers share the work of decoding them.
//!
//! Frontier: it holds no epoch. A parcel leaves in the turn that it came.

use tideload_base::Result;

use crate::Epoch;
use crate::parcel::Shipment;
use crate::shell::{Logic, Turn};

pub(crate) struct Relay;

impl Logic for Relay {
    type Input = Shipment;
    type Output = Shipment;

    fn accept(
        &mut self,
        epoch: Epoch,
        shipment: Shipment,
        turn: &mut Turn<Shipment>,
    ) -> Result<()> {
        for parcel in shipment.parcels {
            let peer = turn.job.resources.peer_of(parcel.label.writer);
            turn.emit_to(
                peer,
                epoch,
                Shipment {
                    first_stop: peer,
                    parcels: vec![parcel],
                },
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
