//! Estimates how much larger expressions make a row, so that readers can cut their batches to fit.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::ControlFlow;

use sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Visit, Visitor,
};
use tideload_formats::Growth;

use super::literal_text;

/// No number, date or time takes more.
pub(crate) const FIXED_VALUE_BYTES: usize = 16;
/// A value whose length is computed from the row is taken to have this many bytes.
const COMPUTED_LENGTH: usize = 10_000;

/// An upper estimate of the size of some values in one row.
#[derive(Clone, Default)]
pub(crate) struct Size {
    fixed: usize,
    /// How often they hold the bytes of each source column, by its name in lower case.
    copies: HashMap<String, usize>,
}

impl Size {
    pub(crate) fn of_bytes(fixed: usize) -> Self {
        Self {
            fixed,
            copies: HashMap::new(),
        }
    }

    /// Estimates all the outermost expressions in `node` together. `computed` has the sizes of the
    /// names that are no source columns.
    pub(crate) fn of(node: &impl Visit, computed: &HashMap<String, Size>) -> Self {
        let mut estimator = Estimator {
            computed,
            operands: vec![Vec::new()],
        };
        let ControlFlow::Continue(()) = node.visit(&mut estimator);
        let outermost = estimator.operands.into_iter().flatten();
        outermost.fold(Self::default(), Self::plus)
    }

    fn combined(mut self, other: Self, combine: fn(usize, usize) -> usize) -> Self {
        self.fixed = combine(self.fixed, other.fixed);
        for (name, copies) in other.copies {
            let own = self.copies.entry(name).or_default();
            *own = combine(*own, copies);
        }
        self
    }

    /// Returns the size of both together.
    pub(crate) fn plus(self, other: Self) -> Self {
        self.combined(other, usize::saturating_add)
    }

    /// Returns a size that does for either.
    pub(crate) fn or(self, other: Self) -> Self {
        self.combined(other, usize::max)
    }

    fn times(mut self, factor: usize) -> Self {
        self.fixed = self.fixed.saturating_mul(factor);
        for copies in self.copies.values_mut() {
            *copies = copies.saturating_mul(factor);
        }
        self
    }

    pub(crate) fn growth(&self) -> Growth {
        Growth {
            per_row: self.fixed,
            copies: self.copies.values().copied().max().unwrap_or(0),
        }
    }
}

struct Estimator<'a> {
    computed: &'a HashMap<String, Size>,
    /// For each expression that is being visited, the sizes of its parts so far.
    operands: Vec<Vec<Size>>,
}

impl Visitor for Estimator<'_> {
    type Break = Infallible;

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<Infallible> {
        self.operands.push(Vec::new());
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Infallible> {
        let operands = self.operands.pop().unwrap_or_default();
        let size = self.size_of(expr, operands);
        if let Some(siblings) = self.operands.last_mut() {
            siblings.push(size);
        }
        ControlFlow::Continue(())
    }
}

impl Estimator<'_> {
    fn size_of(&self, expr: &Expr, operands: Vec<Size>) -> Size {
        match expr {
            Expr::Identifier(name) => self.size_of_name(&name.value),
            // It is a member of a struct, or a column of a named table.
            Expr::CompoundIdentifier(names) => {
                largest(names.iter().map(|name| self.size_of_name(&name.value)))
            }
            Expr::Value(_) => Size::of_bytes(literal_text(expr).map_or(0, |text| text.len())),
            Expr::Function(call) => size_of_call(call, operands),
            Expr::Array(_)
            | Expr::Tuple(_)
            | Expr::BinaryOp {
                op: BinaryOperator::StringConcat,
                ..
            } => together(operands),
            // The operands of a long chain are all held at once.
            Expr::BinaryOp { .. } => largest(operands).plus(Size::of_bytes(FIXED_VALUE_BYTES)),
            _ => largest(operands),
        }
    }

    fn size_of_name(&self, name: &str) -> Size {
        let name = name.to_lowercase();
        match self.computed.get(&name) {
            Some(size) => size.clone(),
            None => Size {
                fixed: 0,
                copies: HashMap::from([(name, 1)]),
            },
        }
    }
}

fn together(sizes: impl IntoIterator<Item = Size>) -> Size {
    sizes.into_iter().reduce(Size::plus).unwrap_or_default()
}

fn largest(sizes: impl IntoIterator<Item = Size>) -> Size {
    sizes.into_iter().reduce(Size::or).unwrap_or_default()
}

/// Returns the text of an argument, if it is a literal.
fn literal_argument(call: &Function, index: usize) -> Option<String> {
    let FunctionArguments::List(list) = &call.args else {
        return None;
    };
    match list.args.get(index)? {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => literal_text(expr),
        _ => None,
    }
}

fn size_of_call(call: &Function, operands: Vec<Size>) -> Size {
    let name = call.name.to_string().to_lowercase();
    // A negative count gives nothing, and the cast makes it 0.
    let count = |index| Some(literal_argument(call, index)?.parse::<f64>().ok()? as usize);
    let first = operands.first().cloned().unwrap_or_default();
    let unknown = Size::of_bytes(COMPUTED_LENGTH);
    match name.as_str() {
        "repeat" => match count(1) {
            Some(count) => first.times(count),
            None => first.plus(unknown),
        },
        "array_repeat" | "array_resize" => match count(1) {
            Some(count) => first.plus(Size::of_bytes(FIXED_VALUE_BYTES)).times(count),
            None => first.plus(unknown),
        },
        "lpad" | "rpad" => first.plus(count(1).map_or(unknown, Size::of_bytes)),
        "space" => count(0).map_or(unknown, Size::of_bytes),
        "range" | "generate_series" => {
            let length = count(1).or(count(0)).map_or(COMPUTED_LENGTH, |end| {
                end.saturating_sub(count(1).and(count(0)).unwrap_or(0))
            });
            let step = count(2).unwrap_or(1).max(1);
            Size::of_bytes(8).times(length / step)
        }
        "replace" | "regexp_replace" => {
            let matched = match literal_argument(call, 1) {
                Some(text) if name == "replace" => text.len().max(1),
                // A pattern can match at every byte.
                _ => 1,
            };
            match literal_argument(call, 2) {
                Some(text) => first.times(text.len().div_ceil(matched).max(1)),
                None => together(operands).plus(unknown),
            }
        }
        "hex" | "to_base64" | "to_json" | "str_to_map" => {
            first.times(2).plus(Size::of_bytes(FIXED_VALUE_BYTES))
        }
        "sha" | "sha1" | "sha2" | "conv" => first.plus(Size::of_bytes(128)),
        "json_object" | "json_array" | "concat" | "concat_ws" | "array" | "make_array"
        | "array_concat" | "array_append" | "array_prepend" | "struct" | "named_struct" | "map" => {
            together(operands)
        }
        _ => largest(operands).or(Size::of_bytes(FIXED_VALUE_BYTES)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syntax::parse_expr;

    fn growth_of(sql: &str) -> Growth {
        Size::of(&parse_expr(sql).unwrap(), &HashMap::new()).growth()
    }

    #[test]
    fn only_what_joins_or_repeats_values_multiplies_them() {
        assert_eq!(growth_of("repeat('xy', 50000)").per_row, 100_000);
        assert_eq!(growth_of("upper(repeat(concat(a, b, A), 30))").copies, 60);
        assert_eq!(growth_of("replace(a, 'xy', '12345')").copies, 3);
        assert_eq!(growth_of("lpad(a, 700, '0')").per_row, 700);
        assert_eq!(growth_of("repeat('x', n)").per_row, 1 + COMPUTED_LENGTH);
        let choice = growth_of("CASE WHEN a = 1 THEN a WHEN a = 2 THEN a + a END");
        assert_eq!(choice.copies, 1);
    }
}
