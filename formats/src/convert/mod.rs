//! Turns text and foreign Arrow values into typed columns, and records every value that did not
//! come through as it was.

mod array;
mod builder;
mod bulk;
mod cells;
mod fast;
mod hive_parts;
mod json_value;
mod lanes;
mod nested;
mod null_rows;
mod number;
mod numeric_pattern;
mod parts;
mod pattern;
mod postgres_parts;
mod print;
mod python_parts;
mod separators;
mod spelled;
mod spelling;
pub(crate) mod strings;
pub mod temporal;
mod time_format;
mod unchanged;
mod unions;
mod zone;

use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};

pub(crate) use array::convert_spelled;
pub use array::{convert_array, widen};
pub use builder::ColumnBuilder;
pub(crate) use cells::{Cell, Cells};
pub(crate) use json_value::push_json_value;
pub(crate) use nested::assemble;
pub use pattern::TimePattern;
pub use print::{decimal_of_bytes, to_json, to_text};
pub use spelling::{BinaryFormat, HiveNesting, SPELLING_PROPERTIES, Spelling, Writer};
pub use zone::Zone;

/// The type that text takes in arithmetic, and the type of a quotient. It is exact for any BIGINT,
/// and for the fractions that people write.
pub const WORKING_DECIMAL: tideload_base::ColumnType = tideload_base::ColumnType::Decimal(38, 18);

/// What conversion did to a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Change {
    /// A fraction or a time of day was dropped.
    Cut,
    /// A number or a time was rounded to fit its type.
    Rounded,
    /// A two-digit year was given a century.
    CenturyAssumed,
    /// Text was shortened to fit its column. Strict mode filters the row.
    TooLong,
    /// The value became NULL. Strict mode filters the row.
    Invalid,
    /// `CST` was taken for China's time, because the load's zone has none of that name.
    ZoneAssumed,
    /// A struct had a member that its type lacks. Only the first of a batch is recorded, by name.
    MemberDropped,
}

impl Change {
    /// Returns whether strict mode filters a row with this change.
    pub fn is_fault(self) -> bool {
        matches!(self, Self::TooLong | Self::Invalid)
    }
}

/// One value that conversion changed.
#[derive(Clone, Debug, PartialEq)]
pub struct Issue {
    /// The index of the value in its column.
    pub row: usize,
    /// What happened to the value.
    pub change: Change,
    /// The value before the change, abridged. It may be empty unless the change is a fault or the
    /// first of its kind.
    pub value: String,
}

impl Issue {
    fn of_dropped_member(name: String) -> Self {
        Self {
            row: 0,
            change: Change::MemberDropped,
            value: name,
        }
    }
}

/// A converted column, with the changes that were made to its values.
#[derive(Clone, Debug)]
pub struct Converted {
    /// The values after conversion.
    pub array: ArrayRef,
    /// The changed values, in row order.
    pub issues: Vec<Issue>,
}

impl Converted {
    /// Adds the issues of the conversion that came before this one.
    pub(crate) fn after(mut self, earlier: Vec<Issue>) -> Self {
        if !earlier.is_empty() {
            self.issues.extend(earlier);
            self.issues.sort_by_key(|issue| issue.row);
        }
        self
    }
}

impl From<ArrayRef> for Converted {
    fn from(array: ArrayRef) -> Self {
        Self {
            array,
            issues: Vec::new(),
        }
    }
}

/// A parsed value and how it differs from its text, or `None` if the text is invalid.
pub type Parsed<T> = Option<(T, Option<Change>)>;

/// Returns a parsed value that has undergone `change` if `is_changed`, and is exact otherwise.
fn parsed<T>(value: T, change: Change, is_changed: bool) -> Parsed<T> {
    if is_changed {
        Some((value, Some(change)))
    } else {
        Some((value, None))
    }
}
