//! Expressions. DataFusion evaluates them; this module makes it speak MySQL's dialect, as Doris
//! does.

mod chain;
mod coerce;
mod compiled;
mod convert;
mod dates;
mod element;
mod evaluator;
mod functions;
mod growth;
mod mixed;
mod place;
mod rewrite;
mod rewrite_calls;
mod row_function;
mod tree;

use serde::{Deserialize, Serialize};
use sqlparser::ast::{self as sql, Expr, Value};
use tideload_base::Result;
use tideload_formats::convert::Zone;

pub use self::coerce::Arithmetic;
pub use self::convert::{Conversions, Losses};
pub use self::evaluator::{Evaluator, Prepared, query_error, session};
pub(crate) use self::growth::{FIXED_VALUE_BYTES, Size};
pub use self::place::{FILE_NAME, LINE_NUMBER, PLACE_COLUMNS};
pub(crate) use self::place::{is_place, name_places};
pub(crate) use self::rewrite::rewrite;
pub(crate) use self::tree::{
    change_each, literal_text, lower, printable, text_literal, try_change_each, visit_each,
};
use crate::syntax::parse_expr;

/// Holds the time at which a statement began, and its zone, so that every row of a load sees the
/// same `now()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Clock {
    /// The statement began this many microseconds after the start of 1970, in UTC.
    pub micros: i64,
    /// This is the statement's time zone.
    pub zone: Zone,
}

impl Clock {
    /// Returns the time as a clock in the zone shows it.
    pub fn wall_clock(self) -> chrono::NaiveDateTime {
        dates::time_of(self.zone.wall_clock(self.micros)).unwrap_or_default()
    }
}

/// Holds an expression as text, so that it can travel in a plan.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Expression {
    sql: String,
    /// The names that it reads, in lower case.
    columns: Vec<String>,
    is_column: bool,
    /// Whether it asks for NULL, so that a NULL from it is no sign of a lost value.
    intends_null: bool,
}

impl Expression {
    pub(crate) fn new(expr: &Expr) -> Self {
        let mut named = expr.clone();
        name_places(&mut named);
        let expr = &named;
        let mut intends_null = false;
        visit_each(expr, |part| intends_null |= asks_for_null(part));
        Self {
            sql: printable(expr).to_string(),
            columns: columns_read(expr),
            is_column: matches!(expr, Expr::Identifier(_)),
            intends_null,
        }
    }

    /// Makes the expression that is just this name.
    pub fn column(name: &str) -> Self {
        Self::new(&Expr::Identifier(sql::Ident::with_quote('`', name)))
    }

    /// Makes the condition that a column holds one of these texts.
    pub fn is_one_of(column: &str, texts: &[String]) -> Self {
        Self::new(&Expr::InList {
            expr: Box::new(Expr::Identifier(sql::Ident::with_quote('`', column))),
            list: texts.iter().map(text_literal).collect(),
            negated: false,
        })
    }

    /// Makes the condition that both this one and the other hold.
    pub fn and(&self, other: &Self) -> Result<Self> {
        let both = format!("({}) AND ({})", self.sql, other.sql);
        Ok(Self::new(&parse_expr(&both)?))
    }

    /// Makes the condition that holds where this one is false or NULL.
    pub fn fails(&self) -> Result<Self> {
        Ok(Self::new(&parse_expr(&format!(
            "if({}, false, true)",
            self.sql
        ))?))
    }

    /// Returns the expression with each `table.column` as plain `column`.
    pub(crate) fn unqualified(&self, table: &str) -> Result<Self> {
        Ok(Self::without_table(&self.parsed()?, table))
    }

    pub(crate) fn without_table(expr: &Expr, table: &str) -> Self {
        let mut expr = expr.clone();
        change_each(&mut expr, |part| {
            if let Expr::CompoundIdentifier(names) = part
                && names[0].value.to_lowercase() == table
            {
                names.remove(0);
                if let [only] = &names[..] {
                    *part = Expr::Identifier(only.clone());
                }
            }
        });
        Self::new(&expr)
    }

    /// Returns the expression as SQL.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    /// Returns the names that the expression reads, in lower case and sorted.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// Returns the name, if the expression is nothing but a name.
    pub fn as_column(&self) -> Option<&str> {
        if self.is_column {
            Some(&self.columns[0])
        } else {
            None
        }
    }

    /// Whether the expression asks for NULL, so that a NULL from it is no sign of a lost value.
    pub fn intends_null(&self) -> bool {
        self.intends_null
    }

    pub(crate) fn parsed(&self) -> Result<Expr> {
        parse_expr(&self.sql)
    }
}

/// Whether this one part of an expression gives NULL on purpose.
fn asks_for_null(part: &Expr) -> bool {
    match part {
        Expr::Case { else_result, .. } => else_result.is_none(),
        Expr::CompoundFieldAccess { .. } => true,
        Expr::Value(literal) => literal.value == Value::Null,
        Expr::Function(call) => {
            let name = call.name.to_string().to_lowercase();
            name == "nullif" || name == element::ELEMENT_AT
        }
        _ => false,
    }
}

/// Returns the names that an expression reads, in lower case, sorted and without repeats.
fn columns_read(expr: &Expr) -> Vec<String> {
    let mut columns = Vec::new();
    let mut units = Vec::new();
    visit_each(expr, |part| match part {
        Expr::Identifier(name) => columns.push(name.value.to_lowercase()),
        Expr::CompoundIdentifier(names) => columns.push(names[0].value.to_lowercase()),
        Expr::Function(call) => {
            if let Some(unit) = timestampdiff_unit(call) {
                units.push(unit);
            }
        }
        _ => {}
    });
    // The unit of `timestampdiff` is spelt as a name, but is no column.
    for unit in units {
        if let Some(at) = columns
            .iter()
            .position(|name| unit.eq_ignore_ascii_case(name))
        {
            columns.remove(at);
        }
    }
    columns.sort();
    columns.dedup();
    columns
}

/// Returns the first argument, if this is a call of `timestampdiff`.
fn timestampdiff_unit(call: &sql::Function) -> Option<String> {
    if !call.name.to_string().eq_ignore_ascii_case("timestampdiff") {
        return None;
    }
    let sql::FunctionArguments::List(list) = &call.args else {
        return None;
    };
    Some(list.args.first()?.to_string())
}
