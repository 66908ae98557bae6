//! Turns text and foreign Arrow values into typed columns, and records every value that did not come through as it was.

mod array;
mod builder;
mod fast;
mod nested;
mod number;
pub(crate) mod strings;
pub mod temporal;

use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};

pub use array::{convert_array, to_text, widen};
pub(crate) use builder::Cells;
pub use builder::ColumnBuilder;
pub(crate) use nested::assemble;
pub use nested::to_json;
pub use temporal::Zone;

/// The type of text in arithmetic, and of a quotient: exact for any BIGINT, and for the fractions that people write.
pub const WORKING_DECIMAL: tideload_base::ColumnType = tideload_base::ColumnType::Decimal(38, 18);

/// What conversion did to a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Change {
    /// A fraction or a time of day was dropped.
    Cut,
    Rounded,
    /// A two-digit year was given a century.
    CenturyAssumed,
    /// Text was shortened to fit its column. Strict mode filters the row.
    TooLong,
    /// The value became NULL. Strict mode filters the row.
    Invalid,
}

impl Change {
    pub fn is_fault(self) -> bool {
        matches!(self, Self::TooLong | Self::Invalid)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Issue {
    pub row: usize,
    pub change: Change,
    /// The value before the change, abridged.
    pub value: String,
}

/// A column with its issues, in row order.
#[derive(Clone, Debug)]
pub struct Converted {
    pub array: ArrayRef,
    pub issues: Vec<Issue>,
}

impl From<ArrayRef> for Converted {
    fn from(array: ArrayRef) -> Self {
        Self {
            array,
            issues: Vec::new(),
        }
    }
}

/// A parsed value, and how it differs from its text.
pub type Parsed<T> = Option<(T, Option<Change>)>;
