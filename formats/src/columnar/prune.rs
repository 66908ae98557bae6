//! Decides from a column's bounds that no row can meet a filter.

use arrow::array::{Array, ArrayRef, make_comparator};
use arrow::datatypes::DataType;
use tideload_base::ColumnType;

use crate::convert::{ColumnBuilder, Converted, Zone, convert_array};
use crate::{Comparison, FieldFilter};

/// False whenever there is doubt.
pub fn rules_out(filter: &FieldFilter, least: &ArrayRef, greatest: &ArrayRef, zone: Zone) -> bool {
    let own = ColumnType::exactly(least.data_type());
    let kind = filter.converted_to.as_ref().unwrap_or(&own);
    // Bounds leave out NaN, a clock change disorders times, and numbers order differently as text.
    let family = |kind: &ColumnType| match kind {
        ColumnType::Date => Some(("date", false)),
        ColumnType::DateTime(_) => Some(("time", false)),
        _ if kind.is_text() => Some(("text", false)),
        _ if kind.is_number() && !kind.is_float() => Some(("number", true)),
        _ => None,
    };
    // Times of day are written in several ways, so their text does not order as they do.
    if matches!(least.data_type(), DataType::Time32(_) | DataType::Time64(_)) {
        return false;
    }
    if family(kind) != family(&own)
        || family(kind).is_none_or(|(_, is_number)| is_number != filter.is_number)
    {
        return false;
    }
    let exact = |value: Converted| {
        (value.issues.is_empty() && value.array.is_valid(0)).then_some(value.array)
    };
    let compare = |bound: &ArrayRef| {
        let bound = crate::convert::widen(&exact(convert_array(bound, kind, zone).ok()?)?).ok()?;
        let literal = crate::convert::widen(&exact(ColumnBuilder::single(
            kind,
            zone,
            Some(&filter.literal),
        ))?)
        .ok()?;
        Some(make_comparator(&bound, &literal, Default::default()).ok()?(0, 0))
    };
    let Some((least, greatest)) = compare(least).zip(compare(greatest)) else {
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
