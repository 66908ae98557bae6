//! What the scans of every kind of server have in common.

use tideload_base::{Error, Result};
use tideload_formats::convert::{ColumnBuilder, Zone, widen};
use tideload_formats::{Comparison, FieldFilter};
use tideload_planner::Column;

use crate::source::SourceRows;

/// A server allows about a hundred connections, and other clients need some.
pub(super) const MAX_PARTS: usize = 16;
/// This stands in for the size of a row, where the server has no statistics.
pub(super) const USUAL_ROW_BYTES: u64 = 100;
/// A view has no size, and is taken to be too large for a join to hold.
pub(super) const UNKNOWN_ROWS: u64 = u32::MAX as u64;

/// Returns a filter's operator, unless it compares its column as another type.
pub(super) fn operator_of(filter: &FieldFilter, column: &Column) -> Option<&'static str> {
    if filter.converted_to.as_ref()?.arrow_type() != column.kind.arrow_type() {
        return None;
    }
    Some(match filter.comparison {
        Comparison::Less => "<",
        Comparison::LessOrEqual => "<=",
        Comparison::Equal => "=",
        Comparison::GreaterOrEqual => ">=",
        Comparison::Greater => ">",
    })
}

/// Rows that are being parsed from the texts of their values.
pub(super) struct Batch<'a> {
    columns: &'a [Column],
    pub builders: Vec<ColumnBuilder>,
    pub count: usize,
}

impl<'a> Batch<'a> {
    pub(super) fn new(columns: &'a [Column]) -> Self {
        let builders = columns
            .iter()
            .map(|column| ColumnBuilder::new(&column.kind, Zone::UTC));
        Self {
            columns,
            builders: builders.collect(),
            count: 0,
        }
    }

    /// A value that its column's type cannot hold is an error.
    pub(super) fn finish(mut self) -> Result<SourceRows> {
        let mut arrays = Vec::new();
        for (builder, column) in self.builders.iter_mut().zip(self.columns) {
            let converted = builder.finish();
            if let Some(issue) = converted.issues.first() {
                return Err(Error::source(format_args!(
                    "column {} holds {:?}, which is no {}. Read it through a view that casts it to text",
                    column.name, issue.value, column.kind
                )));
            }
            arrays.push(widen(&converted.array)?);
        }
        Ok(SourceRows {
            columns: arrays,
            count: self.count,
        })
    }
}
