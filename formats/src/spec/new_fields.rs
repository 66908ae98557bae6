//! What a reader does about a named field that the load's table has no column for.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tideload_base::{Error, Result};

use crate::excerpt::abridge;

/// Tells the fields that a table lacks from those that it has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewFields {
    /// The names that are not new, in lower case.
    pub known: BTreeSet<String>,
    /// If a new field fails the load, this says why.
    pub refusal: Option<String>,
}

impl NewFields {
    /// Returns whether the table has no column for a field of this name.
    pub fn is_new(&self, name: &str) -> bool {
        !name.is_empty() && !self.known.contains(&name.to_lowercase())
    }

    /// Returns those of the names that are new, as a message lists them, or fails if that is asked
    /// for.
    pub(crate) fn check<'a>(
        &self,
        names: impl Iterator<Item = &'a String>,
    ) -> Result<Option<String>> {
        let new: Vec<&str> = names
            .map(String::as_str)
            .filter(|name| self.is_new(name))
            .collect();
        if new.is_empty() {
            return Ok(None);
        }
        let new = abridge(new.join(", ").as_bytes());
        match &self.refusal {
            Some(refusal) => Err(Error::source(format_args!(
                "the table has no column for {new}, {refusal}"
            ))),
            None => Ok(Some(new)),
        }
    }
}
