//! Decides from a column's bounds that no row can meet a filter.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use tideload_base::ColumnType;

use crate::convert::{ColumnBuilder, Converted, Zone, convert_array, widen};
use crate::spec::{Comparison, FieldFilter};

/// A group of types whose values keep their order when one is converted to another.
#[derive(Clone, Copy, PartialEq)]
enum Family {
    Date,
    DateTime,
    Text,
    Number,
}

impl Family {
    /// Floats have no family, because bounds leave out NaN. Instants have none, because a clock
    /// change disorders them.
    fn of(kind: &ColumnType) -> Option<Self> {
        match kind {
            ColumnType::Date => Some(Self::Date),
            ColumnType::DateTime(_) => Some(Self::DateTime),
            _ if kind.is_text() => Some(Self::Text),
            _ if kind.is_number() && !kind.is_float() => Some(Self::Number),
            _ => None,
        }
    }
}

/// Returns whether no value from `least` to `greatest`, which are arrays of one value, can meet the
/// filter. It returns false whenever there is doubt.
pub fn rules_out(filter: &FieldFilter, least: &ArrayRef, greatest: &ArrayRef, zone: Zone) -> bool {
    // Times of day are written in several ways, so their text does not order as they do.
    if matches!(least.data_type(), DataType::Time32(_) | DataType::Time64(_)) {
        return false;
    }
    let stored_kind = ColumnType::exactly(least.data_type());
    let kind = filter.converted_to.as_ref().unwrap_or(&stored_kind);
    let Some(family) = Family::of(kind) else {
        return false;
    };
    // Numbers order differently as text.
    if Family::of(&stored_kind) != Some(family) || (family == Family::Number) != filter.is_number {
        return false;
    }
    let Some(least) = compare(least, &filter.literal, kind, zone) else {
        return false;
    };
    let Some(greatest) = compare(greatest, &filter.literal, kind, zone) else {
        return false;
    };
    match filter.comparison {
        Comparison::Less => least.is_ge(),
        Comparison::LessOrEqual => least.is_gt(),
        Comparison::Equal => least.is_gt() || greatest.is_lt(),
        Comparison::GreaterOrEqual => greatest.is_lt(),
        Comparison::Greater => greatest.is_le(),
    }
}

/// Compares a bound with a literal as values of `kind`, if both are exactly such a value.
fn compare(bound: &ArrayRef, literal: &str, kind: &ColumnType, zone: Zone) -> Option<Ordering> {
    let bound = exact(convert_array(bound, kind, zone).ok()?)?;
    let literal = exact(ColumnBuilder::single(kind, zone, Some(literal)))?;
    let comparator = make_comparator(&bound, &literal, SortOptions::default()).ok()?;
    Some(comparator(0, 0))
}

/// Returns a converted value, unless it is NULL or the conversion changed it.
fn exact(value: Converted) -> Option<ArrayRef> {
    if !value.issues.is_empty() || value.array.is_null(0) {
        return None;
    }
    widen(&value.array).ok()
}
