//! The output of a dry run, which takes files as any other does and keeps none of their bytes.

use std::collections::HashMap;

use bytes::Bytes;
use tideload_base::{Output, Receipt, Result, Slot};

#[derive(Default)]
pub(super) struct Unwritten {
    /// The length so far of each file that is open, which places its slots.
    lengths: HashMap<String, u64>,
}

impl Output for Unwritten {
    fn append(&mut self, location: &str, pieces: Vec<Bytes>, is_last: bool) -> Result<()> {
        if is_last {
            self.lengths.remove(location);
        } else {
            let bytes: u64 = pieces.iter().map(|piece| piece.len() as u64).sum();
            *self.lengths.entry(location.to_owned()).or_default() += bytes;
        }
        Ok(())
    }

    fn reserve(&mut self, location: &str, length: u64) -> Result<Slot> {
        let end = self.lengths.entry(location.to_owned()).or_default();
        let offset = *end;
        *end += length;
        Ok(Slot {
            location: location.to_owned(),
            offset,
            end: *end,
            ..Slot::default()
        })
    }

    fn fill(&mut self, slot: Slot, _: Vec<Bytes>) -> Result<Receipt> {
        Ok(Receipt {
            location: slot.location,
            part: slot.part,
            tag: String::new(),
        })
    }

    fn sync(&mut self) -> Result<()> {
        Ok(())
    }
}
