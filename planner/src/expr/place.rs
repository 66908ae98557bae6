//! `input_file_name()` and `input_line_number()`. Their values come from the reader and not from
//! other values, so each call is taken for a column of that name.

use sqlparser::ast::{Expr, Ident, VisitMut};
use tideload_base::ColumnType;

use super::change_each;

/// The name of the column that holds each row's file.
pub const FILE_NAME: &str = "input_file_name()";
/// The name of the column that holds each row's line, or its number in a columnar file.
pub const LINE_NUMBER: &str = "input_line_number()";
/// Both columns, with their types.
pub const PLACE_COLUMNS: [(&str, ColumnType); 2] = [
    (FILE_NAME, ColumnType::String),
    (LINE_NUMBER, ColumnType::BigInt),
];

/// Whether this is the name of one of the two columns.
pub(crate) fn is_place(name: &str) -> bool {
    name == FILE_NAME || name == LINE_NUMBER
}

/// Replaces each call of the two functions with its column. Returns whether there was one.
pub(crate) fn name_places(node: &mut impl VisitMut) -> bool {
    let mut is_found = false;
    change_each(node, |expr| {
        if let Expr::Function(call) = expr
            && call.name.to_string().to_lowercase().starts_with("input_")
        {
            let name = call.to_string().to_lowercase();
            if is_place(&name) {
                *expr = Expr::Identifier(Ident::with_quote('`', name));
                is_found = true;
            }
        }
    });
    is_found
}
