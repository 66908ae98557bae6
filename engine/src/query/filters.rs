//! Turns DataFusion's filters into the comparisons by which files and row groups are ruled out.

use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use tideload_base::ColumnType;
use tideload_formats::convert::{Zone, to_text};
use tideload_formats::{Comparison, FieldFilter};

/// Translates the filters of a relation that has these columns.
pub(super) struct Translator<'a> {
    pub schema: &'a Schema,
    pub zone: Zone,
}

impl Translator<'_> {
    /// Translates a comparison of a column with a literal.
    fn comparison(&self, filter: &Expr) -> Option<FieldFilter> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else {
            return None;
        };
        let (column, operator, value) = match (left.as_ref(), right.as_ref()) {
            (Expr::Column(column), Expr::Literal(value, _)) => (column, *op, value),
            (Expr::Literal(value, _), Expr::Column(column)) => (column, op.swap()?, value),
            _ => return None,
        };
        let comparison = match operator {
            Operator::Lt => Comparison::Less,
            Operator::LtEq => Comparison::LessOrEqual,
            Operator::Eq => Comparison::Equal,
            Operator::GtEq => Comparison::GreaterOrEqual,
            Operator::Gt => Comparison::Greater,
            _ => return None,
        };
        self.field_filter(&column.name, comparison, value)
    }

    fn field_filter(
        &self,
        column: &str,
        comparison: Comparison,
        value: &ScalarValue,
    ) -> Option<FieldFilter> {
        let field = self.schema.index_of(column).ok()?;
        let array = value.to_array().ok()?;
        // A local time can come twice in a year, so an instant is written in UTC and says so.
        let is_instant = matches!(value.data_type(), DataType::Timestamp(_, Some(_)));
        let zone = if is_instant { Zone::UTC } else { self.zone };
        let mut texts = to_text(&array, zone).ok()?;
        // NULL has no text, and so makes no filter.
        let mut literal = texts.pop().flatten()?;
        if is_instant && !literal.contains('+') {
            literal += "+00:00";
        }
        Some(FieldFilter {
            field,
            comparison,
            literal,
            is_number: value.data_type().is_numeric(),
            converted_to: Some(ColumnType::exactly(&value.data_type())),
        })
    }

    /// Returns comparisons that hold for every row which meets the filters.
    pub(super) fn field_filters(&self, filters: &[Expr]) -> Vec<FieldFilter> {
        let mut found = Vec::new();
        for filter in filters {
            if let Some(comparison) = self.comparison(filter) {
                found.push(comparison);
            } else if let Some(range) = ValueRange::of(filter) {
                found.extend(self.field_filter(
                    range.column,
                    Comparison::GreaterOrEqual,
                    range.least,
                ));
                found.extend(self.field_filter(
                    range.column,
                    Comparison::LessOrEqual,
                    range.greatest,
                ));
            }
        }
        found
    }
}

/// The least and the greatest of the values that a filter allows in one column.
struct ValueRange<'a> {
    column: &'a str,
    least: &'a ScalarValue,
    greatest: &'a ScalarValue,
}

impl<'a> ValueRange<'a> {
    /// Finds the range of an IN list, or of equalities that are joined by OR.
    fn of(filter: &'a Expr) -> Option<Self> {
        match filter {
            Expr::InList(list) if !list.negated => {
                let mut range = Self::only(&list.expr, list.list.first()?)?;
                for value in &list.list {
                    range = range.with(Self::only(&list.expr, value)?)?;
                }
                Some(range)
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
                Operator::Eq => Self::only(left, right),
                Operator::Or => Self::of(left)?.with(Self::of(right)?),
                _ => None,
            },
            _ => None,
        }
    }

    fn only(column: &'a Expr, value: &'a Expr) -> Option<Self> {
        let (Expr::Column(column), Expr::Literal(value, _)) = (column, value) else {
            return None;
        };
        Some(Self {
            column: &column.name,
            least: value,
            greatest: value,
        })
    }

    fn with(mut self, other: Self) -> Option<Self> {
        if other.column != self.column {
            return None;
        }
        if other.least.partial_cmp(self.least)?.is_lt() {
            self.least = other.least;
        }
        if other.greatest.partial_cmp(self.greatest)?.is_gt() {
            self.greatest = other.greatest;
        }
        Some(self)
    }
}
