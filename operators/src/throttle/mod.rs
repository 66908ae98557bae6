//! Stands in for a slow network: delays the shipments for other processes as a link of a given speed would. The
//! dataflow has this operator only under the setting `link_bytes_per_second`.
//!
//! Frontier: it holds an epoch while a shipment of it waits for the link.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use tideload_base::Result;

use crate::Epoch;
use crate::parcel::Shipment;
use crate::shell::{Logic, Portable, Turn};

pub(crate) struct Throttle {
    /// The speed of a process's link, which its workers share evenly.
    bytes_per_second: u64,
    waiting: VecDeque<(Epoch, Shipment)>,
    /// Both exchanges of a worker use the one link.
    link_free_at: Rc<Cell<Duration>>,
}

impl Throttle {
    pub(crate) fn new(bytes_per_second: u64, link_free_at: Rc<Cell<Duration>>) -> Self {
        Self {
            bytes_per_second,
            waiting: VecDeque::new(),
            link_free_at,
        }
    }
}

impl Logic for Throttle {
    type Input = Shipment;
    type Output = Shipment;

    fn accept(
        &mut self,
        epoch: Epoch,
        shipment: Shipment,
        turn: &mut Turn<Shipment>,
    ) -> Result<()> {
        let resources = &turn.job.resources;
        if shipment.first_stop / resources.peers_per_process() == resources.process {
            turn.emit_to(shipment.first_stop, epoch, shipment);
        } else {
            self.waiting.push_back((epoch, shipment));
        }
        Ok(())
    }

    fn work(&mut self, turn: &mut Turn<Shipment>) -> Result<()> {
        let now = turn.job.host.now();
        if now >= self.link_free_at.get()
            && let Some((epoch, shipment)) = self.waiting.pop_front()
        {
            let bytes = shipment.wire_length() * turn.job.resources.threads;
            let takes = Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
            self.link_free_at.set(now + takes);
            turn.emit_to(shipment.first_stop, epoch, shipment);
        }
        if !self.waiting.is_empty() {
            turn.again_after(self.link_free_at.get().saturating_sub(now));
        }
        Ok(())
    }

    fn holds(&self, epoch: Epoch) -> bool {
        self.waiting.iter().any(|(own, _)| *own == epoch)
    }
}

#[cfg(test)]
mod tests;
